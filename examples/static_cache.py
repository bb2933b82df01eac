"""What the examples that generate text share: a cache of fixed size, and greedy decoding."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import wootz

NextLogits = Callable[[list[int]], Any]
"""Takes all the tokens so far, and gives the logits of the next."""


class AttentionCache(torch.nn.Module):
    """One layer's keys and values. Wootz keeps these buffers in place between calls."""

    keys: Tensor
    values: Tensor

    def __init__(self, heads: int, length: int, width: int) -> None:
        super().__init__()
        self.register_buffer("keys", torch.zeros(1, heads, length, width // heads))
        self.register_buffer("values", torch.zeros(1, heads, length, width // heads))

    def _by_head(self, rows: Tensor) -> Tensor:
        return torch.unflatten(rows, -1, (self.keys.shape[1], -1)).transpose(1, 2)

    def write(self, positions: Tensor, keys: Tensor, values: Tensor) -> None:
        self.keys.index_copy_(2, positions, self._by_head(keys))
        self.values.index_copy_(2, positions, self._by_head(values))

    def attend(self, queries: Tensor, positions: Tensor | None = None) -> Tensor:
        """Each query sees the keys up to its position, or all of them."""
        mask = None if positions is None else torch.arange(self.keys.shape[2]) <= positions[:, None]
        mixed = functional.scaled_dot_product_attention(
            self._by_head(queries), self.keys, self.values, mask
        )
        return mixed.transpose(1, 2).flatten(2)


def with_cache(model: wootz.Model) -> NextLogits:
    """Gives the model only the tokens that it has not seen: the prompt, and then one at a time."""
    prefill, decode = model.methods["prefill"], model.methods["decode"]
    seen = 0

    def next_logits(tokens: list[int]) -> Any:
        nonlocal seen
        method = decode if len(tokens) - seen == 1 else prefill
        logits = method(np.array([tokens[seen:]]), np.arange(seen, len(tokens)))
        seen = len(tokens)
        return logits

    return next_logits


def export_decoder(decoder: torch.nn.Module, length: int) -> dict[str, Any]:
    """The methods that `with_cache` calls. `decoder` takes new tokens and their positions."""
    count = torch.export.Dim("count", max=length)
    one, two = [(torch.zeros(1, n, dtype=torch.int64), torch.arange(n)) for n in (1, 2)]
    return {
        "prefill": torch.export.export(decoder, two, dynamic_shapes=({1: count}, {0: count})),
        "decode": torch.export.export(decoder, one),
    }


def greedy(
    next_logits: NextLogits,
    prompt: list[int],
    length: int,
    end: int | None,
    banned: Sequence[int] = (),
) -> list[int]:
    """The likeliest tokens after `prompt`, up to `end` or until there are `length` in all."""
    tokens = list(prompt)
    while len(tokens) < length and (len(tokens) == len(prompt) or tokens[-1] != end):
        logits = np.asarray(next_logits(tokens))
        logits[list(banned)] = -np.inf
        tokens.append(int(logits.argmax()))
    return tokens[len(prompt) :]
