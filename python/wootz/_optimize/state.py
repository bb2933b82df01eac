"""What a module's forward pass may read besides its arguments, and so what a trace rests on.

That is the attributes of its submodules, what those hold, and the globals, class attributes and
closures that the user's own classes name. The values of tensors are left to `_backend/freezing`.
"""

from __future__ import annotations

import gc
import logging
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cache
from operator import attrgetter
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn, strided

from wootz import _core
from wootz._optimize.stand_ins import StandIn
from wootz._optimize.trees import are_identical

# Past these, a thing counts by its identity: it is a vocabulary, or a trainer that was attached.
_DEEPEST = 4
_LONGEST = 1000
_BY_VALUE = (type(None), bool, int, float, str, bytes)
_TABLES = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")
# Only `generate` reads its settings, and PyTorch's own attributes concern other things.
_UNREAD = {"generation_config", *vars(nn.Module())} - {"training", *_TABLES}
_LIBRARY_FOLDERS = tuple(sysconfig.get_path(x) for x in ("stdlib", "purelib", "platlib"))

_form = attrgetter("dtype", "shape")


class State:
    """A module as it was at one moment."""

    def __init__(self, module: nn.Module) -> None:
        self.tensors: list[Tensor] = []
        self._dense: list[Tensor] = []
        self._arrays: list[np.ndarray[Any, Any]] = []
        self._containers: list[Any] = []
        self._tables: list[Mapping[str, Any]] = []
        self._names: list[str] = []
        self._seen: dict[int, object] = {}
        self._description: dict[str, object] = {}
        self._visit(module, "", 0)
        self._contents = gc.get_referents(*self._containers)
        self._named = self._read_names()
        self._forms = self._read_forms()
        self._copies = [
            x.copy() if isinstance(x, dict | list | set) else None for x in self._containers
        ]

    def is_current(self) -> bool:
        """It is quick, but also false where a value only gave way to an equal one."""
        return (
            _core.have_referents(self._containers, self._contents)
            and are_identical(self._read_names(), self._named)
            and self._read_forms() == self._forms
        )

    def difference(self, other: State) -> str | None:
        """The path of something that differs."""
        ours, theirs = self._description, other._description
        if ours == theirs:
            return None
        return next(x for x in ours | theirs if ours.get(x, self) != theirs.get(x, self))

    def has_tensors_of(self, other: State) -> bool:
        return are_identical(self.tensors, other.tensors) and self._forms == other._forms

    def restore(self) -> None:
        """Undoes what a trace did to the module, which may have left fake tensors there."""
        for container, copy in zip(self._containers, self._copies, strict=True):
            if copy is not None and not are_identical(_items(container), _items(copy)):
                container.clear()
                (container.extend if isinstance(copy, list) else container.update)(copy)

    def _read_names(self) -> list[object]:
        return [table.get(name) for table, name in zip(self._tables, self._names, strict=True)]

    def _read_forms(self) -> list[object]:
        forms = [*map(_form, self.tensors), *map(Tensor.stride, self._dense)]
        return forms + [x.tobytes() for x in self._arrays]

    def _visit(self, x: Any, path: str, depth: int) -> None:
        if isinstance(x, _BY_VALUE):
            self._description[path] = repr(x) if isinstance(x, float) else (type(x), x)
            return
        is_new = id(x) not in self._seen
        self._seen[id(x)] = x
        items = self._watch(x, depth) if is_new else None
        if items is None:
            self._description[path] = id(x)
            return
        self._description[path] = type(x)
        for name, item in items:
            inner = depth if isinstance(x, nn.Module) and isinstance(item, nn.Module) else depth + 1
            self._visit(item, f"{path}.{name}".lstrip("."), inner)

    def _watch(self, x: Any, depth: int) -> list[tuple[object, Any]] | None:
        """The parts of `x`, or None if it counts by its identity."""
        if isinstance(x, Tensor):
            if nn.parameter.is_lazy(x):
                return None
            self.tensors.append(x)
            if x.layout is strided:
                self._dense.append(x)
        elif depth > _DEEPEST or isinstance(x, ModuleType | logging.Logger):
            pass
        elif isinstance(x, np.ndarray):
            if x.size <= _LONGEST:
                self._arrays.append(x)
        elif isinstance(x, nn.Module):
            return [*self._of_module(x), ("__class__", type(x))]
        elif isinstance(x, dict | list | tuple | set):
            if len(x) <= _LONGEST:
                self._containers.append(x)
                return list(x.items() if isinstance(x, dict) else enumerate(x))
        elif isinstance(x, MethodType):
            return [("__func__", x.__func__), ("__self__", x.__self__)]
        elif isinstance(x, staticmethod | classmethod | property):
            return [("function", x.fget if isinstance(x, property) else x.__func__)]
        elif isinstance(x, type | FunctionType):
            return [("id", id(x)), *self._of_code(x)] if _is_users(x.__module__) else None
        elif type(getattr(x, "__dict__", None)) is dict and _may_hold_settings(x):
            self._containers.append(vars(x))
            return [*vars(x).items(), ("__class__", type(x))]
        return None

    def _of_module(self, module: nn.Module) -> Iterator[tuple[object, Any]]:
        self._containers.append(vars(module))
        for name, value in vars(module).items():
            if name in _TABLES:
                self._containers.append(value)
                yield from value.items()
            elif name not in _UNREAD:
                yield name, value

    def _of_code(self, x: type | FunctionType) -> Iterator[tuple[object, Any]]:
        if isinstance(x, type):
            yield from enumerate(x.__bases__)
            yield from self._of_table(vars(x), {"__call__", *(k for k in vars(x) if k[:2] != "__")})
            return
        names = _names_in(x.__code__)
        for name, value in self._of_table(x.__globals__, names):
            yield name, value
            if isinstance(value, ModuleType) and _is_users(value.__name__):
                yield from ((f"{name}.{k}", v) for k, v in self._of_table(vars(value), names))
        for name, cell in zip(x.__code__.co_freevars, x.__closure__ or (), strict=True):
            self._containers.append(cell)
            yield from ((f"<{name}>", value) for value in gc.get_referents(cell))

    def _of_table(self, table: Mapping[str, Any], wanted: set[str]) -> list[tuple[str, Any]]:
        names = sorted(wanted & table.keys())
        self._tables += [table] * len(names)
        self._names += names
        return [(name, table[name]) for name in names]


def _may_hold_settings(x: object) -> bool:
    """A library's callable, such as an operator, keeps only caches."""
    return not isinstance(x, StandIn) and (not callable(x) or _is_users(type(x).__module__))


def _items(container: Any) -> list[object]:
    return [*container.values()] if isinstance(container, dict) else [*container]


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(x) for x in code.co_consts if isinstance(x, CodeType))
    return set(code.co_names).union(*inner)


@cache
def _is_users(module_name: str) -> bool:
    """Installed libraries keep their settings in their objects."""
    if module_name in sys.builtin_module_names:
        return False
    return not (getattr(sys.modules.get(module_name), "__file__", None) or "").startswith(
        _LIBRARY_FOLDERS
    )
