"""Makes one operator of a linear layer and the cross-entropy of its logits, if nothing else reads
those. Wootz computes it a few rows at a time, with the gradients.
"""

from __future__ import annotations

import inspect
import operator
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses import FakeTensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

# Fewer logits are cheap to hold.
_LEAST_LOGITS = 1 << 22
_KEEP_ROWS = {
    "view",
    "reshape",
    "flatten",
    "contiguous",
    "float",
    "to",
    torch.reshape,
    torch.flatten,
}


@torch.library.custom_op("wootz::head_loss", mutates_args=())
def head_loss(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    ignore_index: int,
    label_smoothing: float,
    is_mean: bool,
    for_input: bool,
    for_weight: bool,
    for_bias: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The loss and the gradients that are asked for, in float32 or wider. Wootz compiles it."""
    wide = torch.promote_types(input.dtype, torch.float32)
    logits = functional.linear(input, weight, bias).to(wide)
    counts = (target != ignore_index)[:, None]
    divisor = counts.sum() if is_mean else torch.ones(())
    loss = functional.cross_entropy(
        logits, target, ignore_index=ignore_index, reduction="sum", label_smoothing=label_smoothing
    )
    wanted = (torch.arange(len(weight)) == target[:, None]).to(wide) * (1 - label_smoothing)
    slopes = (logits.softmax(1) - wanted - label_smoothing / len(weight)) / divisor
    slopes = slopes.where(counts, 0).to(input.dtype).to(wide)
    return (
        loss / divisor,
        slopes @ weight.to(wide) if for_input else logits.new_empty(0, 0),
        slopes.T @ input.to(wide) if for_weight else logits.new_empty(0, 0),
        slopes.sum(0) if for_bias else logits.new_empty(0),
    )


@head_loss.register_fake
def _(input: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    wide = torch.promote_types(input.dtype, torch.float32)
    shapes = zip([(), input.shape, weight.shape, weight.shape[:1]], [True, *rest[-3:]], strict=True)
    return tuple(input.new_empty(x if wanted else [0] * len(x), dtype=wide) for x, wanted in shapes)


def _keep_gradients(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.dtype = inputs[0].dtype
    ctx.save_for_backward(*output[1:])


def _scale_gradients(ctx: Any, gradient: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
    pairs = zip(ctx.saved_tensors, ctx.needs_input_grad, strict=False)
    return *((x * gradient).to(ctx.dtype) if needed else None for x, needed in pairs), *[None] * 7


head_loss.register_autograd(_scale_gradients, setup_context=_keep_gradients)


def fuse(module: fx.GraphModule) -> None:
    """In Dynamo's graph."""
    graph = module.graph
    for loss in graph.find_nodes(op="call_function", target=functional.cross_entropy):
        given = inspect.signature(functional.cross_entropy).bind(*loss.args, **loss.kwargs)
        given.apply_defaults()
        chain = _chain_from_linear(given.arguments["input"])
        if chain and _is_worth_fusing(chain, given.arguments):
            with graph.inserting_before(loss):
                loss.replace_all_uses_with(_fused(chain[-1], loss, given.arguments))
            for node in (loss, *chain):
                graph.erase_node(node)
            module.recompile()


def _value(node: Any) -> Any:
    return node.meta.get("example_value")


def _chain_from_linear(logits: Any) -> list[fx.Node]:
    """From the logits back to their layer, if they only change their shape or widen on the way."""
    chain = [logits]
    while type(_value(node := chain[-1])) is FakeTensor and len(node.users) == 1 and node.args:
        if node.target is functional.linear:
            return chain
        if node.target not in _KEEP_ROWS:
            break
        source, own = _value(node.args[0]), _value(node)
        if own.dtype not in (source.dtype, torch.promote_types(source.dtype, torch.float32)):
            break
        if not source.is_cpu or not statically_known_true(source.shape[-1] == own.shape[-1]):
            break
        chain.append(node.args[0])
    return []


def _is_worth_fusing(chain: list[fx.Node], loss: dict[str, Any]) -> bool:
    logits, linear = _value(chain[0]), chain[-1]
    sizes = [x if isinstance(x, int) else x.node.hint or 0 for x in logits.shape]
    return (
        logits.is_cpu
        and len(sizes) == 2
        and sizes[0] * sizes[1] >= _LEAST_LOGITS
        # The gradients of float16 need the loss's scale, which comes too late.
        and _value(linear).dtype != torch.float16
        and not linear.kwargs
        and _value(loss["target"]).dtype == torch.int64
        and loss["reduction"] in ("mean", "sum")
        and all(loss[name] is None for name in ("weight", "size_average", "reduce"))
        and isinstance(loss["label_smoothing"], float)
    )


def _fused(linear: fx.Node, loss: fx.Node, settings: dict[str, Any]) -> fx.Node:
    def call(target: Any, *args: Any) -> fx.Node:
        return loss.graph.call_function(target, args)

    aten, dtype = torch.ops.aten, _value(linear).dtype
    operands: list[Any] = [*linear.args, None][:3]
    is_tracked = _value(loss).requires_grad and _value(linear).requires_grad
    wanted = [is_tracked and x is not None and _value(x).requires_grad for x in operands]
    # Wootz makes no such copy, unless the original is written to before the loss is taken.
    with loss.graph.inserting_before(linear):
        x, weight, bias = (x and call(aten.to.dtype, x, dtype, False, True) for x in operands)
    results = call(
        torch.ops.wootz.head_loss.default,
        call(aten.flatten.using_ints, call(aten.unsqueeze.default, x, 0), 0, -2),
        weight,
        bias,
        *(settings[name] for name in ("target", "ignore_index", "label_smoothing")),
        settings["reduction"] == "mean",
        *wanted,
    )
    result = call(aten.to.dtype, call(operator.getitem, results, 0), _value(loss).dtype)
    result.meta = loss.meta
    return result
