"""Sizes that vary between calls, sizes that depend on data, and the guards on both."""

import io
import math

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import wootz
from tests.support.eager_oracle import archive_of, as_module, assert_same_call, check, random

BOTH_VARY = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)

AT_EVERY_SIZE = {
    "pointwise": lambda x: (x + x.sum(1, keepdim=True)).relu(),
    "reshape": lambda x: x.transpose(0, 1).reshape(x.shape[0] * x.shape[1], 4) + 1,
    "slices": lambda x: (x[1:] * 2, x[:, :-1] + 1, x[:, ::2].clone()),
    "last": lambda x: x[:, -1:] * 2,
    "cat": lambda x: torch.cat([x, x.flip(1), x.new_ones(x.shape[0], 2, 4)], 1),
    "softmax": lambda x: functional.layer_norm(x.softmax(1), [4]),
    "matmul": lambda x: x @ x.transpose(1, 2),
    "linear": lambda x: functional.linear(x, torch.ones(3, 4)),
    "sizes": lambda x: (x * x.shape[1] / (x.shape[0] + 1) ** 0.5, x.shape[0] * 2 + 1),
    "arange": lambda x: torch.arange(x.shape[1])[:, None] * x,
    "mask": lambda x: torch.ones(x.shape[1], x.shape[1]).tril() @ x,
    "cumsum": lambda x: x.cumsum(1).repeat(1, 2, 1),
    "pad": lambda x: functional.pad(x, (0, 0, 2, 1), value=3.0),
    "write": lambda x: x[:, :, 1].mul_(2) + 0,
    "nonzero": lambda x: (x[x > 0], (x < 0).nonzero()),
}


@pytest.mark.parametrize("name", AT_EVERY_SIZE)
def test_one_compilation_serves_every_size_that_pytorch_accepts(name):
    function = AT_EVERY_SIZE[name]
    archive = archive_of(function, random(5, 7, 4), dynamic_shapes=BOTH_VARY)
    compiled, exported = wootz.load(archive), torch.export.load(io.BytesIO(archive)).module()
    assert_same_call(compiled, function, random(3, 19, 4))
    for batch, length in [(1, 5), (4, 1), (1, 1), (0, 3), (3, 0)]:
        x = random(batch, length, 4)
        try:
            exported(x.clone())
        except AssertionError:  # One of the export's guards excludes this size.
            with pytest.raises(wootz.Error):
                compiled(x)
        else:
            assert_same_call(compiled, function, x)


def test_images_of_any_size():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, stride=2, padding=1),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        nn.ConvTranspose2d(4, 2, 2, stride=2),
        nn.AvgPool2d(3, 1, 1, count_include_pad=False),
        nn.Upsample(scale_factor=1.3),
    ).eval()
    shapes = ({2: Dim.DYNAMIC, 3: Dim.DYNAMIC},)
    compiled = check(model, random(1, 3, 16, 20), dynamic_shapes=shapes)
    for height, width in [(23, 15), (32, 32)]:
        assert_same_call(compiled, model, random(1, 3, height, width))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_a_scale_that_leaves_a_small_size_as_it_is_or_doubles_it(mode):
    def function(x):
        return functional.interpolate(x, scale_factor=(1.3, 2.2), mode=mode)

    compiled = check(function, random(1, 1, 8, 9), dynamic_shapes=({2: Dim.AUTO, 3: Dim.AUTO},))
    for height, width in [(3, 4), (3, 9), (3, 70)]:
        assert_same_call(compiled, function, random(1, 1, height, width))


def test_recurrent_layers_take_any_batch():
    torch.manual_seed(0)
    model = nn.LSTM(4, 5, num_layers=2, bidirectional=True, proj_size=3, batch_first=True).eval()
    compiled = check(model, random(2, 6, 4), dynamic_shapes=({0: Dim.DYNAMIC},))
    assert_same_call(compiled, model, random(5, 6, 4))


def test_derived_sizes_and_ranges():
    half = Dim("half", min=3, max=10)
    shapes = ({0: 2 * half + 1}, {0: half})

    def function(x, y):
        return x[1::2] + y

    compiled = check(function, random(9), random(4), dynamic_shapes=shapes)
    assert_same_call(compiled, function, random(21), random(10))
    for sizes in [(8, 4), (9, 5), (5, 2), (23, 11)]:
        with pytest.raises(ValueError, match="axis 0 must be"):
            compiled(*map(random, sizes))


