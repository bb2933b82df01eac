"""Compares a compiled function with eager PyTorch: its results, and what it does to its inputs."""

from __future__ import annotations

import copy
import io
import os
from typing import Any

import torch
from torch.utils import _pytree as pytree

import wootz
from tests.support.harness import Function


def as_module(model: Any) -> torch.nn.Module:
    return model if isinstance(model, torch.nn.Module) else Function(model)


def archive_of(
    model: Any, *args: Any, dynamic_shapes: Any = None, decompose: bool = False, **kwargs: Any
) -> bytes:
    """The `.pt2` file. Neither the model nor the arguments are changed."""
    module, args, kwargs = copy.deepcopy((as_module(model), args, kwargs))
    program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
    file = io.BytesIO()
    torch.export.save(program.run_decompositions() if decompose else program, file)
    return file.getvalue()


def device_under_test() -> str:
    """WOOTZ_TEST_DEVICE moves every comparison with eager to a GPU."""
    return os.environ.get("WOOTZ_TEST_DEVICE", "cpu")


def load(archive: bytes) -> wootz.Model:
    return wootz.load(archive, device=device_under_test())


def assert_same_call(compiled: wootz.Model, model: Any, *args: Any, **kwargs: Any) -> None:
    ours, eagers = copy.deepcopy((args, kwargs)), copy.deepcopy((args, kwargs))
    actual = compiled(*ours[0], **ours[1])
    with torch.no_grad():
        expected = model(*eagers[0], **eagers[1])
    for pair in zip(*map(pytree.tree_leaves, [(actual, ours), (expected, eagers)]), strict=True):
        if isinstance(pair[1], str | None):
            assert pair[0] == pair[1]
        else:
            torch.testing.assert_close(*pair, equal_nan=True)


def check(model: Any, *args: Any, **options: Any) -> wootz.Model:
    """Compiles for these arguments and compares one call. The options are `archive_of`'s."""
    compiled = load(archive_of(model, *args, **options))
    kwargs = {k: v for k, v in options.items() if k not in ("dynamic_shapes", "decompose")}
    assert_same_call(compiled, model, *args, **kwargs)
    return compiled


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(hash(shape) % 2**31))
