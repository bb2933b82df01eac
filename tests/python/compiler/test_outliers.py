"""An outlier, a NaN or an infinity reaches what it does in eager PyTorch, and no more."""

import math
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import wootz
from tests.support import random_outliers
from tests.support.backend_oracle import compiled
from tests.support.eager_oracle import archive_of, check
from tests.support.random_outliers import OUTLIERS, assert_same_reach, input_gradient

TARGETS = ["x86-64", "native:lanes=8", "native:emulate=x86-64-v4"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def by_winograd(module, x, **options):
    model = wootz.load(archive_of(module.requires_grad_(False), x), **options)
    assert "winograd_output" in str(model.explain())
    return model


@pytest.mark.parametrize("seed", range(8))
def test_random_networks(seed):
    random_outliers.check(seed)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("width", "side", "padding"),
    [(64, 56, 0), (200, 9, 1), (200, 10, 1)],
    ids=["large", "9 by 9", "10 by 10"],
)
def test_a_pixel_reaches_only_its_windows(width, side, padding, target):
    layer, x = nn.Conv2d(width, width, 3, padding=padding), torch.randn(2, width, side, side)
    model = by_winograd(layer, x, target=target)
    for value in OUTLIERS:
        for place in [(1, 5, 3, 2), (0, slice(None), 0, 0), (0, slice(None), -1, -2)]:
            assert_same_reach(model, layer, x, place, value)
    x[0, :, 2:5, 3] = -9999
    torch.testing.assert_close(model(x), layer(x), rtol=1e-4, atol=0.05)


def test_in_groups():
    layer, x = nn.Conv2d(160, 192, 3, padding=1, groups=2), torch.randn(2, 160, 30, 27)
    model = by_winograd(layer, x)
    torch.testing.assert_close(model(x), layer(x), rtol=1e-4, atol=2e-5)
    for value in OUTLIERS:
        for place in [(1, 85, 3, 2), (0, slice(None), -1, -2)]:
            assert_same_reach(model, layer, x, place, value)


@pytest.mark.parametrize(
    ("taps", "dilation", "padding", "groups"),
    [(3, 1, 1, 1), (3, 5, 0, 1), (7, 3, 9, 1), (11, 1, 5, 1), (32, 2, 31, 2)],
)
def test_in_lines_of_any_length(taps, dilation, padding, groups):
    layer = nn.Conv1d(200, 224, taps, 1, padding, dilation, groups).requires_grad_(False)
    x = torch.randn(2, 200, 301)
    model = wootz.compile(layer, (x,), dynamic_shapes=[{2: torch.export.Dim.DYNAMIC}])
    assert "winograd_output" in str(model.explain())
    for length in (301, 64, 12):
        part = x[..., :length].contiguous()
        torch.testing.assert_close(model(part), layer(part), rtol=1e-4, atol=2e-5)
    for value in OUTLIERS:
        for place in [(1, 105, 77), (0, slice(None), -1)]:
            assert_same_reach(model, layer, x, place, value)


def test_a_nan_grows_by_a_pixel_in_each_layer():
    layers = nn.Sequential(*(nn.Conv2d(64, 64, 3, padding=1) for _ in range(6)))
    x = torch.randn(1, 64, 56, 56)
    x[0, 0, 27, 27] = math.nan
    assert by_winograd(layers, x)(x).isnan().any(1).sum() == 13 * 13


def test_a_window_of_zeros_gives_zero():
    layer, x = nn.Conv2d(64, 64, 3, padding=1, bias=False), torch.randn(1, 64, 30, 30)
    x[..., 9:, 14:] = 0
    assert torch.equal(by_winograd(layer, x)(x) == 0, layer(x) == 0)


def test_a_filter_that_passes_over_an_outlier():
    layer, x = nn.Conv2d(64, 64, 3, padding=1), torch.randn(1, 64, 28, 28)
    layer.weight.data[:, 7, :, :2] = 0
    x[0, 7, 10, 0] = 1e6  # which only zeros meet
    torch.testing.assert_close(by_winograd(layer, x)(x), layer(x), rtol=0, atol=1e-4)


