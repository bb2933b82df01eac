"""Published ONNX models beside ONNX Runtime, and our own as ONNX files beside their `.pt2`.

Run nothing else meanwhile.
"""

import argparse
import math
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from bench import goals, report
from bench.goals import Goal
from bench.measure import (
    Contender,
    Settings,
    add_settings,
    compare,
    measure_machine,
    settings_from,
    start_process,
    take_turns,
)
from bench.networks import MODELS, export_missing
from bench.onnx_files import PUBLISHED

ENGINES = ("wootz", "onnxruntime")
FORMS = ("wootz", "wootz_onnx", "wootz_traced_onnx")
LEAST_MEAN, LEAST, MOST_OVER_PT2 = 1.4, 1.0, 1.05
MOST_COLD_SECONDS, MOST_WARM_SECONDS, MOST_ERROR = 5.0, 0.5, 1e-4


def _worst_error(ours: Path, theirs: Path) -> float:
    with np.load(ours) as actual, np.load(theirs) as expected:
        pairs = [(actual[x], expected[x].astype(np.float64)) for x in expected]
    errors = [
        math.sqrt(np.square(x - y).sum() / max(np.square(y).sum(), 1e-12))
        if x.shape == y.shape
        else math.inf
        for x, y in pairs
    ]
    return float(np.max(errors))


def check_published(
    model: str, settings: Settings, rows: list[list[str]], speedups: list[float]
) -> Iterator[Goal]:
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        cache = {"WOOTZ_CACHE_DIR": str(folder / "cache")}
        (folder / "cache").mkdir()
        command = {engine: ["bench.onnx_worker", engine, model] for engine in ENGINES}
        workers, first = {}, {}
        for engine in ENGINES:
            workers[engine] = running.enter_context(start_process(command[engine], settings, cache))
            first[engine] = workers[engine].ask("first_call")
        with start_process(command["wootz"], settings, cache) as second:
            warm = second.ask("first_call")
        medians = take_turns(workers, settings.rounds, settings.seconds)
        added = sum(workers[x].ask("save_answers", str(folder / f"{x}.npz")) for x in ENGINES)
        with start_process(["bench.onnx_worker", "unoptimised", model], settings) as plain:
            plain.ask("first_call")
            plain.ask("save_answers", str(folder / "plain.npz"))
        # Where a model rounds to 8 bits, ONNX Runtime is far even from itself.
        most = max(MOST_ERROR, 2 * _worst_error(folder / "plain.npz", folder / "onnxruntime.npz"))
        error = _worst_error(*(folder / f"{x}.npz" for x in ENGINES))
    ours, theirs = (statistics.median(medians[x]) for x in ENGINES)
    speedups.append(theirs / ours)
    times = (1e3 * ours, 1e3 * theirs, first["wootz"], warm, first["onnxruntime"])
    rows.append([model, *(f"{x:.3g}" for x in times)])
    yield Goal(f"{model}: the error", f"{error:.0e}", f"<= {most:.0e}", error <= most, True)
    yield Goal(f"{model}: kernels compiled for other sizes", str(added), "0", added == 0)
    yield goals.at_least(f"{model} over ONNX Runtime", speedups[-1], LEAST)
    yield goals.at_most(f"{model}: the first answer", first["wootz"], MOST_COLD_SECONDS, " s")
    yield goals.at_most(f"{model}: the same from the cache", warm, MOST_WARM_SECONDS, " s")


def check_exported(model: str, settings: Settings, rows: list[list[str]]) -> Iterator[Goal]:
    results = compare({form: Contender(form, model) for form in FORMS}, settings)
    yield goals.agreement(model, {form: results.get(form) for form in FORMS})
    seconds = [(form in results and results[form].seconds) or math.nan for form in FORMS]
    rows.append([model, *(f"{1e3 * x:.3g}" for x in seconds)])
    for form, own in zip(FORMS[1:], seconds[1:], strict=True):
        yield goals.at_most(f"{model}: {form} over .pt2", own / seconds[0], MOST_OVER_PT2, "x")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.onnx", description=__doc__)
    parser.add_argument("--published", nargs="*", choices=PUBLISHED, default=list(PUBLISHED))
    parser.add_argument("--exported", nargs="*", choices=MODELS, default=MODELS)
    add_settings(parser, rounds=5)
    flags = parser.parse_args()
    settings = settings_from(flags)
    export_missing(flags.exported, settings.folder, onnx=True, traced=True)
    report.print_machine(measure_machine(settings), settings)

    published = [
        ["model", "ms", "ONNX Runtime's", "first answer, s", "from the cache", "ONNX Runtime's"]
    ]
    exported = [["model", ".pt2", "ONNX", "ONNX by tracing"]]
    speedups: list[float] = []
    outcomes = [
        x for y in flags.published for x in check_published(y, settings, published, speedups)
    ]
    if speedups:
        mean = statistics.geometric_mean(speedups)
        outcomes.append(goals.at_least("the mean over ONNX Runtime", mean, LEAST_MEAN))
    outcomes += [x for y in flags.exported for x in check_exported(y, settings, exported)]
    report.print_table("Published models", published)
    report.print_table("Milliseconds for a call, by the form of the export", exported)
    return report.conclude(outcomes)


if __name__ == "__main__":
    sys.exit(main())
