"""Runs the fuzzers. Each keeps its corpus, its log and what it finds in build/fuzz/runs/NAME."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.fuzz.seeds import SEEDS

BUILD = Path(__file__).resolve().parents[2] / "build/fuzz"


def sow(name: str) -> None:
    corpus = BUILD / "runs" / name / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[name]()):
        (corpus / f"seed-{number}").write_bytes(seed)


def fuzz(name: str, seconds: int) -> bool:
    """Whether it found nothing."""
    folder = BUILD / "runs" / name
    limits = [f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=2048"]
    command = [str(BUILD / "tests/fuzz" / f"fuzz_{name}"), "corpus", "-print_final_stats=1"]
    with (folder / "log").open("w") as log:
        status = subprocess.run(command + limits, cwd=folder, stdout=log, stderr=log).returncode
    text = (folder / "log").read_text(errors="replace")
    runs = re.findall(r"number_of_executed_units: (\d+)", text) or [0]
    edges = re.findall(r"cov: (\d+)", text) or [0]
    verdict = "no finding" if status == 0 else f"FAILED: see {folder / 'log'}"
    print(f"{name:12} {int(runs[-1]):>13,} runs {int(edges[-1]):>7,} edges  {verdict}", flush=True)
    return status == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SEEDS, default=list(SEEDS))
    parser.add_argument("--seconds", type=int, default=600, help="for each fuzzer")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    for name in arguments.only:
        sow(name)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        clean = list(pool.map(lambda name: fuzz(name, arguments.seconds), arguments.only))
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
