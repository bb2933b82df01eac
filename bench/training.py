"""Training steps through `torch.compile(backend="wootz")`, beside eager PyTorch and Inductor.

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
    Settings,
    add_settings,
    measure_machine,
    settings_from,
    start_process,
    take_turns,
)

# The least speed over the faster peer's, and the most memory over eager's.
GOALS = {
    **{f"attention-{length}": (1.5, 1.25) for length in (512, 1024, 2048, 4096)},
    "nanogpt": (1.6, 1.0),
    "lora": (1.6, 1.0),
    "minilm": (1.2, 1.0),
    "resnet18": (1.2, 1.0),
    "unet": (1.2, 1.0),
}
HEADER = ["task", "engine", "ms", "MB", "MB over six lengths", "first step, s"]


def _megabytes(count: int | None) -> str:
    return "" if count is None else f"{count / 1e6:.0f}"


def check(
    task: str, flags: argparse.Namespace, settings: Settings, rows: list[list[str]]
) -> Iterator[Goal]:
    with ExitStack() as running:
        workers, first_calls = {}, {}
        for engine in ["wootz", "eager", *flags.peers]:
            command = ["bench.training_tasks", engine, task, flags.dtype]
            workers[engine] = running.enter_context(start_process(command, settings))
            first_calls[engine] = workers[engine].ask("first_call")
        medians = take_turns(workers, settings.rounds, settings.seconds)
        memory = {engine: worker.ask("memory") for engine, worker in workers.items()}
        varied = {x: workers[x].ask("memory_with_other_lengths") for x in ("wootz", "eager")}
        loss_error, gradient_error = workers["wootz"].ask("errors")
    seconds = {engine: statistics.median(times) for engine, times in medians.items()}
    for engine in workers:
        sizes = map(_megabytes, (memory[engine], varied.get(engine)))
        rows.append(
            [task, engine, f"{1e3 * seconds[engine]:.0f}", *sizes, f"{first_calls[engine]:.1f}"]
        )

    least_speed, most_memory = GOALS[task]
    ours = seconds.pop("wootz")
    yield goals.at_least(
        f"{task}: speed over the faster peer's", min(seconds.values()) / ours, least_speed
    )
    for what, sizes_of in (("memory", memory), ("memory over six lengths", varied)):
        if sizes_of["wootz"] is not None:
            ratio = sizes_of["wootz"] / sizes_of["eager"]
            yield goals.at_most(f"{task}: {what}, of eager's", ratio, most_memory, "x")
    # Eager's own gradient is that far from the exact one, where a ReLU or a pooling may tip.
    for what, error, most in (("loss", loss_error, 1e-5), ("gradient", gradient_error, 1e-2)):
        most = 5e-2 if flags.dtype == "bfloat16" else most
        yield Goal(f"{task}: the {what}'s error", f"{error:.0e}", f"<= {most:.0e}", error <= most)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.training", description=__doc__)
    add = parser.add_argument
    add("--tasks", nargs="+", choices=GOALS, default=list(GOALS), help="what to train")
    add("--peers", nargs="*", choices=["inductor"], default=["inductor"], help="besides eager")
    add("--dtype", choices=["float32", "bfloat16"], default="float32", help="that of autocast")
    add_settings(parser, rounds=3)
    parser.set_defaults(seconds=0.5)
    flags = parser.parse_args()
    settings = settings_from(flags)

    report.print_machine(measure_machine(settings), settings)
    rows: list[list[str]] = []
    outcomes = [goal for task in flags.tasks for goal in check(task, flags, settings, rows)]
    report.print_table("A training step", [HEADER, *rows])
    return report.conclude(outcomes)


if __name__ == "__main__":
    sys.exit(main())
