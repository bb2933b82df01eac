"""Gives each random operator a seed of its own, which makes it a pure function.

A call takes its seeds from PyTorch's generator, one for each such operator in the program's order.
That is settled before a graph is split or pruned. So the numbers are the same with and without
gradients, for static and dynamic shapes, and wherever the graph breaks; and a checkpoint recomputes
a mask as it does any other value.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

import torch
from torch import fx
from torch._inductor import config as inductor_config
from torch._ops import OpOverload
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import CheckpointPolicy

from wootz import _core
from wootz._backend.nodes import arguments_of

ATTENTION = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
"""It is random if it has dropout."""


def draw(count: int, device: torch.device) -> torch.Tensor:
    """Each row is a seed: Philox's key and first counter."""
    return torch.empty((count, 2), dtype=torch.int64, device=device).random_()


def seeded(operator: OpOverload, seed: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
    """The target of a random node. Wootz compiles it; this body runs only as a fallback."""
    is_cpu = seed.device.type == "cpu"
    generator = (
        torch.default_generator if is_cpu else torch.cuda.default_generators[seed.device.index]
    )
    state = generator.get_state()
    generator.manual_seed(int(seed[0]))
    try:
        return operator(*args, **kwargs)
    finally:
        generator.set_state(state)


def keeping_unused_draws(keeps: bool) -> Any:
    """A context for tracing. Which draws are unused depends on whether there is a backward pass."""
    return inductor_config.patch(fallback_random=keeps)


def is_random(node: fx.Node) -> bool:
    """Whether it is one of Wootz's random operators, not switched off, and still without a seed."""
    if not isinstance(node.target, OpOverload) or str(node.target) not in _random_operators():
        return False
    arguments = arguments_of(node)
    is_off = arguments.get("train", arguments.get("training")) is False
    if node.target is ATTENTION:
        is_off = bool(arguments["dropout_p"] == 0)
    return not is_off and arguments.get("generator") is None


def give_seeds(graph: fx.Graph, nodes: Iterable[fx.Node]) -> list[fx.Node]:
    """To the random ones among `nodes`. Returns the nodes that draw the seeds."""
    by_device = defaultdict(list)
    for node in filter(is_random, nodes):
        if (device := _result(node).device).type in ("cpu", "cuda"):
            by_device[device].append(node)
    draws = []
    for device, takers in by_device.items():
        with _result(takers[0]).fake_mode:
            traced = torch.empty((len(takers), 2), dtype=torch.int64, device=device)
            rows = traced.unbind()
        draws.append(seeds := insert_draw(graph, len(takers), device))
        seeds.meta |= {"val": traced, "recompute": CheckpointPolicy.MUST_SAVE}
        for i, node in enumerate(takers):
            with graph.inserting_before(node):
                seed = graph.call_function(torch.ops.aten.select.int, (seeds, 0, i))
                arguments: tuple[Any, ...] = (node.target, seed, *node.args)
                pure = graph.call_function(seeded, arguments, node.kwargs)
            seed.meta["val"], pure.meta = rows[i], node.meta
            node.replace_all_uses_with(pure)
            graph.erase_node(node)
    return draws


def insert_draw(graph: fx.Graph, *arguments: Any) -> fx.Node:
    """Before all other work, so that it cuts no compiled part in two."""
    with graph.inserting_before(next(x for x in graph.nodes if x.op != "placeholder")):
        return graph.call_function(draw, arguments)


def _result(node: fx.Node) -> Any:
    return pytree.tree_leaves(node.meta["val"])[0]


@cache
def _random_operators() -> frozenset[str]:
    return frozenset([str(ATTENTION), *(x.name for x in _core.list_operators() if x.is_random)])
