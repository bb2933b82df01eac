"""Checks the gradients of core ATen through `torch.compile`, on the samples of each declaration."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from tests.conformance.verdicts import Outcome, assert_agrees, one_line, verdict_on, worst_of
from tests.support.backend_oracle import compiled
from tests.support.operator_cases import Case, cases_of, has_overloads, overload_of
from wootz._core import list_operators


def differentiable_core() -> dict[str, list[Case]]:
    """The calls that eager can differentiate, by overload. Random ones differ from eager's."""
    found = {}
    for info in list_operators():
        if has_overloads(info) and info.family != "random":
            if torch.Tag.core not in overload_of(info.name).tags:
                continue
            cases = [x for x in cases_of(info, torch.float32) if _is_differentiable(x)]
            if cases:
                found[info.name] = cases
    return found


def _is_differentiable(case: Case) -> bool:
    if not all(x.isfinite().all() for x in case.tensors()):
        return False
    try:
        return len(_gradients(_forward([case]), [case], torch.float32)) > 0
    except RuntimeError:
        return False


def _forward(cases: Sequence[Case]) -> Callable[..., list[Any]]:
    # Dynamo is given the calls alone, and none of the code that puts their arguments together.
    def run(*tensors: torch.Tensor) -> list[Any]:
        remaining = iter(tensors)
        return [x for case in cases for x in case(remaining) if isinstance(x, torch.Tensor)]

    return make_fx(run)(*[x.clone() for case in cases for x in case.tensors()])


def _gradients(
    function: Callable[..., Any], cases: Sequence[Case], dtype: torch.dtype
) -> list[Any]:
    """The results, then the gradient of each float for a fixed weighting of the results."""
    inputs = [
        x.detach().to(dtype if x.dtype == torch.float32 else x.dtype).requires_grad_(is_variable)
        for case in cases
        for x, is_variable in zip(case.tensors(), case.variables(), strict=True)
    ]
    results = [x for x in function(*inputs) if x.requires_grad]
    if not results:
        return []
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(x.shape, generator=generator).to(x.dtype) for x in results]
    leaves = [x for x in inputs if x.requires_grad]
    gradients = torch.autograd.grad(results, leaves, weights, materialize_grads=True)
    return [x.detach() for x in (*results, *gradients)]


def check_gradients(cases: Sequence[Case]) -> Outcome:
    outcome = _compare(cases, compiled)
    if outcome.verdict != "wrong":
        return outcome
    if len(cases) > 1:
        parts = [check_gradients([case]) for case in cases]
        return worst_of(parts) if any(x.verdict != "right" for x in parts) else outcome
    # AOTAutograd rewrites some operators before any backend sees them.
    if _compare(cases, partial(torch.compile, backend="aot_eager")).verdict == "wrong":
        return Outcome("not exportable", "PyTorch's own tracing differs from eager", unexported=1)
    return outcome


def _compare(cases: Sequence[Case], compiler: Callable[..., Any]) -> Outcome:
    torch.compiler.reset()
    forward = _forward(cases)
    expected = _gradients(forward, cases, torch.float32)
    exact = cache(lambda: _gradients(forward, cases, torch.float64))
    try:
        actual = _gradients(compiler(forward), cases, torch.float32)
        for i, pair in enumerate(zip(actual, expected, strict=True)):
            assert_agrees(*pair, exact=lambda i=i: exact()[i])
    except Exception as error:
        return Outcome(verdict_on(error), one_line(error), len(cases))
    return Outcome("right", samples=len(cases))
