"""Attention, output heads and recurrent layers in training, and the memory of a step."""

import os
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import wootz
from tests.support.backend_oracle import assert_same_gradients, compiled, gradients, relative_error
from tests.support.eager_oracle import device_under_test
from wootz._backend import head_losses

attend = functional.scaled_dot_product_attention
on_the_cpu = pytest.mark.skipif(
    device_under_test() != "cpu", reason="it is about the CPU's kernels"
)


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    counters.clear()
    torch.manual_seed(0)


def data(*shape):
    return torch.randn(shape, dtype=torch.float64)


def kernels_of(function):
    with wootz.profiler.profile() as trace:
        function()
    return {x.name.rpartition("_")[0] for x in trace.records if x.kind == "kernel"}


def every_mask(q, k, v):
    queries, keys = torch.arange(q.shape[2])[:, None], torch.arange(k.shape[2])
    window = (keys <= queries) & (keys > queries - 70)
    return [
        attend(q, k, v, is_causal=True, enable_gqa=True),
        attend(q, k, v, window & (queries != 1), scale=0.3, enable_gqa=True),
        attend(q, k, v, (keys < k.shape[2] // 3 + 1)[None], enable_gqa=True),
        attend(q, k.detach(), v.detach(), (queries - keys).to(q.dtype).sin(), enable_gqa=True),
    ]


def test_attention_over_several_blocks_at_any_length():
    fast = compiled(every_mask, dynamic=None)
    for queries, keys in [(200, 130), (65, 257), (2, 3), (97, 64)]:
        q, k, v = data(2, 4, queries, 20), data(2, 2, keys, 20), data(2, 2, keys, 20)
        assert_same_gradients(every_mask, q, k, v, fast=fast)


@on_the_cpu
@pytest.mark.parametrize(
    ("dtype", "target", "most"),
    [
        (torch.float32, "native", 1e-6),
        (torch.float32, "native:emulate=x86-64-v3", 1e-6),
        (torch.bfloat16, "native:emulate=x86-64-v4+bf16", 8e-3),
    ],
)
def test_attention_is_as_accurate_as_its_dtype(dtype, target, most):
    def function(q, k, v):
        return attend(q, k, v, is_causal=True)

    leaves = [torch.randn(1, 2, 151, 24).to(dtype).requires_grad_() for _ in range(3)]
    wide = [x.detach().double().requires_grad_() for x in leaves]
    fast = compiled(function, target=target)
    for actual, exact in zip(
        gradients(fast, leaves, leaves), gradients(function, wide, wide), strict=True
    ):
        assert relative_error(actual, exact) < most
    assert "attention_backward" in kernels_of(lambda: gradients(fast, leaves, leaves))


@pytest.mark.parametrize("checkpoints", [False, True])
def test_attentions_dropout_is_the_same_in_both_passes(checkpoints):
    def function(q, k, v):
        return attend(q, k, v, dropout_p=0.25, is_causal=True)

    def checkpointed(*args):
        return checkpoint(function, *args, use_reentrant=False)

    # With the identity for values, the result is the weights that were kept.
    q, k = (data(2, 3, 100, 100).requires_grad_() for _ in range(2))
    v = torch.eye(100, dtype=torch.float64).repeat(2, 3, 1, 1).requires_grad_()
    fast = compiled(checkpointed if checkpoints else function)
    actual = gradients(fast, [q, k, v], [q, k, v])
    is_kept, is_seen = actual[0] != 0, torch.ones(100, 100, dtype=torch.bool).tril()

    def written_out(q, k, v):
        weights = (q @ k.mT / 10).masked_fill(~is_seen, -torch.inf).softmax(-1)
        return (weights * is_kept / 0.75) @ v

    torch.testing.assert_close(actual, gradients(written_out, [q, k, v], [q, k, v]))
    assert not torch.equal(fast(q, k, v) != 0, is_kept)
    if device_under_test() == "cpu":
        assert "matmul" not in kernels_of(lambda: gradients(fast, [q, k, v], [q, k, v]))


def test_attentions_dropout_is_independent_between_weights():
    q, v = torch.zeros(4, 4, 256, 256), torch.eye(256).expand(4, 4, -1, -1)
    kept = (compiled(lambda q, v: attend(q, q, v, dropout_p=0.5))(q, v) != 0).double() * 2 - 1
    rows = kept * kept.roll(1, 2)
    # Each is a mean of a million signs.
    for signs in (
        kept,
        kept * kept.roll(1, 1),
        kept * kept.roll(1, 3),
        rows,
        rows * rows.roll(1, 3),
    ):
        assert abs(signs.mean()) < 4e-3


@on_the_cpu
def test_every_product_under_autocast_takes_bfloat16():
    model = nn.Sequential(nn.Conv1d(8, 32, 1), nn.Flatten(), nn.Linear(64, 40), nn.Linear(40, 24))
    fast = compiled(model, dynamic=None, target="native:emulate=x86-64-v4+bf16")
    for batch in (32, 19):
        x = torch.randn(batch, 8, 2, requires_grad=True)
        leaves = [x, *model.parameters()]
        with torch.autocast("cpu"):
            names = kernels_of(lambda x=x, leaves=leaves: gradients(fast, [x], leaves))
            pairs = zip(gradients(fast, [x], leaves), gradients(model, [x], leaves), strict=True)
        assert {name for name in names if "matmul" in name} == {"matmul_bfloat16"}
        assert max(relative_error(*pair) for pair in pairs) < 1e-2


class Head(nn.Linear):
    def forward(self, x, labels, **settings):
        return functional.cross_entropy(
            super().forward(x).flatten(0, 1), labels.flatten(), **settings
        )


@pytest.mark.parametrize("settings", [{}, {"reduction": "sum", "label_smoothing": 0.2}])
def test_a_head_never_holds_all_its_logits(settings):
    head = Head(8, 9000).double()
    fast = compiled(head, dynamic=None)
    for length in (500, 431):
        x, labels = data(2, length, 8).requires_grad_(), torch.randint(9000, (2, length))
        labels[1, 300:] = -100
        leaves = [x, *head.parameters()]

        def step(function, x=x, labels=labels, leaves=leaves):
            return gradients(lambda: function(x, labels, **settings), [], leaves)

        torch.testing.assert_close(step(fast), step(head))
    wootz.empty_cache()
    with wootz.profiler.profile() as trace:
        step(fast)
    assert max(x.bytes for x in trace.records if x.kind == "allocation") < 2 * 431 * 9000 * 8 / 2


def test_a_head_with_no_target_a_bad_one_or_a_later_write(monkeypatch):
    monkeypatch.setattr(head_losses, "_LEAST_LOGITS", 0)

    def loss(x, weight, labels):
        hidden = x * 2
        logits = functional.linear(hidden, weight)
        hidden.zero_()
        return functional.cross_entropy(logits, labels)

    fast, x, weight = compiled(loss), data(4, 3).requires_grad_(), data(5, 3)
    assert_same_gradients(
        lambda x: loss(x, weight, torch.arange(4)),
        x,
        fast=lambda x: fast(x, weight, torch.arange(4)),
    )
    total = fast(x, weight, torch.full((4,), -100))
    assert total.isnan()
    assert not torch.autograd.grad(total, x)[0].any()
    with pytest.raises(IndexError, match="index 5 is out of range"):
        fast(x, weight, torch.tensor([0, 5, 1, 2]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(5, 6, 2, bidirectional=True, batch_first=True),
        lambda: nn.GRU(5, 6, bias=False),
        pytest.param(lambda: nn.RNN(5, 6, 2), marks=pytest.mark.slow),
        pytest.param(lambda: nn.RNN(5, 6, nonlinearity="relu"), marks=pytest.mark.slow),
    ],
)
def test_a_recurrent_layer_trains_at_any_length(make):
    layer = make().double()
    fast = compiled(layer, dynamic=True)
    for length in (3, 8, 21):
        x = data(2, length, 5)
        assert_same_gradients(
            layer, x if layer.batch_first else x.transpose(0, 1).contiguous(), fast=fast
        )
    assert counters["stats"]["unique_graphs"] == 1
    assert not counters["graph_break"]


def test_other_backends_still_leave_a_recurrent_layer_alone():
    compiled(torch.sin)(data(2))
    layer = nn.GRU(2, 2)
    torch.compile(lambda x: layer(x), backend="eager")(torch.randn(3, 1, 2))
    assert any("RNN" in reason for reason in counters["graph_break"])


@on_the_cpu
def test_a_backward_pass_frees_what_was_saved_as_it_goes():
    model = nn.Sequential(*(x for _ in range(8) for x in (nn.Linear(512, 512), nn.Tanh())))
    fast, x = compiled(model), torch.randn(512, 512)
    loss = fast(x).sum()
    in_use = []
    saved = [x for x in loss.grad_fn.next_functions[0][0].saved_tensors if not x.requires_grad]
    for tensor in saved:
        weakref.finalize(tensor, lambda: in_use.append(wootz.CPU().stats()["allocations"]))
    del saved, tensor
    loss.backward()
    # Gradients are allocated between one's end and the next one's.
    assert len(set(in_use)) >= 6


def test_a_gradient_penalty_names_the_way_that_works():
    critic = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1, bias=False)).double()
    x = data(3, 4).requires_grad_()
    for function in (critic, torch.exp):
        (slope,) = torch.autograd.grad(compiled(function)(x).sum(), x, create_graph=True)
        with pytest.raises(NotImplementedError, match=r"torch\.func\.grad"):
            (slope.square().sum() + x.sum()).backward()

    def penalty(x):
        return torch.func.grad(lambda x: critic(x).sum())(x).square().sum()

    leaves = list(critic.parameters())
    actual = gradients(compiled(penalty), [x.detach()], leaves)
    torch.testing.assert_close(actual, gradients(penalty, [x.detach()], leaves))


