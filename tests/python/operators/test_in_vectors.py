"""Operators whose vectors take another path than their lone elements, on longer inputs."""

import math

import mpmath
import pytest
import torch

import wootz
from tests.support.eager_oracle import check, random
from tests.support.harness import Function


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.uint8])
def test_integers_divide_exactly(dtype):
    def divide(a, b):
        return a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a % 7, a.gcd(b)

    torch.manual_seed(0)
    limits = torch.iinfo(dtype)
    a, b = torch.randint(limits.min + 1, limits.max, (2, 64, 70), dtype=dtype)
    # Each row has numbers of one size, and among them multiples and their neighbours.
    a = a >> (torch.arange(64)[:, None] % limits.bits).to(dtype)
    b = b >> (torch.arange(70) % limits.bits).clamp(min=13 * (limits.bits == 64)).to(dtype)
    b[b == 0] = 3
    a[:, ::2] = (a // b * b - (torch.arange(70) % 4 == 0).to(dtype))[:, ::2]
    check(divide, a, b)


def test_strided_and_reversed_loads_and_stores_of_pairs():
    def rearrange(x):
        strided = [x[:, start::step] + 1 for step in (2, 3) for start in range(step)]
        return [*strided, x.flip(1) * 2, torch.stack([x.exp(), x.exp() + x.sum(1, True)], -1)]

    for dtype in (torch.float32, torch.float64, torch.bfloat16):
        check(rearrange, random(3, 193).to(dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
def test_scans_along_and_across_vectors(dtype):
    def scans(x):
        return [(x.cumsum(d), *x.cummax(d), x.sign().cumprod(d)) for d in range(3)]

    check(scans, (random(3, 45, 70) * 9).round().to(dtype))


def test_a_running_log_sum_across_infinities():
    x = random(4, 700) * 300
    x[0, :300], x[1, 400], x[2, 500] = -torch.inf, torch.inf, torch.nan
    check(lambda x: x.logcumsumexp(1), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_inverse_error_functions_are_exact_to_their_last_digits(dtype):
    limits = torch.finfo(dtype)
    small = torch.logspace(-0.01, math.log10(limits.tiny) + 0.01, 150, dtype=dtype)
    p = torch.cat([small, torch.linspace(0.001, 0.999, 150, dtype=dtype)])
    x = torch.cat([small, 1 - small.clamp(min=limits.eps), 2 * p[150:] - 1])
    model = wootz.compile(Function(lambda p, x: (torch.special.ndtri(p), x.erfinv())), (p, x))
    with mpmath.workdps(40):
        for function, given, results in zip(
            (mpmath.ncdf, mpmath.erf), (p, x), model(p, x), strict=True
        ):
            for wanted, result in zip(given.tolist(), results.tolist(), strict=True):
                ends = [
                    function(result * (1 + side * mpmath.mpf(6 * limits.eps))) for side in (-1, 1)
                ]
                assert min(ends) <= wanted <= max(ends)


def lower_gamma(a, x):
    return x**a * mpmath.exp(-x) / mpmath.gamma(a + 1) * mpmath.hyp1f1(1, a + 1, x, maxterms=10**6)


def test_incomplete_gamma_in_each_of_its_methods():
    a = torch.logspace(-3, 5, 25, dtype=torch.float64)[:, None].expand(25, 5)
    x = (a + a.sqrt() * torch.tensor([-3, -0.5, 0, 0.5, 6])).abs()
    model = wootz.compile(Function(lambda a, x: torch.special.gammaincc(a, x)), (a, x))
    pairs = zip(a.flatten().tolist(), x.flatten().tolist(), strict=True)
    with mpmath.workdps(40):
        exact = [float(1 - lower_gamma(*map(mpmath.mpf, pair))) for pair in pairs]
    torch.testing.assert_close(model(a, x).flatten(), a.new_tensor(exact), rtol=1e-7, atol=0)


def test_thin_products():
    def products(w, x):
        return w @ x[0], x[0] @ w.T, x @ w.T, x[0] @ x[1], w.T @ w[:, 0], w.long() @ x[0].long()

    check(products, (random(70, 130) * 3).round(), random(3, 130).round())
