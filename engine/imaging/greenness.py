"""Fit the greenness levels of the plant and of its background to one image."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from .filters import (
    apply_box_filter,
    apply_gaussian_filter,
    apply_guided_filter,
    compute_distances,
    dilate_mask,
    erode_mask,
    repeat_cells,
)
from .opponent_colors import GREENNESS, LIGHTNESS, YELLOWNESS

# The limits of green tissue, in the units of `opponent_colors`.
_CLEAR_GREENNESS = 12
_MIN_LOCAL_CONTRAST = 6
_CANOPY_THRESHOLD = 8
_MIN_SIGMA = 0.6  # In pixels. Demosaicing makes the color of single pixels unreliable.


@dataclass(frozen=True)
class ColorFeatures:
    """The per-pixel features (y, x) of a color image."""

    colors: np.ndarray  # (3, y, x): the denoised opponent colors.
    greenness: np.ndarray  # Greenness with the edges of lightness, which cameras resolve better than color.
    roughness: np.ndarray  # The local contrast of lightness relative to its level.
    noise: float  # The standard deviation of the greenness of single pixels.


@dataclass(frozen=True)
class GreennessLevels:
    """The typical greenness of the `plant`, the `threshold` of its outline, and the pixels that are surely green."""

    plant: float
    threshold: float
    seed_mask: np.ndarray

    def compute_scores(self, greenness: np.ndarray) -> np.ndarray:
        """Return scores that are 0 at the threshold, and 1 halfway from there to the plant's level."""
        return (greenness - np.float32(self.threshold)) * np.float32(2 / max(self.plant - self.threshold, 1))


def compute_color_features(planes: np.ndarray) -> ColorFeatures:
    """Return the features of the opponent colors `planes` (3, y, x), smoothed as much as their noise requires."""
    greenness = planes[GREENNESS]
    smoothed_greenness = apply_gaussian_filter(greenness, _MIN_SIGMA)
    noise = 1.5 * float(np.median(abs(smoothed_greenness[::5, ::5] - apply_box_filter(greenness, 3)[::5, ::5])))
    sigma = float(np.clip(0.25 * noise**1.5, _MIN_SIGMA, 2.5))
    if sigma > _MIN_SIGMA:
        smoothed_greenness = apply_gaussian_filter(greenness, sigma)
    lightness = apply_gaussian_filter(planes[LIGHTNESS], 0.5)
    mean_lightness = apply_box_filter(lightness, 2)
    return ColorFeatures(
        np.stack([lightness, smoothed_greenness, apply_gaussian_filter(planes[YELLOWNESS], sigma)]),
        apply_guided_filter(smoothed_greenness, lightness, 2, 1.5),
        apply_box_filter(abs(lightness - mean_lightness), 2) / (abs(mean_lightness) + np.float32(10)),
        noise,
    )


