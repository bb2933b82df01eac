"""The two processes that train one task under DDP. Rank 0 answers requests, and rank 1 keeps up."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import NoReturn

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from bench.engines import Call
from bench.training_tasks import Training
from bench.worker import serve

RANKS = 2


class Rank(Training):
    """A call is one step on this rank's part of the task's batch, begun by both ranks at once."""

    def __init__(self, engine: str, name: str, threads: int, store: Path, rank: int) -> None:
        super().__init__(engine, name, "float32", max(threads // RANKS, 1))
        dist.init_process_group("gloo", store.as_uri(), rank=rank, world_size=RANKS)

    def _make_step(self) -> Call:
        loss = DistributedDataParallel(self._compiled(self.task), gradient_as_bucket_view=True)
        optimizer = torch.optim.SGD(loss.parameters(), lr=1e-4)
        arguments = [x.chunk(RANKS)[dist.get_rank()] for x in self.task.arguments]

        def step() -> None:
            dist.barrier()
            optimizer.zero_grad()
            loss(*arguments).backward()
            optimizer.step()

        return step

    def keep_up(self) -> NoReturn:
        step = self.load()
        while True:
            step()


if __name__ == "__main__":
    engine, name, folder, threads = sys.argv[1:]
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    rank = partial(Rank, engine, name, int(threads), Path(folder) / engine)
    if os.fork() == 0:
        serve(lambda: rank(1).keep_up())
    else:
        serve(lambda: rank(0))
