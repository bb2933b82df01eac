"""The compiler's choice of sparse kernels for constant weights."""

import math
import re

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import wootz
from tests.support.eager_oracle import archive_of, assert_same_call, check
from tests.support.sparse_matrices import block_mask, block_sparse, two_of_four

ANY_BATCH = ({0: torch.export.Dim.DYNAMIC},)
# The first kernel looks for rows that are not finite.
BLOCKS = ["reduce", "sparse_matmul"]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def layer_of(weight):
    layer = nn.Linear(*weight.shape[::-1], dtype=weight.dtype)
    layer.weight.data = weight / math.sqrt(weight.shape[1])
    return layer.requires_grad_(False)


def kernels(model):
    return re.findall(r"^ +\d+  (\w+)_\d+ ", str(model.explain()), re.M)


def test_blocks_fuse_their_epilogue_and_are_saved(tmp_path):
    weight = block_sparse((256, 384), (32, 32), density=0.15)
    module = nn.Sequential(layer_of(weight), nn.GELU())
    model = check(module, torch.randn(7, 384), dynamic_shapes=ANY_BATCH)
    assert kernels(model) == BLOCKS
    stored = weight.count_nonzero() // 32**2
    assert f"aten.linear.default [{stored} of 96 blocks of 32x32]" in str(model.explain())

    model.save(tmp_path / "model.wootz", targets=["x86-64-v2", "x86-64-v4", "aarch64"])
    saved = wootz.load(tmp_path / "model.wootz")
    assert "blocks of 32x32" in str(saved.explain())
    for rows in [2, 5, 131]:
        x = torch.randn(rows, 384)
        assert_same_call(model, module, x)
        assert_same_call(saved, module, x)


@pytest.mark.parametrize(("rows", "dtype"), [(3, torch.float32), (1, torch.bfloat16)])
def test_two_of_four_fuses_its_epilogue_and_is_saved(rows, dtype, tmp_path):
    module = nn.Sequential(layer_of(two_of_four((2057, 1028), dtype)), nn.ReLU())
    x = torch.randn(rows, 1028, dtype=dtype)
    model = check(module, x)
    assert kernels(model)[-1] == "semi_structured_matmul"
    assert "aten.linear.default [2:4]" in str(model.explain())
    model.save(tmp_path / "model.wootz", targets=["native"])
    assert (tmp_path / "model.wootz").stat().st_size < 0.7 * module[0].weight.nbytes
    assert_same_call(wootz.load(tmp_path / "model.wootz"), module, x)


@pytest.mark.parametrize(
    ("block", "dtype"), [((16, 1), torch.float32), ((8, 4), torch.float32), ((32, 16), torch.half)]
)
def test_the_blocks_are_found(block, dtype):
    weight = block_sparse((128, 256), block, dtype, density=0.1)
    weight[-block[0] :] = 1  # a dense row of blocks is no dense weight
    model = check(layer_of(weight), torch.randn(2, 9, 256, dtype=dtype) / 4)
    assert f"blocks of {block[0]}x{block[1]}]" in str(model.explain())


def test_a_pruned_layer_may_keep_its_mask():
    layer = nn.Linear(128, 128).requires_grad_(False)
    layer.weight[0, 0] = math.inf  # which the mask turns into NaN
    prune.custom_from_mask(layer, "weight", block_mask((128, 128), (16, 16), 0.15))
    assert kernels(check(layer, torch.randn(4, 128))) == BLOCKS


def test_weights_on_either_side_and_in_batches():
    weight = block_sparse((128, 128), (16, 16), density=0.15) / 4
    model = check(lambda x: (x @ weight, weight @ x.mT, weight @ x[0, 0]), torch.randn(2, 5, 128))
    assert kernels(model).count("sparse_matmul") == 3


def test_a_weight_of_zeros_gives_the_bias():
    assert kernels(check(layer_of(torch.zeros(64, 64)), torch.randn(3, 64))) == BLOCKS


def almost_two_of_four():
    weight = two_of_four((1024, 1024))
    weight[300, 700:703] = 1
    return weight


@pytest.mark.parametrize(
    ("make_weight", "rows", "dynamic_shapes"),
    [
        (lambda: block_sparse((256, 256), (8, 8), density=0.8), 64, None),
        (lambda: block_sparse((256, 256), (1, 1), density=0.3), 64, None),
        (lambda: two_of_four((1024, 1024)), 64, None),
        (lambda: two_of_four((1024, 1024)), 2, ANY_BATCH),
        (lambda: two_of_four((256, 256)), 1, None),
        (almost_two_of_four, 1, None),
    ],
)
def test_the_dense_kernel_stays_where_it_is_as_fast(make_weight, rows, dynamic_shapes):
    layer = layer_of(make_weight())
    model = check(layer, torch.randn(rows, layer.in_features), dynamic_shapes=dynamic_shapes)
    assert kernels(model) == ["matmul"]


def test_quantised_weights_are_the_ones_to_beat():
    x = torch.randn(1, 1024)
    halved = archive_of(layer_of(two_of_four((1024, 1024))), x)
    assert kernels(wootz.load(halved)) == ["reduce", "semi_structured_matmul"]
    assert "semi_structured_matmul" not in kernels(wootz.load(halved, weight_dtype="int8"))
    nearly_empty = archive_of(layer_of(block_sparse((1024, 1024), (32, 32), density=0.05)), x)
    assert kernels(wootz.load(nearly_empty, weight_dtype="int8")) == BLOCKS


def test_the_pass_can_be_left_out(monkeypatch):
    monkeypatch.setenv("WOOTZ_DISABLE", "sparsify_weights")
    archive = archive_of(layer_of(torch.zeros(64, 64)), torch.randn(3, 64))
    assert kernels(wootz.load(archive)) == ["matmul"]


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("kind", ["sparse_matmul", "semi_structured_matmul"])
def test_a_skipped_zero_spreads_nan_as_in_the_dense_product(kind, value):
    is_blocks = kind == "sparse_matmul"
    weight = (
        block_sparse((256, 1024), (16, 16), density=0.1) if is_blocks else two_of_four((2057, 1024))
    )
    module, x = layer_of(weight), torch.randn(3, 1024)
    x[1, 77] = value
    assert kind in kernels(check(module, x))
