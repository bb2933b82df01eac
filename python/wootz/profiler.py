"""Records the kernels, copies and allocations of every device and stream."""

import contextlib
import os
from collections.abc import Iterator

from wootz import _core
from wootz._core import Trace, TraceRecord

__all__ = ["Trace", "TraceRecord", "profile", "start", "stop"]


def start(mode: str = "interval", wait_until_completed: bool = False) -> None:
    """Starts recording.

    Args:
        mode: "interval" shows each record from its start to its end, "event" shows the instant at
            which it ended, and "interval,event" shows both.
        wait_until_completed: whether each submission to a stream waits for its work.
    """
    _core.start_profiler(mode, bool(wait_until_completed))


def stop() -> Trace:
    """Waits for queued work, stops recording, and gives what was recorded."""
    trace = Trace()
    _core.stop_profiler(trace)
    return trace


@contextlib.contextmanager
def profile(
    mode: str = "interval",
    wait_until_completed: bool = False,
    *,
    path: str | os.PathLike[str] | None = None,
) -> Iterator[Trace]:
    """Records a block. The Trace is filled when the block ends, and saved to `path` if given."""
    start(mode, wait_until_completed)
    trace = Trace()
    try:
        yield trace
    finally:
        _core.stop_profiler(trace)
    if path is not None:
        trace.save(path)
