"""Distinguish a plant without green tissue from soil, pots and benches by its shape."""

import numpy as np
from scipy import ndimage

from .mask_operations import compute_ellipse_fill, label_components
from .trays import label_cell_centers


def find_dead_plants(
    brown_mask: np.ndarray, living_mask: np.ndarray, pot_labels: np.ndarray | None, min_area: int
) -> tuple[np.ndarray, set[int]]:
    """Find the dead plants among the pixels of `brown_mask`.

    A dead plant must have five times the living area of its pot, so that a little moss does not hide it.

    Args:
        brown_mask: The brown pixels (y, x) that belong to no living plant.
        living_mask: The pixels (y, x) of living plants.
        pot_labels: Each pixel's pot number (y, x), from 1. With None, the frame is pot 1.
        min_area: The minimum area of a living plant in pixels. A dead plant must have five times this area too.

    Returns:
        The mask (y, x) of the dead plants, and their pot numbers.
    """
    dead_mask, dead_pots = np.zeros(brown_mask.shape, bool), set()
    living_areas = (
        np.bincount(pot_labels[living_mask], minlength=pot_labels.max() + 1)
        if pot_labels is not None
        else [0, np.count_nonzero(living_mask)]
    )
    min_areas = 5 * np.maximum(living_areas, min_area)
    if np.count_nonzero(brown_mask) < min_areas[1:].min():
        return dead_mask, dead_pots
    pixel_indices, component_labels = label_components(brown_mask)
    # If the image has no pot grid and no living plant, the position and outline checks are skipped.
    is_only_object = pot_labels is None and not living_mask.any()
    cell_labels = np.ones(brown_mask.shape, np.uint8) if pot_labels is None else pot_labels
    pixel_pots, component_areas = (
        (cell_labels if is_only_object else label_cell_centers(cell_labels)).ravel()[pixel_indices],
        np.bincount(component_labels),
    )
    for pot_number in np.unique(pixel_pots[pixel_pots > 0]).tolist():
        if (
            component_areas[largest_label := np.bincount(component_labels[pixel_pots == pot_number]).argmax()]
            >= min_areas[pot_number]
        ):
            y, x = np.divmod(component_indices := pixel_indices[component_labels == largest_label], brown_mask.shape[1])
            component_mask = np.zeros((np.ptp(y) + 3, np.ptp(x) + 3), bool)
            component_mask[y - y.min() + 1, x - x.min() + 1] = True
            if _is_branched(component_mask) and (is_only_object or has_leafy_outline(component_mask)):
                dead_mask.ravel()[component_indices] = True
                dead_pots.add(pot_number)
    return dead_mask, dead_pots


def _is_branched(mask: np.ndarray) -> bool:
    """Return whether `mask` (y, x) is neither compact, like soil and pots, nor thin, like specular highlights."""
    is_thick = np.count_nonzero(ndimage.binary_erosion(mask)) >= 0.2 * np.count_nonzero(mask)
    return bool(is_thick) and compute_ellipse_fill(np.asarray(ndimage.binary_fill_holes(mask))) < 0.8


def has_leafy_outline(mask: np.ndarray) -> bool:
    """Return whether `mask` (y, x) has at least three concavities. A stake across a pot's rim gives only two."""
    from skimage.morphology import convex_hull_image

    hull_mask = convex_hull_image(mask)
    concavity_labels = np.empty(mask.shape, np.int32)
    ndimage.label(
        ndimage.binary_opening(hull_mask & ~np.asarray(ndimage.binary_fill_holes(mask))), output=concavity_labels
    )
    return bool(np.count_nonzero(np.bincount(concavity_labels.ravel())[1:] > 0.01 * np.count_nonzero(hull_mask)) >= 3)
