"""Compares Wootz with eager PyTorch on operator samples, gradients, random programs and models,
and runs the node tests of ONNX.

Outcomes are kept in build/conformance, so a run that was stopped goes on where it was, until Wootz
is built again.
"""

from __future__ import annotations

import argparse
import dataclasses
import fnmatch
import gc
import importlib
import json
import logging
import os
import sys
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import torch

import wootz
from tests.conformance import FOLDER, ROOT
from tests.conformance.opinfo import check_entry
from tests.conformance.refusals import LISTS, departures
from tests.conformance.samples import entries, write_whole
from tests.conformance.verdicts import VERDICTS, Outcome, one_line, verdict_on, worst_of
from tests.conformance.workers import Task, run_apart
from tests.support import (
    random_calls,
    random_graphs,
    random_outliers,
    random_training,
    random_weight_changes,
)

RANDOM_PROGRAMS = {
    "graphs": random_graphs.check,
    "calls": random_calls.check,
    "outliers": random_outliers.check,
    "training": random_training.check,
    "weights": random_weight_changes.check,
}
# Starting a process costs as much as a seed.
SEEDS_IN_A_TASK = 10


def warm_up(task: Callable[[], Outcome]) -> None:
    """The first compilation imports much of PyTorch, which each worker would otherwise do again."""
    # A GPU that is opened here would be lost to the workers.
    with mock.patch.dict(os.environ, WOOTZ_TEST_DEVICE="cpu"):
        task()


def opinfo_tasks(flags: argparse.Namespace) -> Iterator[Task]:
    dtype = getattr(torch, flags.dtype)
    for name in entries(dtype):
        yield name, partial(check_entry, name, dtype, FOLDER / "exports", flags.samples)


def gradient_tasks(flags: argparse.Namespace) -> Iterator[Task]:
    from tests.conformance.gradients import check_gradients, differentiable_core

    every = differentiable_core()
    warm_up(partial(check_gradients, every["aten.neg.default"]))
    for name, cases in every.items():
        yield name, partial(check_gradients, cases)


def seed_tasks(check: Callable[[int], None], flags: argparse.Namespace) -> Iterator[Task]:
    def outcome_of(seed: int) -> Outcome:
        try:
            check(seed)
        except (AssertionError, wootz.Error) as error:
            return Outcome(verdict_on(error), f"seed {seed}: {one_line(error)}")
        return Outcome("right")

    warm_up(partial(outcome_of, 0))
    for first in range(0, flags.seeds, SEEDS_IN_A_TASK):
        seeds = range(first, min(first + SEEDS_IN_A_TASK, flags.seeds))
        yield f"seeds-{first}-{seeds[-1]}", partial(worst_of, map(outcome_of, seeds))


def model_tasks(flags: argparse.Namespace) -> Iterator[Task]:
    from tests.conformance.models import MODELS, check_model

    for name in MODELS:
        yield name, partial(check_model, name)


def onnx_tasks(flags: argparse.Namespace) -> Iterator[Task]:
    from tests.conformance.onnx_nodes import cases, check_case

    importlib.import_module("wootz.onnx.backend")
    for case in cases():
        yield case.name, partial(check_case, case)


SUITES: dict[str, Callable[[argparse.Namespace], Iterator[Task]]] = {
    "opinfo": opinfo_tasks,
    "gradients": gradient_tasks,
    **{suite: partial(seed_tasks, check) for suite, check in RANDOM_PROGRAMS.items()},
    "models": model_tasks,
    "onnx": onnx_tasks,
}


