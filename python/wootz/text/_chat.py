"""Chat templates, rendered in a sandbox with the names that `transformers` gives them."""

import json
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, ClassVar, NoReturn

from wootz._errors import WootzValueError
from wootz.text._extras import require

jinja2 = require("jinja2", "a chat template")
_sandbox = require("jinja2.sandbox", "a chat template")
_ext = require("jinja2.ext", "a chat template")


class _GenerationTag(_ext.Extension):  # type: ignore[misc, name-defined]
    """It marks the assistant's words for training, and leaves the text as it is."""

    tags: ClassVar[set[str]] = {"generation"}

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own would escape the text for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@lru_cache(maxsize=16)
def _compiled(template: str) -> Any:
    environment = _sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, _ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    return environment.from_string(template)


def render(template: str, variables: Mapping[str, Any]) -> str:
    try:
        return str(_compiled(template).render(**variables))
    except Exception as error:
        raise WootzValueError(f"the chat template fails on these messages: {error}") from error
