"""A white or dark reference, reduced to one value for each band and column."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ...schemas.capture import NO_PACKING, Packing
from .cube import Cube, split_into_slices
from .saturation import has_histogram_spike, is_clipped_at, is_full_scale

_MIN_CONSTANT_COLUMNS = 8


@dataclass(frozen=True)
class Reference:
    """A white or dark scan reduced over its lines. `mean`, `maximum` (band, x) and `noise` are in stored counts."""

    mean: np.ndarray
    maximum: np.ndarray
    noise: float
    counts: Cube  # The unreduced scan, which is read in full only if it is not uniform.
    packing: Packing = NO_PACKING

    @classmethod
    def of(cls, scan: Cube, pixel_mask: np.ndarray | None = None) -> Self:
        """Reduce `scan` (band, y, x) over all lines, or over `pixel_mask` (y, x), which has a pixel in each column.

        NaN and infinite counts are skipped. The mean of a cell without a finite count is NaN.
        """
        band_count, line_count, column_count = scan.shape
        total = np.zeros((band_count, column_count))
        sample_count = np.zeros(total.shape)
        maximum = np.full(total.shape, -np.inf, np.float32)
        noise = 0.0
        for lines in split_into_slices(line_count, 32):
            block = scan[:, lines]
            if lines.start == 0:
                noise = _estimate_noise(block[::8, :, ::8])
            is_included = np.ones(block.shape[1:], bool) if pixel_mask is None else pixel_mask[lines]
            if block.dtype.kind == "f":
                is_included = is_included & np.isfinite(block)
            if not is_included.all():
                block = np.where(is_included, block, 0)
            sample_count += is_included.sum(axis=-2)
            total += block.sum(axis=1, dtype=np.float32)
            np.maximum(maximum, block.max(axis=1), out=maximum)
        mean = np.divide(total, sample_count, out=np.full(total.shape, np.nan), where=sample_count > 0)
        return cls(mean.astype(np.float32), maximum, noise, scan)

    def select_pixels(self, pixel_mask: np.ndarray | None) -> Self:
        """Return this reference reduced over `pixel_mask` (y, x), or unchanged if `pixel_mask` is None."""
        return self if pixel_mask is None else replace(self.of(self.counts, pixel_mask), packing=self.packing)

    @property
    def unpacked_mean(self) -> np.ndarray:
        """The mean (band, x) after the packing's gain and offset."""
        return self.packing.unpack_counts(self.mean)

    @property
    def unpacked_noise(self) -> float:
        """The noise (standard deviation) after the packing's gain."""
        return self.noise * float(np.median(self.packing.gain))

    @cached_property
    def ceiling(self) -> float | None:
        """The count at which this reference is clipped, or None if it is not clipped."""
        peak = float(np.fmax.reduce(self.maximum, axis=None))
        # Stuck pixels may lie above the plateau.
        upper_quantile = float(np.quantile(np.nan_to_num(self.maximum.ravel()[::7]), 0.99, method="higher"))
        for level in sorted({upper_quantile, peak}):
            if has_histogram_spike(self.maximum, level):
                # Include the dimmest band, because `is_clipped_at` requires noise and a fully clipped band has none.
                bands = int((self.maximum == level).sum(axis=1).argmax()), int(self.mean.sum(axis=1).argmin())
                if is_clipped_at(np.concatenate([self.counts[band : band + 1, :] for band in bands]), level):
                    return level
        return peak if is_full_scale(peak) else None

    def find_constant_cells(self, sensor_noise: float) -> np.ndarray:
        """Return a mask (band, x) of the cells that are constant over all lines, in bands with 8 adjacent such cells.

        In a noisy reference such cells are clipped. This also detects clipping if each sensor or dark-corrected column
        has a different ceiling. `sensor_noise` is in counts.
        """
        is_constant = self.mean == self.maximum
        if self.counts.shape[1] < 3 or is_constant.shape[1] < _MIN_CONSTANT_COLUMNS or not is_constant.any():
            return np.zeros_like(is_constant)
        band_levels = self.maximum.mean(axis=1)
        if is_constant.all() and np.ptp(band_levels) > 0.2 * band_levels.max() and len(np.unique(band_levels)) > 2:
            return np.zeros_like(
                is_constant
            )  # The reference is one repeated line: unlike a clipped white, it has the lamp's spectrum.
        count_step = np.diff(np.unique(self.maximum)).min(initial=np.inf) if np.ptp(self.maximum) else 1
        if sensor_noise < count_step and np.mean(self.maximum - self.mean > count_step) < 0.05:
            return np.zeros_like(is_constant)
        windows = np.lib.stride_tricks.sliding_window_view(is_constant, _MIN_CONSTANT_COLUMNS, axis=1)
        is_clipped_band = windows.all(axis=2).any(axis=1, keepdims=True)
        return is_constant & is_clipped_band


def _estimate_noise(counts: np.ndarray) -> float:
    """Return the median standard deviation over the lines of `counts` (band, y, x), skipping NaN and infinity."""
    is_finite = np.isfinite(counts)
    deviations = counts.std(axis=1) if is_finite.all() else np.ma.masked_invalid(counts).std(axis=1).compressed()
    return float(np.median(deviations)) if deviations.size else 0.0
