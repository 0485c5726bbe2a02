"""Decide which dim regions of a fluorescence image are tissue, and which are algae, scattered light or the pot.

Brightness cannot decide that. Tissue has a sharp outline that continues a leaf's, whereas a leaf overlaps algae and
the pot, and scattered light has no outline.
"""

from collections.abc import Sequence

import numpy as np

from .dim_regions import DIM, MAX_RAMP_WIDTH, MIN_REGION_AREA, RAMP, TISSUE, DimRegions, find_ramps, measure_regions

MIN_YIELD = 0.04  # The Fv/Fm below which a region may be an autofluorescent object.
MIN_DETACHED_FRACTION = 0.05  # A detached region with less than this fraction of the plant's area is a speck.
_MAX_DAMAGED_YIELD = 0.38  # Algae and healthy tissue have a higher Fv/Fm.


def find_dim_tissue(
    fo: np.ndarray, fm: np.ndarray, bright_mask: np.ndarray, thresholds: Sequence[float], is_vacant: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Extend `bright_mask` (y, x) by the dim regions that are tissue.

    Args:
        fo: The Fo signal (y, x), as a fraction of the plant's Fm level.
        fm: The Fm signal (y, x), likewise.
        bright_mask: The tissue that its brightness identifies. It must not be empty.
        thresholds: Descending values of `fm`. Regions are tested at each, since their background is not known.
        is_vacant: The pots (y, x) without bright tissue, in which any region with a sharp outline may be a plant.

    Returns:
        The extended mask (y, x), the flat indices of the dim pixels, and the log-odds that each of those is tissue.
    """
    plant_area = int(np.count_nonzero(bright_mask))
    plant_yield = 1 - fo[bright_mask].sum() / fm[bright_mask].sum()
    edge_count = sum(np.count_nonzero(np.diff(bright_mask, axis=axis)) for axis in (0, 1))
    leaf_width = 2 * plant_area / max(edge_count, 1)
    dim_indices = np.flatnonzero((fm > thresholds[-1]) & ~bright_mask)
    dim_signals, is_ramp = fm.ravel()[dim_indices], find_ramps(fo, fm, dim_indices)
    classes, log_odds = bright_mask * np.uint8(TISSUE), np.full(fm.size, -np.inf, np.float32)
    flat_classes = classes.ravel()
    for threshold in thresholds:
        is_candidate = (dim_signals > threshold) & (flat_classes[dim_indices] != TISSUE)
        flat_classes[dim_indices[is_candidate]] = np.where(is_ramp[is_candidate], RAMP, DIM)
        regions, indices, offsets = measure_regions(fo, fm, classes, dim_indices[is_candidate & ~is_ramp])
        region_log_odds = _score_regions(
            regions, plant_yield, plant_area, leaf_width, is_vacant.ravel()[indices[offsets]]
        )
        log_odds[indices] = np.maximum(log_odds[indices], np.repeat(region_log_odds, regions.area))
        flat_classes[indices[np.repeat(regions.area < MIN_REGION_AREA, regions.area)]] = RAMP
        _add_tissue(classes, fm, indices[log_odds[indices] > 0])
    return classes == TISSUE, dim_indices, log_odds[dim_indices]


def _add_tissue(classes: np.ndarray, fm: np.ndarray, pixel_indices: np.ndarray) -> None:
    """Set the flat `pixel_indices` of `classes` (y, x) to TISSUE, with their edges and the ramps up to other tissue."""
    flat_classes, flat_fm, width = classes.ravel(), fm.ravel(), classes.shape[1]
    flat_classes[pixel_indices] = TISSUE
    for step in range(MAX_RAMP_WIDTH):
        neighbors = (pixel_indices[:, None] + np.array([-width, -1, 1, width])).clip(0, classes.size - 1)
        is_added = (flat_classes[neighbors] == RAMP) & (np.abs(neighbors % width - pixel_indices[:, None] % width) < 2)
        if step >= 2:
            is_added &= flat_fm[neighbors] > flat_fm[pixel_indices, None]
        flat_classes[pixel_indices := np.unique(neighbors[is_added])] = TISSUE


def _score_regions(
    regions: DimRegions, plant_yield: float, plant_area: int, leaf_width: float, is_vacant: np.ndarray
) -> np.ndarray:
    """Return each region's log-odds of being tissue: the sum of the evidence of its shape, Fv/Fm and outline."""
    contact, outline = regions.contact_length, regions.outline_length
    is_enclosed = (outline < 0.05 * contact) & (regions.area < plant_area)
    log_odds = _score_shape(regions, is_enclosed, plant_area, leaf_width)
    log_odds += _score_yield(regions, is_enclosed, plant_yield)
    log_odds[is_vacant & (outline > contact) & (regions.fv_fm > 2 * MIN_YIELD)] = 2
    log_odds += np.interp(regions.brightness, (0.03, 0.08), (-1.5, 0))
    # A region with the Fv/Fm of algae needs a sharper outline, since their speckles have some contrast.
    min_contrast = np.where(regions.fv_fm < _MAX_DAMAGED_YIELD, 1.7, 2.2)
    log_odds += np.where(is_enclosed, 0, np.minimum(15 * np.log(regions.contrast / min_contrast), 0))
    return np.where(regions.area >= MIN_REGION_AREA, log_odds, -np.inf)


def _score_shape(regions: DimRegions, is_enclosed: np.ndarray, plant_area: int, leaf_width: float) -> np.ndarray:
    """Return the log-odds that each region's shape and connection contribute."""
    area, contact, outline = regions.area, regions.contact_length, regions.outline_length
    is_detached = contact == 0
    # A damaged tip continues the outline of its leaf. Where a leaf overlaps something else, the outline has a corner.
    continuation = np.nan_to_num(np.interp(regions.junction_opening, (0.4, 0.53), (-1, 3)))
    is_rim = (outline > 0.85 * contact) & (area < leaf_width * contact) & (contact > 8 * leaf_width)
    is_rim &= regions.contrast > 2  # Noise lengthens an outline that has little contrast.
    is_appendage = (outline > 2 * contact) & (regions.fv_fm > 1.5 * MIN_YIELD)
    is_leaf = is_appendage & (regions.aspect_ratio > 2) & (regions.ellipse_fill > 0.85)
    is_leaf_cluster = is_appendage & (2 * area < 1.25 * leaf_width * (outline + contact))
    # A pot or a film of algae fills the gaps between the leaves, or is a solid shape far larger than the plant.
    is_substrate = (outline < 0.7 * contact) | ((area > 6 * plant_area) & (regions.ellipse_fill > 0.8))
    shape = np.select(
        [is_enclosed, is_detached, is_leaf, is_leaf_cluster, is_substrate, is_rim],
        [
            0,
            np.where(area > MIN_DETACHED_FRACTION * plant_area, -0.5, -4),
            2.25,
            1.5,
            -2.5,
            np.where(regions.junction_opening < 0.36, 1.25, 3),
        ],
        continuation,
    )
    return np.where((continuation > 0) & ~is_detached, np.maximum(shape, continuation), shape)


def _score_yield(regions: DimRegions, is_enclosed: np.ndarray, plant_yield: float) -> np.ndarray:
    """Return the log-odds that each region's Fv/Fm contributes."""
    # A hole with the plant's Fv/Fm is a gap that scatters its light. An outlined region with it is a shaded leaf.
    yield_difference = np.abs(regions.fv_fm - plant_yield)
    return np.select(
        [regions.fv_fm < _MAX_DAMAGED_YIELD, is_enclosed, yield_difference < 0.04],
        [
            np.where(is_enclosed, 2, np.interp(regions.fv_fm, (MIN_YIELD / 2, 2 * MIN_YIELD), (-1.75, 2))),
            np.interp(yield_difference, (0.05, 0.15), (-2, 1.5)),
            1.25,
        ],
        -1.75,
    )
