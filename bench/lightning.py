"""Measures an epoch of Lightning's Trainer with Wootz and with eager PyTorch.

Run nothing else meanwhile.
"""

import statistics
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from bench import goals, report
from bench.checks import run_checks
from bench.goals import Goal
from bench.measure import Result, Settings, start_process, take_turns

TASKS = ["convnet", "transformer"]


def check_epoch(task: str, settings: Settings) -> Iterator[Goal]:
    with ExitStack() as running:
        workers, first = {}, {}
        for engine in ["wootz", "eager"]:
            command = ["bench.lightning_tasks", engine, task]
            workers[engine] = running.enter_context(start_process(command, settings))
            first[engine] = workers[engine].ask("first_call")
        times = take_turns(workers, settings.rounds, seconds=0)
        error = workers["wootz"].ask("error")
    seconds = {engine: statistics.median(values) for engine, values in times.items()}
    rows = [[name, f"{seconds[name]:.2f}", f"{first[name]:.1f}"] for name in seconds]
    report.print_table(f"An epoch of {task}", [["engine", "s", "first epoch, s"], *rows])
    yield goals.agreement(f"{task}: the validation loss", {task: Result(first["wootz"], error)})
    yield goals.at_least(f"{task}: epoch against eager", seconds["eager"] / seconds["wootz"], 1.2)


def main() -> int:
    checks = {task: partial(check_epoch, task) for task in TASKS}
    return run_checks("lightning", __doc__, checks, rounds=3, flag="--tasks")


if __name__ == "__main__":
    sys.exit(main())
