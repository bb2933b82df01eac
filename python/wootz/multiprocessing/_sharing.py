"""How multiprocessing's pickler sends a shared Buffer: as a descriptor and a view.

Other picklers, such as RPC's, may write to a file or another machine, so they store the values.
"""

from __future__ import annotations

import os
import weakref
from multiprocessing import reduction
from typing import Any

from wootz import _core
from wootz._core import Buffer
from wootz._errors import WootzOSError


class _Segment:
    """Stands for a storage in a pickle. Its views name one instance, so it is sent once."""

    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer

    def __reduce__(self) -> tuple[Any, ...]:
        segment_id, descriptor, _ = _core.locate_shared(self._buffer)
        handle = reduction.DupFd(descriptor)
        return _attach, (segment_id, handle, self._buffer.is_read_only, os.getpid())


# A pickler's memo keeps these alive for as long as it works.
_in_pickles: weakref.WeakValueDictionary[int, _Segment] = weakref.WeakValueDictionary()


def reduce_buffer(buffer: Buffer) -> Any:
    if not buffer.is_shared:
        return buffer.__reduce_ex__(2)
    segment_id, _, bit_offset = _core.locate_shared(buffer)
    segment = _in_pickles.setdefault(segment_id, _Segment(buffer))
    return _view, (segment, bit_offset, buffer.dtype, buffer.shape, buffer.strides)


def _view(*arguments: Any) -> Buffer:
    return _core.view_of_storage(*arguments)


def _attach(segment_id: int, handle: Any, read_only: bool, sender: int) -> Buffer:
    try:
        descriptor = handle.detach()  # even of a known segment, since the sender holds it till then
    except (OSError, EOFError, RuntimeError) as error:
        if (known := _core.find_shared(segment_id)) is not None:
            return known
        raise WootzOSError(
            f"cannot receive a shared Buffer from process {sender}, which must live until then; "
            f"and this process needs a free descriptor ({error!r})"
        ) from error
    try:
        return _core.open_shared(descriptor, read_only)
    finally:
        os.close(descriptor)
