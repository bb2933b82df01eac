"""The compiler's rewrites and kernels against eager PyTorch, through whole exported functions."""

import math

import numpy as np
import pytest
import torch

import wootz
from tests.support.harness import Function

TARGETS = ["x86-64", "native:lanes=8", "native:emulate=x86-64-v4"]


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


@pytest.mark.parametrize("device", ["cpu", "opencl"])
@pytest.mark.parametrize("queries", [1, 21])
@pytest.mark.parametrize("adjust", [masked_fill, lowest_then_bias])
def test_a_filled_mask_hides_keys_that_are_not_finite(adjust, queries, device):
    def attention(q, k, v, hidden, bias):
        return adjust(q @ k.transpose(-1, -2), hidden, bias).softmax(-1) @ v

    q, k, v = (torch.randn(2, 3, n, 16) for n in (queries, 37, 37))
    k[:, :, 5], k[:, :, 20, 0] = math.nan, math.inf
    inputs = (q, k, v, ~k[0, 0, :, 0].isfinite(), torch.randn(3, queries, 37))
    assert attention(*inputs).isfinite().all()
    assert "attention" in kernels(check(attention, *inputs, device=device), *inputs)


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
    model = check(lambda x: (x * 0.25, x * 0.2500001, x * 0.0, x * -0.0), x, tolerance=0)
    assert [y.signbit().all().item() for y in model(x)] == [False, False, False, True]


def test_a_long_sum_is_as_accurate_as_eager():
    x = torch.rand(3, 1_000_003) + 1000
    check(lambda x: (x.sum(), x.sum(1), x.t().contiguous().sum(0)), x, tolerance=3e-7)


def test_the_thread_count_changes_no_bit():
    layer = torch.nn.TransformerEncoderLayer(96, 4, 500, batch_first=True)
    x = torch.randn(3, 77, 96)
    program = torch.export.export(layer.eval(), (x,))
    one, *others = (wootz.compile(program, threads=count)(x) for count in (1, 2, 7))
    assert all(torch.equal(one, other) for other in others)


class Parts(torch.nn.ModuleList):
    """Layers, and a function of them and the inputs."""

    def __init__(self, function, *layers):
        super().__init__(layers)
        self.function = function
        self.eval().requires_grad_(False)

    def forward(self, *inputs):
        return self.function(*self, *inputs)


def test_grouped_heads_are_attention_without_a_copy_of_the_keys():
    def attention(q, k, v):
        k, v = (x[:, :, None].expand(2, 2, 3, 37, 16).reshape(2, 6, 37, 16) for x in (k, v))
        hidden = torch.ones(21, 37).triu(1).bool()
        return (q @ k.transpose(-1, -2) / 4).masked_fill(hidden, -math.inf).softmax(-1) @ v

    inputs = (torch.randn(2, 6, 21, 16), torch.randn(2, 2, 37, 16), torch.randn(2, 2, 37, 16))
    assert kernels(check(attention, *inputs), *inputs) == ["attention"]


def test_embedding_towers_run_as_a_batch_and_name_a_bad_index():
    def tower():
        nn = torch.nn
        return nn.Sequential(nn.Embedding(50, 12), nn.LayerNorm(12), nn.Linear(12, 7), nn.Tanh())

    module = Parts(
        lambda towers, ids: torch.cat([f(ids[:, i]) for i, f in enumerate(towers)], 1),
        torch.nn.ModuleList(tower() for _ in range(5)),
    )
    ids = torch.randint(50, (3, 5))
    model = check(module, ids)
    assert kernels(model, ids) == ["reduce", "matmul"]
    ids[1, 2] = 50
    with pytest.raises(IndexError, match=r"0\.0\.0 to 0\.4\.0: index 50 .* dimension 0 of size 50"):
        model(ids)


@pytest.mark.parametrize("shape", [(1, 8, 131, 101), (5, 8, 53, 51)])
def test_a_chain_of_convolutions_runs_in_bands(shape):
    layers = [
        torch.nn.Conv2d(8, 72, 1),
        torch.nn.Conv2d(72, 72, 3, padding=1, groups=72),
        torch.nn.Conv2d(72, 8, 1),
    ]
    module = Parts(lambda a, b, c, x: c(b(a(x).relu()).relu()) + x, *layers)
    x = torch.randn(shape)
    kernels = check(module, x).profile(x).kernels
    assert sum(kernel.name.startswith("convolution_") for kernel in kernels) >= 3


def test_an_autotuned_model_is_right_and_remembers_its_choices(tmp_path, monkeypatch):
    monkeypatch.setenv("WOOTZ_CACHE_DIR", str(tmp_path))
    layer, x = torch.nn.Linear(700, 90).requires_grad_(False), torch.randn(60, 700)
    check(layer, x)
    untuned = set(tmp_path.iterdir())
    first = check(layer, x, autotune=True)
    tuned = set(tmp_path.iterdir())
    assert tuned > untuned
    assert torch.equal(check(layer, x, autotune=True)(x), first(x))
    assert set(tmp_path.iterdir()) == tuned


def test_indices_stay_wide_in_a_tensor_of_more_than_two_billion_elements():
    def far_reads(x, places):
        return x[:: 2**27], x.view(-1, 2**26).t()[3], x[places], x[-40:].flip(0)

    size = 2**31 + 2**27
    x = torch.from_numpy(np.zeros(size, np.uint8))  # Pages that are never written take no memory.
    places = torch.cat([torch.arange(0, size, 2**26) + k for k in (0, 3, 2**26 - 1)])
    x[places] = torch.arange(1, len(places) + 1, dtype=torch.uint8)
    program = torch.export.export(Function(far_reads), (x, places))
    program.example_inputs = None
    torch.testing.assert_close(wootz.compile(program)(x, places), far_reads(x, places))


def test_a_long_chain_of_reshapes_does_not_blow_up():
    def shuffle(x):
        for rows in [3, 5, 7] * 20:
            x = x.reshape(rows, -1).T + 1
        return x

    check(shuffle, torch.randn(210))
