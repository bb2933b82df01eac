"""Shows who did the arithmetic."""

from contextlib import contextmanager

import torch

import wootz

PRODUCTS = {"aten::linear", "aten::addmm", "aten::mm"}


@contextmanager
def only_wootz_multiplies():
    """All must have been compiled before, since tracing shows as PyTorch's operators too."""
    with torch.profiler.profile() as pytorch, wootz.profiler.profile() as trace:
        yield
    assert any(x.kind == "kernel" and "matmul" in x.name for x in trace.records), trace.summary()
    assert not PRODUCTS & {event.name for event in pytorch.events()}
