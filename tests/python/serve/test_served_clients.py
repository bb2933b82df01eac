"""Clients that leave, dawdle or crowd, and the end of the server."""

import asyncio
import json
import signal
import socket
from unittest.mock import Mock

import openai
import pytest

from tests.support.servers import CONTEXT, ENDLESS, PATIENCE, serving, wait_until
from wootz.serve._errors import ApiError
from wootz.serve._generator import Generator
from wootz.serve._requests import ChatBody

CHAT = "/v1/chat/completions"
SHORT = ENDLESS | {"max_tokens": 5}
BATCH = 64
"""As many texts as the engine decodes together. Others wait."""


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_sequences(server, stream):
    tokens = server.metric("wootz_generated_tokens_total")
    left = server.metric("wootz_requests_total", route=CHAT, status="499")
    connection = server.send(CHAT, ENDLESS | {"stream": stream, "n": BATCH})
    server.wait_for_queue(BATCH)
    waiting = server.send(CHAT, SHORT)
    connection.close()
    assert waiting.getresponse().status == 200
    server.wait_for_queue(0)
    assert server.metric("wootz_generated_tokens_total") - tokens < CONTEXT
    assert server.metric("wootz_requests_total", route=CHAT, status="499") == left + 1


def test_a_client_may_leave_within_its_body(server):
    left = server.metric("wootz_requests_total", status="499")
    server.send(CHAT, b'{"model": ', Content_Length="99").close()
    wait_until(lambda: server.metric("wootz_requests_total", status="499") > left)
    assert server.ask(CHAT, SHORT)[0] == 200


def test_a_request_joins_those_that_run(server):
    with server.client.chat.completions.create(**ENDLESS, stream=True) as running:
        next(running)
        assert server.ask(CHAT, SHORT)[1]["usage"]["completion_tokens"] == 5
        assert server.metric("wootz_queue_length", model="tiny") == 1
    server.wait_for_queue(0)


def test_a_client_that_does_not_read_holds_nothing_up(server):
    # Far more than the buffers of a connection hold.
    fields = {"n": 20, "max_tokens": 400, "logprobs": True, "top_logprobs": 20, "stream": True}
    unread = server.send(CHAT, ENDLESS | fields).getresponse()
    server.wait_for_queue(0)
    assert server.ask(CHAT, SHORT)[0] == 200
    events = unread.read()
    assert events.count(b'"top_logprobs"') == 20 * 400 and events.endswith(b"[DONE]\n\n")


def test_a_full_queue_refuses_until_it_has_room(server):
    crowd = server.send(CHAT, ENDLESS | {"n": 70})
    server.wait_for_queue(70)
    with pytest.raises(openai.RateLimitError, match="70 of 70") as caught:
        server.client.chat.completions.create(**SHORT, stream=True)
    assert caught.value.response.headers["Retry-After"] == "1"
    assert server.ask("/health") == (200, {"status": "ok"})
    crowd.close()
    server.wait_for_queue(0)
    assert server.ask(CHAT, SHORT)[0] == 200


def test_metrics_count_requests_and_tokens(server):
    def counts():
        return [
            server.metric("wootz_requests_total", route=CHAT, status="200"),
            server.metric("wootz_request_seconds_count", route=CHAT),
            server.metric("wootz_requests_total", route="other", status="404"),
            server.metric("wootz_prompt_tokens_total", model="tiny"),
            server.metric("wootz_generated_tokens_total", model="tiny"),
        ]

    before = counts()
    usage = server.ask(CHAT, SHORT | {"n": 2})[1]["usage"]
    server.ask("/made/up")
    growth = [after - x for after, x in zip(counts(), before, strict=True)]
    assert growth == [1, 1, 1, usage["prompt_tokens"], 10]
    assert server.metric("wootz_cache_bytes", model="tiny") > 0


def test_requests_share_the_cache_of_a_prefix(model_file, tmp_path):
    def cache_after(prompt):
        server.ask("/v1/completions", {"model": "tiny", "prompt": prompt, "max_tokens": 1})
        return server.metric("wootz_cache_bytes")

    with serving(model_file, log=tmp_path / "log") as server:
        first = cache_after("Q" * 4000 + "ab")
        assert cache_after("Q" * 4000 + "cd") < 1.5 * first < cache_after("Z" * 4000)


def test_an_answer_that_outgrows_the_cache_fails_by_itself(model_file, tmp_path):
    with serving(model_file, "--max-cache-bytes", 100_000, log=tmp_path / "log") as server:
        create = server.client.chat.completions.create
        with pytest.raises(openai.BadRequestError, match="cache"):
            create(**ENDLESS)
        stream = create(**ENDLESS, stream=True)
        with pytest.raises(openai.APIError, match="cache"):
            list(stream)
        assert create(**SHORT).usage.completion_tokens == 5


def signal_to_end(server, number):
    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port)) != 0

    server.process.send_signal(number)
    wait_until(is_closed)


def test_sigterm_lets_requests_finish(model_file, tmp_path):
    with serving(model_file, log=tmp_path / "log") as server:
        crowd = server.send(CHAT, ENDLESS | {"n": BATCH, "stream": True}).getresponse()
        waiting = server.send(CHAT, SHORT)
        server.wait_for_queue(BATCH + 1)
        signal_to_end(server, signal.SIGTERM)
        crowd.close()
        assert json.load(waiting.getresponse())["usage"]["completion_tokens"] == 5
        assert server.process.wait() == 0


def test_a_second_ctrl_c_ends_them(model_file, tmp_path):
    with serving(model_file, log=tmp_path / "log") as server:
        crowd = server.send(CHAT, ENDLESS | {"n": BATCH, "stream": True}).getresponse()
        signal_to_end(server, signal.SIGINT)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE) == 130
        crowd.close()


def test_a_fault_of_a_step_fails_its_requests_and_no_later_ones(lm, monkeypatch):
    generator = Generator("faulty", lm._engine, max_queue=1)

    async def ask():
        async with generator.answer(ChatBody.model_validate(SHORT)) as answer:
            await answer.read()
            return answer.completion_tokens

    with monkeypatch.context() as patch:
        patch.setattr(lm._engine.batch, "step", Mock(side_effect=OSError("/no/such/path")))
        with pytest.raises(ApiError) as caught:
            asyncio.run(ask())
    assert caught.value.status_code == 500 and "/no/such" not in caught.value.detail
    assert asyncio.run(ask()) == 5
