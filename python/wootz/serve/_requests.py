"""The bodies of requests, and what they mean to the engine."""

import codecs
import json
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import pydantic_core
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    model_validator,
)

from wootz.serve import _limits
from wootz.serve._errors import ApiError, invalid

_MOST_FIELDS = 100
_UNION_TAGS = ("(text)", "(ids)")
"""pydantic puts them into an error's place, where they would mean nothing to a client."""


def _only(*neutral: Any) -> AfterValidator:
    """For a field that the server lacks, with the values at which it does nothing."""

    def check(value: Any) -> Any:
        if value not in neutral:
            allowed = " or ".join(map(json.dumps, neutral))
            raise ValueError(f"only {allowed} is supported" if neutral else "not supported")
        return value

    return AfterValidator(check)


def _listed(value: Any) -> Any:
    if not isinstance(value, str | list):
        raise ValueError("expected a string or a list")
    return [value] if isinstance(value, str) else value


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else _listed(content)


def _is_single(value: Any) -> bool:
    """Whether it is one text or one list of token ids, where a list of them may stand."""
    return isinstance(value, str) or (isinstance(value, list) and [*map(type, value[:1])] == [int])


def _as_prompts(value: Any) -> Any:
    return [value] if _is_single(value) else _listed(value)


def _as_texts(value: Any) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], int | list):
        raise ValueError("token ids are not supported, since they depend on a tokenizer; send text")
    return _listed(value)


