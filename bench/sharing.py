"""What it costs to send a shared Buffer to another process."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from typing import Any

import wootz
from bench import goals, report
from bench.goals import Goal
from wootz import Buffer, DType

SIZES = {"1 KiB": 1 << 10, "1 GiB": 1 << 30}
ROUNDS = 200


def answer(_: int, channel: Any, replies: Any) -> None:
    """Maps each Buffer anew, reads its last byte, and unmaps it."""
    receive = channel.get if hasattr(channel, "get") else channel.recv
    while (buffer := receive()) is not None:
        last = buffer[-1].item()
        del buffer
        replies.send(last)


def round_trips(
    send: Callable[[Any], None], channel: Any, buffers: dict[str, Buffer]
) -> dict[str, float]:
    """The median seconds until the receiver has answered, from rounds that interleave."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    receiver = wootz.multiprocessing.spawn(answer, (channel, theirs), join=False)
    assert receiver is not None
    theirs.close()
    times: dict[str, list[float]] = {name: [] for name in buffers}
    for turn in range(ROUNDS):
        for name, buffer in buffers.items():
            buffer[-1] = turn % 256
            start = time.perf_counter()
            send(buffer)
            last = ours.recv()
            times[name].append(time.perf_counter() - start)
            assert last == turn % 256
    send(None)
    receiver.join()
    return {name: statistics.median(values) for name, values in times.items()}


def main() -> None:
    print(wootz.CPU().name)
    buffers = {name: Buffer.zeros(size, DType.uint8) for name, size in SIZES.items()}
    rows = [["microseconds", *SIZES], ["share_memory(), once"]]
    for buffer in buffers.values():
        Buffer(DType.uint8, 1).share_memory()  # the first call imports multiprocessing's parts
        start = time.perf_counter()
        buffer.share_memory()
        rows[-1].append(f"{1e6 * (time.perf_counter() - start):.0f}")

    context = multiprocessing.get_context("spawn")
    queue, (reader, writer) = context.Queue(), context.Pipe(duplex=False)
    outcomes: list[Goal] = []
    for name, send, channel in [("queue", queue.put, queue), ("pipe", writer.send, reader)]:
        small, large = round_trips(send, channel, buffers).values()
        rows.append([f"sending through a {name}", f"{1e6 * small:.0f}", f"{1e6 * large:.0f}"])
        outcomes.append(goals.at_most(f"{name}: time for 1 GiB over 1 KiB", large / small, 2, "x"))
    report.print_table("A shared Buffer", rows)
    report.print_goals(outcomes)


if __name__ == "__main__":
    main()
