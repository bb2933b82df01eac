"""Each way to spread a model over the ranks follows the losses of one eager process."""

from collections import Counter

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import wootz
from examples import train_distributed as example
from tests.distributed.single_process import STEPS, assert_follows_eager
from tests.support.backend_oracle import compiled

HEAVY = ("aten::mm", "aten::addmm", "aten::native_layer_norm", "aten::embedding")


def train(model, steps=STEPS, optimizer=None):
    optimizer = optimizer or example.build_optimizer(model)
    return [example.train_step(model, optimizer, example.batch_of(step)) for step in steps]


def operators_beside_kernels(step):
    """Counts what PyTorch runs in `step`, whose layers must all be Wootz's work."""
    with torch.autograd.profiler.profile() as theirs, wootz.profiler.profile() as ours:
        step()
    counts = Counter(event.name for event in theirs.function_events)
    assert [name for name in HEAVY if counts[name]] == []
    assert any(record.kind == "kernel" for record in ours.records)
    return counts


def check(model, blocks=2):
    assert_follows_eager(train(model), blocks=blocks)
    return operators_beside_kernels(lambda: train(model, steps=[0]))


@pytest.mark.parametrize(
    ("method", "collective", "count"),
    [
        # One for the loss, and one for the only bucket however many micro-batches there are.
        ("ddp", "c10d::allreduce_", 2),
        ("fsdp", "c10d::_reduce_scatter_base_", 3),
        ("tensor", "_c10d_functional::all_reduce", 6 * example.MICRO_BATCHES),
    ],
)
def test_follows_eager(method, collective, count):
    counts = check(example.parallelize(example.build_model(blocks=1), method), blocks=1)
    assert counts[collective] == count


def test_ddp_with_a_graph_for_each_bucket():
    model = DistributedDataParallel(
        compiled(example.build_model()), bucket_cap_mb=0.1, gradient_as_bucket_view=True
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dist, "_DEFAULT_FIRST_BUCKET_BYTES", 1000)
        counts = check(model)
    assert counts["CompiledFunctionBackward"] > 2 * example.MICRO_BATCHES


def test_a_compiled_wrapper_agrees_with_eager_ddp_on_weights_and_buffers():
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution, self.norm = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)

        def forward(self, x):
            return self.norm(self.convolution(x)).relu()

    def trained(compile):
        torch.manual_seed(dist.get_rank())
        layers = Layers().double()
        model = compile(DistributedDataParallel(layers))
        optimizer = torch.optim.SGD(layers.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.randn(2, 3, 6, 6).double()).square().mean().backward()
            optimizer.step()
        return layers.state_dict()

    with wootz.profiler.profile() as trace:
        actual = trained(compiled)
    assert any(record.kind == "kernel" for record in trace.records)
    torch.testing.assert_close(actual, trained(lambda model: model))


def test_ddp_leaves_an_error_its_type():
    @torch.library.custom_op("wootz_test::unknown", mutates_args=())
    def unknown(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    unknown.register_fake(torch.empty_like)
    unknown.register_autograd(lambda _, gradient: gradient)

    class Unsupported(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(600, 600), nn.Linear(600, 600)

        def forward(self, x):
            return self.second(unknown(self.first(x)))

    model = DistributedDataParallel(compiled(Unsupported()))
    with pytest.raises(wootz.Error, match=r"wootz_test.unknown.*fallback=False"):
        model(torch.ones(600, 600))


def test_fsdp_around_a_model_that_is_compiled_whole():
    check(fully_shard(compiled(example.build_model(blocks=1))), blocks=1)


def test_a_compiled_optimizer_steps_sharded_weights():
    def trained(compile):
        torch.manual_seed(0)
        model = fully_shard(nn.Linear(4, 5))
        step = compile(torch.optim.AdamW(model.parameters(), lr=0.1).step)
        for _ in range(3):
            model(torch.randn(3, 4) + dist.get_rank()).square().mean().backward()
            step()
        return [weight.full_tensor() for weight in model.parameters()]

    with wootz.profiler.profile() as trace:
        actual = trained(compiled)
    assert any(record.kind == "kernel" for record in trace.records)
    torch.testing.assert_close(actual, trained(lambda step: step))


def test_sequence_parallel_with_recomputation():
    class Recomputed(nn.Module):
        def __init__(self, block):
            super().__init__()
            self.block = block

        def forward(self, x):
            return checkpoint(self.block, x, use_reentrant=False)

    mesh = init_device_mesh("cpu", (2,))
    embedding, block, head = example.build_model(blocks=1)
    split = PrepareModuleInput(
        input_layouts=Replicate(), desired_input_layouts=Shard(1), use_local_output=True
    )
    plan = {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
    plan |= {name: RowwiseParallel(output_layouts=Shard(1)) for name in ("out", "down")}
    plan |= {name: SequenceParallel() for name in ("norm1", "norm2")}
    parallelize_module(parallelize_module(block, mesh, plan), mesh, split)
    logits = ColwiseParallel(output_layouts=Replicate())
    parallelize_module(head, mesh, {"norm": SequenceParallel(), "logits": logits})
    model = nn.Sequential(embedding, Recomputed(block), head)
    counts = check(torch.compile(model, fullgraph=True, **example.WOOTZ), blocks=1)
    assert counts["_c10d_functional::all_gather_into_tensor"] > 0
    assert counts["_c10d_functional::reduce_scatter_tensor"] > 0


@pytest.mark.parametrize("kind", [ScheduleGPipe, Schedule1F1B])
def test_pipeline(kind):
    rank, micro_batches = dist.get_rank(), 4
    half = example.build_model()[2 * rank : 2 * rank + 2]
    for part in half:
        part.compile(**example.WOOTZ)
    stage = PipelineStage(half, rank, 2, torch.device("cpu"))
    schedule = kind(stage, micro_batches, loss_fn=example.cross_entropy)
    optimizer = example.build_optimizer(half)

    def step(number):
        batch, losses = example.batch_of(number), []
        if rank == 0:
            schedule.step(batch[:, :-1])
        else:
            schedule.step(target=batch[:, 1:], losses=losses)
        optimizer.step()
        optimizer.zero_grad()
        return sum(loss.item() for loss in losses) / micro_batches

    losses = [step(number) for number in STEPS]
    operators_beside_kernels(lambda: step(0))
    if rank == 1:
        assert_follows_eager(losses)


def test_a_checkpoint_resumes_under_another_method(shared_folder):
    losses = []
    for number, method in enumerate(["fsdp", "tensor", "ddp", "fsdp"]):
        model = example.parallelize(example.build_model(blocks=1), method)
        optimizer = example.build_optimizer(model)
        if number > 0:
            example.load_checkpoint(model, optimizer, shared_folder / str(number - 1))
        losses += train(model, STEPS[5 * number : 5 * number + 5], optimizer)
        example.save_checkpoint(model, optimizer, shared_folder / str(number))
    assert_follows_eager(losses, blocks=1)

    whole = shared_folder / f"{dist.get_rank()}.pt"
    dcp_to_torch_save(shared_folder / "3", whole)
    assert torch.load(whole)["model"].keys() == example.build_model(blocks=1).state_dict().keys()
