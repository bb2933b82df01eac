"""Puts a traced `flex_attention` into the form that the importer reads."""

import copy
import operator
from typing import Any

import torch
from torch import fx
from torch._guards import detect_fake_mode
from torch.fx.passes.fake_tensor_prop import FakeTensorProp
from torch.utils import _pytree as pytree


def is_flex_attention(node: fx.Node) -> bool:
    return node.op == "call_function" and getattr(node.target, "__name__", "") == "flex_attention"


def plain_arguments(node: fx.Node) -> tuple[Any, ...]:
    """Queries, keys and values, the score and mask functions, the scale, and what each reads.

    The block mask is left out: it only sums up the mask function, which is all that eager uses.
    """
    arguments: Any = node.args
    query, key, value, score, block_mask, scale, _, of_score, of_mask = arguments
    wide = torch.promote_types(query.meta["val"].dtype, torch.float32)
    functions = _in_aten(score, wide), _in_aten(block_mask[-1], None)
    return query, key, value, *functions, scale, list(of_score), list(of_mask)


def _in_aten(reference: fx.Node, score_dtype: torch.dtype | None) -> fx.GraphModule:
    """PyTorch traces a score in the queries' dtype, but computes it in float32 or wider."""
    traced = operator.attrgetter(str(reference.target))(reference.graph.owning_module)
    graph = copy.deepcopy(traced.graph)
    for node in graph.nodes:
        if getattr(node.target, "__name__", "") == "flat_apply" and "ModIndex" in str(node.args):
            _, _, _, table, *indices = node.args
            node.target, node.args = torch.ops.aten.index.Tensor, (table, indices)
        elif node.op == "get_attr":
            constant = operator.attrgetter(node.target)(traced)
            if isinstance(constant, torch.Tensor) and constant.ndim == 0:
                node.op, node.target = "call_function", torch.ops.aten.scalar_tensor.default
                node.args, node.kwargs = (constant.item(),), {"dtype": constant.dtype}
    graph.eliminate_dead_code()
    graph.output_node().args = (tuple(pytree.tree_leaves(graph.output_node().args)),)
    function = fx.GraphModule(traced, graph)
    values = [x.meta["val"] for x in graph.find_nodes(op="placeholder")]
    mode = detect_fake_mode(values)
    assert mode is not None
    with mode:
        if score_dtype is not None:
            values[0] = values[0].to(score_dtype)
        FakeTensorProp(function, mode).propagate_dont_convert_inputs(*values)
    return function
