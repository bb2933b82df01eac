"""The compiler's rewrites and kernels against eager PyTorch, through whole exported functions."""

import math

import pytest
import torch

import wootz
from harness import Function

TARGETS = ["x86-64", "native:lanes=8", "native:lanes=16"]


def check(function, *inputs, tolerance=1e-5, **options):
    module = function if isinstance(function, torch.nn.Module) else Function(function)
    model = wootz.compile(module, inputs, **options)
    torch.testing.assert_close(
        model(*inputs), module(*inputs), rtol=tolerance, atol=tolerance, equal_nan=True
    )
    return model


def kernels(model, *inputs):
    return [kernel.name.rpartition("_")[0] for kernel in model.profile(*inputs).kernels]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def masked_fill(scores, hidden, bias):
    return (scores / 4).masked_fill(hidden, -math.inf)


def lowest_then_bias(scores, hidden, bias):
    return torch.where(~hidden, scores * 0.25, torch.finfo(scores.dtype).min) + bias


def bias_then_scale(scores, hidden, bias):
    return (scores + bias) * 0.25


@pytest.mark.parametrize("adjust", [masked_fill, lowest_then_bias, bias_then_scale])
def test_handwritten_attention_becomes_one_kernel(adjust):
    def attention(q, k, v, hidden, bias):
        return adjust(q @ k.transpose(-1, -2), hidden, bias).softmax(-1) @ v

    hidden = torch.ones(21, 37).triu(1).bool()
    hidden[3] = True  # a row with no key gives NaN, or an even mix under a finite fill
    inputs = (*(torch.randn(2, 3, n, 16) for n in (21, 37, 37)), hidden, torch.randn(3, 21, 37))
    names = kernels(check(attention, *inputs), *inputs)
    assert "attention" in names
    assert "matmul" not in names


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("side", [6, 19])
def test_a_residual_block_with_winograd(side, target):
    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = torch.nn.Conv2d(100, 100, 3, padding=1)
            self.norm = torch.nn.BatchNorm2d(100)
            self.norm.running_mean.normal_()
            self.norm.running_var.uniform_(0.5, 2)

        def forward(self, x):
            return (x + self.norm(self.conv(x))).relu()

    x = torch.randn(3, 100, side, side)
    model = check(Block().eval().requires_grad_(False), x, tolerance=1e-4, target=target)
    assert "winograd_output" in kernels(model, x)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_every_half_value_converts_exactly(half, target):
    halves = torch.arange(-(2**15), 2**15).to(torch.int16).view(half)
    # Each value, the tie above it, and the floats on both sides of the tie.
    ties = (halves[:-1].double() / 2 + halves[1:].double() / 2).float()
    floats = torch.cat([halves.float(), ties, ties.nextafter(ties * 2), ties.nextafter(ties * 0)])
    check(lambda h, f: (h.float(), f.to(half)), halves, floats, tolerance=0, target=target)


def test_a_recurrent_layer_neither_packs_nor_copies_its_outputs_at_each_step(tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_DUMP", str(tmp_path))
    lstm = torch.nn.LSTM(24, 32).requires_grad_(False)
    check(lstm, torch.randn(50, 2, 24))
    graph = next(tmp_path.glob("*-main.txt")).read_text()
    steps = next(tmp_path.glob("*-main_steps.txt")).read_text()
    assert "materialize" not in graph
    assert "while" in steps
    assert f"  copy {50 * 2 * 32 * 4} bytes" not in steps


def test_a_size_that_is_zero_or_one():
    linear = torch.nn.Linear(20, 24).requires_grad_(False)
    module = Function(lambda x: (linear(x[:, -1:]).softmax(-1), x[:, -1:].sum(1)))
    module.linear = linear
    length = torch.export.Dim("length")
    model = wootz.compile(module, (torch.randn(3, 5, 20),), dynamic_shapes=({1: length},))
    for x in (torch.randn(3, size, 20) for size in (0, 1, 7)):
        torch.testing.assert_close(model(x), module(x))


def test_constants_that_differ_slightly_get_kernels_of_their_own():
    x = torch.ones(9)
    check(lambda x: (x * 0.25, x * 0.2500001, x * 0.0, x * -0.0), x, tolerance=0)


def test_a_long_sum_is_as_accurate_as_eager():
    x = torch.rand(3, 1_000_003) + 1000
    check(lambda x: (x.sum(), x.sum(1), x.t().contiguous().sum(0)), x, tolerance=3e-7)


def test_the_thread_count_changes_no_bit():
    layer = torch.nn.TransformerEncoderLayer(96, 4, 500, batch_first=True)
    x = torch.randn(3, 77, 96)
    program = torch.export.export(layer.eval(), (x,))
    one, *others = (wootz.compile(program, threads=count)(x) for count in (1, 2, 7))
    assert all(torch.equal(one, other) for other in others)
