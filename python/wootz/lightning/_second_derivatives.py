"""Finds out from a step's code whether it differentiates a gradient.

That must be known before the step first runs: a compiled backward pass has no derivative, and a
step cannot be run again without repeating its effects.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

from torch import nn

_LIBRARIES = {"torch", "lightning", "torchmetrics", "wootz", *sys.stdlib_module_names}


def keeps_graph_of_gradient(module: nn.Module, step: str) -> bool:
    """Whether `create_graph` is passed by the step, or by a function that it may call by name."""
    classes = {type(x) for x in module.modules()}
    pending: list[object] = [getattr(module, step), *(x.forward for x in classes)]
    seen = set()
    while pending:
        function = _function_behind(pending.pop())
        if function is None or function in seen:
            continue
        seen.add(function)
        codes = list(_with_nested(function.__code__))
        if any(isinstance(x, tuple) and "create_graph" in x for c in codes for x in c.co_consts):
            return True
        names = {name for code in codes for name in code.co_names}
        named = [function.__globals__.get(name) for name in names]
        owners = [*classes, *(x for x in named if isinstance(x, ModuleType | type))]
        pending += named + [inspect.getattr_static(x, name, None) for x in owners for name in names]
    return False


def _function_behind(value: object) -> FunctionType | None:
    if inspect.ismethod(value) or isinstance(value, staticmethod | classmethod):
        value = value.__func__
    if not isinstance(value, FunctionType):
        return None
    function = inspect.unwrap(value)
    is_own = isinstance(function, FunctionType) and (
        (function.__module__ or "").partition(".")[0] not in _LIBRARIES
    )
    return function if is_own else None


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)
