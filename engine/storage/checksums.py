"""The checksums of counts that are not in the archive: one for each band of each tile of the frame."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash

from ..imaging.cube import split_into_slices
from .groups import GroupWriter

CHECKSUM_ARRAY = "count_checksums"  # (band, tile along y, tile along x)
TILE_LINES = 64
_TILE_SAMPLES = 128
_MAX_TILE_BYTES = 24 << 20


def compute_checksum(plane: np.ndarray) -> int:
    """Return the checksum of one band (y, x) of a tile."""
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(plane).data)


def choose_chunk_shape(counts: Any) -> tuple[int, int, int]:
    """Return the unit (band, y, x) in which `counts` are read and checked: a multiple of their attribute `chunk`."""
    chunk_bands, chunk_lines, chunk_samples = map(min, counts.chunk, counts.shape, strict=True)
    tile_samples = min(chunk_samples * -(-_TILE_SAMPLES // chunk_samples), counts.shape[2])
    max_lines = _MAX_TILE_BYTES // (chunk_bands * tile_samples * counts.dtype.itemsize)
    chunk_count = max(min(-(-TILE_LINES // chunk_lines), max_lines // chunk_lines), 1)
    return chunk_bands, min(chunk_lines * chunk_count, counts.shape[1]), tile_samples


class ChecksumRecorder:
    """Computes the checksums of `counts` (band, y, x) during the pass that computes their digest."""

    def __init__(self, counts: Any) -> None:
        (band_count, self._line_count, sample_count), self._dtype = counts.shape, counts.dtype
        self._chunk = choose_chunk_shape(counts)
        self._column_slices = split_into_slices(sample_count, self._chunk[2])
        self._hashers = [[xxhash.xxh3_64() for _ in self._column_slices] for _ in range(band_count)]
        row_count = -(-self._line_count // self._chunk[1])
        self._checksums = np.zeros((band_count, row_count, len(self._column_slices)), np.uint64)

    def add_shard(self, origin: tuple[int, ...], slabs: Iterator[np.ndarray]) -> None:
        """Hash `slabs` (band, y, x), which follow each other along the bands from `origin`."""
        first_line, tile_lines = origin[1], self._chunk[1]
        for band, plane in enumerate((plane for slab in slabs for plane in slab), origin[0]):
            stop_line = first_line + len(plane)
            for start in range(first_line - first_line % tile_lines, stop_line, tile_lines):
                rows = plane[max(start - first_line, 0) : start + tile_lines - first_line]
                for column, hasher in enumerate(self._hashers[band]):
                    hasher.update(np.ascontiguousarray(rows[:, self._column_slices[column]]).data)
                    if min(start + tile_lines, self._line_count) <= stop_line:
                        self._checksums[band, start // tile_lines, column] = hasher.intdigest()
                        hasher.reset()

    def write_checksums(self, group: GroupWriter) -> dict[str, Any]:
        """Write the checksums to `group`, and return the value of its attribute `registration`."""
        group.get_zipped_group().write_array(CHECKSUM_ARRAY, ("tile_band", "tile_y", "tile_x"), self._checksums)
        return {"dtype": self._dtype.name, "chunk": list(self._chunk)}
