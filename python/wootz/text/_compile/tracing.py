"""Records a model's forward pass over the new tokens of many sequences.

Without recurrent state, the tokens lie in one row, and only attention tells their sequences apart.
With it, a call has one token of each sequence, and a second method takes a chunk of one prompt.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

from wootz._backend.serialize import serialize
from wootz._errors import Error, WootzNotImplementedError
from wootz.text._compile.layers import IMPLEMENTATION
from wootz.text._compile.operators import PlainerOperators
from wootz.text._compile.recurrence import State, TracingCache
from wootz.text._compile.weights import Weights, replaced

CHUNK_TOKENS = 32
_MOST_TOKENS = 1024
"""More than the engine ever puts into one call."""
# Cost models take these for typical.
_TOKENS = 53
_PICKED = 5

Method = tuple[str, str, dict[str, Any]]
"""A name, the JSON of a graph, and its constants."""


def cache_keyword(model: Any) -> str:
    parameters = inspect.signature(model.forward).parameters
    return next((x for x in ("cache", "cache_params") if x in parameters), "past_key_values")


def trace(weights: Weights, states: list[State]) -> list[Method]:
    name = type(weights.model).__name__
    try:
        if states:
            return [_Tracer(weights, states, x).run() for x in ("forward", "chunk")]
        return [_Tracer(weights, states, "forward").run()]
    except Error as error:
        raise type(error)(f"{name} cannot be compiled: {error}") from error
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise WootzNotImplementedError(
            f"{name} cannot be compiled, since its forward pass cannot be traced: {reason}"
        ) from error


class _Tracer:
    def __init__(self, weights: Weights, states: list[State], method: str) -> None:
        self._weights, self._states, self._method = weights, states, method
        self._has_row_for_each_token = bool(states) and method == "forward"
        self._past_varies = True
        self._tokens_by_steps = 0

    def run(self) -> Method:
        try:
            graph = self._record()
        except Error:
            raise
        except Exception:
            # It takes the length of its cache for a size. The comparison with eager shows whether
            # it also takes it for a position.
            self._past_varies = False
            graph = self._record()
        if self._method == "chunk" and not self._reads_every_state(graph):
            # Its scan over many tokens always starts from zero.
            self._tokens_by_steps = CHUNK_TOKENS
            graph = self._record()
        *nodes, output = graph.graph.nodes
        inputs = [node for node in nodes if node.op == "placeholder"]
        calls = [node for node in nodes if node.op != "placeholder"]
        attends = any(x.target is torch.ops.wootz.sequence_attention.default for x in calls)
        if not attends and not self._states:
            raise WootzNotImplementedError(
                "it does not take its attention from transformers.AttentionInterface"
            )
        if self._method == "forward" and not _is_free(inputs[0].meta["val"].shape[0]):
            raise WootzNotImplementedError("its forward pass depends on the number of tokens")
        program, constants = serialize(graph, inputs, calls, output.args[0], has_destination=False)
        return (
            self._method,
            program,
            {x: self._weights.for_compiler(y) for x, y in constants.items()},
        )

    def _reads_every_state(self, graph: Any) -> bool:
        *_, rows = graph.graph.find_nodes(op="placeholder")
        return sum(len(parts.users) for parts in rows.users) >= len(self._states)

    def _record(self) -> Any:
        mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)

        def size(example: int) -> Any:
            context: Any = StatelessSymbolicContext(dynamic_sizes=[DimDynamic.DYNAMIC])
            return mode.from_tensor(torch.empty(example), symbolic_context=context).shape[0]

        tokens = size(_TOKENS) if self._method == "forward" else CHUNK_TOKENS
        sizes = [tokens, tokens, size(_PICKED)]
        mode.static_shapes = True  # for the weights
        with mode:
            inputs = [torch.empty(count, dtype=torch.int64) for count in sizes]
            if self._states:
                rows = tokens if self._has_row_for_each_token else 1
                inputs.append(torch.empty(rows, sum(math.prod(x.shape) for x in self._states)))
            graph = make_fx(lambda *given: self._forward(*given), pre_dispatch=True)(*inputs)
        graph.graph.eliminate_dead_code(lambda node: node.is_impure() and _is_operator(node))
        return graph

    def _forward(
        self, tokens: Tensor, positions: Tensor, picked: Tensor, rows: Tensor | None = None
    ) -> list[Tensor]:
        model = self._weights.model
        axis = 1 if self._has_row_for_each_token else 0
        past = positions[:, None] if axis else positions - torch.arange(tokens.shape[0])
        cache = TracingCache(model.config, past if self._past_varies else 0, self._states, rows)
        cache.tokens_by_steps = self._tokens_by_steps
        picks: list[Tensor] = []

        def pick(hidden: Tensor) -> Tensor:
            picks.append(hidden.flatten(0, -2).index_select(0, picked)[None])
            return picks[-1]

        # The head is the largest layer, and most tokens need no logits.
        head = model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, x: (pick(x[0]), *x[1:])), _steady(model):
            logits = self._weights.call(
                lambda x: x.to(torch.float32),
                IMPLEMENTATION,
                input_ids=tokens.unsqueeze(axis),
                position_ids=positions.unsqueeze(axis),
                use_cache=True,
                return_dict=True,
                **{cache_keyword(model): cache},
            ).logits
        logits = (logits if picks else pick(logits))[0].float()
        return [logits, cache.rows()] if self._states else [logits]


def _is_free(size: Any) -> bool:
    if not isinstance(size, torch.SymInt) or not size.node.expr.is_Symbol:
        return False
    bounds = size.node.shape_env.bound_sympy(size.node.expr)
    return bool(bounds.lower <= 2 and bounds.upper >= _MOST_TOKENS)


def _is_operator(node: Any) -> bool:
    """Not so the calls that only switch a mode, such as autograd's."""
    return node.op != "call_function" or isinstance(node.target, torch._ops.OpOverload)


@contextmanager
def _steady(model: Any) -> Iterator[None]:
    """Keeps a model from what would tie a token's result to the others in its call."""
    with ExitStack() as stack:
        stack.enter_context(PlainerOperators())
        for module in model.modules():
            # Within the context that a model is given, these frequencies never change.
            kind = vars(module).get("rope_type")
            if any(x in str(kind) for x in ("dynamic", "longrope")):
                plain = "default" if isinstance(kind, str) else dict.fromkeys(kind or (), "default")
                stack.enter_context(replaced(module, "rope_type", plain))
                for name, original in list(module.named_buffers(recurse=False)):
                    if "original_" in name:
                        current = name.replace("original_", "")
                        stack.enter_context(replaced(module, current, original.clone()))
            # A scan gives the same in chunks of any size, and pads its input to one.
            if "chunk_size" in vars(module) and "conv1d" in module._modules:
                stack.enter_context(replaced(module, "chunk_size", CHUNK_TOKENS))
        yield
