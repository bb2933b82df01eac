"""Splits the graph of a training step into its forward and its backward pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._functorch import config as aot_config
from torch._functorch import partitioners

from wootz._backend import attention, seeds
from wootz._backend.collectives import is_distributed
from wootz._errors import WootzNotImplementedError

SAVED = "wootz_saved"
"""Marks, in `Node.meta`, a result that only the backward pass sees."""


def split_joint_graph(
    joint: fx.GraphModule, inputs: Any, *, num_fwd_outputs: int, **settings: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Chooses what the forward pass saves. Never a view, so that any layout will do for it."""
    # Two collectives that are equal here may differ on another rank, which would wait for both.
    merges = aot_config.cse and not any(map(is_distributed, joint.graph.nodes))
    draws = [x.args for x in _seed_forward_pass(joint.graph)]
    attention.share_seeds(joint.graph)
    attention.hide(joint)
    with _recomputing(merges), seeds.keeping_unused_draws(False):
        forward, backward = partitioners.min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **settings
        )
    # Seeds that no result needs are drawn all the same, as they are without gradients.
    kept = [x.args for x in forward.graph.find_nodes(op="call_function", target=seeds.draw)]
    for arguments in draws:
        if arguments not in kept:
            seeds.insert_draw(forward.graph, *arguments)
    attention.reveal(forward)
    attention.reveal(backward)
    results = forward.graph.output_node().args[0]
    assert isinstance(results, Sequence)
    for node in set(results[num_fwd_outputs:]) - set(results[:num_fwd_outputs]):
        if isinstance(node, fx.Node):
            node.meta[SAVED] = True
    return forward, backward


@contextmanager
def _recomputing(merges: bool) -> Iterator[None]:
    """A matmul's operand is made again too, by a kernel that reads its source anyway."""
    kinds = partitioners.get_default_op_list()
    for cheap in (kinds.fusible_ops, kinds.recomputable_ops):
        cheap.add(torch.ops.aten.native_layer_norm)
    with (
        aot_config.patch(
            recompute_views=True, ban_recompute_materialized_backward=False, cse=merges
        ),
        mock.patch.object(partitioners, "get_default_op_list", lambda: kinds),
    ):
        yield


def _seed_forward_pass(joint: fx.Graph) -> list[fx.Node]:
    """What the backward pass draws must wait for it, or it would shift the forward pass's seeds."""
    tags = {node: node.meta.get("partitioner_tag") for node in joint.nodes}
    is_tagged = "is_forward" in tags.values()
    forward = []
    for node in filter(seeds.is_random, joint.nodes):
        if is_tagged and tags[node] not in ("is_forward", "must_be_in_forward"):
            node.meta["partitioner_tag"] = "must_be_in_backward"
        else:
            forward.append(node)
    return seeds.give_seeds(joint, forward)


def try_oldest_graphs_first() -> None:
    """A checkpoint must recompute with the graph that first ran, since another may save other
    tensors. Dynamo finds that graph again only if it tries a function's graphs in this order.
    """
    if set_most_recent_first := getattr(torch._C._dynamo.eval_frame, "_set_lru_cache", None):
        set_most_recent_first(False)


class _FirstDerivative(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradient: torch.Tensor, _tracked: torch.Tensor) -> torch.Tensor:
        return gradient.detach()

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise WootzNotImplementedError(
            "a gradient that came through a compiled backward pass cannot be differentiated, as a "
            "gradient penalty asks. Take it with torch.func.grad inside the compiled function, in "
            "place of torch.autograd.grad(..., create_graph=True)"
        )


def refuse_second_derivatives() -> None:
    """For a backward pass that is running. PyTorch's own error names no way out, and it raises none
    if no saved tensor needs a gradient."""
    node = torch._C._current_autograd_node()
    if node is None or not torch._C._autograd._get_current_graph_task_keep_graph():
        return

    def mark(gradients: tuple[Any, ...], _: object) -> tuple[Any, ...] | None:
        hook.remove()
        if not torch.is_grad_enabled():
            return None
        apply: Any = _FirstDerivative.apply
        tracked = torch.empty(0, requires_grad=True)
        return tuple(x if x is None else apply(x.detach(), tracked) for x in gradients)

    hook = node.register_hook(mark)
