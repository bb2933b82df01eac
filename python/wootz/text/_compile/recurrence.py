"""The cache that a model is given while it is traced. It keeps no keys, since attention sees to
those, and it takes the states of convolutions and recurrences from one row for each sequence."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache


@dataclass(frozen=True)
class State:
    layer: int
    kind: str
    index: int
    shape: tuple[int, ...]
    """For one sequence."""


def states_in(cache: Any) -> list[State]:
    """Those that an eager call left in its cache."""
    return [
        State(number, kind, index, tuple(tensor.shape[1:]))
        for number, layer in enumerate(getattr(cache, "layers", ()))
        for kind in ("conv", "recurrent")
        for index, tensor in getattr(layer, f"{kind}_states", {}).items()
        if tensor is not None
    ]


class TracingCache(DynamicCache):  # type: ignore[misc]
    def __init__(self, config: Any, past: Any, states: list[State], rows: Tensor | None) -> None:
        """`past` is what a model adds to each token's number in the call to get its position."""
        super().__init__(config=config)
        self._past, self._states = past, states
        self.tokens_by_steps = 0
        """How many tokens of a call go through the model's code for a single one."""
        if rows is None:
            return
        parts = torch.split(rows, [math.prod(state.shape) for state in states], dim=1)
        for state, part in zip(states, parts, strict=True):
            layer = self.layers[state.layer]
            getattr(layer, f"{state.kind}_states")[state.index] = torch.unflatten(
                part, 1, state.shape
            ).clone(memory_format=torch.contiguous_format)
            getattr(layer, f"is_{state.kind}_states_initialized")[state.index] = True
            # Zeros stand for the start of a sequence.
            layer.has_previous_state[state.index] = True
            if state.kind == "conv":
                layer.conv_kernel_size[state.index] = state.shape[-1]

    def rows(self) -> Tensor:
        return torch.cat(
            [
                getattr(self.layers[x.layer], f"{x.kind}_states")[x.index].flatten(1).float()
                for x in self._states
            ],
            dim=1,
        )

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        return keys, values

    def update_recurrent_state(
        self, states: Tensor | list[Tensor], layer_idx: int, state_idx: int = 0, **_: Any
    ) -> Tensor:
        latest = states if isinstance(states, Tensor) else states[-1]
        self.layers[layer_idx].recurrent_states[state_idx] = latest
        return latest

    def get_recurrent_states_to_keep(self, layer_idx: int | None = None) -> int:
        return self.tokens_by_steps

    def get_seq_length(self, layer_idx: int = 0) -> Any:
        return self._past

    def get_query_offset(self, layer_idx: int = 0) -> int:
        return 0

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> tuple[int, int]:
        return query_length, 0
