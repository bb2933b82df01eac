"""Seeded random histories of a frozen model: calls, with changes to its weights between them.

Every call must give what eager PyTorch gives with the weights as they then are.

    python -m tests.support.random_weight_changes FIRST_SEED COUNT
"""

from __future__ import annotations

import copy
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import wootz
from tests.support.backend_oracle import compiled

# Each of these changes the tensor `name` of a layer.


def in_place(layer: nn.Module, name: str) -> None:
    with torch.no_grad():
        getattr(layer, name).add_(0.25)


def through_data(layer: nn.Module, name: str) -> None:
    getattr(layer, name).data.mul_(1.5)


def one_row(layer: nn.Module, name: str) -> None:
    getattr(layer, name).data[-1] += 0.5


def as_out(layer: nn.Module, name: str) -> None:
    x = getattr(layer, name).data
    torch.add(x, 0.5, out=x)


def by_foreach(layer: nn.Module, name: str) -> None:
    torch._foreach_mul_([getattr(layer, name).data], 0.5)


def by_fused_optimizer(layer: nn.Module, name: str) -> None:
    x = getattr(layer, name).detach()
    x.grad = -torch.ones_like(x)
    torch.optim.AdamW([x], lr=0.25, fused=True).step()


def by_wootz(layer: nn.Module, name: str) -> None:
    compiled(lambda x: x.add_(0.5), dynamic=True)(getattr(layer, name).data.flatten())


def through_numpy(layer: nn.Module, name: str) -> None:
    getattr(layer, name).detach().numpy()[0] += 0.5


def through_storage(layer: nn.Module, name: str) -> None:
    x = getattr(layer, name).detach()
    doubled = torch.empty(0).set_(x.untyped_storage()) * 2
    x.untyped_storage().copy_(doubled.untyped_storage())


def under_inference_mode(layer: nn.Module, name: str) -> None:
    with torch.inference_mode():
        getattr(layer, name).data.add_(0.5)


def new_data(layer: nn.Module, name: str) -> None:
    x = getattr(layer, name)
    x.data = x.data + 0.5


def rounded_and_back(layer: nn.Module, name: str) -> None:
    layer.bfloat16().float()


def loaded(layer: nn.Module, name: str) -> None:
    layer.load_state_dict({name: getattr(layer, name).detach() + 0.5}, strict=False)


def assigned(layer: nn.Module, name: str) -> None:
    layer.load_state_dict({name: getattr(layer, name).detach() + 0.5}, strict=False, assign=True)


def swapped(layer: nn.Module, name: str) -> None:
    x = getattr(layer, name)
    other = x.detach() + 0.5
    torch.utils.swap_tensors(x, nn.Parameter(other) if isinstance(x, nn.Parameter) else other)


def shared_and_written(layer: nn.Module, name: str) -> None:
    getattr(layer, name).share_memory_().data.add_(0.5)


def offloaded_and_restored(layer: nn.Module, name: str) -> None:
    """As FSDP does."""
    x = getattr(layer, name).data
    storage, values = x.untyped_storage(), x + 0.5
    if storage.resizable() and storage.nbytes() == x.nbytes:
        storage.resize_(0).resize_(x.nbytes)
    x.copy_(values)


def grown_and_written(layer: nn.Module, name: str) -> None:
    x = getattr(layer, name).data
    if x.untyped_storage().resizable() and not x.is_shared():  # PyTorch crashes on those
        x.data.resize_(4 * x.numel())
    x.add_(0.5)


WRITES = [
    in_place,
    through_data,
    one_row,
    as_out,
    by_foreach,
    by_fused_optimizer,
    by_wootz,
    through_numpy,
    through_storage,
    under_inference_mode,
    new_data,
    rounded_and_back,
    loaded,
    assigned,
    swapped,
    shared_and_written,
    offloaded_and_restored,
    grown_and_written,
]

# Each of these gives something through which a tensor can be written later.


def torch_view(x: Tensor) -> Any:
    return x.data[:]


def numpy_view(x: Tensor) -> Any:
    return x.detach().numpy()


def dlpack_view(x: Tensor) -> Any:
    return torch.from_dlpack(x.detach())


def capsule_view(x: Tensor) -> Any:
    return torch.from_dlpack(torch.utils.dlpack.to_dlpack(x))


def buffer_view(x: Tensor) -> Any:
    return wootz.Buffer.from_dlpack(x.detach())


VIEWS = [torch_view, numpy_view, dlpack_view, capsule_view, buffer_view]

# Each of these copies a tensor to some kind of memory. It gives the copy, and the memory's owner.


def in_numpy(x: Tensor, path: Path) -> tuple[Tensor, Any]:
    array = x.numpy().copy()
    return torch.from_numpy(array), array


def in_shared_memory(x: Tensor, path: Path) -> tuple[Tensor, Any]:
    x = x.clone().share_memory_()
    return x, x


def in_a_mapped_checkpoint(x: Tensor, path: Path) -> tuple[Tensor, Any]:
    torch.save(x, path)
    x = torch.load(path, mmap=True)
    return x, x


def in_a_mapped_checkpoint_with_a_numpy_view(x: Tensor, path: Path) -> tuple[Tensor, Any]:
    x, _ = in_a_mapped_checkpoint(x, path)
    return x, x.numpy()


