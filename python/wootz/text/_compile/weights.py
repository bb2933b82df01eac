"""Runs a model in float32, whatever its dtype, without ever holding its weights so."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import psutil
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from wootz import _core
from wootz._errors import WootzValueError

aten = torch.ops.aten
_BAND_ELEMENTS = 1 << 22
"""A larger weight is widened only in parts."""
_LEAST_ROOM = 9 << 20
"""In elements. malloc gives so large a block back to the system, where smaller ones would fragment
its heap by as much as the whole model. What is not written of it costs nothing."""


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _untouched_mappings() -> list[range]:
    """The addresses at which checkpoints are mapped, where no page has been written to."""
    return [
        range(*(int(end, 16) for end in mapping.addr.split("-")))
        for mapping in psutil.Process().memory_maps(grouped=False)
        if mapping.path.startswith("/") and not mapping.path.endswith("(deleted)")
        if mapping.anonymous == 0 and mapping.swap == 0
    ]


class Weights:
    def __init__(self, model: Any, may_be_mapped: bool) -> None:
        """With `may_be_mapped`, nobody else has the model, so pages of its files may be dropped."""
        self.model = model
        for name, tensor in self._tensors().items():
            if tensor.device.type != "cpu":
                raise WootzValueError(f"'{name}' is on {tensor.device}; move the model to the CPU")
        mappings = _untouched_mappings() if may_be_mapped else []
        self._mirrors = {
            (tensor.data_ptr(), tensor.shape, tensor.stride()): _core.mirror_of_file(
                tensor.detach()
            )
            for tensor in self._tensors().values()
            if any(tensor.data_ptr() in mapping for mapping in mappings)
        }

    def _tensors(self) -> dict[str, Tensor]:
        return dict((*self.model.named_parameters(), *self.model.named_buffers()))

    def for_compiler(self, tensor: Tensor) -> Any:
        """The tensor, as a Buffer whose pages the compiler gives up if it lies in a file."""
        return self._mirrors.get((tensor.data_ptr(), tensor.shape, tensor.stride()), tensor)

    def call(self, widen: Callable[[Tensor], Tensor], implementation: str, **inputs: Any) -> Any:
        """The model in eval mode, on `widen` of each tensor of floats, with that implementation of
        attention and experts."""
        widened = {
            name: widen(x.detach()) for name, x in self._tensors().items() if x.is_floating_point()
        }
        with ExitStack() as stack:
            for module in self.model.modules():
                stack.enter_context(replaced(module, "training", False))
                config = vars(module).get("config")
                for name in ("_attn_implementation_internal", "_experts_implementation_internal"):
                    if hasattr(config, name):
                        stack.enter_context(replaced(config, name, implementation))
            return torch.func.functional_call(self.model, widened, (), inputs)

    def streamed(self, tensor: Tensor) -> Any:
        """What looks like a float32 copy, and is widened whenever it is read."""
        mirror = self.for_compiler(tensor)
        if mirror is tensor and tensor.dtype == torch.float32 and tensor.dim() > 1:
            return tensor
        if tensor.dim() < 2:
            return tensor.to(torch.float32, copy=True)  # a rotary embedding may write to its own
        return _Streamed(tensor, None if mirror is tensor else mirror)


class _Streamed(Tensor):
    stored: Tensor
    mirror: _core.Buffer | None

    def __new__(cls, stored: Tensor, mirror: _core.Buffer | None) -> _Streamed:
        self: _Streamed = Tensor._make_wrapper_subclass(
            cls, stored.shape, stored.stride(), stored.storage_offset(), dtype=torch.float32
        )
        self.stored, self.mirror = stored, mirror
        return self

    def read(self, part: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
        source = part(self.stored)
        room = torch.empty(max(source.numel(), _LEAST_ROOM), dtype=torch.float32, device="cpu")
        strides = torch.empty_like(source, device="meta").stride()
        widened = room.as_strided(source.shape, strides).copy_(source)
        if self.mirror is not None:
            _core.release_pages(self.mirror)
        return widened

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs, first = kwargs or {}, args[0]
        if func.is_view and isinstance(first, cls):
            views = func(first.stored, *args[1:], **kwargs)
            return pytree.tree_map_only(Tensor, lambda x: cls(x, first.mirror), views)
        if func is aten.embedding.default and isinstance(first, cls):
            return first.read(lambda table: table[args[1]])
        if func is aten.mm.default and not isinstance(first, cls):
            depth, columns = args[1].shape
            step = max(_BAND_ELEMENTS // max(depth, 1), 1)
            bands = [args[1][:, start : start + step] for start in range(0, max(columns, 1), step)]
            return torch.cat([first @ band.read() for band in bands], dim=1)
        args, kwargs = pytree.tree_map_only(cls, cls.read, (args, kwargs))
        return func(*args, **kwargs)
