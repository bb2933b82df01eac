"""Random operators. Their numbers are not eager's, so their distributions are compared."""

import math
from collections.abc import Callable

import pytest
import torch
from torch._higher_order_ops.map import map as map_rows
from torch.nn import functional
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import checkpoint

import wootz
from tests.support.backend_oracle import compiled
from tests.support.eager_oracle import archive_of
from tests.support.operator_cases import Batch, Case, cases_of
from wootz._core import list_operators


@pytest.fixture(autouse=True)
def fresh_dynamo() -> None:
    torch.compiler.reset()
    torch.manual_seed(0)


def assert_same_distribution(actual: torch.Tensor, expected: torch.Tensor, label: str) -> None:
    """The test of Kolmogorov and Smirnov, at a significance of one in a million."""
    # Rounding keeps two ways to compute one value from counting as two values.
    ours, eagers = (x.float().bfloat16().flatten().sort().values for x in (actual, expected))
    points = torch.cat([ours, eagers])
    below = [torch.searchsorted(x, points, right=True) / len(x) for x in (ours, eagers)]
    limit = math.sqrt(-math.log(0.5e-6) / 2 * (1 / len(ours) + 1 / len(eagers)))
    assert (below[0] - below[1]).abs().max() < limit, label


def positional_arguments(case: Case) -> list:
    names = [parameter.name for parameter in case.function._schema.arguments]
    return [case.arguments[name] for name in names[: len(case.arguments)]]


def through_backend(cases: list[Case]) -> Callable[[], list]:
    # By position, since Dynamo cannot pass the keyword `from`.
    calls = [(case.function, positional_arguments(case)) for case in cases]

    def function() -> list:
        return [call(*pytree.tree_map_only(torch.Tensor, torch.clone, x)) for call, x in calls]

    return compiled(function)


def through_export(cases: list[Case]) -> Callable[[], list]:
    tensors = [x.clone() for case in cases for x in case.tensors()]
    model = wootz.load(archive_of(Batch(cases), tensors))
    wootz.manual_seed(0)
    return lambda: model(tensors)


@pytest.mark.parametrize(
    ("route", "dtype"),
    [
        (through_export, torch.float32),
        (through_backend, torch.float32),
        pytest.param(through_export, torch.float64, marks=pytest.mark.slow),
        pytest.param(through_backend, torch.bfloat16, marks=pytest.mark.slow),
    ],
    ids=lambda x: getattr(x, "__name__", str(x)),
)
def test_every_declared_operator(route, dtype: torch.dtype) -> None:
    infos = [info for info in list_operators() if info.family == "random"]
    cases = [case for info in infos for case in cases_of(info, dtype)]
    fast = route(cases)
    runs = [fast() for _ in range(20)]
    for i, case in enumerate(cases):
        ours = [pytree.tree_leaves(run[i]) for run in runs]
        eagers = [case.in_eager()[: len(ours[0])] for _ in runs]
        for results in zip(zip(*ours, strict=True), zip(*eagers, strict=True), strict=True):
            actual, expected = map(torch.stack, results)
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), case.label
            assert_same_distribution(actual, expected, case.label)


def philox(counter: int, key: int) -> tuple[int, int]:
    first, second = counter % 2**32, counter >> 32
    for _ in range(10):
        high, low = divmod(first * 0xD256D193, 2**32)
        first, second, key = high ^ key ^ second, low, (key + 0x9E3779B9) % 2**32
    return first, second


def test_the_generator_is_philox() -> None:
    """Run backwards with the key, the results must give consecutive counters."""
    assert philox(0, 0) == (0xFF1DAE59, 0x6CD10DF2)  # its authors' known answer

    def counter_of(first: int, second: int, key: int) -> int:
        for step in reversed(range(10)):
            before = second * pow(0xD256D193, -1, 2**32) % 2**32
            round_key = (key + step * 0x9E3779B9) % 2**32
            first, second = before, first ^ round_key ^ (before * 0xD256D193 >> 32)
        return second << 32 | first

    low, high = -(2**63), 2**63 - 1
    fast = compiled(lambda: torch.randint(low, high, (37,)))
    torch.manual_seed(3)
    key = int(torch.empty(2, dtype=torch.int64).random_()[0]) % 2**32
    torch.manual_seed(3)
    words = [divmod(x - low, 2**32) for x in fast().tolist()]
    start = counter_of(*words[0], key)
    assert words == [philox(start + i, key) for i in range(37)]


