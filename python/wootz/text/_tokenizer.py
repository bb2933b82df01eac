"""Between text and token ids."""

from __future__ import annotations

import re
import uuid
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from wootz._errors import WootzTypeError, WootzValueError
from wootz.text._extras import require

_BROKEN_CHARACTER = "\N{REPLACEMENT CHARACTER}"
_CONTEXT_TOKENS = 8
"""How a token reads may depend on this many before it, as a leading space does."""
_LONG_TEXT = 4096

# A byte-level vocabulary spells the printable bytes as themselves, and the others from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF_LETTER = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + rank): byte for rank, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}


class Tokenizer:
    def __init__(self, definition: str, settings: Mapping[str, Any]) -> None:
        """`definition` is a `tokenizer.json`."""
        self.definition = definition
        self._templates: Mapping[str, str] = settings["chat_templates"]
        self._named_tokens: Mapping[str, Any] = settings["special_tokens"]
        self.library = self._parse()

    def _parse(self) -> Any:
        return require("tokenizers", "text").Tokenizer.from_str(self.definition)

    @cached_property
    def _literal(self) -> Any:
        """One that takes the names of special tokens for ordinary text."""
        literal = self._parse()
        literal.encode_special_tokens = True
        return literal

    @cached_property
    def _special(self) -> dict[int, str]:
        added = self.library.get_added_tokens_decoder()
        return {number: token.content for number, token in added.items() if token.special}

    def encode(self, text: str) -> list[int]:
        return list(_encode(self.library, _checked(text), add_special_tokens=True).ids)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.library.decode(ids, skip_special_tokens=True))

    def token_bytes(self, token: int) -> bytes:
        """What it stands for within a text, which may be a part of a character."""
        # A leading space is lost at the start of a text, so the second of two is read.
        once, twice = (self.library.decode([token] * n, skip_special_tokens=False) for n in (1, 2))
        if _BROKEN_CHARACTER in once:
            name = self.library.id_to_token(token)
            if fallback := re.fullmatch("<0x([0-9A-F]{2})>", name):
                return bytes.fromhex(fallback[1])
            if set(name) <= _BYTE_OF_LETTER.keys():
                return bytes(_BYTE_OF_LETTER[letter] for letter in name)
        return str(twice[len(once) :]).encode()

    def encode_chat(
        self, messages: Sequence[Any], template: str | None, variables: Mapping[str, Any]
    ) -> list[int]:
        """Only the template can give special tokens. In a message, their names stay text."""
        from wootz.text import _chat

        preferred = "tool_use" if variables.get("tools") else "default"
        template = template or self._templates.get(preferred) or self._templates.get("default")
        if not template:
            raise WootzValueError(
                "this model has no chat template, so it takes no messages; pass text, or a "
                "template of your own as chat_template="
            )
        hidden = _HiddenNames(list(self._special.values()))
        given = hidden.hide({**variables, "messages": _without_none(messages)})
        defaults = {"tools": None, "documents": None, "add_generation_prompt": True}
        text = _checked(_chat.render(template, {**self._named_tokens, **defaults, **given}))
        encoding = _encode(self.library, text, add_special_tokens=False)

        ids: list[int] = []
        run: list[int] = []
        start = 0
        for token, (begin, end) in [
            *zip(encoding.ids, encoding.offsets, strict=True),
            (None, (len(text), len(text))),
        ]:
            if token is not None and token not in self._special:
                run.append(token)
                continue
            if (shown := hidden.show(text[start:begin])) != text[start:begin]:
                run = _encode(self._literal, shown, add_special_tokens=False).ids
            ids += run if token is None else [*run, token]
            run, start = [], end
        return ids


class _HiddenNames:
    """Puts marks that no one can guess in the place of some names, and takes them out again."""

    def __init__(self, names: list[str]) -> None:
        self._names = sorted(names, key=len, reverse=True)
        self._mark = uuid.uuid4().hex
        self._pattern = re.compile("|".join(map(re.escape, self._names)) or "(?!)")

    def hide(self, value: Any) -> Any:
        """A copy of plain data. A template must not reach an object's methods."""
        if isinstance(value, str):
            return self._pattern.sub(lambda x: f"{self._mark}{self._names.index(x[0])}x", value)
        if isinstance(value, Mapping):
            return {self.hide(key): self.hide(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.hide(item) for item in value]
        if value is None or type(value) in (bool, int, float):
            return value
        raise WootzTypeError(f"a chat takes only text, numbers, lists and dicts, got {value!r}")

    def show(self, text: str) -> str:
        return re.sub(rf"{self._mark}(\d+)x", lambda x: self._names[int(x[1])], text)


def _without_none(messages: Sequence[Any]) -> list[dict[str, Any]]:
    for position, message in enumerate(messages):
        if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
            raise WootzTypeError(f"message {position} must be a dict with a role, got {message!r}")
        if message.get("content") is None and not message.get("tool_calls"):
            raise WootzValueError(f"message {position} has no content")
    return [{key: item for key, item in x.items() if item is not None} for x in messages]


def _encode(library: Any, text: str, add_special_tokens: bool) -> Any:
    """Only `encode_batch` lets other threads run meanwhile, but it starts threads of its own."""
    if len(text) < _LONG_TEXT:
        return library.encode(text, add_special_tokens=add_special_tokens)
    return library.encode_batch([text], add_special_tokens=add_special_tokens)[0]


def _checked(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise WootzValueError(f"the text is no valid Unicode: {error}") from None
    return text


class TextStream:
    """The text of tokens as they come, in whole characters."""

    def __init__(self, tokenizer: Tokenizer, before: Sequence[int]) -> None:
        self._decode = tokenizer.decode
        # The last few tokens, and how much of their text has been given.
        self._window = list(before[-_CONTEXT_TOKENS:])
        self._given = len(self._whole(self._window))

    def _whole(self, tokens: Sequence[int]) -> str:
        return self._decode(tokens).rstrip(_BROKEN_CHARACTER)

    def add(self, token: int) -> str:
        self._window.append(token)
        text = self._whole(self._window)
        piece, self._given = text[self._given :], max(self._given, len(text))
        if len(self._window) > 2 * _CONTEXT_TOKENS and text == self._decode(self._window):
            self._shorten(text)
        return piece

    def _shorten(self, text: str) -> None:
        """The window must not start within a character, which could spoil those after it."""
        for start in range(len(self._window) - _CONTEXT_TOKENS, len(self._window)):
            rest = self._decode(self._window[start:])
            if rest.strip() and text.endswith(rest) and rest[0] != _BROKEN_CHARACTER:
                self._window, self._given = self._window[start:], len(rest)
                return
