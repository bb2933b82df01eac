"""The process of one engine with one language model. Both engines are given token ids."""

import ctypes
import sys
from typing import Any

import numpy as np

from bench.worker import Timer, seconds_of, serve

CONTEXT = 2304
STEPS = 16
"""A turn decodes this many tokens, and then cuts them off again."""


class LlamaSequence:
    """llama.cpp's one sequence, with the methods of Wootz's."""

    def __init__(self, path: str, threads: int, flash: bool) -> None:
        import llama_cpp

        self._api = api = llama_cpp
        self._quiet = api.llama_log_callback(lambda *_: None)
        api.llama_log_set(self._quiet, None)
        api.llama_backend_init()
        model = api.llama_model_load_from_file(path.encode(), api.llama_model_default_params())
        settings = api.llama_context_default_params()
        settings.n_ctx = CONTEXT
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash)
        self._context = api.llama_init_from_model(model, settings)
        self._logits = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
        self._length = 0

    def extend(self, ids: list[int]) -> Any:
        tokens = (ctypes.c_int32 * len(ids))(*ids)  # the batch only points to them
        batch = self._api.llama_batch_get_one(tokens, len(ids))
        if self._api.llama_decode(self._context, batch) != 0:
            raise RuntimeError("llama.cpp cannot decode")
        self._length += len(ids)
        logits = self._api.llama_get_logits_ith(self._context, -1)
        return np.ctypeslib.as_array(logits, (self._logits,))

    def truncate(self, length: int) -> None:
        self._api.llama_memory_seq_rm(self._api.llama_get_memory(self._context), 0, length, -1)
        self._length = length

    def __len__(self) -> int:
        return self._length


def _log_softmax(logits: Any) -> Any:
    shifted = logits.astype(np.float64) - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


class TextSession(Timer):
    def __init__(self, engine: str, path: str, threads: int) -> None:
        self._ids: list[int] = np.random.default_rng(0).integers(100, 40000, CONTEXT).tolist()
        self._sequence: Any
        if engine == "wootz":
            import wootz.text

            self._model = wootz.text.load(path, threads=threads)
            self._sequence = self._model.sequence()
        else:
            self._sequence = LlamaSequence(path, threads, flash=engine == "flash")

    def _go_to(self, position: int) -> None:
        self._sequence.truncate(min(position, len(self._sequence)))
        if len(self._sequence) < position:
            self._sequence.extend(self._ids[len(self._sequence) : position])

    def prompt(self, length: int) -> float:
        """Tokens a second, as are the next two."""
        self._go_to(0)
        return length / seconds_of(lambda: self._go_to(length))

    def decode(self, position: int) -> float:
        self._go_to(position)
        times = [seconds_of(lambda: self._sequence.extend([7])) for _ in range(STEPS)]
        return 1 / float(np.median(times))

    def together(self, count: int) -> float:
        """From position 16, with sampling, and without guessing ahead."""
        prompts = [self._ids[16 * i : 16 * i + 16] for i in range(count)]

        def generate(tokens: int) -> None:
            lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
            self._model.generate(prompts, prompt_lookup_num_tokens=0, **lengths)

        generate(1)  # from now on the prompts are in the cache
        return count * 2 * STEPS / seconds_of(lambda: generate(2 * STEPS))

    def divergence(self, reference: str) -> float:
        """The mean KL divergence from eager's next token."""
        expected = np.load(reference)
        divergences = []
        for ids, rows in zip(expected["ids"].tolist(), expected["logits"], strict=True):
            self._sequence.truncate(0)
            first = len(ids) - len(rows)
            self._sequence.extend(ids[:first])
            for token, row in zip(ids[first:], rows, strict=True):
                exact, actual = _log_softmax(row), _log_softmax(self._sequence.extend([token]))
                divergences.append(np.exp(exact) @ (exact - actual))
        self._sequence.truncate(0)
        return float(np.mean(divergences))


if __name__ == "__main__":
    engine, path, threads = sys.argv[1:]
    serve(lambda: TextSession(engine, path, int(threads)))
