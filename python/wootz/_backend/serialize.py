"""Writes FX nodes as the JSON of a `.pt2` file, and only the parts that the importer reads.

Every input becomes a tensor, because only tensors' shapes can set a Program's sizes: a size `n` is
an empty tensor of shape [n, 0], and any other number is a tensor of rank 0.
"""

from __future__ import annotations

import inspect
import json
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import sympy
import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

from wootz import _core
from wootz._backend import records, seeds
from wootz._backend.records import Json
from wootz._errors import WootzNotImplementedError
from wootz._flex_attention import is_flex_attention, plain_arguments

_HIGHEST_POWER = 16  # of a size, in what the importer reads
_DESTINATION = "destination of results"
_LEAF: Json = {"type": None, "context": None, "children_spec": []}


def is_size(value: object) -> bool:
    return isinstance(value, torch.SymInt) and statically_known_true(value >= 0)


def tensor_maker(value: object) -> Callable[[Any], Any] | None:
    """What turns an input that was traced as `value` into its tensor; None if it is one."""
    if isinstance(value, torch.Tensor):
        return None
    if is_size(value):
        return _tensor_of_size
    return partial(np.array, dtype=torch.empty(0, dtype=records.number_dtype(value)).numpy().dtype)


def _tensor_of_size(size: int) -> Any:
    return np.empty((size, 0), np.uint8)


def serialize(
    module: fx.GraphModule,
    inputs: Sequence[fx.Node],
    nodes: Iterable[fx.Node],
    outputs: Sequence[fx.Node],
    has_destination: bool = True,
) -> tuple[str, dict[str, torch.Tensor]]:
    """The program, and its constants by name. With `has_destination` it takes an empty tensor
    before `inputs`, whose kind and device its results get.
    """
    writer = _GraphWriter(module, ranges={})
    names = [node.name for node in inputs]
    if has_destination:
        names.insert(0, _DESTINATION)
        writer.add_tensor_input(_DESTINATION, records.dense_meta(torch.uint8, [records.size_of(0)]))
    writer.add_outermost_inputs(inputs)
    graph = writer.finish(nodes, outputs)
    input_specs: list[Json] = [{"user_input": {}}] * len(names)
    input_specs += [{"tensor_constant": {"tensor_constant_name": x}} for x in writer.constants]
    no_keywords = {"type": "builtins.dict", "context": "[]", "children_spec": []}
    call = {
        "in_spec": json.dumps([1, _tuple_spec([_tuple_spec([_LEAF] * len(names)), no_keywords])]),
        "out_spec": json.dumps([1, _tuple_spec([_LEAF] * len(outputs))]),
        "forward_arg_names": names,
    }
    program = {
        "schema_version": {"major": 8},
        "torch_version": torch.__version__,
        "graph_module": {
            "graph": graph,
            "signature": {
                "input_specs": input_specs,
                "output_specs": [{"user_output": {}}] * len(outputs),
            },
            "module_call_graph": [{"signature": call}],
        },
        "range_constraints": writer.ranges,
    }
    return json.dumps(program), writer.constants


def operator_name(node: fx.Node) -> str:
    target = node.args[0] if node.target is seeds.seeded else node.target
    if isinstance(target, OpOverload):
        return str(target)
    if isinstance(target, HigherOrderOperator):
        return f"higher_order.{target.__name__}"
    return f"{target.__module__}.{getattr(target, '__name__', target)}"


