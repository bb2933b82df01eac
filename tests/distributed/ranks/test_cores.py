"""The ranks on a host divide its cores."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

import torch

from backend_oracle import compiled


def threads():
    """The number, name and state of each."""
    for path in Path("/proc/self/task").glob("*/stat"):
        with suppress(FileNotFoundError, ProcessLookupError):  # it has ended meanwhile
            number, name, state = re.match(r"(\d+) \((.*)\) (\w)", path.read_text()).groups()
            yield int(number), name, state


def threads_after_a_large_call():
    torch.compiler.reset()
    compiled(lambda x: x.sin() + 1)(torch.zeros(1 << 20))
    # A thread has its creator's name until it first runs.
    while any(state == "R" for thread, _, state in threads() if thread != os.getpid()):
        time.sleep(0.01)
    return 1 + sum(name == "wootz-worker" for _, name, _ in threads())


def test_a_rank_takes_its_share_though_pytorch_has_one_thread(monkeypatch):
    assert torch.get_num_threads() == 1
    share = max(len(os.sched_getaffinity(0)) // 2, 1)
    assert threads_after_a_large_call() <= share
    monkeypatch.setenv("WOOTZ_NUM_THREADS", str(share + 1))
    assert threads_after_a_large_call() == share + 1