@pytest.mark.parametrize(
    ("condition", "accepted", "refused"),
    [
        (lambda a, b: a % 2 == 0, (8, 3), (7, 3)),
        (lambda a, b: a // 2 < b, (5, 3), (10, 3)),
        (lambda a, b: max(a, b) ** 2 != 49, (9, 2), (7, 3)),
        (lambda a, b: math.floor(a * 0.7) < b + 1, (7, 4), (9, 4)),
        (lambda a, b: math.ceil(a / 4) <= b, (8, 2), (9, 2)),
        (lambda a, b: round(a / 2) < b, (5, 3), (7, 4)),
    ],
)
def test_guards_are_enforced(condition, accepted, refused):
    def function(x, *, others):
        return x + 1 if condition(x.shape[0], others["y"][0].shape[0]) else x - 1

    shapes = ({0: Dim.DYNAMIC}, {"y": [{0: Dim.DYNAMIC}]})
    compiled = check(function, random(6), others={"y": [random(5)]}, dynamic_shapes=shapes)
    assert_same_call(compiled, function, random(accepted[0]), others={"y": [random(accepted[1])]})
    with pytest.raises(wootz.Error, match=r"exported for inputs where .*L\['x'\]"):
        compiled(random(refused[0]), others={"y": [random(refused[1])]})


def test_a_size_that_is_a_power_of_another():
    def function(cube, edge):
        return cube.view([edge.shape[0]] * 3) + edge

    compiled = check(function, random(27), random(3), dynamic_shapes=({0: Dim.AUTO},) * 2)
    assert_same_call(compiled, function, random(64), random(4))
    with pytest.raises(ValueError, match="axis 0 must be"):
        compiled(random(27), random(4))


def test_round_of_a_size_goes_to_the_even_integer():
    def function(x):
        return x.new_ones(round(x.shape[0] / 2)) * abs(x.shape[0] - 6)

    compiled = wootz.compile(as_module(function), (random(8),), dynamic_shapes=({0: Dim.AUTO},))
    for length in (5, 7, 12):
        assert_same_call(compiled, function, random(length))


def test_compile_rounds_sizes_though_pytorch_does_not_save_that():
    def function(x):
        return x.new_ones(math.ceil(x.shape[0] / 4), math.floor(x.shape[0] * 0.7))

    compiled = wootz.compile(as_module(function), (random(6),), dynamic_shapes=({0: Dim.AUTO},))
    for count in (8, 9):
        assert_same_call(compiled, function, random(count))


def test_a_result_that_is_a_varying_bool_gets_a_remedy():
    with pytest.raises(NotImplementedError, match="return it as a tensor"):
        wootz.compile(as_module(lambda x: x.any().item()), (random(3),))


def test_integer_argument():
    def function(x, count):
        return x[:count] * count, count + 1

    compiled = check(function, random(9), 4, dynamic_shapes=(None, Dim.DYNAMIC))
    assert_same_call(compiled, function, random(9), 7)
    with pytest.raises(wootz.Error, match="'count' must be at least"):
        compiled(random(9), -1)


def test_sizes_read_from_data():
    def function(x, length):
        count = length.item()
        torch._check(count >= 0)
        torch._check(count <= 6)
        return x[:count].sum(0), x.new_ones(count, 2), x * x.max().item()

    compiled = check(function, random(6, 3), torch.tensor(4))
    for count in (0, 1, 6):
        assert_same_call(compiled, function, random(6, 3), torch.tensor(count))
    for count, rule in [(-1, "at least 0"), (7, "at most 6")]:
        with pytest.raises(wootz.Error, match=rule):
            compiled(random(6, 3), torch.tensor(count))


def test_one_mask_selects_from_two_tensors():
    def function(x, y):
        kept = x > 0
        y[kept] = x[kept] * y[kept]
        return y[kept].sum()

    compiled = check(function, random(4, 5), random(4, 5) + 1)
    for x in (torch.ones(4, 5), -torch.ones(4, 5)):
        assert_same_call(compiled, function, x, random(4, 5))


def test_assertion_on_data():
    def function(x):
        torch._assert_async((x > 0).all(), "x must be positive")
        return x.log()

    compiled = check(function, torch.ones(3))
    with pytest.raises(wootz.Error, match="x must be positive"):
        compiled(torch.tensor([1.0, 0.0, 2.0]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: functional.embedding(i, x),
        lambda x, i: x[i],
        lambda x, i: x.gather(0, i[:, None]),
        lambda x, i: x.index_put((i,), torch.tensor(1.0)),
        lambda x, i: x.index_add(0, i, x[:2]),
        lambda x, i: functional.one_hot(i, 4),
    ],
)
def test_index_out_of_range_raises_and_the_model_lives_on(function):
    compiled = check(function, random(4, 3), torch.tensor([0, 3]))
    for bad in (4, -5, 2**62):
        with pytest.raises(IndexError, match=str(bad)):
            compiled(random(4, 3), torch.tensor([1, bad]))
    assert_same_call(compiled, function, random(4, 3), torch.tensor([2, 1]))
