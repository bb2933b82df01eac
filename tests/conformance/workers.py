"""Runs each task in a process of its own, so that a crash or a hang costs only that task."""

from __future__ import annotations

import multiprocessing
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait

from tests.conformance.verdicts import Outcome, one_line

Task = tuple[str, Callable[[], Outcome]]


def _work(function: Callable[[], Outcome], pipe: Connection) -> None:
    try:
        pipe.send(function())
    except Exception as error:
        pipe.send(Outcome("crashed", one_line(error)))


class _Worker:
    def __init__(self, task: Task, timeout: float) -> None:
        self.name, function = task
        # Forked, because importing PyTorch's samples takes seconds.
        context = multiprocessing.get_context("fork")
        self.pipe, far_end = context.Pipe(duplex=False)
        self.process = context.Process(target=_work, args=(function, far_end), daemon=True)
        self.process.start()
        far_end.close()
        self.timeout = timeout
        self.deadline = time.monotonic() + timeout

    def is_over(self) -> bool:
        return self.pipe.poll() or time.monotonic() >= self.deadline

    def outcome(self) -> Outcome:
        try:
            if self.pipe.poll():
                return self.pipe.recv()
            return Outcome("crashed", f"no answer in {self.timeout:g} s")
        except EOFError:
            self.process.join()
            code = self.process.exitcode or 0
            cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
            return Outcome("crashed", f"the process ended with {cause}")
        finally:
            self.process.kill()
            self.process.join()
            self.pipe.close()


def run_apart(tasks: Iterable[Task], jobs: int, timeout: float) -> Iterator[tuple[str, Outcome]]:
    """Gives the name and the outcome of each task as it ends."""
    waiting = list(tasks)[::-1]
    running: list[_Worker] = []
    while waiting or running:
        while waiting and len(running) < jobs:
            running.append(_Worker(waiting.pop(), timeout))
        wait([x.pipe for x in running], min(x.deadline for x in running) - time.monotonic())
        for worker in [x for x in running if x.is_over()]:
            running.remove(worker)
            yield worker.name, worker.outcome()
