"""NumPy-style indexing for a reader's cube."""

from typing import Any

import numpy as np

from ..imaging.cube import Cube


class LazyArray:
    """Supports integers, slices and `...`, and reads only the range of bands and lines that the index covers."""

    def __init__(self, cube: Cube) -> None:
        self._cube, self.shape, self.dtype = cube, cube.shape, cube.dtype
        # The smallest unit (band, y, x) that is read efficiently. By default, each band is decoded whole.
        self.chunk: tuple[int, ...] = getattr(cube, "chunk", (1, *cube.shape[1:]))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def __getitem__(self, key: Any) -> Any:
        indices = list(np.index_exp[key])
        ellipsis_position = next((position for position, index in enumerate(indices) if index is ...), len(indices))
        indices[ellipsis_position : ellipsis_position + 1] = [slice(None)] * (
            3 - len(indices) + (ellipsis_position < len(indices))
        )
        if len(indices) != 3 or not all(isinstance(index, slice | int | np.integer) for index in indices):
            raise IndexError("counts are (band, y, x), indexed by integers and slices; `counts[...]` reads all values")
        (bands, band_index), (lines, line_index) = map(_get_covering_slice, indices[:2], self.shape[:2], strict=True)
        return self._cube[bands, lines][band_index, line_index, indices[2]]


def _get_covering_slice(key: slice | int, size: int) -> tuple[slice, slice | int]:
    """Return the contiguous slice to read on an axis of length `size`, and the index of `key` within it."""
    selection = range(size)[key]
    if isinstance(selection, int):
        return slice(selection, selection + 1), 0
    if not selection:
        return slice(0, 1), slice(0)
    return slice(min(selection[0], selection[-1]), max(selection[0], selection[-1]) + 1), slice(
        None, None, selection.step
    )
