"""Small modules that each stand for one kind of work which the networks lack."""

import torch
from torch import Tensor, nn


class AdamW(nn.Module):
    """An optimiser's step over its own parameters, each of which has the same gradient."""

    def __init__(self, count: int, size: int) -> None:
        super().__init__()
        self.states = nn.ModuleList(nn.Module() for _ in range(count))
        for state in self.states:
            state.register_buffer("parameter", torch.randn(size))
            state.register_buffer("mean", torch.zeros(size))
            state.register_buffer("square", torch.zeros(size))

    def forward(self, gradient: Tensor) -> Tensor:
        for state in self.states:
            parameter, mean, square = state.buffers()
            mean.lerp_(gradient, 0.1)
            square.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
            parameter.mul_(0.9999).addcdiv_(mean, square.sqrt() + 1e-8, value=-1e-3)
        return parameter[:16].clone()


class CacheStep(nn.Module):
    """Writes one token's keys into a long cache, and reads the latest."""

    keys: Tensor

    def __init__(self, heads: int, capacity: int, width: int) -> None:
        super().__init__()
        self.register_buffer("keys", torch.randn(heads, capacity, width))

    def forward(self, key: Tensor, position: Tensor) -> Tensor:
        self.keys.index_copy_(1, position, key)
        return self.keys[:, :64] @ key.transpose(1, 2)


class WrittenOutAttention(nn.Module):
    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        scores: Tensor = query @ key.transpose(-2, -1) * query.shape[-1] ** -0.5
        return scores.softmax(dim=-1) @ value


class Retrieval(nn.Module):
    """The best scores of a query among the items of a table."""

    def __init__(self, items: int, width: int, count: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(items, width))
        self.count = count

    def forward(self, query: Tensor) -> Tensor:
        return (query @ self.table.T).topk(self.count).values


class Neighbours(nn.Module):
    """The mean of each point's nearest neighbours."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, points: Tensor) -> Tensor:
        squares = points.square().sum(1, keepdim=True)
        distances = squares - 2 * points @ points.T + squares.T
        return points[distances.topk(self.count, largest=False).indices].mean(1)
