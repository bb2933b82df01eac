"""The disk cache as a user meets it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import wootz
from tests.support.harness import export_to, perceptron, run_program

X = torch.linspace(-1, 1, 24).reshape(3, 8)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    sizes = ({0: torch.export.Dim("batch")},)
    path = tmp_path_factory.mktemp("model") / "perceptron.pt2"
    return export_to(path, perceptron(), X, dynamic_shapes=sizes)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(cache):
    """Each entry with its inode, which changes if the entry is written again."""
    return {path: path.stat().st_ino for path in cache.glob("kernel-*")}


def check(archive):
    assert_allclose(wootz.load(archive)(X), perceptron()(X), atol=1e-6)


def test_nothing_is_compiled_twice(archive, cache):
    model = wootz.load(archive)
    compiled = entries(cache)
    assert compiled
    check(archive)
    for batch in range(1, 40):
        assert model(np.zeros((batch, 8), np.float32)).shape == (batch, 4)
    assert entries(cache) == compiled


def test_cache_holds_no_weights(cache):
    first, second = torch.nn.Linear(8, 4), torch.nn.Linear(8, 4)
    wootz.compile(first, (X,))
    compiled = entries(cache)
    assert_allclose(wootz.compile(second, (X,))(X), second(X).detach(), atol=1e-6)
    assert entries(cache) == compiled


def test_targets_do_not_share_entries(archive, cache):
    wootz.load(archive, target="x86-64")
    baseline = entries(cache)
    wootz.load(archive, target="x86-64:lanes=8")
    assert len(entries(cache)) > len(baseline)


def test_damaged_entries_are_rebuilt(archive, cache):
    check(archive)
    sound = {path: path.read_bytes() for path in entries(cache)}
    for path, contents in sound.items():
        middle = len(contents) // 2
        path.write_bytes(contents[:middle] + bytes([contents[middle] ^ 1]) + contents[middle + 1 :])
    check(archive)
    assert {path: path.read_bytes() for path in entries(cache)} == sound


def test_processes_fill_one_cache_together(archive, cache, tmp_path):
    np.save(tmp_path / "x.npy", X.numpy())
    outputs = [tmp_path / f"{index}.npy" for index in range(6)]

    def run(output):
        return run_program("wootz", "run", archive, "-i", tmp_path / "x.npy", "-o", output)

    with ThreadPoolExecutor(len(outputs)) as pool:
        assert [result.returncode for result in pool.map(run, outputs)] == [0] * len(outputs)
    for output in outputs:
        assert_allclose(np.load(output), perceptron()(X), atol=1e-6)
    assert not list(cache.glob("kernel-*.*"))


def test_unusable_folder_only_costs_time(archive, cache):
    cache.write_text("a file is in the way")
    check(archive)


def test_default_folder_and_turning_it_off(archive, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("WOOTZ_CACHE_DIR", "")
    check(archive)
    assert not list(tmp_path.iterdir())
    monkeypatch.delenv("WOOTZ_CACHE_DIR")
    check(archive)
    assert entries(tmp_path / "wootz")
