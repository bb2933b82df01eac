"""Options, and the environment variables behind them."""

import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import wootz
from tests.support.harness import export_to, perceptron

X = torch.linspace(-1, 1, 24).reshape(3, 8)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return export_to(tmp_path_factory.mktemp("model") / "perceptron.pt2", perceptron(), X)


def summary(model, field):
    lines = model.explain().splitlines()
    return next(line.split(None, 1)[1] for line in lines if line.startswith(f"{field}:"))


@pytest.mark.parametrize(
    "options",
    [
        {"threads": 3},
        {"device": "auto"},
        {"device": torch.device("cpu")},
        {"target": "x86-64"},
        {"target": "native:lanes=16"},
        {"threads": None, "precision": None, "weight_dtype": None, "autotune": False},
    ],
    ids=str,
)
def test_accepted(archive, options):
    assert_allclose(wootz.load(archive, **options)(X), perceptron()(X), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"thread": 1}, TypeError, "unknown option 'thread'; the options are threads, target, "),
        ({"threads": 0}, ValueError, "threads must be from 1 to 1024, got 0"),
        ({"threads": "2"}, TypeError, "threads must be an integer, got '2'"),
        ({"threads": True}, TypeError, "threads must be an integer, got True"),
        ({"threads": [2]}, TypeError, "threads cannot be a list"),
        ({"precision": torch.bfloat16}, TypeError, "cannot be a dtype. bfloat16 or int8: "),
        ({"target": "pentium"}, ValueError, "pentium.*x86-64-v3"),
        ({"device": "tpu"}, ValueError, "tpu"),
        ({"device": "cuda:99"}, ValueError, "cuda"),
        ({"precision": "half"}, ValueError, "expected 'bfloat16' or 'int8'"),
        ({"weight_dtype": "int2"}, ValueError, "weight_dtype 'int2'; expected 'int8' or 'int4'"),
        ({"target": "x86-64-v3+bf16"}, ValueError, "x86-64-v3 takes .vnni"),
    ],
    ids=str,
)
def test_refused(archive, options, error, message):
    with pytest.raises(error, match=message) as raised:
        wootz.load(archive, **options)
    assert isinstance(raised.value, wootz.Error)


def test_option_overrides_the_environment(archive, monkeypatch):
    monkeypatch.setenv("WOOTZ_TARGET", "x86-64")
    assert summary(wootz.load(archive), "target") == "x86-64"
    assert summary(wootz.load(archive, target="x86-64:lanes=8"), "target") == "x86-64:lanes=8"


@pytest.mark.parametrize("variable", ["WOOTZ_TARGET", "WOOTZ_NUM_THREADS"])
def test_bad_variable_is_named(archive, monkeypatch, variable):
    monkeypatch.setenv(variable, "plenty")
    with pytest.raises(ValueError, match=f"{variable}.*plenty"):
        wootz.load(archive)


def test_thread_count_changes_no_bit():
    module, x = torch.nn.Linear(300, 200), torch.randn(150, 300)
    one, three = (wootz.compile(module, (x,), threads=threads)(x) for threads in (1, 3))
    assert_array_equal(one, three)


def test_disable_leaves_optimisations_out(archive, monkeypatch):
    fused = wootz.load(archive).profile(X)
    monkeypatch.setenv("WOOTZ_DISABLE", "fusion, epilogues")
    model = wootz.load(archive)
    assert len(model.profile(X).kernels) > len(fused.kernels)
    assert_allclose(model(X), perceptron()(X), atol=1e-6)

    monkeypatch.setenv("WOOTZ_DISABLE", "fission")
    with pytest.raises(ValueError, match=r"fission.*fusion"):
        wootz.load(archive)


def test_dump_writes_each_stage_and_the_code(archive, monkeypatch, tmp_path):
    wootz.load(archive)  # a full cache must not keep the code from being written
    monkeypatch.setenv("WOOTZ_DUMP", str(tmp_path / "dump"))
    wootz.load(archive)
    assert "matmul" in (tmp_path / "dump/00-import.txt").read_text()
    assert list((tmp_path / "dump").glob("matmul*"))
