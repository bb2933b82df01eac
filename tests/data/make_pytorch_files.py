"""Writes pytorch_X_Y.pt2 into the given folder, with whichever PyTorch runs it."""

import sys
from pathlib import Path

import torch
from torch import nn


class Sampler(nn.Module):
    """It has something of each part of the format."""

    def __init__(self):
        super().__init__()
        self.first, self.tied = nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False)
        self.first.weight = self.tied.weight = nn.Parameter(torch.linspace(-1, 1, 16).view(4, 4).T)
        self.register_buffer("total", torch.zeros(4))
        self.register_buffer("scale", torch.arange(9.0)[1::2], persistent=False)
        self.shift = torch.arange(4, dtype=torch.bfloat16)

    def forward(self, x, rows, *, mode):
        y = self.tied(self.first(x[1:] + rows).relu()) * self.scale + self.shift
        with torch.no_grad():
            self.total.add_(y.sum(0))
        y = torch.cond(y.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (y,))
        hidden = y.masked_fill(y > 0.5, -torch.inf).masked_fill(y < -0.5, torch.nan)
        return {mode: hidden, "rest": [x[x > 0], self.total * 2, None, x.shape[0] // 2]}


def example(count):
    x = torch.linspace(-2, 3, 4 * (count + 1)).view(-1, 4)
    return (x, x[:-1].flip(0)), {"mode": "masked"}


if __name__ == "__main__":
    count = torch.export.Dim("count", max=99)
    shapes = {"x": {0: count + 1}, "rows": {0: count}, "mode": None}
    program = torch.export.export(Sampler(), *example(5), dynamic_shapes=shapes)
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)  # It names the writer's folders.
    version = "_".join(torch.__version__.split(".")[:2])
    torch.export.save(program, Path(sys.argv[1]) / f"pytorch_{version}.pt2")
