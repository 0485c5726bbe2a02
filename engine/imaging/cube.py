"""The array interfaces that the imaging functions require."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

CHUNK_BANDS = 4  # The number of bands per storage chunk. Reading one band reads its whole chunk.
_TRANSPOSED_BYTES = 1 << 18  # A transposition of this size stays within the CPU cache.


class Cube(Protocol):
    """Counts (band or frame, y, x), indexed by slices of bands and lines. A NumPy array satisfies this protocol."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, key: Any, /) -> Any: ...


class TileRequest(NamedTuple):
    """Chunks of a `TiledCube`, by their indices in its chunk grid."""

    band_indices: range
    tiles: list[tuple[int, int]]  # The indices along y and x.


@runtime_checkable
class TiledCube(Cube, Protocol):
    """A cube that is stored in chunks, so that the tiles of the frame without plant need not be read."""

    chunk: tuple[int, ...]
    shard_shape: tuple[int, ...]  # The chunks within this shape share a file.

    def iter_tiles(self, requests: Sequence[TileRequest]) -> Iterator[np.ndarray]:
        """Yield the counts (tile, band, y, x) of each request, padded to whole chunks. Each overwrites the last."""
        ...


class Block(NamedTuple):
    """The number of bands and lines of a cube that are read at once."""

    band_count: int = 32
    line_count: int = 64
    is_cropped: bool = True  # Read only the columns with plant pixels; the cube must support column slices.


class Planes(Protocol):
    """Values (plane, pixel), indexed one plane at a time. A NumPy array satisfies this protocol."""

    def __getitem__(self, plane_index: int, /) -> Any: ...


def split_into_slices(length: int, step: int) -> list[slice]:
    """Return consecutive slices of at most `step` elements that cover `range(length)`."""
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def copy_block(block: np.ndarray, output: np.ndarray) -> None:
    """Copy `block` (band, y, x) to `output`. If each pixel's bands are adjacent, this is faster than an assignment."""
    if len(block) < 8 or block.strides[0] != block.itemsize:
        output[:] = block
        return
    for lines in split_into_slices(block.shape[1], max(_TRANSPOSED_BYTES // block[:, :1].nbytes, 1)):
        output[:, lines] = block[:, lines]
