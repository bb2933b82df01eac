"""PyTorch's OpInfo samples, and their exports. Exporting is slow, so the files are kept."""

from __future__ import annotations

import copy
import hashlib
import io
import os
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.testing._internal import common_methods_invocations
from torch.utils import _pytree as pytree

# PyTorch wraps its random entries so that they restore the generator, which would hide the draw.
common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


class NotExportableError(Exception):
    pass


@cache
def entries(dtype: torch.dtype) -> dict[str, Any]:
    every = common_methods_invocations.op_db
    return {info.full_name: info for info in every if dtype in info.supported_dtypes("cpu")}


@dataclass
class Sample:
    number: int
    function: Callable[..., Any]
    arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def tensors(self) -> list[torch.Tensor]:
        """New copies with the same strides, since a call may write to them."""
        leaves = pytree.tree_leaves(self.arguments)
        return [copy.deepcopy(x.detach()) for x in leaves if isinstance(x, torch.Tensor)]

    def __call__(self, tensors: Iterator[torch.Tensor]) -> list[Any]:
        args, kwargs = pytree.tree_map_only(torch.Tensor, lambda _: next(tensors), self.arguments)
        return pytree.tree_leaves(self.function(*args, **kwargs))

    def __str__(self) -> str:
        def describe(x: torch.Tensor) -> str:
            return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}"

        return (
            f"sample {self.number} {pytree.tree_map_only(torch.Tensor, describe, self.arguments)}"
        )


def samples_of(name: str, dtype: torch.dtype) -> list[Sample]:
    """The same on every call."""
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(0)
    info = entries(dtype)[name]
    return [
        Sample(number, info.op, ((given.input, *given.args), given.kwargs))
        for number, given in enumerate(info.sample_inputs("cpu", dtype))
    ]


class Batch(torch.nn.Module):
    """Several samples as one model, which costs far less than a model for each."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        super().__init__()
        self.run = lambda tensors: [sample(tensors) for sample in samples]

    def forward(self, tensors: list[torch.Tensor]) -> list[list[Any]]:
        return self.run(iter(tensors))


def inputs_of(samples: Sequence[Sample]) -> list[torch.Tensor]:
    # Without any tensor among the inputs the results would be NumPy arrays.
    return [x for sample in samples for x in sample.tensors()] or [torch.zeros(1)]


def archive_of(samples: Sequence[Sample], folder: Path) -> bytes:
    """The plain export of a Batch. `folder` keeps it, or PyTorch's reason for refusing."""
    # Some entries go through a set of strings, whose order differs between processes.
    path = folder / hashlib.sha1("\n".join(map(str, samples)).encode()).hexdigest()
    if not path.exists():
        file = io.BytesIO()
        try:
            torch.export.save(torch.export.export(Batch(samples), (inputs_of(samples),)), file)
        except Exception as error:
            file = io.BytesIO(f"{type(error).__name__}: {str(error)[:300]}".encode())
        write_whole(path, file.getvalue())
    content = path.read_bytes()
    if not content.startswith(b"PK"):
        raise NotExportableError(content.decode())
    return content


def write_whole(path: Path, content: bytes) -> None:
    """A worker may be killed at any moment, and must leave no part of a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    partial.write_bytes(content)
    partial.replace(path)
