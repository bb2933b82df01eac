"""Sparse tensors from their three arrays, which are checked."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from wootz._errors import WootzIndexError, WootzTypeError, WootzValueError
from wootz.sparse._dense import Array, is_integer, kind_of, to_buffer
from wootz.sparse._tensors import SparseTensor, in_matrix, index_array, owning_rows


def sparse_bsr_tensor(
    crow_indices: Any, col_indices: Any, values: Any, size: Sequence[int] | None = None
) -> SparseTensor:
    """As `torch.sparse_bsr_tensor`. The indices are copied, and contiguous values are shared."""
    return from_arrays("bsr", crow_indices, col_indices, values, size)


def sparse_csr_tensor(
    crow_indices: Any, col_indices: Any, values: Any, size: Sequence[int] | None = None
) -> SparseTensor:
    """As `torch.sparse_csr_tensor`. The indices are copied, and contiguous values are shared."""
    return from_arrays("csr", crow_indices, col_indices, values, size)


def from_arrays(
    layout: Literal["bsr", "csr"],
    crow_indices: Any,
    col_indices: Any,
    values: Any,
    size: Sequence[int] | None,
) -> SparseTensor:
    starts, places = _indices(crow_indices, "crow_indices"), _indices(col_indices, "col_indices")
    blocks = to_buffer(values, "values")
    if not blocks.is_contiguous:
        blocks = blocks.contiguous()
    own_axes = 2 if layout == "bsr" else 0
    if (
        starts.shape[:-1] != places.shape[:-1]
        or starts.shape[-1] == 0
        or blocks.rank != places.ndim + own_axes
        or blocks.shape[: places.ndim] != places.shape
    ):
        raise WootzValueError(
            "crow_indices, col_indices and values must be [*batch, rows + 1], [*batch, nnz] and "
            f"[*batch, nnz{', height, width' if own_axes else ''}], "
            f"got {list(starts.shape)}, {list(places.shape)} and {list(blocks.shape)}"
        )
    if layout == "csr":
        blocks = blocks.view(blocks.dtype, (*blocks.shape, 1, 1))
    high, wide = to_blocksize(blocks.shape[-2:])
    all_but_columns = (*starts.shape[:-1], (starts.shape[-1] - 1) * high)
    if size is None:
        size = (*all_but_columns, (int(places.max(initial=-1)) + 1) * wide)
    shape = _sizes(size, "size")
    require_whole_blocks(shape, (high, wide))
    if shape[:-1] != all_but_columns or shape[-1] < 0:
        raise WootzValueError(
            f"the arrays describe a size of [{', '.join(map(str, all_but_columns))}, columns], "
            f"not {list(shape)}"
        )
    unit = "block " if layout == "bsr" else ""
    _check_starts(starts, places.shape[-1], unit)
    _check_places(starts, places, shape[-1] // wide, unit)
    return SparseTensor(
        layout, shape, index_array(starts), index_array(places), blocks, kind_of(values)
    )


def to_blocksize(blocksize: Any) -> tuple[int, int]:
    is_pair = isinstance(blocksize, Sequence)
    sizes = _sizes(blocksize if is_pair else (blocksize, blocksize), "blocksize")
    if len(sizes) != 2 or min(sizes) < 1:
        raise WootzValueError(f"blocksize must be one or two positive sizes, got {blocksize}")
    return sizes[0], sizes[1]


def require_whole_blocks(shape: Sequence[int], blocksize: tuple[int, int]) -> None:
    if len(shape) < 2:
        raise WootzValueError(f"a sparse tensor has at least two axes, got shape {list(shape)}")
    for name, size, step in zip(["row", "column"], shape[-2:], blocksize, strict=True):
        if size % step:
            raise WootzValueError(
                f"blocks of {blocksize[0]}x{blocksize[1]} do not divide a matrix of "
                f"{shape[-2]}x{shape[-1]}: block {name} {size // step} would have "
                f"{size % step} of its {step} {name}s"
            )


def _sizes(sizes: Any, name: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, sizes))
    except TypeError:
        raise WootzTypeError(f"{name} must be integers, got {sizes!r}") from None


def _indices(x: Any, name: str) -> Array:
    buffer = to_buffer(x, name)
    if not is_integer(buffer.dtype) and buffer.num_elements > 0:
        raise WootzTypeError(f"{name} must be integers, got {buffer.dtype.name}")
    if buffer.rank == 0:
        raise WootzValueError(f"{name} must have at least one axis")
    return buffer.to_numpy().astype(np.int64)


def _check_starts(starts: Array, count: int, unit: str) -> None:
    for batch in np.argwhere(starts[..., 0] != 0)[:1]:
        raise WootzValueError(
            f"crow_indices: {unit}row 0{in_matrix(batch)} starts at {starts[(*batch, 0)]}, not at 0"
        )
    ends = starts[..., 1:]
    for *batch, row in np.argwhere((ends < starts[..., :-1]) | (ends > count))[:1]:
        raise WootzValueError(
            f"crow_indices must rise from 0 to nnz = {count}, but {unit}row {row}"
            f"{in_matrix(batch)} runs from {starts[(*batch, row)]} to {ends[(*batch, row)]}"
        )
    for batch in np.argwhere(starts[..., -1] != count)[:1]:
        raise WootzValueError(
            f"crow_indices: the last {unit}row, {starts.shape[-1] - 2}{in_matrix(batch)}, ends at "
            f"{starts[(*batch, -1)]}, not at nnz = {count}"
        )


def _check_places(starts: Array, places: Array, columns: int, unit: str) -> None:
    rows = owning_rows(starts, places.shape[-1])

    def name_row(at: Array) -> str:
        return f"col_indices: {unit}row {rows[tuple(at)]}{in_matrix(at[:-1])}"

    for at in np.argwhere((places < 0) | (places >= columns))[:1]:
        raise WootzIndexError(
            f"{name_row(at)} has index {places[tuple(at)]}, which is out of range for "
            f"{columns} {unit}columns"
        )
    for at in np.argwhere((np.diff(places) <= 0) & (np.diff(rows) == 0))[:1]:
        raise WootzValueError(
            f"{name_row(at)} has index {places[..., 1:][tuple(at)]} after {places[tuple(at)]}, "
            "but a row's indices must be sorted and distinct"
        )
