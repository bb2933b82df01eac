"""The Trainer's strategies, which compile the module's steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from lightning import pytorch
from lightning.pytorch.core.optimizer import do_nothing_closure
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy

from wootz.lightning._checkpoints import random_states, restore_random_states
from wootz.lightning._steps import CompiledSteps, untraced

_RANDOM_STATES = "wootz_random_states"


class _Compiling(Strategy):
    options: dict[str, Any]
    world_size: int
    global_rank: int
    _steps: CompiledSteps | None = None

    def setup(self, trainer: pytorch.Trainer) -> None:
        super().setup(trainer)
        assert self.lightning_module is not None
        self._steps = CompiledSteps(self.lightning_module, self.options)

    def teardown(self) -> None:
        self._steps = None
        super().teardown()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_steps": None}

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        return self._step("training_step", args, kwargs)

    def validation_step(self, *args: Any, **kwargs: Any) -> Any:
        return self._step("validation_step", args, kwargs)

    def test_step(self, *args: Any, **kwargs: Any) -> Any:
        return self._step("test_step", args, kwargs)

    def predict_step(self, *args: Any, **kwargs: Any) -> Any:
        return self._step("predict_step", args, kwargs)

    def _step(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        assert self._steps is not None
        with self._steps.installed(name):
            return getattr(super(), name)(*args, **kwargs)

    # With manual optimisation, a compiled step calls these two. Their hooks are not for tracing.

    @untraced
    def backward(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        return super().backward(*args, **kwargs)

    @untraced
    def optimizer_step(
        self, optimizer: Any, closure: Callable[[], Any], *args: Any, **kwargs: Any
    ) -> Any:
        assert self._steps is not None and self.lightning_module is not None
        if not self.lightning_module.automatic_optimization and closure is not do_nothing_closure:
            closure = self._steps.compile_closure(closure)
        return super().optimizer_step(optimizer, closure, *args, **kwargs)

    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: str | Path, storage_options: Any = None
    ) -> None:
        if "optimizer_states" in checkpoint:
            checkpoint = {**checkpoint, _RANDOM_STATES: self._gather_random_states()}
        super().save_checkpoint(checkpoint, filepath, storage_options)

    def _gather_random_states(self) -> list[dict[str, Any]]:
        """Empty where the other ranks cannot answer: they have ended, or this one saves alone."""
        of_each_rank = [random_states()] * self.world_size
        if self.world_size > 1:
            assert self.lightning_module is not None
            if not torch.distributed.is_initialized() or self.lightning_module.trainer.interrupted:
                return []
            torch.distributed.all_gather_object(of_each_rank, of_each_rank[0])
        return of_each_rank

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        """This comes when `fit` resumes or a Tuner ends, before the data loader is started."""
        super().load_optimizer_state_dict(checkpoint)
        if len(of_each_rank := checkpoint.get(_RANDOM_STATES, ())) == self.world_size:
            restore_random_states(of_each_rank[self.global_rank])


class TrainerSingle(_Compiling, SingleDeviceStrategy):
    strategy_name = "wootz"


class TrainerDDP(_Compiling, DDPStrategy):
    strategy_name = "wootz"
