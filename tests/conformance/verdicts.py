"""What became of a task, and how results are judged."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch

import wootz

# From best to worst. A task gets the worst verdict of its parts.
VERDICTS = ("not exportable", "right", "refused", "wrong", "crashed")


@dataclass
class Outcome:
    verdict: str
    reason: str = ""
    samples: int = 1
    unexported: int = 0


def worst_of(outcomes: Iterable[Outcome]) -> Outcome:
    parts = list(outcomes) or [Outcome("not exportable", "there are no samples", 0)]
    worst = max(parts, key=lambda part: VERDICTS.index(part.verdict))
    return Outcome(
        worst.verdict,
        worst.reason,
        sum(part.samples for part in parts),
        sum(part.unexported for part in parts),
    )


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def verdict_on(error: Exception) -> str:
    """Eager took the same call, so the only fair error is one that says what is not supported."""
    is_refusal = isinstance(error, wootz.Error) and isinstance(error, NotImplementedError)
    return "refused" if is_refusal else "wrong"


def assert_agrees(
    actual: Any, expected: Any, exact: Callable[[], Any], nearby: Callable[[], Any] | None = None
) -> None:
    """Within PyTorch's default tolerance of eager's result.

    Eager rounds too, so an element also passes if it is that near to the float64 result, `exact()`,
    or at most twice as far from it as the same element of eager's result is. Where terms cancel,
    that one error may be small by luck, so `nearby()` may give each element's worst error on inputs
    that differ in their last bits.
    """
    if isinstance(expected, torch.Tensor) and expected.is_floating_point():
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
            f"got {actual.dtype}{list(actual.shape)} for {expected.dtype}{list(expected.shape)}"
        )
        rtol, atol = torch.testing._comparison.default_tolerances(expected)
        if not torch.allclose(actual, expected, rtol, atol, equal_nan=True):
            better = exact().double()
            eagers_error = (expected - better).abs().nan_to_num(0, 0)
            passes = torch.isclose(actual, better.to(actual.dtype), rtol, atol, equal_nan=True)
            passes |= (actual - better).abs() <= 2 * eagers_error
            if nearby is not None and not passes.all():
                # Capped, since those inputs may lie across a step of the function.
                passes |= (actual - better).abs() <= 2 * nearby().clamp(max=eagers_error.max())
            expected = torch.where(passes, actual, expected)
    torch.testing.assert_close(actual, expected, equal_nan=True)


def assert_same_type(actual: torch.Tensor, expected: torch.Tensor) -> None:
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
