"""Dense tensors on their way in and out, and their elements as bits that NumPy can move."""

from __future__ import annotations

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wootz._core import Buffer, DType, TensorKind
from wootz._errors import WootzNotImplementedError, WootzTypeError

Array: TypeAlias = NDArray[Any]

FLOATS = (DType.float16, DType.bfloat16, DType.float32, DType.float64)
_BITS = {1: DType.uint8, 2: DType.uint16, 4: DType.uint32, 8: DType.uint64}


def kind_of(x: object) -> TensorKind:
    torch = sys.modules.get("torch")  # whoever holds a tensor has imported it
    if torch and isinstance(x, torch.Tensor):
        return TensorKind.torch
    return TensorKind.numpy if isinstance(x, np.ndarray | list | tuple) else TensorKind.buffer


def is_torch_sparse(x: Any) -> bool:
    return kind_of(x) is TensorKind.torch and str(x.layout).startswith("torch.sparse")


def to_buffer(x: Any, name: str) -> Buffer:
    """Shares the memory of `x` where it can. `name` is for errors."""
    if is_torch_sparse(x) or not (hasattr(x, "__dlpack__") or isinstance(x, list | tuple)):
        got = x.layout if is_torch_sparse(x) else type(x).__name__
        raise WootzTypeError(f"{name} must be a dense tensor, got {got}")
    if isinstance(x, list | tuple):
        try:
            x = np.array(x)
        except ValueError as error:
            raise WootzTypeError(f"{name} is not a tensor: {error}") from None
    elif kind_of(x) is TensorKind.torch:
        x = x.detach()
    buffer = x if isinstance(x, Buffer) else Buffer.from_dlpack(x)
    if not buffer.is_host:
        raise WootzNotImplementedError(
            f"{name} is on {buffer.device}, but wootz.sparse runs only on the CPU"
        )
    if buffer.dtype not in (*FLOATS, DType.bool) and not is_integer(buffer.dtype):
        raise WootzTypeError(f"{name} is {buffer.dtype.name}, which wootz.sparse does not take")
    return buffer


def is_integer(dtype: DType) -> bool:
    return "int" in dtype.name


def bits_of(buffer: Buffer) -> Array:
    """A view, unless the Buffer is read-only."""
    return buffer.view(_BITS[buffer.element_size]).to_numpy()


def from_bits(bits: Array, dtype: DType) -> Buffer:
    return Buffer.from_numpy(np.ascontiguousarray(bits)).view(dtype, bits.shape)


def is_nonzero(bits: Array, dtype: DType) -> Array:
    """A negative zero is a zero, and NaN is not."""
    return np.not_equal(bits << 1 if dtype in FLOATS else bits, 0)