@pytest.mark.parametrize("foreach", [False, True])
def test_an_optimiser_keeps_its_graph_under_a_schedule(foreach):
    def train(compile_step):
        torch.manual_seed(0)
        model, x = nn.Linear(4, 4), torch.randn(2, 4)
        optimizer = torch.optim.AdamW(model.parameters(), foreach=foreach)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 12)
        step = compile_step(optimizer.step)
        for _ in range(10):
            optimizer.zero_grad()
            model(x).square().sum().backward()
            step()
            schedule.step()
        return model.weight

    torch.testing.assert_close(train(lambda f: compiled(f, dynamic=None)), train(lambda f: f))
    assert counters["stats"]["unique_graphs"] == 2


SECOND_PROCESS = """
import torch
from torch._dynamo.utils import counters

torch.manual_seed(0)
model = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
fast = torch.compile(model, backend="wootz", dynamic=True)
for length in (5, 7):
    fast(torch.randn(3, length, 8)).sin().sum().backward()
print(counters["aot_autograd"]["autograd_cache_hit"], model.linear1.weight.grad.sum().item())
"""


def test_a_second_process_finds_the_graphs_in_pytorchs_cache():
    def run():
        environment = os.environ | {"PYTHONPATH": str(Path(wootz.__file__).parent.parent)}
        command = [sys.executable, "-c", SECOND_PROCESS]
        return subprocess.check_output(command, env=environment, text=True).split()

    (cold, first), (warm, second) = run(), run()
    assert (cold, warm, first) == ("0", "1", second)
