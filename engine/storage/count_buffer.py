"""Keep counts in memory from the pass that ingests them, so that measuring does not read them again."""

from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np

from ..imaging.cube import Cube

MAX_BUFFER_BYTES = 64 << 20


class CountBuffer:
    """A cube (band, y, x) that reads from `source`, and keeps a copy of as many bands as `MAX_BUFFER_BYTES` allows.

    The copy is made from the values that it returns, so it equals what was hashed and archived even if the file
    changes afterwards. It is complete once every band and line has been read.

    Args:
        source: The counts of a scan. Its attribute `chunk` is the unit in which it is read.
        preferred_bands: The indices of the bands to keep if not all fit. If these do not fit either, none is kept.
    """

    def __init__(self, source: Any, preferred_bands: Iterable[int]) -> None:
        self._source, self.shape, self.dtype, self.chunk = source, source.shape, source.dtype, source.chunk
        max_band_count = MAX_BUFFER_BYTES // (prod(self.shape[1:]) * self.dtype.itemsize)
        selections = range(self.shape[0]), sorted(set(preferred_bands)), ()
        bands = next(selection for selection in selections if len(selection) <= max_band_count)
        self._indices_by_band = {band: index for index, band in enumerate(bands)}
        self._planes = np.empty((len(bands), *self.shape[1:]), self.dtype)

    def __getitem__(self, key: tuple[slice, slice]) -> np.ndarray:
        block, (bands, lines) = self._source[key], key
        if len(self._planes) == self.shape[0]:
            self._planes[key] = block
            return self._planes[key]
        for plane, band in zip(block, range(self.shape[0])[bands], strict=True):
            if band in self._indices_by_band:
                self._planes[self._indices_by_band[band], lines] = plane
        return block

    def load_bands(self) -> None:
        """Fill the copy without a pass over all counts. The source must have `read_bands`."""
        self._planes = self._source.read_bands(list(self._indices_by_band))

    def release_partial_copy(self) -> None:
        """Free the copy unless it has all bands, since a pass over all bands cannot use it."""
        if len(self._planes) < self.shape[0]:
            self._indices_by_band, self._planes = {}, np.empty((0, *self.shape[1:]), self.dtype)

    def get_bands(self, bands: slice) -> np.ndarray | None:
        """Return a view (band, y, x) of the copy of `bands`, or None unless all of them are kept."""
        indices = [self._indices_by_band.get(band, -1) for band in range(self.shape[0])[bands]]
        return self._planes[indices[0] : indices[-1] + 1] if indices and min(indices) >= 0 else None


class BufferedCube:
    """The counts (band, y, x) of `stored_counts`, of which the bands in `buffer` are served from memory."""

    def __init__(self, stored_counts: Any, buffer: CountBuffer) -> None:
        self._stored_counts: Cube = stored_counts
        self._buffer = buffer
        self.shape, self.dtype, self.chunk = stored_counts.shape, stored_counts.dtype, stored_counts.chunk

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        planes = self._buffer.get_bands(key[0])
        return self._stored_counts[key] if planes is None else planes[:, *key[1:]]
