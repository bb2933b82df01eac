"""Splits a model into two compiled stages, and runs each on a worker of torch.distributed.rpc."""

import tempfile
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed import rpc

import wootz

WORKERS = ["driver", "front", "back"]
MICRO_BATCH = 8


class Stage:
    """Lives on a worker. The Model came by pickle, so the worker compiles nothing."""

    def __init__(self, model: wootz.Model) -> None:
        self.model = model

    def run(self, source: Any) -> Any:
        """`source` is an RRef, so a stage fetches its input straight from the one before."""
        return self.model(source.to_here())


def drive() -> None:
    torch.manual_seed(0)
    layers = [nn.TransformerEncoderLayer(64, 4, 128, batch_first=True) for _ in range(2)]
    whole = nn.Sequential(*layers).eval()
    example = (torch.randn(MICRO_BATCH, 16, 64),)
    stages = [
        rpc.remote(worker, Stage, (wootz.compile(layer, example),))
        for worker, layer in zip(WORKERS[1:], layers, strict=True)
    ]

    def submit(batch: Tensor) -> Any:
        value = rpc.RRef(batch)
        for stage in stages:
            value = stage.remote().run(value)
        return value

    # Nothing waits until all are submitted, so the stages work on different micro-batches at once.
    x = torch.randn(4 * MICRO_BATCH, 16, 64)
    pending = [submit(batch) for batch in torch.split(x, MICRO_BATCH)]
    y = torch.cat([result.to_here() for result in pending])
    with torch.no_grad():
        torch.testing.assert_close(y, whole(x))
    print(f"{len(pending)} micro-batches went through two workers and agree with PyTorch")


def work(rank: int, meeting_place: str) -> None:
    options = rpc.TensorPipeRpcBackendOptions(init_method=meeting_place, rpc_timeout=600)
    rpc.init_rpc(  # type: ignore[no-untyped-call]
        WORKERS[rank], rank=rank, world_size=len(WORKERS), rpc_backend_options=options
    )
    if rank == 0:
        drive()
    rpc.shutdown()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        wootz.multiprocessing.spawn(work, (f"file://{folder}/store",), nprocs=len(WORKERS))
