"""Lazy in-place access to one capture of a user's Zarr array."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ....schemas.capture import Locator
from ....schemas.errors import CorruptDataError, PhenomillError, StorageError
from ...common.paths import is_url
from ...common.retry import classify_read_error, is_io_error
from .chunks import ChunkDecoder, create_missing_chunk_error

AXES = ("band", "y", "x")
_MAX_CACHE_BYTES = 400 << 20


def open_node(url: str, path: str = "", expected_keys: Collection[str] = ()) -> Any:
    """Open the group or array `path` of the store at `url`, read-only.

    Reading one of `expected_keys` raises `MissingDataError` if it is missing or empty.
    """
    import zarr
    from zarr.storage import FsspecStore, LocalStore, WrapperStore

    class MissingChunkGuard(WrapperStore):
        # zarr itself would read such a chunk as the fill value.
        async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
            content = await self._store.get(key, prototype, byte_range)
            if key in expected_keys and not (content is not None and len(content)):
                raise create_missing_chunk_error(f"{url}/{key}")
            return content

    store = FsspecStore.from_url(url, read_only=True) if is_url(url) else LocalStore(url, read_only=True)
    # Consolidated metadata is often stale after an append.
    return zarr.open(MissingChunkGuard(store) if expected_keys else store, path=path, mode="r", use_consolidated=False)


class ZarrCube:
    """Counts of shape (band, y, x) for any axis order of the array. A reference without a y axis has one line."""

    def __init__(self, locator: Locator, chunk_keys: Collection[str] = ()) -> None:
        self._path, self._axes, self._index = f"{locator.url}/{locator.array}", locator.axes.split(","), locator.index
        try:
            self._array = open_node(locator.url, locator.array, set(chunk_keys))
        except (OSError, ValueError) as error:
            raise self._classify_error(error, "cannot be opened") from None
        self.attributes = dict(self._array.attrs)
        self.dtype: np.dtype = self._array.dtype.newbyteorder("=")
        if self.dtype == np.float16:  # Numba does not support float16.
            self.dtype = np.dtype(np.float32)
        self.shape, self.chunk = self._to_cube_order(self._array.shape), self._to_cube_order(self._array.chunks)
        self._decoder = None if is_url(locator.url) else ChunkDecoder.create(locator.url, self._array, set(chunk_keys))
        if not self._decoder:  # zarr-python has a high overhead per read, and requests chunks concurrently.
            self.chunk = *self.chunk[:2], self.shape[2]
        self._cache: tuple[range, np.ndarray] | None = None

    def _classify_error(self, error: Exception, reason: str) -> StorageError:
        if is_io_error(error) and not isinstance(error, FileNotFoundError):
            return classify_read_error(self._path, error)
        return CorruptDataError(f"{self._path} {reason}: {error}")

    def _to_cube_order(self, sizes: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sizes[self._axes.index(axis)] if axis in self._axes else 1 for axis in AXES)

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        band_count, line_count, sample_count = self.shape
        start, stop, _ = key[1].indices(line_count)
        # Chunks with more than 16 bands are cached, because each read of a few bands would decode the whole chunk.
        chunk_lines = range(start - start % self.chunk[1], min(stop + -stop % self.chunk[1], line_count))
        block_bytes = band_count * len(chunk_lines) * sample_count * self.dtype.itemsize
        if self.chunk[0] <= 16 or block_bytes > _MAX_CACHE_BYTES:
            return self.read_block(key[0], key[1])[:, :, *key[2:]]
        if not (self._cache and self._cache[0].start <= start and stop <= self._cache[0].stop):
            self._cache = None  # Release the old block before reading the next.
            self._cache = chunk_lines, self.read_block(slice(None), slice(chunk_lines.start, chunk_lines.stop))
        chunk_lines, block = self._cache
        return block[key[0], start - chunk_lines.start : stop - chunk_lines.start, *key[2:]]

    def read_block(
        self, bands: slice, lines: slice, columns: slice = slice(None), buffer: np.ndarray | None = None
    ) -> np.ndarray:
        """Return a block (band, y, x) without caching it. If the axis order allows, it is decoded into `buffer`."""
        slices_by_axis, index = {"band": bands, "y": lines, "x": columns}, iter(self._index or ())
        selection = tuple(slices_by_axis[axis] if axis in slices_by_axis else next(index) for axis in self._axes)
        cube_axes = [axis for axis in self._axes if axis in AXES]
        output = buffer if tuple(cube_axes) == AXES else None
        try:
            block = self._decoder.read_selection(selection, output) if self._decoder else self._array[selection]
        except PhenomillError, MemoryError:
            raise
        except Exception as error:  # Each codec raises different exception types.
            raise self._classify_error(error, "is corrupt or truncated") from None
        block = block.transpose([cube_axes.index(axis) for axis in AXES if axis in cube_axes])
        return (block if "y" in cube_axes else block[:, None]).astype(self.dtype, copy=False)
