"""The backend behind `torch.compile(backend="wootz")`. PyTorch finds it by its entry point.

AOTAutograd turns Dynamo's graph into ATen graphs: one for inference, or a forward and a backward
one. `partition` cuts each into what Wootz compiles and what stays in PyTorch, `serialize` writes a
compiled part for the importer, and `segment` runs it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as aot_config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import unset_fake_temporarily

from wootz._backend.decompositions import decompositions
from wootz._backend.partition import SAVED, Boxed, compile_graph
from wootz._backend.settings import Settings
from wootz._errors import Error, WootzValueError


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    try:
        settings = Settings.parse(mode, options or {})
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
        return partial(_raise, error)


def _raise(error: Error, *_: Any) -> NoReturn:
    raise type(error)(*error.args)


def _compile_inference(settings: Settings, module: fx.GraphModule, _: Sequence[Any]) -> Boxed:
    frozen: list[fx.Node] = []
    if settings.freeze and (metadata := TracingContext.get().fw_metadata) is not None:
        inputs = module.graph.find_nodes(op="placeholder")
        frozen = [inputs[index] for index in metadata.static_input_indices]
    with unset_fake_temporarily():
        return compile_graph(module, settings, frozen=frozen)


def _compile_forward(settings: Settings, module: fx.GraphModule, _: Sequence[Any]) -> Boxed:
    if settings.freeze:
        raise WootzValueError(
            "freeze=True is for inference, but this call needs gradients; make it under "
            "torch.no_grad() or torch.inference_mode(), or leave freeze out"
        )
    with unset_fake_temporarily():
        return compile_graph(module, settings)


def _compile_backward(settings: Settings, module: fx.GraphModule, _: Sequence[Any]) -> Boxed:
    with unset_fake_temporarily():
        return compile_graph(module, settings, is_backward=True)


def _split_joint_graph(
    joint: fx.GraphModule, inputs: Any, *, num_fwd_outputs: int, **settings: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """Chooses what the forward pass saves. Never a view, so that any layout will do for it."""
    with aot_config.patch(recompute_views=True):
        forward, backward = min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **settings
        )
    results = forward.graph.output_node().args[0]
    assert isinstance(results, Sequence)
    for node in set(results[num_fwd_outputs:]) - set(results[:num_fwd_outputs]):
        if isinstance(node, torch.fx.Node):
            node.meta[SAVED] = True
    return forward, backward
