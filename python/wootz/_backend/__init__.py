"""The backend behind `torch.compile(backend="wootz")`. PyTorch finds it by its entry point.

AOTAutograd turns Dynamo's graph into ATen graphs: one for inference, or a forward and a backward
one. `partition` cuts each into what Wootz compiles and what stays in PyTorch, `serialize` writes a
compiled part for the importer, and `segment` runs it. `collectives` orders a graph that
communicates.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.source import FSDPNNModuleSource
from torch._functorch import config as aot_config
from torch._functorch.partitioners import min_cut_rematerialization_partition, must_recompute
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import unset_fake_temporarily

from wootz._backend.collectives import is_distributed
from wootz._backend.decompositions import decompositions
from wootz._backend.partition import SAVED, Boxed, compile_graph
from wootz._backend.settings import Settings
from wootz._errors import Error, WootzValueError

_ATTENTION = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    try:
        settings = Settings.parse(mode, options or {})
        if settings.freeze and any(map(_is_sharded, module.graph.find_nodes(op="placeholder"))):
            raise WootzValueError(
                "freeze=True cannot see when DTensors or FSDP's weights change; leave freeze out, "
                "along with weight_dtype and precision='int8', which imply it"
            )
        return aot_autograd(
            inference_compiler=partial(_compile_inference, settings),
            fw_compiler=partial(_compile_forward, settings),
            bw_compiler=partial(_compile_backward, settings),
            partition_fn=_split_joint_graph,
            decompositions=decompositions(),
            keep_inference_input_mutations=True,
        )(module, example_inputs)
    except Error as error:
        # Raised here, Dynamo would wrap it in an error of its own, or be told to suppress it.
        return partial(_raise, error, module)


def _raise(error: Error, module: fx.GraphModule, *arguments: Any) -> Any:
    if TracingContext.try_get() is not None:
        # Under DDP, Dynamo tries each piece of a graph on fake tensors while it still compiles.
        return module(*arguments)
    raise type(error)(*error.args)


def _is_sharded(dynamo_input: fx.Node) -> bool:
    """A write to such a tensor leaves the version of the tensor that Wootz gets as it was."""
    source = getattr(dynamo_input, "_dynamo_source", None)
    while source is not None and not isinstance(source, FSDPNNModuleSource):
        source = getattr(source, "base", None)
    return source is not None or hasattr(dynamo_input.meta.get("example_value"), "device_mesh")


def _weights(module: fx.GraphModule) -> list[fx.Node]:
    metadata = TracingContext.get().fw_metadata
    static = set(metadata.static_input_indices if metadata is not None else ())
    return [x for i, x in enumerate(module.graph.find_nodes(op="placeholder")) if i in static]


def _compile_inference(settings: Settings, module: fx.GraphModule, _: Sequence[Any]) -> Boxed:
    with unset_fake_temporarily():
        return compile_graph(module, settings, resident=_weights(module))


def _compile_forward(settings: Settings, module: fx.GraphModule, _: Sequence[Any]) -> Boxed:
    if settings.freeze:
        raise WootzValueError(
            "freeze=True is for inference, but this call needs gradients; make it under "
            "torch.no_grad() or torch.inference_mode(), or leave freeze out, along with "
            "weight_dtype and precision='int8', which imply it"
        )
    with unset_fake_temporarily():
        return compile_graph(module, settings, resident=_weights(module))


def _compile_backward(settings: Settings, module: fx.GraphModule, _: Sequence[Any]) -> Boxed:
    saved = [x for x in module.graph.find_nodes(op="placeholder") if "tangents" not in x.name]
    with unset_fake_temporarily():
        return compile_graph(module, settings, resident=saved, is_backward=True)


def _split_joint_graph(
    joint: fx.GraphModule, inputs: Any, *, num_fwd_outputs: int, **settings: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Chooses what the forward pass saves. Never a view, so that any layout will do for it."""
    # Two collectives that are equal here may differ on another rank, which would wait for both.
    merges = aot_config.cse and not any(map(is_distributed, joint.graph.nodes))
    _hide_attention(joint)
    with aot_config.patch(recompute_views=True, cse=merges):
        forward, backward = min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **settings
        )
    _reveal_attention(forward)
    _reveal_attention(backward)
    results = forward.graph.output_node().args[0]
    assert isinstance(results, Sequence)
    for node in set(results[num_fwd_outputs:]) - set(results[:num_fwd_outputs]):
        if isinstance(node, torch.fx.Node):
            node.meta[SAVED] = True
    return forward, backward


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
