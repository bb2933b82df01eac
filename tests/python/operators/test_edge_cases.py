"""Where compilers usually go wrong. Each test packs one kind of edge into one fused graph."""

import itertools
import math

import pytest
import torch
from torch.export import Dim
from torch.nn import functional

import wootz
from tests.support.eager_oracle import archive_of, assert_same_call, check, random

INF, NAN = math.inf, math.nan
SPECIAL = [NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-30, -1e30, 1e-42]
# Whatever the width of a vector, a length of 16n + 15 leaves the longest tail.
TAIL = 15


def limits_of(dtype):
    info = torch.iinfo(dtype)
    values = {0, 1, 2, 7, info.bits - 1, info.bits, info.max // 2 + 1, info.max - 1, info.max}
    return sorted(values | ({-1, -3, info.min + 1, info.min} if info.min < 0 else set()))


def pairs(values, dtype, others=None, other_dtype=None):
    """Two vectors that hold every pair of values, repeated to a length with a tail."""
    every = list(itertools.product(values, others or values))
    count = len(every) + (TAIL - len(every)) % 16
    left, right = zip(*itertools.islice(itertools.cycle(every), count), strict=True)
    return torch.tensor(left, dtype=dtype), torch.tensor(right, dtype=other_dtype or dtype)


def assert_results(actual, expected, exact):
    """`exact` also tells the two zeros apart."""
    tolerance = {"rtol": 0, "atol": 0} if exact else {}
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance)
    for name, value in expected.items():
        if exact and value.is_floating_point():
            assert torch.equal(actual[name][value == 0].signbit(), value[value == 0].signbit()), (
                name
            )


def check_everywhere(function, *inputs, exact=True):
    """Rolls the inputs, so that each element is once in the tail and otherwise in a vector."""
    model = wootz.load(archive_of(function, *inputs))
    for shift in range(0, inputs[0].shape[-1], 3):
        rolled = [x.roll(shift, -1) for x in inputs]
        assert_results(model(*rolled), function(*rolled), exact)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_nan_and_infinity_in_comparisons_and_extrema(dtype):
    def function(a, b):
        comparisons = ("eq", "ne", "lt", "le", "gt", "ge")
        # Eager gives either zero for the larger of the two, so adding 0 drops the sign.
        extrema = ("maximum", "minimum", "fmax", "fmin")
        return (
            {name: getattr(torch, name)(a * 2, b) for name in comparisons}
            | {f"not {name}": ~getattr(torch, name)(a, b) for name in comparisons}
            | {name: getattr(torch, name)(-a, b) + 0 for name in extrema}
            | {
                "where": torch.where(a > b, a, b),
                "clamp": (a + b).clamp(-1, 1) + 0,
                "clamp by tensors": a.clamp(b, b + 1) + 0,
                "relu": (a - b).relu() + 0,
                "relu6": functional.relu6(a) + 0,
                "hardtanh": functional.hardtanh(a) + 0,
                "threshold": functional.threshold(a, 0.5, 7),
                "sign": (a * b).sign(),
                "truth": (a * b).bool(),
                "classes": torch.stack([(a / b).isnan(), (a / b).isinf(), (a / b).isfinite()]),
                "nan_to_num": (a / b).nan_to_num(),
                "isclose": torch.isclose(a, b),
            }
        )

    check_everywhere(function, *pairs(SPECIAL, dtype))


