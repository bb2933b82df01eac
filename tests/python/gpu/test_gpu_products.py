"""Matmuls, attention and vectors on each GPU that is here."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import wootz
from tests.python.compiler.test_precision import Float4
from tests.support.eager_oracle import random
from tests.support.harness import Function

GPUS = [str(device) for device in wootz.devices() if device.kind in ("cuda", "opencl")]


@pytest.fixture(params=GPUS)
def options(request):
    return {"device": request.param}


def test_vectors_of_each_dtype_may_start_off_a_boundary(options):
    def greater_neighbours(*tensors):
        return [torch.maximum(x[1:-3], x[4:]) for x in tensors]

    dtypes = [torch.int8, torch.uint8, torch.int16, torch.int64, torch.bfloat16, torch.bool]
    tensors = tuple(torch.randint(-99, 99, (4 + (1 << 14),)).to(dtype) for dtype in dtypes)
    model = wootz.compile(Function(greater_neighbours), tensors, **options)
    assert_close(model(*tensors), greater_neighbours(*tensors))


def test_float4_weights_are_read_exactly(options):
    module, x = Float4(32, "e8m0"), torch.eye(96)
    model = wootz.compile(module, (x,), **options)
    assert "matmul_float4" in model.explain()
    assert_close(model(x), module(x), rtol=0, atol=0)


@pytest.mark.parametrize("queries", [1, 20])
def test_attention_has_nan_where_a_plain_softmax_does(options, queries):
    def attend(q, k, v, bias):
        return (q @ k.mT + bias).softmax(-1) @ v

    q, k, v = random(4, queries, 8), random(4, 40, 8), random(4, 40, 12)
    bias = torch.zeros(4, queries, 40)
    bias[0, 0] = -torch.inf
    bias[1, :, :35] = -torch.inf
    k[2, 37, 3] = torch.nan
    model = wootz.compile(Function(attend), (q, k, v, bias), **options)
    assert "attention" in model.explain()
    assert_close(model(q, k, v, bias), attend(q, k, v, bias), equal_nan=True)


def test_a_split_sum_serves_every_size(options):
    module = nn.Linear(4000, 20).requires_grad_(False)
    module.weight.copy_(random(20, 4000).round())
    sizes = ({0: Dim("rows")},)
    model = wootz.compile(module, (random(5, 4000),), dynamic_shapes=sizes, **options)
    for rows in [2, 70, 300]:
        x = random(rows, 4000).round()
        assert_close(model(x), module(x))
        assert len(model.profile(x).kernels) == 2


def test_autotuning_times_kernels_on_the_device(options, tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path))
    module = nn.Conv1d(8, 8, 3, groups=8).requires_grad_(False)
    x = random(1, 8, 20)
    wootz.compile(module, (x,), **options)
    untuned = set(tmp_path.iterdir())
    model = wootz.compile(module, (x,), autotune=True, **options)
    assert_close(model(x), module(x))
    assert set(tmp_path.iterdir()) > untuned
