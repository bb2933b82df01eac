"""What deploying costs: the library's size, the first answer, a call, and a server's behaviour.

Run it with `make bench PART=deploy`, and nothing else meanwhile.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

import wootz
from bench import report
from bench.checks import run_checks
from bench.files import ModelFiles
from bench.goals import TOLERANCE, Goal, at_least, at_most
from bench.measure import Contender, Settings, compare
from bench.networks import export_missing

FIRST_ANSWER_MODEL = "bert"


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_size(settings: Settings, scratch: Path) -> Iterator[Goal]:
    stripped = scratch / "libwootz.so"
    output_of("strip", "-o", stripped, settings.build / "libwootz.so")
    yield at_most("libwootz.so, stripped", stripped.stat().st_size / 1e6, 2, " MB")


def check_first_answer(settings: Settings, scratch: Path) -> Iterator[Goal]:
    """From the start of loading to the answer, in a fresh process, with the file in memory."""
    export_missing([FIRST_ANSWER_MODEL], settings.folder, onnx=True)
    files = ModelFiles(settings.folder, FIRST_ANSWER_MODEL)
    # `wootz.load` goes by a file's contents, so the compiled one can take the export's place.
    shipped = ModelFiles(scratch, files.name)
    output_of(settings.build / "wootz", "compile", files.pt2, "-o", shipped.pt2)
    for path in (files.onnx, files.inputs, files.expected):
        (scratch / path.name).symlink_to(path)
    contenders = {engine: Contender(engine, files.name) for engine in ("wootz", "onnxruntime")}
    rounds = [
        compare(contenders, replace(settings, folder=scratch), timed=False)
        for _ in range(settings.rounds)
    ]
    ours, theirs = (
        1e3 * statistics.median(results[engine].first_call_seconds for results in rounds)
        for engine in contenders
    )
    error = max(results["wootz"].error for results in rounds)
    what = f"{files.name}'s first answer: {ours:.0f} ms, against ONNX Runtime's {theirs:.0f} ms"
    yield at_least(what, theirs / ours, 5)
    yield Goal("its error", f"{error:.1e}", f"<= {TOLERANCE}", error <= TOLERANCE, required=True)


def microseconds(call: Callable[[], Any]) -> float:
    calls = 50_000
    return 1e6 * statistics.median(timeit.repeat(call, number=calls, repeat=15)) / calls


def check_calls(settings: Settings, scratch: Path) -> Iterator[Goal]:
    x, path = torch.ones(16), scratch / "relu.wootz"
    wootz.compile(nn.ReLU(), (x,)).save(path)
    nanoseconds = float(output_of(settings.build / "bench/call", path))
    yield at_most("a one-operator call from C", nanoseconds / 1e3, 1, " us")
    model = wootz.load(path)
    for kind, argument in {"NumPy arrays": x.numpy(), "torch tensors": x}.items():
        took = microseconds(partial(model, argument))
        yield at_most(f"the same from Python, with {kind}", took, 3, " us")


def check_server(settings: Settings, scratch: Path) -> Iterator[Goal]:
    module = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256), nn.LayerNorm(256))
    sizes = ({0: torch.export.Dim("batch")},)
    path = scratch / "server.wootz"
    wootz.compile(module, (torch.ones(8, 256),), dynamic_shapes=sizes).save(path)
    # It exits with 1 after wrong answers, which are reported here.
    done = subprocess.run([settings.build / "bench/server", path], stdout=subprocess.PIPE)
    figures = json.loads(done.stdout)
    rows = [
        [str(load["callers"]), str(load["threads"] or "default"), f"{load['calls_per_second']:.0f}"]
        for load in figures["loads"]
    ]
    report.print_table("A server", [["callers", "threads", "calls a second"], *rows])
    callers, wrong, share = (figures[key] for key in ("callers", "wrong", "share_of_best"))
    what = f"{callers} callers making {figures['calls']} calls"
    yield Goal(f"{what}: wrong answers", str(wrong), "0", wrong == 0, required=True)
    yield Goal("their share of the best throughput", f"{share:.0%}", ">= 85%", share >= 0.85)
    yield at_most("their growth of memory", figures["growth_bytes"] / 1e6, 1, " MB")
    yield at_most("an idle process's use of a core", figures["idle_core_percent"], 1, "%")


CHECKS = {
    "size": check_size,
    "first-answer": check_first_answer,
    "calls": check_calls,
    "server": check_server,
}


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="wootz-bench-") as scratch:
        checks = {name: partial(check, scratch=Path(scratch)) for name, check in CHECKS.items()}
        return run_checks("deploy", __doc__, checks, rounds=7)


if __name__ == "__main__":
    sys.exit(main())