def shard(text: str) -> tuple[int, int]:
    index, count = map(int, text.split("/"))
    if not 1 <= index <= count:
        raise ValueError(text)
    return index, count


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    add = parser.add_argument
    add("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    add("--only", nargs="+", default=["*"], metavar="GLOB", help="the names of the tasks to run")
    add("--shard", type=shard, default=(1, 1), metavar="I/N", help="the I-th of N equal shares")
    add("--device", default="cpu", help="where Wootz runs, such as opencl or cuda")
    add("--dtype", default="float32", help="of the OpInfo samples")
    add("--samples", type=int, metavar="N", help="at most so many of each OpInfo entry")
    add("--seeds", type=int, default=200, metavar="N", help="of each kind of random program")
    add("--keep", nargs="+", choices=VERDICTS, default=[], help="trust these from earlier builds")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    add("--timeout", type=float, default=900, metavar="SECONDS", help="of each task")
    add("--list", nargs="+", choices=VERDICTS, default=["wrong", "crashed"], help="what to name")
    return parser.parse_args()


def build_stamp() -> int:
    """Changes with Wootz, with PyTorch and with the checks."""
    folders = [Path(wootz.__file__).parent, ROOT / "tests"]
    files = sorted(x for y in folders for x in y.rglob("*") if x.suffix in (".py", ".so"))
    return zlib.crc32(repr([torch.__version__, *(x.stat().st_mtime_ns for x in files)]).encode())


def run_suite(suite: str, flags: argparse.Namespace) -> dict[str, Outcome]:
    index, count = flags.shard
    tasks = [
        task
        for task in SUITES[suite](flags)
        if any(fnmatch.fnmatchcase(task[0], pattern) for pattern in flags.only)
    ][index - 1 :: count]
    folder = FOLDER / "outcomes" / flags.device / suite
    if suite == "opinfo":
        folder /= f"{flags.dtype}-{flags.samples or 'all'}"
    stamp = build_stamp()
    outcomes = {}
    for name, _ in tasks:
        if (path := folder / f"{name}.json").exists():
            kept = json.loads(path.read_text())
            if kept.pop("build") == stamp or kept["verdict"] in flags.keep:
                outcomes[name] = Outcome(**kept)
    # Otherwise each worker's collector would touch, and so copy, all of PyTorch's objects.
    gc.freeze()
    undone = [task for task in tasks if task[0] not in outcomes]
    for name, outcome in run_apart(undone, flags.jobs, flags.timeout):
        outcomes[name] = outcome
        record = dataclasses.asdict(outcome) | {"build": stamp}
        write_whole(folder / f"{name}.json", json.dumps(record).encode())
        print(f"[{len(outcomes)}/{len(tasks)}] {name}: {outcome.verdict}", file=sys.stderr)
    return outcomes


def report(suite: str, outcomes: dict[str, Outcome], flags: argparse.Namespace) -> bool:
    """Whether the suite passed."""
    for name, outcome in sorted(outcomes.items()):
        if outcome.verdict in flags.list:
            print(f"{outcome.verdict}: {name}: {outcome.reason[:600]}")
    counts = Counter(outcome.verdict for outcome in outcomes.values())
    judged = [x for x in outcomes.values() if x.verdict != "not exportable"]
    share = counts["right"] / max(len(judged), 1)
    print(
        f"{suite}: {', '.join(f'{counts[verdict]} {verdict}' for verdict in VERDICTS)}; "
        f"{share:.1%} right of the {len(judged)} judged, which have "
        f"{sum(x.samples for x in judged)} samples, "
        f"{sum(x.unexported for x in judged)} of them not exportable"
    )
    if suite not in LISTS:
        return counts["right"] == len(judged)
    is_whole = suite == "onnx" or (flags.dtype == "float32" and flags.samples is None)
    changes = departures(outcomes, is_whole, suite)
    for change in changes:
        print(change)
    return counts["wrong"] + counts["crashed"] == 0 and not changes


def main() -> int:
    flags = parse_flags()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    # OpenMP's threads do not survive a fork.
    torch.set_num_threads(1)
    os.environ["WOOTZ_TEST_DEVICE"] = flags.device
    os.environ.setdefault("WOOTZ_CACHE_DIR", os.fspath(FOLDER / "kernels"))
    # The first export imports much of PyTorch, which each worker would otherwise do again.
    torch.export.export(torch.nn.ReLU(), (torch.zeros(1),))
    suites = {suite: run_suite(suite, flags) for suite in flags.suites}
    if not any(suites.values()):
        sys.exit("no task matches the flags")
    passed = [report(suite, outcomes, flags) for suite, outcomes in suites.items() if outcomes]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
