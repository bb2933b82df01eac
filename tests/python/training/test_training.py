"""Gradients, optimiser steps and whole training runs through the backend, against eager."""

import copy
from collections.abc import Callable
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tests.support.backend_oracle import assert_same_gradients, compiled, gradients, relative_error


@pytest.fixture(autouse=True)
def fresh_dynamo() -> None:
    torch.compiler.reset()
    torch.manual_seed(0)


def data(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float64)


class Each(nn.ModuleList):
    """Many layers in one graph, which is quicker than a graph for each."""

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        return [layer(x) for layer in self]


def test_activations_and_losses() -> None:
    def function(x: torch.Tensor, y: torch.Tensor, labels: torch.Tensor) -> list[torch.Tensor]:
        names = "relu gelu silu tanh sigmoid elu mish hardswish leaky_relu softplus logsigmoid glu"
        return [getattr(functional, name)(x) for name in names.split()] + [
            functional.gelu(x, approximate="tanh"),
            x.softmax(0),
            x.log_softmax(1),
            functional.cross_entropy(x, labels, ignore_index=1, label_smoothing=0.1),
            functional.mse_loss(x, y),
            functional.smooth_l1_loss(x, y),
            functional.binary_cross_entropy_with_logits(x, y.sigmoid()),
        ]

    assert_same_gradients(function, data(5, 18), data(5, 18), torch.tensor([0, 1, 17, 4, 4]))


def test_views_indexing_and_reductions() -> None:
    def function(x: torch.Tensor, index: torch.Tensor) -> list[torch.Tensor]:
        written = x.clone()
        written[1, ::2] *= x[0, :4]
        return [
            written,
            x[1:, 2] * x.diagonal()[1:],
            x[index] + functional.embedding(index, x, padding_idx=2, scale_grad_by_freq=True),
            x.gather(1, index).cumsum(1),
            torch.cat(x.split(3, 1)[::-1], 1).flip(0),
            x.unfold(1, 3, 2) * 2,
            functional.pad(x, (2, 1), "reflect"),
            x.max(1).values + x.amin(1) + x.var(1) + x.logsumexp(1),
            x.topk(2).values,
        ]

    assert_same_gradients(function, data(4, 7), torch.tensor([[0, 2, 2], [3, 0, 1]]))


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_convolutions(dynamic: bool) -> None:
    layers = Each(
        [
            nn.Conv2d(8, 5, 3, padding=1),
            nn.Conv2d(8, 6, 3, stride=2, padding=1, groups=2),
            nn.Conv2d(8, 3, 1, stride=2, bias=False),
            nn.Conv2d(8, 8, 3, stride=(2, 1), padding=(0, 3), dilation=(2, 1), groups=8),
            nn.Conv2d(8, 2, 4, stride=4),
            nn.Conv2d(8, 2, (2, 5), stride=(3, 2), padding=(2, 1), dilation=(2, 1)),
            nn.ConvTranspose2d(8, 4, 3, stride=2, padding=1, output_padding=1, groups=2),
        ]
    ).double()
    fast = compiled(layers, dynamic=dynamic)
    for shape in [(2, 8, 11, 10), (3, 8, 12, 15)][: 1 + dynamic]:
        assert_same_gradients(layers, data(*shape), fast=fast)


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_pooling_and_resizing(dynamic: bool) -> None:
    layers = Each(
        [
            nn.MaxPool2d(3, 2, 1),
            nn.MaxPool2d(2, (3, 1), dilation=2, ceil_mode=True),
            nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
            nn.AvgPool2d(2),
            nn.AdaptiveAvgPool2d((4, 13)),
            nn.AdaptiveMaxPool2d(3),
            nn.Upsample(scale_factor=2),
            nn.Upsample((7, 12), mode="bilinear"),
        ]
    )
    fast = compiled(layers, dynamic=dynamic)
    for shape in [(2, 3, 11, 10), (4, 5, 14, 9)][: 1 + dynamic]:
        assert_same_gradients(layers, data(*shape), fast=fast)