_Unsupported = Annotated[Any, _only()]
_Text = Annotated[str, Field(min_length=1)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_TokenCount = Annotated[int, Field(ge=1)]
_Prompt = Annotated[
    Annotated[_Text, Tag("(text)")]
    | Annotated[list[int], Field(min_length=1, fail_fast=True), Tag("(ids)")],
    Discriminator(lambda value: _UNION_TAGS[isinstance(value, list)]),
]


class _Object(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _as_json_means_it(cls, data: Any) -> Any:
        """A null field is an absent one, and 8.0 is an integer."""
        if not isinstance(data, dict):
            raise ValueError("expected a JSON object")
        if len(data) > _MOST_FIELDS:  # pydantic would take the time to describe each
            raise ValueError(f"{len(data)} fields are more than the protocol has")
        known = cls.model_fields
        return {
            name: int(x) if isinstance(x, float) and x.is_integer() else x
            for name, x in data.items()
            if x is not None or name not in known
        }


class Body(_Object):
    model: str
    user: str = ""


class EmbeddingBody(Body):
    input: Annotated[
        list[_Text],
        Field(min_length=1, max_length=_limits.EMBEDDING_INPUTS),
        BeforeValidator(_as_texts),
    ]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None


class _StreamOptions(_Object):
    include_usage: bool = False
    include_obfuscation: bool = False


class _JsonSchema(_Object):
    name: str = ""
    description: str = ""
    definition: dict[str, Any] = Field(default={}, alias="schema")
    strict: bool = False


class _ResponseFormat(_Object):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _JsonSchema | None = None

    @model_validator(mode="after")
    def _has_schema_if_typed_so(self) -> "_ResponseFormat":
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError('the field json_schema and the type "json_schema" need each other')
        return self

    def definition(self) -> dict[str, Any] | None:
        if self.json_schema:
            return self.json_schema.definition
        return {"type": "object"} if self.type == "json_object" else None


class GenerationBody(Body):
    """What chats and completions share."""

    prompt_field: ClassVar[str]

    max_tokens: _TokenCount | None = None
    n: int = Field(default=1, ge=1, le=_limits.CHOICES)
    temperature: float = Field(default=1, ge=0, le=2)
    top_p: float = Field(default=1, ge=0, le=1)
    presence_penalty: _Penalty = 0
    frequency_penalty: _Penalty = 0
    logit_bias: dict[
        Annotated[int, Field(strict=False, ge=0)], Annotated[float, Field(ge=-100, le=100)]
    ] = {}
    seed: int | None = None
    stop: Annotated[list[_Text], Field(max_length=4), BeforeValidator(_listed)] = []
    response_format: _ResponseFormat = _ResponseFormat()
    stream: bool = False
    stream_options: _StreamOptions | None = None

    @model_validator(mode="after")
    def _streams_if_it_has_options(self) -> "GenerationBody":
        if self.stream_options and not self.stream:
            raise invalid("stream_options", "it needs stream to be true")
        return self

    def prompts(self) -> list[Any]:
        """Each as `LanguageModel.generate` takes it."""
        raise NotImplementedError

    def token_limit(self) -> tuple[str, int | None]:
        """The field that limits an answer, and its value."""
        return "max_tokens", self.max_tokens

    def keywords(self) -> dict[str, Any]:
        """Those of `LanguageModel.generate`."""
        keywords = {
            "max_new_tokens": self.token_limit()[1],
            "num_return_sequences": self.n,
            "do_sample": self.temperature > 0,
            "temperature": self.temperature,
            "top_p": self.top_p,
            "presence_penalty": self.presence_penalty,
            "frequency_penalty": self.frequency_penalty,
            "sequence_bias": [([token], bias) for token, bias in self.logit_bias.items()] or None,
            "seed": self.seed,
            "stop_strings": self.stop or None,
            "json_schema": self.response_format.definition(),
        }
        return {name: value for name, value in keywords.items() if value is not None}


class CompletionBody(GenerationBody):
    prompt_field = "prompt"

    prompt: Annotated[
        list[_Prompt], Field(min_length=1, max_length=_limits.CHOICES), BeforeValidator(_as_prompts)
    ]
    logprobs: int | None = Field(default=None, ge=0, le=20)

    best_of: Annotated[Any, _only(1)] = None
    echo: Annotated[Any, _only(False)] = None
    suffix: Annotated[Any, _only("")] = None

    def prompts(self) -> list[Any]:
        return self.prompt

    def keywords(self) -> dict[str, Any]:
        return super().keywords() | {"logprobs": self.logprobs}


class _TextPart(_Object):
    type: Literal["text"]
    text: str
    prompt_cache_breakpoint: Any = None


class _Message(_Object):
    role: Literal["system", "developer", "user", "assistant"]
    # These come before the content, since their lack explains why a message has none.
    tool_calls: Annotated[Any, _only([])] = None
    function_call: _Unsupported = None
    audio: _Unsupported = None
    refusal: _Unsupported = None
    content: Annotated[list[_TextPart], Field(fail_fast=True), BeforeValidator(_as_parts)]
    name: str | None = None
    # Clients send back what they made of an answer.
    annotations: Any = None
    parsed: Any = None

    def for_template(self) -> dict[str, str | None]:
        role = "system" if self.role == "developer" else self.role
        return {"role": role, "content": "\n".join(x.text for x in self.content), "name": self.name}


class ChatBody(GenerationBody):
    prompt_field = "messages"

    messages: list[_Message] = Field(min_length=1, max_length=_limits.MESSAGES, fail_fast=True)
    max_completion_tokens: _TokenCount | None = None
    logprobs: bool = False
    top_logprobs: int = Field(default=0, ge=0, le=20)

    tools: Annotated[Any, _only([])] = None
    tool_choice: Annotated[Any, _only("none", "auto")] = None
    functions: Annotated[Any, _only([])] = None
    function_call: Annotated[Any, _only("none", "auto")] = None
    modalities: Annotated[Any, _only(["text"])] = None
    audio: _Unsupported = None
    moderation: _Unsupported = None
    reasoning_effort: _Unsupported = None
    verbosity: _Unsupported = None
    web_search_options: _Unsupported = None

    # These never change an answer.
    metadata: Any = None
    parallel_tool_calls: Any = None
    prediction: Any = None
    prompt_cache_key: Any = None
    prompt_cache_options: Any = None
    prompt_cache_retention: Any = None
    safety_identifier: Any = None
    service_tier: Any = None
    store: Any = None

    @model_validator(mode="after")
    def _fields_agree(self) -> "ChatBody":
        if self.top_logprobs and not self.logprobs:
            raise invalid("top_logprobs", "it needs logprobs to be true")
        if self.max_tokens not in (None, self.token_limit()[1]):
            raise invalid("max_tokens", "it differs from max_completion_tokens; give only one")
        return self

    def prompts(self) -> list[Any]:
        return [[message.for_template() for message in self.messages]]

    def token_limit(self) -> tuple[str, int | None]:
        if self.max_completion_tokens is None:
            return super().token_limit()
        return "max_completion_tokens", self.max_completion_tokens

    def keywords(self) -> dict[str, Any]:
        return super().keywords() | {"logprobs": self.top_logprobs if self.logprobs else None}


AnyBody = TypeVar("AnyBody", bound=Body)


def parse(kind: type[AnyBody], text: bytes) -> AnyBody:
    try:
        data = pydantic_core.from_json(text.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False)
    except ValueError as error:
        raise ApiError(400, f"the body is no JSON in UTF-8: {error}") from None
    try:
        return kind.model_validate(data)
    except ValidationError as failure:
        raise _explained(failure.errors(include_url=False)[0], data) from None


def _explained(error: pydantic_core.ErrorDetails, data: Any) -> ApiError:
    steps = [step for step in error["loc"] if step not in (*_UNION_TAGS, "[key]")]
    if steps[1:2] == [0] and steps[0] != "messages" and _is_single(data[steps[0]]):
        del steps[1]  # the list is not the client's
    place = "".join(f"[{x}]" if isinstance(x, int) else f".{x}" for x in steps).removeprefix(".")
    problem = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        problem = "unknown field"
    problem = problem[0].lower() + problem[1:]
    return invalid(place, problem) if place else ApiError(400, f"the body: {problem}")
