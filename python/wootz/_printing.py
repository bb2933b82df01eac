"""`str` and `repr` of a Buffer, under NumPy's print options."""

import sys

import numpy as np

from wootz._core import Buffer, DType
from wootz._dtypes import numpy_has
from wootz._errors import Error

_PREFIX = "Buffer("


def buffer_str(buffer: Buffer) -> str:
    return _describe(buffer, _values(buffer, separator=" "))


def buffer_repr(buffer: Buffer) -> str:
    try:
        values = _values(buffer, separator=", ")
    except Error as error:  # a traceback or a debugger must be able to show any object
        values = f"<{error}>"
    return _describe(buffer, values)


def _describe(buffer: Buffer, values: str) -> str:
    pinned = ", pinned=True" if buffer.pinned else ""
    facts = f"dtype={buffer.dtype.name}, shape={buffer.shape}, device={buffer.device}{pinned}"
    return f"{_PREFIX}{values}, {facts})"


def _values(buffer: Buffer, separator: str) -> str:
    options = np.get_printoptions()
    abbreviated = buffer.num_elements > options["threshold"]
    # Only what is shown is fetched, and one position more, so that NumPy sees a gap to mark.
    shown = buffer._edges(options["edgeitems"] + 1 if abbreviated else 0)
    if not numpy_has(shown.dtype.name):
        shown = shown.astype(DType.float32)
    return np.array2string(
        shown.to_numpy(),
        separator=separator,
        prefix=_PREFIX,
        threshold=0 if abbreviated else sys.maxsize,
    )