def fit_greenness_levels(features: ColorFeatures, is_allowed: np.ndarray) -> GreennessLevels | None:
    """Return the levels of the image, or None if none of the pixels `is_allowed` (y, x) is green.

    The threshold lies halfway between the plant and the background next to it, so it rises above moss and olive soil,
    and falls for pale leaves.
    """
    greenness = apply_box_filter(features.greenness, 1)
    is_green = _find_green_pixels(greenness, features.colors[LIGHTNESS]) & is_allowed
    pixel_indices = np.flatnonzero(is_green)
    if len(pixel_indices) < 4:
        return None
    pixel_indices = pixel_indices[:: len(pixel_indices) // 5000 + 1]
    (height, width), values = greenness.shape, greenness.ravel()[pixel_indices]
    y, x = np.divmod(pixel_indices, width)
    weights = np.minimum(y + 1, height - y) * np.minimum(x + 1, width - x)  # Cameras are aimed at the plant.
    # A tint has a large greenness on a light wall.
    weights = weights / np.maximum(features.colors[LIGHTNESS].ravel()[pixel_indices] / 65, 1) ** 8
    # Of several green populations, the plant is the greener and smoother one.
    smoothness = 1 / (features.roughness.ravel()[pixel_indices] + 0.01)
    plant_level = _compute_weighted_median(values, weights * values**4 * smoothness)
    threshold, background_level = 0.6 * plant_level, 0.0
    for _ in range(3):
        mask = greenness > threshold
        inner_mask = dilate_mask(mask & is_green, 2)
        background_values = features.greenness[dilate_mask(inner_mask, 3) & ~inner_mask & ~mask]
        background_values = background_values[:: len(background_values) // 3000 + 1]
        background_level = max(float(np.median(background_values)), -2) if len(background_values) > 20 else 0
        is_plant = values > min(threshold, 0.9 * plant_level)
        plant_level = _compute_weighted_median(values[is_plant], weights[is_plant])
        threshold = background_level + (plant_level - background_level) / 2
    threshold = max(threshold, min(background_level + 1.2 * features.noise, 0.85 * plant_level))
    # In a canopy that leaves the frame, the less green pixels are shaded leaves.
    mask = greenness > threshold
    if sum(side.mean() > 0.1 for side in (mask[0], mask[-1], mask[:, 0], mask[:, -1])) >= 2:
        threshold = min(threshold, _CANOPY_THRESHOLD)
    seed_mask = is_green & (greenness > threshold + 0.2 * (plant_level - threshold))
    return GreennessLevels(plant_level, threshold, seed_mask)


def find_moss(features: ColorFeatures, threshold: float) -> np.ndarray | None:
    """Return the greenish pixels (y, x) that lie apart from the smooth leaves, if they are moss.

    Moss is much rougher than the leaves and has another color. Only the interior of green areas is compared, since
    thin leaves consist of edges and are rough too. `threshold` is the greenness of the plant's outline.
    """
    green_mask = features.greenness > 0.6 * threshold  # Moss at the threshold would be speckles without an interior.
    interior_mask = erode_mask(green_mask, 3)
    roughness = features.roughness[interior_mask]
    if len(roughness) < 400:
        return None
    max_leaf_roughness = 0.4 * np.quantile(roughness[:: len(roughness) // 3000 + 1], 0.9)
    is_leaf_like = (features.roughness < max_leaf_roughness) & (features.greenness > threshold)
    leaf_mask = dilate_mask(erode_mask(interior_mask & is_leaf_like, 4), 4)
    if np.count_nonzero(leaf_mask) < max(400, 0.15 * np.count_nonzero(features.greenness[interior_mask] > threshold)):
        return None
    distances = compute_distances(leaf_mask)
    rough_mask = erode_mask(interior_mask) & (distances > 12)
    if np.count_nonzero(rough_mask) < 0.05 * np.count_nonzero(leaf_mask):
        return None
    leaf, rough = (
        np.median([plane.ravel()[indices] for plane in (features.roughness, *features.colors[1:])], axis=1)
        for indices in (np.flatnonzero(mask)[::3] for mask in (leaf_mask, rough_mask))
    )
    is_yellower = np.arctan2(rough[2], rough[1]) > np.arctan2(leaf[2], leaf[1]) + 0.05
    is_weaker = rough[1] < (1.1 if is_yellower else 0.85) * leaf[1]
    if rough[0] < max(4.5 * leaf[0], 0.025) or not is_weaker:
        return None
    return green_mask & (distances > 4)


def has_leaf_color(features: ColorFeatures, mask: np.ndarray, min_area: int) -> bool:
    """Return whether enough of `mask` (y, x) is a saturated green. Tinted plastic and lens fringes are paler."""
    lightness, greenness, yellowness = (plane[mask] for plane in features.colors)
    is_saturated = (greenness > np.maximum(0.15 * (lightness + 20), 7)) & (yellowness > -0.3 * greenness)
    return int(np.count_nonzero(is_saturated)) >= max(min_area / 2, 0.01 * len(greenness))


def _find_green_pixels(greenness: np.ndarray, lightness: np.ndarray) -> np.ndarray:
    """Return the pixels that are clearly green, or pale green and greener than their surroundings, unlike a wall."""
    surroundings = np.maximum(ndimage.grey_opening(greenness[::4, ::4], size=9), -3)
    min_greenness = repeat_cells(apply_gaussian_filter(surroundings, 2) + _MIN_LOCAL_CONTRAST, 4, greenness.shape)
    return (greenness > min_greenness) | (greenness > np.maximum(0.25 * lightness, _CLEAR_GREENNESS))


def _compute_weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
