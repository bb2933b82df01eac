"""The two kinds of sparse tensor. Their indices are checked once, and never change."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, SupportsInt

import numpy as np

from wootz import _core
from wootz._core import Buffer, DType, TensorKind, of_kind
from wootz._errors import WootzValueError
from wootz.sparse._dense import Array, bits_of, from_bits


class Entries(NamedTuple):
    """A list of blocks or of single elements. A batch's matrices are numbered through."""

    matrices: Array
    rows: Array
    columns: Array
    bits: Array


def index_array(indices: Array) -> Array:
    """A private copy, in 32 bits if they do: indices are a third of what a CSR product reads."""
    fits = indices.max(initial=0) <= np.iinfo(np.int32).max
    return np.array(indices, dtype=np.int32 if fits else np.int64, order="C")


def in_matrix(batch_position: Collection[SupportsInt]) -> str:
    """The end of a place's name, such as " of matrix [0, 2]"."""
    return f" of matrix {[int(i) for i in batch_position]}" if len(batch_position) else ""


def owning_rows(starts: Array, count: int) -> Array:
    """The row of each of `count` blocks. Padding has the row after the last."""
    lengths = np.diff(starts, append=count, axis=-1)
    rows = np.broadcast_to(np.arange(starts.shape[-1]), starts.shape)
    return np.repeat(rows.ravel(), lengths.ravel()).reshape(*starts.shape[:-1], count)


