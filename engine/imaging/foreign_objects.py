"""Find the green objects that are not the imaged plant, by their position in the frame."""

import numpy as np

from .filters import compute_distances, dilate_mask, erode_mask
from .mask_operations import label_components
from .trays import label_cell_centers

_MAX_EDGE_CENTRALITY = 0.45
_MIN_DOMINANT_FRACTION = 0.85


def find_foreign_objects(mask: np.ndarray, link_mask: np.ndarray, pot_labels: np.ndarray | None = None) -> np.ndarray:
    """Return the pixels of `mask` (y, x) that belong to equipment or to a neighbor, and not to the imaged plants.

    An object that lies along the frame's border is equipment. If one plant stands in the middle of the frame and
    nowhere leaves it, then objects that enter from outside and distant specks are not its leaves either.

    Args:
        mask: The green pixels.
        link_mask: The pixels (y, x) that may be tissue too thin for `mask`, such as a petiole.
        pot_labels: For a tray, each pixel's pot number (y, x), from 1. An object in the middle of a pot is a plant.
    """
    (height, width), foreign_mask = mask.shape, np.zeros(mask.shape, bool)
    if not mask.any():
        return foreign_mask
    thin_link_mask = link_mask & ~dilate_mask(erode_mask(link_mask, 2), 2)
    pixel_indices, labels = label_components(mask | thin_link_mask, max(min(height, width) // 100, 2))
    is_green = mask.ravel()[pixel_indices]
    pixel_indices, labels = pixel_indices[is_green], labels[is_green]
    y, x = np.divmod(pixel_indices, width)
    areas = np.maximum(np.bincount(labels), 1)
    margins = np.minimum(np.minimum(y, height - 1 - y) / height, np.minimum(x, width - 1 - x) / width)
    central_areas = np.bincount(labels, np.minimum(4 * margins, 1))
    border_lengths = np.bincount(labels, margins == 0)
    outline_lengths = np.bincount(labels, dilate_mask(~mask).ravel()[pixel_indices])
    is_at_edge = (np.bincount(labels, margins < 0.01) > 0) & (central_areas < _MAX_EDGE_CENTRALITY * areas)
    is_foreign = is_at_edge & (border_lengths > 0.4 * outline_lengths)
    plant_label = np.argmax(central_areas)
    is_single_plant = (
        central_areas[plant_label] > _MIN_DOMINANT_FRACTION * central_areas[~is_at_edge].sum()
        and central_areas[plant_label] > 0.6 * areas[plant_label]
        and not border_lengths[plant_label]
    )
    if pot_labels is not None:
        is_foreign &= np.bincount(labels, label_cell_centers(pot_labels).ravel()[pixel_indices]) == 0
    elif is_single_plant and len(areas) > 2:
        is_plant = labels == plant_label
        plant_mask = np.zeros(mask.shape, bool)
        plant_mask.ravel()[pixel_indices[is_plant]] = True
        gaps = np.full(len(areas), np.iinfo(np.int16).max, np.int16)
        np.minimum.at(gaps, labels, compute_distances(plant_mask).ravel()[pixel_indices])
        plant_size = max(np.ptp(y[is_plant]), np.ptp(x[is_plant]))
        is_compact = outline_lengths**2 < 80 * areas  # Branched objects are the other plants of a field.
        is_foreign |= (is_at_edge & is_compact) | ((areas < 0.03 * areas[plant_label]) & (gaps > 0.3 * plant_size))
    foreign_mask.ravel()[pixel_indices[is_foreign[labels]]] = True
    return foreign_mask
