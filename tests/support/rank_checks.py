"""Checks of Lightning and RPC that need two ranks. One launch runs all that it is told to.

python rank_checks.py FOLDER CHECK...
"""

import copy
import os
import sys
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import distributed, nn
from torch.distributed import autograd, rpc
from torch.distributed.nn import RemoteModule
from torch.distributed.optim import DistributedOptimizer
from torch.testing import assert_close
from torch.utils.data import DataLoader, DistributedSampler

import wootz.lightning
from tests.support.backend_oracle import compiled
from tests.support.harness import Accumulator
from tests.support.lightning_modules import Classifier, fabric_losses, loader, network, trainer
from tests.support.lightning_oracle import only_wootz_multiplies


def check_trainer(rank, folder):
    """Two ranks with half a batch each follow one eager process."""
    settings = {"max_epochs": 10, "accumulate_grad_batches": 2}
    expected, alone = Classifier(), trainer("cpu", **settings)
    alone.fit(expected, loader(8), loader(8))

    module, ranks = Classifier(), trainer("wootz", strategy="wootz", devices=2, **settings)
    rows = loader().dataset
    in_order = DataLoader(rows, 4, sampler=DistributedSampler(rows, shuffle=False))
    ranks.fit(module, in_order, loader(4))
    assert (ranks.global_rank, ranks.world_size, ranks.global_step) == (rank, 2, 20)
    assert_close(module.state_dict(), expected.state_dict())
    for name in ["val_loss", "accuracy"]:
        assert_close(ranks.callback_metrics[name], alone.callback_metrics[name])
    with only_wootz_multiplies():
        trainer("wootz", devices=2, max_epochs=1).fit(Classifier(), loader(4), loader(4))


def check_resuming(rank, folder):
    """Each rank gets its own generator back."""

    def fit(seed, **resuming):
        module = Classifier(dropout=0.3)
        torch.manual_seed(10 * seed + rank)
        saver = ModelCheckpoint(folder / str(seed), "{epoch}", save_top_k=-1)
        settings = {"callbacks": saver, "enable_checkpointing": True, "limit_val_batches": 0}
        trainer("wootz", devices=2, **settings).fit(module, loader(4, shuffle=True), **resuming)
        return module.state_dict()

    path = folder / "1/epoch=0.ckpt"
    assert_close(fit(1), fit(2, ckpt_path=path), rtol=0, atol=0)
    assert list(torch.load(path)["state_dict"]) == list(Classifier().state_dict())


def check_fabric(rank, folder):
    expected = network()
    optimizer, losses = torch.optim.SGD(expected.parameters(), lr=0.2), []
    for step, (x, labels) in enumerate(loader(8, count=48)):
        losses.append(nn.functional.cross_entropy(expected(x), labels))
        losses[-1].backward()
        if step % 2 == 1:
            optimizer.step()
            optimizer.zero_grad()

    fabric = lightning.Fabric(accelerator="wootz", strategy="wootz", devices=2)
    fabric.launch()
    module, actual = fabric_losses(fabric, network())
    assert_close(actual, torch.stack(losses))
    with only_wootz_multiplies():
        fabric.backward(module(torch.ones(4, 8)).sum())
    fabric.save(folder / "fabric.ckpt", {"model": module})
    assert_close(torch.load(folder / "fabric.ckpt")["model"], expected.state_dict())
    fabric.load(folder / "fabric.ckpt", {"model": module})


def compiled_network():
    return compiled(network())


def count_kernels(start):
    if start:
        return wootz.profiler.start()
    return sum(record.kind == "kernel" for record in wootz.profiler.stop().records)


def call(reference, *args):
    return reference.local_value()(*args)


def same(value):
    return value


def drive_models():
    model, ones = wootz.compile(Accumulator(), (torch.ones(4),)), np.ones(4, np.float32)
    model(ones)
    # Sent with each call, a Model has the state that it has here.
    for _ in range(2):
        assert rpc.rpc_sync("server", model, (torch.ones(4),)).tolist() == [24] * 4
    resident = rpc.remote("server", same, (model,))
    shared = wootz.Buffer.from_numpy(np.ones(8, np.float32)).share_memory()[::2]
    for total in [24, 26]:
        answer = rpc.rpc_sync("server", call, (resident, shared))
        assert isinstance(answer, wootz.Buffer) and answer.to_numpy().tolist() == [total] * 4
    assert resident.to_here().state["total"][0].item() == 13
    with pytest.raises(ValueError, match=r"WootzValueError.*\n.*has shape \[5\]"):
        rpc.rpc_sync("server", call, (resident, torch.ones(5)))


def drive_training():
    """A compiled module here feeds a compiled RemoteModule."""
    torch.manual_seed(1)
    first = nn.Linear(8, 8)
    expected = nn.Sequential(copy.deepcopy(first), network())
    eager_optimizer = torch.optim.SGD(expected.parameters(), lr=0.2)
    local, remote = compiled(first), RemoteModule("server/cpu", compiled_network)
    parameters = [*map(rpc.RRef, first.parameters()), *remote.remote_parameters()]
    optimizer = DistributedOptimizer(torch.optim.SGD, parameters, lr=0.2)
    rpc.rpc_sync("server", count_kernels, (True,))
    for x, labels in loader():
        with autograd.context() as context:
            loss = nn.functional.cross_entropy(remote.forward(local(x)), labels)
            autograd.backward(context, [loss])
            optimizer.step(context)
        eager_optimizer.zero_grad()
        eager_loss = nn.functional.cross_entropy(expected(x), labels)
        eager_loss.backward()
        eager_optimizer.step()
        assert_close(loss, eager_loss)
    assert rpc.rpc_sync("server", count_kernels, (False,)) > 0
    assert_close([x.to_here() for x in parameters], list(expected.parameters()))
    # The server's threads make these calls at once, and each would compile if none had before.
    remote.forward(x)
    answers = [remote.forward_async(x) for _ in range(8)]
    assert_close([answer.wait() for answer in answers], [expected[1](x)] * 8)


def check_rpc(rank, folder):
    options = rpc.TensorPipeRpcBackendOptions(init_method=f"file://{folder}/rpc", rpc_timeout=1800)
    rpc.init_rpc(["client", "server"][rank], rank=rank, world_size=2, rpc_backend_options=options)
    if rank == 0:
        drive_models()
        drive_training()
    rpc.shutdown()


def run(rank, folder, checks):
    os.environ["LOCAL_RANK"] = str(rank)
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    for check in checks:
        globals()[f"check_{check}"](rank, folder)
        distributed.barrier()
        print(f"rank {rank} passed {check}", flush=True)


if __name__ == "__main__":
    # The ranks are forks, so the slow imports happen once.
    wootz.multiprocessing.spawn(run, (Path(sys.argv[1]), sys.argv[2:]), 2, start_method="fork")
