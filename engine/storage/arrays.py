"""Read and write the Zarr v3 arrays of a store, in which a missing or corrupt chunk is an error.

zarr-python can raise for a missing shard file (`read_missing_chunks=False`), but it returns the fill value for a chunk
that is absent from a shard's index. It also takes several times the CPU time: see benchmarks/shard_codec.py.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise, product, zip_longest
from math import prod, sumprod
from operator import floordiv
from types import EllipsisType

import numpy as np

from ...schemas.errors import CorruptDataError
from ..common.paths import is_url
from ..imaging.cube import TileRequest
from . import codecs
from .store import Store
from .zip_files import ZipReader, ZipWriter

Shape = tuple[int, ...]
Box = tuple[slice, ...]
# A chunk's number, and its overlap with a box: relative to the chunk, and relative to the box.
ChunkSlice = tuple[int, Box, Box]
_INDEX_DTYPE = np.dtype("<u8")  # A shard ends with each chunk's offset and length.
_ABSENT_OFFSET = np.iinfo(_INDEX_DTYPE).max
_MAX_BUFFERED_SHARD_BYTES = 4 << 20  # Up to this uncompressed size, one download is faster than several range requests.
_MAX_RANGE_BYTES = 1 << 20
_MAX_CACHED_BYTES = 20 << 20


class _ArrayLayout:
    """The shapes, codecs and file names that an array's metadata specifies."""

    def __init__(self, key: str, metadata: dict) -> None:
        self._key = key
        self.shape: tuple[int, ...] = tuple(metadata["shape"])
        self.dtype = np.dtype(metadata["data_type"]).newbyteorder("<")
        self.shard_shape: tuple[int, ...] = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
        self._sharding = codecs.get_codec_config(metadata["codecs"], "sharding_indexed")
        self.chunk: tuple[int, ...] = tuple(self._sharding.get("chunk_shape", self.shard_shape))
        self._codecs = (self._sharding or metadata)["codecs"]
        self._chunks_per_shard = tuple(map(floordiv, self.shard_shape, self.chunk, strict=True))
        # A chunk's number is its flat index in this grid.
        self._grid_shape = tuple(
            count * -(-size // shard_size)
            for count, size, shard_size in zip(self._chunks_per_shard, self.shape, self.shard_shape, strict=True)
        )

    def _get_shard_key(self, position: Iterable[int]) -> str:
        return ".".join(map(str, [f"{self._key}/c", *position]))


class ArrayWriter(_ArrayLayout):
    """Writes an array one shard at a time."""

    def __init__(self, store: Store | ZipWriter, key: str, metadata: dict) -> None:
        super().__init__(key, metadata)
        self._store = store

    def write_shard(self, origin: Sequence[int], slabs: Iterable[np.ndarray]) -> None:
        """Write the whole shard that starts at `origin`, from `slabs` that are one chunk deep along the first axis."""
        shard_key = self._get_shard_key(map(floordiv, origin, self.shard_shape, strict=True))
        self._store.write_bytes(shard_key, self._encode_shard(slabs), durable=False)

    def _encode_shard(self, slabs: Iterable[np.ndarray]) -> Iterator[bytes]:
        index_shape = self._chunks_per_shard[0], prod(self._chunks_per_shard[1:]), 2
        index, offset = np.full(index_shape, _ABSENT_OFFSET, _INDEX_DTYPE), 0
        encode_chunk = codecs.create_encoder(self._codecs)
        for slab_index, slab in enumerate(slabs):
            parts, ranges = [], tuple(map(range, slab.shape))
            for number, chunk_box, array_box in _plan_read(ranges, self.chunk, self._chunks_per_shard):
                if (chunk := slab[array_box]).shape != self.chunk:
                    (chunk := np.zeros(self.chunk, self.dtype))[chunk_box] = slab[array_box]
                body, checksum = encode_chunk(chunk)
                index[slab_index, number] = offset, (length := len(body) + len(checksum))
                offset += length
                parts += body, checksum
            # One write per slab has less overhead than one per chunk, but a single chunk may be large.
            yield from [b"".join(parts)] if self._sharding else parts
        if self._sharding:
            yield b"".join(codecs.create_encoder(self._sharding["index_codecs"])(index))


class StoredArray(_ArrayLayout):
    """An array that is read by slices with step 1. One with three dimensions is also a `TiledCube`.

    If a read uses only part of a chunk's first axis, the decoded chunk is cached: calibration and segmentation read
    single bands, which the pass over the cube needs again.
    """

    def __init__(self, store: Store | ZipReader, key: str, metadata: dict) -> None:
        super().__init__(key, metadata)
        self._store = store
        self._decode_chunk = codecs.create_decoder(self._codecs)
        self._index = np.zeros((*self._grid_shape, 2), _INDEX_DTYPE)  # The offsets and lengths in `_shard_keys`.
        self._shard_keys: dict[int, str] = {}  # The shards whose index was read, by number.
        shard_bytes = prod(self.shard_shape) * self.dtype.itemsize
        self._is_buffered = is_url(store.location) and shard_bytes <= _MAX_BUFFERED_SHARD_BYTES
        self._buffered_shard: dict[str, bytes] = {}  # The content of the most recently read shard, by key.
        self._cached_chunks: dict[int, np.ndarray] = {}
        self._max_cached_count = _MAX_CACHED_BYTES // max(prod(self.chunk) * self.dtype.itemsize, 1)

    def __getstate__(self) -> dict:
        return vars(self) | {"_buffered_shard": {}, "_cached_chunks": {}}

    def __getitem__(self, key: Box | slice | int | EllipsisType) -> np.ndarray:
        if isinstance(key, int):
            return self[key : key + 1][0]
        slices = () if isinstance(key, EllipsisType) else key if isinstance(key, tuple) else (key,)
        ranges = [range(size)[axis_slice or slice(None)] for axis_slice, size in zip_longest(slices, self.shape)]
        if any(axis_range.step != 1 for axis_range in ranges):
            raise IndexError(f"a stored array supports only slices with step 1, got {key}")
        output, uncached_slices = np.empty([len(axis_range) for axis_range in ranges], self.dtype), []
        for number, chunk_box, array_box in _plan_read(tuple(ranges), self.chunk, self._grid_shape):
            if (chunk := self._cached_chunks.get(number)) is None:
                uncached_slices.append((number, chunk_box, array_box))
            else:
                output[array_box] = chunk[chunk_box]
        is_partial = len(output) < min(self.chunk[0], self.shape[0])
        contents = self._iter_encoded_chunks([number for number, _, _ in uncached_slices])
        for (number, chunk_box, array_box), content in zip(uncached_slices, contents, strict=True):
            if (target := output[array_box]).shape == self.chunk and target.flags.c_contiguous:
                self._decode_content(number, content, target)
                continue
            self._decode_content(number, content, chunk := np.empty(self.chunk, self.dtype))
            target[...] = chunk[chunk_box]
            if is_partial and len(self._cached_chunks) < self._max_cached_count:
                self._cached_chunks[number] = chunk
        return output

    def iter_tiles(self, requests: Sequence[TileRequest]) -> Iterator[np.ndarray]:
        """Implement `TiledCube.iter_tiles`, and empty the cache. Later requests are read ahead."""
        cached_chunks, self._cached_chunks = self._cached_chunks, {}
        _, row_count, column_count = self._grid_shape
        numbers_by_request = [
            [(band * row_count + row) * column_count + column for band in band_indices for row, column in tiles]
            for band_indices, tiles in requests
        ]
        contents = self._iter_encoded_chunks(
            [number for numbers in numbers_by_request for number in numbers if number not in cached_chunks]
        )
        buffer = np.empty((max(map(len, numbers_by_request), default=0), *self.chunk), self.dtype)
        chunk_views = list(buffer)
        for (band_indices, tiles), numbers in zip(requests, numbers_by_request, strict=True):
            tile_count, depth = len(tiles), len(band_indices)
            for index, number in enumerate(numbers):  # They are in file order, and the buffer is in tile order.
                target = chunk_views[index % tile_count * depth + index // tile_count]
                if number in cached_chunks:
                    target[...] = cached_chunks[number]
                else:
                    self._decode_content(number, next(contents), target)
            yield buffer[: len(numbers)].reshape(tile_count, -1, *self.chunk[1:])

    def _decode_content(self, number: int, content: np.ndarray, output: np.ndarray) -> None:
        try:
            self._decode_chunk(content, output)
        except ValueError as error:
            raise self._create_corruption_error(number, error) from None

    def _find_shard_key(self, number: int) -> str:
        position = np.unravel_index(number, self._grid_shape)
        return self._get_shard_key(map(floordiv, position, self._chunks_per_shard, strict=True))

    def _create_corruption_error(self, number: int, cause: object) -> CorruptDataError:
        location = self._store.get_location(self._find_shard_key(number))
        return CorruptDataError(f"{location} is corrupt or incomplete: {cause}")

    def _iter_encoded_chunks(self, numbers: list[int]) -> Iterator[np.ndarray]:
        """Yield the stored bytes of the chunks with `numbers`, as uint8. Adjacent chunks are read together."""
        if not (self._sharding and numbers):
            yield from (np.frombuffer(self._read_bytes(self._find_shard_key(number)), np.uint8) for number in numbers)
            return
        sequences: list[tuple[int, list[int]]] = []  # A shard's number, and the offsets that delimit adjacent chunks.
        previous_shard, bounds = None, [0]
        for shard, start, length in zip(*self._locate_chunks(numbers), strict=True):
            if shard != previous_shard or start != bounds[-1] or start - bounds[0] >= _MAX_RANGE_BYTES:
                sequences.append((previous_shard := shard, bounds := [start]))
            bounds.append(start + length)
        ranges = [(self._shard_keys[shard], bounds[0], bounds[-1]) for shard, bounds in sequences]
        if self._is_buffered or isinstance(self._store, ZipReader):
            contents = (self._read_bytes(*byte_range) for byte_range in ranges)
        else:
            contents = self._store.iter_ranges(ranges)
        for (_, bounds), content in zip(sequences, contents, strict=True):
            values, offset = np.frombuffer(content, np.uint8), bounds[0]
            for start, stop in pairwise(bounds):
                yield values[start - offset : stop - offset]

    def _locate_chunks(self, numbers: list[int]) -> tuple[list[int], list[int], list[int]]:
        """Return each chunk's shard number, offset and length. A shard's number is that of its first chunk."""
        positions = np.unravel_index(numbers, self._grid_shape)
        origins = [indices - indices % count for indices, count in zip(positions, self._chunks_per_shard, strict=True)]
        shards = np.ravel(np.ravel_multi_index(origins, self._grid_shape)).tolist()
        for shard in sorted(set(shards) - self._shard_keys.keys()):
            self._read_index(shard)
        offsets, lengths = self._index[positions].T.tolist()
        if _ABSENT_OFFSET in offsets:
            raise self._create_corruption_error(numbers[offsets.index(_ABSENT_OFFSET)], "its index lacks a chunk")
        return shards, offsets, lengths

    def _read_index(self, shard: int) -> None:
        shard_key, index = self._find_shard_key(shard), np.empty((*self._chunks_per_shard, 2), _INDEX_DTYPE)
        content = np.frombuffer(self._read_bytes(shard_key, -index.nbytes - codecs.CHECKSUM_BYTES), np.uint8)
        try:
            codecs.create_decoder(self._sharding["index_codecs"])(content, index)
        except ValueError as error:
            raise self._create_corruption_error(shard, error) from None
        origin = np.unravel_index(shard, self._grid_shape)
        self._index[*map(slice, origin, np.add(origin, self._chunks_per_shard), strict=True)] = index
        self._shard_keys[shard] = shard_key

    def _read_bytes(self, shard_key: str, start: int = 0, stop: int | None = None) -> bytes:
        if not self._is_buffered:
            return self._store.read_bytes(shard_key, start, stop)
        content = self._buffered_shard.get(shard_key) or self._store.read_bytes(shard_key)
        self._buffered_shard = {shard_key: content}
        return content[start:stop]


@lru_cache(256)  # All captures of one camera are read with the same `ranges`.
def _plan_read(ranges: tuple[range, ...], chunk_shape: Shape, grid_shape: Shape) -> list[ChunkSlice]:
    """Return a ChunkSlice for each chunk of the grid that overlaps `ranges`."""
    chunk_slices, strides = [], [prod(grid_shape[axis + 1 :]) for axis in range(len(grid_shape))]
    for axes in product(*map(_split_range, ranges, chunk_shape, strict=True)):
        position, chunk_box, array_box = zip(*axes, strict=True)
        chunk_slices.append((int(sumprod(position, strides)), chunk_box, array_box))
    return chunk_slices


def _split_range(axis_range: range, size: int) -> Iterator[tuple[int, slice, slice]]:
    for chunk_index in range(axis_range.start // size, -(-axis_range.stop // size)):
        start, stop = max(axis_range.start, chunk_index * size), min(axis_range.stop, (chunk_index + 1) * size)
        if start < stop:
            yield (
                chunk_index,
                slice(start - chunk_index * size, stop - chunk_index * size),
                slice(start - axis_range.start, stop - axis_range.start),
            )
