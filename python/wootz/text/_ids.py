import operator
from collections.abc import Iterable, Mapping
from typing import Any

from wootz._errors import WootzIndexError, WootzTypeError


def as_plain(value: Any) -> Any:
    """An array or a tensor as nested lists, and anything else as it is."""
    return value.tolist() if hasattr(value, "tolist") else value


def token_ids(value: Any, what: str) -> list[int]:
    items = as_plain(value)
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise WootzTypeError(f"{what} must be a list of token ids, got {type(value).__name__}")
    ids = []
    for position, item in enumerate(items):
        item = as_plain(item)
        if isinstance(item, bool) or not hasattr(item, "__index__"):
            raise WootzTypeError(
                f"{what} must be token ids, but has a {type(item).__name__} at position {position}"
            )
        if not 0 <= item < 2**31:
            raise WootzIndexError(f"the token id {item} at position {position} is out of range")
        ids.append(operator.index(item))
    return ids