class _GraphWriter:
    def __init__(self, module: fx.GraphModule, ranges: dict[str, Json]) -> None:
        self.module = module
        self.ranges = ranges
        self.constants: dict[str, torch.Tensor] = {}
        self._inputs: list[Json] = []
        self._nodes: list[Json] = []
        self._tensors: dict[str, Json] = {}
        self._integers: dict[str, Json] = {}
        # How arguments refer to each node's value: a list, for a node with several results.
        self._values: dict[fx.Node, Any] = {}

    def add_tensor_input(self, name: str, meta: Json) -> Json:
        self._tensors[name] = meta
        self._inputs.append({"as_tensor": {"name": name}})
        return self._inputs[-1]

    def add_outermost_inputs(self, inputs: Sequence[fx.Node]) -> None:
        values = [node.meta.get("val") for node in inputs]
        sizes = [size for value in values for size in _shape_of_input(value)]
        known = {size.node.expr for size in sizes if isinstance(size, torch.SymInt)}
        for node, value in zip(inputs, values, strict=True):
            shape = [self._input_size(size, known) for size in _shape_of_input(value)]
            if isinstance(value, torch.Tensor):
                meta = records.tensor_meta(value) | {"sizes": shape}
                self._values[node] = self.add_tensor_input(node.name, meta)
                continue
            dtype = torch.uint8 if shape else records.number_dtype(value)
            arguments = {"self": self.add_tensor_input(node.name, records.dense_meta(dtype, shape))}
            self._values[node] = self._declare(f"{node.name}.value", value)
            if shape:
                arguments["dim"] = {"as_int": 0}
            target = "aten.sym_size.int" if shape else "aten._local_scalar_dense.default"
            self._add_call(target, arguments.items(), [self._values[node]])

    def finish(self, nodes: Iterable[fx.Node], outputs: Iterable[Any]) -> Json:
        for node in nodes:
            self._add_node(node)
        return {
            "inputs": self._inputs,
            "outputs": [self._argument(output) for output in outputs],
            "nodes": self._nodes,
            "tensor_values": self._tensors,
            "sym_int_values": self._integers,
        }

    def _input_size(self, size: int | torch.SymInt, known: set[sympy.Expr]) -> Json:
        """A size that does not follow from the others is a symbol of its own."""
        record = records.size_of(size)
        if not isinstance(size, torch.SymInt) or "as_int" in record:
            return record
        expression = size.node.expr
        if expression.is_Symbol:
            self._record_range(size)
        elif not (expression.free_symbols <= known and _importer_reads(expression)):
            name = re.sub(r"[^\w+*/,()-]", "", str(expression))
            return {"as_expr": record["as_expr"] | {"expr_str": f"Symbol('{name}')"}}
        return record

    def _record_range(self, symbol: torch.SymInt) -> None:
        bounds = symbol.node.shape_env.bound_sympy(symbol.node.expr)
        low, high = (int(x) if x.is_Integer else None for x in (bounds.lower, bounds.upper))
        # The importer reads a least size of 2 as 0, but here Dynamo's guards enforce it.
        self.ranges[str(symbol.node.expr)] = {"min_val": 1 if low == 2 else low, "max_val": high}

    def _add_node(self, node: fx.Node) -> None:
        if node.op == "get_attr":
            self._values[node] = self._attribute(node)
        elif node.op == "placeholder":
            self._values[node] = self._declare(node.name, node.meta["val"])
            self._inputs.append(self._values[node])
        elif node.target is operator.getitem:
            source, index = node.args
            assert isinstance(source, fx.Node)
            self._values[node] = self._values[source][index]
        elif node.target is torch.sym_sum:
            self._add_sum(node)
        elif node.target is torch.ops.aten.as_strided_scatter.default:
            self._add_strided_scatter(node)
        else:
            results = self._values[node] = self._declare(node.name, node.meta.get("val"))
            arguments = [(name, self._argument(value)) for name, value in _named_arguments(node)]
            flat = pytree.tree_leaves(results, is_leaf=lambda x: isinstance(x, dict))
            self._add_call(operator_name(node), arguments, flat, _module_path(node))

    def _add_sum(self, node: fx.Node) -> None:
        total: Json = {"as_int": 0}
        for i, term in enumerate(pytree.tree_leaves(node.args)):
            operands = [("a", total), ("b", self._argument(term))]
            total = {"as_sym_int": {"as_name": f"{node.name}.{i}"}}
            self._add_call("_operator.add", operands, [total])
        self._values[node] = total

    def _add_strided_scatter(self, node: fx.Node) -> None:
        """As the write that it stands for, since the importer knows how a storage is laid out."""
        arguments = {name: self._argument(value) for name, value in _named_arguments(node)}
        base, source = arguments.pop("self"), arguments.pop("src")
        result = self._values[node] = self._declare(node.name, node.meta["val"])
        window = {"as_tensor": {"name": f"{node.name}.window"}}
        self._add_call("aten.clone.default", [("self", base)], [result])
        self._add_call("aten.as_strided.default", [("self", result), *arguments.items()], [window])
        self._add_call("aten.copy_.default", [("self", window), ("src", source)], [])

    def _add_call(
        self, target: str, inputs: Iterable[tuple[str, Json]], outputs: list[Json], path: str = ""
    ) -> None:
        self._nodes.append(
            {
                "target": target,
                "inputs": [{"name": name, "arg": argument} for name, argument in inputs],
                "outputs": outputs,
                "metadata": {"nn_module_stack": f",{path},"},
            }
        )

    def _attribute(self, node: fx.Node) -> Json:
        value = operator.attrgetter(str(node.target))(self.module)
        if isinstance(value, torch.Tensor):
            self.constants[node.name] = value
            return self.add_tensor_input(node.name, records.tensor_meta(value))
        if not isinstance(value, fx.GraphModule):
            raise WootzNotImplementedError(f"it takes a {type(value).__name__}")
        return self._subgraph(value)

    def _subgraph(self, value: fx.GraphModule) -> Json:
        if any(map(seeds.is_random, value.graph.nodes)):
            raise WootzNotImplementedError("its subgraph draws random numbers")
        inner = _GraphWriter(value, self.ranges)
        *nodes, output = value.graph.nodes
        graph = inner.finish(nodes, pytree.tree_leaves(output.args))
        if inner.constants:
            raise WootzNotImplementedError("its subgraph holds a constant tensor")
        return {"as_graph": {"graph": graph}}

    def _declare(self, name: str, value: object) -> Any:
        if isinstance(value, torch.Tensor):
            self._tensors[name] = records.tensor_meta(value)
            return {"as_tensor": {"name": name}}
        if isinstance(value, list | tuple):
            return [self._declare(f"{name}.{i}", item) for i, item in enumerate(value)]
        if value is None:
            return records.NONE
        if isinstance(value, torch.SymInt) and value.node.expr.is_Symbol:
            self._integers[name] = records.size_of(value)
            self._record_range(value)
        kind = {torch.bool: "as_sym_bool", torch.int64: "as_sym_int", torch.float64: "as_sym_float"}
        return {kind[records.number_dtype(value)]: {"as_name": name}}

    def _argument(self, value: Any) -> Json:
        if isinstance(value, fx.Node):
            reference = self._values[value]
            return {"as_optional_tensors": reference} if isinstance(reference, list) else reference
        if isinstance(value, list | tuple):
            # Of the kinds of list, this one may hold anything.
            return {"as_optional_tensors": [self._argument(item) for item in value]}
        if isinstance(value, fx.GraphModule):
            return self._subgraph(value)
        return records.literal(value)


