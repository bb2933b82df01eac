"""Decoders with narrow weights or caches stay near eager, and exact among themselves."""

import pytest
import torch

import wootz.text
from tests.support.decoders import decoder, eager_logits, error_of, some_tokens

TOKENS = some_tokens(290)
slow = pytest.mark.slow


def error_after_a_prompt(lm, model):
    sequence, expected = lm.sequence(), eager_logits(model, TOKENS)
    sequence.extend(TOKENS[:280])
    errors = [error_of(sequence.extend([TOKENS[x]]), expected[x]) for x in range(280, 290)]
    return sorted(errors)[5]  # a near tie between experts may go either way


@pytest.mark.parametrize(
    ("kind", "options", "least", "most"),
    [
        ("llama", {"cache_dtype": "float16"}, 1e-5, 1e-3),
        ("gemma2", {"cache_dtype": torch.int8}, 1e-4, 1e-2),
        ("llama", {"weight_dtype": "int8"}, 1e-3, 0.03),
        ("gpt2", {"weight_dtype": "int4"}, 1e-2, 0.2),
        ("qwen2_moe", {"weight_dtype": "int4", "cache_dtype": "int8"}, 1e-2, 0.2),
        pytest.param("llama", {"precision": "int8"}, 1e-3, 0.03, marks=slow),
        pytest.param("llama", {"precision": "bfloat16"}, 1e-4, 0.03, marks=slow),
        pytest.param("gpt_oss", {"weight_dtype": "int8"}, 1e-3, 0.03, marks=slow),
        pytest.param("deepseek_v3", {"weight_dtype": "int4"}, 1e-2, 0.2, marks=slow),
        pytest.param("lfm2", {"weight_dtype": "int4"}, 1e-2, 0.2, marks=slow),
        pytest.param("qwen3_next", {"weight_dtype": "int8"}, 1e-3, 0.05, marks=slow),
    ],
)
def test_narrow_decoders(kind, options, least, most):
    model = decoder(kind, initializer_range=0.08)
    lm = wootz.text.load(model, **options)
    assert least < error_after_a_prompt(lm, model) < most

    prompts = [TOKENS[: 1 + 29 * x] for x in range(10)]
    keywords = {"max_new_tokens": 8, "temperature": 1.0, "seed": 0, "logprobs": 2}
    for prompt, together in zip(prompts, lm.generate(prompts, **keywords), strict=True):
        lm.empty_cache()
        assert lm.generate(prompt, prompt_lookup_num_tokens=0, **keywords) == together


@pytest.mark.parametrize(
    ("target", "dtype"),
    [
        ("x86-64", "int4"),
        ("native:emulate=x86-64-v4+vnni", "int4"),
        pytest.param("x86-64", "int8", marks=slow),
        pytest.param("x86-64-v2", "int4", marks=slow),
        pytest.param("x86-64-v2", "int8", marks=slow),
        pytest.param("native:emulate=x86-64-v3+vnni", "int4", marks=slow),
        pytest.param("native:emulate=x86-64-v4", "int8", marks=slow),
        pytest.param("native:emulate=x86-64-v4+vnni", "int8", marks=slow),
        pytest.param("native:emulate=aarch64+dotprod", "int8", marks=slow),
    ],
)
def test_the_schedules_of_other_cpus(target, dtype):
    model = decoder("llama", initializer_range=0.08, num_hidden_layers=1)
    lm = wootz.text.load(model, weight_dtype=dtype, target=target)
    assert error_after_a_prompt(lm, model) < {"int4": 0.2, "int8": 0.03}[dtype]


def test_calibration_spares_the_inputs_that_matter():
    """Trained models have a few features that are far larger than the rest."""
    model = decoder("llama", initializer_range=0.04, hidden_size=64, intermediate_size=128)
    plain = error_after_a_prompt(wootz.text.load(model, weight_dtype="int4"), model)
    for layer in model.model.layers:
        layer.post_attention_layernorm.weight[::32] *= 50
        layer.mlp.up_proj.weight[:, ::32] /= 50
        layer.mlp.gate_proj.weight[:, ::32] /= 50
    assert error_after_a_prompt(wootz.text.load(model, weight_dtype="int4"), model) < 2 * plain
