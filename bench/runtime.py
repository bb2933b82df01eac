"""What Buffers cost from Python, beside PyTorch and memcpy."""

import ctypes
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.utils import dlpack

import wootz
from wootz import Buffer, DType

ROUNDS = 9
SECONDS_PER_SAMPLE = 0.02
# Long enough for the other library's workers to stop spinning.
PAUSE_SECONDS = 0.02


@dataclass
class Case:
    name: str
    ours: Callable[[], object]
    peer_name: str
    peer: Callable[[], object]
    goal: float | None = 1.0  # the least ratio of the peer's time to ours


def small_calls() -> Iterator[Case]:
    for shape in [(16, 16), (1024, 1024)]:
        yield Case(
            f"allocate and free {shape}",
            partial(Buffer, DType.float32, shape),
            "torch.empty",
            partial(torch.empty, shape),
        )
    array, tensor, buffer = np.ones((8, 8)), torch.ones(8, 8), Buffer(DType.float64, (8, 8))
    for name, source in [("NumPy", array), ("torch", tensor)]:
        ours, peer = partial(Buffer.from_dlpack, source), partial(dlpack.from_dlpack, source)
        yield Case(f"DLPack from {name}", ours, "torch", peer)
    yield Case(
        "DLPack to NumPy", partial(np.from_dlpack, buffer), "torch", partial(np.from_dlpack, tensor)
    )


def copy_between(target: torch.Tensor, source: torch.Tensor) -> Callable[[], object]:
    return partial(Buffer.from_dlpack(target).inplace_copy_from, Buffer.from_dlpack(source))


def contiguous_copies() -> Iterator[Case]:
    for mebibytes in [1, 16, 256]:
        source = torch.ones(mebibytes << 20, dtype=torch.uint8)
        target = source.clone()
        memcpy = partial(ctypes.memmove, target.data_ptr(), source.data_ptr(), len(source))
        yield Case(f"copy {mebibytes} MiB", copy_between(target, source), "memcpy", memcpy, 0.9)


def transposing_copies() -> Iterator[Case]:
    for dtype, shape, order in [
        (torch.float32, (256, 256), (1, 0)),
        (torch.float32, (4096, 4096), (1, 0)),
        (torch.float32, (3001, 1777), (1, 0)),
        (torch.bfloat16, (2048, 2048), (1, 0)),
        (torch.float64, (2048, 2048), (1, 0)),
        (torch.float32, (16, 64, 56, 56), (0, 2, 3, 1)),
        (torch.float32, (16, 3, 224, 224), (0, 2, 3, 1)),
        (torch.uint8, (16, 224, 224, 3), (0, 3, 1, 2)),
    ]:
        source = (torch.rand(shape) * 100).to(dtype).permute(order)
        target = torch.empty(source.shape, dtype=dtype)
        ours = copy_between(target, source)
        ours()
        assert torch.equal(target, source)
        name = f"transpose {str(dtype).removeprefix('torch.')} {shape}"
        yield Case(name, ours, "torch", partial(target.copy_, source))


def mappings() -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sparse")
        with path.open("wb") as file:
            file.truncate(4 << 30)
        large, small = (partial(Buffer.mmap, path, DType.uint8, n) for n in [4 << 30, 4 << 10])
        yield Case("map and unmap 4 GiB", large, "4 KiB", small, None)
        before = resident_kibibytes()
        mapped = large()
        print(
            f"Mapping {len(mapped) >> 30} GiB adds {resident_kibibytes() - before} KiB of memory."
        )


def resident_kibibytes() -> int:
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0])


def median_seconds(*functions: Callable[[], object]) -> list[float]:
    """The time of one call of each, from rounds that interleave."""
    timers = [timeit.Timer(function) for function in functions]
    counts = [int(SECONDS_PER_SAMPLE / min(timer.repeat(3, 1))) + 1 for timer in timers]
    samples: list[list[float]] = [[] for _ in functions]
    for _ in range(ROUNDS):
        for timer, count, times in zip(timers, counts, samples, strict=True):
            time.sleep(PAUSE_SECONDS)
            times.append(timer.timeit(count) / count)
    return [statistics.median(times) for times in samples]


def main() -> None:
    print(f"{wootz.CPU().name}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    print(f"{'':38}{'Wootz us':>11}{'peer us':>11}  {'peer':13}{'ratio':>6}")
    for cases in [small_calls, contiguous_copies, transposing_copies, mappings]:
        for case in cases():
            ours, peer = median_seconds(case.ours, case.peer)
            missed = case.goal is not None and peer / ours < case.goal
            print(
                f"{case.name:38}{ours * 1e6:11.2f}{peer * 1e6:11.2f}  {case.peer_name:13}"
                f"{peer / ours:6.2f}{f'  below the goal of {case.goal}' if missed else ''}"
            )


if __name__ == "__main__":
    main()
