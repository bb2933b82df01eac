"""Decoders of many kinds give eager's logits, however their tokens are fed."""

import pytest

import wootz.text
from tests.support.decoders import ARCHITECTURES, decoder, eager_logits, error_of, some_tokens

QUICK = {"gpt2", "gemma2", "gpt_oss", "llama4_text", "deepseek_v3", "lfm2", "qwen3_next"}


@pytest.mark.parametrize(
    "kind", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in ARCHITECTURES]
)
def test_logits_follow_eager_through_decoding_cuts_and_forks(kind):
    model = decoder(kind)
    lm = wootz.text.load(model)
    tokens, other = some_tokens(300), some_tokens(40, seed=1)
    expected = eager_logits(model, tokens)

    sequence = lm.sequence()
    for end in (1, 2, 75, 76, 77, 254, 255, 256, 257, 258, 263, 300):
        assert error_of(sequence.extend(tokens[len(sequence) : end]), expected[end - 1]) < 2e-5

    fork = sequence.fork()
    fork.truncate(70)
    assert error_of(fork.extend(other), eager_logits(model, tokens[:70] + other)[-1]) < 2e-5
    sequence.truncate(100)
    assert error_of(sequence.extend(tokens[100:101]), expected[100]) < 2e-5

    prompts = [tokens[:3], tokens[:70], other, tokens[5:6]]
    settings = {"max_new_tokens": 12, "temperature": 1.0, "seed": 5, "logprobs": 0}
    together = lm.generate(prompts, **settings)
    lm.empty_cache()
    assert together == [lm.generate(prompt, **settings) for prompt in prompts]
