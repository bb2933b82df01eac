"""The command line of a benchmark that makes one check on each of some training tasks."""

import argparse
from collections.abc import Callable, Iterable

from bench import report
from bench.goals import Goal
from bench.measure import Settings, add_settings, measure_machine, settings_from


def measure_tasks(
    parser: argparse.ArgumentParser,
    tasks: list[str],
    check: Callable[[str, Settings], Iterable[Goal]],
) -> int:
    parser.add_argument(
        "--tasks", nargs="+", choices=tasks, default=tasks, help="what to train (default: all)"
    )
    add_settings(parser, rounds=3)
    arguments = parser.parse_args()
    settings = settings_from(arguments)
    report.print_machine(measure_machine(settings), settings)
    return report.conclude([goal for task in arguments.tasks for goal in check(task, settings)])
