"""Decode the chunks of a local Zarr array with its usual codecs directly. zarr-python takes up to 4 times as long."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from operator import floordiv
from typing import Any, Self, cast

import google_crc32c
import numpy as np

from ....schemas.errors import MissingDataError
from ...common.paths import read_bytes

_COMPRESSORS = ("blosc", "zstd", "gzip", "zlib")
_CHECKSUM_BYTES = 4
_SHARD_INDEX_CODECS = [("bytes", {"endian": "little"}), ("crc32c", {})]
_ABSENT_OFFSET = 2**64 - 1


def create_missing_chunk_error(path: str) -> MissingDataError:
    """Return the error for the lost chunk at `path`, which zarr-python would read as the fill value."""
    return MissingDataError(f"{path} is missing or empty, but contained data when it was registered")


@dataclass(frozen=True)
class ChunkDecoder:
    """Reads single chunks of `array`, a zarr-python array in the local store at `url`."""

    url: str
    array: Any
    expected_keys: Collection[str]  # The keys of the files that must exist.
    stored_dtype: np.dtype
    compressor: str | None
    has_checksum: bool = False

    @classmethod
    def create(cls, url: str, array: Any, expected_keys: Collection[str]) -> Self | None:
        """Return the decoder of `array`, or None if it has filters, Fortran order or other codecs."""
        metadata = array.metadata
        if metadata.zarr_format == 2:
            compressor = metadata.compressor and metadata.compressor.codec_id
            is_supported = not metadata.filters and metadata.order == "C" and compressor in (None, *_COMPRESSORS)
            return cls(url, array, expected_keys, array.dtype, compressor) if is_supported else None
        codecs = _list_codecs(metadata.to_dict()["codecs"])
        if len(codecs) == 1 and codecs[0][0] == "sharding_indexed":
            sharding = codecs[0][1]
            if (_list_codecs(sharding["index_codecs"]), sharding["index_location"]) != (_SHARD_INDEX_CODECS, "end"):
                return None
            codecs = _list_codecs(sharding["codecs"])
        names = [name for name, _ in codecs]
        compressors = names[1 : len(names) - (has_checksum := names[-1] == "crc32c")]
        if names[0] != "bytes" or len(compressors) > 1 or not set(compressors) <= set(_COMPRESSORS):
            return None
        stored_dtype = array.dtype.newbyteorder(">" if codecs[0][1].get("endian") == "big" else "<")
        return cls(url, array, expected_keys, stored_dtype, next(iter(compressors), None), has_checksum)

    def read_selection(self, selection: tuple[slice | int, ...], output: np.ndarray | None = None) -> np.ndarray:
        """Return `array[selection]`, for an integer or a contiguous slice on each axis.

        The result is written to `output`, if it is provided. Otherwise it may be a read-only view.
        """
        slices = [key if isinstance(key, slice) else slice(key, key + 1) for key in selection]
        ranges = [range(size)[key] for size, key in zip(self.array.shape, slices, strict=True)]
        parts = [
            tuple(zip(*part, strict=True))
            for part in product(*map(_split_range, ranges, self._chunk_shape, strict=True))
        ]
        shape = [len(indices) for indices, key in zip(ranges, selection, strict=True) if isinstance(key, slice)]
        if output is None and len(parts) == 1:
            return self._read_chunk(parts[0][0], parts[0][1]).reshape(shape)
        output = np.empty(shape, self.stored_dtype) if output is None else output
        block = output[tuple(slice(None) if isinstance(key, slice) else None for key in selection)]
        for chunk_index, chunk_slices, block_slices in parts:
            target = block[block_slices]
            is_whole = (target.shape, target.dtype) == (self._chunk_shape, self.stored_dtype)
            values = self._read_chunk(
                chunk_index, chunk_slices, target if is_whole and target.flags.c_contiguous else None
            )
            if not np.may_share_memory(values, target):
                target[...] = values
        return output

    @cached_property
    def _chunk_shape(self) -> tuple[int, ...]:
        return self.array.chunks

    def _read_chunk(
        self, chunk_index: tuple[int, ...], selection: tuple[slice, ...], buffer: np.ndarray | None = None
    ) -> np.ndarray:
        """Return `selection` of one chunk. The chunk may be decoded into `buffer`, which has its shape."""
        shape, dtype = self._chunk_shape, self.stored_dtype
        if (content := self._read_content(chunk_index)) is None:
            return np.broadcast_to(np.array(self.array.fill_value or 0, dtype), shape)[selection]
        content = _strip_checksum(content) if self.has_checksum else content
        if self.compressor == "blosc":
            _decompress_blosc(content, chunk := np.empty(shape, dtype) if buffer is None else buffer, selection)
            return chunk[selection]
        if self.compressor:
            from numcodecs import get_codec

            # Without an output buffer, a chunk that is too short cannot go unnoticed.
            content = cast(bytes, get_codec({"id": self.compressor}).decode(content))
        return np.frombuffer(content, dtype).reshape(shape)[selection]

    def _read_content(self, chunk_index: tuple[int, ...]) -> bytes | None:
        """Return the stored bytes of a chunk, or None if it has only the fill value."""
        shard_shape = self.array.shards
        chunk_counts = list(map(floordiv, shard_shape or self._chunk_shape, self._chunk_shape, strict=True))
        file_index, inner_index = zip(*map(divmod, chunk_index, chunk_counts, strict=True), strict=True)
        key = f"{self.array.path}/{self.array.metadata.encode_chunk_key(file_index)}".lstrip("/")
        path, index_bytes = f"{self.url}/{key}", 16 * prod(chunk_counts) + _CHECKSUM_BYTES
        try:
            content = read_bytes(path, -index_bytes if shard_shape else 0)
        except FileNotFoundError:
            content = None
        if not content and key in self.expected_keys:
            raise create_missing_chunk_error(path)
        if content is None or not shard_shape:
            return content
        offset, size = np.frombuffer(_strip_checksum(content), "<u8").reshape(*chunk_counts, 2)[inner_index].tolist()
        return None if offset == _ABSENT_OFFSET else read_bytes(path, offset, offset + size)


def _split_range(indices: range, chunk_size: int) -> Iterator[tuple[int, slice, slice]]:
    """Yield each chunk that `indices` overlap, with the overlap relative to that chunk and to `indices`."""
    for chunk_index in range(indices.start // chunk_size, -(-indices.stop // chunk_size)) if indices else ():
        origin = chunk_index * chunk_size
        start, stop = max(indices.start, origin), min(indices.stop, origin + chunk_size)
        yield chunk_index, slice(start - origin, stop - origin), slice(start - indices.start, stop - indices.start)


def _list_codecs(codecs: Collection[dict]) -> list[tuple[str, dict]]:
    return [(codec["name"], codec.get("configuration", {})) for codec in codecs]


def _strip_checksum(content: bytes) -> bytes:
    body = content[:-_CHECKSUM_BYTES]
    if google_crc32c.value(body).to_bytes(_CHECKSUM_BYTES, "little") != content[-_CHECKSUM_BYTES:]:
        raise ValueError("a chunk or a shard index does not match its checksum")
    return body


def _decompress_blosc(content: bytes, chunk: np.ndarray, selection: tuple[slice, ...]) -> None:
    """Fill at least `selection` of `chunk`. Blosc compresses blocks separately, so the others can be skipped."""
    import blosc2
    from numcodecs import blosc  # pyright: ignore[reportAttributeAccessIssue]

    size, _, compressed_size = np.frombuffer(content, "<u4", 3, 4).tolist()
    if (size, compressed_size) != (chunk.nbytes, len(content)):
        raise ValueError(
            f"a chunk has {len(content):,} bytes for {size:,}, expected {compressed_size:,} for {chunk.nbytes:,}"
        )
    first_address, stop_address = np.lib.array_utils.byte_bounds(chunk[selection])
    if 2 * (stop_address - first_address) > size or content[3] != chunk.itemsize:
        blosc.use_threads = False  # Dask runs one task per core, so more threads would only contend.
        blosc.decompress(content, chunk)
        return
    start, stop = ((address - chunk.ctypes.data) // chunk.itemsize for address in (first_address, stop_address))
    container = blosc2.SChunk(size, cparams={"typesize": chunk.itemsize, "nthreads": 1}, dparams={"nthreads": 1})
    container.append_chunk(content)
    container.get_slice(start, stop, chunk.reshape(-1)[start:stop])
