"""Find and measure the connected regions of a fluorescence image that are dimmer than its known tissue."""

from typing import NamedTuple

import numpy as np
from numba import njit

# The classes of pixels. A ramp pixel is a mixture of a brighter and a darker neighbor.
BACKGROUND, TISSUE, DIM, RAMP, _VISITED = range(5)
_RAMP_RATIO = 1.4
MAX_RAMP_WIDTH = 8
MIN_REGION_AREA = 4  # The boundaries of smaller regions are not measured.
_MAX_CONTRAST = 3.0
_MIN_SAMPLE_LENGTH = 400
_JUNCTION_RADIUS = 6
_DIRECTIONS = ((0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1))


class DimRegions(NamedTuple):
    """The properties of dim regions. Each is an array with one element per region."""

    area: np.ndarray
    brightness: np.ndarray  # The mean Fm.
    fv_fm: np.ndarray
    aspect_ratio: np.ndarray  # Of its covariance ellipse.
    ellipse_fill: np.ndarray  # Its area divided by that of the ellipse: 1 if solid, and low if branched.
    contact_length: np.ndarray  # The length of its boundary with known tissue, in pixel sides.
    outline_length: np.ndarray  # The length of its boundary with the background.
    contrast: np.ndarray  # The geometric mean along that outline of the ratio of Fm inside to Fm outside.
    # The lowest fraction of background around a point where that outline meets the tissue's, or NaN if it does not.
    junction_opening: np.ndarray


@njit(cache=True, nogil=True)
def find_ramps(fo: np.ndarray, fm: np.ndarray, pixel_indices: np.ndarray) -> np.ndarray:
    """Return whether each of the flat `pixel_indices` lies between a much brighter and a much darker neighbor."""
    is_ramp, (line_count, width) = np.zeros(len(pixel_indices), np.bool_), fm.shape
    for index in range(len(pixel_indices)):
        y, x = divmod(pixel_indices[index], width)
        if 0 < y < line_count - 1 and 0 < x < width - 1:
            for dy, dx in _DIRECTIONS:
                is_ramp[index] |= (
                    (fm[y + dy, x + dx] > _RAMP_RATIO * fm[y, x])
                    & (fo[y + dy, x + dx] > _RAMP_RATIO * fo[y, x])
                    & (_RAMP_RATIO * fm[y - dy, x - dx] < fm[y, x])
                )
    return is_ramp


def measure_regions(
    fo: np.ndarray, fm: np.ndarray, classes: np.ndarray, pixel_indices: np.ndarray
) -> tuple[DimRegions, np.ndarray, np.ndarray]:
    """Measure the 8-connected regions of the class DIM.

    Args:
        fo: The Fo signal (y, x).
        fm: The Fm signal (y, x).
        classes: The class of each pixel (y, x). Its DIM pixels are overwritten.
        pixel_indices: The flat indices of all DIM pixels.

    Returns:
        The regions, their pixels' flat indices ordered by region, and the offset of each region in those indices.
    """
    ordered_indices, offsets = _group_pixels(classes, pixel_indices)
    area = np.diff(offsets, append=len(ordered_indices))
    y, x = np.divmod(ordered_indices, fm.shape[1])
    mean_fo, mean_fm, mean_y, mean_x, mean_yy, mean_xx, mean_xy = (
        np.add.reduceat(values, offsets, dtype=float) / area
        for values in (fo.ravel()[ordered_indices], fm.ravel()[ordered_indices], y, x, y * y, x * x, x * y)
    )
    y_variance, x_variance = mean_yy - mean_y**2 + 1 / 12, mean_xx - mean_x**2 + 1 / 12
    axis_product = np.sqrt(y_variance * x_variance - (mean_xy - mean_x * mean_y) ** 2)
    aspect_ratio = np.exp(np.arccosh(np.maximum((y_variance + x_variance) / (2 * axis_product), 1)))
    contact, outline, log_contrast_sum, opening = _measure_boundaries(fm, classes, ordered_indices, offsets, area)
    regions = DimRegions(
        area,
        mean_fm,
        1 - mean_fo / mean_fm,
        aspect_ratio,
        area / (4 * np.pi * axis_product),
        contact,
        outline,
        np.exp(log_contrast_sum / np.maximum(outline, 1)),
        np.where(opening <= 1, opening, np.nan),
    )
    return regions, ordered_indices, offsets


