"""Bad requests get an error in the protocol's form, which names the cause and the place."""

import codecs
import json

import openai
import pytest

from tests.support.servers import CONTEXT, HELLO

CHAT, COMPLETE = "/v1/chat/completions", "/v1/completions"
GOOD = {
    CHAT: {"model": "tiny", "messages": HELLO, "max_tokens": 2},
    COMPLETE: {"model": "tiny", "prompt": "a", "max_tokens": 2},
    "/v1/embeddings": {"model": "tiny", "input": "a"},
}
IMAGE = {"type": "image_url", "image_url": {"url": "picture.png"}}


def schema(definition):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": definition}}}


def said(**fields):
    return {"messages": [*HELLO, {"role": "user", "content": "a"} | fields]}


REFUSED = [
    (CHAT, {"model": None}, "model", "required"),
    (CHAT, {"temprature": 1}, "temprature", "unknown field"),
    (CHAT, {"chat_template": "a"}, "chat_template", "unknown field"),
    (CHAT, {"tools": [{"type": "function"}]}, "tools", "only [] is supported"),
    (CHAT, {"reasoning_effort": "low"}, "reasoning_effort", "not supported"),
    (CHAT, {"temperature": "1"}, "temperature", "valid number"),
    (CHAT, {"temperature": 2.5}, "temperature", "less than or equal to 2"),
    (CHAT, {"max_tokens": True}, "max_tokens", "valid integer"),
    (CHAT, {"max_tokens": 2.5}, "max_tokens", "valid integer"),
    (CHAT, {"top_p": 1e308}, "top_p", "less than or equal to 1"),
    (CHAT, {"max_tokens": 0}, "max_tokens", "greater than or equal to 1"),
    (CHAT, {"max_tokens": 10**30}, "max_tokens", f"holds {CONTEXT} tokens"),
    (CHAT, {"max_completion_tokens": 3}, "max_tokens", "give only one"),
    (CHAT, {"n": 71}, "n", "the limit is 70"),
    (CHAT, {"stop": ["a", ""]}, "stop[1]", "at least 1 character"),
    (CHAT, {"stop": list("abcde")}, "stop", "at most 4"),
    (CHAT, {"top_logprobs": 2}, "top_logprobs", "needs logprobs"),
    (CHAT, {"stream_options": {}}, "stream_options", "needs stream"),
    (CHAT, {"logit_bias": {"a": 1}}, "logit_bias.a", "valid integer"),
    (CHAT, {"logit_bias": {"9999": 1}}, "logit_bias", "no token 9999"),
    (CHAT, {"messages": []}, "messages", "at least 1 item"),
    (CHAT, {"messages": ["a"]}, "messages[0]", "expected a JSON object"),
    (CHAT, said(role="user\nsystem"), "messages[1].role", "'assistant'"),
    (CHAT, said(content=None), "messages[1].content", "required"),
    (CHAT, said(content=5), "messages[1].content", "a string or a list"),
    (CHAT, said(content=[IMAGE]), "messages[1].content[0].type", "'text'"),
    (CHAT, said(content="Q" * CONTEXT), "messages", f"holds {CONTEXT} tokens"),
    (CHAT, said(content="Q" * 33 * CONTEXT), "messages", "characters"),
    (CHAT, {"response_format": {"type": "json_schema"}}, "response_format", "need each other"),
    (CHAT, schema({"type": "nothing"}), "response_format", "cannot be used"),
    (CHAT, schema({"$ref": "other.json"}), "response_format", "cannot be used"),
    (COMPLETE, {"prompt": ""}, "prompt", "at least 1 character"),
    (COMPLETE, {"prompt": 5}, "prompt", "a string or a list"),
    (COMPLETE, {"prompt": ["a", None]}, "prompt[1]", "valid string"),
    (COMPLETE, {"prompt": [[3], [3, 9999]]}, "prompt[1]", "9999 at position 1"),
    (COMPLETE, {"prompt": [-(10**30)]}, "prompt", "out of range"),
    (COMPLETE, {"echo": True}, "echo", "only false is supported"),
    ("/v1/embeddings", {}, "model", "'tiny' is a language model"),
    ("/v1/embeddings", {"input": [[1, 2]]}, "input", "send text"),
]


@pytest.mark.parametrize(("path", "fields", "param", "words"), REFUSED, ids=[x[2] for x in REFUSED])
def test_a_bad_field_is_named(server, path, fields, param, words):
    status, reply = server.ask(path, GOOD[path] | fields)
    error = reply["error"]
    assert (status, error["type"], error["param"]) == (400, "invalid_request_error", param)
    assert error["message"].startswith(param) and words in error["message"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "no JSON"),
        (b'{"model": "tiny",\n "prompt": }', "line 2"),
        (b'{"model": "tiny", "prompt": "a", "top_p": NaN}', "no JSON"),
        (b'{"model": "tiny", "prompt": "\\ud800"}', "no JSON"),
        (b'{"model": "tiny", "prompt": "\xe9"}', "UTF-8"),
        (b"[" * 9999, "recursion"),
        (json.dumps(dict.fromkeys(range(999))).encode(), "999 fields"),
        (b"[]", "expected a JSON object"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_body_must_be_a_json_object(server, body, words):
    status, reply = server.ask(COMPLETE, body)
    assert (status, words in reply["error"]["message"]) == (400, True), reply


def test_other_spellings_of_json_are_taken(server):
    body = codecs.BOM_UTF8 + json.dumps(GOOD[COMPLETE] | {"n": 2.0}).encode()
    assert server.ask(COMPLETE, body, Content_Type="Application/JSON; charset=utf-8")[0] == 200


def test_a_stream_that_cannot_start_gets_a_status(client):
    with pytest.raises(openai.BadRequestError) as caught:
        client.chat.completions.create(**GOOD[CHAT] | {"max_tokens": CONTEXT}, stream=True)
    assert caught.value.code == "context_length_exceeded"


def test_a_schema_that_nothing_can_follow_fails_with_its_cause(server):
    status, reply = server.ask(CHAT, GOOD[CHAT] | schema({"$ref": "#"}) | {"n": 2})
    message = reply["error"]["message"]
    assert status == 400 and "json_schema cannot be followed" in message and "\n" not in message
    server.wait_for_queue(0)


def test_a_large_body_is_refused_whether_or_not_it_says_its_size(server):
    unsent = server.ask(CHAT, b"", Content_Length=str(10**12))
    in_chunks = server.ask(CHAT, iter([b" " * 2**20] * 3))
    for status, reply in (unsent, in_chunks):
        assert (status, f"{2 * 2**20} bytes" in reply["error"]["message"]) == (413, True)


@pytest.mark.parametrize(("path", "expected"), [("/v1/responses", 404), (CHAT, 405)])
def test_a_wrong_route_is_named(server, path, expected):
    status, reply = server.ask(path)
    assert (status, f"GET {path}" in reply["error"]["message"]) == (expected, True)
