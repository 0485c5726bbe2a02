"""A read-only file system that gives SQL access to a snapshot's files, and to no others."""

import io
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
from fsspec import AbstractFileSystem

from ...schemas.errors import MissingDataError, StorageError
from ..common.hashing import compute_json_digest
from ..common.paths import is_url, read_bytes
from ..common.retry import call_with_retry, translate_read_errors
from ..storage.table_files import check_content, compute_digest, create_corruption_error

PROTOCOL = "snapshot"
SMALL_BYTES = 1 << 20  # Up to this size, reading whole files on one thread is fastest.
# DuckDB ignores page checksums, so a view's smallest local files are verified up to this total.
_MAX_VERIFIED_BYTES = 32 << 20


class ServedFile(NamedTuple):
    """A Parquet file, with its expected size in bytes and its expected digest, if it has one."""

    location: str
    size: int
    digest: str | None


@contextmanager
def _translate_errors(location: str) -> Iterator[None]:
    try:
        with translate_read_errors(location):
            yield
    except MissingDataError:
        raise create_corruption_error(location, "the file does not exist") from None


class _SharedFile(io.RawIOBase):
    """A file with one position per thread, since DuckDB's threads seek and read concurrently."""

    def __init__(self, file: ServedFile, errors: list[StorageError], content: bytes | None) -> None:
        self._file, self._errors, self._thread_state = file, errors, threading.local()
        with self._record_errors():
            if content:
                self._local_file = pa.BufferReader(content)
            else:
                self._local_file = None if is_url(file.location) else pa.OSFile(file.location)

    @contextmanager
    def _record_errors(self) -> Iterator[None]:
        """Keep each StorageError for `find_cause`, since DuckDB preserves only an exception's text."""
        try:
            with _translate_errors(self._file.location):
                yield
        except StorageError as error:
            self._errors.append(error)
            raise

    def tell(self) -> int:
        return getattr(self._thread_state, "position", 0)

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._thread_state.position = offset + (0, self.tell(), self._file.size)[whence]
        return self._thread_state.position

    def read(self, size: int = -1, /) -> bytes:
        start, (location, file_size, _) = self.tell(), self._file
        stop = file_size if size < 0 else min(start + size, file_size)
        with self._record_errors():
            if self._local_file:
                content = self._local_file.read_at(stop - start, start)
            elif file_size <= SMALL_BYTES:
                content = _read_verified_bytes(self._file)[start:stop]
            else:
                content = call_with_retry(lambda: read_bytes(location, start, stop))
            if len(content) < stop - start:
                raise create_corruption_error(location, f"it is shorter than {file_size:,} bytes")
        self._thread_state.position = start + len(content)
        return content


def _read_verified_bytes(file: ServedFile) -> bytes:
    with _translate_errors(file.location):
        if is_url(file.location):
            return _download_verified_bytes(file)
        check_content(file.location, content := read_bytes(file.location), file.size, file.digest)
        return content


@lru_cache(256)
def _download_verified_bytes(file: ServedFile) -> bytes:
    """Download and verify `file` once. It is immutable, and each query reads many small ranges of it."""
    check_content(file.location, content := call_with_retry(lambda: read_bytes(file.location)), file.size, file.digest)
    return content


@lru_cache(32)
def _decode_parquet(content: bytes) -> pa.Table:
    """Decode `content` once. Ledger files have over a hundred columns, and each snapshot reads the same files."""
    from pyarrow import parquet

    return parquet.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read(use_threads=False)


class SnapshotFiles(AbstractFileSystem):
    """Serves files under generated names. DuckDB's list of allowed paths would also grant writing."""

    protocol = PROTOCOL
    cachable = False

    def __init__(self) -> None:
        super().__init__()
        self._files_by_name: dict[str, ServedFile] = {}
        self._tables: dict[ServedFile, pa.Table] = {}
        self._contents: dict[ServedFile, bytes] = {}
        self._verified_files: set[ServedFile] = set()
        self._errors: list[StorageError] = []

    def register_files(self, files: Sequence[ServedFile]) -> list[str]:
        """Return the DuckDB URLs of `files`, after verifying the smallest ones, up to `_MAX_VERIFIED_BYTES`."""
        files_to_verify, total_size = [], 0
        for file in sorted(set(files) - self._verified_files, key=lambda file: file.size):
            total_size += file.size
            is_cheap = file.size <= SMALL_BYTES or not is_url(file.location)
            if file.digest and is_cheap and total_size <= _MAX_VERIFIED_BYTES:
                files_to_verify.append(file)
        with ThreadPoolExecutor(8) as pool:
            for _ in (pool.map if files_to_verify and is_url(files_to_verify[0].location) else map)(
                _read_verified_bytes, files_to_verify
            ):
                pass
        self._verified_files.update(files_to_verify)
        # DuckDB caches metadata by file name, so a name must never be reused for another file.
        files_by_name = {f"files/{compute_json_digest(*file)}.parquet": file for file in files}
        self._files_by_name |= files_by_name
        return [f"{PROTOCOL}://{name}" for name in files_by_name]

    def register_content(self, content: bytes) -> list[str]:
        """Return the DuckDB URL, in a list, of a Parquet file whose `content` is in memory."""
        self._contents[file := ServedFile(compute_digest(content), len(content), None)] = content
        return self.register_files([file])

    def read_table(self, file: ServedFile) -> pa.Table:
        """Verify `file`, and return all its rows."""
        if file not in self._tables:
            content = _read_verified_bytes(file)
            try:
                self._tables[file] = _decode_parquet(content)
            except MemoryError:
                raise
            except pa.ArrowException, OSError, ValueError:
                raise create_corruption_error(file.location) from None
        return self._tables[file]

    def find_cause(self, message: str) -> StorageError | None:
        """Return the StorageError that caused the DuckDB error `message`, or None if no served file caused it."""
        error_text = message.partition("\n\nLINE")[0]
        if error := next((error for error in reversed(self._errors) if str(error) in error_text), None):
            return error
        if "PermissionError" in message:
            return None
        # The file was read without an I/O error, so its content is corrupt.
        files = (file for name, file in self._files_by_name.items() if f"{PROTOCOL}://{name}" in error_text)
        return next((create_corruption_error(file.location) for file in files), None)

    def _get_file(self, path: str) -> ServedFile:
        try:
            return self._files_by_name[path.removeprefix(f"{PROTOCOL}://")]
        except KeyError:
            raise FileNotFoundError(path) from None

    def info(self, path: str, **kwargs: Any) -> dict:
        return {"name": path, "size": self._get_file(path).size, "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)

    def _open(self, path: str, mode: str = "rb", *args: Any, **kwargs: Any) -> Any:
        if mode != "rb":
            raise PermissionError("queries cannot write")
        return _SharedFile(file := self._get_file(path), self._errors, self._contents.get(file))