@pytest.mark.parametrize("length", [TAIL, 47])
def test_nan_infinity_and_ties_in_reductions(length):
    def function(x):
        results = {}
        for dim in (0, 1):
            y = (x if dim else x.T.contiguous()) * 2
            names = ("amax", "amin", "argmax", "argmin", "sum", "any", "nansum")
            results |= {f"{name} {dim}": getattr(y, name)(dim) + 0 for name in names}
            for name in ("max", "min", "cummax", "cummin"):
                values, places = getattr(y, name)(dim)
                results |= {f"{name} {dim}": values + 0, f"place of {name} {dim}": places}
            results[f"order {dim}"] = y.sort(dim=dim, stable=True)[1]
            results[f"reverse order {dim}"] = y.sort(dim=dim, stable=True, descending=True)[1]
            results[f"top {dim}"] = y.topk(3, dim)[0] + 0
            results[f"median {dim}"] = y.median(dim)[0] + 0
        return results | {"all argmax": (x * 2).argmax(), "all argmin": x[7:].argmin()}

    ties = random(length).round().clamp(-1, 1)
    rows = [torch.full([length], value) for value in (NAN, INF, -INF, 0.0, 2.0)]
    for values in ([NAN], [NAN, NAN], [INF, INF], [-INF, INF], [INF, NAN], [-0.0], [1.0], [-9, -9]):
        rows.append(ties.clone())
        rows[-1][: 9 * len(values) : 9] = torch.tensor(values)
    check_everywhere(function, torch.stack(rows))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_signed_zero_and_false_identities(dtype):
    def function(a, b):
        return {
            "plus zero": a + 0,
            "plus minus zero": a + -0.0,
            "minus zero": a - 0,
            "from zero": 0 - a,
            "plus zeros": a + torch.zeros_like(a),
            "times zero": a * 0,
            "times zeros": a * torch.zeros_like(a),
            "times minus one": a * -1,
            "zero over": 0 / a,
            "over zero": a / 0,
            "over minus zero": a / -0.0,
            "minus itself": a - a,
            "over itself": a / a,
            "equals itself": a == a,
            "added and taken": (a + b) - b,
            "multiplied and divided": (a * b) / b,
            "negated difference": -(a - b),
            "regrouped": (a + 1e20) - 1e20,
            "scaled twice": a * 2.0**100 * 2.0**-100,
            "third": a / 3,
            "twice inverted": 1 / (1 / a),
            "not fused": a * (1 + 2.0**-20) - a,
            "abs": (-a).abs(),
            "root": (a * a).sqrt(),
            "root of zero": (a * 0).sqrt(),
            "power zero": a**0,
            "copysign": torch.copysign(b, a * 0),
            "signbit": torch.where(a.isnan(), False, (-a).signbit()),
            "roundings": torch.stack([f(a * 0.25) for f in (torch.round, torch.ceil, torch.trunc)]),
            "fill": torch.where(a > b, -0.0, 0.0),
            "pad": functional.pad(a, (1, 1), value=-0.0),
            "casts": a.half().to(dtype),
        }

    check_everywhere(function, *pairs(SPECIAL, dtype))


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16, torch.int32], ids=str)
def test_wrap_around_and_promotion(dtype):
    def function(a, b):
        flag = b > 1
        return {
            "wrapped": (a + b) * b - a,
            "compared after wrapping": (a + b) > a,
            "widened after wrapping": (a * b).long() + (a - b).double(),
            "halved after wrapping": (a + b) >> 1,
            "negated": (-a).abs(),
            "inverted": ~a + 1,
            "plus a number": a + 100 + 100,
            "cubed": a**3,
            "narrowed": (a.long() * 257).to(torch.int8) + b.to(torch.uint8),
            "by a float": a * 0.5 + b,
            "by a wide scalar tensor": a + b[:0].long().sum(),
            "divided": a / b,
            "bools": torch.stack(
                [flag + (a > 1), flag * (a > 1), flag ^ True, flag.logical_xor(a)]
            ),
            "bool and number": (flag + 1) * a + flag,
            "truth": (a + b).bool().to(dtype),
            "sums": torch.stack([(a + b).sum(), flag.sum(), a.sum(dtype=dtype).long()]),
            "running": a.cumsum(0),
            "extrema": torch.stack([(a + b).max(), (a + b).min()]),
            "place": (a + b).argmax(),
        }

    check_everywhere(function, *pairs(limits_of(dtype), dtype))


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64], ids=str)
def test_integer_division_and_shifts_at_their_limits(dtype):
    def function(a, b):
        # Eager itself traps on the lowest integer over -1.
        traps = (b == 0) | ((a == torch.iinfo(dtype).min) & (b + 1 == 0))
        divisor = torch.where(traps, 5, b)
        return {
            "floor": a // divisor,
            "trunc": a.div(divisor, rounding_mode="trunc"),
            "remainder": a % divisor,
            "fmod": a.fmod(divisor),
            "by numbers": torch.stack([a // 3, a % 3, a // 4, a % 4, a.fmod(4)]),
            "left": a << b,
            "right": a >> b,
            "there and back": (a << 3) >> 3,
            "power": a ** (b & 7),
        }

    check_everywhere(function, *pairs(limits_of(dtype), dtype))


def test_integer_division_that_cannot_be_done():
    a, b = torch.full([31], -(2**63)), torch.full([31], -1)
    model = wootz.load(archive_of(lambda a, b: (a // b + 1, a % b), a, b * 2))
    assert [x.unique().tolist() for x in model(a, b)] == [[1 - 2**63], [0]]
    for place in (0, 17, 30):
        with pytest.raises(ZeroDivisionError):
            model(a, b.index_fill(0, torch.tensor(place), 0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_float_division_at_its_limits(dtype):
    def function(a, b):
        return {
            "floor": a // b,
            "trunc": a.div(b, rounding_mode="trunc"),
            "remainder": a % b + 0,
            "fmod": a.fmod(b),
            "by a tenth": a // 0.1,
        }

    # Eager's vectors give NaN where a quotient overflows, and its tails do not.
    values = [NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 0.1, -2.5, 5.0, 1e-8, -1e10, 0.3]
    check_everywhere(function, *pairs(values, dtype))


def test_integers_beyond_float_precision():
    big = 2**53 + 1

    def function(a, b):
        return {
            "arithmetic": (a + 1) * 3 - b,
            "compared": torch.stack([a < b, a == big, a > big - 1, a == b + 1]),
            "clamped": a.clamp(big, 2**62 + 1),
            "extrema": torch.maximum(a, b) + a.amax() + a.argmax(),
            "filled": torch.where(a > b, big, torch.full_like(a, -big)).masked_fill(a < 0, big + 2),
            "padded": torch.constant_pad_nd(a, (1, 1), big),
            "divided": a // 3 + a % big,
            "summed": a.cumsum(0) + a.sum(),
            "counted": torch.arange(big, big + len(a)) - a,
            "multiplied": a[None] @ b[:, None],
            "rounded": torch.stack([a.float().double(), a.double(), a.bfloat16().double()]),
            "back": (a >> 1).double().long(),
            "sorted": a.sort(stable=True)[1],
            "unmoved": torch.stack([a.floor(), a.round(), a.abs(), a.sign()]),
        }

    values = [big - 1, big, big + 1, -big, 2**24 + 1, 2**60 + 2**36 + 1, 2**63 - 1, -(2**63), 0]
    check_everywhere(function, *pairs(values, torch.int64))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_rounding_and_overflow_of_half_types(dtype):
    def function(a, b, wide):
        return {
            "rounded at each step": (a + b) - b,
            "overflows between steps": (a * b) / b,
            "by numbers": a * 0.1 / 0.3,
            "compared to a number": torch.stack([a == 0.1, a < 0.1]),
            "narrowed": wide.to(dtype),
            "there and back": wide.to(dtype).float() - wide,
            "from double": (wide.double() * (1 + 2.0**-40)).to(dtype),
            "promoted": a * wide,
            "the other half": a.to(torch.float16 if dtype == torch.bfloat16 else torch.bfloat16),
            "summed in float32": (a != 12345).to(dtype).repeat(20).sum(),
            "averaged in float32": torch.full_like(a, 32768).mean(),
        }

    info = torch.finfo(dtype)
    values = [NAN, INF, -0.0, 1, 1 + info.eps, info.eps / 2, 0.1, 300, -info.max, info.tiny / 4]
    a, b = pairs(values, dtype)
    halfway = [1 + info.eps / 2, 1 + info.eps * 1.5, info.max * (1 + info.eps / 4), 65519.9, 65520]
    smallest = [info.tiny * info.eps * factor for factor in (0.5, 0.51, 1.5, -0.4)]
    wide = torch.tensor([*halfway, *smallest, NAN, -INF]).repeat(len(a))[: len(a)]
    check_everywhere(function, a, b, wide)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_large_arguments_to_transcendental_functions(dtype):
    def function(x):
        plain = "sin cos tan exp exp2 expm1 log log1p tanh sinh cosh asinh atan erf erfc sigmoid"
        activations = "softplus silu mish elu logsigmoid softsign tanhshrink hardswish"
        finite = x.nan_to_num(0, 0, 0).clamp(-1e30, 1e30)
        return (
            {name: getattr(torch, name)(x * 2) for name in plain.split()}
            | {name: getattr(functional, name)(x * 2) for name in activations.split()}
            | {name: functional.gelu(finite, approximate=name) for name in ("none", "tanh")}
            | {
                "power": x.abs() ** 1.25,
                "exponent": 1.001**x,
                "logaddexp": torch.logaddexp(x, x.flip(0)),
                "hypot": torch.hypot(x, x.flip(0)),
                "logsumexp": torch.stack([x, x - 1]).logsumexp(0),
                "softmax": torch.stack([finite, finite - 1], 1).softmax(1),
            }
        )

    sizes = [1e-40, 1e-8, 5, 10, 43.5, 44, 45.1, 52, 300, 4e3, 5e4, 1e6, 3e9, 1e20, 1e38, INF]
    values = [*sizes, *(-x for x in sizes), *(math.pi * 2**k for k in range(0, 42, 3)), NAN]
    check_everywhere(function, torch.tensor(values, dtype=dtype), exact=False)


@pytest.mark.parametrize("length", [47, 5007])
def test_variance_far_from_zero(length):
    def function(x):
        return [
            x.var(1),
            x.std(0),
            x.var(),
            functional.layer_norm(x, [length]),
            functional.group_norm(x.view(3, 5, -1), 1),
            functional.instance_norm(x[None]),
            functional.batch_norm(x.T, None, None, training=True),
        ]

    x = random(15, length) + 4096
    # The data's own last place is 5e-4. The mean of the squares would have none of this left.
    results = wootz.load(archive_of(function, x))(x)
    expected = [result.float() for result in function(x.double())]
    torch.testing.assert_close(results[:3], expected[:3], rtol=1e-5, atol=0)
    torch.testing.assert_close(results[3:], expected[3:], rtol=0, atol=2e-3)


@pytest.mark.parametrize("keys", [TAIL, 79])
def test_wholly_masked_softmax_rows(keys):
    def function(query, key, mask):
        scores = query @ key.mT
        masked = scores.masked_fill(~mask, -INF)
        bias = torch.where(mask, 0, -INF)
        attend = functional.scaled_dot_product_attention
        return [
            masked.softmax(-1),
            masked.log_softmax(-1),
            masked.logsumexp(-1),
            masked.mT.softmax(-2),
            masked.softmax(-1) @ key,
            (scores * 0.5 + bias).softmax(-1) @ key,
            (scores + torch.where(mask, 0, torch.finfo().min)).softmax(-1) @ key,
            masked.softmax(-1).nan_to_num() @ key,
            attend(query, key, key, mask),
            attend(query, key, key, bias),
        ]

    mask = random(19, keys) > 0
    mask[[0, 7, 18]] = False
    mask[[1, 17], :-1], mask[2, 1:] = False, False
    mask[1, -1] = mask[2, 0] = True
    check(function, random(1, 2, 19, 8), random(1, 2, keys, 8), mask)


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "decomposed"])
def test_reads_before_writes_and_writes_through_views(decompose):
    def function(x, y, z):
        before, total = x * 2, x.sum(0)
        x[1:] = x[:-1].clone()
        x[:, :-1] += x[:, 1:].clone()
        between = x.flip(0) - before
        x.copy_(x.T.clone())
        x.diagonal().mul_(total)
        y.add_(y.flip(0))
        y.sub_(y.mean())
        y[::2], y[1::2] = y[1::2].clone(), y[::2].clone()
        row = z[3]
        z.copy_(z.roll(1, 1) + z.roll(-1, 0))
        z[:, 2] = row + z[2]
        z.index_put_([torch.tensor([1, 1, 4])], z[:3].clone(), accumulate=True)
        z.copy_(z.sign() @ z.sign())
        return before, between, row * 1, z.view(-1)[5::7].neg_() + 1

    check(function, random(31, 31), random(94), random(31, 31) - 1, decompose=decompose)


def test_padding_ceil_mode_and_scale_factors():
    def function(x):
        x = -x.abs() - 1  # so that a padding of zeros would win
        results = []
        for size, stride, padding, ceil in itertools.product((2, 3), (2, 3), (0, 1), (False, True)):
            results += functional.max_pool2d(x, size, stride, padding, 1, ceil, True)
            for counts in (False, True):
                results.append(functional.avg_pool2d(x, size, stride, padding, ceil, counts) + 1)
        results.append(functional.max_pool2d(x, 2, 2, 1, dilation=3, ceil_mode=True))
        results.append(functional.avg_pool2d(x, 3, 2, 1, True, divisor_override=5))
        results += [functional.adaptive_avg_pool2d(x, size) for size in ((3, 5), (11, 20))]
        results += functional.adaptive_max_pool2d(x, (3, 5), True)
        for mode, scale in itertools.product(
            ("nearest", "nearest-exact", "bilinear", "bicubic"), (0.6, 1.2, (1.7, 2), 1 / 3)
        ):
            results.append(functional.interpolate(x, scale_factor=scale, mode=mode) * 2)
        for size in ((1, 1), (5, 33)):
            results.append(functional.interpolate(x, size, mode="bilinear", align_corners=True))
        results.append(functional.interpolate(x, scale_factor=1.7, recompute_scale_factor=True))
        return results

    check(function, random(1, 3, 7, 19))


def test_empty_rank_zero_and_strided_tensors():
    def function(x, scalar):
        none = x[:0]
        return [
            (x * scalar).relu().sum(0),
            (x + 1).mean(0),
            x.prod(0),
            (x > 0).all(0),
            x.softmax(1) + x.cumsum(0),
            x.T @ x + 1,
            functional.layer_norm(x, [19]),
            functional.pad(x.exp(), (1, 0, 1, 1), value=2),
            torch.cat([x * 2, none, x[:1] + scalar]),
            x.sort(0)[0].flip(0),
            x[x > 0.5].sum() + none.sum(),
            scalar.softmax(0) + scalar.cumsum(0) + scalar.argmax() + scalar.flip(0),
            (scalar * 2).expand(3).clone().add_(scalar),
        ]

    shapes = ({0: Dim.DYNAMIC}, None)
    model = check(function, random(5, 19), random(), dynamic_shapes=shapes)
    layouts = [random(19, 7).T, random(9, 40)[1::3, 2::2], random(19).expand(3, 19)]
    for x in [random(0, 19), random(1, 19), *layouts]:
        torch.testing.assert_close(model(x, random()), function(x, random()), equal_nan=True)
    check(function, random(0, 19), random())


READERS = {
    "embedding": lambda x, i: functional.embedding(i, x).sum(1),
    "gather": lambda x, i: x[:, 0].gather(0, i).exp(),
    "index_select": lambda x, i: x.index_select(0, i) @ x.T,
    "index": lambda x, i: x[i, 1] + 1,
    "index_put": lambda x, i: x.index_put([i], x[0], accumulate=True),
    "scatter": lambda x, i: x[:, 0].scatter(0, i, 1.0),
    "index_add": lambda x, i: x.index_add(0, i, x[:1].expand(31, -1)),
    "one_hot": lambda x, i: functional.one_hot(i, 5) @ x.long(),
    "cross_entropy": lambda x, i: functional.cross_entropy(x[:, 0].expand(31, 5), i),
}


@pytest.mark.parametrize("name", READERS)
def test_indices_out_of_range(name):
    function, x, indices = READERS[name], random(5, 3), torch.arange(31) % 5
    model = check(function, x, indices)
    for place, index in itertools.product((0, 13, 30), (5, -1, -6, 2**32, -(2**63), 2**63 - 1)):
        bad = indices.index_fill(0, torch.tensor(place), index)
        if index == -1 and name in ("index", "index_put"):
            torch.testing.assert_close(model(x, bad), function(x, bad))
            continue
        with pytest.raises(IndexError, match=f"index {index} is out of range"):
            model(x, bad)
    torch.testing.assert_close(model(x, indices), function(x, indices))


@pytest.mark.parametrize("length", [128, 1000, Dim.DYNAMIC], ids=["whole", "tail", "dynamic"])
def test_several_long_functions_along_a_row(length):
    """Each gets a pass of its own, whose values later passes read."""

    def function(x, table, index):
        h = x.sigmoid() * x.tanh() + table[index].erf()
        h = h - (h.abs() + 1).log().mean(-1, keepdim=True).exp()
        return h, (h.sin() + x.erf()).softmax(-1) * h.cos() * x.expm1()

    def arguments(n):
        return random(5, n), random(7, n), torch.tensor([6, 0, -1, 3, 3])

    if isinstance(length, int):
        check(function, *arguments(length))
        return
    model = check(function, *arguments(300), dynamic_shapes=({1: length}, {1: length}, None))
    for n in (1, 31, 5000):
        assert_same_call(model, function, *arguments(n))


def test_large_scores_of_attention_lose_nothing_to_their_scale():
    """The products of these are exact, and differ by little beside their size."""
    q, k = (random(2, 3, n, 24).round() for n in (20, 33))
    q[..., 0] = k[..., 0] = 200
    v = random(2, 3, 33, 8)

    def attend(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v)

    actual = wootz.load(archive_of(attend, q, k, v))(q, k, v)
    torch.testing.assert_close(actual, attend(q.double(), k.double(), v.double()).float())
