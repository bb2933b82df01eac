"""Every declared operator beside eager PyTorch, at a usual size and ten times it."""

import argparse
import dataclasses
import fnmatch
import json
import math
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench import report
from bench.goals import Goal, at_most
from bench.measure import (
    EngineError,
    Settings,
    Worker,
    add_settings,
    measure_machine,
    settings_from,
    start_process,
)
from wootz._core import OperatorInfo, list_operators

DTYPES = ("float32", "float64", "int64")
# Views move no data in either engine, numbers are no tensors, a synonym is measured under its other
# name, PyTorch cannot export the operators on lists, and those of vision need torchvision.
LEFT_OUT = {"views", "layouts", "numbers", "synonyms", "lists", "vision"}
TIME_LIMITS = {"linear systems": 2.0, "decompositions": 2.0, "fourier": 2.0}
TIME_LIMIT, MEMORY_LIMIT, MEDIAN_LIMIT = 1.25, 2.0, 0.6
MOST_ROUNDS = 10
LEAST_BYTES = 4 << 20
"""Memory is counted in pages of up to 2 MB, so less than this cannot be told apart."""


@dataclass
class Row:
    name: str
    family: str
    dtype: str
    scale: int
    shapes: str
    seconds: dict[str, float]
    bytes: dict[str, int]
    error: float

    def time_ratio(self) -> float:
        return self.seconds["wootz"] / self.seconds["eager"]

    def memory_ratio(self) -> float:
        return max(self.bytes["wootz"], LEAST_BYTES) / max(self.bytes["eager"], LEAST_BYTES)

    def is_slow(self) -> bool:
        return self.time_ratio() > TIME_LIMITS.get(self.family, TIME_LIMIT)


def _measure(
    info: OperatorInfo, dtype: str, scale: int, workers: Mapping[str, Worker], settings: Settings
) -> Row | None:
    prepared = {}
    for engine, worker in workers.items():
        prepared[engine] = reply = worker.ask("prepare", info.name, dtype, scale)
        if reply is not None and "refusal" in reply:
            print(f"{info.name} in {dtype}: {reply['refusal']}", file=sys.stderr)
        if reply is None or "refusal" in reply:
            return None
    seconds = dict.fromkeys(workers, math.inf)
    for done in range(MOST_ROUNDS):
        # A disturbance outlasts so short a round, and so a loss is looked at for longer.
        if done >= settings.rounds and seconds["wootz"] < seconds["eager"] * 1.1:
            break
        for engine, worker in workers.items():
            seconds[engine] = min(seconds[engine], worker.ask("median_seconds", settings.seconds))
    return Row(
        info.name,
        info.family,
        dtype,
        scale,
        prepared["eager"]["shapes"],
        seconds,
        {engine: prepared[engine]["bytes"] for engine in workers},
        workers["wootz"].ask("error"),
    )


def _measure_all(
    operators: Iterator[OperatorInfo], dtypes: list[str], scales: list[int], settings: Settings
) -> Iterator[Row]:
    # Unbound, OpenMP's threads may wake on one core, and wait for each other there.
    bound = {"OMP_PROC_BIND": "true"}
    with (
        start_process(["bench.operator_worker", "eager"], settings, bound) as eager,
        start_process(["bench.operator_worker", "wootz"], settings) as ours,
    ):
        workers = {"eager": eager, "wootz": ours}
        for info in operators:
            print(info.name, file=sys.stderr)
            for dtype in dtypes:
                for scale in scales:
                    if (row := _measure(info, dtype, scale, workers, settings)) is None:
                        break
                    yield row


def _print_rows(title: str, rows: Sequence[Row]) -> None:
    cells = [
        [
            row.name.removeprefix("aten.").removesuffix(".default"),
            row.dtype,
            row.shapes,
            *(f"{row.seconds[engine] * 1e3:.3g}" for engine in ("wootz", "eager")),
            f"{row.time_ratio():.2f}x",
            f"{row.memory_ratio():.1f}x",
            f"{row.error:.0e}",
        ]
        for row in rows
    ]
    header = ["operator", "dtype", "shapes", "ms", "eager's", "time", "memory", "error"]
    report.print_table(title, [header, *cells])


def _growths(rows: Sequence[Row]) -> Iterator[tuple[float, Row]]:
    """How many times more the time grows with the size than eager's does, or than the size."""
    usual = {(row.name, row.dtype): row for row in rows if row.scale == 1}
    for row in rows:
        if row.scale > 1 and (small := usual.get((row.name, row.dtype))):
            ours, eagers = (row.seconds[x] / small.seconds[x] for x in ("wootz", "eager"))
            yield ours / max(eagers, row.scale), row


def _goals(rows: Sequence[Row]) -> Iterator[Goal]:
    def none_of(what: str, count: int) -> Goal:
        return Goal(what, f"{count} of {len(rows)}", "0", count == 0)

    yield at_most(
        "the median time", statistics.median(map(Row.time_ratio, rows)), MEDIAN_LIMIT, "x"
    )
    yield none_of(
        "calls over 1.25x the time, or 2x for factorisations and FFTs", sum(map(Row.is_slow, rows))
    )
    yield none_of("calls over 2x the memory", sum(x.memory_ratio() > MEMORY_LIMIT for x in rows))
    if growths := list(_growths(rows)):
        worst, row = max(growths, key=lambda pair: pair[0])
        # Leaving a cache costs some times more, and a quadratic method ten.
        yield at_most(f"the steepest growth over eager's ({row.name})", worst, 5, "x")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.operators", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", default=["*"], metavar="GLOB", help="operators or families")
    add("--dtypes", nargs="+", default=DTYPES)
    add("--scales", nargs="+", type=int, default=[1, 10], help="times the usual size")
    add("--shown", type=int, default=40, help="how many of the worst to print")
    add("--json", type=Path, help="write every row here")
    add_settings(parser, rounds=2)
    parser.set_defaults(seconds=0.005)
    flags = parser.parse_args()
    settings = settings_from(flags)
    report.print_machine(measure_machine(settings), settings)

    def is_picked(info: OperatorInfo) -> bool:
        names = (info.name, info.name.split(".")[1], info.family)
        return any(fnmatch.filter(names, pattern) for pattern in flags.only)

    picked = [x for x in list_operators() if x.family not in LEFT_OUT and is_picked(x)]
    rows: list[Row] = []
    deaths = 0
    pending = iter(picked)
    while True:
        try:
            rows.extend(_measure_all(pending, flags.dtypes, flags.scales, settings))
            break
        except EngineError:
            print("a process died on that operator", file=sys.stderr)
            deaths += 1
    if flags.json:
        flags.json.write_text(json.dumps([dataclasses.asdict(row) for row in rows]))
    if not rows:
        sys.exit("no operator matches the flags")
    for title, key in (
        ("time", Row.time_ratio),
        ("memory", Row.memory_ratio),
        ("error", lambda x: x.error),
    ):
        shown = flags.shown if title == "time" else flags.shown // 4
        _print_rows(f"The worst in {title}", sorted(rows, key=key, reverse=True)[:shown])
    missing = sorted({x.name for x in picked} - {row.name for row in rows})
    print(f"\n{len(missing)} of {len(picked)} have no such call: {', '.join(missing)}")
    return report.conclude(
        [*_goals(rows), Goal("deaths of a process", str(deaths), "0", not deaths)]
    )


if __name__ == "__main__":
    sys.exit(main())
