"""Safetensors checkpoints of several shards, from their index or their folder."""

import json

import numpy as np
import pytest
import safetensors.numpy

import wootz
from tests.support.toy_device import raises, values

INDEX = "model.safetensors.index.json"
FIRST, SECOND = (f"model-0000{n}-of-00002.safetensors" for n in (1, 2))
WEIGHT_MAP = {"embed.weight": FIRST, "größe": FIRST, "head.bias": SECOND}
EXPECTED = {"embed.weight": [0, 0], "größe": [1, 1], "head.bias": [2, 2]}


@pytest.fixture
def folder(tmp_path):
    for shard in (FIRST, SECOND):
        tensors = {name: np.array(EXPECTED[name]) for name, at in WEIGHT_MAP.items() if at == shard}
        safetensors.numpy.save_file(tensors, tmp_path / shard)
    write_index(tmp_path, WEIGHT_MAP)
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / f"._{INDEX}").write_bytes(b"\0\5\26\7")
    return tmp_path


def write_index(folder, weight_map):
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}, indent=2))


def loaded(path, **options):
    return {name: values(tensor) for name, tensor in wootz.load_tensors(path, **options).items()}


@pytest.mark.parametrize("mmap", [False, True])
def test_index_and_folder_give_every_shard(folder, mmap):
    assert loaded(folder / INDEX, mmap=mmap) == loaded(folder, mmap=mmap) == EXPECTED


def test_index_may_be_saved_on_windows(folder):
    text = json.dumps({"weight_map": WEIGHT_MAP}, indent=2, ensure_ascii=False)
    (folder / INDEX).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert loaded(folder) == EXPECTED


def test_shards_are_found_beside_a_link_to_the_index(folder):
    """Hugging Face's cache is a folder of links to files that are named by their hashes."""
    (folder / "snapshot").mkdir()
    for number, name in enumerate([INDEX, FIRST, SECOND]):
        (folder / "snapshot" / name).symlink_to((folder / name).rename(folder / str(number)))
    assert loaded(folder / "snapshot") == EXPECTED


def test_index_chooses_between_shards_and_loses_nothing(folder):
    tensors = {"head.bias": np.array([2, 2]), "größe": np.array([9]), "unlisted": np.array([3])}
    safetensors.numpy.save_file(tensors, folder / SECOND)
    assert loaded(folder) == EXPECTED | {"unlisted": [3]}


def test_folder_without_an_index(folder):
    (folder / INDEX).unlink()
    (folder / FIRST).unlink()
    with raises(ValueError, f"has shards .{SECOND}., but not their"):
        wootz.load_tensors(folder)
    (folder / SECOND).rename(folder / "model.SAFETENSORS")
    assert loaded(folder) == {"head.bias": [2, 2]}
    (folder / "other.safetensors").touch()
    with raises(ValueError, "several checkpoints .model.SAFETENSORS, other.safetensors."):
        wootz.load_tensors(folder)
    (folder / "empty").mkdir()
    with raises(ValueError, "empty' has no .safetensors file"):
        wootz.load_tensors(folder / "empty")


@pytest.mark.parametrize(
    ("weight_map", "error", "message"),
    [
        ({"a": "absent.safetensors"}, FileNotFoundError, "absent.safetensors"),
        ({"a": FIRST}, ValueError, f"tensor 'a' in '.*{FIRST}', which lacks it"),
        ({"a": "config.json"}, ValueError, "config.json', a shard of .* is not a .safetensors"),
        ({"a": f"../{FIRST}"}, ValueError, "no file of its folder"),
        ({"a": f"/{FIRST}"}, ValueError, "no file of its folder"),
        ({"a": 3}, ValueError, "tensor 'a' in 3, which is no file"),
        ([], ValueError, 'has no "weight_map"'),
    ],
)
def test_bad_index_is_refused(folder, weight_map, error, message):
    write_index(folder, weight_map)
    with raises(error, message):
        wootz.load_tensors(folder)


def test_index_that_is_cut_short_is_refused_with_its_line(folder):
    (folder / INDEX).write_text((folder / INDEX).read_text()[:50])
    with raises(ValueError, f"{INDEX}' is not valid JSON.* line 4"):
        wootz.load_tensors(folder)
