"""Two operators of recurrent layers, in terms of plainer ones."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def _one(value: int | Sequence[int]) -> Any:
    return value if isinstance(value, int | str) else value[0]


def _conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    """A short convolution of each channel by itself then fuses with what is around it, and PyTorch
    does not ask about the batch's size to choose a kernel."""
    if weight.shape[:2] != (groups, 1) or input.shape[-2] != groups:
        return None
    if _one(stride) != 1 or isinstance(padding, str):
        return None
    padded, step = functional.pad(input, (_one(padding), _one(padding))), _one(dilation)
    length = padded.shape[-1] - (weight.shape[2] - 1) * step
    taps = [
        padded[..., i * step : i * step + length] * weight[..., i] for i in range(weight.shape[2])
    ]
    result = sum(taps[1:], taps[0])
    return result if bias is None else result + bias[:, None]


def _solve_triangular(
    matrix: Tensor, right: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor | None:
    """Inverts ever larger blocks along the diagonal."""
    if upper or not left or not unitriangular:
        return None
    places = torch.arange(matrix.shape[-1])
    inverse = (places[:, None] == places).to(matrix.dtype)
    for level in range((matrix.shape[-1] - 1).bit_length()):
        blocks = places // 2**level
        joins_halves = (blocks[:, None] == blocks + 1) & (blocks % 2 == 0)
        inverse = inverse - inverse @ torch.where(joins_halves, matrix, 0) @ inverse
    return inverse @ right


_PLAINER: dict[Any, Callable[..., Tensor | None]] = {
    torch.conv1d: _conv1d,
    torch.linalg.solve_triangular: _solve_triangular,
}


class PlainerOperators(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        plainer = _PLAINER[func](*args, **(kwargs or {})) if func in _PLAINER else None
        return func(*args, **(kwargs or {})) if plainer is None else plainer