def in_a_private_numpy_mapping(x: Tensor, path: Path) -> tuple[Tensor, Any]:
    x.numpy().tofile(path)
    array = np.memmap(path, np.float32, "c", shape=tuple(x.shape))
    return torch.from_numpy(array), array


def in_a_shared_file(x: Tensor, path: Path) -> tuple[Tensor, Any]:
    x.numpy().tofile(path)
    array = np.memmap(path, np.float32, "r+", shape=tuple(x.shape))
    return torch.from_file(str(path), shared=True, size=x.numel()).view(x.shape), array


def in_a_larger_tensor(x: Tensor, path: Path) -> tuple[Tensor, Any]:
    whole = torch.stack([x, x])
    return whole[1], whole.data[1]


PLACES = [
    in_numpy,
    in_shared_memory,
    in_a_mapped_checkpoint,
    in_a_mapped_checkpoint_with_a_numpy_view,
    in_a_private_numpy_mapping,
    in_a_shared_file,
    in_a_larger_tensor,
]

LAYERS: list[Callable[[int], nn.Module]] = [
    lambda n: nn.Linear(n, n),
    lambda n: nn.Linear(n, n, bias=False),
    lambda n: nn.Conv1d(n, n, 3, padding=1),
    lambda n: nn.BatchNorm1d(n),
    lambda n: nn.LayerNorm(n),
    lambda n: nn.PReLU(n),
]


class Network(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = layer(x)
        return x


class History:
    """Two instances of a network, which share their graph and may share a layer."""

    def __init__(self, seed: int, folder: Path) -> None:
        self.random = random.Random(seed)
        self.folder = folder
        self.log: list[str] = []
        self.aliases: list[Any] = []
        self.mode = self.random.choice([torch.no_grad, torch.inference_mode])
        # Few widths, so that the seeds share their kernels through the disk cache.
        width = self.random.choice([3, 16])
        self.x = torch.randn(2, width, width)
        layers = self.random.choices(LAYERS, k=self.random.randint(1, 3))
        first = Network(make(width) for make in layers).eval()
        self.networks = [first, copy.deepcopy(first)][: self.random.randint(1, 2)]
        if self.random.random() < 0.3:
            self.networks[-1][0] = first[0]
        self.fast = [compiled(network, freeze=True) for network in self.networks]
        self.log.append(f"{len(self.networks)} of {first} under {self.mode.__name__}")

    def run(self) -> None:
        for _ in range(self.random.randrange(3)):
            self.random.choice([self.move, self.make_view])()
        self.call()
        for _ in range(self.random.randint(3, 7)):
            steps = [self.write] * 3 + [self.write_to_alias] * 3
            self.random.choice([*steps, self.move, self.make_view, self.train])()
            self.call()

    def pick(self) -> tuple[nn.Module, str]:
        network = self.random.choice(self.networks)
        layer = self.random.choice(network)
        name = self.random.choice([k for k, x in layer.state_dict().items() if x.ndim > 0])
        self.log.append(f"for {name} of {layer} in network {self.networks.index(network)}:")
        return layer, name

    def choose(self, functions: list[Any]) -> Any:
        function = self.random.choice(functions)
        self.log.append(f"    {function.__name__}")
        return function

    def write(self) -> None:
        layer, name = self.pick()
        write = self.choose(WRITES)
        if write in (shared_and_written, offloaded_and_restored, grown_and_written):
            self.aliases.clear()  # PyTorch frees the memory that they point to.
        if write is swapped and getattr(layer, name)._use_count() > 1:
            return  # Eager refuses.
        write(layer, name)

    def move(self) -> None:
        layer, name = self.pick()
        x = getattr(layer, name)

        x.data, owner = self.choose(PLACES)(x.detach(), self.folder / str(len(self.log)))
        self.aliases.append(owner)

    def make_view(self) -> None:
        layer, name = self.pick()
        view = self.choose([x for x in VIEWS if x is not capsule_view])
        self.aliases.append(view(getattr(layer, name)))

    def write_to_alias(self) -> None:
        if self.aliases:
            index = self.random.randrange(len(self.aliases))
            self.log.append(f"a write to alias {index}")
            self.aliases[index][-1] = self.random.uniform(0.5, 2)

    def train(self) -> None:
        """Batch norm updates its statistics."""
        self.log.append("an eager call in training mode")
        network = self.random.choice(self.networks)
        with torch.no_grad():
            network.train()(self.x + 1)
        network.eval()

    def call(self) -> None:
        """Not always every instance, so that one must notice what another has already seen."""
        for index in self.random.choices(range(len(self.networks)), k=self.random.randint(1, 4)):
            self.log.append(f"a call of network {index}")
            with self.mode():
                actual, expected = self.fast[index](self.x), self.networks[index](self.x)
            torch.testing.assert_close(
                actual, expected, rtol=0, atol=1e-4 * float(expected.abs().max())
            )


def check(seed: int) -> None:
    """Raises an AssertionError that shows the history, if Wootz and eager disagree on a call."""
    torch.compiler.reset()
    torch.manual_seed(seed)
    with tempfile.TemporaryDirectory() as folder:
        history = History(seed, Path(folder))
        try:
            history.run()
        except Exception as error:
            raise AssertionError("\n".join([f"seed {seed}: {error}", *history.log])) from error


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        check(seed)
