"""The process of one engine with one model. It answers requests, one line of JSON each."""

import ctypes
import gc
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench.engines import ENGINES, OTHER_ENGINES, Call, Load
from bench.files import ModelFiles

_PR_SET_PDEATHSIG = 1


def memory_bytes(field: str) -> int:
    """A size from /proc/self/status, such as VmHWM."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def peak_growth(call: Callable[[], object]) -> int:
    """How far the call takes the peak above what the process holds with empty caches."""
    gc.collect()
    if wootz := sys.modules.get("wootz"):
        wootz.empty_cache()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = memory_bytes("VmRSS")
    results = call()
    growth = memory_bytes("VmHWM") - before
    del results
    return growth


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


class Timer:
    def __init__(self, load: Load) -> None:
        self.load = load
        self.call: Call

    def first_call(self) -> float:
        start = time.perf_counter()
        self.call = self.load()
        self.call()
        return time.perf_counter() - start

    def time_calls(self, seconds: float) -> list[float]:
        call, clock = self.call, time.perf_counter
        warm_until = clock() + seconds / 5  # another engine has had the caches
        while clock() < warm_until:
            call()
        times: list[float] = []
        stop = clock() + seconds
        while (start := clock()) < stop or len(times) < 2:
            call()
            times.append(clock() - start)
        return times


class Session(Timer):
    def __init__(self, engine: str, files: ModelFiles, threads: int) -> None:
        super().__init__((ENGINES | OTHER_ENGINES)[engine](files, threads))
        self.files = files
        self.threads = threads

    def error(self) -> float:
        return self.files.error_of(np.asarray(self.call()))

    def peak_bytes(self) -> int | None:
        """None if torch was imported, whose own hundreds of megabytes would be counted."""
        return None if "torch" in sys.modules else memory_bytes("VmHWM")

    def sweep_shapes(self, shapes: list[tuple[int, int]]) -> dict[str, int]:
        """What Wootz compiles and what memory it gains over these sizes of a text model."""
        import wootz

        model = wootz.load(self.files.pt2, threads=self.threads)

        def run(shape: tuple[int, int]) -> None:
            ones = np.ones(shape, dtype=np.int64)
            if model(ones, ones).shape[:2] != tuple(shape):
                raise ValueError(f"a wrong shape came for {shape}")

        def cached_kernels() -> int:
            return len(list(Path(os.environ["WOOTZ_CACHE_DIR"]).iterdir()))

        kernels = cached_kernels()
        # The largest problem and the longest sequence size the arena, once.
        run(max(shapes, key=lambda shape: shape[0] * shape[1]))
        run(max(shapes, key=lambda shape: shape[1]))
        resident = memory_bytes("VmRSS")
        for shape in shapes:
            run(shape)
        return {"kernels": cached_kernels() - kernels, "bytes": memory_bytes("VmRSS") - resident}


def serve(start: Callable[[], Timer]) -> None:
    """Answers each request with the method that it names."""
    # A paused worker cannot notice that the benchmark is gone, so the kernel must end it.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what an engine prints is no reply

    session = start()
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        method: Callable[..., Any] = getattr(session, name)
        print(json.dumps(method(*arguments)), file=replies, flush=True)


if __name__ == "__main__":
    engine, folder, model, threads = sys.argv[1:]
    serve(lambda: Session(engine, ModelFiles(Path(folder), model), int(threads)))
