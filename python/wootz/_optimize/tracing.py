"""Records one call of a module as a graph, which then serves the calls that are like it."""

from __future__ import annotations

import inspect
import logging
import operator
import pickle
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, fx
from torch._export.utils import _compiling_state_context
from torch._ops import OpOverload
from torch._subclasses import FakeTensor
from torch.amp.autocast_mode import _enter_autocast
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.runtime_assert import insert_deferred_runtime_asserts
from torch.overrides import TorchFunctionMode

from wootz._backend.nodes import arguments_of
from wootz._backend.segment import Plan, Segment, Subgraph
from wootz._backend.settings import Settings
from wootz._errors import WootzNotImplementedError
from wootz._export.whole_operators import kept_whole
from wootz._optimize import trees
from wootz._optimize.symbols import Environment, Freedom, Symbols

aten = torch.ops.aten


class Call(NamedTuple):
    tree: trees.Tree
    leaves: list[Any]
    objects: list[object]

    @staticmethod
    def of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        flat = trees.Flat()
        return Call(flat.add((args, kwargs)), flat.leaves, flat.objects)


class Trace:
    """It is compiled when it first runs, and again when a weight has changed."""

    def __init__(
        self, forward: Callable[..., Any], call: Call, freedom: Freedom, settings: Settings
    ) -> None:
        self.tree = call.tree
        places = trees.places(call.tree)
        with _tracing():
            symbols = Symbols(call.leaves, places, freedom)
            recording = _Recording(forward, call.tree, symbols.environment)
            with symbols.mode:
                module = make_fx(lambda *leaves: recording.run(leaves), pre_dispatch=True)(
                    *symbols.leaves
                )
            if any(symbols.environment.deferred_runtime_asserts.values()):
                insert_deferred_runtime_asserts(module, symbols.environment, "optimize")
            _keep_what_counts(module.graph)
        _guard_squeezes(module.graph)
        self.accepts = symbols.condition()
        self._results, self._positions, self._extras = recording.results

        inputs = list(module.graph.find_nodes(op="placeholder"))
        for node, leaf in zip(inputs, symbols.leaves, strict=True):
            node.meta.setdefault("val", leaf)
        weights = _take_weights(module)
        written = _written(module.graph)
        if any(node in written and not at.objects for node, at in zip(inputs, places, strict=True)):
            raise WootzNotImplementedError("it writes to an argument")
        if not written.isdisjoint(weights):
            raise WootzNotImplementedError("it writes to a buffer, as in training")
        self._weights = list(weights.values())
        *nodes, output = module.graph.nodes
        body = [x for x in nodes if x.op != "placeholder" and x not in weights]
        subgraph = Subgraph(module, [*inputs, *weights], body, list(output.args[0]))
        frozen = weights if settings.freeze else ()
        plan = Plan.of(
            subgraph, written=written, frozen=frozen, any_layout=(), releases_inputs=False
        )
        # A call with a cache is a step of a generation.
        plan.is_bound_by_memory = any(map(trees.is_cache, call.objects))
        self._segment = Segment(plan, settings)

    def run(self, call: Call) -> Any:
        outputs = self._segment.run([*call.leaves, *self._weights])
        known = [*call.leaves, *self._extras, *outputs]
        leaves = map(known.__getitem__, self._positions)
        result, changes = trees.build(self._results, leaves, list(call.objects))
        for changed, attributes in changes:
            changed.__dict__ = attributes
        return result


class _Recording:
    """Calls `forward` with fake leaves, and notes what it gives and what it does to its objects."""

    def __init__(
        self, forward: Callable[..., Any], tree: trees.Tree, environment: Environment
    ) -> None:
        self._forward, self._tree, self._environment = forward, tree, environment
        self.results: tuple[trees.Tree, list[int], list[Any]] = ((), [], [])
        """Their tree; each leaf's position among the inputs, the extras and the outputs; and the
        extras, which are the leaves that no call changes."""

    def run(self, leaves: Sequence[Any]) -> list[Any]:
        objects: list[object] = []
        arguments = trees.build(self._tree, iter(leaves), objects)
        before = [_Contents(x, objects) for x in (arguments, *objects)]
        with _Operators(self._environment), _refusing_python_draws():
            result = self._forward(*arguments[0], **arguments[1])
        if before[0].have_changed():
            raise WootzNotImplementedError("it changes a list or a dict that it is given")
        changes = [(x.holder, vars(x.holder)) for x in before[1:] if x.have_changed()]
        flat = trees.Flat(objects)
        tree = flat.add((result, changes))

        given = {id(x) for x in leaves}
        distinct = [x for key, x in {id(x): x for x in flat.leaves}.items() if key not in given]
        extras = [x for x in distinct if not isinstance(x, _TRACED)]
        outputs = [x for x in distinct if isinstance(x, _TRACED)]
        position = {id(x): i for i, x in enumerate([*leaves, *extras, *outputs])}
        self.results = tree, [position[id(x)] for x in flat.leaves], extras
        return outputs


_TRACED = (FakeTensor, torch.SymInt, torch.SymFloat, torch.SymBool)


class _Contents:
    """What a container or an object holds, down to the objects within it."""

    def __init__(self, holder: Any, objects: Sequence[object]) -> None:
        self.holder, self._objects = holder, objects
        self._tree, self._leaves = self._read()

    def have_changed(self) -> bool:
        tree, leaves = self._read()
        return tree != self._tree or not trees.are_identical(leaves, self._leaves)

    def _read(self) -> tuple[trees.Tree, list[Any]]:
        flat = trees.Flat(self._objects)
        return flat.add(getattr(self.holder, "__dict__", self.holder)), flat.leaves


