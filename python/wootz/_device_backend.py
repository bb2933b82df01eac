"""What `wootz.register_device_kind` asks of a device that is written in Python."""

from typing import Any, Protocol


class DeviceBackend(Protocol):
    """One device. Wootz adds caching, views, strided copies, streams, events and profiling.

    The methods are called from any thread. An exception in `read` or `write` surfaces at the next
    synchronisation.
    """

    @property
    def name(self) -> str:
        """What the hardware calls itself."""

    @property
    def recommended_max_memory(self) -> int:
        """In bytes."""

    def allocate(self, size: int, /) -> Any:
        """Any object that stands for `size` bytes. Wootz drops it to free them.

        Raises MemoryError if there is no room.
        """

    def write(self, block: Any, offset: int, data: bytes, /) -> None:
        """Stores `data` at `offset` in a block from `allocate`."""

    def read(self, block: Any, offset: int, size: int, /) -> bytes | bytearray | memoryview:
        """The `size` bytes at `offset` in a block from `allocate`."""
