"""`wootz.testing.assert_close`."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wootz._core import Buffer, DType
from wootz._dtypes import numpy_has
from wootz._errors import WootzTypeError, WootzValueError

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
        values = (host if numpy_has(dtype) else host.float()).numpy()
        return _Operand(values, dtype, _device_name(value.device), value.stride())
    if isinstance(value, Buffer):
        dtype = value.dtype.name
        values = (value if numpy_has(dtype) else value.to("cpu").astype(DType.float32)).to_numpy()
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
