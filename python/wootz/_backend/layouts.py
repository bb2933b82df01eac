"""The strides of tensors, traced and real."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch

data_address: Callable[[torch.Tensor], int] = torch._C._data_address  # type: ignore[attr-defined]
"""That of the storage. Unlike `data_ptr`, it does not count as a write."""


def traced_strides(traced: torch.Tensor) -> list[int]:
    """Those of the example. Where sizes depend on data, only their order is right."""
    strides: Sequence[Any] = traced.stride()
    hints = [x if isinstance(x, int) else x.node.hint for x in strides]
    if None not in hints:
        return [int(hint) for hint in hints]
    expressions = [x if isinstance(x, int) else x.node.expr for x in strides]
    return [
        x if isinstance(x, int) else int(x.subs(dict.fromkeys(x.free_symbols, 2)))
        for x in expressions
    ]


def fixed_strides(traced: object) -> tuple[int, ...] | None:
    """Those of a tensor whose shape and strides do not vary."""
    if isinstance(traced, torch.Tensor) and all(
        type(x) is int for x in (*traced.shape, *traced.stride())
    ):
        return traced.stride()
    return None


def input_strides(
    tensor: torch.Tensor | np.ndarray[Any, Any], guarded: tuple[int, ...] | None
) -> list[int]:
    """Those to compile for. Gaps and overlaps stay only if Dynamo guards those very strides."""
    if isinstance(tensor, np.ndarray):
        return [1] * tensor.ndim
    if guarded == tensor.stride():
        return list(guarded)
    return list(torch.empty_like(tensor, device="meta").stride())


def memory_order(traced: torch.Tensor) -> list[int]:
    strides = traced_strides(traced)
    return sorted(range(traced.ndim), key=lambda axis: -strides[axis])


def in_order(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    """`tensor` if its axes lie in memory in `order`, outermost first, or else a copy that does."""
    if all(tensor.stride(a) >= tensor.stride(b) for a, b in pairwise(order)):
        return tensor
    result = torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype, device=tensor.device)
    return result.copy_(tensor)


def interleaved(tensors: Sequence[Any], positions: Iterable[int]) -> list[int]:
    """Those of `positions` whose tensor may overlap another, or lie between its elements."""
    sharers = defaultdict(list)
    for tensor in tensors:
        if isinstance(tensor, torch.Tensor):
            sharers[data_address(tensor)].append(tensor)
    groups = {i: sharers[data_address(tensors[i])] for i in positions}
    return [i for i, group in groups.items() if len(group) > 1 and not _lie_apart(group)]


def _lie_apart(sharers: Sequence[torch.Tensor]) -> bool:
    spans = sorted((x.storage_offset() * x.itemsize, x.nbytes) for x in sharers)
    return all(x.is_contiguous() for x in sharers) and all(
        start + size <= following for (start, size), (following, _) in pairwise(spans)
    )
