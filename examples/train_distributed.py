"""Trains a small language model on the ranks of a job, and resumes from its last checkpoint.

Start it with `torchrun --standalone --nproc-per-node 2`.
"""

import argparse
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

VOCABULARY, LENGTH, WIDTH, HEAD_WIDTH = 32, 16, 64, 16
BATCH, MICRO_BATCHES = 16, 2
WOOTZ: dict[str, Any] = {"backend": "wootz", "options": {"fallback": False}}


class Embedding(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.randn(LENGTH, WIDTH))

    def forward(self, tokens: Tensor) -> Any:
        return self.tokens(tokens) + self.positions


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Any:
        normed = self.norm1(x)
        # With tensor parallelism a rank has only some of the heads, so their number is left open.
        query, key, value = (
            layer(normed).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        heads = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.out(heads.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.norm2(x))))


class Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.logits = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY)

    def forward(self, x: Tensor) -> Any:
        return self.logits(self.norm(x))


def build_model(blocks: int = 2) -> nn.Sequential:
    torch.manual_seed(0)
    return nn.Sequential(Embedding(), *(Block() for _ in range(blocks)), Head())


def build_optimizer(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), lr=3e-3)


def batch_of(step: int) -> Tensor:
    """Rows that count up, each from its own start and by its own stride."""
    generator = torch.Generator().manual_seed(step)
    starts = torch.randint(VOCABULARY, (BATCH, 1), generator=generator)
    strides = torch.randint(1, 4, (BATCH, 1), generator=generator)
    return (starts + strides * torch.arange(LENGTH + 1)) % VOCABULARY


def cross_entropy(logits: Tensor, targets: Tensor) -> Any:
    return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def parallelize(model: nn.Sequential, method: str) -> Any:
    """Compiles `model` and spreads it over the ranks."""
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    if method == "ddp":
        return DistributedDataParallel(torch.compile(model, **WOOTZ))
    for part in model:
        if method == "tensor" and isinstance(part, Block):
            columns = {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
            rows = {name: RowwiseParallel() for name in ("out", "down")}
            parallelize_module(part, mesh, {**columns, **rows})
        part.compile(**WOOTZ)
        if method == "fsdp":
            fully_shard(part, mesh=mesh)
    return fully_shard(model, mesh=mesh) if method == "fsdp" else model


def train_step(model: Any, optimizer: torch.optim.Optimizer, batch: Tensor) -> float:
    """Accumulates gradients over micro-batches, and gives the mean loss of the whole batch."""
    is_ddp = isinstance(model, DistributedDataParallel)
    if is_ddp or isinstance(model, FSDPModule):
        batch = batch.chunk(dist.get_world_size())[dist.get_rank()]
    total = torch.zeros(())
    for number, rows in enumerate(batch.chunk(MICRO_BATCHES), start=1):
        is_last = number == MICRO_BATCHES
        if isinstance(model, FSDPModule):
            model.set_requires_gradient_sync(is_last)
        with model.no_sync() if is_ddp and not is_last else nullcontext():
            loss = cross_entropy(model(rows[:, :-1]), rows[:, 1:]) / MICRO_BATCHES
            loss.backward()
        total += loss.detach()
    optimizer.step()
    optimizer.zero_grad()
    dist.all_reduce(total)
    return total.item() / dist.get_world_size()


def save_checkpoint(model: nn.Module, optimizer: torch.optim.Optimizer, folder: Path) -> None:
    weights, moments = get_state_dict(model, optimizer)
    save({"model": weights, "optimizer": moments}, checkpoint_id=folder)


def load_checkpoint(model: nn.Module, optimizer: torch.optim.Optimizer, folder: Path) -> None:
    weights, moments = get_state_dict(model, optimizer)
    state: dict[str, Any] = {"model": weights, "optimizer": moments}
    load(state, checkpoint_id=folder)
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )


def last_saved_step(checkpoints: Path) -> int:
    """A checkpoint is whole once it has its `.metadata`, which appears last and by a rename."""
    return max((int(path.parent.name) for path in checkpoints.glob("*/.metadata")), default=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=["ddp", "fsdp", "tensor"])
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--checkpoints", type=Path, help="a folder that every rank can reach")
    parser.add_argument("--save-every", type=int, default=5, help="steps between checkpoints")
    parser.add_argument("--timeout", type=float, default=300, help="seconds to wait for a rank")
    arguments = parser.parse_args()

    dist.init_process_group("gloo", timeout=timedelta(seconds=arguments.timeout))
    model = parallelize(build_model(), arguments.method)
    optimizer = build_optimizer(model)
    checkpoints = arguments.checkpoints
    done = last_saved_step(checkpoints) if checkpoints else 0
    if done:
        load_checkpoint(model, optimizer, checkpoints / str(done))
    for step in range(done + 1, arguments.steps + 1):
        loss = train_step(model, optimizer, batch_of(step))
        if dist.get_rank() == 0:
            print(f"step {step}: loss {loss:.7f}", flush=True)
        if checkpoints and step % arguments.save_every == 0:
            save_checkpoint(model, optimizer, checkpoints / str(step))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