@dataclass(frozen=True, eq=False, repr=False)
class SparseTensor:
    """A BSR or CSR matrix, or a batch of them. Make one with the functions of `wootz.sparse`.

    A matrix with fewer blocks than another of its batch has zeros at the end of its arrays.
    """

    layout: Literal["bsr", "csr"]
    shape: tuple[int, ...]
    _starts: Array
    _places: Array
    _blocks: Buffer  # [*batch, blocks, height, width], for CSR too
    _kind: TensorKind

    @property
    def dtype(self) -> DType:
        """The type of its elements."""
        return self._blocks.dtype

    @property
    def blocksize(self) -> tuple[int, int]:
        """The rows and columns of a block; (1, 1) for CSR."""
        return self._blocks.shape[-2], self._blocks.shape[-1]

    @property
    def nnz(self) -> int:
        """How many blocks or elements a matrix stores; in a batch, the most."""
        return self._blocks.shape[-3]

    def crow_indices(self) -> Any:
        """A copy, as int64."""
        return of_kind(Buffer.from_numpy(self._starts.astype(np.int64)), self._kind)

    def col_indices(self) -> Any:
        """A copy, as int64."""
        return of_kind(Buffer.from_numpy(self._places.astype(np.int64)), self._kind)

    def values(self) -> Any:
        """Not a copy: a write to it changes this tensor."""
        return of_kind(self._values(), self._kind)

    def to_dense(self) -> Any:
        """The dense tensor, of the kind that this one was made from."""
        matrices, rows, columns, blocks = self._entries()
        (*batch, height, width), (high, wide) = self.shape, self.blocksize
        dense = Buffer.zeros(self.shape, self.dtype)
        grid = bits_of(dense).reshape(math.prod(batch), height // high, high, width // wide, wide)
        grid[matrices, rows, :, columns, :] = blocks
        return of_kind(dense, self._kind)

    def to_torch(self, layout: Any = None) -> Any:
        """A torch tensor in this layout, which shares the values, or in `torch.sparse_coo`."""
        import torch

        own = torch.sparse_bsr if self.layout == "bsr" else torch.sparse_csr
        if layout == torch.sparse_coo:
            matrices, rows, columns, bits = self._elements()
            batch = np.unravel_index(matrices, self.shape[:-2]) if self.shape[:-2] else ()
            indices = torch.from_numpy(np.stack([*batch, rows, columns]).astype(np.int64))
            values = of_kind(from_bits(bits, self.dtype), TensorKind.torch)
            coo = torch.sparse_coo_tensor(indices, values, self.shape, check_invariants=False)
            return coo.coalesce()
        if layout not in (None, own):
            raise WootzValueError(f"the layout must be {own} or torch.sparse_coo, got {layout}")
        for short in np.argwhere(self._starts[..., -1] != self.nnz)[:1]:
            raise WootzValueError(
                f"{own} needs as many entries in each matrix, but there are "
                f"{self._starts[(*short, -1)]}{in_matrix(short)} and {self.nnz} in another; "
                "use to_torch(torch.sparse_coo)"
            )
        ours = replace(self, _kind=TensorKind.torch)
        arrays = ours.crow_indices(), ours.col_indices(), ours.values()
        return torch.sparse_compressed_tensor(
            *arrays, self.shape, layout=own, check_invariants=False
        )

    def __repr__(self) -> str:
        blocks = f", blocksize={self.blocksize}" if self.layout == "bsr" else ""
        return (
            f"SparseTensor({self.layout}, {self.dtype.name}, shape={self.shape}{blocks}, "
            f"nnz={self.nnz})"
        )

    def _values(self) -> Buffer:
        if self.layout == "bsr":
            return self._blocks
        return self._blocks.view(self.dtype, self._places.shape)

    @functools.cached_property
    def _rows(self) -> Array:
        return index_array(owning_rows(self._starts, self.nnz))

    def _entries(self) -> Entries:
        """The stored blocks, in order."""
        flat = math.prod(self.shape[:-2]), self.nnz
        rows = self._rows.reshape(flat)
        is_stored = rows < self._starts.shape[-1] - 1
        return Entries(
            np.nonzero(is_stored)[0],
            rows[is_stored].astype(np.int64),
            self._places.reshape(flat)[is_stored].astype(np.int64),
            bits_of(self._blocks).reshape(*flat, *self.blocksize)[is_stored],
        )

    def _elements(self) -> Entries:
        """The elements of the stored blocks, zeros too."""
        matrices, rows, columns, bits = self._entries()
        high, wide = self.blocksize
        positions = (
            matrices[:, None, None],
            rows[:, None, None] * high + np.arange(high)[:, None],
            columns[:, None, None] * wide + np.arange(wide),
        )
        return Entries(*(np.broadcast_to(each, bits.shape).ravel() for each in (*positions, bits)))

    def _call(self, operator: str, *args: Any, with_rows: bool = False) -> Buffer:
        """Runs an operator that takes the arrays first. It is not compiled for one `nnz` alone."""
        arrays = [self._starts, self._places, self._blocks] + ([self._rows] if with_rows else [])
        varying_axes = [-1] + [len(self.shape) - 2] * (len(arrays) - 1)
        return _core.call_sparse_operator(operator, (*arrays, *args), varying_axes)[0]

    def _with_blocks(self, blocks: Buffer) -> SparseTensor:
        """The same pattern with other values, whose batch it is broadcast to."""
        batch = blocks.shape[:-3]

        def spread(indices: Array) -> Array:
            return np.ascontiguousarray(np.broadcast_to(indices, (*batch, indices.shape[-1])))

        shape = batch + self.shape[-2:]
        starts, places = spread(self._starts), spread(self._places)
        return SparseTensor(self.layout, shape, starts, places, blocks, self._kind)


@dataclass(frozen=True, eq=False, repr=False)
class SemiStructuredTensor:
    """A matrix that stores two of each four elements along a row, or a batch of them.

    Make one with `to_semi_structured`.
    """

    shape: tuple[int, ...]
    _elements: Buffer
    _positions: Buffer
    _kind: TensorKind

    @property
    def dtype(self) -> DType:
        """The type of its elements."""
        return self._elements.dtype

    def to_dense(self) -> Any:
        """The dense tensor, of the kind that this one was made from."""
        return of_kind(self._call("expand", self.shape[-1]), self._kind)

    def __repr__(self) -> str:
        return f"SemiStructuredTensor({self.dtype.name}, shape={self.shape})"

    def _call(self, operator: str, *args: Any) -> Buffer:
        arrays = self._elements, self._positions, self.shape[-2]
        return _core.call_sparse_operator(operator, (*arrays, *args), [])[0]
