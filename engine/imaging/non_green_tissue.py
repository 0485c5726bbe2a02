"""Find brown, red and purple tissue and flowers in a color image, by their connection to green tissue."""

import numpy as np
from scipy import ndimage

from .attached_objects import AttachedObject, find_attached_objects, find_stakes
from .dead_tissue import find_dead_plants
from .filters import compute_distances, dilate_mask, erode_mask
from .greenness import ColorFeatures
from .opponent_colors import LIGHTNESS

_HUE_BIN_COUNT = 32
_MIN_AREA = 12
_MIN_CHROMA = 5  # At a lightness of 40.


def find_non_green_tissue(features: ColorFeatures, plant_mask: np.ndarray, is_allowed: np.ndarray) -> np.ndarray:
    """Return the mask (y, x) of the tissue that continues `plant_mask` in another color.

    Args:
        features: The features of the image.
        plant_mask: The green tissue (y, x), which must not be empty.
        is_allowed: The pixels (y, x) that can be plant.
    """
    tissue_mask, distances = np.zeros(plant_mask.shape, bool), compute_distances(plant_mask)
    lightness = features.colors[LIGHTNESS]
    leaf_half_width = float(np.quantile(compute_distances(~plant_mask)[plant_mask][::3], 0.99))
    ring_distance = min(1.5 * leaf_half_width + 4, 40)
    ring_mask = (distances > ring_distance) & (distances <= 2 * ring_distance)
    if np.count_nonzero(ring_mask) < 0.2 * np.count_nonzero(plant_mask):  # No background is visible for comparison.
        return tissue_mask
    leaf_lightness = float(np.median(lightness[plant_mask][::3]))
    pigmented_mask, bins = _find_pigmented_pixels(features.colors, ring_mask)
    pigmented_mask &= is_allowed & (distances > 1) & (lightness > min(0.4 * leaf_lightness, 10))
    max_roughness = max(float(np.median(features.roughness[plant_mask][::3])), 0.02)
    max_reach = 2.5 * np.sqrt(np.count_nonzero(plant_mask))
    for candidate in find_attached_objects(pigmented_mask, plant_mask, _MIN_AREA):
        is_near = distances[candidate.box][candidate.mask].max() < max_reach and not candidate.touches_border
        if is_near and candidate.half_width <= 2 * leaf_half_width + 1:
            interior_roughness = features.roughness[candidate.box][erode_mask(candidate.mask, 3)]
            is_soil = len(interior_roughness) > 10 and np.median(interior_roughness) > max_roughness
            if not is_soil and _is_tissue(candidate):
                tissue_mask[candidate.box] |= candidate.mask
    if tissue_mask.any():
        stake_mask = find_stakes(pigmented_mask, plant_mask)
        tissue_mask &= ~stake_mask
        # Stones and clods next to a leaf are like those elsewhere in the image.
        _remove_common_colors(tissue_mask, pigmented_mask & (distances > 2) & ~stake_mask, bins)
    background_lightness = np.quantile(lightness[ring_mask][::3], [0.3, 0.98])
    is_available, max_half_width = is_allowed & ~plant_mask, int(leaf_half_width) + 1
    white_level = max(1.6 * leaf_lightness, 1.3 * background_lightness[1], 60)
    tissue_mask |= _find_white_flowers((lightness > white_level) & is_available, plant_mask, 2 * max_half_width)
    if background_lightness[0] > leaf_lightness + 20:
        dark_mask = (lightness < (leaf_lightness + background_lightness[0]) / 2) & is_available
        tissue_mask |= _find_dark_stems(dark_mask, plant_mask, max_half_width)
    return tissue_mask | (dilate_mask(tissue_mask) & (distances == 1))


def _find_white_flowers(white_mask: np.ndarray, plant_mask: np.ndarray, max_half_width: int) -> np.ndarray:
    flower_mask = np.zeros(plant_mask.shape, bool)
    if white_mask.any():
        leaf_mask = dilate_mask(erode_mask(plant_mask, 2), 2)  # A white stone can have a thin green fringe.
        for candidate in find_attached_objects(white_mask, leaf_mask, _MIN_AREA):
            if candidate.is_flower() and candidate.half_width <= max_half_width:
                flower_mask[candidate.box] |= candidate.mask
    return flower_mask


