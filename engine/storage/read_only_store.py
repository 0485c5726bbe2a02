"""A view of a store for dry runs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from .byte_ranges import ByteRange
from .store import Store


@dataclass(frozen=True)
class ReadOnlyStore(Store):
    """Reads from `store`. Writes, deletions and the lock do nothing."""

    store: Store
    location: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "location", self.store.location)

    @property
    def is_read_only(self) -> bool:
        return True

    def check_compatibility(self) -> None:
        self.store.check_compatibility()

    def exists(self, key: str) -> bool:
        return self.store.exists(key)

    def list_names(self, key: str) -> list[str]:
        return self.store.list_names(key)

    def read_bytes(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        return self.store.read_bytes(key, start, stop)

    def iter_ranges(self, ranges: Sequence[ByteRange]) -> Iterator[bytes]:
        return self.store.iter_ranges(ranges)

    def get_size(self, key: str) -> int:
        return self.store.get_size(key)

    def get_delta_options(self) -> dict[str, str] | None:
        return self.store.get_delta_options()

    def write_bytes(self, key: str, content: bytes | Iterable[bytes], durable: bool = True) -> None:
        """Only consume `content`, because its producer may compute a digest while it is iterated."""
        if not isinstance(content, bytes):
            deque(content, maxlen=0)

    def delete_tree(self, key: str) -> None:
        """Leave `key` unchanged."""

    def delete_file(self, key: str) -> None:
        """Leave `key` unchanged."""

    def move_tree(self, key: str, target_key: str) -> None:
        """Leave `key` and `target_key` unchanged."""

    def try_acquire_lock(self) -> AbstractContextManager[bool]:
        """Succeed without locking: a dry run neither waits for another run nor blocks one."""
        return nullcontext(True)

    def flush_directory(self, key: str) -> AbstractContextManager[Callable[[], None]]:
        return nullcontext(lambda: None)
