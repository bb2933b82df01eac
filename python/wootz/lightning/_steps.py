"""Compiles the steps of a LightningModule, and keeps its bookkeeping out of their graphs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch._dynamo import config as dynamo_config
from torchmetrics import Metric, MetricCollection

from wootz._backend import backend

# A helper that all steps share is compiled for each stage, each mode and a last, short batch.
_LEAST_RECOMPILE_LIMIT = 32
_ABSENT = object()

_Override = tuple[object, str, Callable[..., Any]]


class _CountingBackend:
    """Wootz's backend, which also counts the calls of its graphs."""

    __name__ = "wootz"

    def __init__(self) -> None:
        self.calls = 0

    def __call__(self, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        graph = backend(*args, **kwargs)

        def run(*inputs: Any) -> Any:
            self.calls += 1
            return graph(*inputs)

        return run


# Dynamo reuses what it compiled only for the same backend.
_backend = _CountingBackend()


class _DeferredLog:
    """Stands for `self.log`. In traced code it only takes notes, so the graph is not cut there."""

    def __init__(self, log: Callable[..., None]) -> None:
        self._log = log
        self._notes: list[tuple[str, Any, tuple[Any, ...], dict[str, Any]]] = []

    def __call__(self, name: str, value: Any, *args: Any, **kwargs: Any) -> None:
        if not torch.compiler.is_compiling():
            self._log(name, value, *args, **kwargs)
            return
        if isinstance(value, torch.Tensor):
            # The step may go on to change it in place.
            value = (value if kwargs.get("enable_graph") else value.detach()).clone()
        self._notes.append((name, value, args, kwargs))

    def flush(self) -> None:
        notes = self._notes.copy()
        self._notes.clear()
        for name, value, args, kwargs in notes:
            self._log(name, value, *args, **kwargs)


class CompiledSteps:
    """The module is changed only while a step runs, so hooks can copy or pickle it."""

    def __init__(self, module: LightningModule, options: Mapping[str, Any]) -> None:
        self._module = module
        self._options = options
        self._steps: dict[str, Callable[..., Any]] = {}
        self._log = _DeferredLog(torch.compiler.disable(module.log))
        self._bookkeeping: list[_Override] = [(module, "log", self._log)]
        # A metric checks its inputs' values and counts its calls, which tracing would only slow.
        self._bookkeeping += [
            (metric, name, torch.compiler.disable(getattr(metric, name)))
            for metric in module.modules()
            if isinstance(metric, Metric | MetricCollection)
            for name in ("forward", "update", "compute")
        ]
        # Otherwise each new `global_step` or `current_epoch` would be a constant of a new graph.
        self._dynamo_settings = {
            "allow_unspec_int_on_nn_module": True,
            "recompile_limit": max(dynamo_config.recompile_limit, _LEAST_RECOMPILE_LIMIT),
        }

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return torch.compile(function, backend=_backend, options=dict(self._options))

    @contextmanager
    def installed(self, name: str) -> Iterator[None]:
        """Within it, the module's step of that name is the compiled one."""
        is_first = name not in self._steps
        if is_first:
            self._steps[name] = self.compile(getattr(self._module, name))
        calls = _backend.calls
        overrides = [(self._module, name, self._steps[name]), *self._bookkeeping]
        try:
            with _overridden(overrides), dynamo_config.patch(self._dynamo_settings):
                yield
        finally:
            self._log.flush()
        if is_first and _backend.calls == calls:
            warnings.warn(
                f"Wootz compiled no part of {type(self._module).__name__}.{name}, so it ran in "
                "PyTorch. TORCH_LOGS=graph_breaks shows what torch.compile cannot trace.",
                stacklevel=1,
            )


@contextmanager
def _overridden(overrides: list[_Override]) -> Iterator[None]:
    before = [(vars(owner), name, vars(owner).get(name, _ABSENT)) for owner, name, _ in overrides]
    for owner, name, value in overrides:
        vars(owner)[name] = value
    try:
        yield
    finally:
        for attributes, name, value in before:
            if value is _ABSENT:
                del attributes[name]
            else:
                attributes[name] = value
