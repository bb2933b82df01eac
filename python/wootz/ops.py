"""ATen's operators on Buffers, one at a time: `wootz.ops.add(a, b, out=c)`.

The names and arguments are those that `wootz ops` lists. A name that ends in an underscore writes
to its first argument. An operator is compiled on first use for the shapes, dtypes and numbers of
the call, and runs on the current stream of its tensors' device.
"""

import functools
from collections.abc import Callable
from typing import Any

from wootz import _core
from wootz._errors import WootzAttributeError


@functools.cache
def _names() -> frozenset[str]:
    return frozenset(_core.operator_names())


def __dir__() -> list[str]:
    return sorted(_names())


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _names():
        raise WootzAttributeError(f"wootz.ops has no operator {name!r}; `wootz ops` lists them")

    def operator(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        return _core.call_operator(name, args, kwargs, out)

    operator.__name__ = operator.__qualname__ = name
    operator.__doc__ = f"Runs `aten.{name}`. The results go to `out` if it is given."
    return operator
