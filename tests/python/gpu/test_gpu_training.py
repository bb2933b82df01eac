"""The two passes of attention on each GPU that is here."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as attend

import wootz
from tests.support.backend_oracle import assert_same_gradients, compiled, gradients, relative_error

GPUS = [str(device) for device in wootz.devices() if device.kind in ("cuda", "opencl")]
pytestmark = pytest.mark.parametrize("device", GPUS)


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    torch.manual_seed(0)


def data(*shape):
    return torch.randn(shape, dtype=torch.float64)


def causal(q, k, v):
    return attend(q, k, v, is_causal=True, enable_gqa=True)


def test_gradients_at_any_length(device):
    fast = compiled(causal, dynamic=True, device=device)
    for queries, keys in [(150, 70), (65, 131), (3, 2)]:
        q, k, v = data(1, 4, queries, 20), data(1, 2, keys, 20), data(1, 2, keys, 20)
        assert_same_gradients(causal, q, k, v, fast=fast)


def test_a_mask_may_hide_all_keys_and_a_head_may_fill_no_tile(device):
    def function(q, k, v):
        queries, keys = torch.arange(37)[:, None], torch.arange(45)
        return attend(q, k, v.detach(), (keys > queries - 9) & (queries != 1), scale=0.1)

    q, k, v = (data(1, 2, length, 300) for length in (37, 45, 45))
    assert_same_gradients(function, q, k, v, device=device)


def test_dropout_is_the_same_in_both_passes(device):
    def function(q, k, v):
        return attend(q, k, v, dropout_p=0.25)

    # With the identity for values, the result is the weights that were kept.
    leaves = [data(2, 2, 70, 50), data(2, 2, 50, 50), torch.eye(50).double().repeat(2, 2, 1, 1)]
    leaves = [x.requires_grad_() for x in leaves]
    actual = gradients(compiled(function, device=device), leaves, leaves)
    is_kept = actual[0] != 0

    def written_out(q, k, v):
        return ((q @ k.mT / 50**0.5).softmax(-1) * is_kept / 0.75) @ v

    torch.testing.assert_close(actual, gradients(written_out, leaves, leaves))
    assert abs(is_kept.double().mean() - 0.75) < 0.02


@pytest.mark.parametrize(("dtype", "most"), [(torch.float32, 1e-6), (torch.bfloat16, 8e-3)])
def test_gradients_are_as_accurate_as_their_dtype(device, dtype, most):
    leaves = [torch.randn(1, 2, 128, 64).to(dtype).requires_grad_() for _ in range(3)]
    wide = [x.detach().double().requires_grad_() for x in leaves]
    actual = gradients(compiled(causal, device=device), leaves, leaves)
    for ours, exact in zip(actual, gradients(causal, wide, wide), strict=True):
        assert relative_error(ours.detach(), exact.detach()) < most