class _Operators(TorchFunctionMode):
    """Sees each call that the model makes of PyTorch."""

    def __init__(self, environment: Environment) -> None:
        super().__init__()
        self._environment = environment

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        # These ways to reach a real tensor's values would leave no mark in the graph.
        if func == _GET_DATA:
            func = Tensor.detach
        elif func in _TO_PYTHON and not isinstance(args[0], FakeTensor):
            raise WootzNotImplementedError("it reads the values of a weight in Python")
        is_pytorchs = not inspect.isfunction(func) or func.__module__.startswith("torch.")
        self._environment.operator = getattr(func, "__name__", "") if is_pytorchs else None
        try:
            return func(*args, **(kwargs or {}))
        finally:
            self._environment.operator = None


_GET_DATA = vars(torch._C.TensorBase)["data"].__get__
_TO_PYTHON = (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.data_ptr)


@contextmanager
def _refusing_python_draws() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    yield
    if python != random.getstate() or pickle.dumps(numpy) != pickle.dumps(np.random.get_state()):
        random.setstate(python)
        np.random.set_state(numpy)
        raise WootzNotImplementedError("it draws random numbers in Python")


@contextmanager
def _tracing() -> Iterator[None]:
    # PyTorch would print each failure, though the next attempt may succeed.
    loggers = [logging.getLogger(x) for x in _LOGGERS]
    were_disabled = [x.disabled for x in loggers]
    try:
        for logger in loggers:
            logger.disabled = True
        with (
            torch.inference_mode(False),
            torch.no_grad(),
            kept_whole(),
            # Libraries then leave out the shortcuts that look at values.
            _compiling_state_context(),
            # PyTorch's own code then takes the way that also serves a size of 1.
            shape_config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
        ):
            yield
    finally:
        for logger, was_disabled in zip(loggers, were_disabled, strict=True):
            logger.disabled = was_disabled


_LOGGERS = (
    "torch._subclasses.fake_tensor",
    "torch.fx.experimental.recording",
    "torch.fx.experimental.symbolic_shapes",
)


def _is_random(node: fx.Node) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    given = arguments_of(node)
    is_off = given.get("train", given.get("training")) is False
    rate = given.get("dropout_p", given.get("dropout", given.get("p") if "train" in given else 1))
    return not is_off and bool(rate != 0)


def _keep_what_counts(graph: fx.Graph) -> None:
    """Drops the calls that only switch a mode, and all that is unused."""

    def has_effect(node: fx.Node) -> bool:
        is_operator = node.op != "call_function" or isinstance(node.target, OpOverload)
        return is_operator and node.is_impure(impure_random=False)

    for node in graph.find_nodes(op="call_function", target=_enter_autocast):
        if node.args[2] is not False:
            raise WootzNotImplementedError("it uses autocast")
    graph.eliminate_dead_code(has_effect)
    if any(map(_is_random, graph.nodes)):
        raise WootzNotImplementedError("it draws random numbers, as in training")


def _guard_squeezes(graph: fx.Graph) -> None:
    """PyTorch keeps an axis whose size varies, and does not note that it took that for no 1."""
    for node in graph.nodes:
        if getattr(node.target, "overloadpacket", None) in (aten.squeeze, aten.squeeze_):
            shape = node.args[0].meta["val"].shape
            axes = arguments_of(node).get("dim", range(len(shape)))
            for axis in ([axes] if isinstance(axes, int) else axes) if shape else ():
                bool(shape[axis] == 1)


def _written(graph: fx.Graph) -> set[fx.Node]:
    """The nodes whose memory may be written to, also through a view."""
    owners: dict[fx.Node, fx.Node] = {}
    written: list[fx.Node] = []
    for node in graph.nodes:
        schema = getattr(node.target, "_schema", None)
        is_view = schema is not None and any(x.alias_info for x in schema.returns)
        if (is_view or node.target is operator.getitem) and node.all_input_nodes:
            owners[node] = owners.get(node.all_input_nodes[0], node.all_input_nodes[0])
        if schema is None:
            continue
        given = arguments_of(node)
        names = [x.name for x in schema.arguments if x.alias_info and x.alias_info.is_write]
        # A norm's schema does not say so.
        if given.get("training") or given.get("use_input_stats"):
            names += given.keys() & {"running_mean", "running_var"}
        fx.map_arg([given[name] for name in names], written.append)
    return {owners.get(node, node) for node in written}


def _take_weights(module: fx.GraphModule) -> dict[fx.Node, Tensor]:
    """One node for each tensor that the module reached by itself, but for those that it made."""
    first: dict[int, fx.Node] = {}
    weights: dict[fx.Node, Tensor] = {}
    for node in list(module.graph.find_nodes(op="get_attr")):
        value = getattr(module, str(node.target))
        is_made = any(x.target is aten.lift_fresh_copy.default for x in node.users)
        if not isinstance(value, Tensor) or is_made or value.numel() == 0:
            continue
        if first.setdefault(id(value), node) is node:
            weights[node] = value
        else:
            node.replace_all_uses_with(first[id(value)])
            module.graph.erase_node(node)
    return weights
