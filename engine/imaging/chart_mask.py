"""The pixels that color charts cover, without the leaves in front of them."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from .color_chart import (
    CHART_COLORS,
    COLUMN_COUNT,
    ROW_COUNT,
    ColorChart,
    project_points,
    sample_image,
)

_MARGIN = 1.0  # The chart's extent beyond the center of its outer chips, as a fraction of the pitch.
_LAST_CHIP = np.array([COLUMN_COUNT - 1, ROW_COUNT - 1])
_SAMPLES_PER_PITCH = 24
_EDGE_WIDTH = 0.08  # Within this fraction of the pitch from a chip's edge, a pixel may be mixed.
_MIN_COLOR_DISTANCE = 14


def compute_chart_mask(rgb: np.ndarray, charts: Sequence[ColorChart]) -> np.ndarray | None:
    """Return the pixels (y, x) of `rgb` (3, y, x) that show one of `charts`, or None if there is no chart."""
    if not charts:
        return None
    mask = np.zeros(rgb.shape[1:], bool)
    for chart in charts:
        limits = np.array([[-_MARGIN] * 2, _LAST_CHIP + _MARGIN])
        corners = project_points(chart.homography, np.array([(x, y) for x in limits[:, 0] for y in limits[:, 1]]))
        (left, top), (right, bottom) = np.clip(
            [corners.min(axis=0), corners.max(axis=0) + 1], 0, mask.shape[::-1]
        ).astype(int)
        pitch = np.sqrt((right - left) * (bottom - top) / np.prod(limits[1] - limits[0]))
        step = max(int(pitch / _SAMPLES_PER_PITCH), 1)
        points = np.stack(np.meshgrid(np.arange(left, right, step), np.arange(top, bottom, step)), axis=-1) + step // 2
        coarse_mask = _classify_points(rgb, chart, points, pitch / step)
        mask[top:bottom, left:right] |= coarse_mask.repeat(step, 0).repeat(step, 1)[: bottom - top, : right - left]
    return mask


def _classify_points(rgb: np.ndarray, chart: ColorChart, points: np.ndarray, pitch: float) -> np.ndarray:
    """Return whether each of `points` (y, x, 2) shows `chart`, whose chips are `pitch` points apart.

    An object in front of the chart differs from the colors that it hides, and extends beyond the chart's outline.
    """
    positions = project_points(np.linalg.inv(chart.homography), points)
    is_inside = abs(positions - _LAST_CHIP / 2) <= _LAST_CHIP / 2 + _MARGIN
    is_inside = is_inside[..., 0] & is_inside[..., 1]
    cells = np.clip(np.rint(positions), 0, _LAST_CHIP).astype(int)
    chip_indices = cells[..., 1] * COLUMN_COUNT + cells[..., 0]
    edge_distances = abs(positions - cells).max(axis=-1) - chart.chip_size / 2
    colors = sample_image(rgb, np.minimum(points, np.array(rgb.shape[:0:-1]) - 1))

    is_visible, frame_color = chart.is_visible, chart.frame_color
    design = np.c_[CHART_COLORS, np.ones(len(CHART_COLORS))]
    chip_colors = np.clip(design @ np.linalg.lstsq(design[is_visible], chart.colors[is_visible])[0], 0, 255)
    prediction_error = np.nanmedian(np.linalg.norm(chip_colors - chart.colors, axis=1))
    chip_colors[is_visible] = chart.colors[is_visible]

    # The expected color is the chip's, the frame's or, near an edge, the nearest mixture of both.
    contrasts, differences = (chip_colors - frame_color)[chip_indices], colors - frame_color
    coverage = np.clip((differences * contrasts).sum(axis=-1) / ((contrasts**2).sum(axis=-1) + 1e-6), 0, 1)
    coverage = np.where(abs(edge_distances) > _EDGE_WIDTH, edge_distances < 0, coverage)
    errors = np.linalg.norm(differences - coverage[..., None] * contrasts, axis=-1)
    is_hidden = np.logical_not(is_visible[chip_indices])
    tolerance = max(_MIN_COLOR_DISTANCE, 3 * np.median(errors[is_inside & ~is_hidden]))
    is_foreign = errors > tolerance + prediction_error * (is_hidden & (edge_distances < 0))
    # An object can resemble a mixture, so the edges of a hidden chip follow the pixels on both sides.
    is_hidden_edge = is_hidden & (abs(edge_distances) <= _EDGE_WIDTH)
    if is_hidden_edge.any():
        size = 2 * int(pitch * _EDGE_WIDTH) + 5
        is_foreign |= np.logical_and(is_hidden_edge, ndimage.grey_closing(is_foreign, size))

    # The opening disconnects the halos around chips, so that a chip with glare is not taken for an object.
    is_foreign = np.pad(is_foreign | ~is_inside, 2, constant_values=True)
    labels = np.empty(is_foreign.shape, np.int32)
    ndimage.label(ndimage.binary_opening(is_foreign, np.ones((2, 2))), output=labels)
    return is_inside & (labels != labels[0, 0])[2:-2, 2:-2]
