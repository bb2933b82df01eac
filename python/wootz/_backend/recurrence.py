"""LSTMs, GRUs and plain RNNs as loops, in both passes, so that one graph serves every length.

Dynamo would leave such a module to eager PyTorch, and PyTorch's own tracing unrolls it. That
changes only while Dynamo traces for this backend.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo import config as dynamo_config
from torch._dynamo import symbolic_convert
from torch._dynamo.variables.builder import VariableBuilder
from torch._higher_order_ops.scan import scan_op
from torch.nn import functional

Tensors = Sequence[Tensor]


@dataclass(frozen=True)
class _Cell:
    forward: Callable[[Tensor, Tensor, Tensors], tuple[Tensors, Tensor]]
    """From the projections of the input and the state, and the state: the next, and the gates."""
    backward: Callable[[Tensors, Tensors, Tensors, Tensor], tuple[Tensors, Tensors]]
    """From the next state's gradient, the state, the next, and the gates: the gradients of the two
    projections, or one for both, and of the state apart from its projection."""


def _lstm(of_input: Tensor, of_state: Tensor, state: Tensors) -> tuple[Tensors, Tensor]:
    i, f, g, o = (of_input + of_state).chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    c = f * state[1] + i * g
    return [o * c.tanh(), c], torch.cat([i, f, g, o], 1)


def _lstm_backward(
    d: Tensors, old: Tensors, new: Tensors, gates: Tensor
) -> tuple[Tensors, Tensors]:
    i, f, g, o = gates.chunk(4, 1)
    squashed = new[1].tanh()
    dc = d[1] + d[0] * o * (1 - squashed * squashed)
    parts = dc * g * i * (1 - i), dc * old[1] * f * (1 - f), dc * i * (1 - g * g)
    return [torch.cat([*parts, d[0] * squashed * o * (1 - o)], 1)], [torch.zeros_like(dc), dc * f]


def _gru(of_input: Tensor, of_state: Tensor, state: Tensors) -> tuple[Tensors, Tensor]:
    (xr, xz, xn), (hr, hz, hn) = of_input.chunk(3, 1), of_state.chunk(3, 1)
    r, z = (xr + hr).sigmoid(), (xz + hz).sigmoid()
    n = (xn + r * hn).tanh()
    return [(state[0] - n) * z + n], torch.cat([r, z, n, hn], 1)


def _gru_backward(d: Tensors, old: Tensors, _: Tensors, gates: Tensor) -> tuple[Tensors, Tensors]:
    r, z, n, hn = gates.chunk(4, 1)
    dn = d[0] * (1 - z) * (1 - n * n)
    shared = dn * hn * r * (1 - r), d[0] * (old[0] - n) * z * (1 - z)
    return [torch.cat([*shared, dn], 1), torch.cat([*shared, dn * r], 1)], [d[0] * z]


def _plain(activation: Callable[[Tensor], Tensor], slope: Callable[[Tensor], Tensor]) -> _Cell:
    def forward(of_input: Tensor, of_state: Tensor, _: Tensors) -> tuple[Tensors, Tensor]:
        h = activation(of_input + of_state)
        return [h], slope(h)

    return _Cell(forward, lambda d, _, __, slopes: ([d[0] * slopes], [torch.zeros_like(slopes)]))


_CELLS = {
    torch.ops.aten.lstm.input: _Cell(_lstm, _lstm_backward),
    torch.ops.aten.gru.input: _Cell(_gru, _gru_backward),
    torch.ops.aten.rnn_tanh.input: _plain(torch.tanh, lambda h: 1 - h * h),
    torch.ops.aten.rnn_relu.input: _plain(torch.relu, lambda h: (h > 0).to(h.dtype)),
}


class _Recurrence(torch.autograd.Function):
    """Gives the output of each step, and then the last state."""

    @staticmethod
    def forward(
        ctx: Any, cell: _Cell, inputs: Tensor, weight: Tensor, bias: Tensor, *first: Tensor
    ) -> Any:
        count = len(first)

        def step(*tensors: Tensor) -> Tensors:
            *state, of_input, weight, bias = tensors
            new, gates = cell.forward(of_input, functional.linear(state[0], weight, bias), state)
            return [*new, *(x.clone() for x in new), gates]

        results = _scan(step, first, [inputs], [weight, bias])
        ctx.cell, ctx.count = cell, count
        ctx.save_for_backward(weight, *first, *results[count:])
        return results[count], *results[:count]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        count = ctx.count
        weight, *saved, gates = ctx.saved_tensors
        new = saved[count:]
        old = [torch.cat([x[None], y])[:-1] for x, y in zip(saved[:count], new, strict=True)]

        def step(*tensors: Tensor) -> Tensors:
            d, own_old, own_new = (tensors[i * count : (i + 1) * count] for i in range(3))
            gates, of_output, weight = tensors[3 * count :]
            sums, rest = ctx.cell.backward([d[0] + of_output, *d[1:]], own_old, own_new, gates)
            return [rest[0] + sums[-1] @ weight, *rest[1:], *sums]

        backwards = [x.flip(0) for x in (*old, *new, gates, gradients[0])]
        results = _scan(step, gradients[1:], backwards, [weight])
        of_state = results[-1].flip(0).flatten(0, 1)
        of_weight = of_state.T @ old[0].flatten(0, 1)
        return None, results[count].flip(0), of_weight, of_state.sum(0), *results[:count]


def _scan(step: Callable[..., Tensors], first: Tensors, sequences: Tensors, fixed: Tensors) -> Any:
    def own(tensors: Tensors) -> list[Tensor]:
        """A loop's operands may not alias each other."""
        return [x.detach().clone(memory_format=torch.contiguous_format) for x in tensors]

    return scan_op(step, own(first), own(sequences), tuple(x.detach() for x in fixed))


