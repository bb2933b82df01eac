"""The ranks on a host divide its cores."""

import os
from pathlib import Path

import torch

from backend_oracle import compiled


def threads_after_a_large_call():
    torch.compiler.reset()
    compiled(lambda x: x.sin() + 1)(torch.zeros(1 << 20))
    names = [path.read_text().strip() for path in Path("/proc/self/task").glob("*/comm")]
    return 1 + names.count("wootz-worker")


def test_a_rank_takes_its_share_though_pytorch_has_one_thread(monkeypatch):
    assert torch.get_num_threads() == 1
    share = max(len(os.sched_getaffinity(0)) // 2, 1)
    assert threads_after_a_large_call() <= share
    monkeypatch.setenv("WOOTZ_NUM_THREADS", str(share + 1))
    assert threads_after_a_large_call() == share + 1
