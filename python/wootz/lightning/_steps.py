"""Compiles the steps of a LightningModule, and keeps its bookkeeping out of their graphs."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
from lightning.pytorch import LightningModule
from torch import nn
from torch._dynamo import config as dynamo_config
from torchmetrics import Metric, MetricCollection

from wootz._backend import backend
from wootz.lightning._second_derivatives import keeps_graph_of_gradient

# A step settles once its counters and shapes have become symbols, and its branches have been taken.
_MOST_COMPILATIONS_IN_A_ROW = 4
_MOST_COMPILATIONS = 10
# Dynamo counts for each function, and all steps may share one. Past its limit it runs eagerly.
_LEAST_RECOMPILE_LIMIT = 4 * _MOST_COMPILATIONS
_ABSENT = object()

_Override = tuple[object, str, object]
_Function = TypeVar("_Function", bound=Callable[..., Any])


def untraced(function: _Function) -> _Function:
    """`torch.compiler.disable`, with a type."""
    return cast(_Function, torch.compiler.disable(function))  # type: ignore[no-untyped-call]


class _CountingBackend:
    """Wootz's backend, which also counts its graphs and their calls."""

    __name__ = "wootz"

    def __init__(self) -> None:
        self.graphs = 0
        self.calls = 0

    def __call__(self, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        graph = backend(*args, **kwargs)
        self.graphs += 1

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


class _FlushingConnector:
    """Stands for the Trainer's source of metrics, so that a step can read what it has logged."""

    def __init__(self, connector: object, flush: Callable[[], None]) -> None:
        self._connector = connector
        self._flush = flush

    @untraced
    def __getattr__(self, name: str) -> Any:
        if name in ("callback_metrics", "logged_metrics", "progress_bar_metrics"):
            self._flush()
        return getattr(self._connector, name)


@dataclass
class _Step:
    overrides: list[_Override]
    is_whole: bool = True
    """Whether the step itself is compiled, or only the modules that it calls."""
    is_new: bool = True
    compilations: int = 0
    compilations_in_a_row: int = 0


class CompiledSteps:
    """The module is changed only while a step runs, so hooks can copy or pickle it."""

    def __init__(self, module: LightningModule, options: Mapping[str, Any]) -> None:
        self._module = module
        self._options = options
        self._steps: dict[str, _Step] = {}
        self._log = _DeferredLog(untraced(module.log))
        self._running = ""
        connector = _FlushingConnector(module.trainer._logger_connector, self._flush)
        self._bookkeeping: list[_Override] = [
            (module, "log", self._log),
            (module.trainer, "_logger_connector", connector),
        ]
        # A metric checks its inputs' values and counts its calls, which tracing would only slow.
        self._bookkeeping += [
            (metric, name, untraced(getattr(metric, name)))
            for metric in module.modules()
            if isinstance(metric, Metric | MetricCollection)
            for name in ("forward", "update", "compute")
        ]
        self._dynamo_settings = {
            # Otherwise each `global_step` would be a constant of a new graph.
            "allow_unspec_int_on_nn_module": True,
            "recompile_limit": max(dynamo_config.recompile_limit, _LEAST_RECOMPILE_LIMIT),
        }

    def compile_closure(self, closure: Callable[[], Any]) -> Callable[[], Any]:
        """For one that `training_step` gives to its optimiser."""
        step = self._steps.get("training_step")
        return self._compile(closure) if step is not None and step.is_whole else closure

    @contextmanager
    def installed(self, name: str) -> Iterator[None]:
        """Within it, the module's step of that name runs compiled code."""
        if name not in self._steps:
            self._steps[name] = self._first_form(name)
        step, self._running = self._steps[name], name
        graphs, calls = _backend.graphs, _backend.calls
        lengths = _list_lengths(self._module) if step.is_new else {}
        try:
            with (
                _overridden([*step.overrides, *self._bookkeeping]),
                dynamo_config.patch(self._dynamo_settings),
            ):
                yield
        finally:
            self._log.flush()
        compiled = _backend.graphs > graphs
        step.compilations += compiled
        step.compilations_in_a_row = step.compilations_in_a_row + 1 if compiled else 0
        obstacle = self._obstacle(step, _backend.calls > calls, lengths)
        step.is_new = False
        if obstacle:
            self._retreat(name, obstacle)

    def _first_form(self, name: str) -> _Step:
        if not torch.is_grad_enabled() or not keeps_graph_of_gradient(self._module, name):
            return _Step([self._compiled(self._module, name)])
        warnings.warn(
            f"Wootz leaves {type(self._module).__name__}.{name} to PyTorch: it passes "
            "create_graph, and a compiled backward pass cannot be differentiated. A gradient that "
            "is taken with torch.func.grad is compiled",
            stacklevel=1,
        )
        return _Step([], is_whole=False, is_new=False)

    def _flush(self) -> None:
        """In the step's name, even from within a hook that the step has called."""
        with _overridden([(self._module, "_current_fx_name", self._running)]):
            self._log.flush()

    def _obstacle(self, step: _Step, ran_a_graph: bool, lengths: dict[str, int]) -> str | None:
        """Why the step cannot stay as it is."""
        if step.is_new and not ran_a_graph:
            return "torch.compile traced none of it (TORCH_LOGS=graph_breaks shows why)"
        if not step.is_whole:
            return None
        now = _list_lengths(self._module) if lengths else {}
        for name, length in lengths.items():
            if now.get(name, 0) > length:
                return f"it adds to the list self.{name}, and each length would be a new graph"
        if (
            step.compilations_in_a_row >= _MOST_COMPILATIONS_IN_A_ROW
            or step.compilations >= _MOST_COMPILATIONS
        ):
            return "it is compiled again and again (TORCH_LOGS=recompiles shows why)"
        return None

    def _retreat(self, name: str, obstacle: str) -> None:
        where = f"{type(self._module).__name__}.{name}"
        if not self._steps[name].is_whole:
            warnings.warn(f"Wootz compiled no part of {where}: {obstacle}", stacklevel=1)
            return
        networks = [self._module, *_outermost_networks(self._module)]
        self._steps[name] = _Step([self._compiled(x, "forward") for x in networks], is_whole=False)
        warnings.warn(
            f"Wootz compiles the modules that {where} calls, and leaves its own code to PyTorch: "
            f"{obstacle}",
            stacklevel=1,
        )

    def _compiled(self, owner: nn.Module, name: str) -> _Override:
        return owner, name, self._compile(getattr(owner, name))

    def _compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return torch.compile(function, backend=_backend, options=dict(self._options))


def _list_lengths(module: nn.Module) -> dict[str, int]:
    return {name: len(value) for name, value in vars(module).items() if isinstance(value, list)}


def _outermost_networks(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        if isinstance(child, Metric | MetricCollection):
            continue
        if type(child).forward is nn.Module.forward:  # a container, such as a ModuleList
            yield from _outermost_networks(child)
        else:
            yield child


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
                attributes.pop(name, None)
            else:
                attributes[name] = value