def test_norms() -> None:
    layers = Each(
        [
            nn.BatchNorm1d(6),
            nn.BatchNorm1d(6).eval(),
            nn.BatchNorm1d(6, affine=False, track_running_stats=False),
            nn.LayerNorm(19),
            nn.LayerNorm((6, 19), elementwise_affine=False),
            nn.GroupNorm(2, 6),
            nn.InstanceNorm1d(6, affine=True),
            nn.RMSNorm(19),
        ]
    ).double()
    for parameter in layers.parameters():
        nn.init.normal_(parameter)
    assert_same_gradients(layers, data(3, 6, 19) + 10)


def test_attention() -> None:
    def function(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor) -> list:
        attend = functional.scaled_dot_product_attention
        return [
            attend(q, k, v, is_causal=True),
            attend(q, k, v, mask, scale=0.3),
            attend(q, k[:, :2], v[:, :2], enable_gqa=True),
        ]

    mask = torch.rand(5, 7) > 0.3
    mask[2] = False
    assert_same_gradients(function, data(2, 4, 5, 8), data(2, 4, 7, 8), data(2, 4, 7, 8), mask)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, gradient):
        return 7 * gradient * context.saved_tensors[0]  # wrong on purpose, to show that it is used


@torch.library.custom_op("wootz_test::square", mutates_args=())
def square(x: torch.Tensor) -> torch.Tensor:
    return x.view(-1).square().view(x.shape)


@torch.library.custom_op("wootz_test::square_backward", mutates_args=())
def square_backward(gradient: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return (gradient.reshape(-1) * x.view(-1) * 2).view(x.shape)


square.register_fake(torch.empty_like)
square_backward.register_fake(lambda gradient, x: torch.empty_like(x))
square.register_autograd(
    lambda context, gradient: square_backward(gradient, *context.saved_tensors),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def test_users_autograd_function() -> None:
    assert_same_gradients(lambda x: Cube.apply(x.sin()) + x, data(3, 5))


def test_users_operator() -> None:
    def function(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return square(functional.conv2d(x, weight)).tanh()

    with pytest.warns(UserWarning, match="wootz_test.square"):
        assert_same_gradients(function, data(2, 3, 5, 5), data(4, 3, 2, 2), fallback=True)


def test_activation_checkpoint() -> None:
    def function(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return checkpoint(lambda x: (x @ weight).tanh() @ weight, x, use_reentrant=False)

    assert_same_gradients(function, data(3, 5), data(5, 5))


def test_attention_within_a_checkpoint_is_no_fallback() -> None:
    def attend(x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(x.sin(), x, x, is_causal=True) * x

    assert_same_gradients(lambda x: checkpoint(attend, x, use_reentrant=False), data(2, 2, 5, 4))


def test_backward_twice_and_after_another_forward() -> None:
    x = data(3, 5).requires_grad_()
    fast = compiled(lambda x: x.exp().sum())
    first, second = fast(x), fast(x * 2)
    first.backward(retain_graph=True)
    (first + second).backward()
    torch.testing.assert_close(x.grad, 2 * x.exp() + 2 * (2 * x).exp())


def small_cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 16, 3, stride=2, padding=1),
        nn.SiLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 4),
    )


def images() -> tuple[torch.Tensor, torch.Tensor]:
    labels = torch.randint(4, (16,))
    return torch.randn(16, 3, 12, 12) + torch.eye(4, 3)[labels, :, None, None], labels


class SmallTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(12, 32)
        self.positions = nn.Parameter(torch.randn(9, 32))
        self.layer = nn.TransformerEncoderLayer(32, 4, 64, 0.0, "gelu", batch_first=True)
        self.head = nn.Linear(32, 12)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.layer(self.tokens(tokens) + self.positions)).transpose(1, 2)


def reversals() -> tuple[torch.Tensor, torch.Tensor]:
    tokens = torch.randint(12, (16, 9))
    return tokens, tokens.flip(1)


def test_autocast() -> None:
    """Rounding to bfloat16 dominates, so the measure is eager's own distance from float32."""
    model, (x, _) = small_cnn(), images()
    leaves = list(model.parameters())
    exact = gradients(model, (x,), leaves)
    with torch.autocast("cpu", torch.bfloat16):
        expected, actual = gradients(model, (x,), leaves), gradients(compiled(model), (x,), leaves)
    assert [x.dtype for x in actual] == [x.dtype for x in expected]
    ours, eagers, truth = (torch.cat([x.flatten() for x in y]) for y in (actual, expected, exact))
    assert relative_error(ours, truth) <= 2 * relative_error(eagers, truth)


@pytest.mark.parametrize(
    ("make_model", "make_batch", "make_optimizer"),
    [
        (small_cnn, images, partial(torch.optim.SGD, lr=0.02, momentum=0.9)),
        (SmallTransformer, reversals, partial(torch.optim.AdamW, lr=5e-3)),
    ],
    ids=["cnn", "transformer"],
)
def test_loss_curve(make_model: Callable, make_batch: Callable, make_optimizer: Callable) -> None:
    def train(model: nn.Module, forward: Callable) -> torch.Tensor:
        optimizer, losses = make_optimizer(model.parameters()), []
        for x, labels in batches:
            optimizer.zero_grad()
            loss = functional.cross_entropy(forward(x), labels)
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        return torch.stack(losses)

    batches = [make_batch() for _ in range(200)]
    eager = make_model()
    model = copy.deepcopy(eager)
    expected, actual = train(eager, eager), train(model, compiled(model))
    assert expected[-10:].mean() < expected[0] / 10
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-5)
    torch.testing.assert_close(dict(model.named_buffers()), dict(eager.named_buffers()))


