"""The backend among the ranks of a job. `make test-distributed` goes further."""

import random

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
from torch.utils.checkpoint import checkpoint

import wootz
from tests.support.backend_oracle import assert_agrees, compiled
from tests.support.harness import Function
from tests.support.jobs import RANK_TESTS, run_job
from wootz._backend.segment import Segment


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def only_rank():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.fixture
def steps_of(only_rank, monkeypatch):
    """Gives the collectives' starts and waits in a call, and the compiled parts' result shapes."""
    run = Segment.run

    def run_and_record(self, *arguments):
        results = run(self, *arguments)
        with torch.profiler.record_function(f"step:{sorted(len(x) for x in results)}"):
            return results

    monkeypatch.setattr(Segment, "run", run_and_record)

    def steps(call):
        with torch.autograd.profiler.profile() as profile:
            call()
        names = [event.name for event in profile.function_events]
        return [x.split(":")[-1] for x in names if x.startswith(("step:", "_c10d_functional"))]

    def steps_after_compiling(call):
        call()
        return steps(call)

    return steps_after_compiling


def total(x):
    return collectives.all_reduce(x, "sum", dist.group.WORLD)


def test_collectives_start_early_and_are_awaited_late(steps_of):
    def function(a, b, c):
        before = a.sin()
        b = total(b.cos()) + 1
        return before, b, c.exp()

    fast, arguments = compiled(function), [torch.randn(n) for n in (2, 3, 4)]
    expected = ["[3]", "all_reduce", "[2, 4]", "wait_tensor", "[3]"]
    assert steps_of(lambda: fast(*arguments)) == expected


def test_independent_collectives_fly_together_in_their_order(steps_of):
    def function(a, b):
        return total(a) * 2 + collectives.all_gather_single(b, 0, dist.group.WORLD)

    fast, x = compiled(function), torch.randn(3)
    assert steps_of(lambda: fast(x, x + 1))[:3] == [
        "all_reduce",
        "all_gather_into_tensor",
        "wait_tensor",
    ]


def test_a_weights_gradient_hides_the_reduction_of_the_inputs(steps_of):
    def function(x, weight):
        return torch.nn.functional.linear(total(x), weight)

    leaves = [torch.randn(rows, 4, requires_grad=True) for rows in (2, 3)]
    results = [compiled(function)(*leaves) for _ in range(2)]
    expected = ["[2]", "all_reduce", "[3]", "wait_tensor"]
    assert steps_of(lambda: results.pop().backward(torch.ones(2, 3))) == expected


def test_recomputation_is_not_done_early(steps_of):
    def function(x):
        return total(checkpoint(lambda x: x.sin().sin(), x, use_reentrant=False))

    fast, x = compiled(function), torch.randn(3, requires_grad=True)
    results = [fast(x), fast(x)]
    expected = ["all_reduce", "wait_tensor", "[3]"]
    assert steps_of(lambda: results.pop().backward(torch.ones(3))) == expected


@pytest.mark.parametrize("seed", range(4))
def test_reordering_changes_no_answer(seed, only_rank):
    choose = random.Random(seed)
    operations = [
        lambda a, b: total(a),
        lambda a, b: total(a.t()) + b,
        lambda a, b: a.sin() * b,
        lambda a, b: (a @ b).tanh(),
        lambda a, b: a.max(0, keepdim=True)[0] - b,
        lambda a, b: a.copy_(b.cos()),
    ]
    program = [
        (choose.choice(operations), choose.randrange(size), choose.randrange(size))
        for size in range(3, 20)
    ]

    def function(*inputs):
        values = list(inputs)
        for operation, a, b in program:
            values.append(operation(values[a], values[b]) * 1)
        return [x.contiguous() for x in values[-6:]]

    assert_agrees(function, *(torch.randn(4, 4) for _ in range(3)))


def test_a_collective_within_control_flow_is_a_fallback(only_rank):
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: total(x) + 1, lambda x: x * 2, (x,))

    with pytest.warns(UserWarning, match="higher_order.cond"):
        assert_agrees(function, torch.ones(3), fallback=True)


def test_an_exported_model_may_not_communicate(only_rank):
    with pytest.raises(wootz.Error, match="all_reduce"):
        wootz.compile(Function(total), (torch.ones(3),))


def test_two_ranks_follow_eager():
    output = run_job(*RANK_TESTS, "-k", "test_follows_eager or test_each or test_cores")
    assert output.count("5 passed") == 2
