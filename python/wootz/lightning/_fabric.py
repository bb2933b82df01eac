"""Fabric's strategies, which compile each module that is set up."""

from __future__ import annotations

from typing import Any

import torch
from lightning.fabric.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from torch import nn
from torch._dynamo import OptimizedModule
from torch.nn.parallel import DistributedDataParallel

from wootz._backend import backend
from wootz.lightning._steps import untraced


class _Compiled(nn.Module):
    """If the user compiled the module, Fabric compiles this in the same way. That stops here."""

    def __init__(self, module: nn.Module, options: dict[str, Any]) -> None:
        super().__init__()
        self.module = torch.compile(module, backend=backend, options=dict(options))

    @untraced
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


class _Compiling(Strategy):
    options: dict[str, Any]

    def setup_module(self, module: nn.Module) -> Any:
        return super().setup_module(_Compiled(module, self.options))

    def get_module_state_dict(self, module: nn.Module) -> dict[str, Any]:
        return super().get_module_state_dict(_unwrapped(module))

    def load_module_state_dict(
        self, module: nn.Module, state_dict: dict[str, Any], strict: bool = True
    ) -> None:
        super().load_module_state_dict(_unwrapped(module), state_dict, strict)


class FabricSingle(_Compiling, SingleDeviceStrategy):
    pass


class FabricDDP(_Compiling, DDPStrategy):
    pass


def _unwrapped(module: Any) -> nn.Module:
    """A wrapper would put a prefix on every key."""
    while isinstance(module, OptimizedModule | _Compiled | DistributedDataParallel):
        module = module._orig_mod if isinstance(module, OptimizedModule) else module.module
    assert isinstance(module, nn.Module)
    return module
