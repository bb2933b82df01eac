"""Measures `torch.compile(backend="wootz")`, and prints each goal beside its figure.

Run nothing else meanwhile.
"""

import argparse
import statistics
import sys
from collections.abc import Iterator
from contextlib import ExitStack

from bench import goals, report
from bench.goals import Goal
from bench.measure import (
    Contender,
    Result,
    Settings,
    add_settings,
    compare,
    measure_machine,
    settings_from,
    start_process,
    take_turns,
)
from bench.networks import export_missing

TASKS = ["minilm", "resnet18"]
LARGER_NETWORKS = [model for model in goals.NETWORKS if model != "minilm"]
CHECKS = ["training", "freeze", "first-call"]


def check_training(task: str, peers: list[str], settings: Settings) -> Iterator[Goal]:
    with ExitStack() as running:
        workers, first_calls = {}, {}
        for engine in ["wootz", *peers]:
            command = ["bench.training", engine, task]
            workers[engine] = running.enter_context(start_process(command, settings))
            first_calls[engine] = workers[engine].ask("first_call")
        medians = take_turns(workers, settings.rounds, 1.0)
        flops, error = workers["wootz"].ask("flops"), workers["wootz"].ask("error")
    seconds = {engine: statistics.median(times) for engine, times in medians.items()}
    rows = [[name, f"{1e3 * seconds[name]:.0f}", f"{first_calls[name]:.1f}"] for name in seconds]
    title = f"A training step of {task} ({flops / 1e9:.0f} GFLOP)"
    report.print_table(title, [["engine", "ms", "first step, s"], *rows])

    ours = seconds.pop("wootz")
    yield goals.agreement(f"{task}: the loss", {task: Result(first_calls["wootz"], error)})
    what = f"{task}: step against the faster of {' and '.join(peers)}"
    yield goals.at_least(what, min(seconds.values()) / ours, 1.2)
    share = flops / ours / 1e9 / measure_machine(settings)["gigaflops"]
    yield Goal(f"{task}: share of the FMA peak", f"{share:.0%}", ">= 55%", share >= 0.55)


def check_freeze(models: list[str], settings: Settings) -> Iterator[Goal]:
    export_missing(models, settings.folder, onnx=False)
    frozen = {}
    for model in models:
        results = compare({name: Contender(name, model) for name in ("wootz", "backend")}, settings)
        loaded, ours = results.get("wootz"), results.get("backend")
        frozen[model] = ours
        if loaded and ours and loaded.seconds and ours.seconds:
            ratio = ours.seconds / loaded.seconds
            yield goals.at_most(f"{model}: time with freeze over wootz.load's", ratio, 1.05, "x")
    yield goals.agreement("answers with freeze", frozen)


def check_first_call(settings: Settings) -> Iterator[Goal]:
    export_missing(["bert"], settings.folder, onnx=False)
    engines = ("aot_eager", "backend", "inductor")
    results = compare({name: Contender(name, "bert") for name in engines}, settings, timed=False)
    traced, ours, inductor = (results[name].first_call_seconds for name in engines)
    rows = [[name, f"{results[name].first_call_seconds:.1f}"] for name in engines]
    report.print_table("The first call of bert", [["engine", "s"], *rows])
    share = 100 * (ours - traced) / (inductor - traced)
    yield goals.at_most("bert: first call beyond aot_eager's, of Inductor's", share, 10, "%", 0)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.backend", description=__doc__)
    add = parser.add_argument
    for flag, choices, meaning in [
        ("--checks", CHECKS, "what to measure"),
        ("--tasks", TASKS, "what to train"),
        ("--peers", ["eager", "inductor"], "what else to train with"),
        ("--models", LARGER_NETWORKS, "what to freeze"),
    ]:
        add(flag, nargs="+", choices=choices, default=choices, help=f"{meaning} (default: all)")
    add_settings(parser, rounds=5)
    arguments = parser.parse_args()
    settings = settings_from(arguments)

    report.print_machine(measure_machine(settings), settings)
    outcomes: list[Goal] = []
    for task in arguments.tasks if "training" in arguments.checks else []:
        outcomes += check_training(task, arguments.peers, settings)
    if "freeze" in arguments.checks:
        outcomes += check_freeze(arguments.models, settings)
    if "first-call" in arguments.checks:
        outcomes += check_first_call(settings)
    return report.conclude(outcomes)


if __name__ == "__main__":
    sys.exit(main())
