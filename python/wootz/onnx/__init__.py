"""ONNX models behind the interface of ONNX Runtime. It needs only NumPy."""

import importlib as _importlib
import typing as _typing

from wootz.onnx._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
)
from wootz.onnx._replacement import replace_onnxruntime
from wootz.onnx._session import InferenceSession, ModelMetadata, NodeArg

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "replace_onnxruntime",
]

if _typing.TYPE_CHECKING:
    from wootz.onnx import backend as backend
else:

    def __getattr__(name: str) -> object:
        """It needs the `onnx` package, so it comes on first use."""
        if name == "backend":
            return _importlib.import_module("wootz.onnx.backend")
        raise AttributeError(f"module 'wootz.onnx' has no attribute '{name}'")
