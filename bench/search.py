"""Searches for nearest neighbours, beside ONNX Runtime and eager PyTorch."""

import argparse
import math
import sys

from bench import report
from bench.goals import Goal, at_least
from bench.measure import Contender, add_settings, compare, measure_machine, settings_from
from bench.networks import export_missing

MODELS = ("retrieval", "neighbours")
ENGINES = ("wootz", "onnxruntime", "eager")
LEAST_SPEED_UP, MOST_ERROR = 1.5, 1e-4


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.search", description=__doc__)
    add_settings(parser, rounds=7)
    settings = settings_from(parser.parse_args())
    export_missing(list(MODELS), settings.folder, onnx=True)
    report.print_machine(measure_machine(settings), settings)
    table, goals = [["model", *ENGINES]], []
    for model in MODELS:
        results = compare({name: Contender(name, model) for name in ENGINES}, settings)
        seconds = [results[name].seconds or math.nan for name in ENGINES]
        table.append([model, *(f"{x * 1e3:.2f}" for x in seconds)])
        goals.append(
            at_least(f"{model} over ONNX Runtime", seconds[1] / seconds[0], LEAST_SPEED_UP)
        )
        error = results["wootz"].error
        goals.append(
            Goal(
                f"the error of {model}",
                f"{error:.0e}",
                f"<= {MOST_ERROR}",
                error <= MOST_ERROR,
                True,
            )
        )
    report.print_table("Milliseconds for a call", table)
    return report.conclude(goals)


if __name__ == "__main__":
    sys.exit(main())
