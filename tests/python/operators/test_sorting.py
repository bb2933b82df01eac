"""Sorts and selections, at the sizes where each of their methods takes over."""

import pytest
import torch
from torch.export import Dim

import wootz
from tests.support.harness import Function

LENGTHS = [2, 7, 64, 65, 128, 129, 1000, 20_011]


def lines(dtype, length):
    """Distinct values, many ties, both orders, one value, and the extremes."""
    torch.manual_seed(length)
    if dtype.is_floating_point:
        spread = torch.randn(length, dtype=dtype)
        extremes = [0.0, -0.0, torch.inf, -torch.inf, torch.nan, -torch.nan, 1e-42]
    else:
        extremes = [torch.iinfo(dtype).min, torch.iinfo(dtype).max, 0]
        spread = torch.randint(*extremes[:2], (length,), dtype=dtype)
    picked = torch.tensor(extremes, dtype=dtype)[torch.randint(len(extremes), (length,))]
    ties, rising = torch.randint(-3, 3, (length,)).to(dtype), spread.sort()[0]
    return torch.stack([spread, ties, rising, rising.flip(0), spread[:1].expand(length), picked])


@pytest.mark.parametrize(
    ("dtype", "target"),
    [
        (torch.float32, None),
        (torch.float32, "native:emulate=x86-64-v4"),
        (torch.float64, None),
        (torch.int64, "x86-64"),
        (torch.uint8, None),
    ],
)
def test_selections_are_parts_of_a_stable_sort(dtype, target):
    def select(x, like_k):
        k = like_k.shape[0]
        torch._check(k <= x.shape[1])
        whole = x.sort(stable=True)[1], x.t().sort(dim=0, descending=True, stable=True)[1].t()
        return *whole, x.topk(k, largest=False)[1], x.topk(k)[1], x.kthvalue(k)[1], x.topk(1)[1]

    sizes = (({1: Dim.DYNAMIC}, {0: Dim.DYNAMIC}),)
    example = lines(dtype, 99), torch.empty(5)
    model = wootz.compile(
        Function(lambda *x: select(*x)), example, dynamic_shapes=sizes, target=target
    )
    for length in LENGTHS:
        x = lines(dtype, length)
        up, down = (x.sort(stable=True, descending=way)[1] for way in (False, True))
        for k in {k for k in (2, 20, 129, length // 2, length - 1, length) if 2 <= k <= length}:
            expected = up, down, up[:, :k], down[:, :k], up[:, k - 1], down[:, :1]
            torch.testing.assert_close(tuple(model(x, torch.empty(k))), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_isin_among_many(dtype):
    sizes = (({1: Dim.DYNAMIC}, {0: Dim.DYNAMIC}),)
    x = lines(dtype, 1000)
    model = wootz.compile(
        Function(lambda *x: torch.isin(*x)), (x, x[0, :9].clone()), dynamic_shapes=sizes
    )
    for among in (x[0, ::3], x[1], x[5], x[5][x[5] != x[5].nan_to_num(0).max()], x[0, :0]):
        expected = (x[..., None] == among).any(-1)
        torch.testing.assert_close(model(x, among), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_a_long_line_is_sorted_in_buckets(dtype):
    x = lines(dtype, 70_001)
    order = wootz.compile(Function(lambda x: x.argsort(stable=True)), (x,))(x)
    assert torch.equal(order, x.argsort(stable=True))


def test_nanmedian_among_infinities():
    nan, low = torch.nan, -torch.inf
    x = torch.tensor([[nan, nan, nan, low, low, 1], [nan, 2, nan, 1, 3, nan], [nan] * 6])
    values, places = wootz.compile(Function(lambda x: tuple(x.nanmedian(1))), (x,))(x)
    torch.testing.assert_close(values, x.nanmedian(1).values, equal_nan=True)
    torch.testing.assert_close(x.gather(1, places[:, None])[:, 0], values, equal_nan=True)