def test_gradients():
    layer, x = nn.Conv2d(64, 64, 3), torch.randn(2, 64, 26, 26)
    fast, weights = compiled(layer), torch.randn(2, 64, 24, 24)
    # As a loss does, that leaves out the pixels with no data.
    weights[0, :, 8:11, 8:11] = 0

    def filter_gradient(f, x):
        return torch.autograd.grad(f(x), layer.weight, weights)[0]

    of_input = [partial(input_gradient, f, x) for f in (fast, layer)]
    of_filter = [partial(filter_gradient, f) for f in (fast, layer)]
    for value in OUTLIERS:
        assert_same_reach(*of_input, weights, (1, 3, 10, 13), value)
        assert_same_reach(*of_filter, x, (1, 3, 1, 0), value)
        if math.isfinite(value):
            masked = x.clone()
            masked[0, :, 10, 10] = value
            actual, expected = (gradient(masked) for gradient in of_filter)
            torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * expected.std())


@pytest.mark.parametrize(
    ("size", "stride", "dilation"),
    [(1, 2, 1), (3, 2, 1), (4, 2, 1), (7, 4, 1), (3, 1, 2), (3, 2, 3), (4, 6, 4), (2, 3, 2)],
)
def test_a_transposed_convolution_multiplies_by_no_filled_in_zeros(size, stride, dilation):
    layer = nn.ConvTranspose2d(6, 4, size, stride, size // 2, stride - 1, 2, dilation=dilation)
    x = torch.randn(2, 6, 7, 5)
    x[0, 1, 3, 2], x[1, 4, 0, 4] = math.nan, math.inf
    check(layer, x)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_resizing_reads_only_its_windows(mode, antialias):
    def resized(x):
        sizes = [(7, 50), (30, 9), (10, 7)]
        return [F.interpolate(x, size, mode=mode, antialias=antialias) for size in sizes]

    x = torch.randn(1, 2, 30, 21)
    x[0, 1, 13, 8] = math.nan
    check(resized, x)


@pytest.mark.parametrize("size", [(7, 50), (41, 9)])
def test_the_gradient_of_smooth_resizing(size):
    resize = partial(F.interpolate, size=size, mode="bicubic", antialias=True)
    x, weights = torch.randn(1, 2, 30, 21), torch.randn(1, 2, *size)
    weights[0, 1, 3, 4] = math.nan
    actual, expected = (input_gradient(f, x, weights) for f in (compiled(resize), resize))
    torch.testing.assert_close(actual, expected, equal_nan=True)


class Scaled(nn.Module):
    def __init__(self, scale, constant):
        super().__init__()
        self.conv = nn.Conv1d(2, 1, 1, bias=False).requires_grad_(False)
        self.conv.weight.data = torch.tensor([[[2.0], [-1.0]]])
        self.scale = scale
        self.register_buffer("constant", torch.full((1, 1), constant))

    def forward(self, x):
        return self.scale(self.conv(x), self.constant)


@pytest.mark.parametrize(
    ("scale", "constant", "size"),
    [
        (lambda y, s: y * s.reciprocal(), 0.0, 1),
        (lambda y, s: y * s.rsqrt(), 0.0, 1),
        (lambda y, s: y * s.exp(), 100.0, 1),
        (lambda y, s: y * (s * s), 1e20, 1),
        (lambda y, s: y * s.half(), 1e5, 1),
        (lambda y, s: y * s * s * s * s, 2.0**32, 1e-30),
        (lambda y, s: y * (s * s) * 1e30, 2e-23, 1e30),
        (lambda y, s: y + s * s - s * s, 1e10, 1),
    ],
)
def test_only_a_safe_scale_is_folded(scale, constant, size):
    check(Scaled(scale, constant), torch.tensor([[[1.0, 0.5, 3], [1, 3, 0.3]]]) * size)
