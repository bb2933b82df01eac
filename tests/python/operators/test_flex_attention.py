import pytest
import torch
from torch.export import Dim
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention

import wootz
from tests.support.backend_oracle import compiled
from tests.support.eager_oracle import device_under_test
from tests.support.harness import Function

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")
LENGTH = 300


def heads(length=LENGTH, dtype=torch.float32):
    torch.manual_seed(length)
    return tuple(torch.randn(2, count, length, 16).to(dtype) for count in (4, 2, 2))


class Documents(torch.nn.Module):
    """A window within documents, in which some queries see nothing, with slopes and a soft cap."""

    def __init__(self):
        super().__init__()
        self.slopes = torch.nn.Parameter(torch.rand(4) / 9, requires_grad=False)
        self.register_buffer("document", torch.arange(LENGTH) // 130)

        def sees(b, h, q, k):
            return (q > k) & (q - k < 40) & (self.document[q] == self.document[k])

        self.mask = create_block_mask(sees, None, None, LENGTH, LENGTH, device="cpu")

    def forward(self, q, k, v):
        def score(score, b, h, i, j):
            return 3 * torch.tanh(score / 3) - self.slopes[h] * (i - j) + b

        return flex_attention(q, k, v, score, self.mask, enable_gqa=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_both_functions_are_fused(dtype):
    module, inputs = Documents(), heads(dtype=dtype)
    model = wootz.compile(module, inputs, device=device_under_test())
    expected = module(*(x.to(torch.promote_types(dtype, torch.float32)) for x in inputs)).to(dtype)
    torch.testing.assert_close(model(*inputs), expected)
    assert "flex_attention" in model.explain()
    assert "matmul" not in model.explain()


def test_masked_blocks_are_skipped():
    """So a NaN among their values reaches no result."""
    module, (q, k, v) = Documents(), heads()
    expected = module(q, k, v)[:, :, 200:]
    v[:, :, :90] = torch.nan
    torch.testing.assert_close(wootz.compile(module, (q, k, v))(q, k, v)[:, :, 200:], expected)


def test_through_the_backend():
    module, inputs = Documents(), heads()
    with torch.no_grad():
        torch.testing.assert_close(compiled(module)(*inputs), module(*inputs))


def test_a_mask_that_is_made_in_the_model_at_any_length():
    def attend(q, k, v, limit):
        def score(score, b, h, i, j):
            return torch.where((j <= i) & (j < limit[b]), score, -torch.inf)

        return flex_attention(q, k, v, score, enable_gqa=True)

    shapes = [{2: Dim("length", max=1024)}] * 3 + [None]
    limit = torch.tensor([20, 1000])
    model = wootz.compile(Function(attend), (*heads(40), limit), dynamic_shapes=shapes)
    for length in (1, 33, 200):
        torch.testing.assert_close(model(*heads(length), limit), attend(*heads(length), limit))


def test_statistics_and_a_function_that_cannot_be_fused():
    def attend(q, k, v, table):
        mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, 70, 70, device="cpu")
        result, more = flex_attention(
            *(q, k, v, lambda score, b, h, i, j: score + table[j].sum(), mask),
            enable_gqa=True,
            return_aux=AuxRequest(lse=True),
        )
        return result, more.lse

    inputs = (*heads(70), torch.randn(70, 3))
    torch.testing.assert_close(wootz.compile(Function(attend), inputs)(*inputs), attend(*inputs))


def test_an_index_out_of_range_raises():
    def attend(q, k, v, table, shift):
        return flex_attention(q, k, v, lambda x, b, h, i, j: x + table[j + shift], enable_gqa=True)

    inputs = (*heads(40), torch.randn(40))
    model = wootz.compile(Function(attend), (*inputs, torch.tensor(0)))
    with pytest.raises(IndexError, match="out of range"):
        model(*inputs, torch.tensor(1))
