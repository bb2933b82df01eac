"""The strategy that users name, and how it becomes one of the four that do the work."""

from __future__ import annotations

import inspect
from abc import ABC
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, final

from lightning import fabric, pytorch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.fabric.utilities.imports import _IS_INTERACTIVE
from lightning.fabric.utilities.rank_zero import rank_zero_warn
from torch.nn.parallel import DistributedDataParallel

import wootz
from wootz._backend.settings import Settings
from wootz._errors import WootzTypeError
from wootz.lightning._checkpoints import AtomicCheckpointIO
from wootz.lightning._fabric import FabricDDP, FabricSingle
from wootz.lightning._trainer import TrainerDDP, TrainerSingle

NAME = "wootz"

if TYPE_CHECKING:
    _EitherStrategy = Any
else:
    _EitherStrategy = ABC


@final
class WootzStrategy(_EitherStrategy):  # type: ignore[misc]
    """Compiles a Trainer's steps, or the modules that a Fabric sets up, with Wootz.

    Args:
        options: those of `torch.compile(backend="wootz")`.
        ddp_options: for several processes: `timeout`, `start_method` and `process_group_backend`
            as in Lightning's DDPStrategy, and the arguments of DistributedDataParallel.
    """

    # Trainer and Fabric have strategies whose methods clash, and each treats one device apart by
    # its class. Which of the four is wanted shows only when they configure the launcher. Until then
    # this object collects what they assign, and then it becomes that strategy.

    strategy_name = NAME

    def __init__(self, options: Mapping[str, Any] | None = None, **ddp_options: Any) -> None:
        self._options = _checked(options)
        self._ddp_options = _checked_for_ddp(ddp_options)
        self._accelerator = self._checkpoint_io = self._precision = self._precision_plugin = None
        self.checkpoint_io: Any = AtomicCheckpointIO()
        self.cluster_environment: Any = None
        self.parallel_devices: Any = None
        self.num_nodes = self._num_nodes = 1  # a Trainer assigns the first, a Fabric the second
        self._layer_sync = None

    def __init_subclass__(cls) -> None:
        raise TypeError("WootzStrategy cannot be subclassed: Lightning would ignore the overrides")

    @classmethod
    def register_strategies(cls, strategy_registry: Any) -> None:
        """Adds it to the Trainer's registry, or to Fabric's."""
        strategy_registry.register(NAME, cls, description=cls.__name__, override=True)

    def _configure_launcher(self) -> None:
        device = self.parallel_devices[0]
        if device.type != "cpu":
            raise MisconfigurationException(
                f"Wootz trains on the CPU, but the device is {device}; pass `accelerator='wootz'`"
            )
        is_trainer = hasattr(self, "precision_plugin")
        precision = "precision_plugin" if is_trainer else "precision"
        arguments = {
            "accelerator": self.accelerator,
            "checkpoint_io": self.checkpoint_io,
            precision: _for_cpu(getattr(self, precision)),
        }
        nodes = max(self.num_nodes, self._num_nodes)
        chosen: Any
        if max(len(self.parallel_devices), nodes, self.cluster_environment.world_size()) == 1:
            chosen = (TrainerSingle if is_trainer else FabricSingle)(device, **arguments)
        else:
            chosen = (TrainerDDP if is_trainer else FabricDDP)(
                parallel_devices=self.parallel_devices,
                cluster_environment=self.cluster_environment,
                **arguments,
                **{"start_method": "fork" if _IS_INTERACTIVE else "popen", **self._ddp_options},
            )
            chosen.num_nodes = nodes
            chosen._layer_sync = self._layer_sync
            (chosen.set_world_ranks if is_trainer else chosen._set_world_ranks)()
        chosen.options = self._options
        self.__dict__, self.__class__ = vars(chosen), type(chosen)
        self._configure_launcher()


for _base in (pytorch.strategies.Strategy, fabric.strategies.Strategy):
    _base.register(WootzStrategy)
for _form in (TrainerSingle, TrainerDDP, FabricSingle, FabricDDP):
    WootzStrategy.register(_form)


def _checked(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """The backend would find a bad option only in the first step."""
    if not isinstance(options, Mapping | None):
        raise WootzTypeError(f"options must be a mapping, got {type(options).__name__}")
    options = dict(options or {})
    try:
        wootz._core.Options({"device": options.get("device")})
    except wootz.Error as error:
        raise MisconfigurationException(f"Wootz cannot train on that device: {error}") from error
    Settings.parse(None, options)
    return options


def _checked_for_ddp(options: dict[str, Any]) -> dict[str, Any]:
    """With one process nothing reads them, so a misspelt `options` would go unnoticed."""
    known = {"process_group_backend", "start_method", "timeout"}
    known |= inspect.signature(DistributedDataParallel).parameters.keys() - {"module", "device_ids"}
    if unknown := sorted(options.keys() - known):
        raise WootzTypeError(
            f"WootzStrategy has no argument '{unknown[0]}'; it takes options, and for several "
            f"processes {', '.join(sorted(known))}"
        )
    return options


def _for_cpu(precision: Any) -> Any:
    """Lightning sets up mixed precision for CUDA unless the accelerator is named "cpu"."""
    mixed = (pytorch.plugins.MixedPrecision, fabric.plugins.MixedPrecision)
    if type(precision) not in mixed or precision.device == "cpu":
        return precision
    if precision.precision == "16-mixed":
        rank_zero_warn("On the CPU, `precision='16-mixed'` becomes `precision='bf16-mixed'`.")
    return type(precision)("bf16-mixed", "cpu")
