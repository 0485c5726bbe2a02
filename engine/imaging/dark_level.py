"""Detect counts from which the camera's software has already subtracted the dark level."""

import numpy as np

from .calibrate import Calibration
from .colours import select_color_bands
from .cube import Cube, split_into_slices

MAX_DARK_DRIFT = 0.15
_BLOCK_SIDE = 4
_SAMPLE_COLUMN_COUNT = 128
_SAMPLE_LINE_COUNT = 256
_MAX_SAMPLE_PIXELS = 1 << 21
# Surface reflection keeps a leaf's red reflectance above 2% of its near-infrared reflectance.
_MAX_LEAF_NDVI = 0.96
_MIN_GREEN_LEAF_NDVI = 0.7
_MIN_LEAF_INFRARED = 0.2


def is_below_dark_level(frame: np.ndarray, dark_level: np.ndarray, tolerance: float, is_padded: bool = False) -> bool:
    """Return whether the darkest areas of `frame` (y, x) are clearly below `dark_level` (y or 1, x).

    Both are in the same unit, and NaN marks invalid pixels. `tolerance` is the maximum relative dark drift.
    If `is_padded`, zeros in whole lines, areas or a masked background are treated as missing data.
    """
    row_count, column_count = (size // _BLOCK_SIDE for size in frame.shape)
    if not row_count or not column_count:
        return False
    stride = int(np.sqrt(row_count * column_count / 2000)) + 1

    def sample_blocks(image: np.ndarray) -> np.ndarray:
        cropped_image = np.broadcast_to(image, frame.shape)[: row_count * _BLOCK_SIDE, : column_count * _BLOCK_SIDE]
        blocks = cropped_image.reshape(row_count, _BLOCK_SIDE, column_count, _BLOCK_SIDE)[::stride, :, ::stride]
        return blocks.transpose(0, 2, 1, 3).reshape(-1, _BLOCK_SIDE, _BLOCK_SIDE).astype(np.float32)

    blocks, dark_blocks = sample_blocks(frame), sample_blocks(dark_level)
    is_valid = np.isfinite(blocks + dark_blocks).all(axis=(1, 2))
    if is_padded:  # Padding has whole rows or columns of zeros, whereas noise clipped at zero has nonzero neighbors.
        is_valid &= blocks.any(axis=1).all(axis=1) & blocks.any(axis=2).all(axis=1)
    if not is_valid.any():
        return False
    residual = (blocks - dark_blocks)[is_valid]
    # Zeros at the edge of a masked background are also missing data.
    has_data = blocks[is_valid] != 0 if is_padded else True
    block_noise = np.median(np.abs(np.diff(residual, axis=2))) / 2
    margin = np.maximum(tolerance * dark_blocks[is_valid].mean(axis=(1, 2)), 2 * block_noise)
    return bool(np.mean(residual.mean(axis=(1, 2), where=has_data) < -margin) > 0.02)


def is_dark_subtracted(cube: Cube, calibration: Calibration, wavelengths: np.ndarray, tolerance: float) -> bool:
    """Return whether subtracting `calibration.offset` from `cube` (band, y, x) gives impossible values.

    Values are impossible if the darkest pixels become clearly negative, or leaves lose nearly all red reflectance.
    `wavelengths` are in nm, and `tolerance` is the fraction by which the dark level may drift.
    """
    line_count, column_count = cube.shape[1:]
    line_blocks = split_into_slices(line_count, _SAMPLE_LINE_COUNT)[
        :: line_count * column_count // _MAX_SAMPLE_PIXELS + 1
    ]
    color_bands = select_color_bands(wavelengths, calibration.valid_bands)
    # Evenly spaced groups of adjacent columns, since the blocks of `is_below_dark_level` must be contiguous.
    columns = np.flatnonzero(np.arange(column_count) // _BLOCK_SIDE % max(column_count // _SAMPLE_COLUMN_COUNT, 1) == 0)

    def read_band(band: int, blocks: list[slice]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the counts of `columns`, NaN where ignored, with their offset and gain, each (y, x)."""
        bands, block_arrays = slice(band, band + 1), []
        for lines in blocks:
            arrays = cube[bands, lines], *calibration.get_coefficients(bands, lines)
            block_arrays.append(np.broadcast_arrays(*(array[0].take(columns, axis=1) for array in arrays)))
        counts, offset, gain = (np.concatenate(arrays, dtype=np.float32) for arrays in zip(*block_arrays, strict=True))
        counts[counts == np.float32(calibration.ignore_value)] = np.nan
        return counts, offset, gain

    # Lamps and sensors are weakest at the ends of the spectrum, so the shortest wavelength is nearest the dark level.
    if is_below_dark_level(*read_band(int(np.nanargmin(wavelengths)), line_blocks[:1])[:2], tolerance, is_padded=True):
        return True
    if "red" not in color_bands:
        return False
    red_counts, red_offset, red_gain = read_band(color_bands["red"].start, line_blocks)
    if is_below_dark_level(red_counts, red_offset, tolerance, is_padded=True):
        return True
    if not calibration.is_calibrated or wavelengths[color_bands["red"].start] > 1000 or "infrared" not in color_bands:
        return False
    red = ((red_counts - red_offset) * red_gain)[::2, ::2]
    if np.count_nonzero(red < 0.02) < 20:  # Too few pixels have a near-zero red, so skip reading the infrared.
        return False
    infrared_counts, infrared_offset, infrared_gain = read_band(color_bands["infrared"].start, line_blocks)
    infrared = ((infrared_counts - infrared_offset) * infrared_gain)[::2, ::2]
    ndvi = _compute_ndvi(red, infrared)
    is_leaf = (infrared > _MIN_LEAF_INFRARED) & (ndvi > _MIN_GREEN_LEAF_NDVI)
    if np.count_nonzero(is_leaf) < 20:
        return False
    # Recompute the reflectance without subtracting the dark level from either the scan or the white.
    red, infrared = (
        (counts * gain / (1 + offset * gain))[::2, ::2][is_leaf]
        for counts, offset, gain in (
            (red_counts, red_offset, red_gain),
            (infrared_counts, infrared_offset, infrared_gain),
        )
    )
    return bool(
        np.median(ndvi[is_leaf]) > _MAX_LEAF_NDVI and np.median(_compute_ndvi(red, infrared)) > _MIN_GREEN_LEAF_NDVI
    )


def _compute_ndvi(red: np.ndarray, infrared: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return (infrared - red) / (infrared + red)
