"""The single pass over a cube: calibrate plant pixels block by block, and keep only sums and a few planes."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from .calibrate import Calibration
from .cube import Block, Cube, Planes
from .plant_blocks import iter_plant_blocks

_LANE_COUNT = 4  # The number of bands that `_add_segment_sums` sums at once.
_DEFAULT_BLOCK = Block()


@dataclass(frozen=True)
class Reduction:
    """The per-segment sums and per-pixel planes that `reduce_cube` returns."""

    sums: np.ndarray  # (segment, band): the sum of valid values
    missing: np.ndarray  # (segment, band): the number of invalid values
    area: np.ndarray  # (segment,)
    planes: Planes  # (plane, pixel), NaN where invalid, in the order of `pixel_indices`
    is_saturated: np.ndarray  # (2, pixel): saturated in any band that was read, and in a band that a plane uses

    def compute_mean(self, selection_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each band's mean, or NaN, and its invalid fraction, over the segments in `selection_mask`."""
        area, invalid_counts = self.area[selection_mask].sum(), _sum_rows(self.missing, selection_mask)
        valid_counts = np.where(invalid_counts < area, area - invalid_counts, np.nan)
        return _sum_rows(self.sums, selection_mask) / valid_counts, invalid_counts / area

    def compute_pair_means(self, is_merged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean spectra (pair, band) of segments 0, 2, 4 ..., and each pair's fraction of invalid values.

        Segment 2i + 1 is included in pair i only where `is_merged[i]`. To save memory, the spectra overwrite `sums`.
        """
        return _compute_pair_means(self.sums, self.missing, self.area, is_merged)


def reduce_cube(
    cube: Cube,
    calibration: Calibration,
    pixel_indices: np.ndarray,
    segment_labels: np.ndarray | None,
    plane_weights: np.ndarray,
    block: Block = _DEFAULT_BLOCK,
) -> Reduction:
    """Calibrate and reduce `cube` over `pixel_indices`, reading only the blocks that contain some of them.

    Args:
        cube: The counts (band, y, x).
        calibration: The calibration of `cube`.
        pixel_indices: The flat indices of the pixels, y × width + x.
        segment_labels: Each pixel's segment, from 0. With None, only the bands that the planes use are read.
        plane_weights: The linear combinations of bands (plane, band) to keep for every pixel.
        block: The size of one read.

    Returns:
        The sums of each segment and the planes of each pixel.
    """
    band_count = cube.shape[0]
    labels = segment_labels if segment_labels is not None else np.zeros(len(pixel_indices), np.int32)
    area = np.bincount(labels, minlength=(labels.max(initial=0) | 1) + 1)  # The length is rounded up to an even number.
    sums = np.zeros((len(area), band_count), np.float32)
    # For superpixels, one byte per count saves a fifth of the memory of a frame that is full of plant.
    invalid_counts = np.zeros(sums.shape, np.uint8 if area.max() < 256 else np.float32)
    planes = np.zeros((len(plane_weights), len(pixel_indices)), np.float32)
    is_saturated = np.zeros((2, len(pixel_indices)), bool)
    weights = np.ascontiguousarray(plane_weights.T, np.float32)
    is_required = np.logical_or(weights.any(axis=1), segment_labels is not None)
    limits = np.float32(calibration.ceiling), np.float32(calibration.ignore_value)
    offset, gain = (None, None) if calibration.flat_field else calibration.get_coefficients()
    for pixels, bands, counts, band_offset in iter_plant_blocks(cube, pixel_indices, labels, is_required, block):
        if offset is None or gain is None:
            coefficients = *calibration.get_coefficients(bands, pixels.lines), *limits
        else:
            coefficients = offset[bands], gain[bands], *limits
        block_invalid_counts = _accumulate_block(
            counts,
            band_offset,
            coefficients,
            pixels.runs,
            pixels.segment_order,
            pixels.segment_bounds,
            sums[pixels.label_range],
            bands.start,
            weights[bands],
            planes,
            is_saturated,
        )
        if len(block_invalid_counts):
            invalid_counts[pixels.label_range, bands] += block_invalid_counts.astype(invalid_counts.dtype)
    return Reduction(sums, invalid_counts, area, planes, is_saturated)


@njit(cache=True, nogil=True)
def _accumulate_block(
    counts: np.ndarray,
    band_offset: int,
    coefficients: tuple,
    runs: np.ndarray,
    segment_order: np.ndarray,
    segment_bounds: np.ndarray,
    sums: np.ndarray,
    first_band: int,
    weights: np.ndarray,
    planes: np.ndarray,
    is_saturated: np.ndarray,
) -> np.ndarray:
    """Add a block to `sums`, `planes` and `is_saturated`. Return its invalid counts (segment, band), or no rows."""
    offset, gain, ceiling, ignore_value = coefficients
    values, invalid_counts = np.empty((_LANE_COUNT, len(segment_order)), np.float32), np.zeros((0, 0), np.uint32)
    for start in range(0, len(weights), _LANE_COUNT):
        lane_count = min(_LANE_COUNT, len(weights) - start)
        for lane in range(lane_count):
            band, band_values = start + lane, values[lane]
            band_counts = counts.reshape(-1)[(band_offset + band) * counts.shape[2] * counts.shape[3] :]
            _calibrate_runs(band_counts, offset[band], gain[band], ceiling, ignore_value, runs, band_values)
            for plane_index in range(len(planes)):
                if weights[band, plane_index] != 0:
                    _add_to_plane(band_values, weights[band, plane_index], runs, planes[plane_index])
            if _has_invalid_value(band_values):
                _mark_saturated_pixels(band_counts, ceiling, ignore_value, runs, is_saturated, weights[band].any())
                if not len(invalid_counts):
                    invalid_counts = np.zeros((len(sums), len(weights)), np.uint32)
                for segment in range(len(sums)):
                    for i in range(segment_bounds[segment], segment_bounds[segment + 1]):
                        if not abs(band_values[segment_order[i]]) < np.inf:
                            invalid_counts[segment, band] += 1
                            band_values[segment_order[i]] = 0
        _add_segment_sums(values[:lane_count], segment_order, segment_bounds, sums, first_band + start)
    return invalid_counts


@njit(cache=True, nogil=True)
def _add_segment_sums(
    values: np.ndarray, segment_order: np.ndarray, segment_bounds: np.ndarray, sums: np.ndarray, first_band: int
) -> None:
    """Add `values` (band, pixel), which has at most four rows, to `sums`. The totals stay in registers."""
    last_row = len(values) - 1
    first, second = values[0], values[min(1, last_row)]
    third, fourth = values[min(2, last_row)], values[min(3, last_row)]
    for segment in range(len(sums)):
        first_total = second_total = third_total = fourth_total = 0.0
        for i in range(segment_bounds[segment], segment_bounds[segment + 1]):
            pixel = segment_order[i]
            first_total += first[pixel]
            second_total += second[pixel]
            third_total += third[pixel]
            fourth_total += fourth[pixel]
        totals = first_total, second_total, third_total, fourth_total
        for row in range(len(values)):
            sums[segment, first_band + row] += totals[row]


@njit(cache=True, nogil=True)
def _calibrate_runs(
    counts: np.ndarray,
    offset: np.ndarray,
    gain: np.ndarray,
    ceiling: np.float32,
    ignore_value: np.float32,
    runs: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the calibrated `runs` of one band to `out`. Unsigned indices avoid Numba's negative-index check."""
    value_offset = np.uint64(0)
    for run_index in range(len(runs)):
        y, x, length = runs[run_index, 0], np.uint64(runs[run_index, 1]), np.uint64(runs[run_index, 2])
        line, start = np.uint64(y if len(gain) > 1 else 0), np.uint64(runs[run_index, 4])
        for k in range(length):
            count = np.float32(counts[start + k])
            value = (count - offset[line, x + k]) * gain[line, x + k]
            out[value_offset + k] = value if (count < ceiling) & (count != ignore_value) else np.float32(np.nan)
        value_offset += length


@njit(cache=True, nogil=True)
def _add_to_plane(values: np.ndarray, weight: np.float32, runs: np.ndarray, plane: np.ndarray) -> None:
    value_offset = np.uint64(0)
    for run_index in range(len(runs)):
        length, plane_offset = np.uint64(runs[run_index, 2]), np.uint64(runs[run_index, 3])
        for k in range(length):
            plane[plane_offset + k] += weight * values[value_offset + k]
        value_offset += length


@njit(cache=True, nogil=True)
def _mark_saturated_pixels(
    counts: np.ndarray,
    ceiling: np.float32,
    ignore_value: np.float32,
    runs: np.ndarray,
    is_saturated: np.ndarray,
    is_plane_band: bool,
) -> None:
    for run_index in range(len(runs)):
        plane_offset, start = np.uint64(runs[run_index, 3]), np.uint64(runs[run_index, 4])
        for k in range(np.uint64(runs[run_index, 2])):
            if counts[start + k] >= ceiling and np.float32(counts[start + k]) != ignore_value:
                is_saturated[0, plane_offset + k] = True
                is_saturated[1, plane_offset + k] |= is_plane_band


@njit(cache=True, nogil=True)
def _has_invalid_value(values: np.ndarray) -> bool:
    has_invalid = False
    for i in range(len(values)):
        has_invalid |= not abs(values[i]) < np.float32(np.inf)
    return has_invalid


@njit(cache=True, nogil=True)
def _sum_rows(values: np.ndarray, selection_mask: np.ndarray) -> np.ndarray:
    total = np.zeros(values.shape[1])
    for row in np.flatnonzero(selection_mask):
        for band in range(len(total)):
            total[band] += values[row, band]
    return total


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc"})
def _compute_pair_means(sums: np.ndarray, invalid_counts: np.ndarray, area: np.ndarray, is_merged: np.ndarray) -> tuple:
    means, invalid_fractions = np.empty(sums.shape[1], np.float32), np.empty(len(is_merged), np.float32)
    for i in range(len(is_merged)):
        second_weight, total_invalid_count = np.float32(is_merged[i]), np.float32(0)
        pair_area = np.float32(area[2 * i] + is_merged[i] * area[2 * i + 1])
        for band in range(sums.shape[1]):
            invalid_count = invalid_counts[2 * i, band] + second_weight * invalid_counts[2 * i + 1, band]
            means[band] = (sums[2 * i, band] + second_weight * sums[2 * i + 1, band]) / (pair_area - invalid_count)
            total_invalid_count += invalid_count
        sums[i], invalid_fractions[i] = means, total_invalid_count / (pair_area * sums.shape[1])
    return sums[: len(is_merged)], invalid_fractions