def _named_arguments(node: fx.Node) -> list[tuple[str, Any]]:
    target: Any = node.target
    args, kwargs = node.args, node.kwargs
    if target is seeds.seeded:
        target, args, kwargs = args[0], args[2:], kwargs | {_core.SEED_ARGUMENT: args[1]}
    if is_flex_attention(node):
        args = plain_arguments(node)
    if isinstance(target, OpOverload):
        names = [parameter.name for parameter in target._schema.arguments]
    elif isinstance(target, HigherOrderOperator):
        names = [""] * len(args)
    else:
        try:
            names = list(inspect.signature(target).parameters)
        except ValueError:
            raise WootzNotImplementedError("") from None
    return [*zip(names, args, strict=False), *kwargs.items()]


def _module_path(node: fx.Node) -> str:
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    return _dotted(next(reversed(stack.values()))[0]) if stack else ""


@lru_cache(maxsize=1024)
def _dotted(source: str) -> str:
    """'layers.0' for Dynamo's "L['self']._modules['layers'][0]"."""
    return ".".join(word for word in re.findall(r"\w+", source)[2:] if word != "_modules")


def _shape_of_input(value: Any) -> Sequence[int | torch.SymInt]:
    if isinstance(value, torch.Tensor):
        return value.shape
    return (value, 0) if is_size(value) else ()


def _importer_reads(expression: sympy.Expr) -> bool:
    heads = ("Add", "Mul", "FloorDiv", "CleanDiv", "Mod", "PythonMod", "Min", "Max")
    return all(
        part.is_Symbol
        or part.is_Integer
        or type(part).__name__ in heads
        or (part.is_Pow and part.exp in range(2, _HIGHEST_POWER + 1))
        for part in sympy.preorder_traversal(expression)
    )


def _tuple_spec(children: list[Json]) -> Json:
    return {"type": "builtins.tuple", "context": "null", "children_spec": children}