def test_draws_are_reproducible_and_independent() -> None:
    def draw() -> torch.Tensor:
        return torch.stack([torch.rand(100_000), torch.rand(100_000), torch.randn(100_000)])

    def after_seed(seed: int, threads: int) -> torch.Tensor:
        fast = compiled(draw, threads=threads)
        torch.manual_seed(seed)
        return torch.cat([fast(), fast()])

    first = after_seed(1, threads=1)
    assert torch.equal(first, after_seed(1, threads=3))
    rows = torch.cat([first, first.roll(1, 1), after_seed(2, threads=1)])
    assert (rows.corrcoef() - torch.eye(len(rows))).abs().max() < 5 / math.sqrt(100_000)


def test_other_graphs_leave_the_generator_alone() -> None:
    def function(x: torch.Tensor) -> torch.Tensor:
        return functional.dropout(functional.scaled_dot_product_attention(x, x, x), training=False)

    x, state = torch.ones(1, 2, 3, 4), torch.get_rng_state()
    compiled(function)(x)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("dropout", [functional.dropout, functional.dropout2d])
def test_backward_uses_the_mask_of_forward(dropout) -> None:
    fast = compiled(lambda x: dropout(x.exp(), 0.25), dynamic=True)
    for rows in (50, 70):
        x = torch.randn(rows, 60, 2, 3, requires_grad=True)
        y = fast(x)
        y.sum().backward()
        torch.testing.assert_close(x.grad, y.detach())
        torch.testing.assert_close(y, (y != 0) * x.exp() / 0.75)
        assert abs((y == 0).float().mean() - 0.25) < 0.04


def test_in_place_forms() -> None:
    def fill(a: torch.Tensor, b: torch.Tensor, c: torch.Tensor, d: torch.Tensor) -> None:
        a.uniform_(2, 3), b.normal_(1, 2), c.bernoulli_(0.2), d.exponential_(4)

    actual, expected = ([torch.zeros(40_000) for _ in range(4)] for _ in range(2))
    compiled(fill)(*actual)
    fill(*expected)
    for i, pair in enumerate(zip(actual, expected, strict=True)):
        assert_same_distribution(*pair, f"argument {i}")


def test_bad_probabilities_raise() -> None:
    with pytest.raises(wootz.Error, match="probabilities must lie between 0 and 1"):
        compiled(lambda p: torch.bernoulli(p))(torch.tensor([0.5, 1.5]))


def test_exported_programs_draw_from_the_devices_generator() -> None:
    def function(x: torch.Tensor) -> torch.Tensor:
        rows = map_rows(lambda row: row + torch.rand_like(row), x)
        return torch.cat([rows, torch.rand_like(x), functional.dropout(x + 1).relu_()])

    x = torch.zeros(2, 20_000)
    model = wootz.load(archive_of(function, x))

    def after_seed(seed: int) -> torch.Tensor:
        wootz.manual_seed(seed)
        return torch.cat([model(x), model(x)])

    first = after_seed(1)
    assert torch.equal(first, after_seed(1))
    rows = torch.cat([first, after_seed(2)])
    assert (rows.corrcoef() - torch.eye(len(rows))).abs().max() < 5 / math.sqrt(20_000)


def test_multinomial_repeats_nothing_and_skips_zeros() -> None:
    weights = torch.tensor([1.0, 0, 5, 2, 0]).expand(500, 5)
    model = wootz.load(archive_of(lambda x: (x.multinomial(3), x.multinomial(9, True)), weights))
    distinct, repeated = model(weights)
    assert distinct.sort().values.unique(dim=0).tolist() == [[0, 2, 3]]
    assert repeated.unique().tolist() == [0, 2, 3]
    with pytest.raises(ValueError, match="weights must be finite"):
        model(weights - 1)


def test_a_checkpoint_repeats_its_mask() -> None:
    def function(x: torch.Tensor) -> torch.Tensor:
        return checkpoint(lambda x: functional.dropout(x.exp()), x, use_reentrant=False)

    x = torch.randn(30, 30, requires_grad=True)
    y = compiled(function)(x)
    y.sum().backward()
    torch.testing.assert_close(x.grad, y.detach())


@pytest.mark.parametrize("use_reentrant", [True, False])
def test_a_checkpoint_around_a_compiled_block_repeats_its_mask(use_reentrant: bool) -> None:
    fast = compiled(lambda x: functional.dropout((x.exp() + x.exp()) * len(x)), dynamic=None)
    inputs = [torch.randn(length, 9, requires_grad=True) for length in (20, 30)]
    results = [checkpoint(fast, x, use_reentrant=use_reentrant) for x in inputs]
    sum(y.sum() for y in results).backward()
    torch.testing.assert_close([x.grad for x in inputs], [y.detach() for y in results])


