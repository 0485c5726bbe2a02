"""Counts that stay in a camera file or Zarr store. Each read is checked against checksums from their ingest."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby, product
from typing import Any, cast

import numpy as np

from ...schemas.errors import (
    CorruptDataError,
    InputError,
    SourceUnavailableError,
    SourceUnreachableError,
    StorageError,
    StorageUnavailableError,
)
from ...schemas.records import Capture
from ..common.retry import translate_read_errors
from ..imaging.cube import Block, TileRequest, copy_block, split_into_slices
from ..plugins.registries import READERS
from ..readers.zarr.cube import ZarrCube
from .checksums import CHECKSUM_ARRAY, TILE_LINES, choose_chunk_shape, compute_checksum
from .groups import Group

_CACHED_BLOCK_BYTES = 5 << 19  # A block of this size is read, checked and reduced within the CPU cache.
_MAX_BLOCK_BYTES = 48 << 20


class RegisteredCube:
    """The counts (band, y, x) of a registered capture, as a `TiledCube`. It returns the ingested values or raises.

    Values are checked after they are copied into memory, so no concurrent change to the source can affect them. The
    source is opened at the first read.
    """

    def __init__(self, capture: Capture, group: Group) -> None:
        self._capture, self._locator, self._group = capture, capture.locator, group
        self.shape = self.shard_shape = tuple(capture.shape)
        # phenomill 0.1.0 stored no checksums for the Zarr captures that it registered.
        self._layout = group.attributes.get("registration")
        self.dtype = np.dtype(self._layout["dtype"] if self._layout else self._source.dtype)
        self.chunk: tuple[int, ...] = tuple(self._layout["chunk"]) if self._layout else choose_chunk_shape(self._source)
        self._line_slices, self._column_slices = map(split_into_slices, self.shape[1:], self.chunk[1:], strict=True)
        self._last_block: tuple[range, range, np.ndarray] | None = None

    @property
    def is_band_major(self) -> bool:
        """Whether whole bands are cheaper to read than whole lines."""
        return self.chunk[0] < self.shape[0] and self.chunk[1] > TILE_LINES

    @property
    def block(self) -> Block:
        """The block shape in which the counts are read most efficiently."""
        chunk_bands, line_count, _ = self.chunk
        band_bytes = line_count * self.shape[2] * self.dtype.itemsize
        # The reduction sums 8 bands at once.
        band_count = min(max(_CACHED_BLOCK_BYTES // band_bytes // 8, 1) * 8, _MAX_BLOCK_BYTES // band_bytes or 1)
        return Block(chunk_bands * -(-band_count // chunk_bands), line_count, is_cropped=False)

    @cached_property
    def _source(self) -> Any:
        if not (reader := self._locator.reader):
            return ZarrCube(self._locator, self._group.attributes["chunks"])
        files = tuple(dict.fromkeys((self._capture.source, self._locator.url)))
        return cast(Any, READERS.get(reader)).open_counts(files, self._capture.modality)

    @cached_property
    def _checksums(self) -> np.ndarray | None:
        return self._group[CHECKSUM_ARRAY][...] if self._layout else None

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        bands, lines = range(self.shape[0])[key[0]], range(self.shape[1])[key[1]]
        last_block = self._last_block
        if not (last_block and _contains_range(last_block[0], bands) and _contains_range(last_block[1], lines)):
            self._last_block = last_block = None  # Release the block before reading the next.
            block_bands, block_lines = map(_align_range, (bands, lines), self.chunk, self.shape, strict=False)
            if len(block_bands) * len(block_lines) * self.shape[2] * self.dtype.itemsize > _MAX_BLOCK_BYTES:
                block_bands = bands  # The other bands of the chunks are too large to keep for the next read.
            self._last_block = last_block = block_bands, block_lines, self.read_bands(block_bands, block_lines)
        block_bands, block_lines, block = last_block
        return block[_get_relative_slice(bands, block_bands), _get_relative_slice(lines, block_lines), *key[2:]]

    def read_bands(self, bands: Sequence[int], lines: range | None = None) -> np.ndarray:
        """Return the ascending `bands` (band, y, x), reading each chunk once. `lines` must cover whole tiles."""
        lines = range(self.shape[1]) if lines is None else lines
        block = np.empty((len(bands), len(lines), self.shape[2]), self.dtype)
        rows = range(lines.start // self.chunk[1], -(-lines.stop // self.chunk[1]))
        # Between two bands, only the bands of the same chunk are read.
        group_size = self.shape[0] if isinstance(bands, range) and self.chunk[0] == 1 else self.chunk[0]
        for _, indices in groupby(range(len(bands)), lambda index: bands[index] // group_size):
            span = slice((indices := list(indices))[0], indices[-1] + 1)
            for row, column in product(rows, range(len(self._column_slices))):
                line_slice = _get_relative_slice(self._line_slices[row], lines)
                self._read_tile(bands[span], row, column, block[span, line_slice, self._column_slices[column]])
        return block

    def iter_tiles(self, requests: Sequence[TileRequest]) -> Iterator[np.ndarray]:
        """Yield the counts (tile, band, y, x) of each request, padded to whole chunks."""
        self._last_block, chunk_bands = None, self.chunk[0]
        for (band_indices, tiles), equal_requests in groupby(requests):
            bands = range(self.shape[0])[band_indices.start * chunk_bands : band_indices.stop * chunk_bands]
            counts = np.empty((len(tiles), len(band_indices) * chunk_bands, *self.chunk[1:]), self.dtype)
            for (row, column), tile in zip(tiles, counts, strict=True):
                lines, columns = self._line_slices[row], self._column_slices[column]
                output = tile[: len(bands), : lines.stop - lines.start, : columns.stop - columns.start]
                self._read_tile(bands, row, column, output)
            yield from (counts for _ in equal_requests)

    def _read_tile(self, bands: Sequence[int], row: int, column: int, output: np.ndarray) -> None:
        """Copy the ascending `bands` of one tile to `output` (band, y, x), and check them there."""
        lines, has_gaps = self._line_slices[row], bands[-1] - bands[0] >= len(bands)
        key = slice(bands[0], bands[-1] + 1), lines, self._column_slices[column]
        values = self._read_source(key, None if has_gaps else output)
        if has_gaps:
            for band, plane in zip(bands, output, strict=True):
                plane[:] = values[band - bands[0]]
        elif not np.may_share_memory(values, output):
            copy_block(values, output)
        if self._checksums is None:
            return
        for band, plane, checksum in zip(bands, output, self._checksums[bands, row, column].tolist(), strict=True):
            if compute_checksum(plane) != checksum:
                raise self._create_alteration_error(
                    f"lines {lines.start} to {lines.stop - 1} of band {band} are not those that were ingested"
                )

    def _read_source(self, key: tuple[slice, slice, slice], buffer: np.ndarray | None) -> np.ndarray:
        """Return the unchecked block `key` of the source, which may use `buffer` for it."""
        try:
            with translate_read_errors(self._locator.url):
                source = self._source
                if (tuple(source.shape), source.dtype) == (self.shape, self.dtype):
                    return source[key[:2]][..., key[2]] if self._locator.reader else source.read_block(*key, buffer)
        except (InputError, StorageError) as error:
            if not self._locator.reader:
                raise
            is_transient = isinstance(error, StorageUnavailableError)
            raise (SourceUnreachableError if is_transient else SourceUnavailableError)(str(error)) from None
        raise self._create_alteration_error(
            f"its counts are {source.dtype} {tuple(source.shape)}, expected {self.dtype} {self.shape}"
        )

    def _create_alteration_error(self, difference: str) -> StorageError:
        error_type = SourceUnavailableError if self._locator.reader else CorruptDataError
        return error_type(f"{self._locator.url} is altered: {difference}")


def _align_range(indices: range, step: int, length: int) -> range:
    return range(indices.start - indices.start % step, min(indices.stop + -indices.stop % step, length))


def _contains_range(outer: range, inner: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop


def _get_relative_slice(inner: range | slice, outer: range) -> slice:
    return slice(inner.start - outer.start, inner.stop - outer.start)
