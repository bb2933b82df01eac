"""Runs a function in eager PyTorch and through the backend, and compares all that a user sees."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

import wootz
from tests.support.eager_oracle import device_under_test
from wootz._backend.segment import Segment


def compiled(function: Callable[..., Any], dynamic: bool | None = False, **options: Any) -> Any:
    """Nothing may run in PyTorch, unless `fallback=True` is given."""
    options = {"fallback": False} | options
    if (device := device_under_test()) != "cpu":
        options.setdefault("device", device)
    return torch.compile(function, backend="wootz", dynamic=dynamic, options=options)


def record_compilations(monkeypatch: Any) -> list[weakref.ref[wootz.Model]]:
    """A list that grows by each Model that the backend makes."""
    models = []
    original = Segment._compile

    def record(self: Segment, *arguments: Any) -> wootz.Model:
        model = original(self, *arguments)
        models.append(weakref.ref(model))
        return model

    monkeypatch.setattr(Segment, "_compile", record)
    return models


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual.double() - expected.double()).norm() / expected.double().norm())


def assert_same_call(function: Callable[..., Any], fast: Callable[..., Any], *args: Any) -> None:
    """The results with their strides, and the arguments afterwards."""
    eager_args, fast_args = copy.deepcopy(args), copy.deepcopy(args)
    torch.testing.assert_close(
        fast(*fast_args), function(*eager_args), check_stride=True, equal_nan=True
    )
    torch.testing.assert_close(fast_args, eager_args, equal_nan=True)


def assert_agrees(function: Callable[..., Any], *args: Any, **options: Any) -> None:
    assert_same_call(function, compiled(function, **options), *args)


def gradients(function: Callable[..., Any], args: Any, leaves: list[torch.Tensor]) -> list[Any]:
    """The results, then the gradient of each leaf for a fixed weighting of the results."""
    results = [x for x in pytree.tree_leaves(function(*args)) if x.is_floating_point()]
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(x.shape, generator=generator).to(x.dtype) for x in results]
    return [*results, *torch.autograd.grad(results, leaves, weights, allow_unused=True)]


def assert_same_gradients(
    function: Callable[..., Any],
    *args: Any,
    fast: Callable[..., Any] | None = None,
    **options: Any,
) -> None:
    """Of the float arguments and of a module's parameters. Use float64, where sums are long."""
    args = pytree.tree_map_only(
        torch.Tensor, lambda x: x.detach().requires_grad_(x.is_floating_point()), args
    )
    leaves = [x for x in pytree.tree_leaves(args) if getattr(x, "requires_grad", False)]
    if isinstance(function, torch.nn.Module):
        leaves += function.parameters()
    actual = gradients(compiled(function, **options) if fast is None else fast, args, leaves)
    torch.testing.assert_close(actual, gradients(function, args, leaves))