@pytest.mark.parametrize(
    "make_optimizer",
    [
        partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.1, foreach=True),
        partial(torch.optim.AdamW, lr=0.1, foreach=True),
        partial(torch.optim.AdamW, lr=0.1, amsgrad=True, foreach=False),
        pytest.param(partial(torch.optim.RMSprop, foreach=True), marks=pytest.mark.slow),
        pytest.param(partial(torch.optim.NAdam, foreach=True), marks=pytest.mark.slow),
        pytest.param(partial(torch.optim.Adagrad, foreach=True), marks=pytest.mark.slow),
    ],
    ids=lambda make: f"{make.func.__name__}-{make.keywords['foreach']}",
)
def test_optimizer_step(make_optimizer: Callable) -> None:
    image = torch.randn(2, 5, 3, 3).to(memory_format=torch.channels_last)
    expected = [nn.Parameter(x) for x in (torch.randn(7, 19), torch.randn(3), image)]
    actual = copy.deepcopy(expected)
    eager, optimizer = make_optimizer(expected), make_optimizer(actual)
    step = compiled(optimizer.step)
    for _ in range(3):
        for ours, eagers in zip(actual, expected, strict=True):
            eagers.grad = torch.randn_like(eagers)
            ours.grad = eagers.grad.clone()
        eager.step()
        step()
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(optimizer.state_dict()["state"], eager.state_dict()["state"])


def test_adamw_is_one_pass_over_each_parameter(tmp_path, monkeypatch) -> None:
    monkeypatch.setenv("WOOTZ_DUMP", str(tmp_path))
    parameters = [nn.Parameter(torch.randn(size, 19)) for size in range(30, 36)]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    compiled(torch.optim.AdamW(parameters, foreach=True).step)()
    steps = max((path.read_text() for path in tmp_path.rglob("*-main_steps.txt")), key=len)
    launches = [line for line in steps.splitlines() if "launch" in line]
    # For each parameter its count of steps, and then all three of its tensors.
    assert len(launches) == 2 * len(parameters)
    assert sum("joined" not in line for line in launches) == 2
    assert "copy" not in steps


@pytest.mark.parametrize(("size", "padding"), [((7, 6), 1), ((21, 18), 0)])
def test_a_filters_gradient_by_winograd(size, padding, tmp_path, monkeypatch) -> None:
    monkeypatch.setenv("WOOTZ_DUMP", str(tmp_path))
    layer, x = nn.Conv2d(35, 41, 3, padding=padding), torch.randn(3, 35, *size)
    actual, expected = (
        torch.autograd.grad(f(x).square().sum(), layer.weight)[0] for f in (compiled(layer), layer)
    )
    assert (actual - expected).norm() < 1e-5 * expected.norm()
    assert any("filter tile" in path.read_text() for path in tmp_path.glob("winograd_output*.txt"))
