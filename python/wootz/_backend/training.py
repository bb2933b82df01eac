"""Splits the graph of a training step into its forward and its backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch import config as aot_config
from torch._functorch.partitioners import min_cut_rematerialization_partition, must_recompute

from wootz._backend import seeds
from wootz._backend.collectives import is_distributed

SAVED = "wootz_saved"
"""Marks, in `Node.meta`, a result that only the backward pass sees."""

_ATTENTION = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default


def split_joint_graph(
    joint: fx.GraphModule, inputs: Any, *, num_fwd_outputs: int, **settings: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Chooses what the forward pass saves. Never a view, so that any layout will do for it."""
    # Two collectives that are equal here may differ on another rank, which would wait for both.
    merges = aot_config.cse and not any(map(is_distributed, joint.graph.nodes))
    draws = [x.args for x in _seed_forward_pass(joint.graph)]
    _hide_attention(joint)
    with aot_config.patch(recompute_views=True, cse=merges), seeds.keeping_unused_draws(False):
        forward, backward = min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **settings
        )
    # Seeds that no result needs are drawn all the same, as they are without gradients.
    kept = [x.args for x in forward.graph.find_nodes(op="call_function", target=seeds.draw)]
    for arguments in draws:
        if arguments not in kept:
            seeds.insert_draw(forward.graph, *arguments)
    _reveal_attention(forward)
    _reveal_attention(backward)
    results = forward.graph.output_node().args[0]
    assert isinstance(results, Sequence)
    for node in set(results[num_fwd_outputs:]) - set(results[:num_fwd_outputs]):
        if isinstance(node, fx.Node):
            node.meta[SAVED] = True
    return forward, backward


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


def _hide_attention(joint: fx.GraphModule) -> None:
    """The CPU's attention is tagged as random, though it never has dropout.

    Within a checkpoint, the partitioner would wrap it in operators on PyTorch's generator.
    """
    for node in filter(
        must_recompute, joint.graph.find_nodes(op="call_function", target=_ATTENTION)
    ):
        node.target = _untagged_attention


def _untagged_attention(*args: Any, **kwargs: Any) -> Any:
    return _ATTENTION(*args, **kwargs)


def _reveal_attention(module: fx.GraphModule) -> None:
    for node in module.graph.find_nodes(op="call_function", target=_untagged_attention):
        node.target = _ATTENTION
