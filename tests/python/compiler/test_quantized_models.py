"""Models as PT2E leaves them, with pairs of quantise and dequantise operators around layers."""

import re

import pytest
import torch
import torch.ao.quantization.fx._decomposed  # registers the operators
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import wootz
from tests.support.eager_oracle import archive_of, random
from tests.support.harness import Function

OPS = torch.ops.quantized_decomposed
RANGES = {torch.uint8: (0, 255), torch.int8: (-128, 127)}


def pair(x, scale, zero_point, dtype=torch.uint8):
    parameters = (scale, zero_point, *RANGES[dtype], dtype)
    return OPS.dequantize_per_tensor(OPS.quantize_per_tensor(x, *parameters), *parameters)


class Weights(nn.Module):
    """Scales that are powers of two keep eager's float32 exact, so that its rounding is ours."""

    def __init__(self, *shape, zero_point=0):
        super().__init__()
        generator = torch.Generator().manual_seed(sum(shape))
        self.register_buffer("codes", torch.randint(-128, 128, shape, generator=generator).char())
        self.codes[0], self.codes[1] = -128, 127  # Pairs of these would saturate 16 bits.
        self.register_buffer("scales", 2.0 ** -(10 + torch.arange(shape[0]) % 2))
        self.register_buffer("zero_points", torch.full(shape[:1], zero_point))

    def forward(self):
        return OPS.dequantize_per_channel(
            self.codes, self.scales, self.zero_points, 0, -128, 127, torch.int8
        )


class Network(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.dtype = dtype
        self.stem, self.wide = Weights(16, 3, 3, 3), Weights(16, 16, 3, 3)
        self.narrow, self.depthwise = Weights(16, 16, 1, 1), Weights(16, 1, 3, 3)
        self.head = Weights(10, 64)

    def forward(self, x):
        def rounded(x, zero_point):
            return pair(x, 2**-4, zero_point + RANGES[self.dtype][0], self.dtype)

        x = rounded(functional.conv2d(rounded(x, 120), self.stem(), padding=1), 99)
        x = rounded(functional.max_pool2d(x, 3, 2, 1), 99)
        y = rounded(functional.conv2d(x, self.wide(), padding=1).relu(), 0)
        y = rounded(functional.conv2d(y, self.narrow()), 131)
        x = rounded(x + y, 77)
        x = rounded(functional.conv2d(x, self.depthwise(), padding=1, groups=16), 140)
        x = rounded(functional.avg_pool2d(x, 2), 140)
        return x, functional.linear(x.flatten(1), self.head())


def matmuls(model):
    return re.findall(r"^ *\d+  (matmul\w*)_\d+ ", model.explain(), re.M)


@pytest.mark.parametrize(
    ("dtype", "target"),
    [
        (torch.uint8, "native"),
        (torch.int8, "native:emulate=x86-64-v4"),
        (torch.uint8, "x86-64"),
        (torch.uint8, "native:emulate=aarch64+dotprod"),
    ],
)
def test_layers_between_pairs_compute_in_integers(dtype, target):
    module, sizes = Network(dtype), ({0: torch.export.Dim("batch")},)
    model = wootz.load(archive_of(module, random(2, 3, 8, 8), dynamic_shapes=sizes), target=target)
    # The windows of an image's three channels do not come in fours.
    assert matmuls(model) == ["matmul", "matmul_int8", "matmul_int8", "matmul_int8"]
    for batch in (1, 5):
        x = random(batch, 3, 8, 8) * 4
        assert_close(model(x), module(x), rtol=0, atol=0)


@pytest.mark.parametrize("target", ["native", "x86-64-v2"])
def test_deep_sums_of_the_largest_codes_are_exact(target):
    class Layer(Weights):
        def forward(self, codes):
            x = OPS.dequantize_per_tensor(codes, 1.0, 0, 0, 255, torch.uint8)
            return functional.linear(x, super().forward())

    # A prime number of words leaves a short last slab.
    module, sizes = Layer(21, 4 * 401), ({0: torch.export.Dim("rows")},)
    codes = (torch.arange(70 * 4 * 401) * 37).view(70, -1).byte()
    codes[0] = 255
    model = wootz.compile(module, (codes,), dynamic_shapes=sizes, target=target)
    exact = (codes.double() @ module.codes.double().T * module.scales).float()
    for rows in (3, 9, 70):
        assert_close(model(codes[:rows]), exact[:rows], rtol=0, atol=0)


def test_requantisation_is_the_epilogue():
    class Layer(Weights):
        def forward(self, codes):
            x = OPS.dequantize_per_tensor(codes, 2**-3, 7, 0, 255, torch.uint8)
            y = functional.linear(x, super().forward()).relu()
            return OPS.quantize_per_tensor(y, 2**-1, 3, 0, 255, torch.uint8)

    module, codes = Layer(40, 64), torch.arange(9 * 64).view(9, 64).byte()
    codes[0] = 255
    model = wootz.compile(module, (codes,))
    assert_close(model(codes), module(codes))
    assert len(model.profile(codes).kernels) == len(matmuls(model)) == 1


@pytest.mark.parametrize(("zero_point", "kernel"), [(0, "matmul_int8"), (5, "matmul")])
def test_scales_chosen_from_the_input(zero_point, kernel):
    class Layer(Weights):
        def forward(self, x):
            parameters = (*OPS.choose_qparams.tensor(x, 0, 255, 1e-6, torch.uint8), 0, 255)
            codes = OPS.quantize_per_tensor.tensor(x, *parameters, torch.uint8)
            x = OPS.dequantize_per_tensor.tensor(codes, *parameters, torch.uint8)
            return functional.linear(x, super().forward())

    module, x = Layer(20, 30, zero_point=zero_point), random(2, 4, 30)
    model = wootz.compile(module, (x,))
    assert_close(model(x), module(x))
    assert matmuls(model) == [kernel]


def test_codes_that_are_not_integers_are_refused():
    def quantize(x):
        return OPS.quantize_per_tensor(x, 0.1, 0, -448, 448, torch.float8_e4m3fn)

    with pytest.raises(NotImplementedError, match=r"quantize_per_tensor.*float8_e4m3fn"):
        wootz.compile(Function(quantize), (random(3),))
