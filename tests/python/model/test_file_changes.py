"""Nothing that was loaded depends on its file, and one that changes while it loads is refused."""

import pickle
import shutil
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import wootz
from tests.support.harness import export_to, peak_growth, run_program, run_python

X = torch.linspace(-1, 1, 2048).reshape(2, 1024)


def layer(seed):
    torch.manual_seed(seed)
    return torch.nn.Linear(1024, 2304).requires_grad_(False)  # 9 MiB


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("changes")
    for seed in (0, 1):
        archive = export_to(folder / f"{seed}.pt2", layer(seed), X)
        wootz.load(archive).save(archive.with_suffix(".wootz"), targets="native")
    return folder


@pytest.mark.parametrize("suffix", [".wootz", ".pt2"])
def test_copying_over_a_loaded_model_changes_nothing(folder, tmp_path, suffix):
    path = shutil.copy(folder / f"0{suffix}", tmp_path)
    model = wootz.load(path)
    shutil.copyfile(folder / f"1{suffix}", path)
    model.save(tmp_path / "again.wootz", targets="native")
    for each in (model, pickle.loads(pickle.dumps(model)), wootz.load(tmp_path / "again.wootz")):
        assert_allclose(each(X), layer(0)(X), atol=1e-5)


def test_truncating_a_loaded_model_kills_nothing(folder, tmp_path):
    script = """
import sys, numpy as np, wootz
model, x = wootz.load(sys.argv[1]), np.ones((2, 1024), np.float32)
before = model(x)
open(sys.argv[1], "w").close()
print(np.array_equal(model(x), before))
"""
    assert run_python("-c", script, shutil.copy(folder / "0.wootz", tmp_path)) == "True\n"


@pytest.mark.parametrize("name", ["t.safetensors", "t.npz", "t.npy"])
def test_writing_over_loaded_tensors_changes_nothing(tmp_path, name):
    path = tmp_path / name
    wootz.save_tensors(path, {"t": np.ones(20 << 20, np.uint8)})
    tensor = wootz.load_tensors(path)["t"]
    path.write_bytes(bytes(path.stat().st_size))
    assert tensor.to_numpy().all()


# The warning comes between the import of an export and the reading of its weights.
CHANGE_WHILE_LOADING = """
import faulthandler, os, shutil, sys, warnings, wootz
path, other = sys.argv[1:]
faulthandler.enable()
warnings.showwarning = lambda *_: {}
try:
    wootz.load(path, threads=2)
    print("loaded")
except OSError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("change", "outcome"),
    [
        ("os.truncate(path, 0)", "was written to while it was being loaded"),
        ("shutil.copyfile(other, path)", "was written to while it was being loaded"),
        ("os.replace(other, path)", "loaded"),
    ],
)
def test_export_that_changes_while_it_loads(tmp_path, change, outcome):
    paths = [
        export_to(tmp_path / f"{seed}.pt2", torch.nn.Sequential(layer(seed), torch.nn.Dropout()), X)
        for seed in (0, 1)
    ]
    result = run_program(sys.executable, "-c", CHANGE_WHILE_LOADING.format(change), *paths)
    assert result.returncode == 0, result.stderr
    assert result.stdout.removeprefix(f"'{paths[0]}' ").startswith(outcome)


def test_loading_holds_the_weights_once(tmp_path):
    table = torch.nn.Embedding(24 << 10, 1024).requires_grad_(False)
    wootz.compile(table, (torch.tensor([0]),)).save(tmp_path / "m.wootz", targets="native")
    np.savez(tmp_path / "t.npz", weight=table.weight)
    for function, name in [("load", "m.wootz"), ("load_tensors", "t.npz")]:
        growth = peak_growth(function, tmp_path / name)
        assert growth < 1.4 * table.weight.nbytes
