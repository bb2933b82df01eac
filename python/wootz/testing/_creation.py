"""`wootz.testing.make_tensor`."""

from __future__ import annotations

import math
import numbers
import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wootz._core import Buffer, Device, DType
from wootz._dtypes import numpy_has
from wootz._errors import WootzTypeError, WootzValueError


def make_tensor(
    *shape: int | Sequence[int],
    dtype: Any,
    device: Any = None,
    low: float | None = None,
    high: float | None = None,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
) -> Any:
    """Uniform random values in [low, high), by default [-9, 9) for floats and [-9, 10) otherwise.

    The result is of the dtype's kind: a Buffer, a NumPy array or a torch tensor. The values come
    from the CPU's generator, which `wootz.manual_seed` sets. Bounds are clamped to the dtype.
    `noncontiguous` leaves a gap after each element. `exclude_zero` replaces 0 with 1 in integers
    and with the least normal number in floats.
    """
    first = shape[0] if len(shape) == 1 else None
    sizes = tuple(first if isinstance(first, Sequence) else shape)
    if not all(isinstance(size, numbers.Integral) and int(size) >= 0 for size in sizes):
        raise WootzValueError(f"the sizes must be integers that are not negative, got {sizes}")
    torch = sys.modules.get("torch")
    is_torch = torch is not None and isinstance(dtype, torch.dtype)
    name = _name_of(dtype, is_torch)
    dims = [int(size) for size in np.ravel(sizes)]
    has_gaps = noncontiguous and math.prod(dims) > 1
    if has_gaps:
        dims[-1] *= 2
    values = _random_values(dims, name, low, high, exclude_zero)

    tensor: Any = values
    if isinstance(dtype, DType):
        tensor = Buffer.from_numpy(values).astype(dtype).to(device or "cpu")
    elif torch is not None and is_torch:
        tensor = torch.from_numpy(values).to(device or "cpu", dtype)
    elif (
        device is not None
        and not (device if isinstance(device, Device) else Device(device)).is_host
    ):
        raise WootzValueError(f"a NumPy array cannot be on {device}; pass a wootz.DType")
    return tensor[..., ::2] if has_gaps else tensor


def _name_of(dtype: Any, is_torch: bool) -> str:
    try:
        name = str(dtype).removeprefix("torch.") if is_torch else getattr(dtype, "name", None)
        name = name or np.dtype(dtype).name
    except TypeError:
        name = None
    if name not in DType.__members__ or dtype is None or name == "float8_e8m0fnu":
        raise WootzTypeError(f"make_tensor does not support the dtype {dtype!r}")
    return str(name)


def _random_values(
    shape: Sequence[int], dtype: str, low: float | None, high: float | None, exclude_zero: bool
) -> NDArray[Any]:
    """In `dtype` if NumPy has it, and else in float64, each a value that `dtype` holds."""
    if any(isinstance(bound, float) and math.isnan(bound) for bound in (low, high)):
        raise WootzValueError("low and high must not be NaN")
    generator = np.random.default_rng(Buffer.rand([4], DType.float64).to_numpy().view(np.uint64))
    if "complex" in dtype:
        part = "float32" if dtype == "complex64" else "float64"
        parts = _random_values([*shape, 2], part, low, high, exclude_zero)
        return parts.view(dtype).reshape(shape)
    if "float" in dtype:
        return _random_floats(generator, shape, dtype, low, high, exclude_zero)

    least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    start = math.ceil(min(max(-9 if low is None else low, least), most + 1))
    stop = math.ceil(max(min(10 if high is None else high, most + 1), least))
    if start >= stop:
        raise WootzValueError(f"no {dtype} lies between low={low} and high={high}")
    values = np.asarray(generator.integers(start, stop, shape, np.dtype(dtype).type))
    return np.where(values == 0, np.ones_like(values), values) if exclude_zero else values


def _random_floats(
    generator: np.random.Generator,
    shape: Sequence[int],
    dtype: str,
    low: float | None,
    high: float | None,
    exclude_zero: bool,
) -> NDArray[Any]:
    if numpy_has(dtype):
        held = None
        largest, least_normal = float(np.finfo(dtype).max), float(np.finfo(dtype).tiny)
    else:
        held, least_normal = _values_of_narrow_float(DType[dtype])
        largest = float(held[-1])
    start = max(-9 if low is None else low, -largest)
    stop = min(9 if high is None else high, math.nextafter(largest, math.inf), sys.float_info.max)
    share = np.asarray(generator.random(shape))
    values = np.asarray(start * (1 - share) + stop * share)
    if held is None:
        # Rounding may carry a value over a bound.
        number = np.dtype(dtype).type
        first, last = number(min(start, largest)), number(max(stop, -largest))
        first = first if float(first) >= start else np.nextafter(first, number(largest))
        last = last if float(last) < stop else np.nextafter(last, number(-largest))
        is_empty = not start <= float(first) <= float(last) < stop
        values = np.asarray(np.clip(values, first, last)).astype(dtype)
    else:
        held = held[(start <= held) & (held < stop)]
        is_empty = held.size == 0
        if not is_empty:
            values = np.asarray(held[np.maximum(np.searchsorted(held, values, "right") - 1, 0)])
    if is_empty:
        raise WootzValueError(f"no {dtype} lies between low={low} and high={high}")
    return (
        np.where(values == 0, np.full_like(values, least_normal), values)
        if exclude_zero
        else values
    )


def _values_of_narrow_float(dtype: DType) -> tuple[NDArray[Any], float]:
    """All its finite values in order, and the least normal one."""
    codes = np.arange(1 << 16, dtype=np.uint16)
    decoded = Buffer.from_numpy(codes).view(dtype).astype(DType.float64).to_numpy()
    values = np.unique(decoded[np.isfinite(decoded)])
    mantissa_bits = re.search(r"e\d+m(\d)", dtype.name)
    subnormals = (1 << (int(mantissa_bits[1]) if mantissa_bits else 7)) - 1
    return values, float(values[values > 0][subnormals])