def _find_dark_stems(dark_mask: np.ndarray, plant_mask: np.ndarray, max_half_width: int) -> np.ndarray:
    """Return the stems in `dark_mask` (y, x). In front of a light backdrop, a brown stem looks as black as its pot."""
    stem_mask, pot_mask = np.zeros(plant_mask.shape, bool), erode_mask(dark_mask, max_half_width)
    narrow_mask = dilate_mask(erode_mask(dark_mask & ~dilate_mask(pot_mask, max_half_width + 2)))
    for candidate in find_attached_objects(narrow_mask, plant_mask, _MIN_AREA):
        if not candidate.touches_border and candidate.is_stem_base(plant_mask):
            stem_mask[candidate.box] |= dilate_mask(candidate.mask) & dark_mask[candidate.box]
    return stem_mask


def find_non_green_plants(
    colors: np.ndarray, plant_mask: np.ndarray, is_allowed: np.ndarray, pot_labels: np.ndarray | None, min_area: int
) -> tuple[np.ndarray, set[int]]:
    """Return the mask (y, x) of the plants that are wholly brown or purple, and the numbers of their pots.

    `colors` are the opponent colors (3, y, x). The other arguments are those of `find_dead_plants`.
    """
    pigmented_mask = _find_pigmented_pixels(colors, is_allowed)[0] & is_allowed & ~dilate_mask(plant_mask, 2)
    # The opening removes the specks that textured soil has.
    pigmented_mask = dilate_mask(erode_mask(pigmented_mask & (colors[LIGHTNESS] > 10)))
    cell_labels = np.ones(plant_mask.shape, np.uint16) if pot_labels is None else pot_labels
    return find_dead_plants(pigmented_mask, plant_mask, cell_labels, min_area)


def _find_pigmented_pixels(colors: np.ndarray, background_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels with a warm or purple color that is not common in `background_mask`, and all color bins."""
    lightness, greenness, yellowness = colors
    # Color is relative to lightness, so that a shadow has the color of the surface under it.
    scale = np.float32(50) / (abs(lightness) + np.float32(10))
    redness, warmth = -greenness * scale, yellowness * scale
    bins = _quantize_chroma(redness) * _HUE_BIN_COUNT + _quantize_chroma(warmth)
    is_rare = _count_similar_colors(bins[background_mask]) < 0.2 * np.count_nonzero(background_mask)
    return ((warmth > _MIN_CHROMA) | (redness > np.maximum(-warmth, _MIN_CHROMA))) & is_rare[bins], bins


def _is_tissue(candidate: AttachedObject) -> bool:
    if candidate.is_porous():
        return False
    if candidate.contact_fraction > 0.42:  # Soil between the leaves has such a long contact.
        return candidate.is_leaf_margin()
    return (
        candidate.is_attached_at_end()
        or (candidate.contact_count > 1 and candidate.half_width <= 3)
        or candidate.is_leaf_margin()
    )


def _remove_common_colors(tissue_mask: np.ndarray, candidate_mask: np.ndarray, bins: np.ndarray) -> None:
    """Remove from `tissue_mask`, in place, the components whose colors are mostly found in rejected candidates."""
    is_common = _count_similar_colors(bins[candidate_mask & ~tissue_mask]) > _count_similar_colors(bins[tissue_mask])
    labels = np.empty(tissue_mask.shape, np.int32)
    ndimage.label(tissue_mask, np.ones((3, 3)), output=labels)
    pixel_labels = labels[tissue_mask]
    common_areas = np.bincount(pixel_labels, is_common[bins[tissue_mask]])
    tissue_mask[tissue_mask] = (2 * common_areas < np.bincount(pixel_labels))[pixel_labels]


def _quantize_chroma(values: np.ndarray) -> np.ndarray:
    return np.clip(values * np.float32(0.4) + np.float32(10), 0, _HUE_BIN_COUNT - 1).astype(np.int16)


def _count_similar_colors(bins: np.ndarray) -> np.ndarray:
    """Return, for each bin, how many of `bins` are that bin or one next to it."""
    counts = np.bincount(bins, minlength=_HUE_BIN_COUNT**2).reshape(_HUE_BIN_COUNT, _HUE_BIN_COUNT)
    return ndimage.convolve(counts, np.ones((3, 3), int), mode="constant").ravel()
