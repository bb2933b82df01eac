"""The device as Lightning sees it."""

from __future__ import annotations

import inspect
import traceback
from typing import Any

import torch
from lightning import fabric, pytorch
from lightning.fabric.connector import _Connector
from lightning.fabric.utilities.device_parser import _check_data_type
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.trainer.connectors.accelerator_connector import _AcceleratorConnector

import wootz
from wootz.lightning._strategy import NAME, WootzStrategy


class WootzAccelerator(pytorch.accelerators.CPUAccelerator, fabric.accelerators.CPUAccelerator):
    """The CPU, with Wootz's kernels and allocator.

    It is a CPUAccelerator because Lightning must not let spawned ranks share a CPU's parameters.
    """

    def setup_device(self, device: torch.device) -> None:
        """Refuses any device but the CPU."""
        if device.type != "cpu" or device.index not in (None, 0):
            raise MisconfigurationException(f"Wootz trains on the CPU, but the device is {device}")

    def setup(self, trainer: pytorch.Trainer) -> None:
        """Refuses a strategy that would compile nothing."""
        _require_wootz(trainer.strategy)

    def get_device_stats(self, device: torch.device | str | int) -> dict[str, Any]:
        """The allocator's figures, and the host's use of CPU, memory and swap in percent."""
        return {**wootz.CPU().stats(), **super().get_device_stats(device)}

    def teardown(self) -> None:
        """Empties the allocator's cache."""
        wootz.empty_cache()

    @staticmethod
    def parse_devices(devices: Any) -> int:
        """The number of processes. A count may be any; indices, and -1, name the one CPU."""
        _claim_strategy()
        return _count_processes(devices)

    @staticmethod
    def get_parallel_devices(devices: Any) -> list[torch.device]:
        """The CPU, once for each process."""
        return [torch.device("cpu")] * _count_processes(devices)

    @staticmethod
    def auto_device_count() -> int:
        """The number of processes for `devices="auto"`."""
        return wootz.device_count("cpu")

    @staticmethod
    def name() -> str:
        """What `accelerator=` calls it."""
        return NAME

    @classmethod
    def register_accelerators(cls, accelerator_registry: Any) -> None:
        """Adds it to the Trainer's registry, or to Fabric's."""
        accelerator_registry.register(cls.name(), cls, description=cls.__name__, override=True)


def _count_processes(devices: Any) -> int:
    _check_data_type(devices)
    if (text := str(devices).strip()).isdecimal() and int(text) > 0:
        return int(text)
    try:
        count = len(wootz.parse_devices(devices, "cpu"))
    except wootz.Error as error:
        raise MisconfigurationException(
            f"`devices={devices!r}` is not valid for Wootz: {error}. Wootz trains on the CPU, "
            "where a count such as `devices=2` gives that many processes."
        ) from error
    if count == 0:
        raise MisconfigurationException(f"`devices={devices!r}` names no device")
    return count


def _claim_strategy() -> None:
    """Makes "auto" mean Wootz's strategy for the Trainer or Fabric that is being built, if any.

    Lightning would pick one that runs eagerly. It has no hook for that choice, and Fabric never
    tells an accelerator its strategy, so the connector is found among the callers.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        connector = frame.f_locals.get("self")
        if isinstance(connector, _Connector | _AcceleratorConnector):
            if connector._strategy_flag == "auto":
                connector._strategy_flag = NAME
            _require_wootz(connector._strategy_flag)
            return


def _require_wootz(strategy: object) -> None:
    if strategy != NAME and not isinstance(strategy, WootzStrategy):
        shown = repr(strategy) if isinstance(strategy, str) else type(strategy).__name__
        raise MisconfigurationException(
            f"With the strategy {shown}, nothing would be compiled by Wootz. Pass "
            "`strategy='wootz'`, which uses DDP for several devices, or `accelerator='cpu'`."
        )
