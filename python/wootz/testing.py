"""Helpers for tests, for Buffers, NumPy arrays and torch tensors. Nothing here imports torch."""

from __future__ import annotations

import math
import numbers
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wootz._core import Buffer, Device, DType
from wootz._errors import WootzTypeError, WootzValueError
from wootz._file_check import FileCheck

__all__ = ["FileCheck", "assert_close", "make_tensor"]

# (rtol, atol), as in torch.testing. Other dtypes must be equal.
_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "complex64": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex128": (1e-7, 1e-7),
}


@dataclass(frozen=True)
class _Operand:
    values: NDArray[Any]
    """In a dtype that holds them exactly."""
    dtype: str
    device: str = "cpu"
    strides: tuple[int, ...] = ()
    is_number: bool = False


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raises AssertionError unless |actual - expected| <= atol + rtol * |expected| everywhere.

    Each side is a Buffer, an array, a tensor or a number, or a sequence or mapping of such; kinds
    may be mixed. Nothing broadcasts. Without `rtol` and `atol`, they follow from the dtypes. `msg`
    replaces the report, or is a function that rewrites it.
    """
    if (rtol is None) != (atol is None):
        raise WootzValueError("give both rtol and atol, or neither")
    if not ((rtol or 0) >= 0 and (atol or 0) >= 0):
        raise WootzValueError(f"tolerances must not be negative, got rtol={rtol} and atol={atol}")
    given = None if rtol is None or atol is None else (rtol, atol)

    def difference_of_tensors(a: _Operand, b: _Operand) -> str | None:
        has_attributes = not (a.is_number or b.is_number)
        for name, checked, ours, theirs in [
            ("shapes", True, a.values.shape, b.values.shape),
            ("dtypes", check_dtype and has_attributes, a.dtype, b.dtype),
            ("devices", check_device and has_attributes, a.device, b.device),
            ("strides", check_stride and has_attributes, a.strides, b.strides),
        ]:
            if checked and ours != theirs:
                return f"the {name} differ: got {ours}, expected {theirs}"
        loosest = max(_TOLERANCES.get(x.dtype, (0, 0)) for x in (a, b))
        return _difference_of_values(a.values, b.values, *(given or loosest), equal_nan)

    report = _first_difference(actual, expected, "", difference_of_tensors)
    if report is not None:
        raise AssertionError(
            report if msg is None else msg if isinstance(msg, str) else msg(report)
        )


def _first_difference(
    actual: Any, expected: Any, path: str, compare: Callable[[_Operand, _Operand], str | None]
) -> str | None:
    keys: Any = ()
    report = None
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        keys = expected.keys()
        if actual.keys() != keys:
            report = f"the keys differ: got {list(actual)}, expected {list(expected)}"
    elif _is_sequence(actual) and _is_sequence(expected):
        keys = range(len(expected))
        if len(actual) != len(expected):
            report = f"the lengths differ: got {len(actual)}, expected {len(expected)}"
    elif actual is None or expected is None:
        if actual is not expected:
            report = f"got {type(actual).__name__}, expected {type(expected).__name__}"
    else:
        report = compare(_operand(actual, path), _operand(expected, path))
    if report is not None:
        return f"in {path}: {report}" if path else report
    reports = (_first_difference(actual[k], expected[k], f"{path}[{k!r}]", compare) for k in keys)
    return next(filter(None, reports), None)


def _is_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _operand(value: Any, path: str) -> _Operand:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        dtype = str(value.dtype).removeprefix("torch.")
        host = value.detach().cpu().resolve_conj().resolve_neg()
        values = (host if _numpy_has(dtype) else host.float()).numpy()
        return _Operand(values, dtype, _device_name(value.device), value.stride())
    if isinstance(value, Buffer):
        dtype = value.dtype.name
        values = (value if _numpy_has(dtype) else value.to("cpu").astype(DType.float32)).to_numpy()
        device = _device_name(f"{value.device.kind}:{value.device.index}")
        return _Operand(values, dtype, device, value.strides)
    if isinstance(value, np.ndarray | np.generic | numbers.Number):
        values = np.asarray(value)
        if values.dtype.kind in "biufc":
            strides = tuple(stride // values.itemsize for stride in values.strides)
            is_number = not isinstance(value, np.ndarray | np.generic)
            return _Operand(values, values.dtype.name, "cpu", strides, is_number)
    raise WootzTypeError(
        f"assert_close cannot compare this {type(value).__name__}{f' in {path}' if path else ''} "
        "with its counterpart; it takes Buffers, arrays, tensors and numbers, nested alike"
    )


def _device_name(device: object) -> str:
    return "cpu" if str(device) == "cpu:0" else str(device)


def _numpy_has(dtype: str) -> bool:
    return re.fullmatch(r"bool|u?int\d+|float(16|32|64)|complex(64|128)", dtype) is not None


def _difference_of_values(
    actual: NDArray[Any], expected: NDArray[Any], rtol: float, atol: float, equal_nan: bool
) -> str | None:
    shape = actual.shape
    actual, expected = actual.reshape(-1), expected.reshape(-1)
    is_integral = actual.dtype.kind in "biu" and expected.dtype.kind in "biu"
    # Python's integers, since no dtype holds the difference of every two 64-bit ones.
    wide = object if is_integral else np.result_type(actual, expected, np.float64)
    if is_integral and actual.dtype == expected.dtype and np.array_equal(actual, expected):
        return None
    ours, theirs = actual.astype(wide), expected.astype(wide)
    with np.errstate(all="ignore"):
        error = np.abs(ours - theirs).astype(np.float64)
        size = np.abs(theirs).astype(np.float64)
        close = (ours == theirs) | (np.isfinite(error) & (error <= atol + rtol * size))
        if equal_nan and not is_integral:
            close |= np.isnan(ours) & np.isnan(theirs)
        if close.all():
            return None
        relative = error / size

    def worst(kind: str, errors: NDArray[Any], allowed: float) -> str:
        at = int(np.argmax(np.where(close, -1, errors)))  # NaN counts as the largest
        index = tuple(int(i) for i in np.unravel_index(at, shape))
        return (
            f"\n  greatest {kind} difference: {errors[at]:.3g} at index {index} "
            f"(up to {allowed:g} allowed): got {actual[at]!s}, expected {expected[at]!s}"
        )

    count = int(np.count_nonzero(~close))
    return (
        f"{count} of {close.size} elements ({count / close.size:.1%}) are not close"
        + worst("absolute", error, atol)
        + worst("relative", relative, rtol)
    )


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
    has_gaps = noncontiguous and math.prod(map(int, np.ravel(sizes))) > 1
    dims = [int(size) for size in np.ravel(sizes)]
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
    if name not in DType.__members__ or dtype is None or name in ("float8_e8m0fnu",):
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
    if _numpy_has(dtype):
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
