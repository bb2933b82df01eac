"""Finds out whether code outside PyTorch can reach a weight's memory.

A NumPy array or a DLPack capsule that was made from a tensor holds a reference to it, or to a
second tensor on its storage. So the memory is PyTorch's alone if every reference is accounted for.
"""

from __future__ import annotations

import gc
import mmap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wootz._backend.layouts import data_address

_storage_address: Callable[[Tensor], int] = torch._C._storage_address  # type: ignore[attr-defined]
_use_count: Callable[[Tensor], int] = Tensor._use_count  # type: ignore[attr-defined]


class Holders:
    """What holds memory at one moment. What is not certain counts as within others' reach."""

    def __init__(self, may_search: bool) -> None:
        """A search goes through all of Python's objects, so it waits until an answer needs it."""
        self._may_search = may_search

    def is_exported(self, weight: Tensor) -> bool:
        """Also true if a pending backward pass has saved the weight."""
        if _are_all_holders([weight]):
            return False
        sharers = self._tensors[_storage_address(weight)] if self._may_search else []
        return not _are_all_holders([weight, *sharers])

    def is_loaded_from_file(self, weight: Tensor) -> bool:
        """Whether it lies in a private mapping of a file that no Python object writes to."""
        address = data_address(weight)
        return (
            self._may_search
            and any(address in x for x in self._private_file_mappings)
            and not any(address in x for x in self._python_mappings)
        )

    @cached_property
    def _tensors(self) -> dict[int, list[Tensor]]:
        """By storage, those that Python's objects refer to. That leaves out the tensor behind a
        NumPy array, since the collector does not look into arrays.
        """
        objects = gc.get_objects()
        tensors = {id(x): x for x in _of_type(Tensor, objects)}
        by_storage = defaultdict(list)
        for key in set(tensors).intersection(map(id, gc.get_referents(*objects))):
            with suppress(RuntimeError):  # for a kind of tensor that has no storage
                by_storage[_storage_address(tensors[key])].append(tensors[key])
        return by_storage

    @cached_property
    def _python_mappings(self) -> list[range]:
        mappings = [x for x in _of_type(mmap.mmap, gc.get_objects()) if not x.closed]
        starts = [np.frombuffer(x, np.uint8).ctypes.data for x in mappings]
        return [range(start, start + len(x)) for start, x in zip(starts, mappings, strict=True)]

    @cached_property
    def _private_file_mappings(self) -> list[range]:
        ranges = []
        with suppress(OSError):
            for line in Path("/proc/self/maps").read_bytes().splitlines():
                addresses, permissions, _, _, inode, *_ = line.split()
                if permissions.endswith(b"p") and inode != b"0":
                    ranges.append(range(*(int(x, 16) for x in addresses.split(b"-"))))
        return ranges


def _of_type(kind: type, objects: list[Any]) -> Iterable[Any]:
    """`isinstance` would run the code of proxies and lazy modules."""
    return compress(objects, map(partial(type.__subclasscheck__, kind), map(type, objects)))


def _are_all_holders(sharers: Iterable[Tensor]) -> bool:
    """Whether only these tensors and their bases hold their storage, and only Python holds them."""
    tensors = {id(x): x for x in sharers}
    bases = [x._base for x in tensors.values() if x._base is not None]
    tensors |= {id(x): x for x in bases}
    views = Counter(map(id, bases))
    storage = next(iter(tensors.values())).untyped_storage()
    if torch._C._storage_Use_Count(storage._cdata) != len(tensors) + 1:  # The 1 is `storage`.
        return False
    return all(_other_references(x) == views[key] for key, x in tensors.items())


def _other_references(tensor: Tensor) -> int:
    """Those from C++, but for that of the node which accumulates the tensor's gradient."""
    count = _use_count(tensor) - 1
    if count == 0 or not (tensor.requires_grad and tensor.is_leaf) or tensor.is_inference():
        return count
    with torch.inference_mode(False):
        # Asking for the node makes it, so that its reference is there to subtract.
        _edge = torch.autograd.graph.get_gradient_edge(tensor)
    return _use_count(tensor) - 2