def _layers(
    cell: _Cell,
    x: Tensor,
    state: Tensor | Tensors,
    weights: Tensors,
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    states = [state] if isinstance(state, Tensor) else state
    each = 4 if has_biases else 2
    apply: Any = _Recurrence.apply
    x = x.transpose(0, 1) if batch_first else x
    lasts: list[Tensors] = []
    for layer in range(layers):
        x = torch.dropout(x, dropout, train) if layer > 0 and dropout > 0 else x
        outputs = []
        for is_reversed in range(1 + bidirectional):
            of_input, of_state, *biases = weights[len(lasts) * each :][:each]
            biases = biases or [of_input.new_zeros(of_input.shape[0])] * 2
            inputs = functional.linear(x.flip(0) if is_reversed else x, of_input, biases[0])
            output, *last = apply(
                cell, inputs, of_state, biases[1], *(s[len(lasts)] for s in states)
            )
            outputs.append(output.flip(0) if is_reversed else output)
            lasts.append(last)
        x = torch.cat(outputs, 2)
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*lasts, strict=True))


def _is_tracing_for_wootz() -> bool:
    tracer = getattr(symbolic_convert.tls, "current_tx", None)
    return tracer is not None and getattr(tracer.output.compiler_fn, "compiler_name", "") == "wootz"


def _kernel(cell: _Cell, unrolled: Callable[..., Any], x: Tensor, state: Any, *rest: Any) -> Any:
    has_projections = not isinstance(state, Tensor) and state[0].shape[2] != state[1].shape[2]
    if not _is_tracing_for_wootz() or has_projections or torch.is_autocast_enabled(x.device.type):
        return unrolled(x, state, *rest)
    return _layers(cell, x, state, *rest)


def install() -> None:
    for op, cell in _CELLS.items():
        for key in (torch._C.DispatchKey.CompositeImplicitAutograd, torch._C.DispatchKey.Autograd):
            op.py_kernels[key] = partial(_kernel, cell, op.py_kernels[key])
        op._dispatch_cache.clear()

    wrap_module = VariableBuilder.wrap_module

    def wrap_any_module(builder: VariableBuilder, value: nn.Module) -> Any:
        if not isinstance(value, nn.RNNBase) or not _is_tracing_for_wootz():
            return wrap_module(builder, value)
        with dynamo_config.patch(allow_rnn=True):
            return wrap_module(builder, value)

    VariableBuilder.wrap_module = wrap_any_module  # type: ignore[method-assign,assignment]
