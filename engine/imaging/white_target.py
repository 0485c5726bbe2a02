"""Find which part of a white reference shows the white target."""

import numpy as np
from scipy import ndimage

from .reference import Reference

_GRID_SIZE = 40
_MAX_TARGET_DEVIATION = 0.1  # The maximum relative deviation of a pixel from the target's level in its column.
_MAX_CURVATURE = 0.08  # The maximum second difference of the log brightness on the grid. Vignetting gives under 0.02.
_MIN_FLAT_FIELD_VARIATION = 0.02
_MAX_EDGE_RATIO = 0.75  # The maximum brightness ratio across one grid cell at an edge. Vignetting gives over 0.85.
# The minimum gap between two tiles, as a fraction of the frame width. Gaps from dust on the slit are narrower.
_MIN_GAP_FRACTION = 0.1


def read_signal(white: Reference, dark: Reference | None, bands: slice, lines: slice = slice(None)) -> np.ndarray:
    """Return white − dark, unpacked, as (band, y, x). `dark` is averaged over lines unless the shapes are equal."""
    return white.packing.unpack_counts(white.counts[bands, lines], bands) - read_dark_level(white, dark, bands, lines)


def read_dark_level(white: Reference, dark: Reference | None, bands: slice, lines: slice) -> np.ndarray:
    """Return the unpacked dark level for a block of `white`, broadcastable to (band, y, x)."""
    if not dark:
        return np.zeros((1, 1, 1), np.float32)
    is_per_pixel = dark.counts.shape == white.counts.shape
    return dark.packing.unpack_counts(dark.counts[bands, lines] if is_per_pixel else dark.mean[bands, None], bands)


def read_brightness(white: Reference, dark: Reference | None) -> np.ndarray:
    """Return the white's signal (y, x), summed over three bands, since one band may be clipped or lack contrast.

    A pixel that is NaN or infinite takes the value of its nearest finite neighbor.
    """
    band_count, *frame_shape = white.counts.shape
    brightness = np.zeros(frame_shape, np.float32)
    for band in sorted({band_count * quarter // 4 for quarter in (1, 2, 3)}):
        bands = slice(band, band + 1)
        signal = white.packing.unpack_counts(white.counts[bands, :], bands)[0]
        if dark:
            # The per-pixel dark removes fixed-pattern noise but adds random noise, so the smoother result is used.
            dark_levels = (
                dark.packing.unpack_counts(dark.mean[bands], bands),
                read_dark_level(white, dark, bands, slice(None))[0],
            )
            signal = min((signal - dark_level for dark_level in dark_levels), key=_compute_line_variation)
        is_missing = ~np.isfinite(signal)
        if is_missing.all():
            continue
        if is_missing.any():
            nearest_indices = ndimage.distance_transform_edt(is_missing, return_distances=False, return_indices=True)
            signal = signal[tuple(np.asarray(nearest_indices))]
        brightness += signal
    return brightness


def _compute_line_variation(image: np.ndarray) -> float:
    """Return the sum of the absolute differences between adjacent lines of `image` (y, x), skipping NaN."""
    return float(np.nansum(np.abs(np.diff(image[:, ::4], axis=0))))


def is_flat_field(brightness: np.ndarray) -> bool:
    """Return whether `brightness` (y, x) is smooth along both axes, and varies from line to line beyond its noise."""
    grid = _average_blocks(brightness, _GRID_SIZE)
    if min(grid.shape) < 3 or grid.min() <= 0:
        return False
    if any(np.mean(np.abs(np.diff(np.log(grid), 2, axis)) > _MAX_CURVATURE) > 0.01 for axis in (0, 1)):
        return False
    coarse_grid = _average_blocks(brightness, 8)
    block_noise = np.median(np.abs(np.diff(brightness[:, ::8], axis=0))) / np.sqrt(brightness.size / coarse_grid.size)
    return bool(
        (np.ptp(coarse_grid, axis=0) > _MIN_FLAT_FIELD_VARIATION * coarse_grid.max(axis=0) + 5 * block_noise).any()
    )


def _average_blocks(image: np.ndarray, max_block_count: int) -> np.ndarray:
    """Return the block means of `image`, with at most `max_block_count` blocks per axis, each at least 2 × 2 pixels."""
    height, width = (max(-(-size // max_block_count), 2) for size in image.shape)
    row_count, column_count = image.shape[0] // height, image.shape[1] // width
    cropped_image = image[: row_count * height, : column_count * width]
    return cropped_image.reshape(row_count, height, column_count, width).mean(axis=(1, 3))


def find_target_pixels(brightness: np.ndarray) -> np.ndarray | None:
    """Return a mask (y, x) of the lines that show the target in each column, or None if all lines do."""
    if np.mean(brightness.min(axis=0) >= (1 - _MAX_TARGET_DEVIATION) * brightness.max(axis=0)) > 0.99:
        return None
    # Use the third brightest line (a higher rank in short scans) to ignore specular highlights and cosmic rays.
    rank = min(3, len(brightness) // 8 + 1)
    top_level = np.partition(brightness, -rank, axis=0)[-rank]
    is_bright = (brightness >= top_level - 0.15 * np.abs(top_level)) & (brightness <= top_level)
    level = brightness.mean(axis=0, where=is_bright)
    noise = np.median(np.abs(np.diff(brightness, axis=0)), axis=0)
    target_mask = np.abs(brightness - level) <= np.maximum(_MAX_TARGET_DEVIATION * np.abs(level), 6 * noise)
    return None if target_mask.mean() > 0.999 else target_mask


def find_target_columns(profile: np.ndarray) -> np.ndarray:
    """Return a mask (x) of the columns that show the target, from the white's signal `profile` (x).

    An edge is a sharp drop that extends to the side of the frame, or across a wide gap to the next tile, unlike
    vignetting or dust on the slit.
    """
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(profile, 2, "edge"), 5)
    smoothed_profile = np.median(windows, axis=1)
    column_count = len(profile)
    step = max(column_count // _GRID_SIZE, 2)
    left_margin, right_margin = (
        _count_columns_before_edge(side, step) for side in (smoothed_profile, smoothed_profile[::-1])
    )
    target_mask = np.zeros(column_count, bool)
    target_mask[left_margin : column_count - right_margin] = True
    bright_columns = np.flatnonzero(smoothed_profile >= 0.75 * smoothed_profile.max())
    min_gap_width = _MIN_GAP_FRACTION * column_count
    for i in np.flatnonzero(np.diff(bright_columns) > min_gap_width):
        center = bright_columns[i] + np.argmin(smoothed_profile[bright_columns[i] : bright_columns[i + 1]])
        left_width, right_width = (
            _count_columns_before_edge(side, step) for side in (smoothed_profile[center::-1], smoothed_profile[center:])
        )
        if left_width and right_width and left_width + right_width > min_gap_width + 2 * step:
            target_mask[center - left_width + 1 : center + right_width] = False
    return target_mask


def _count_columns_before_edge(profile: np.ndarray, step: int) -> int:
    rising_profile = profile[: np.argmax(profile >= 0.85 * profile.max()) + step + 1]
    edge_columns = np.flatnonzero(rising_profile[:-step] < _MAX_EDGE_RATIO * rising_profile[step:])
    if not len(edge_columns):
        return 0
    boundary = int(edge_columns[-1]) + step
    return boundary if np.percentile(profile[: edge_columns[-1] + 1], 90) < _MAX_EDGE_RATIO * profile[boundary] else 0
