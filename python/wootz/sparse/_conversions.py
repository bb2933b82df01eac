"""Between dense tensors, torch's sparse ones and Wootz's."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from wootz import _core
from wootz._core import Buffer, DType, TensorKind
from wootz._errors import Error, WootzIndexError, WootzTypeError, WootzValueError
from wootz.sparse._dense import (
    FLOATS,
    bits_of,
    is_nonzero,
    is_torch_sparse,
    kind_of,
    to_buffer,
)
from wootz.sparse._from_arrays import from_arrays, require_whole_blocks, to_blocksize
from wootz.sparse._tensors import (
    Entries,
    SemiStructuredTensor,
    SparseTensor,
    in_matrix,
    index_array,
)


def to_bsr(input: Any, blocksize: int | tuple[int, int] | None = None) -> SparseTensor:
    """Stores each block that holds a nonzero of a dense `input`, or an entry of a sparse one.

    Only a BSR or BSC input may leave out `blocksize`.
    """
    if blocksize is None:
        blocksize = _own_blocksize(input)
    if blocksize is None:
        raise WootzTypeError("to_bsr needs a blocksize, unless its input has blocks already")
    return _convert(input, "bsr", to_blocksize(blocksize))


def to_csr(input: Any) -> SparseTensor:
    """Stores each nonzero of a dense `input`, or each entry of a sparse one."""
    return _convert(input, "csr", (1, 1))


def to_semi_structured(input: Any) -> SemiStructuredTensor:
    """Compresses a matrix in which at most two of each four elements along a row are not zero.

    It prunes nothing: any other matrix is an error.
    """
    weight = to_buffer(input, "the input of to_semi_structured")
    if weight.dtype not in FLOATS:
        raise WootzTypeError(f"a 2:4 matrix holds floats, got {weight.dtype.name}")
    if weight.rank < 2 or weight.shape[-1] % 4:
        raise WootzValueError(
            f"a 2:4 matrix has rows of whole groups of 4, got shape {list(weight.shape)}"
        )
    nonzero = is_nonzero(bits_of(weight), weight.dtype).view(np.uint8)
    counts = nonzero[..., 0::4] + nonzero[..., 1::4] + nonzero[..., 2::4] + nonzero[..., 3::4]
    if counts.max(initial=0) > 2:
        *batch, row, group = at = np.unravel_index(np.argmax(counts > 2), counts.shape)
        raise WootzValueError(
            f"the matrix is not 2:4: row {row}{in_matrix(batch)} has {counts[at]} elements that "
            f"are not zero in columns {4 * group} to {4 * group + 3}, and may have 2"
        )
    elements, positions = _core.call_sparse_operator("compress", (weight,), [])
    return SemiStructuredTensor(weight.shape, elements, positions, kind_of(input))


def to_dense(input: Any) -> Any:
    """The dense tensor, of the kind that `input` was made from."""
    if isinstance(input, SemiStructuredTensor):
        return input.to_dense()
    return as_sparse(input, "the input of to_dense").to_dense()


def as_sparse(x: Any, name: str) -> SparseTensor:
    """`x` itself, or a torch sparse tensor in the nearest layout. `name` is for errors."""
    if isinstance(x, SparseTensor):
        return x
    if not is_torch_sparse(x):
        raise WootzTypeError(
            f"{name} must be a BSR, CSR or COO tensor, got "
            + ("a dense one" if hasattr(x, "__dlpack__") else type(x).__name__)
        )
    return to_csr(x) if _own_blocksize(x) is None else to_bsr(x)


def _own_blocksize(x: Any) -> tuple[int, int] | None:
    if isinstance(x, SparseTensor):
        return x.blocksize if x.layout == "bsr" else None
    if is_torch_sparse(x) and _layout_of(x) in ("bsr", "bsc"):
        return to_blocksize(x.detach().values().shape[-2:])
    return None


def _layout_of(tensor: Any) -> str:
    return str(tensor.layout).removeprefix("torch.sparse_")


@dataclass(frozen=True)
class _Target:
    """A sparse tensor in the making."""

    layout: Literal["bsr", "csr"]
    blocksize: tuple[int, int]
    shape: tuple[int, ...]
    dtype: DType
    kind: TensorKind

    def __post_init__(self) -> None:
        require_whole_blocks(self.shape, self.blocksize)

    def from_dense(self, dense: Buffer) -> SparseTensor:
        (*batch, height, width), (high, wide) = self.shape, self.blocksize
        grid = bits_of(dense).reshape(math.prod(batch), height // high, high, width // wide, wide)
        matrices, rows, columns = np.nonzero(is_nonzero(grid, self.dtype).any(axis=(2, 4)))
        return self._from_blocks(Entries(matrices, rows, columns, grid[matrices, rows, :, columns]))

    def from_elements(self, elements: Entries) -> SparseTensor:
        """They are distinct, and in any order."""
        (rows, down), (columns, across) = map(np.divmod, elements[1:3], self.blocksize)
        keys = np.stack([elements.matrices, rows, columns])
        order = np.lexsort(keys[::-1])
        keys = keys[:, order]
        opens_block = np.diff(keys, prepend=-1).any(axis=0)
        bits = np.zeros((np.count_nonzero(opens_block), *self.blocksize), elements.bits.dtype)
        bits[np.cumsum(opens_block) - 1, down[order], across[order]] = elements.bits[order]
        matrices, rows, columns = keys[:, opens_block]
        return self._from_blocks(Entries(matrices, rows, columns, bits))

    def _from_blocks(self, blocks: Entries) -> SparseTensor:
        """They are in order."""
        batch, lines = self.shape[:-2], self.shape[-2] // self.blocksize[0]
        count = math.prod(batch)
        lengths = np.bincount(
            blocks.matrices * (lines + 1) + blocks.rows + 1, minlength=count * (lines + 1)
        )
        starts = lengths.reshape(count, lines + 1).cumsum(axis=1)
        nnz = int(starts.max(initial=0))
        is_stored = np.arange(nnz) < starts[:, -1:]
        places = np.zeros((count, nnz), np.int64)
        places[is_stored] = blocks.columns
        values = Buffer.zeros((*batch, nnz, *self.blocksize), self.dtype)
        bits_of(values).reshape(count, nnz, *self.blocksize)[is_stored] = blocks.bits
        starts, places = starts.reshape(*batch, lines + 1), places.reshape(*batch, nnz)
        return SparseTensor(
            self.layout, self.shape, index_array(starts), index_array(places), values, self.kind
        )


def _convert(x: Any, layout: Literal["bsr", "csr"], blocksize: tuple[int, int]) -> SparseTensor:
    if is_torch_sparse(x):
        x = x.detach()
        if x.dense_dim() > 0:
            raise WootzValueError(f"a sparse tensor may have no dense axes, got {x.dense_dim()}")
        require_whole_blocks(x.shape, blocksize)
        if _layout_of(x) in ("bsr", "csr"):
            x = _from_compressed(x)
        else:
            elements, dtype = _coo_elements(x) if _layout_of(x) == "coo" else _csc_elements(x)
            target = _Target(layout, blocksize, tuple(x.shape), dtype, TensorKind.torch)
            return target.from_elements(elements)
    if not isinstance(x, SparseTensor):
        dense = to_buffer(x, f"the input of to_{layout}")
        return _Target(layout, blocksize, dense.shape, dense.dtype, kind_of(x)).from_dense(dense)
    if (x.layout, x.blocksize) == (layout, blocksize):
        return x
    return _Target(layout, blocksize, x.shape, x.dtype, x._kind).from_elements(x._elements())


def _from_compressed(tensor: Any) -> SparseTensor:
    arrays = tensor.crow_indices(), tensor.col_indices(), tensor.values()
    return from_arrays("bsr" if _layout_of(tensor) == "bsr" else "csr", *arrays, tensor.shape)


def _csc_elements(tensor: Any) -> tuple[Entries, DType]:
    try:
        transposed = _from_compressed(tensor.transpose(-2, -1))
    except Error as error:
        raise type(error)(f"in the transpose of a {tensor.layout} tensor, {error}") from None
    matrices, columns, rows, bits = transposed._elements()
    return Entries(matrices, rows, columns, bits), transposed.dtype


def _coo_elements(tensor: Any) -> tuple[Entries, DType]:
    # PyTorch checks no indices unless it is asked to.
    given = to_buffer(tensor._indices(), "the indices").to_numpy().T
    for entry, axis in np.argwhere((given < 0) | (given >= tensor.shape))[:1]:
        raise WootzIndexError(
            f"entry {entry} of a COO tensor, in row {given[entry, -2]} and column "
            f"{given[entry, -1]}{in_matrix(given[entry, :-2])}, is out of range along axis {axis} "
            f"of size {tensor.shape[axis]}"
        )
    tensor = tensor.coalesce()
    *batch, rows, columns = tensor.indices().numpy()
    matrices = np.ravel_multi_index(batch, tensor.shape[:-2]) if batch else np.zeros_like(rows)
    values = to_buffer(tensor.values(), "the values")
    return Entries(np.asarray(matrices), rows, columns, bits_of(values)), values.dtype
