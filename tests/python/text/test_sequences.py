"""What sequences cost, and that they leave each other alone."""

import copy
import signal

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import wootz.text
from tests.support.decoders import decoder, eager_logits, error_of, some_tokens


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("sequences") / "model.wootz"
    wootz.text.load(decoder("llama", max_position_embeddings=10**6)).save(path, "native")
    return path


@pytest.fixture
def lm(saved):
    return wootz.text.load(saved)


BYTES_OF_TOKEN = 2 * 2 * 2 * 12 * 4  # layers, keys and values, heads, features, float32


def test_a_cache_costs_what_it_holds(lm):
    sequence = lm.sequence()
    assert lm.cache_bytes == 0
    sequence.extend(some_tokens(2000))
    whole = lm.cache_bytes
    assert 2000 * BYTES_OF_TOKEN <= whole < 3000 * BYTES_OF_TOKEN
    forks = [sequence.fork(), copy.copy(sequence), copy.deepcopy(sequence)]
    for fork in forks:
        fork.extend([5])
    assert whole < lm.cache_bytes < 1.2 * whole
    del forks, fork
    sequence.truncate(100)
    assert lm.cache_bytes < 0.1 * whole
    del sequence
    assert lm.cache_bytes == 0


def test_a_long_cache_gives_eagers_logits_on_any_number_of_threads(saved):
    tokens, results = some_tokens(1500), []
    for threads in (1, 3):
        sequence = wootz.text.load(saved, threads=threads).sequence()
        sequence.extend(tokens[:-1])
        results.append(sequence.extend(tokens[-1:]))
    assert_array_equal(*results)
    model = decoder("llama", max_position_embeddings=10**6)
    assert error_of(results[0], eager_logits(model, tokens)[-1]) < 1e-4


def test_a_common_prefix_is_computed_once(lm):
    def launches(prompt):
        with wootz.profiler.profile() as trace:
            result = lm.generate(prompt, max_new_tokens=1, logprobs=2)
        return result, len(trace.records)

    prompt = some_tokens(1000)
    expected, whole = launches([*prompt, 5])
    lm.empty_cache()
    assert lm.cache_bytes == 0
    lm.generate([*prompt, 6, 7], max_new_tokens=3)
    result, rest = launches([*prompt, 5])
    assert (result, rest < whole / 4) == (expected, True)


def test_sequences_join_and_leave(lm):
    prompts = [some_tokens(1 + 37 * seed, seed) for seed in range(7)]
    expected = [lm.generate(prompt, max_new_tokens=12) for prompt in prompts]
    lm.empty_cache()
    streams, starts = [], []
    for prompt in prompts:
        streams.append(lm.stream(prompt, max_new_tokens=12))
        starts.append(next(streams[-1]))
        next(lm.stream(prompt[::-1]))  # and dropped
    assert [[start, *rest] for start, rest in zip(starts, streams, strict=True)] == expected
    lm.stream([5])
    lm.empty_cache()
    assert lm.cache_bytes == 0


def test_a_refused_call_changes_nothing(lm):
    sequence = lm.sequence()
    sequence.extend(np.array([5, 6, 7]))
    expected = sequence.fork().extend([8])
    for call, words in [
        (lambda: sequence.extend([]), "at least one token"),
        (lambda: sequence.extend([5, 9999]), "9999 at position 1"),
        (lambda: sequence.extend("text"), "a list of token ids"),
        (lambda: sequence.truncate(4), "3 tokens to 4"),
        (lambda: sequence.truncate(-1), "3 tokens to -1"),
        (lambda: sequence.truncate(1.0), "an integer"),
    ]:
        with pytest.raises(wootz.Error, match=words):
            call()
    assert (len(sequence), sequence.tokens) == (3, [5, 6, 7])
    assert_array_equal(sequence.extend([8]), expected)


def test_when_memory_runs_out_the_others_go_on(saved, lm):
    small = wootz.text.load(saved, max_cache_bytes=600 * BYTES_OF_TOKEN)
    prompts = [some_tokens(150, seed) for seed in range(6)]
    expected = lm.generate(prompts, max_new_tokens=100)
    assert small.generate(prompts, max_new_tokens=100) == expected

    under_way = small.stream(prompts[0], max_new_tokens=100)
    first = next(under_way)
    with pytest.raises(MemoryError, match="the cache is full"):
        small.generate(some_tokens(900, seed=9), max_new_tokens=1)
    assert [first, *under_way] == expected[0]

    sequence = small.sequence()
    sequence.extend(prompts[1])
    with pytest.raises(MemoryError, match="max_cache_bytes"):
        sequence.extend(some_tokens(900))
    assert len(sequence) == 150
    assert sequence.extend(expected[1][:1]).argmax() == expected[1][1]


@pytest.mark.parametrize("way", ["extend", "prompt", "decode"])
def test_ctrl_c_stops_work_that_would_take_hours(lm, way):
    sequence, long = lm.sequence(), some_tokens(900_000)
    expected = lm.generate([5], max_new_tokens=5)
    work = {
        "extend": lambda: sequence.extend(long),
        "prompt": lambda: lm.generate(long),
        "decode": lambda: lm.generate([5]),
    }[way]
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 1.0 if way != "decode" else 0.2)
        with pytest.raises(KeyboardInterrupt):
            work()
    finally:
        signal.signal(signal.SIGALRM, before)
    assert len(sequence) == 0
    assert lm.generate([5], max_new_tokens=5) == expected
