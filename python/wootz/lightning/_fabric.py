"""Fabric's strategies, which compile each module that is set up."""

from __future__ import annotations

from typing import Any, cast

import torch
from lightning.fabric.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from torch import nn
from torch._dynamo import OptimizedModule
from torch.nn.parallel import DistributedDataParallel

from wootz._backend import backend


class _Compiling(Strategy):
    options: dict[str, Any]

    def setup_module(self, module: nn.Module) -> Any:
        compiled = torch.compile(module, backend=backend, options=dict(self.options))
        return super().setup_module(cast(nn.Module, compiled))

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


def _unwrapped(module: nn.Module) -> nn.Module:
    """A wrapper would put a prefix on every key."""
    while isinstance(module, OptimizedModule | DistributedDataParallel):
        module = module._orig_mod if isinstance(module, OptimizedModule) else module.module
    return module
