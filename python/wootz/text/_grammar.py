"""Holds generated text to a JSON schema."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from wootz._errors import WootzValueError
from wootz.text._extras import require
from wootz.text._tokenizer import Tokenizer

# Without a limit on white space, a model can go on with it for ever.
_FORMAT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Grammars:
    """Those of one vocabulary, which takes a while to index."""

    def __init__(self, tokenizer: Tokenizer, token_count: int, end_tokens: Sequence[int]) -> None:
        self._library = require("llguidance", "json_schema")
        try:
            self._vocabulary = self._library.LLTokenizer(
                tokenizer.definition,
                n_vocab=max(token_count, tokenizer.library.get_vocab_size()),
                eos_token=list(end_tokens) or None,
            )
        except ValueError as error:
            raise WootzValueError(f"json_schema cannot use this tokenizer: {error}") from None

    def constraint(self, schema: str | Mapping[str, Any]) -> "Constraint":
        matchers = self._library.LLMatcher
        try:
            text = schema if isinstance(schema, str) else json.dumps(schema)
            grammar = matchers.grammar_from_json_schema(text, defaults=_FORMAT)
        except (TypeError, ValueError) as error:
            raise WootzValueError(f"json_schema is no JSON: {error}") from None
        matcher = matchers(self._vocabulary, grammar, log_level=0)
        if matcher.is_error():
            raise WootzValueError(f"json_schema cannot be used: {matcher.get_error()}")
        return Constraint(matcher)


class Constraint:
    def __init__(self, matcher: Any) -> None:
        self._matcher = matcher

    def allowed(self) -> bytes:
        """A bit for each token that may come next."""
        mask: bytes = self._matcher.compute_bitmask()
        self._require_no_error()
        return mask

    def add(self, token: int) -> bool:
        """Whether the text is complete."""
        self._matcher.consume_token(token)
        self._require_no_error()
        return bool(self._matcher.is_stopped())

    def _require_no_error(self) -> None:
        if self._matcher.is_error():
            cause = self._matcher.get_error().partition("\n<state>")[0]  # the rest is a dump
            raise WootzValueError(f"json_schema cannot be followed: {cause}")
