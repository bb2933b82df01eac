"""Keeps PyTorch from looking inside some operators while it exports.

An export records each of these whole, but finds its results' shapes by running its parts. That
unrolls a recurrent layer, which fixes its length, limits the sizes of `cdist` to those of one of
its methods, and fails where a part's size depends on data.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._C import DispatchKey

aten = torch.ops.aten
_broadcast: Callable[..., torch.Size] = torch.broadcast_shapes
_least: Callable[..., int] = torch.sym_min
_patching = threading.RLock()


def _recurrent(x: Tensor, state: Any, weights: list[Tensor], *settings: Any) -> tuple[Tensor, ...]:
    states = [state] if isinstance(state, Tensor) else state
    is_bidirectional = settings[4]
    features = states[0].shape[-1] * (2 if is_bidirectional else 1)
    if settings[5]:  # With the batch first, eager gives a transposed view.
        outputs = x.new_empty(x.shape[1], x.shape[0], features).transpose(0, 1)
    else:
        outputs = x.new_empty(*x.shape[:2], features)
    return outputs, *(each.new_empty(each.shape) for each in states)


def _ctc_loss(
    x: Tensor,
    targets: Tensor,
    frames: Any,
    lengths: Any,
    blank: int = 0,
    reduction: int = 1,
    *_: Any,
) -> Tensor:
    return x.new_empty(x.shape[1:-1] if reduction == 0 else ())


def _distances(a: Tensor, b: Tensor, *_: Any, **__: Any) -> Tensor:
    batch = _broadcast(a.shape[:-2], b.shape[:-2])
    return a.new_empty(*batch, a.shape[-2], b.shape[-2])


_SHAPES: dict[Any, Callable[..., Any]] = {
    aten.lstm.input: _recurrent,
    aten.gru.input: _recurrent,
    aten.rnn_tanh.input: _recurrent,
    aten.rnn_relu.input: _recurrent,
    aten.cdist.default: _distances,
    aten.ctc_loss.IntList: _ctc_loss,
    aten.ctc_loss.Tensor: _ctc_loss,
}


def _least_squares(
    mode: Any, op: Any, a: Tensor, b: Tensor, rcond: Any = None, *, driver: str | None = None
) -> tuple[Tensor, ...]:
    *_, m, n = a.shape
    is_vector = b.ndim < a.ndim
    batch = _broadcast(a.shape[:-2], b.shape[: -1 if is_vector else -2])
    columns = () if is_vector else b.shape[-1:]
    has_residuals = driver not in (None, "gelsy") and m > n
    with mode:
        return (
            a.new_empty(*batch, n, *columns),
            a.new_empty((*batch, *(columns or (1,))) if has_residuals else 0),
            a.new_empty(0 if driver == "gels" else batch, dtype=torch.int64),
            a.new_empty((*batch, _least(m, n)) if driver in ("gelsd", "gelss") else 0),
        )


@contextmanager
def kept_whole() -> Iterator[None]:
    from torch._subclasses.fake_impls import op_implementations_dict

    def forget_kernels() -> None:
        for op in _SHAPES:
            op._dispatch_cache.clear()

    with _patching, ExitStack() as patches:
        patches.callback(forget_kernels)
        for op, shapes in _SHAPES.items():
            keys = [DispatchKey.CompositeImplicitAutograd]
            keys += op.py_kernels.keys() & {DispatchKey.Autograd}
            patches.enter_context(mock.patch.dict(op.py_kernels, dict.fromkeys(keys, shapes)))
        fakes = {aten.linalg_lstsq.default: _least_squares}
        patches.enter_context(mock.patch.dict(op_implementations_dict, fakes))
        forget_kernels()
        yield
