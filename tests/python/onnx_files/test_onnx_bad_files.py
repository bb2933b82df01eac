"""Files that are damaged, incomplete or unsupported, and data outside the model's file."""

import os

import numpy as np
import onnx
import pytest

import wootz
from tests.support.harness import run_program
from tests.support.onnx_models import assert_same, build, floats, parse

PRODUCT = "g (float[n, 32] x) => (float[] y) { [product] y = MatMul(x, w) }"


def save_apart(folder, location="model.data"):
    folder.mkdir(exist_ok=True)
    model = parse(PRODUCT, w=floats(32, 16))
    (weight,) = model.graph.initializer
    (folder / "model.data").write_bytes(b"odd" + weight.raw_data)
    onnx.external_data_helper.set_external_data(weight, location, 3, len(weight.raw_data))
    weight.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def assert_is_the_product(path):
    assert_same([wootz.load(path)(floats(3, 32))], [floats(3, 32) @ floats(32, 16)])


def test_external_data(tmp_path):
    path = save_apart(tmp_path)
    assert_is_the_product(path)
    with pytest.raises(ValueError, match=r"'w'.*'model.data'.*by its path"):
        wootz.load(path.read_bytes())
    os.truncate(tmp_path / "model.data", 100)
    with pytest.raises(ValueError, match=r"'w'.*'model.data', which has only 100"):
        wootz.load(path)
    (tmp_path / "model.data").unlink()
    with pytest.raises(OSError, match=r"'w'.*model\.data"):
        wootz.load(path)


def test_the_links_of_a_hubs_cache(tmp_path):
    save_apart(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for number, name in enumerate(["model.onnx", "model.data"]):
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / str(number))
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{number}")
    assert_is_the_product(tmp_path / "snapshot/model.onnx")


@pytest.mark.parametrize(
    "location", ["../other/model.data", "a/../../other/model.data", "absolute", "link"]
)
def test_data_outside_the_folder_is_refused(location, tmp_path):
    outside = save_apart(tmp_path / "other").with_name("model.data")
    path = save_apart(tmp_path / "own", str(outside) if location == "absolute" else location)
    (tmp_path / "own/link").symlink_to(outside)
    with pytest.raises(ValueError, match="outside the model's folder"):
        wootz.load(path)


def test_every_truncation_is_refused():
    file = build(PRODUCT, w=floats(32, 2))
    # The opsets of other domains come last, and a file without them is whole.
    for size in range(3, file.index(b"com.microsoft") - 4):
        with pytest.raises(ValueError, match="cut short"):
            wootz.load(file[:size])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (
            "[first] a = Add(x, y)  [second] y = Neg(a)",
            "a cycle through (Add 'first'|Neg 'second')",
        ),
        ("[sum] y = Add(x, w)", "Add 'sum'.*'w' is no input, initializer"),
        ("y = Neg(x)  y = Abs(x)", "both Neg 'y' and Abs 'y' give 'y'"),
        ("[turn] y = Transpose<perm = [0, 5]>(x)", "Transpose 'turn'"),
        ("[product] y = MatMul(x, x)", "MatMul 'product'"),
    ],
)
def test_a_broken_graph_names_the_place(nodes, message):
    with pytest.raises(wootz.Error, match=message):
        wootz.load(build(f"g (float[2, 3] x) => (float[] y) {{ {nodes} }}"))


def test_a_function_that_calls_itself():
    text = """g (float[2] x) => (float[] y) { y = local.again(x) }
    <domain: "local", opset_import: ["local": 1]> again (v) => (r) { r = local.again(v) }"""
    with pytest.raises(ValueError, match="nested more than 32 deep"):
        wootz.load(build(text))


def test_all_unsupported_operators_are_listed(tmp_path):
    text = """g (float[2] x) => (float[] y) {
        [one] a = local.Mystery(x)
        [two] b = TfIdfVectorizer(a)
        [three] c = Relu<surprise = 1>(x)
        y = Add(b, c)
    }"""
    (tmp_path / "model.onnx").write_bytes(build(text))
    with pytest.raises(NotImplementedError) as caught:
        wootz.load(tmp_path / "model.onnx")
    report = run_program("wootz", "inspect", "model.onnx", cwd=tmp_path).stderr
    for part in (
        "local.Mystery (opset 1), at 'one'",
        "TfIdfVectorizer (opset 18), at 'two'",
        "'surprise', at 'three'",
    ):
        assert part in str(caught.value)
        assert part in report


def test_a_wrong_call_names_the_input_or_the_node():
    text = "g (int64[n] ids) => (float[] y) { [lookup] y = Gather(w, ids) }"
    model = wootz.load(build(text, w=floats(5, 2)))
    with pytest.raises(wootz.Error, match="ids"):
        model(np.zeros((2, 2), np.int64))
    with pytest.raises(IndexError, match="lookup"):
        model(np.array([5]))
