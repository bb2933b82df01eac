"""Random dense tensors whose zeros follow a pattern."""

import torch


def block_mask(shape, block, density=0.4):
    """The first row of blocks is empty, and the matrices of a batch have different counts."""
    grid = torch.rand(*shape[:-2], shape[-2] // block[0], shape[-1] // block[1]) < density
    grid[..., 0, :] = False
    return grid.repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)


def block_sparse(shape, block, dtype=torch.float32, density=0.4):
    return torch.where(block_mask(shape, block, density), torch.randn(shape), 0).to(dtype)


def two_of_four(shape, dtype=torch.float32):
    """Some groups have fewer than two."""
    ranks = torch.rand(*shape[:-1], shape[-1] // 4, 4).argsort().flatten(-2)
    return torch.where((ranks < 2) & (torch.rand(shape) < 0.8), torch.randn(shape), 0).to(dtype)
