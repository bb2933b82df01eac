"""Bounds the work that a model has taken on."""

from collections.abc import Iterator
from contextlib import contextmanager

from wootz.serve._errors import ApiError


class Queue:
    """Counts the answers that run or wait. Only the event loop uses it."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.length = 0

    @contextmanager
    def places(self, count: int) -> Iterator[None]:
        if self.length + count > self.capacity:
            raise ApiError(
                429,
                f"the model's queue holds {self.length} of {self.capacity} answers, and has no "
                f"room for {count} more; try again later",
                code="rate_limit_exceeded",
                headers={"Retry-After": "1"},
            )
        self.length += count
        try:
            yield
        finally:
            self.length -= count
