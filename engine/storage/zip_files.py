"""Uncompressed ZIP files, each of which holds a small Zarr group in one file of the store."""

import io
import struct
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ...schemas.errors import CorruptDataError, MissingDataError
from .store import Store

SUFFIX = ".zip"
_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the member's name and extra field.


class _PartStream(io.RawIOBase):
    """An output stream that keeps references to what is written, since a copy of the spectra would be large.

    `zipfile` seeks only to replace a member's header with one of the same length.
    """

    def __init__(self) -> None:
        self.parts_by_offset: dict[int, bytes] = {}
        self._offset = 0

    def write(self, content: Any, /) -> int:
        self.parts_by_offset[self._offset] = content
        self._offset += len(content)
        return len(content)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._offset = offset + (self._offset if whence == io.SEEK_CUR else 0)
        return self._offset


class ZipWriter:
    """Collects the files below `key` in memory. `close` writes them to `store` as the ZIP file `key`."""

    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key, self._members = store, key, {}

    def write_bytes(self, key: str, content: bytes | Iterable[bytes], durable: bool = False) -> None:
        """Add the file `key`. `durable` has no effect."""
        self._members[key.removeprefix(f"{self._key}/")] = [content] if isinstance(content, bytes) else list(content)

    def close(self) -> None:
        """Write the ZIP file. It contains no timestamp, so equal members give equal bytes."""
        with zipfile.ZipFile(output := _PartStream(), "w") as zip_file:
            for name, parts in self._members.items():
                (info := zipfile.ZipInfo(name)).file_size = sum(map(len, parts))
                with zip_file.open(info, "w") as member:
                    member.writelines(parts)
        self._store.write_bytes(self._key, output.parts_by_offset.values(), durable=False)


class ZipReader:
    """The files below `key`, from one read of the ZIP file `key`."""

    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key, self._content = store, key, store.read_bytes(key)
        self.location = store.location
        with self._open_zip_file() as zip_file:
            self._byte_ranges = {f"{key}/{info.filename}": self._get_byte_range(info) for info in zip_file.infolist()}

    def get_location(self, key: str) -> str:
        """Return the path or URL of the ZIP file, followed by the name of the member `key`."""
        return self._store.get_location(key)

    def read_bytes(self, key: str, start: int = 0, stop: int | None = None) -> bytes:
        """Return the bytes `[start:stop]` of the member `key`. The caller verifies them with their own checksum."""
        if key not in self._byte_ranges:
            raise MissingDataError(f"{self.get_location(key)} is missing")
        byte_range = self._byte_ranges[key][start:stop]
        return self._content[byte_range.start : byte_range.stop]

    def check_members(self) -> None:
        """Raise a CorruptDataError if a member's header or CRC-32 is wrong, since other programs rely on them."""
        with self._open_zip_file() as zip_file:
            for info in zip_file.infolist():
                zip_file.read(info)

    def _get_byte_range(self, info: zipfile.ZipInfo) -> range:
        data_offset = _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack_from(self._content, info.header_offset))
        return range(start := info.header_offset + data_offset, start + info.file_size)

    @contextmanager
    def _open_zip_file(self) -> Iterator[zipfile.ZipFile]:
        try:
            yield zipfile.ZipFile(io.BytesIO(self._content))
        except MemoryError:
            raise
        except Exception as error:  # The content is in memory, and a corrupt header causes many types of error.
            raise CorruptDataError(f"{self.get_location(self._key)} is corrupt or incomplete: {error}") from None
