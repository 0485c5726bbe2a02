"""Score each pixel of a color image by models that are fitted to that image: the data term of the graph cut.

Greenness gives a first mask. The colors inside and around that mask give a second, independent estimate, and where
the two disagree, the result is in doubt.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from .color_model import compute_color_bins, compute_color_log_odds
from .filters import apply_box_filter, apply_gaussian_filter, compute_distances
from .greenness import ColorFeatures, GreennessLevels, find_moss
from .mask_operations import select_seeded_components
from .opponent_colors import LIGHTNESS, YELLOWNESS

_float32 = np.float32

_COLOR_MODEL_WEIGHT = _float32(0.4)
_MAX_LOG_ODDS = 3


@dataclass(frozen=True)
class ColorScores:
    """The per-pixel results (y, x) of the models."""

    plant_score: np.ndarray  # Positive for plant, and about ±1 where that is certain.
    probability: np.ndarray  # The plant probability, from 0 to 1.
    seed_mask: np.ndarray  # The pixels that are certainly green tissue.


def compute_color_scores(features: ColorFeatures, levels: GreennessLevels, use_texture: bool) -> ColorScores | None:
    """Return the scores of an image, or None if it has no seeded green object. `use_texture` rejects moss."""
    seed_mask = levels.seed_mask
    mask = select_seeded_components(features.greenness > levels.threshold, seed_mask, 8, 1)
    if not mask.any():
        return None
    if (moss_mask := find_moss(features, levels.threshold) if use_texture else None) is not None:
        mask, seed_mask = mask & ~moss_mask, seed_mask & ~moss_mask
    distances = compute_distances(mask)
    plant_indices, nearby_indices = np.flatnonzero(mask), np.flatnonzero((distances > 1) & (distances <= 6))
    greenness, ridge_weight = features.greenness, 0.0
    if len(nearby_indices) > 100:
        planes = greenness, features.colors[YELLOWNESS], features.colors[LIGHTNESS]
        plant, background = (
            np.array([plane.ravel()[indices[:: len(indices) // 4000 + 1]] for plane in planes], float)
            for indices in (plant_indices, nearby_indices)
        )
        greenness = _adapt_greenness(planes, plant, background, 0.6 * (levels.plant - levels.threshold))
        # In front of a light backdrop, light ridges are the gaps between leaves.
        ridge_weight = float(1.5 * np.clip(1 + (plant[2].mean() - background[2].mean()) / 15, 0, 1))
    # Blur spreads a thin leaf's color, and an unsharp mask concentrates it again.
    greenness = 2 * greenness - np.maximum(apply_gaussian_filter(greenness, 3), 0)
    bins = compute_color_bins(features.colors)
    log_odds = compute_color_log_odds(bins.ravel()[plant_indices], bins[(distances > 1) & (distances <= 20)])
    color_score = (np.clip(log_odds, -_MAX_LOG_ODDS, _MAX_LOG_ODDS) / _MAX_LOG_ODDS).take(bins)
    plant_score = np.clip(levels.compute_scores(greenness), -1.5, 1.5) * (1 - _COLOR_MODEL_WEIGHT)
    plant_score += _COLOR_MODEL_WEIGHT * color_score
    if ridge_weight:
        log_lightness = apply_gaussian_filter(np.log(abs(features.colors[LIGHTNESS]) + _float32(8)), 1.5)
        _add_ridges(plant_score, log_lightness, apply_box_filter(mask, 8), _float32(ridge_weight))
    if moss_mask is not None:
        plant_score[moss_mask] = np.minimum(plant_score[moss_mask], color_score[moss_mask] - 0.3)
    # Within this distance of the threshold, a small change of the light would give the other label.
    margin = _float32(2 + 0.3 * (levels.plant - levels.threshold) + 0.5 * features.noise)
    greenness_vote = np.clip((features.greenness - _float32(levels.threshold)) / margin, -1, 1)
    return ColorScores(plant_score, (greenness_vote + color_score + 2) * _float32(0.25), seed_mask)


def _adapt_greenness(
    planes: tuple[np.ndarray, ...], plant: np.ndarray, background: np.ndarray, max_change: float
) -> np.ndarray:
    """Return the greenness `planes[0]`, moved toward Fisher's discriminant of the two samples (plane, pixel).

    The change is limited to `max_change`, so that lightness alone cannot make a gray object green.
    """
    difference, origin = plant.mean(axis=1) - background.mean(axis=1), background.mean(axis=1)
    weights = np.linalg.solve(np.cov(plant) + np.cov(background) + np.eye(len(planes)), difference)
    weights *= difference[0] / max(weights @ difference, 1e-9)
    weights[0] -= 1
    change = np.full(planes[0].shape, -weights @ origin, _float32)
    for weight, plane in zip(weights.astype(_float32), planes, strict=True):
        change += weight * plane
    return planes[0] + np.clip(change, -max_change, max_change, out=change)


@njit(cache=True, nogil=True, fastmath=True)
def _add_ridges(scores: np.ndarray, image: np.ndarray, plant_density: np.ndarray, weight: np.float32) -> None:
    """Raise `scores` in place on the light ridges of `image` near the plant: leaves too thin or pale to look green."""
    height, width = scores.shape
    half, quarter, one, zero = _float32(0.5), _float32(0.25), _float32(1), _float32(0)
    for y in range(1, height - 1):
        above, row, below, score_row, density_row = image[y - 1], image[y], image[y + 1], scores[y], plant_density[y]
        for x in range(width - 2):
            center = row[x + 1] + row[x + 1]
            yy, xx = above[x + 1] + below[x + 1] - center, row[x] + row[x + 2] - center
            xy = quarter * (above[x] + below[x + 2] - above[x + 2] - below[x])
            mean, spread = half * (yy + xx), np.sqrt(quarter * (yy - xx) * (yy - xx) + xy * xy)
            # A ridge curves down across its direction, and not along it as a stone does.
            strength = min(max(_float32(11) * (spread - mean - abs(mean + spread)), zero), one)
            score_row[x + 1] += weight * strength * min(_float32(2.5) * density_row[x + 1], one)
