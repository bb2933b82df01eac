"""Wootz compiles PyTorch models to native code and runs them, with or without PyTorch."""

import importlib as _importlib
import typing as _typing

from wootz import ops, profiler, sparse, testing
from wootz._compile import compile
from wootz._core import (
    CPU,
    Buffer,
    Device,
    DType,
    Event,
    KernelProfile,
    Model,
    Profile,
    Shader,
    ShaderLibrary,
    Stream,
    TensorInfo,
    __version__,
    batch_inplace_copy,
    copy_pinned_to_destinations,
    device_count,
    devices,
    empty_cache,
    is_available,
    load_max_buffer,
    load_tensors,
    manual_seed,
    parse_devices,
    register_device_kind,
    save_tensors,
    synchronize,
)
from wootz._device_backend import DeviceBackend
from wootz._errors import Error
from wootz._load import load
from wootz._optimize import optimize, restore
from wootz._register_op import register_op

__all__ = [
    "CPU",
    "Buffer",
    "DType",
    "Device",
    "DeviceBackend",
    "Error",
    "Event",
    "KernelProfile",
    "Model",
    "Profile",
    "Shader",
    "ShaderLibrary",
    "Stream",
    "TensorInfo",
    "__version__",
    "batch_inplace_copy",
    "compile",
    "copy_pinned_to_destinations",
    "device_count",
    "devices",
    "empty_cache",
    "is_available",
    "load",
    "load_max_buffer",
    "load_tensors",
    "manual_seed",
    "ops",
    "optimize",
    "parse_devices",
    "profiler",
    "register_device_kind",
    "register_op",
    "restore",
    "save_tensors",
    "sparse",
    "synchronize",
    "testing",
]


if _typing.TYPE_CHECKING:
    from wootz import lightning as lightning
    from wootz import multiprocessing as multiprocessing
    from wootz import onnx as onnx
    from wootz import text as text
else:

    def __getattr__(name: str) -> object:
        """These are slow to import, so they come on first use."""
        if name in ("lightning", "multiprocessing", "onnx", "text"):
            return _importlib.import_module(f"wootz.{name}")
        raise AttributeError(f"module 'wootz' has no attribute '{name}'")
