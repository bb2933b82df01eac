"""Answers in the protocol's form: whole, or as the chunks of a stream."""

import time
import uuid
from collections.abc import Callable
from typing import Any, ClassVar

from wootz.serve._choice import Delta, ScoredToken
from wootz.serve._generator import Answer

Json = dict[str, Any]
_LEAST_LOGPROB = -9999.0
"""The protocol's stand-in for minus infinity, which JSON lacks."""


class Reply:
    """What the replies of chats and completions share."""

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, model: str, token_bytes: Callable[[int], bytes]) -> None:
        self._token_bytes = token_bytes
        self._head = {
            "id": f"{self.id_prefix}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
        }

    def whole(self, deltas: list[Delta], answer: Answer) -> Json:
        choices = [self._choice(delta, is_chunk=False) for delta in deltas]
        return self._head | {"object": self.whole_object, "choices": choices} | _usage(answer)

    def opening_chunks(self, count: int) -> list[Json]:
        """Those that come before any text, for `count` choices."""
        return []

    def chunks(self, delta: Delta) -> list[Json]:
        return [self._chunk(self._choice(delta, is_chunk=True))]

    def usage_chunk(self, answer: Answer) -> Json:
        return self._chunk() | _usage(answer)

    def _chunk(self, *choices: Json) -> Json:
        return self._head | {"object": self.chunk_object, "choices": choices, "usage": None}

    def _choice(self, delta: Delta, is_chunk: bool) -> Json:
        return {
            "index": delta.index,
            **self._content(delta.text, is_chunk),
            "logprobs": None if delta.tokens is None else self._logprobs(delta.tokens),
            "finish_reason": delta.finish_reason,
        }

    def _name(self, token: int) -> str:
        return self._token_bytes(token).decode(errors="backslashreplace")

    def _content(self, text: str, is_chunk: bool) -> Json:
        raise NotImplementedError

    def _logprobs(self, tokens: list[ScoredToken]) -> Json:
        raise NotImplementedError


class ChatReply(Reply):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def opening_chunks(self, count: int) -> list[Json]:
        role = {"delta": {"role": "assistant", "content": ""}, "finish_reason": None}
        return [self._chunk({"index": index, "logprobs": None, **role}) for index in range(count)]

    def chunks(self, delta: Delta) -> list[Json]:
        """The reason has a chunk of its own, since some clients read no text beside it."""
        if not delta.finish_reason:
            return super().chunks(delta)
        text = super().chunks(Delta(delta.index, delta.text, delta.tokens, None))
        end = super().chunks(Delta(delta.index, "", None, delta.finish_reason))
        return text + end if delta.text or delta.tokens else end

    def _content(self, text: str, is_chunk: bool) -> Json:
        if is_chunk:
            return {"delta": {"content": text} if text else {}}
        return {"message": {"role": "assistant", "content": text, "refusal": None}}

    def _logprobs(self, tokens: list[ScoredToken]) -> Json:
        rows = [[self._entry(*pair) for pair in token.logprobs] for token in tokens]
        return {"content": [own | {"top_logprobs": top} for own, *top in rows], "refusal": None}

    def _entry(self, token: int, logprob: float) -> Json:
        return {
            "token": self._name(token),
            "bytes": list(self._token_bytes(token)),
            "logprob": max(logprob, _LEAST_LOGPROB),
        }


class CompletionReply(Reply):
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def _content(self, text: str, is_chunk: bool) -> Json:
        return {"text": text}

    def _logprobs(self, tokens: list[ScoredToken]) -> Json:
        rows = [
            [(self._name(each), max(logprob, _LEAST_LOGPROB)) for each, logprob in token.logprobs]
            for token in tokens
        ]
        return {
            "tokens": [row[0][0] for row in rows],
            "token_logprobs": [row[0][1] for row in rows],
            "top_logprobs": [dict([*top, own]) for own, *top in rows],
            "text_offset": [token.offset for token in tokens],
        }


def _usage(answer: Answer) -> Json:
    prompt, completion = answer.prompt_tokens, answer.completion_tokens
    counts = {"prompt_tokens": prompt, "completion_tokens": completion}
    return {"usage": counts | {"total_tokens": prompt + completion}}