@njit(cache=True, nogil=True)
def _group_pixels(classes: np.ndarray, pixel_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Flood-fill each region, which costs far less than labeling the whole frame."""
    queue, offsets, (line_count, width) = np.empty_like(pixel_indices), np.empty_like(pixel_indices), classes.shape
    head = tail = region_count = 0
    for start_index in pixel_indices:
        if classes[start_index // width, start_index % width] != DIM:
            continue
        classes[start_index // width, start_index % width] = _VISITED
        offsets[region_count], queue[tail] = tail, start_index
        region_count, tail = region_count + 1, tail + 1
        while head < tail:
            center_y, center_x = divmod(queue[head], width)
            head += 1
            for y in range(max(center_y - 1, 0), min(center_y + 2, line_count)):
                for x in range(max(center_x - 1, 0), min(center_x + 2, width)):
                    if classes[y, x] == DIM:
                        classes[y, x], queue[tail] = _VISITED, y * width + x
                        tail += 1
    return queue, offsets[:region_count]


@njit(cache=True, nogil=True)
def _measure_boundaries(
    fm: np.ndarray, classes: np.ndarray, ordered_indices: np.ndarray, offsets: np.ndarray, areas: np.ndarray
) -> np.ndarray:
    """Return (4, region): the contact and outline lengths, the summed log contrast, and the least opening."""
    results, (line_count, width) = np.zeros((4, len(offsets))), classes.shape
    results[3] = np.inf
    for region in np.flatnonzero(areas >= MIN_REGION_AREA):
        for index in ordered_indices[offsets[region] : offsets[region] + areas[region]]:
            if results[1, region] > _MIN_SAMPLE_LENGTH and results[2, region] < 0.1 * results[1, region]:
                break  # The threshold has cut through the noise of a uniform background, whose outline is very long.
            y, x = divmod(index, width)
            for dy, dx in _DIRECTIONS[:4]:
                neighbor_class, outer_y, outer_x = _cross_ramp(classes, y, x, dy, dx)
                if abs(outer_y - y + outer_x - x) > 1 and _ascends_to_tissue(fm, classes, y, x, dy, dx):
                    neighbor_class = TISSUE
                results[0, region] += neighbor_class == TISSUE
                if neighbor_class != BACKGROUND:
                    continue
                inner_y, inner_x = min(max(y - 2 * dy, 0), line_count - 1), min(max(x - 2 * dx, 0), width - 1)
                inner_signal = fm[inner_y, inner_x] if classes[inner_y, inner_x] == _VISITED else fm[y, x]
                outer_signal = inner_signal / _MAX_CONTRAST  # A maximum, since a speckled film has dark pixels too.
                for step in range(1, 4):
                    far_y, far_x = outer_y + step * dy, outer_x + step * dx
                    if not (0 <= far_y < line_count and 0 <= far_x < width) or classes[far_y, far_x] == TISSUE:
                        break
                    outer_signal = max(outer_signal, fm[far_y, far_x])
                results[1, region] += 1
                results[2, region] += np.log(inner_signal / outer_signal)
                results[3, region] = min(results[3, region], _measure_opening(classes, outer_y, outer_x))
    return results


@njit(cache=True, nogil=True, inline="always")
def _cross_ramp(classes: np.ndarray, y: int, x: int, dy: int, dx: int) -> tuple[int | np.int64, int, int]:
    """Return the class and position of the first pixel from (y, x) along (dy, dx) that is not a ramp, or RAMP."""
    neighbor_class, next_y, next_x, step_count = RAMP, y + dy, x + dx, 0
    while step_count <= MAX_RAMP_WIDTH and 0 <= next_y < classes.shape[0] and 0 <= next_x < classes.shape[1]:
        neighbor_class = np.int64(classes[next_y, next_x])
        if neighbor_class != RAMP:
            break
        next_y, next_x, step_count = next_y + dy, next_x + dx, step_count + 1
    return neighbor_class, next_y, next_x


@njit(cache=True, nogil=True)
def _ascends_to_tissue(fm: np.ndarray, classes: np.ndarray, y: int, x: int, dy: int, dx: int) -> bool:
    """Return whether the steepest ascent from (y, x) through its neighbor reaches tissue, as on a thin, curved leaf."""
    (line_count, width), signal, next_y, next_x = fm.shape, fm[y, x], y + dy, x + dx
    for _ in range(MAX_RAMP_WIDTH):
        if fm[next_y, next_x] <= signal or classes[next_y, next_x] == TISSUE:
            break
        signal, center_y, center_x = fm[next_y, next_x], next_y, next_x
        for neighbor_y in range(max(center_y - 1, 0), min(center_y + 2, line_count)):
            for neighbor_x in range(max(center_x - 1, 0), min(center_x + 2, width)):
                if fm[neighbor_y, neighbor_x] > fm[next_y, next_x]:
                    next_y, next_x = neighbor_y, neighbor_x
    return classes[next_y, next_x] == TISSUE


@njit(cache=True, nogil=True, inline="always")
def _measure_opening(classes: np.ndarray, y: int, x: int) -> float:
    """Return the fraction of background around the pixel (y, x), or infinity if it does not border tissue."""
    (line_count, width), has_tissue = classes.shape, False
    for dy, dx in _DIRECTIONS:
        has_tissue |= _cross_ramp(classes, y, x, dy, dx)[0] == TISSUE
    if not has_tissue:
        return np.inf
    pixel_count = background_count = 0
    for disk_y in range(max(y - _JUNCTION_RADIUS, 0), min(y + _JUNCTION_RADIUS + 1, line_count)):
        for disk_x in range(max(x - _JUNCTION_RADIUS, 0), min(x + _JUNCTION_RADIUS + 1, width)):
            if (disk_y - y) ** 2 + (disk_x - x) ** 2 <= _JUNCTION_RADIUS**2:
                pixel_count += 1
                background_count += classes[disk_y, disk_x] == BACKGROUND
    return background_count / pixel_count
