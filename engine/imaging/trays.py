"""Assign a tray's plant pixels to its pots. A pot's number depends only on its position in the grid."""

import numpy as np
from scipy import ndimage

from ...schemas.errors import InputError

_MIN_OVERLAP_FRACTION = 0.05  # The fraction of a component's area that must lie in another pot to count as overlap.


def label_grid_cells(
    frame_shape: tuple[int, ...], grid: tuple[int, int], box: tuple[int, int, int, int] | None
) -> np.ndarray:
    """Return each pixel's cell number (y, x), from 1 in row-major order, and 0 outside `box`.

    Args:
        frame_shape: The frame's (height, width).
        grid: The number of (rows, columns) of pots.
        box: The tray's (left, top, right, bottom) in pixels, or None for the whole frame.
    """
    left, top, right, bottom = box or (0, 0, frame_shape[1], frame_shape[0])
    if right > frame_shape[1] or bottom > frame_shape[0]:
        raise InputError(f"tray.box {list(box or ())} is not within the frame of {frame_shape[1]} × {frame_shape[0]}")
    row_indices, column_indices = (
        np.arange(size) * cell_count // size
        for size, cell_count in zip((bottom - top, right - left), grid, strict=True)
    )
    cell_labels = np.zeros(frame_shape, np.uint16)
    cell_labels[top:bottom, left:right] = 1 + row_indices[:, None] * grid[1] + column_indices
    return cell_labels


def assign_pots(mask: np.ndarray, cell_labels: np.ndarray) -> tuple[np.ndarray, set[int]]:
    """Assign each pixel of `mask` (y, x) to one of the pots in `cell_labels` (y, x).

    A connected component is split only if it covers the centers of several pots, and not where a leaf overhangs the
    next pot. It counts as touching if over 5% of it lies in another pot, and it either exceeds the other plant area
    there or covers no center.

    Returns:
        Each plant pixel's pot number (y, x), and the numbers of the pots whose plants touch.
    """
    from skimage.segmentation import watershed

    center_labels, pot_labels, touching_pots = label_cell_centers(cell_labels), np.zeros_like(cell_labels), set()
    occupied_pots, plant_areas = set(np.unique(center_labels[mask]).tolist()), np.bincount(cell_labels[mask])
    component_labels = np.empty(mask.shape, np.int32)
    ndimage.label(mask, np.ones((3, 3)), output=component_labels)
    for label, box in enumerate(ndimage.find_objects(component_labels), 1):
        component_mask = component_labels[box] == label
        root_pots = np.setdiff1d(center_labels[box][component_mask], [0])
        if len(root_pots) > 1:
            markers = np.where(component_mask & np.isin(cell_labels[box], root_pots), cell_labels[box], 0)
            pot_labels[box][component_mask] = watershed(
                np.zeros(component_mask.shape), markers, connectivity=2, mask=component_mask
            )[component_mask]
            touching_pots |= set(root_pots.tolist())
        elif len(
            candidate_pots := root_pots if len(root_pots) else cell_labels[box][component_mask & (cell_labels[box] > 0)]
        ):
            pot_labels[box][component_mask] = assigned_pot = int(np.bincount(candidate_pots).argmax())
            overlap_areas = np.bincount(cell_labels[box][component_mask])
            for other_pot in set(
                np.flatnonzero(overlap_areas > _MIN_OVERLAP_FRACTION * overlap_areas.sum()).tolist()
            ) - {0, assigned_pot}:
                if (
                    not len(root_pots)
                    or other_pot not in occupied_pots
                    or 2 * overlap_areas[other_pot] > plant_areas[other_pot]
                ):
                    touching_pots |= {assigned_pot, other_pot}
    return pot_labels, touching_pots


def label_cell_centers(cell_labels: np.ndarray) -> np.ndarray:
    """Return `cell_labels` (y, x) with 0 outside the central half of each cell, where its plant is rooted."""
    center_labels = np.zeros_like(cell_labels)
    for cell_number, box in enumerate(ndimage.find_objects(cell_labels), 1):
        if box:
            center_box = tuple(
                slice(span.start + (span.stop - span.start) // 4, span.stop - (span.stop - span.start) // 4)
                for span in box
            )
            center_labels[center_box][cell_labels[center_box] == cell_number] = cell_number
    return center_labels
