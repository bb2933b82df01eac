"""Loading and compiling, and what a Model says about itself."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import wootz
from tests.support.harness import Accumulator, Function, export_to, perceptron, run_python

X = torch.linspace(-1, 1, 24).reshape(3, 8)
ONES = np.ones(4, np.float32)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return export_to(tmp_path_factory.mktemp("model") / "perceptron.pt2", perceptron(), X)


@pytest.fixture
def accumulator():
    return wootz.compile(Accumulator(), (torch.zeros(4),))


@pytest.mark.parametrize(
    "source",
    [
        str,
        lambda path: path,
        lambda path: path.read_bytes(),
        lambda path: bytearray(path.read_bytes()),
        lambda path: memoryview(b"!" + path.read_bytes())[1:],
        lambda path: io.BytesIO(path.read_bytes()).getbuffer(),
    ],
)
def test_loads_paths_and_bytes(archive, source):
    assert_allclose(wootz.load(source(archive))(X), perceptron()(X), atol=1e-6)


def test_model_does_not_depend_on_its_source(archive, tmp_path):
    contents = bytearray(archive.read_bytes())
    path = tmp_path / "copy.pt2"
    path.write_bytes(contents)
    models = wootz.load(path), wootz.load(contents)
    path.write_bytes(b"")
    contents[:] = bytes(len(contents))
    for model in models:
        assert_allclose(model(X), perceptron()(X), atol=1e-6)


def test_load_never_imports_torch(archive):
    script = f"""
import sys, numpy, wootz
print(wootz.load({str(archive)!r})(numpy.zeros((3, 8), "float32")).shape, "torch" in sys.modules)
"""
    assert run_python("-c", script) == "(3, 4) False\n"


def test_compile_takes_a_snapshot():
    module = perceptron()
    expected = module(X)
    models = wootz.compile(module, (X,)), wootz.compile(torch.export.export(module, (X,)))
    for parameter in module.parameters():
        parameter.zero_()
    for model in models:
        assert_allclose(model(X), expected, atol=1e-6)


def test_inputs_and_outputs_have_symbols_and_ranges():
    model = wootz.compile(
        Function(lambda x, ids: torch.cat([x, x]) + ids),
        (torch.zeros(4, 5), torch.zeros(5, dtype=torch.int64)),
        dynamic_shapes=({0: torch.export.Dim("n", min=3, max=9)}, None),
    )
    x, ids = model.inputs
    (output,) = model.outputs
    assert (x.name, x.dtype, x.shape) == ("x", wootz.DType.float32, ("n", 5))
    assert (ids.name, ids.dtype, ids.shape, ids.ranges) == ("ids", wootz.DType.int64, (5,), {})
    assert x.ranges == output.ranges == {"n": (3, 9)}
    assert output.shape == ("2*n", 5)
    assert repr(model) == "<wootz.Model (x: float32 [n, 5], ids: int64 [5]) -> (float32 [2*n, 5])>"


def test_explain_names_operators_modules_and_memory():
    text = wootz.compile(torch.nn.Sequential(perceptron()), (X,)).explain()
    for expected in (
        "float32  [3, 8]",
        "aten.linear.default",
        "aten.relu.default",
        "0.2",
        "arena:",
    ):
        assert expected in text


def test_profile_covers_each_kernel(archive):
    profile = wootz.load(archive).profile(X)
    first = profile.kernels[0]
    assert first.operators == ["aten.linear.default", "aten.relu.default"]
    assert first.module_paths == ["0", "1"]
    assert first.gigaflops_per_second * 1e9 * first.seconds == pytest.approx(
        2 * 3 * 8 * 16, rel=0.2
    )
    assert profile.seconds == pytest.approx(sum(kernel.seconds for kernel in profile.kernels))
    assert all(kernel.name in str(profile) for kernel in profile.kernels)


def test_reports_group_repeated_layers():
    layers = [torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh()) for _ in range(20)]
    model = wootz.compile(torch.nn.Sequential(*layers, torch.nn.Linear(8, 3)), (X,))
    assert "20 times, for launches 0 to 19" in model.explain()
    assert len(model.explain().splitlines()) < 20
    rows = [line.split() for line in str(model.profile(X)).splitlines()]
    assert [row[1] for row in rows[1:4]] == ["20", "1", "21"]
    assert "[3, 8] [8, 8]" in " ".join(rows[1])


def test_state_carries_over_until_reset(accumulator):
    total = np.from_dlpack(accumulator.state["total"])
    assert [info.name for info in accumulator.inputs] == ["x"]
    first, second = accumulator(ONES), accumulator(ONES)
    assert_array_equal(first, 22)
    assert_array_equal(second, 24)
    assert_array_equal(total, 12)
    accumulator.reset()
    assert_array_equal(total, 10)
    total[:] = 0
    assert_array_equal(accumulator(ONES), 2)


def test_clone_has_fresh_state(accumulator):
    accumulator(ONES)
    clone = accumulator.clone()
    assert_array_equal(clone(ONES), 22)
    assert_array_equal(accumulator(ONES), 24)


def test_stateful_calls_run_one_at_a_time(accumulator):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(accumulator, [ONES] * 2000))
    assert sorted(result[0] for result in results) == list(range(22, 4022, 2))


def test_profile_changes_nothing(accumulator):
    accumulator.profile(ONES)
    assert_array_equal(accumulator(ONES), 22)
    x = ONES.copy()
    wootz.compile(Function(lambda x: x.add_(1)), (torch.zeros(4),)).profile(x)
    assert_array_equal(x, 1)
