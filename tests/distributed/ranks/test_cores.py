"""The ranks on a host divide its cores."""

import os
import time
from contextlib import suppress
from pathlib import Path

import torch

from tests.support.backend_oracle import compiled


def worker_count():
    count = 0
    for path in Path("/proc/self/task").glob("*/comm"):
        with suppress(FileNotFoundError, ProcessLookupError):  # it has ended meanwhile
            count += path.read_text() == "wootz-worker\n"
    return count


def threads_after_a_large_call(expected):
    torch.compiler.reset()
    compiled(lambda x: x.sin() + 1)(torch.zeros(1 << 20))
    # A thread has its creator's name until it first runs, which on a busy machine may be late.
    for _ in range(600):
        time.sleep(0.1)
        if 1 + worker_count() >= expected:
            break
    return 1 + worker_count()


def test_a_rank_takes_its_share_though_pytorch_has_one_thread(monkeypatch):
    assert torch.get_num_threads() == 1
    share = max(len(os.sched_getaffinity(0)) // 2, 1)
    assert threads_after_a_large_call(1) <= share
    monkeypatch.setenv("WOOTZ_NUM_THREADS", str(share + 1))
    assert threads_after_a_large_call(share + 1) == share + 1
