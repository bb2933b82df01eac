"""`wootz.optimize` under pretrained models' own libraries, beside eager PyTorch and other engines.

Run nothing else meanwhile.
"""

import argparse
import math
import statistics
import sys
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from bench import goals, report
from bench.goals import Goal
from bench.measure import (
    Settings,
    add_settings,
    measure_machine,
    settings_from,
    start_process,
    take_turns,
)

_GENERATING = [
    ("wootz", "eager", 3.0),
    ("wootz", "ctranslate2", 1.0),
    ("wootz_int8", "eager", 3.0),
    ("wootz_int8", "ctranslate2_int8", 1.0),
]
LEADS = {
    "encode": [("wootz", "eager", 2.5), ("wootz", "onnxruntime", 1.5)],
    "entities": [("wootz", "eager", 1.8)],
    "zero_shot": [("wootz", "eager", 1.8)],
    "beams": _GENERATING,
    "timestamps": _GENERATING,
}
"""For each job, how many times faster than another an engine sets out to be."""


def _error(answers: list[list[float]], expected: list[list[float]]) -> float:
    return max(
        float(np.linalg.norm(np.subtract(x, y)) / np.linalg.norm(y))
        if len(x) == len(y)
        else math.inf
        for x, y in zip(answers, expected, strict=True)
    )


def check(job: str, settings: Settings, rows: list[list[str]]) -> Iterator[Goal]:
    engines = list(dict.fromkeys(engine for lead in LEADS[job] for engine in lead[:2]))
    with ExitStack() as running:
        workers, first, answers, added = {}, {}, {}, {}
        for engine in engines:
            worker = running.enter_context(
                start_process(["bench.library_jobs", engine, job], settings)
            )
            workers[engine], first[engine] = worker, worker.ask("first_call")
            answers[engine], added[engine] = worker.ask("answers")
        times = take_turns(workers, settings.rounds, settings.seconds)
    errors = {x: _error(answers[x], answers["eager"]) for x in engines}
    for x in engines:
        seconds = [f"{statistics.median(times[x]):.3g}", f"{first[x]:.3g}"]
        rows.append([f"{job}: {x}", *seconds, str(len(answers[x][0])), f"{errors[x]:.0e}"])

    error, most = errors["wootz"], goals.TOLERANCE
    yield Goal(f"{job}: the error", f"{error:.0e}", f"<= {most:.0e}", error <= most, True)
    later = sum(added.values())
    yield Goal(f"{job}: kernels compiled for later requests", str(later), "0", later == 0)
    for ours, peer, lead in LEADS[job]:
        ratio = statistics.median(np.divide(times[peer], times[ours]))
        yield goals.at_least(f"{job}: {ours} over {peer}", ratio, lead)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.libraries", description=__doc__)
    parser.add_argument("--jobs", nargs="*", choices=LEADS, default=list(LEADS))
    add_settings(parser, rounds=5)
    flags = parser.parse_args()
    settings = settings_from(flags)
    report.print_machine(measure_machine(settings), settings)
    rows = [["job", "seconds", "the first time", "numbers in the answer", "error"]]
    outcomes = [x for job in flags.jobs for x in check(job, settings, rows)]
    report.print_table("Whole jobs", rows)
    return report.conclude(outcomes)


if __name__ == "__main__":
    sys.exit(main())
