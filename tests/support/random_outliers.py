"""Seeded random networks with one outlier, NaN or infinity, whose reach must be eager's.

The reach is where eager gives NaN for a NaN in the same place. Beyond it, results must be as
accurate as if nothing were there. Most seeds put the value in an input; the others put it in the
gradient of a result, and look at the input's gradient.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from functools import partial

import torch
from torch import nn
from torch.nn import functional as F

from tests.support.backend_oracle import compiled
from tests.support.eager_oracle import archive_of, load
from tests.support.harness import Function

OUTLIERS = (math.nan, math.inf, -math.inf, 300, -9999, 1e6, 1e30, -3.4e38)
# The wide ones make Winograd's method and sparse products worth their while.
WIDTHS = (3, 8, 17, 48, 64, 64, 80)
BACKWARD_EVERY = 10


class AlongChannels(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def attend_along_rows(x: torch.Tensor) -> torch.Tensor:
    rows = x.movedim(1, -1)
    return F.scaled_dot_product_attention(rows.tanh(), rows.tanh(), rows).movedim(-1, 1)


def batch_norm(width: int) -> nn.Module:
    norm = nn.BatchNorm2d(width)
    for statistic in (norm.weight.data, norm.running_var):
        statistic.uniform_(0.5, 2)
    norm.running_mean.normal_(0, 0.1)
    return norm


def pruned_linear(inputs: int, outputs: int) -> nn.Module:
    layer = nn.Linear(inputs, outputs)
    kept = torch.rand(-(-outputs // 16), -(-inputs // 16)) < 0.2
    layer.weight.data *= kept.repeat_interleave(16, 0).repeat_interleave(16, 1)[:outputs, :inputs]
    return layer


def draw_layer(draw: random.Random, width: int) -> nn.Module:
    outputs, size = draw.choice(WIDTHS), draw.choice([1, 2, 3, 5])
    stride, padding = draw.randint(1, 2), draw.randint(0, size // 2)
    mode = draw.choice(["nearest", "bilinear", "bicubic"])
    resizing = {"mode": mode, "antialias": mode != "nearest" and size < 3}
    layers: list[Callable[[], nn.Module]] = [
        *[lambda: nn.Conv2d(width, outputs, 3, padding=draw.randint(0, 1))] * 5,
        lambda: Residual(nn.Conv2d(width, width, 3, padding=1), batch_norm(width), nn.ReLU()),
        lambda: nn.Conv2d(width, outputs, size, stride, padding, dilation=draw.randint(1, 2)),
        lambda: nn.Conv2d(width, width, size, stride, padding, groups=width),
        lambda: nn.Conv2d(width, outputs, 3, padding=1, groups=math.gcd(width, outputs, 4)),
        lambda: nn.Conv2d(width, outputs, 3, padding=1, padding_mode="reflect"),
        lambda: nn.ConvTranspose2d(width, outputs, size, stride, padding),
        lambda: batch_norm(width),
        lambda: draw.choice([nn.ReLU, nn.LeakyReLU, nn.Hardtanh, nn.Tanh, nn.Sigmoid])(),
        lambda: draw.choice([nn.MaxPool2d, nn.AvgPool2d])(size, stride, padding),
        lambda: nn.AdaptiveAvgPool2d(draw.randint(4, 12)),
        lambda: Function(partial(F.interpolate, size=draw.randint(6, 24), **resizing)),
        lambda: AlongChannels(nn.Linear(width, outputs)),
        lambda: AlongChannels(pruned_linear(width, 128), pruned_linear(128, outputs)),
        lambda: Function(partial(torch.cumsum, dim=draw.randint(1, 3))),
        lambda: Function(partial(torch.softmax, dim=draw.randint(1, 3))),
        lambda: Function(attend_along_rows),
    ]
    return draw.choice(layers)().eval().requires_grad_(False)


def draw_network(draw: random.Random, x: torch.Tensor) -> nn.Module:
    network = nn.Sequential()
    for _ in range(draw.randint(1, 4)):
        layer = draw_layer(draw, x.shape[1])
        if min(x.shape[2:]) >= 9 or not network:
            network.append(layer)
            x = layer(x)
    return network


def input_gradient(network: Callable, x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    x = x.clone().requires_grad_()
    return torch.autograd.grad(network(x), x, weights)[0]


def assert_same_reach(
    ours: Callable, eagers: Callable, clean: torch.Tensor, place: tuple, value: float
) -> None:
    """Compares two functions on `clean`, with `value` at `place`."""

    def spoiled(value: float) -> torch.Tensor:
        x = clean.clone()
        x[place] = value
        return x

    actual, expected = ours(spoiled(value)), eagers(spoiled(value))
    beyond = ~eagers(spoiled(math.nan)).isnan() & (expected == eagers(clean))
    if not math.isfinite(value):
        torch.testing.assert_close(actual.isfinite(), expected.isfinite())
    if beyond.any():
        scale = float(expected[beyond].abs().max())
        torch.testing.assert_close(actual[beyond], expected[beyond], rtol=0, atol=1e-4 * scale)


def check(seed: int) -> None:
    draw = random.Random(seed)
    torch.manual_seed(seed)
    x = torch.randn(draw.randint(1, 2), draw.choice(WIDTHS), *draw.choices(range(9, 31), k=2))
    network = draw_network(draw, x)
    if seed % BACKWARD_EVERY == 0:
        torch.compiler.reset()
        ours, eagers = (partial(input_gradient, f, x) for f in (compiled(network), network))
        clean = torch.randn_like(network(x))
    else:
        ours, eagers, clean = load(archive_of(network, x)), network, x
    for value in OUTLIERS:
        image, channel, row, column = map(draw.randrange, clean.shape)
        place = (image, draw.choice([channel, slice(None)]), row, column)
        try:
            assert_same_reach(ours, eagers, clean, place, value)
        except AssertionError as error:
            raise AssertionError(
                f"{value} at {place} of {list(clean.shape)}: {error}\n{network}"
            ) from error
