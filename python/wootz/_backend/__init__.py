"""The backend behind `torch.compile(backend="wootz")`. PyTorch finds it by its entry point.

AOTAutograd turns Dynamo's graph into ATen graphs: one for inference, or a forward and a backward
one, which `training` splits. `partition` cuts each into what Wootz compiles and what stays in
PyTorch, `serialize` writes a compiled part for the importer, `segment` runs it, and `assembly`
joins the parts into one function. `collectives` orders a graph that communicates.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.source import FSDPNNModuleSource
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import unset_fake_temporarily

from wootz._backend.assembly import Boxed, compile_graph
from wootz._backend.decompositions import decompositions
from wootz._backend.settings import Settings
from wootz._backend.training import split_joint_graph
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
        if settings.freeze and any(map(_is_sharded, module.graph.find_nodes(op="placeholder"))):
            raise WootzValueError(
                "freeze=True cannot see when DTensors or FSDP's weights change; leave freeze out, "
                "along with weight_dtype and precision='int8', which imply it"
            )
        return aot_autograd(
            inference_compiler=partial(_compile_inference, settings),
            fw_compiler=partial(_compile_forward, settings),
            bw_compiler=partial(_compile_backward, settings),
            partition_fn=split_joint_graph,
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


def _compile_forward(settings: Settings, module: fx.GraphModule, inputs: Sequence[Any]) -> Boxed:
    if settings.freeze:
        raise WootzValueError(
            "freeze=True is for inference, but this call needs gradients; make it under "
            "torch.no_grad() or torch.inference_mode(), or leave freeze out, along with "
            "weight_dtype and precision='int8', which imply it"
        )
    return _compile_inference(settings, module, inputs)


def _compile_backward(settings: Settings, module: fx.GraphModule, _: Sequence[Any]) -> Boxed:
    saved = [x for x in module.graph.find_nodes(op="placeholder") if "tangents" not in x.name]
    with unset_fake_temporarily():
        return compile_graph(module, settings, resident=saved, is_backward=True)
