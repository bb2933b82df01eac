"""Wootz for Lightning's Trainer and Fabric. Importing this registers the name "wootz"."""

try:
    from lightning.fabric.accelerators import ACCELERATOR_REGISTRY
    from lightning.fabric.strategies import STRATEGY_REGISTRY
    from lightning.pytorch.accelerators import AcceleratorRegistry
    from lightning.pytorch.strategies import StrategyRegistry
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"{error}; wootz.lightning needs `pip install lightning psutil`", name=error.name
    ) from error

from wootz.lightning._accelerator import WootzAccelerator
from wootz.lightning._strategy import WootzStrategy

__all__ = ["WootzAccelerator", "WootzStrategy"]

WootzAccelerator.register_accelerators(AcceleratorRegistry)
WootzAccelerator.register_accelerators(ACCELERATOR_REGISTRY)
WootzStrategy.register_strategies(StrategyRegistry)
WootzStrategy.register_strategies(STRATEGY_REGISTRY)
