"""Ranks sentences against a query with a pretrained model that Wootz has compiled."""

import argparse
import statistics
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

import wootz

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
QUERY = "How do I make my neural network run faster?"
SENTENCES = [
    "The bakery opens at seven and sells out of rye by noon.",
    "Compiling a model to native code cuts its inference time.",
    "Wootz steel was forged in southern India two thousand years ago.",
    "Fusing operators saves a deep network many trips to memory.",
    "She trains for the marathon by running hills twice a week.",
    "Rain is expected along the coast on Thursday.",
]


class SentenceEncoder(torch.nn.Module):
    """One unit vector for each sentence: the mean of its tokens' vectors."""

    def __init__(self, transformer: torch.nn.Module) -> None:
        super().__init__()
        self.transformer = transformer

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        tokens = self.transformer(input_ids=input_ids, attention_mask=attention_mask)[0]
        weights = attention_mask.unsqueeze(-1).to(tokens.dtype)
        return torch.nn.functional.normalize((tokens * weights).sum(1) / weights.sum(1), dim=-1)


def load_pretrained(texts: list[str]) -> tuple[torch.nn.Module, Tensor, Tensor]:
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(
        texts, padding=True, return_tensors="pt"
    )
    transformer = transformers.AutoModel.from_pretrained(MODEL)
    return transformer, tokens["input_ids"], tokens["attention_mask"]


def make_untrained(texts: list[str]) -> tuple[torch.nn.Module, Tensor, Tensor]:
    """The same architecture with random weights, and one made-up token for each word."""
    torch.manual_seed(0)
    config = transformers.BertConfig(
        hidden_size=384, intermediate_size=1536, num_attention_heads=12, num_hidden_layers=6
    )
    rows = [
        torch.tensor([1 + zlib.crc32(word.encode()) % 30000 for word in text.split()[:512]])
        for text in texts
    ]
    input_ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return transformers.BertModel(config), input_ids, (input_ids > 0).long()


def compile_encoder(encoder: SentenceEncoder, example: tuple[Tensor, Tensor]) -> wootz.Model:
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}
    program = torch.export.export(encoder, example, dynamic_shapes=(sizes, sizes))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "encoder.pt2"
        torch.export.save(program, path)
        start = time.perf_counter()
        model = wootz.load(path, threads=torch.get_num_threads())
    print(f"Wootz loaded it in {time.perf_counter() - start:.2f} s, for any batch size and length.")
    return model


def median_milliseconds(call: Callable[[], Any]) -> float:
    times = []
    for _ in range(30):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default=QUERY)
    query = parser.parse_args().query
    transformers.logging.disable_progress_bar()

    print(f"Fetching and exporting {MODEL}", flush=True)
    try:
        transformer, input_ids, mask = load_pretrained([query, *SENTENCES])
    except OSError as error:
        print(f"It cannot be downloaded: {str(error).splitlines()[0]}")
        print("Using seeded random weights instead, so the ranking below means nothing.")
        transformer, input_ids, mask = make_untrained([query, *SENTENCES])
    encoder = SentenceEncoder(transformer).eval().requires_grad_(False)
    model = compile_encoder(encoder, (input_ids, mask))

    arrays = input_ids.numpy(), mask.numpy()
    vectors = model(*arrays)
    scores = (vectors[1:] * vectors[0]).sum(axis=-1)
    print(f"\nQuery: {query}")
    for index in np.argsort(-scores):
        print(f"{scores[index]:7.3f}  {SENTENCES[index]}")

    ours = median_milliseconds(lambda: model(*arrays))
    theirs = median_milliseconds(lambda: encoder(input_ids, mask))
    expected = encoder(input_ids, mask).numpy()
    error_norm = np.linalg.norm(vectors - expected) / np.linalg.norm(expected)
    print(f"\nRelative difference from PyTorch: {error_norm:.1e}")
    print(f"Wootz {ours:.1f} ms, PyTorch {theirs:.1f} ms: {theirs / ours:.1f}x")
    if not error_norm <= 1e-5:
        raise SystemExit("Wootz and PyTorch disagree.")


if __name__ == "__main__":
    main()
