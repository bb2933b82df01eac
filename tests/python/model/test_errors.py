"""The usual mistakes, and what each one is told."""

import io
import pickle
from collections import UserDict
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import wootz
from tests.support.harness import Function, export_to, perceptron
from wootz._containers import Record

X = np.zeros((2, 3), np.float32)
PAIR = (X, X)
EXTRAS = {"scale": X, "mode": "fast"}


@contextmanager
def raises(builtin, message):
    with pytest.raises(builtin) as raised:
        yield
    assert message in str(raised.value)
    assert isinstance(raised.value, wootz.Error)
    assert type(pickle.loads(pickle.dumps(raised.value))) is raised.type


@pytest.fixture(scope="module")
def model():
    def forward(x, pair, *, extras):
        return x + pair[0] * pair[1] * extras["scale"]

    x, first, second, scale = torch.zeros(4, 2, 3).unbind()
    extras = {"scale": scale, "mode": "fast"}
    return wootz.compile(Function(forward), (x, (first, second)), {"extras": extras})


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((X,), {}, "model(x, pair, *, extras) is missing 'pair', 'extras'"),
        ((X, PAIR), {"extra": EXTRAS}, "got an unexpected argument 'extra'"),
        ((X, PAIR, EXTRAS), {}, "takes 2 arguments by position, as it was exported, but got 3"),
        (({"x": X, "pair": PAIR, "extras": EXTRAS},), {}, "write model(**it)"),
        ((X, PAIR), {"x": X}, "got the argument 'x' both by position and by name"),
    ],
)
def test_wrong_names(model, args, kwargs, message):
    with raises(TypeError, message):
        model(*args, **kwargs)


@pytest.mark.parametrize(
    ("wrong", "builtin", "message"),
    [
        ({"x": X.astype("f8")}, TypeError, "'x' has dtype float64, but the model expects float32"),
        ({"x": X[0]}, ValueError, "'x' has rank 1 (shape [3]), but the model expects rank 2"),
        ({"x": X.T}, ValueError, "'x' has shape [3, 2], but the model expects [2, 3]"),
        ({"x": X.tolist()}, TypeError, "argument x: expected a tensor of float32 [2, 3], got list"),
        ({"x": X.tolist()}, TypeError, "torch.tensor(it, dtype=torch.float32)"),
        ({"x": PAIR}, TypeError, "got tuple; pass each tensor as an argument of its own"),
        ({"x": {"x": X}}, TypeError, "got dict; to pass the items of a mapping by name"),
        ({"x": X[:1]}, ValueError, "fixed at export, where dynamic_shapes can let it vary"),
        ({"x": X.astype(object)}, TypeError, "argument x: "),
        ({"x": torch.zeros(2, 3, device="meta")}, TypeError, "argument x: "),
        ({"x": torch.zeros(2, 3).to_sparse()}, TypeError, "argument x: "),
        ({"pair": (X,)}, ValueError, "expected a tuple or list of length 2, got length 1"),
        ({"pair": X}, TypeError, "argument pair: expected a tuple or list"),
        ({"pair": (X, None)}, TypeError, "argument pair[1]: expected a tensor"),
        ({"extras": {"scale": X}}, ValueError, "the keys ['scale', 'mode'], got ['scale']"),
        ({"extras": [X]}, TypeError, "argument extras: expected a mapping"),
        (
            {"extras": EXTRAS | {"mode": "slow"}},
            ValueError,
            "extras['mode']: expected 'fast', the value that was fixed at export, got 'slow'",
        ),
    ],
)
def test_wrong_values(model, wrong, builtin, message):
    with raises(builtin, message):
        model(**{"x": X, "pair": PAIR, "extras": EXTRAS} | wrong)


def test_size_outside_its_range():
    sizes = ({0: torch.export.Dim("batch", max=4)},)
    model = wootz.compile(perceptron(), (torch.zeros(2, 8),), dynamic_shapes=sizes)
    with raises(ValueError, "4, not 5. That was settled at export, by dynamic_shapes"):
        model(torch.zeros(5, 8))


