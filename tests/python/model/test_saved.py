"""A model that is saved and loaded again, and the file in between."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.export import Dim

import wootz
from tests.support.harness import (
    ROOT,
    Accumulator,
    Function,
    export_to,
    perceptron,
    run_program,
    run_python,
)

X = torch.linspace(-1, 1, 24).reshape(3, 8)
FIRST_VERSION = ROOT / "tests/data/format_1.wootz"


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "perceptron.pt2"
    return export_to(path, perceptron(), X, dynamic_shapes=({0: Dim("batch", max=99)},))


@pytest.fixture(scope="module")
def saved(archive):
    path = archive.with_suffix(".wootz")
    wootz.load(archive).save(path)
    return path


def reloaded(model, tmp_path, **options):
    model.save(tmp_path / "again.wootz", targets=["native"])
    return wootz.load(tmp_path / "again.wootz", **options)


def listed_targets(path):
    report = run_program("wootz", "inspect", path).stdout.partition("targets:\n")[2]
    return [line.split()[0] for line in report.splitlines()[:-1]]


def test_saved_model_is_the_same_model(archive, tmp_path):
    model = wootz.load(archive)
    again = reloaded(model, tmp_path)
    assert_array_equal(again(X), model(X))
    assert again.explain() == model.explain()
    assert again.inputs[0].ranges == model.inputs[0].ranges
    with pytest.raises(ValueError, match="axis 0 must be at most 99, not 100"):
        again(torch.zeros(100, 8))


def test_loading_needs_neither_pytorch_nor_the_cache(saved, tmp_path):
    script = (
        "import sys, numpy, wootz\n"
        "print(wootz.load(sys.argv[1])(numpy.ones((5, 8), 'f')).shape, 'torch' in sys.modules)"
    )
    assert run_python("-c", script, saved, WOOTZ_CACHE_DIR=str(tmp_path)) == "(5, 4) False\n"
    assert not list(tmp_path.iterdir())


def test_default_targets_cover_every_x86_and_the_best_is_chosen(archive, saved):
    assert listed_targets(saved) == ["x86-64-v4", "x86-64-v3", "x86-64"]
    native = wootz.load(archive).target.partition("+")[0]  # float32 uses no extension
    assert wootz.load(saved).target == ("x86-64" if native == "x86-64-v2" else native)


@pytest.mark.parametrize(
    "target", ["x86-64", "x86-64-v2", "x86-64:lanes=16", "x86-64:emulate=x86-64-v4"]
)
def test_each_target_answers(archive, tmp_path, target):
    wootz.load(archive).save(tmp_path / "m.wootz", targets=["aarch64", target, target])
    assert sorted(listed_targets(tmp_path / "m.wootz")) == ["aarch64", target]
    model = wootz.load(tmp_path / "m.wootz")
    assert model.target == target
    assert_allclose(model(X), perceptron()(X), atol=1e-6)


def test_error_names_what_the_machine_lacks(archive, tmp_path):
    wootz.load(archive).save(tmp_path / "arm.wootz", targets="aarch64")
    with pytest.raises(RuntimeError, match=r"arm.wootz' has no code .* aarch64 needs aarch64"):
        wootz.load(tmp_path / "arm.wootz")


def test_same_input_gives_the_same_bytes(archive, saved, tmp_path):
    path = tmp_path / "m.wootz"
    result = run_program("wootz", "compile", archive, "-o", path, "--threads=3", WOOTZ_CACHE_DIR="")
    assert result.returncode == 0, result.stderr
    assert path.read_bytes() == saved.read_bytes()
    wootz.load(saved).save(path)
    assert path.read_bytes() == saved.read_bytes()


def test_targets_and_equal_weights_share_one_copy(tmp_path):
    first = torch.nn.Linear(512, 512, bias=False)
    module = torch.nn.Sequential(first, torch.nn.ReLU(), copy.deepcopy(first))
    x = torch.randn(2, 512)
    wootz.compile(module, (x,)).save(tmp_path / "m.wootz")
    assert (tmp_path / "m.wootz").stat().st_size < 1.2 * first.weight.nbytes
    assert_allclose(wootz.load(tmp_path / "m.wootz")(x), module(x).detach(), atol=1e-5)


def test_mapped_weights_outlive_the_name(archive, tmp_path):
    path = tmp_path / "m.wootz"
    wootz.load(archive).save(path, targets="native")
    model = wootz.load(path, mmap=True)
    assert str(path) in Path("/proc/self/maps").read_text()
    wootz.compile(Accumulator(), (torch.ones(4),)).save(path, targets="native")
    assert_allclose(model(X), perceptron()(X), atol=1e-6)


def test_saving_needs_nothing_of_the_archive(archive, tmp_path):
    path = tmp_path / "copy.pt2"
    path.write_bytes(archive.read_bytes())
    model = wootz.load(path)
    assert str(path) not in Path("/proc/self/maps").read_text()
    path.write_bytes(b"")
    assert_allclose(reloaded(model, tmp_path)(X), perceptron()(X), atol=1e-6)


def test_bytes_are_not_needed_after_loading(saved):
    contents = bytearray(b"." + saved.read_bytes())
    model = wootz.load(memoryview(contents)[1:])
    contents[:] = bytes(len(contents))
    assert_allclose(model(X), perceptron()(X), atol=1e-6)


def test_no_name_of_an_export_is_saved_to(saved, tmp_path):
    with pytest.raises(ValueError, match="not an export"):
        wootz.load(saved).save(tmp_path / "MODEL.PT2")


def test_saving_a_loaded_file_selects_from_its_targets(saved, tmp_path):
    model = wootz.load(saved)
    model.save(tmp_path / "m.wootz", targets=["x86-64"])
    assert wootz.load(tmp_path / "m.wootz").target == "x86-64"
    with pytest.raises(ValueError, match="aarch64 needs compiling from the"):
        model.save(tmp_path / "m.wootz", targets=["aarch64"])


@pytest.mark.parametrize(
    "option", [{"target": "x86-64"}, {"autotune": True}, {"deterministic": True}]
)
def test_options_that_need_the_compiler_are_refused(saved, option):
    with pytest.raises(ValueError, match=f"option {next(iter(option))} needs the compiler"):
        wootz.load(saved, **option)


@pytest.mark.parametrize(
    ("targets", "error", "message"),
    [
        ([], ValueError, "targets is empty"),
        (["z80"], ValueError, "unknown target 'z80'"),
        ([3], TypeError, "a target"),
    ],
)
def test_bad_targets_are_refused(archive, tmp_path, targets, error, message):
    with pytest.raises(error, match=message):
        wootz.load(archive).save(tmp_path / "m.wootz", targets=targets)
    assert not list(tmp_path.iterdir())


def test_nesting_constants_and_control_flow_survive(tmp_path):
    def function(batch, *, scale, mode):
        x, ids = batch["x"], batch["ids"]
        x = torch.cond(x.sum() > 0, lambda x: x * scale, lambda x: x - 1, (x,))
        _, x = torch.while_loop(
            lambda i, x: i < 3, lambda i, x: (i + 1, x + x), (torch.tensor(0), x)
        )
        return {"kept": x[x > 0], "rest": [x[ids], x.shape[0] // 2, None, mode, -0.5, True]}

    batch, fixed = {"x": torch.randn(6), "ids": torch.tensor([1])}, {"scale": 1.5, "mode": "é"}
    shapes = {"batch": {"x": {0: 2 * Dim("half")}, "ids": None}, "scale": None, "mode": None}
    model = reloaded(wootz.compile(Function(function), (batch,), fixed, shapes), tmp_path)
    for x in (torch.arange(8.0) - 2, torch.arange(4.0) - 2):
        actual, expected = (f(batch | {"x": x}, **fixed) for f in (model, function))
        assert_array_equal(actual["kept"], expected["kept"])
        assert actual["rest"] == expected["rest"]
    with pytest.raises(IndexError, match="index 6 is out of"):
        model(batch | {"ids": torch.tensor([6])}, **fixed)
    with pytest.raises(ValueError, match="expected 'é'"):
        model(batch, scale=1.5, mode="e")


def test_complex_tensors_and_random_numbers_survive(tmp_path):
    z = torch.randn(3, dtype=torch.complex64)
    compiled = wootz.compile(Function(lambda z: (z * z, torch.rand(5))), (z,))
    draws = []
    for model in (compiled, reloaded(compiled, tmp_path)):
        wootz.manual_seed(7)
        assert_allclose(model(z)[0], z * z, rtol=1e-6)
        draws += [model(z)[1].tolist(), model(z)[1].tolist()]
    assert draws[0] != draws[1]
    assert draws[:2] == draws[2:]


def test_file_has_the_exported_state_and_a_pickle_the_present(tmp_path):
    one = np.ones(4, np.float32)
    model = wootz.compile(Accumulator(), (torch.ones(4),))
    model(one)
    assert reloaded(model, tmp_path)(one)[0] == 22
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert [twin(one)[0], twin(one)[0]] == [24, 26]
        twin.reset()
        assert twin(one)[0] == 22
    assert model(one)[0] == 24


def test_pickle_keeps_the_targets_of_a_file(saved, tmp_path):
    pickle.loads(pickle.dumps(wootz.load(saved))).save(tmp_path / "m.wootz")
    assert (tmp_path / "m.wootz").read_bytes() == saved.read_bytes()


def test_first_version_of_the_format_still_runs():
    """tests/data/make_format_1.py made the file, which must never be made again."""
    model = wootz.load(FIRST_VERSION)
    add, read = model.methods["add"], model.methods["read"]
    rows = np.arange(12, dtype=np.float32).reshape(4, 3)
    assert add(rows) == 2
    total = rows.sum(0) @ np.arange(9).reshape(3, 3) + 1
    result = read(np.array([2, 0]), mode="eightfold")
    assert_array_equal(result["picked"], 8 * total[[2, 0]])
    assert_array_equal(result["large"], total[total > 250])
    assert_allclose(result["rest"][0], np.arctan(total), rtol=1e-6)
    assert result["rest"][1:] == [None, 0.5, True]
    with pytest.raises(IndexError, match="index 3"):
        read(np.array([3, 0]), mode="eightfold")


def test_stored_layout_rules_and_undo_steps_still_hold():
    """tests/data/make_format_1_additions.py made the file, which must never be made again."""
    model = wootz.load(ROOT / "tests/data/format_1_rules.wootz")
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    corner = np.array([[0, 2], [1, 3]])
    assert_array_equal(model(x, np.array([1])), corner + x[:, 1].sum())
    with pytest.raises(ValueError, match="laid out as it was at export"):
        model(np.asfortranarray(x), np.array([1]))
    with pytest.raises(IndexError, match="index 4"):
        model(x, np.array([4]))
    assert_array_equal(model(x, np.array([1])), corner + 2 * x[:, 1].sum())
