"""Starts processes, and lets shared Buffers cross the standard queues and pipes without a copy."""

from multiprocessing.reduction import ForkingPickler

from wootz._core import Buffer
from wootz.multiprocessing._sharing import reduce_buffer as _reduce_buffer
from wootz.multiprocessing._spawn import (
    ProcessContext,
    ProcessException,
    ProcessExitedException,
    ProcessRaisedException,
    spawn,
)

__all__ = [
    "ProcessContext",
    "ProcessException",
    "ProcessExitedException",
    "ProcessRaisedException",
    "spawn",
]

ForkingPickler.register(Buffer, _reduce_buffer)
