"""Generating text beside llama.cpp, which `make bench PART=text` builds for this CPU."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
import transformers

import wootz.text
from bench import gguf_files, report
from bench.checks import run_checks
from bench.goals import Goal, at_least, at_most
from bench.measure import Settings, Worker, measure_machine, start_process

PRETRAINED = "HuggingFaceTB/SmolLM2-360M-Instruct"
SHAPE_OF_1B = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}
PEER_TYPES = {"int4": "Q4_0", "int8": "Q8_0"}
LIMITS = {"int4": (0.6, 1.1), "int8": (1.5, 1.05)}
"""Of the divergence and of the file's size, as shares of llama.cpp's."""
TURNS = {"prompt of 512": ("prompt", 512), "at 16": ("decode", 16), "at 2,048": ("decode", 2048)}
# Chapters of the Python Language Reference, which comes with Python.
TEXTS = [" ".join(topics[name].split()) for name in ("objects", "execmodel", "exceptions")]
WINDOW, SCORED = 384, 256

FIRST_TOKEN = (
    "import sys, wootz.text; next(wootz.text.load(sys.argv[1]).stream('The finest steel'))"
)


def _source(model: str, folder: Path) -> str:
    if model == "smollm2":
        return PRETRAINED
    if not (folder / "config.json").exists():
        torch.manual_seed(0)
        config = transformers.LlamaConfig(**SHAPE_OF_1B)
        made = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        made.save_pretrained(folder)
    return str(folder)


def _write_reference(path: Path) -> None:
    eager = transformers.AutoModelForCausalLM.from_pretrained(PRETRAINED, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(PRETRAINED)
    ids = torch.tensor([tokenizer.encode(text)[:WINDOW] for text in TEXTS])
    with torch.no_grad():
        np.savez(path, ids=ids, logits=eager(ids, logits_to_keep=SCORED).logits)


def _prepare(model: str, settings: Settings) -> Path:
    """The folder with each engine's files. Wootz's are made anew, since it may have changed."""
    folder = settings.folder / f"text_{model}"
    folder.mkdir(parents=True, exist_ok=True)
    source = _source(model, folder / "checkpoint")
    paths = {kind: folder / f"{kind}.gguf" for kind in PEER_TYPES.values()}
    if not all(path.exists() for path in paths.values()):
        gguf_files.write(transformers.AutoModelForCausalLM.from_pretrained(source), paths)
    if source == PRETRAINED and not (folder / "eager.npz").exists():
        _write_reference(folder / "eager.npz")
    for dtype in PEER_TYPES:
        wootz.text.load(source, weight_dtype=dtype).save(folder / f"{dtype}.wootz")
    return folder


def _speeds(workers: dict[str, Worker], turn: tuple[Any, ...], rounds: int) -> dict[str, float]:
    """llama.cpp's figure is that of its better setting of flash attention."""
    rates = [{name: x.ask(*turn) for name, x in workers.items()} for _ in range(rounds)]
    medians = {name: statistics.median(each[name] for each in rates) for name in workers}
    return {"wootz": medians.pop("wootz"), "peer": max(medians.values())}


def _compare(model: str, dtype: str, folder: Path, settings: Settings) -> Iterator[Goal]:
    files = {"wootz": folder / f"{dtype}.wootz", "peer": folder / f"{PEER_TYPES[dtype]}.gguf"}
    with ExitStack() as running:
        workers = {}
        for engine in ("wootz", "flash", "plain"):
            arguments = ["bench.text_worker", engine, str(files.get(engine, files["peer"]))]
            workers[engine] = running.enter_context(start_process(arguments, settings))
            workers[engine].ask("decode", 16)
        figures = {x: _speeds(workers, turn, settings.rounds) for x, turn in TURNS.items()}
        one, eight = (
            statistics.median(workers["wootz"].ask("together", count) for _ in range(3))
            for count in (1, 8)
        )
        if (reference := folder / "eager.npz").exists():
            figures["KL from eager"] = {
                "wootz": workers["wootz"].ask("divergence", str(reference)),
                "peer": workers["flash"].ask("divergence", str(reference)),
            }
    figures["MB"] = {engine: path.stat().st_size / 1e6 for engine, path in files.items()}
    names = {"wootz": f"Wootz, {dtype}", "peer": f"llama.cpp, {PEER_TYPES[dtype]}"}
    rows = [
        [name, *(f"{x[engine]:.3g}" for x in figures.values())] for engine, name in names.items()
    ]
    report.print_table(f"{model}, in tokens a second", [["", *figures], *rows])

    ratios = {what: x["wootz"] / x["peer"] for what, x in figures.items()}
    has_vnni = "VNNI" not in measure_machine(settings)["lacks"]
    for what, lead in zip(TURNS, (2 if has_vnni else 1.3, 1.3, 1.5), strict=True):
        yield at_least(f"{model}, {dtype}, {what}", ratios[what], lead)
    for what, limit in zip(("KL from eager", "MB"), LIMITS[dtype], strict=True):
        if what in ratios:
            yield at_most(f"{model}, {dtype}, {what}", ratios[what], limit, "x")
    yield at_least(f"{model}, {dtype}, eight sequences over one", eight / one, 4)


def check_model(model: str, settings: Settings) -> Iterator[Goal]:
    folder = _prepare(model, settings)
    for dtype in PEER_TYPES:
        yield from _compare(model, dtype, folder, settings)
    if model == "smollm2":
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", FIRST_TOKEN, folder / "int4.wootz"], check=True)
        seconds = time.perf_counter() - start
        yield at_most("from starting Python to the first token of a file", seconds, 0.5, " s")


if __name__ == "__main__":
    checks = {model: partial(check_model, model) for model in ("smollm2", "llama_1b")}
    sys.exit(run_checks("text", __doc__, checks, rounds=3, flag="--models"))
