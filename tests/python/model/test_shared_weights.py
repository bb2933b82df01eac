"""A model holds each weight once, whatever its methods, graphs and shapes."""

import gc

import pytest
import torch
import transformers
from torch import nn

import wootz
from tests.support.backend_oracle import compiled, relative_error
from tests.support.harness import export_to, peak_growth


def held_bytes():
    gc.collect()
    wootz.empty_cache()
    return wootz.CPU().current_allocated_memory()


def weight_bytes(module):
    return sum(parameter.nbytes for parameter in module.parameters())


class Part(nn.Module):
    """A decoder with or without its head."""

    def __init__(self, decoder, has_head):
        super().__init__()
        self.decoder, self.has_head = decoder, has_head

    def forward(self, ids):
        return (self.decoder if self.has_head else self.decoder.model)(ids, use_cache=False)[0]


def tied_llama():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=4100,
        hidden_size=256,
        intermediate_size=512,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    )
    return transformers.LlamaForCausalLM(config).eval().requires_grad_(False)


@pytest.mark.parametrize(
    ("dtype", "options", "share", "tolerance"),
    [
        (torch.float32, {}, 1, 1e-5),
        (torch.bfloat16, {}, 1, 2e-2),
        (torch.float16, {}, 1, 2e-3),
        (torch.float32, {"weight_dtype": "int8"}, 0.26, 2e-2),
        (torch.float32, {"weight_dtype": "int8", "precision": "int8"}, 0.26, 4e-2),
    ],
)
def test_a_prefill_and_a_token_hold_tied_weights_once(tmp_path, dtype, options, share, tolerance):
    decoder = tied_llama().to(dtype)
    modules = {"prefill": Part(decoder, has_head=False), "token": Part(decoder, has_head=True)}
    inputs = {"prefill": (torch.randint(4100, (1, 40)),), "token": (torch.tensor([[4099]]),)}
    limit = 1.05 * share * weight_bytes(decoder)
    before = held_bytes()
    model = wootz.compile(modules, inputs, **options)
    assert held_bytes() - before < limit
    model.save(tmp_path / "m.wootz", "native")
    code_bytes = 150_000
    assert (tmp_path / "m.wootz").stat().st_size < limit + code_bytes
    for name, module in modules.items():
        assert relative_error(model.methods[name](*inputs[name]), module(*inputs[name])) < tolerance


def pruned(layer):
    layer.weight.data.view(-1, 4)[:, 1::2] = 0
    return layer


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (lambda: nn.Linear(512, 512), [(1, 512), (3, 512), (20, 512), (2, 5, 512), (300, 512)]),
        (lambda: nn.Conv2d(96, 96, 3), [(1, 96, side, side) for side in (30, 10, 14, 50)]),
        (lambda: pruned(nn.Linear(2048, 1024)), [(64, 2048), (1, 2048)]),
    ],
    ids=["linear", "winograd", "semi_structured"],
)
def test_frozen_graphs_share_their_weights_while_they_live(make, shapes):
    torch.compiler.reset()
    layer = make().requires_grad_(False)
    before = held_bytes()
    frozen = compiled(layer, freeze=True)
    held = []
    for shape in shapes:
        x = torch.randn(shape)
        assert relative_error(frozen(x), layer(x)) < 1e-5
        held.append(held_bytes() - before)
    assert weight_bytes(layer) <= held[0] <= held[-1] < 1.05 * held[0]

    layer.weight.neg_()
    for shape in shapes:
        x = torch.randn(shape)
        assert relative_error(frozen(x), layer(x)) < 1e-5

    del layer, frozen
    torch.compiler.reset()
    assert held_bytes() - before < 0.05 * held[0]


class Product(nn.Module):
    def __init__(self, depth, columns):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(depth, columns))

    def forward(self, x):
        return x @ self.weight


@pytest.mark.parametrize("make", [nn.Linear, Product])
def test_packing_does_not_hold_a_large_weight_twice(tmp_path, make):
    layer, x = make(8191, 8200).requires_grad_(False), torch.randn(1, 8191)
    path = export_to(tmp_path / "m.pt2", layer, x)
    assert relative_error(wootz.load(path)(x), layer(x)) < 1e-5
    assert peak_growth("load", path) < 1.4 * weight_bytes(layer)
