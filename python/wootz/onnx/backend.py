"""Wootz as an `onnx.backend.base.Backend`. This module needs the `onnx` package."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.backend import base

from wootz import _core
from wootz._errors import WootzValueError
from wootz.onnx._session import InferenceSession

__all__ = ["Backend", "BackendRep", "prepare", "run_model", "run_node", "supports_device"]

# Wootz holds each of these in a byte.
_WIDENED = {"int4": "int8", "uint4": "uint8", "int2": "int8", "uint2": "uint8"}


def _given(value: Any) -> NDArray[Any]:
    is_proto = isinstance(value, onnx.TensorProto)
    array = onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)
    return array.astype(_WIDENED.get(array.dtype.name, array.dtype), copy=False)


def _taken(value: Any, declared: onnx.ValueInfoProto) -> Any:
    code = declared.type.tensor_type.elem_type
    if not code:
        return value
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
    if isinstance(value, _core.Buffer):  # NumPy itself lacks the dtype
        return value.view(getattr(_core.DType, f"uint{8 * dtype.itemsize}")).to_numpy().view(dtype)
    return value.astype(dtype) if dtype.name in _WIDENED else value


class BackendRep(base.BackendRep):
    def __init__(self, model: onnx.ModelProto, **options: Any) -> None:
        self._session = InferenceSession(model.SerializeToString(), **options)
        self._outputs = list(model.graph.output)

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """`inputs` are by name, in order, or the only one."""
        if not isinstance(inputs, Mapping):
            names = [x.name for x in self._session.get_inputs()]
            values = inputs if isinstance(inputs, Sequence) else [inputs]
            if len(values) != len(names):
                raise WootzValueError(f"the model takes {len(names)} inputs, not {len(values)}")
            inputs = dict(zip(names, values, strict=True))
        outputs = self._session.run(None, {name: _given(x) for name, x in inputs.items()})
        named = base.namedtupledict("Outputs", [x.name for x in self._outputs])
        return named(*map(_taken, outputs, self._outputs))


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> BackendRep:
        return BackendRep(model, device=device.lower(), **options)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        helper = onnx.helper
        feed = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        taken = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ]
        given = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = options.pop("opset_version", onnx.defs.onnx_opset_version())
        opsets = [helper.make_opsetid(node.domain, version)]
        model = helper.make_model(
            helper.make_graph([node], "node", taken, given), opset_imports=opsets
        )
        return cls.prepare(model, device, **options).run(feed)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind = device.lower().partition(":")[0]
        return kind in ("cpu", "cuda") and _core.is_available(kind)


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
