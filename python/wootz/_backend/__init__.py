"""The backend behind `torch.compile(backend="wootz")`. PyTorch finds it by its entry point.

AOTAutograd turns Dynamo's graph into ATen graphs: one for inference, or a forward and a backward
one, which `training` splits. `partition` cuts each into what Wootz compiles and what stays in
PyTorch, `serialize` writes a compiled part for the importer, `segment` runs it, and `assembly`
joins the parts into one function. `collectives` orders a graph that communicates, `seeds` makes
random operators pure, and `freezing` keeps Programs that hold their weights up to date.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as aot_config
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import unset_fake_temporarily

from wootz._backend import seeds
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
        _inline_regions(module)
        compile_module = aot_autograd(
            inference_compiler=partial(_compile_inference, settings),
            fw_compiler=partial(_compile_forward, settings),
            bw_compiler=partial(_compile_backward, settings),
            partition_fn=split_joint_graph,
            decompositions=decompositions(),
            keep_inference_input_mutations=True,
        )
        with _tracing_config():
            return compile_module(module, example_inputs)
    except Error as error:
        # Raised here, Dynamo would wrap it in an error of its own, or be told to suppress it.
        return partial(_raise, error, module)


def _raise(error: Error, module: fx.GraphModule, *arguments: Any) -> Any:
    if TracingContext.try_get() is not None:
        # Under DDP, Dynamo tries each piece of a graph on fake tensors while it still compiles.
        return module(*arguments)
    raise type(error)(*error.args)


@contextmanager
def _tracing_config() -> Iterator[None]:
    # This pass is for traced calls of `backward`, but refuses dropout in any graph's checkpoint.
    remat = "remat_using_tags_for_fwd_loss_bwd_graph"
    traces_backward = getattr(torch._dynamo.config, "trace_autograd_ops", False)
    changes = {remat: False} if hasattr(aot_config, remat) and not traces_backward else {}
    with aot_config.patch(changes), seeds.keeping_unused_draws(True):
        yield


def _inline_regions(module: fx.GraphModule) -> None:
    """Each call of a nested compile region then gets seeds of its own."""
    try:
        from torch._higher_order_ops.passes.inline_invoke_subgraph import inline_invoke_subgraph
    except ImportError:
        return  # In older releases, a region that draws random numbers is a reported fallback.
    inline_invoke_subgraph(module)
    for part in module.modules():
        if isinstance(part, fx.GraphModule):
            part.recompile()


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
    # A checkpoint must recompute with the graph that first ran, since another may save other
    # tensors. Dynamo finds that graph again only if it tries a function's graphs oldest first.
    if set_most_recent_first := getattr(torch._C._dynamo.eval_frame, "_set_lru_cache", None):
        set_most_recent_first(False)
    return _compile_inference(settings, module, inputs)


def _compile_backward(settings: Settings, module: fx.GraphModule, _: Sequence[Any]) -> Boxed:
    saved = [x for x in module.graph.find_nodes(op="placeholder") if "tangents" not in x.name]
    with unset_fake_temporarily():
        return compile_graph(module, settings, resident=saved, is_backward=True)
