"""Collectives and DTensors within compiled functions give what they give in eager PyTorch."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, loss_parallel, parallelize_module

import wootz
from tests.support.backend_oracle import assert_agrees, compiled, gradients


@pytest.fixture(autouse=True)
def own_numbers():
    torch.manual_seed(dist.get_rank())


@pytest.fixture(scope="module")
def mesh():
    return init_device_mesh("cpu", (2,))


def each_collective(x, weight):
    world = dist.group.WORLD
    y = collectives.all_gather_single(x.sin(), 0, world) @ weight
    y = collectives.all_to_all_single(y.tanh(), None, None, world)
    z = collectives.reduce_scatter_single(y * y, "sum", 0, world)
    return collectives.all_reduce((z + 1).t(), "sum", world) * 2, (x @ weight).exp()


def test_each_collective_and_its_gradient():
    fast = compiled(each_collective, dynamic=True)
    for rows in (4, 7):
        leaves = [torch.randn(shape).double().requires_grad_() for shape in [(rows, 3), (3, 5)]]
        torch.testing.assert_close(
            gradients(fast, leaves, leaves), gradients(each_collective, leaves, leaves)
        )


def test_forms_that_write_in_place():
    def function(x, gathered):
        dist.all_gather_single(gathered, x)
        x.mul_(2)
        dist.all_reduce(x, dist.ReduceOp.MAX)
        return x + gathered[2:]

    assert_agrees(function, torch.randn(2, 3), torch.zeros(4, 3))


def test_an_input_is_sent_before_it_is_overwritten():
    def function(x):
        gathered = collectives.all_gather_single(x, 0, dist.group.WORLD)
        x.zero_()
        return gathered

    fast, count = compiled(function), 1 << 20
    expected = torch.tensor([1.0, 2.0]).repeat_interleave(count)
    for _ in range(3):
        assert torch.equal(fast(torch.full((count,), dist.get_rank() + 1.0)), expected)


def test_several_results_and_other_layouts():
    def function(x, y):
        world = dist.group.WORLD
        a, b = collectives.all_reduce_coalesced([x.t() * 2, y + 1], "sum", world)
        c = collectives.broadcast(x.t().cos(), 1, world)
        return a.t().flatten(), b * 2, c.t().flatten()

    x, y = torch.randn(3, 4), torch.randint(9, (5,)).float()
    torch.testing.assert_close(compiled(function)(x, y), function(x, y))


def test_sizes_that_the_ranks_tell_each_other():
    """As a mixture of experts routes its tokens."""

    def route(tokens, counts):
        world = dist.group.WORLD
        coming = collectives.all_to_all_single(counts, None, None, world)
        received = collectives.all_to_all_single(
            tokens.sin(), coming.tolist(), counts.tolist(), world
        )
        return received * 2

    fast = torch.compile(route, backend="wootz", fullgraph=True, options={"fallback": False})
    for counts in [[[1, 5], [4, 2]], [[0, 6], [0, 6]]]:
        arguments = torch.randn(6, 3), torch.tensor(counts[dist.get_rank()])
        torch.testing.assert_close(fast(*arguments), route(*arguments))


def test_ranks_with_different_graphs_stay_in_step():
    """Rank 0 has two equal collectives, and one whose result it does not use."""

    def function(x, rank):
        world = dist.group.WORLD
        first = collectives.all_reduce(x, "sum", world)
        second = collectives.all_reduce(x * 3 if rank else x, "sum", world)
        third = collectives.all_reduce(x.detach(), "max", world)
        return (first * second).sin() + (third if rank else 0)

    x = torch.randn(5, requires_grad=True)
    arguments = x, dist.get_rank()
    torch.testing.assert_close(
        gradients(compiled(function), arguments, [x]), gradients(function, arguments, [x])
    )


def test_a_collective_that_eager_code_started():
    fast, x = compiled(lambda x: x * 2), torch.full((1 << 18,), dist.get_rank() + 1.0)
    for _ in range(2):
        assert torch.all(fast(collectives.all_reduce(x, "sum", dist.group.WORLD)) == 6)


def test_dtensors_in_and_out(mesh):
    def function(a, b):
        product = (a @ b).relu()
        return product.redistribute(mesh, [Shard(0)]), product.sum(1)

    torch.manual_seed(0)
    a, b = torch.randn(5, 7), torch.randn(7, 3)  # so that the shards are uneven
    shards = distribute_tensor(a, mesh, [Shard(0)]), distribute_tensor(b, mesh, [Shard(1)])
    pending = shards[0].redistribute(mesh, [Replicate()], async_op=True)
    for first in (shards[0], pending):
        rows, sums = compiled(function)(first, shards[1])
        assert rows.placements == (Shard(0),)
        torch.testing.assert_close(rows.full_tensor(), (a @ b).relu())
        torch.testing.assert_close(sums.full_tensor(), (a @ b).relu().sum(1))


def test_a_loss_over_sharded_classes(mesh):
    def function(logits, labels):
        return nn.functional.cross_entropy(logits * 2, labels)

    torch.manual_seed(0)
    logits, labels = torch.randn(4, 6, requires_grad=True), torch.randint(6, (4,))
    shards = distribute_tensor(logits, mesh, [Shard(1)])
    with loss_parallel():
        loss = compiled(function)(shards, labels)
        loss.backward()
    expected = function(logits, labels)
    expected.backward()
    torch.testing.assert_close(loss.full_tensor(), expected)
    torch.testing.assert_close(shards.grad.full_tensor(), logits.grad)


@pytest.mark.parametrize("method", ["fsdp", "tensor"])
def test_freeze_sees_writes_to_sharded_weights(method, mesh):
    model = nn.Sequential(nn.Linear(4, 6))
    if method == "tensor":
        parallelize_module(model, mesh, {"0": ColwiseParallel()})
    fast = compiled(model, freeze=True)
    if method == "fsdp":
        fully_shard(fast, mesh=mesh)
    x = torch.ones(3, 4)
    with torch.no_grad():
        before = [fast(x) for _ in range(3)]
        if method == "fsdp":
            fast.reshard()
        for parameter in model.parameters():
            parameter.mul_(2)
        torch.testing.assert_close(fast(x), before[0] * 2)


def test_a_rank_that_outlives_its_error_leaves_no_one_hanging():
    group = dist.new_group()

    def function(table, index):
        return collectives.all_reduce(table[index], "sum", group) + 1

    fast, table = compiled(function), torch.arange(5.0)
    assert fast(table, torch.tensor([1])).tolist() == [3]
    dist.barrier()  # The timeout closes the group, so no rank may still be in the first call.
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1), group)
    if dist.get_rank() == 1:
        with pytest.raises(IndexError, match="77") as error:
            fast(table, torch.tensor([77]))
        assert isinstance(error.value, wootz.Error)
    else:
        with pytest.raises(RuntimeError, match="Timed out"):
            fast(table, torch.tensor([1]))
    dist.barrier()
