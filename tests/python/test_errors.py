"""The usual mistakes, and what each one is told."""

import pickle
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import wootz
from harness import Function, perceptron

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
    with raises(ValueError, "4, not 5"):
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
