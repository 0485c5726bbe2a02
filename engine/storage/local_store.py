"""A store in a directory of a local or network file system."""

import errno
import fcntl
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ...schemas.errors import MissingDataError
from ...schemas.records import generate_attempt_id
from ..common.paths import get_file_state, read_bytes
from ..common.retry import translate_read_errors
from .byte_ranges import ByteRange, iter_file_ranges
from .store import LOCK_KEY, Store


@dataclass(frozen=True)
class LocalStore(Store):
    """A `Store` whose `location` is an absolute path."""

    location: str

    @property
    def root(self) -> Path:
        """The store's directory."""
        return Path(self.location)

    def exists(self, key: str) -> bool:
        with suppress(MissingDataError), translate_read_errors(self.get_location(key)):
            (self.root / key).stat()
            return True
        return False

    def list_names(self, key: str) -> list[str]:
        with suppress(MissingDataError), translate_read_errors(self.get_location(key)):
            return os.listdir(self.get_location(key))  # noqa: PTH208  Every query lists its tables.
        return []

    def read_bytes(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        with translate_read_errors(self.get_location(key)):
            return read_bytes(self.get_location(key), start, stop)

    def iter_ranges(self, ranges: Sequence[ByteRange]) -> Iterator[bytes]:
        return iter_file_ranges(self.location, ranges)

    def get_size(self, key: str) -> int:
        with translate_read_errors(self.get_location(key)):
            return get_file_state(self.get_location(key)).size

    def write_bytes(self, key: str, content: bytes | Iterable[bytes], durable: bool = True) -> None:
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_name(f".{generate_attempt_id():x}.draft") if durable else path
        with temporary_path.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
        if durable:
            _sync_path(temporary_path)
            temporary_path.replace(path)

    def delete_tree(self, key: str) -> None:
        path = self.root / key
        path.unlink() if path.is_file() else shutil.rmtree(path, ignore_errors=True)

    def delete_file(self, key: str) -> None:
        (self.root / key).unlink(missing_ok=True)

    def move_tree(self, key: str, target_key: str) -> None:
        if self.exists(key):
            (self.root / target_key).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self.root / key, self.root / target_key)

    def get_delta_options(self) -> None:
        return None

    @contextmanager
    def try_acquire_lock(self) -> Iterator[bool]:
        self.root.mkdir(parents=True, exist_ok=True)
        with (self.root / LOCK_KEY).open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_acquired = True
            except OSError as error:  # Some network shares have no locks, and runs are correct without one.
                is_acquired = error.errno not in (errno.EAGAIN, errno.EACCES)
            yield is_acquired

    def release_page_cache(self, key: str) -> None:
        if sys.platform == "linux":
            for path in (self.root / key).glob("*/c.*"):
                with suppress(OSError), path.open("rb", buffering=0) as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    @contextmanager
    def flush_directory(self, key: str) -> Iterator[Callable[[], None]]:
        futures: dict[str, Future] = {}
        with ThreadPoolExecutor(8) as pool:

            def submit_new_files() -> None:
                file_paths = (
                    f"{directory}/{name}" for directory, _, names in os.walk(self.get_location(key)) for name in names
                )
                futures.update({path: pool.submit(_sync_path, path) for path in file_paths if path not in futures})

            yield submit_new_files
            submit_new_files()
            directories = [directory for directory, _, _ in os.walk(self.get_location(key))]
            directories += [str(self.root / parent) for parent in Path(key).parents]
            for future in [*futures.values(), *(pool.submit(_sync_path, directory) for directory in directories)]:
                future.result()


def _sync_path(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
