"""The command line of a benchmark that is a table of checks, each of which gives goals."""

import argparse
import sys
from collections.abc import Callable, Iterable, Mapping

from bench import report
from bench.goals import Goal
from bench.measure import Settings, add_settings, measure_machine, settings_from

Check = Callable[[Settings], Iterable[Goal]]


def run_checks(
    name: str,
    description: str | None,
    checks: Mapping[str, Check],
    *,
    rounds: int,
    flag: str = "--checks",
) -> int:
    """Runs those that `flag` picks, and gives the exit status. `name` is the module's."""
    parser = argparse.ArgumentParser(prog=f"python -m bench.{name}", description=description)
    parser.add_argument(
        flag, dest="picked", nargs="+", choices=checks, default=list(checks), help="default: all"
    )
    add_settings(parser, rounds=rounds)
    arguments = parser.parse_args()
    settings = settings_from(arguments)
    report.print_machine(measure_machine(settings), settings)
    goals: list[Goal] = []
    for picked in arguments.picked:
        print(f"measuring {picked}", file=sys.stderr)
        goals += checks[picked](settings)
    return report.conclude(goals)