def test_a_checkpoint_recomputes_with_the_graph_that_first_ran() -> None:
    """The second graph takes `scale` as a tensor, so it saves one more than the first."""
    fast = compiled(lambda x, scale: functional.dropout(x.exp() * scale), dynamic=None)
    inputs = [torch.randn(20, requires_grad=True) for _ in range(2)]
    results = [checkpoint(fast, x, i + 1.5, use_reentrant=False) for i, x in enumerate(inputs)]
    sum(y.sum() for y in results).backward()
    torch.testing.assert_close([x.grad for x in inputs], [y.detach() for y in results])


class NoisyGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(torch.rand(x.shape))  # unused, without gradients
        return x * 1

    @staticmethod
    def backward(context, gradient):
        return gradient + context.saved_tensors[0] / 100 + torch.rand(gradient.shape)


def test_one_seed_gives_the_same_numbers_however_a_function_is_traced() -> None:
    @torch.compiler.nested_compile_region
    def region(x: torch.Tensor) -> torch.Tensor:
        return x + torch.randn_like(x)

    def numbers(*, gradients: bool = False, dynamic: bool = False, cut: bool = False) -> list:
        def function(x: torch.Tensor) -> list[torch.Tensor]:
            torch.rand(3)  # never used
            first = functional.dropout(NoisyGradient.apply(x) + x, 0.5)
            if cut:
                torch._dynamo.graph_break()
            second = checkpoint(functional.dropout, x * 2, use_reentrant=False)
            return [first, second, region(x), region(x), torch.randint(99, x.shape)]

        torch.compiler.reset()
        fast, x = compiled(function, dynamic), torch.ones(20, 30, requires_grad=gradients)
        unused = compiled(lambda x: [torch.rand(2), x * 2][1], dynamic)
        torch.manual_seed(5)
        return [*fast(unused(x)), torch.rand(4)]

    expected = numbers()
    assert not torch.equal(expected[0], expected[1]) and not torch.equal(expected[2], expected[3])
    for tracing in ("gradients", "dynamic", "cut"):
        torch.testing.assert_close(numbers(**{tracing: True}), expected, rtol=0, atol=0)


def test_a_backward_pass_draws_fresh_numbers() -> None:
    x = torch.zeros(1000, requires_grad=True)
    y = compiled(lambda x: NoisyGradient.apply(x) + torch.rand(1000))(x)
    noise = [torch.autograd.grad(y.sum(), x, retain_graph=True)[0] for _ in range(2)]
    assert (torch.stack([y, *noise]).corrcoef() - torch.eye(3)).abs().max() < 5 / math.sqrt(1000)


def test_a_random_operator_that_falls_back_follows_its_seed() -> None:
    def function(x: torch.Tensor) -> torch.Tensor:
        def add_noise(x: torch.Tensor) -> torch.Tensor:
            return x * torch.empty(50, dtype=torch.complex64).normal_().real

        return checkpoint(add_noise, x, use_reentrant=False)

    x = torch.ones(50, requires_grad=True)
    with pytest.warns(UserWarning, match="normal.*complex numbers"):
        fast = compiled(function, fallback=True)
        y = fast(x)
        y.sum().backward()
    torch.testing.assert_close(x.grad, y.detach())
    assert not torch.equal(fast(x), y)


def test_control_flow_that_draws_is_reported() -> None:
    def function(x: torch.Tensor) -> torch.Tensor:
        return torch.cond(x.sum() > 0, lambda x: torch.rand_like(x), lambda x: x * 2, (x,))

    with pytest.raises(NotImplementedError, match="its subgraph draws random numbers"):
        compiled(function)(torch.ones(3))


def test_an_export_draws_the_same_numbers_for_static_and_dynamic_shapes() -> None:
    def function(x: torch.Tensor) -> torch.Tensor:
        return functional.dropout(x.reshape(x.size(0) * 2, -1) + x.size(0), 0.5)

    x, results = torch.ones(6, 20), []
    for shapes in (None, [{0: torch.export.Dim.DYNAMIC}]):
        model = wootz.load(archive_of(function, x, dynamic_shapes=shapes))
        wootz.manual_seed(1)
        results.append(model(x))
    assert torch.equal(*results)
