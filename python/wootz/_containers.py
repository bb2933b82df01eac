"""Stand-ins for the containers that a model returns. Their own libraries need not be installed."""

from collections import namedtuple
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from wootz._errors import WootzAttributeError, WootzIndexError, WootzKeyError


def _short_name(type_name: str) -> str:
    return type_name.rpartition(".")[2]


class Record(Mapping[Any, Any]):
    """A library's container, such as `ModelOutput`, whose fields go by key, position or name."""

    __slots__ = ("_fields", "_type_name")

    def __init__(self, type_name: str, fields: dict[Any, Any]) -> None:
        self._type_name = type_name
        self._fields = fields

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int) and not -len(self) <= key < len(self):
            raise WootzIndexError(self._lacks(key))
        if isinstance(key, int | slice):
            return tuple(self._fields.values())[key]
        if key not in self._fields:
            raise WootzKeyError(self._lacks(key))
        return self._fields[key]

    def __getattr__(self, name: str) -> Any:
        if name not in self._fields:
            raise WootzAttributeError(self._lacks(name))
        return self._fields[name]

    def _lacks(self, field: object) -> str:
        return f"{_short_name(self._type_name)} has no field {field!r}, only {list(self._fields)}"

    def __contains__(self, key: object) -> bool:
        return key in self._fields

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __reduce__(self) -> tuple[Any, ...]:
        return Record, (self._type_name, self._fields)

    def __repr__(self) -> str:
        fields = ", ".join(f"{key}={value!r}" for key, value in self._fields.items())
        return f"{_short_name(self._type_name)}({fields})"


@cache
def _named_tuple_class(type_name: str, field_names: tuple[Any, ...]) -> Any:
    def reduce(self: Any) -> tuple[Any, ...]:
        return named_tuple, (type_name, self._asdict())

    # The names come from the model's file, so they may be anything.
    base = namedtuple("base", field_names, rename=True)  # type: ignore[misc]
    return type(_short_name(type_name), (base,), {"__slots__": (), "__reduce__": reduce})


def named_tuple(type_name: str, fields: dict[Any, Any]) -> Any:
    return _named_tuple_class(type_name, tuple(fields))(*fields.values())
