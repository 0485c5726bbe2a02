"""Place a mask's outline where a pixel is half covered by the plant, at the full resolution of a color image."""

import numpy as np
from numba import njit

from .filters import apply_box_filter, dilate_mask, erode_mask, repeat_cells

_WINDOW_RADIUS = 3
_MIN_VARIANCE = 4


def refine_boundary(
    mask: np.ndarray, scores: np.ndarray, planes: np.ndarray, rgb: np.ndarray, transform: np.ndarray, factor: int
) -> np.ndarray:
    """Return `mask` at the resolution of `rgb`, with the pixels near its outline classified by their color.

    Each cell on the outline gets a linear discriminant between the plant and the background around it.

    Args:
        mask: The mask (y, x) of cells.
        scores: The cells' plant scores (y, x), from −1 to 1, which decide where the colors cannot.
        planes: The cells' opponent colors (3, y, x).
        rgb: The image (3, y, x), with `factor` × `factor` pixels for each cell.
        transform: The matrix (3, 3) from `rgb` to opponent colors.
        factor: The width of a cell in pixels.
    """
    refined_mask = np.array(repeat_cells(mask, factor, rgb.shape[1:]), order="C")
    cells = np.flatnonzero(dilate_mask(mask) & ~erode_mask(mask))
    _classify_pixels(cells, apply_box_filter(mask, 1), mask, scores, planes, rgb, transform, factor, refined_mask)
    return refined_mask


@njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
def _classify_pixels(
    cells: np.ndarray,
    coverage: np.ndarray,
    mask: np.ndarray,
    scores: np.ndarray,
    planes: np.ndarray,
    rgb: np.ndarray,
    transform: np.ndarray,
    factor: int,
    refined_mask: np.ndarray,
) -> None:
    (height, width), radius = mask.shape, _WINDOW_RADIUS
    totals, means, variances = np.empty(2), np.empty((2, 3)), np.empty((2, 3))
    direction, rgb_weights = np.empty(3), np.empty(3, np.float32)
    for cell in cells:
        cell_y, cell_x = divmod(cell, width)
        totals[:], means[:], variances[:] = 1e-12, 0, 0
        for y in range(max(cell_y - radius, 0), min(cell_y + radius + 1, height)):
            for x in range(max(cell_x - radius, 0), min(cell_x + radius + 1, width)):
                label = np.int64(mask[y, x])
                # Cells on the outline are mixed, so those within their class count most.
                weight = (coverage[y, x] if label else 1 - coverage[y, x]) ** 6
                totals[label] += weight
                for plane in range(3):
                    means[label, plane] += weight * planes[plane, y, x]
                    variances[label, plane] += weight * planes[plane, y, x] ** 2
        separation, offset = 0.0, 0.0
        for plane in range(3):
            background, plant = means[0, plane] / totals[0], means[1, plane] / totals[1]
            variance = variances[0, plane] / totals[0] - background**2 + variances[1, plane] / totals[1] - plant**2
            direction[plane] = (plant - background) / (variance + _MIN_VARIANCE)
            separation += direction[plane] * (plant - background)
            offset += direction[plane] * (plant + background) / 2
        # The discriminant is ±1 at the two means. Its weight grows with their squared distance in standard deviations.
        scale = 2 / (separation + 1e-9)
        prior = scores[cell_y, cell_x] * 8 / (separation + 1e-9)
        for channel in range(3):
            rgb_weights[channel] = scale * (
                direction[0] * transform[0, channel]
                + direction[1] * transform[1, channel]
                + direction[2] * transform[2, channel]
            )
        threshold = scale * offset - prior
        for y in range(cell_y * factor, min((cell_y + 1) * factor, rgb.shape[1])):
            for x in range(cell_x * factor, min((cell_x + 1) * factor, rgb.shape[2])):
                value = rgb_weights[0] * rgb[0, y, x] + rgb_weights[1] * rgb[1, y, x] + rgb_weights[2] * rgb[2, y, x]
                refined_mask[y, x] = value > threshold
