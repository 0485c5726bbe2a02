"""Convert counts to reflectance, (raw − dark) / (white − dark), per band and column or per pixel."""

from dataclasses import dataclass, replace

import numpy as np

from ...schemas.capture import NO_PACKING, Packing
from ...schemas.errors import InputError
from .cube import Cube, split_into_slices
from .reference import Reference
from .white_target import (
    find_target_columns,
    find_target_pixels,
    is_flat_field,
    read_brightness,
    read_dark_level,
    read_signal,
)

__all__ = ["Calibration", "Reference", "calibrate", "calibrate_by_panel"]

_FULL_SLICE = slice(None)


@dataclass(frozen=True)
class FlatField:
    """A frame camera's per-pixel references, which are read block by block with the scan."""

    white: Reference
    dark: Reference | None
    scan_packing: Packing
    white_ceiling: float
    min_signal: float

    def read_block(self, bands: slice, lines: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return the dark level in the scan's counts, and the white's signal, NaN where invalid, as (band, y, x)."""
        white_counts = self.white.counts[bands, lines]
        dark_level = read_dark_level(self.white, self.dark, bands, lines)
        signal = self.white.packing.unpack_counts(white_counts, bands) - dark_level
        signal[(signal <= self.min_signal) | (white_counts >= self.white_ceiling)] = np.nan
        gain, offset = (array[..., None] for array in self.scan_packing.get_coefficients(bands))
        return np.broadcast_to((dark_level - offset) / gain, signal.shape), signal


@dataclass(frozen=True)
class Calibration:
    """value = (count − offset) × gain, with `offset` and `gain` as (band, x).

    A NaN gain, a count ≥ `ceiling` or a count equal to `ignore_value` is invalid. A `flat_field` gives each
    pixel its own offset, and a divisor of the gain.
    """

    offset: np.ndarray
    gain: np.ndarray
    is_calibrated: bool = False
    ceiling: float = np.inf
    ignore_value: float = np.nan
    flags: tuple[str, ...] = ()
    flat_field: FlatField | None = None

    @property
    def valid_bands(self) -> np.ndarray:
        """Whether each band has a gain in most columns."""
        return np.isfinite(self.gain).mean(axis=1) > 0.5

    def get_coefficients(self, bands: slice = _FULL_SLICE, lines: slice = _FULL_SLICE) -> tuple[np.ndarray, np.ndarray]:
        """Return a block's offset and gain as contiguous float32 (band, y, x); y is 1 unless they vary with it."""
        offset, gain = self.offset[bands, None], self.gain[bands, None]
        if self.flat_field:
            offset, white_signal = self.flat_field.read_block(bands, lines)
            gain = gain / white_signal
        return np.array(offset, np.float32, order="C"), np.array(gain, np.float32, order="C")

    def apply(self, counts: np.ndarray, bands: slice = _FULL_SLICE, lines: slice = _FULL_SLICE) -> np.ndarray:
        """Return the calibrated `counts` (band, y, x), read at `bands` and `lines` of the cube; NaN where invalid."""
        offset, gain = self.get_coefficients(bands, lines)
        values = (counts - offset) * gain
        is_valid = (counts < self.ceiling) & (counts != self.ignore_value) & np.isfinite(values)
        return np.where(is_valid, values, np.nan).astype(np.float32)


def calibrate(
    shape: tuple[int, ...],
    white: Reference | None = None,
    dark: Reference | None = None,
    *,
    scale: float | None = None,
    packing: Packing = NO_PACKING,
    ceiling: float = np.inf,
    ignore_value: float | None = None,
    panel_reflectance: float = 1.0,
    white_exposure: np.ndarray | float = 1.0,
) -> Calibration:
    """Check the references, and return the calibration of a cube.

    Args:
        shape: The cube's (band, y, x).
        white: The white reference. Without it and without `scale`, values are dark-corrected counts.
        dark: The dark reference; without it the dark level is zero.
        scale: The value of a reflectance of 1, if the cube is already reflectance. References are then unused.
        packing: How the cube's counts encode its values.
        ceiling: The lowest saturated count.
        ignore_value: The count that marks a missing value.
        panel_reflectance: The reflectance of the white target.
        white_exposure: The ratio of the white's exposure time to the scan's, as a scalar or per band.
    """
    white, dark = (None, None) if scale else (white, dark)
    packing_gain, packing_offset = packing.get_coefficients()
    dark_level = dark.unpacked_mean if dark else np.zeros((shape[0], shape[2]), np.float32)
    calibration = Calibration(
        offset=(dark_level - packing_offset) / packing_gain,
        gain=np.full(dark_level.shape, packing_gain / (scale or 1), np.float32),
        is_calibrated=bool(white or scale),
        ceiling=ceiling,
        ignore_value=np.nan if ignore_value is None else ignore_value,
    )
    if not white:
        return calibration
    calibration = _divide_by_white(calibration, shape, white, dark, packing)
    white_reflectance = panel_reflectance * np.reshape(white_exposure, (-1, 1))
    return replace(calibration, gain=(calibration.gain * white_reflectance).astype(np.float32))


def _divide_by_white(
    calibration: Calibration, shape: tuple[int, ...], white: Reference, dark: Reference | None, packing: Packing
) -> Calibration:
    # The scan's ceiling applies to its white only if both have the same packing.
    ceiling = min(white.ceiling or np.inf, calibration.ceiling if white.packing == packing else np.inf)
    brightness = read_brightness(white, dark)
    is_per_pixel = tuple(white.counts.shape) == tuple(shape) and is_flat_field(brightness)
    if not is_per_pixel:
        white = white.select_pixels(find_target_pixels(brightness))
    signal = white.unpacked_mean - (dark.unpacked_mean if dark else 0)
    typical_signal = np.percentile(np.nan_to_num(signal[:, ::8]), 99)
    dark_noise, count_size = _estimate_dark_noise(white, dark, signal), float(np.median(white.packing.gain))
    min_signal = max(0.005 * typical_signal, 3 * dark_noise, 2 * count_size if np.isfinite(ceiling) else 0)
    is_usable = (signal > min_signal) & ((white.mean if is_per_pixel else white.maximum) < ceiling)
    is_usable &= ~white.find_constant_cells(dark_noise / count_size)
    if not is_usable.any():
        raise InputError(
            "the white reference is saturated, or no brighter than the dark reference, in every band and column"
        )

    # The threshold is 5% of the count range, which is capped at 12 bits (4095).
    is_dim = np.isfinite(ceiling) and typical_signal < 0.05 * min(ceiling, 4095) * count_size
    is_weak = is_dim or typical_signal < 30 * dark_noise or np.mean(is_usable.mean(axis=1) < 0.5) > 0.1
    flags = ("weak_white",) if is_weak else ()
    if is_per_pixel:
        flat_field = FlatField(white, dark, packing, ceiling, min_signal)
        return replace(
            calibration, gain=np.where(is_usable, calibration.gain, np.nan), flags=flags, flat_field=flat_field
        )

    target_mask = find_target_columns(np.nan_to_num(signal).mean(axis=0))
    signal = np.where(is_usable, signal, np.nan)
    if (target_width := np.count_nonzero(target_mask)) < shape[2]:
        target_signal = np.ma.median(np.ma.masked_invalid(signal[:, target_mask]), axis=1).filled(np.nan)
        signal[:, ~target_mask] = target_signal[:, None]
        flags += ("partial_white",) if target_width < 0.95 * shape[2] else ()
    return replace(calibration, gain=calibration.gain / signal, flags=flags)


def _estimate_dark_noise(white: Reference, dark: Reference | None, signal: np.ndarray) -> float:
    """Return the unpacked noise of `dark`, excluding any fixed pattern, which cancels in `signal` (band, x)."""
    if not dark:
        return 0
    if dark.counts.shape != white.counts.shape or dark.counts.shape[1] < 2:
        return dark.unpacked_noise
    band = int(np.argsort(np.nan_to_num(signal).sum(axis=1))[len(signal) // 4])  # A band with a low but nonzero signal.
    differences = np.abs(np.diff(read_signal(white, dark, slice(band, band + 1), slice(0, 32)), axis=1))
    # Each difference sums the noise of four counts. If `noise` is NaN or quantized to 0, the dark's noise is used.
    noise = float(np.median(differences)) / (2 * 0.6745)
    return noise if 0 < noise < dark.unpacked_noise / 2 else dark.unpacked_noise


def calibrate_by_panel(
    cube: Cube, calibration: Calibration, box: tuple[int, int, int, int], reflectance: float
) -> Calibration:
    """Return `calibration` scaled so that a white panel inside the scan has its known reflectance.

    A panel that spans the frame's width also equalizes the columns, unless a white reference has done so.

    Args:
        cube: The scan's counts (band, y, x).
        calibration: The calibration to scale.
        box: The panel's (left, top, right, bottom) in pixels.
        reflectance: The panel's reflectance, from 0 to 1.

    Raises:
        InputError: If `box` exceeds the frame, or the panel is saturated or black in every band.
    """
    left, top, right, bottom = box
    band_count, line_count, column_count = cube.shape
    if right > column_count or bottom > line_count:
        raise InputError(f"calibration.panel {list(box)} is not within the frame of {column_count} × {line_count}")
    is_per_column = right - left == column_count and not calibration.is_calibrated
    panel_level, relative_ranges = np.empty((band_count, column_count if is_per_column else 1), np.float32), []
    for bands in split_into_slices(band_count, 32):
        values = calibration.apply(cube[bands, top:bottom], bands, slice(top, bottom))[:, :, left:right]
        values = values if is_per_column else values.reshape(len(values), -1, 1)
        # Saturated counts sort last, so a few do not move the median, and many make it invalid.
        lower_decile, panel_level[bands], upper_decile = np.quantile(
            np.where(np.isnan(values), np.inf, values), (0.1, 0.5, 0.9), 1, method="nearest"
        )
        relative_ranges.append((upper_decile - lower_decile) / panel_level[bands])
    is_finite = np.isfinite(panel_level)
    is_usable = (
        is_finite & (panel_level > 0.005 * np.percentile(panel_level[is_finite], 99)) if is_finite.any() else is_finite
    )
    if not is_usable.any():
        raise InputError(f"the white panel at {list(box)} is saturated, or black, in every band")
    flag_conditions = {
        "uneven_panel": np.median(np.concatenate(relative_ranges)[is_usable]) > 0.3,
        "weak_white": is_usable.mean() < 0.9,
    }
    gain = calibration.gain * (reflectance / np.where(is_usable, panel_level, np.nan)).astype(np.float32)
    flags = (*calibration.flags, *(flag for flag, is_raised in flag_conditions.items() if is_raised))
    return replace(calibration, gain=gain, is_calibrated=True, flags=flags)
