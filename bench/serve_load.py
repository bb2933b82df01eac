"""The requests of `bench.serve`, and the clients that make them."""

import http.client
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any

CLIENTS = 16
MODEL_ID = "model"
ANSWER_TOKENS = 32
_HEADERS = {"Content-Type": "application/json"}
_THINGS = ["steel", "glass", "paper", "bread", "rope", "salt", "ink", "soap", "silk", "clay"]
_QUESTIONS = ["How is {} made?", "Is {} cheap?", "Who sells {}?", "Why is {} useful?"]
_STYLES = ["chat", "chat", "sampled", "json", "completion"]
_VERDICT = {"properties": {"yes": {"type": "boolean"}}, "required": ["yes"], "type": "object"}
_FAULTS: list[tuple[dict[str, Any], int]] = [
    ({"temperature": 9}, 400),
    ({"tools": [{"type": "function"}]}, 400),
    ({"max_tokens": 10**6}, 400),
    ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": 1}}}}, 400),
    ({"model": "other"}, 404),
    ({"user": "x" * (2 << 20)}, 413),
]


@dataclass(frozen=True)
class Question:
    text: str
    style: str

    def prompt(self) -> Any:
        return self.text if self.style == "completion" else [{"role": "user", "content": self.text}]

    def keywords(self) -> dict[str, Any]:
        """For `LanguageModel.generate`."""
        own: dict[str, dict[str, Any]] = {
            "sampled": {"do_sample": True, "temperature": 0.8, "top_k": None, "seed": 1},
            "json": {"json_schema": _VERDICT},
            "completion": {"stop_strings": "."},
        }
        return {"max_new_tokens": ANSWER_TOKENS, "do_sample": False} | own.get(self.style, {})

    def fields(self) -> dict[str, Any]:
        """The same in the protocol."""
        form = {"type": "json_schema", "json_schema": {"schema": _VERDICT}}
        own: dict[str, dict[str, Any]] = {
            "sampled": {"temperature": 0.8, "seed": 1},
            "json": {"response_format": form},
            "completion": {"stop": "."},
        }
        prompt = {"prompt" if self.style == "completion" else "messages": self.prompt()}
        common = {"model": MODEL_ID, "max_tokens": ANSWER_TOKENS, "temperature": 0}
        return common | prompt | own.get(self.style, {})


@dataclass(frozen=True)
class Request:
    question: Question
    kind: str
    """It is "good", "bad" or "abandoned"."""
    streams: bool
    body: bytes
    status: int = 200

    @property
    def path(self) -> str:
        return "/v1/completions" if self.question.style == "completion" else "/v1/chat/completions"

    def text_of(self, response: bytes) -> str:
        if self.streams:
            *events, _ = response.decode().removeprefix("data: ").split("\n\ndata: ")
        else:
            events = [response.decode()]
        choices = [choice for event in events for choice in json.loads(event).get("choices", [])]
        parts = [x.get("delta", x.get("message", x)) for x in choices]
        return "".join(part.get("content", part.get("text", "")) for part in parts)


def make_requests(count: int) -> list[Request]:
    """Of every ten, one is bad and one is abandoned. Half of them stream."""
    chance = random.Random(0)
    texts = [question.format(thing) for question in _QUESTIONS for thing in _THINGS]
    requests = []
    for number in range(count):
        question = Question(chance.choice(texts), chance.choice(_STYLES))
        streams = chance.random() < 0.5
        fields, status = question.fields() | {"stream": streams}, 200
        kind = {3: "bad", 7: "abandoned"}.get(number % 10, "good")
        if kind == "bad":
            fault, status = _FAULTS[number // 10 % len(_FAULTS)]
            fields |= fault
        elif kind == "abandoned":
            fields["max_tokens"] = 1000
        requests.append(Request(question, kind, streams, json.dumps(fields).encode(), status))
    return requests


def send_all(port: int, requests: list[Request]) -> list[tuple[int, bytes]]:
    """Each status and body. They are parsed later, since the clients share the server's cores."""
    connections: SimpleQueue[http.client.HTTPConnection] = SimpleQueue()
    for _ in range(CLIENTS):
        connections.put(http.client.HTTPConnection("127.0.0.1", port, timeout=120))
    with ThreadPoolExecutor(CLIENTS) as clients:
        responses = list(clients.map(partial(_send, connections), requests))
    while not connections.empty():
        connections.get().close()
    return responses


def _send(
    connections: "SimpleQueue[http.client.HTTPConnection]", request: Request
) -> tuple[int, bytes]:
    connection = connections.get()
    try:
        connection.request("POST", request.path, request.body, _HEADERS)
        if request.kind != "abandoned":
            response = connection.getresponse()
            return response.status, response.read()
        if request.streams:
            connection.getresponse()  # it comes with the first text
        else:
            time.sleep(0.1)
        connection.close()
        return 200, b""
    finally:
        connections.put(connection)
