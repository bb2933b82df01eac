"""Measures a step of DDP on two ranks of this host, and prints each goal beside its figure.

The ranks divide the batch and the threads. Run nothing else meanwhile.
"""

import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from bench import goals, report
from bench.checks import run_checks
from bench.goals import Goal
from bench.measure import Result, Settings, start_process, take_turns


def check_step(task: str, settings: Settings) -> Iterator[Goal]:
    with tempfile.TemporaryDirectory(prefix="wootz-bench-") as folder, ExitStack() as running:
        jobs = {
            engine: running.enter_context(
                start_process(["bench.ranks", engine, task, folder], settings)
            )
            for engine in ("eager", "wootz")
        }
        for job in jobs.values():
            job.ask("first_call")
        medians = take_turns(jobs, settings.rounds, settings.seconds)
        rows = [
            [engine, *(f"{1e3 * pick(times):.0f}" for pick in (statistics.median, min, max))]
            for engine, times in medians.items()
        ]
        header = ["engine", "ms", "fastest round", "slowest round"]
        report.print_table(f"A step of {task} on two ranks", [header, *rows])
        error = jobs["wootz"].ask("error")

    yield goals.agreement(f"{task}: the loss", {task: Result(0, error)})
    eager, ours = map(statistics.median, medians.values())
    yield goals.at_least(f"{task}: step of DDP against eager", eager / ours, 1.2)


def main() -> int:
    checks = {task: partial(check_step, task) for task in ("minilm", "resnet18")}
    return run_checks("distributed", __doc__, checks, rounds=3, flag="--tasks")


if __name__ == "__main__":
    sys.exit(main())