def test_model_works_after_bad_data():
    table = torch.arange(10) * 10
    model = wootz.compile(
        Function(lambda ids, divisor: table[ids] // divisor), (torch.tensor([0]), torch.tensor(1))
    )
    with raises(IndexError, "12"):
        model(np.array([12]), np.array(1))
    with raises(ZeroDivisionError, "zero"):
        model(np.array([3]), np.array(0))
    assert_array_equal(model(np.array([3]), np.array(5)), [6])


def test_bad_sources(tmp_path):
    with raises(FileNotFoundError, "missing.pt2"):
        wootz.load(tmp_path / "missing.pt2")
    with raises(OSError, str(tmp_path)):
        wootz.load(tmp_path)
    with raises(ValueError, "null character"):
        wootz.load("model.pt2\0")
    with raises(ValueError, "not a .pt2 file"):
        wootz.load(b"model.pt2")
    with raises(TypeError, "use wootz.compile"):
        wootz.load(perceptron())
    with raises(TypeError, "pass what its read() gives"):
        wootz.load(io.BytesIO())


def test_bad_uses_of_compile():
    x = torch.zeros(2, 8)
    with raises(TypeError, "use wootz.load"):
        wootz.compile("model.pt2")
    with raises(TypeError, "a tuple of example arguments"):
        wootz.compile(perceptron(), x)
    with raises(TypeError, "leave out args"):
        wootz.compile(torch.export.export(perceptron(), (x,)), (x,))
    with raises(RuntimeError, "torch.export cannot export Sequential"):
        wootz.compile(perceptron(), (x.T,))
    with raises(TypeError, "got dict; pass arguments by name as kwargs="):
        wootz.compile(perceptron(), {"input": x})
    with raises(TypeError, "'0.weight' is a tensor; load a state_dict into its module"):
        wootz.compile(perceptron().state_dict())
    with raises(TypeError, "pass an instance of ReLU"):
        wootz.compile(torch.nn.ReLU, (x,))
    with raises(TypeError, "call it from the forward of a module"):
        wootz.compile(lambda x: x, (x,))
    with raises(ValueError, "the export cannot be loaded: aten.linear"):
        wootz.compile(perceptron(), (x.double(),))


class KeyValueCache:
    pass


@pytest.mark.parametrize(
    ("forward", "x", "size", "remedy"),
    [
        (lambda x: x + 1, torch.zeros(1), torch.export.Dim("n"), "at least 2"),
        (lambda x: x + 1, torch.zeros(1), torch.export.Dim.DYNAMIC, "at least 2"),
        (lambda x: x.view(2, -1), torch.zeros(4), torch.export.Dim("n"), "Dim.AUTO in place"),
        (lambda x: x if x.sum() > 0 else -x, torch.zeros(2), None, "Use torch.cond or"),
        (lambda x: x, X, None, "use torch.from_numpy"),
        (lambda x: x["ids"], UserDict(ids=torch.zeros(2)), None, "give it as kwargs="),
        (lambda x: (x, KeyValueCache()), torch.zeros(2), None, "config.use_cache = False"),
    ],
)
def test_refused_export_ends_with_a_remedy(forward, x, size, remedy):
    with pytest.raises(wootz.Error, match="cannot export Function") as raised:
        wootz.compile(Function(forward), (x,), dynamic_shapes=size and ({0: size},))
    assert remedy in str(raised.value).splitlines()[-1]


def test_missing_constant_is_told_its_value():
    model = wootz.compile(Function(lambda x, *, by: x * by), (torch.zeros(2, 3),), {"by": 2})
    with raises(TypeError, "is missing 'by' (pass 2, the value that was fixed at export)"):
        model(X)
    with raises(TypeError, "write model(**it)"):
        model({"x": X, "by": 2})


def test_model_is_no_module(model):
    with raises(AttributeError, "no attribute 'eval'. It is not a torch.nn.Module"):
        model.eval()
    with raises(TypeError, "got Model, which is compiled already"):
        wootz.compile(model)


def test_missing_field_lists_the_others():
    result = Record("library.Output", {"logits": X})
    with raises(KeyError, "Output has no field 'loss', only ['logits']"):
        result["loss"]
    with raises(AttributeError, "no field 'loss'"):
        _ = result.loss
    with raises(IndexError, "no field 1"):
        result[1]
    assert result.get("loss") is None
    assert result[-1] is X


def test_save_spares_the_export(tmp_path):
    path = export_to(tmp_path / "model.pt2", perceptron(), torch.zeros(2, 8))
    export = path.read_bytes()
    with raises(ValueError, "writes a .wootz file, not an export"):
        wootz.load(path).save(path)
    assert path.read_bytes() == export
