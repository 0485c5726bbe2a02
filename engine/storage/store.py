"""The interface to the directory or bucket that stores a project's data."""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Protocol

from ...schemas.errors import CorruptDataError, StorageError
from ...schemas.records import FORMAT_VERSION
from .byte_ranges import ByteRange

LOCK_KEY = "lock"
_MARKER_KEY = "phenomill-store.json"


def check_format(version: int, object_name: object) -> None:
    """Raise a StorageError that names `object_name` if its format `version` is newer than this program's."""
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{object_name} is in format {version}, and this phenomill reads up to {FORMAT_VERSION}: upgrade it"
        )


def parse_json_object(content: bytes, location: str) -> dict:
    """Return the JSON object in `content`, or raise a CorruptDataError that names `location`."""
    with suppress(ValueError):
        if isinstance(value := json.loads(content), dict):
            return value
    raise CorruptDataError(f"{location} is corrupt: it is not a JSON object")


class Store(Protocol):
    """A key-value interface to files. A key is a path relative to `location`, so a store can be moved or copied.

    A store is sent to workers, so it must be picklable. Implementations subclass this protocol, and inherit the
    methods that are not abstract.
    """

    location: str

    @property
    def is_read_only(self) -> bool:
        """Whether writes are discarded. Code that writes to `location` through another library must check this."""
        return False

    def get_location(self, key: str) -> str:
        """Return the path or URL of `key`."""
        return f"{self.location}/{key}"

    def check_compatibility(self) -> None:
        """Raise a StorageError if this program cannot use the store."""
        if invalid_characters := set("[]^|\\") & set(self.location):
            raise StorageError(
                f"Delta tables cannot be stored in {self.location}, because of the {min(invalid_characters)!r} in "
                "that path: rename the directory, or set `storage` in phenomill.toml to another one"
            )
        if self.exists(_MARKER_KEY):
            check_format(self.read_json(_MARKER_KEY)["format"], self.location)

    def write_format_marker(self) -> None:
        """Write the file that records the store's format version, so that earlier releases refuse the store."""
        if not self.exists(_MARKER_KEY) or self.read_json(_MARKER_KEY)["format"] < FORMAT_VERSION:
            self.write_bytes(_MARKER_KEY, json.dumps({"format": FORMAT_VERSION}).encode())

    def read_json(self, key: str) -> dict:
        """Return the JSON object in `key`."""
        return parse_json_object(self.read_bytes(key), self.get_location(key))

    def release_page_cache(self, key: str) -> None:
        """Advise the operating system that the flushed arrays of the group `key` will not be read again soon."""

    @abstractmethod
    def exists(self, key: str) -> bool:
        """Return whether `key` exists. Unlike Path.exists, it raises if that cannot be determined."""

    @abstractmethod
    def list_names(self, key: str) -> list[str]:
        """Return the names in the directory `key`, or an empty list if it does not exist."""

    @abstractmethod
    def read_bytes(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        """Return the bytes `[start:stop]` of `key`, or raise a MissingDataError or an UnreadableDataError."""

    @abstractmethod
    def iter_ranges(self, ranges: Sequence[ByteRange]) -> Iterator[bytes]:
        """Yield what `read_bytes` returns for each of `ranges`. Later ranges are read while the caller computes."""

    @abstractmethod
    def get_size(self, key: str) -> int:
        """Return the size of the file `key` in bytes."""

    @abstractmethod
    def write_bytes(self, key: str, content: bytes | Iterable[bytes], durable: bool = True) -> None:
        """Write `content` to `key`. A `durable` write is atomic, even across a power failure."""

    @abstractmethod
    def delete_tree(self, key: str) -> None:
        """Delete the file or directory `key`, which no ledger row references, on a best-effort basis."""

    @abstractmethod
    def delete_file(self, key: str) -> None:
        """Delete the file `key`, if it exists. In a bucket this is one request."""

    @abstractmethod
    def move_tree(self, key: str, target_key: str) -> None:
        """Move the file or directory `key` to `target_key`, if it exists."""

    @abstractmethod
    def get_delta_options(self) -> dict[str, str] | None:
        """Return the `storage_options` with which delta-rs opens tables in this store."""

    @abstractmethod
    def try_acquire_lock(self) -> AbstractContextManager[bool]:
        """Try to acquire the run lock for a `with` block, and yield whether it succeeded. Process exit releases it."""

    @abstractmethod
    def flush_directory(self, key: str) -> AbstractContextManager[Callable[[], None]]:
        """Make all files below `key` durable by the end of the `with` block.

        The yielded function starts to flush the files written so far, in the background.
        """
