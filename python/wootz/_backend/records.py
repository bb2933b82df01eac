"""How the JSON of a `.pt2` file records literals, sizes and the types of tensors."""

from __future__ import annotations

import json
import math
from functools import lru_cache
from typing import Any

import sympy
import torch

from wootz._errors import WootzNotImplementedError

Json = dict[str, Any]

_DTYPES = {
    torch.uint8: 1,
    torch.int8: 2,
    torch.int16: 3,
    torch.int32: 4,
    torch.int64: 5,
    torch.float16: 6,
    torch.float32: 7,
    torch.float64: 8,
    torch.complex64: 10,
    torch.complex128: 11,
    torch.bool: 12,
    torch.bfloat16: 13,
    torch.uint16: 28,
    torch.float8_e4m3fn: 29,
    torch.float8_e5m2: 30,
    torch.float8_e4m3fnuz: 31,
    torch.float8_e5m2fnuz: 32,
    torch.float8_e8m0fnu: 33,
    torch.uint32: 34,
    torch.uint64: 35,
}
_MEMORY_FORMATS = {
    torch.contiguous_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
    torch.preserve_format: 4,
}
_STRIDED = 7
NONE: Json = {"as_none": True}


def _float(value: float) -> float | str:
    return value if math.isfinite(value) else json.dumps(value)


def size_of(size: int | torch.SymInt) -> Json:
    if isinstance(size, int) or size.node.expr.is_Integer:
        return {"as_int": size if isinstance(size, int) else int(size.node.expr)}
    hint = None if size.node.hint is None else {"as_int": int(size.node.hint)}
    return {"as_expr": {"expr_str": _constructor_form(size.node.expr), "hint": hint}}


_constructor_form = lru_cache(maxsize=1024)(sympy.srepr)


def _dtype_number(dtype: torch.dtype) -> int:
    if dtype not in _DTYPES:
        raise WootzNotImplementedError(f"Wootz does not compute in {dtype}")
    return _DTYPES[dtype]


def number_dtype(value: object) -> torch.dtype:
    if isinstance(value, bool | torch.SymBool):
        return torch.bool
    if isinstance(value, int | torch.SymInt):
        return torch.int64
    if isinstance(value, float | torch.SymFloat):
        return torch.float64
    raise WootzNotImplementedError(f"it takes or gives a {type(value).__name__}")


def tensor_meta(tensor: torch.Tensor) -> Json:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise WootzNotImplementedError("a tensor is not dense")
    if tensor.device.type not in ("cpu", "cuda"):
        raise WootzNotImplementedError(f"a tensor is on {tensor.device.type}")
    return {
        "dtype": _dtype_number(tensor.dtype),
        "layout": _STRIDED,
        "sizes": [size_of(size) for size in tensor.shape],
        "strides": [size_of(stride) for stride in tensor.stride()],
        "storage_offset": size_of(tensor.storage_offset()),
    }


def dense_meta(dtype: torch.dtype, sizes: list[Json]) -> Json:
    return {
        "dtype": _DTYPES[dtype],
        "layout": _STRIDED,
        "sizes": sizes,
        "strides": [size_of(1)] * len(sizes),
        "storage_offset": size_of(0),
    }


def literal(value: object) -> Json:
    """An argument that is neither a node nor a list."""
    if isinstance(value, bool):
        return {"as_bool": value}
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        return {"as_int": value}
    if isinstance(value, float):
        return {"as_float": _float(value)}
    if isinstance(value, complex):
        return {"as_complex": {"real": _float(value.real), "imag": _float(value.imag)}}
    if isinstance(value, str):
        return {"as_string": value}
    if isinstance(value, torch.dtype):
        return {"as_scalar_type": _dtype_number(value)}
    if isinstance(value, torch.memory_format):
        return {"as_memory_format": _MEMORY_FORMATS[value]}
    if value is None or isinstance(value, torch.device | torch.layout):
        return NONE  # What they ask for shows in the result's own description.
    raise WootzNotImplementedError(f"it takes a {type(value).__name__}")
