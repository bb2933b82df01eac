"""Simulates many cores, from the times of a model's launches on one. Run nothing else meanwhile.

The tasks of a launch count as equally long, and are divided as the runtime divides them. Sharing a
launch costs a fixed time for each doubling of its threads. Memory and caches are not simulated.
"""

import argparse
import heapq
import math
import sys
from collections import defaultdict
from collections.abc import Iterator

import wootz
from bench import goals, report
from bench.files import ModelFiles
from bench.goals import Goal
from bench.measure import Settings, add_settings, measure_machine, settings_from
from bench.networks import export_missing

CORES = (8, 32, 64)
SECONDS_FOR_A_DOUBLING = 1e-6
LEAST_EFFICIENCY = 0.7
MODELS = {"bert": 8, "resnet50": 8, "bert_batch32": 64, "resnet50_batch32": 64}
"""The cores on which each sets out to keep that efficiency."""
_LIMITS_SHOWN = 3


def simulated_seconds(launch: wootz.KernelProfile, cores: int) -> float:
    threads = min(cores, launch.tasks // max(launch.grain, 1))
    if threads < 2:
        return launch.seconds
    longest_share = math.ceil(launch.tasks / threads) / launch.tasks
    return launch.seconds * longest_share + SECONDS_FOR_A_DOUBLING * math.log2(threads)


def check(model: str, settings: Settings, rows: list[list[str]]) -> Iterator[Goal]:
    files = ModelFiles(settings.folder, model)
    profile = wootz.load(files.pt2, threads=1).profile(*files.load_inputs().values())
    seconds = {n: sum(simulated_seconds(x, n) for x in profile.kernels) for n in CORES}
    efficiency = {n: profile.seconds / n / x for n, x in seconds.items()}

    most = CORES[-1]
    lost: dict[str, float] = defaultdict(float)
    for x in profile.kernels:
        excess = simulated_seconds(x, most) - x.seconds / most
        lost[f"{x.name} ({x.tasks} tasks)"] += 100 * excess / seconds[most]
    limits = ", ".join(
        f"{x} {lost[x]:.0f}%" for x in heapq.nlargest(_LIMITS_SHOWN, lost, lost.__getitem__)
    )
    rows.append([model, *(f"{efficiency[n]:.0%}" for n in CORES), limits])
    if cores := MODELS.get(model):
        what = f"{model}: simulated efficiency on {cores} cores"
        yield goals.at_least(what, efficiency[cores], LEAST_EFFICIENCY)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.cores", description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(MODELS), help="of bench/models.py")
    add_settings(parser, rounds=1)
    flags = parser.parse_args()
    settings = settings_from(flags)
    export_missing(flags.models, settings.folder, onnx=False)
    report.print_machine(measure_machine(settings), settings)
    rows = [["model", *(f"{n} cores" for n in CORES), f"where {CORES[-1]} cores lose most"]]
    outcomes = [x for model in flags.models for x in check(model, settings, rows)]
    report.print_table("Simulated efficiency", rows)
    return report.conclude(outcomes)


if __name__ == "__main__":
    sys.exit(main())
