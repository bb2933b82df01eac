"""`wootz serve` under 16 clients: its answers, its memory, and its speed beside the engine's."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

import wootz.text
from bench import report
from bench.goals import Goal, at_least, at_most
from bench.measure import Settings, add_settings, measure_machine, settings_from
from bench.serve_load import CLIENTS, MODEL_ID, Question, Request, make_requests, send_all
from wootz.text import Completion, LanguageModel, _settings
from wootz.text._batch import Job

PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"


@contextmanager
def _serving(model: Path, settings: Settings) -> Iterator[tuple[psutil.Process, int]]:
    """The server's process and its port."""
    command = [sys.executable, "-m", "wootz.serve", "serve", f"{MODEL_ID}={model}"]
    command += ["--port", "0", "--threads", str(settings.threads)]
    own = {"PYTHONPATH": str(settings.build / "python"), "WOOTZ_API_KEY": ""}
    with subprocess.Popen(command, env=os.environ | own, stderr=subprocess.PIPE) as server:
        try:
            assert server.stderr is not None
            line = server.stderr.readline().decode()
            if not (found := re.search(r":(\d+)/v1$", line)):
                sys.exit(line + server.stderr.read().decode())
            forward = (server.stderr, sys.stderr.buffer)
            threading.Thread(target=shutil.copyfileobj, args=forward, daemon=True).start()
            yield psutil.Process(server.pid), int(found[1])
        finally:
            server.terminate()


def _alone(lm: LanguageModel, question: Question) -> Completion:
    lm.empty_cache()
    answer: Completion = lm.generate(
        question.prompt(), return_dict_in_generate=True, **question.keywords()
    )
    return answer


def _run_engine(lm: LanguageModel, requests: list[Request]) -> None:
    """The engine at its best: one thread keeps as many texts in the batch as there are clients.

    Of an abandoned request it reads the prompt, which the server cannot help doing either.
    """
    engine = lm._engine
    waiting = [request for request in reversed(requests) if request.kind != "bad"]
    running: list[Job] = []
    while waiting or running:
        while waiting and len(running) < CLIENTS:
            request = waiting.pop()
            prompt, given = request.question.prompt(), request.question.keywords()
            if request.kind == "abandoned":
                given["max_new_tokens"] = 1
            settings = _settings.resolve(lm.generation_config, given)
            jobs = engine.jobs(prompt, engine.encode(prompt, settings), settings, given)
            engine.batch.join(jobs)
            running += jobs
        engine.batch.step()
        running = [job for job in running if not job.finish_reason]


def _is_right(request: Request, status: int, body: bytes, alone: Completion) -> bool:
    if status != request.status:
        return False
    if request.kind != "good":
        return request.kind == "abandoned" or b'"error"' in body
    assert alone.text is not None
    stop = request.question.fields().get("stop", "")
    return request.text_of(body) == alone.text.removesuffix(stop)


def measure(count: int, weight_dtype: str, settings: Settings) -> list[Goal]:
    settings.folder.mkdir(parents=True, exist_ok=True)
    path = settings.folder / f"serve_{weight_dtype}.wootz"
    wootz.text.load(PRETRAINED, weight_dtype=weight_dtype).save(path)
    lm = wootz.text.load(path, threads=settings.threads)
    requests = make_requests(count)
    alone = {question: _alone(lm, question) for question in {x.question for x in requests}}

    rows = [["requests", "server, tokens/s", "engine, tokens/s", "server's memory, MB"]]
    server_seconds = engine_seconds = 0.0
    wrong, memory = 0, []
    with _serving(path, settings) as (server, port):
        send_all(port, requests[: 2 * CLIENTS])  # the first of each kind does work that is kept
        # The two take turns, since a shared host's speed drifts.
        for turn in range(settings.rounds):
            end = (turn + 1) * count // settings.rounds
            part = requests[turn * count // settings.rounds : end]
            start = time.perf_counter()
            responses = send_all(port, part)
            middle = time.perf_counter()
            _run_engine(lm, part)
            seconds = middle - start, time.perf_counter() - middle

            server_seconds, engine_seconds = (
                server_seconds + seconds[0],
                engine_seconds + seconds[1],
            )
            memory.append(server.memory_info().rss / 1e6)
            for request, response in zip(part, responses, strict=True):
                wrong += not _is_right(request, *response, alone[request.question])
            tokens = sum(len(alone[x.question].tokens) for x in part if x.kind == "good")
            rows.append([str(end), *(f"{tokens / x:.0f}" for x in seconds), f"{memory[-1]:.0f}"])
    report.print_table(f"{PRETRAINED}, {weight_dtype}, {CLIENTS} clients", rows)
    return [
        Goal("wrong responses", f"{wrong} of {count}", "0", met=wrong == 0, required=True),
        at_most("the server's most memory over its first", max(memory) / memory[0], 1.05, "x"),
        at_least(
            "the server's throughput over the engine's", engine_seconds / server_seconds, 0.85
        ),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.serve", description=__doc__)
    parser.add_argument("--requests", type=int, default=2000, help="default: %(default)s")
    parser.add_argument("--weight-dtype", choices=["int4", "int8"], default="int8")
    add_settings(parser, rounds=8)
    flags = parser.parse_args()
    settings = settings_from(flags)
    report.print_machine(measure_machine(settings), settings)
    return report.conclude(measure(flags.requests, flags.weight_dtype, settings))


if __name__ == "__main__":
    sys.exit(main())
