"""Objects that take the place of a method, as attributes of the instance."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any


class StandIn:
    """It has the method's signature, and a copy of its owner gets a StandIn of its own."""

    def __init__(self, owner: Any, name: str, own: Any, *settings: Any) -> None:
        """`own` is what the instance had in the place of its class's method, or None."""
        self.own = own
        self.__wrapped__: Callable[..., Any] = own or getattr(type(owner), name).__get__(owner)
        self._arguments = owner, name, own, *settings

    @classmethod
    def install(cls, owner: Any, name: str, *settings: Any) -> None:
        vars(owner)[name] = cls(owner, name, vars(owner).get(name), *settings)

    @cached_property
    def __signature__(self) -> inspect.Signature:
        """`generate` asks for it at every step."""
        return inspect.signature(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __getattr__(self, name: str) -> Any:
        if name not in ("__name__", "__qualname__", "__func__", "__self__", "__code__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)


def remove_all(owner: object) -> None:
    for name, value in list(vars(owner).items()):
        if isinstance(value, StandIn):
            del vars(owner)[name]
            if value.own is not None:
                vars(owner)[name] = value.own
