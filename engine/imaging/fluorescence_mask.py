"""Segment the plant in a pair of fluorescence frames."""

import numpy as np
from scipy.special import expit

from ...schemas.measuring import SegmentationSettings
from .colours import estimate_noise, sample_pixels
from .dim_tissue import MIN_DETACHED_FRACTION, MIN_YIELD, find_dim_tissue
from .mask_operations import compute_mask, find_occupied_indices, label_components, select_seeded_components
from .segmentation import Segmentation, crop_to_roi, pad_to_frame

_DEFAULT_SETTINGS = SegmentationSettings()
# Fractions of the plant's level. Brighter pixels are tissue; dimmer ones are tested in regions at each threshold.
_BRIGHT_FRACTION = 0.4
_DIM_FRACTIONS = (0.24, 0.17, 0.12, 0.085, 0.06, 0.04, 0.025)
_MIN_FO_FRACTION = 0.06  # Of Fm. Tissue has at least twice as much.
_BRIGHTNESS_SLOPE, _REGION_SLOPE = 15, 1.5  # They convert the distance from each threshold to log-odds.
_MARGIN = 12  # The background around the signal that is analyzed, in pixels.


def segment_fluorescence(
    fo: np.ndarray,
    fm: np.ndarray,
    settings: SegmentationSettings = _DEFAULT_SETTINGS,
    pot_labels: np.ndarray | None = None,
) -> Segmentation:
    """Segment the plant in a pair of fluorescence frames.

    Living tissue has variable fluorescence, and an autofluorescent pot does not. Fo must also exceed the noise, or the
    halo of the saturating pulse would count as tissue with an Fv/Fm near 1.

    Args:
        fo: The dark-subtracted Fo frame (y, x).
        fm: The dark-subtracted Fm frame (y, x).
        settings: The region of interest, minimum area and smoothness.
        pot_labels: For a tray, each pixel's pot number (y, x), from 1.

    Returns:
        The segmentation, whose mask (y, x) is empty for an empty pot.
    """
    signals, noise = _subtract_background(crop_to_roi(np.stack([fo, fm], dtype=np.float32), settings.roi))
    variable_signal = signals[1] - signals[0]
    is_responsive = (
        (variable_signal > 2 * MIN_YIELD * signals[1]) & (variable_signal > 8 * noise[1]) & (signals[0] > 3 * noise[0])
    )
    mask, probability, dim_pots = np.zeros(is_responsive.shape, bool), np.zeros(is_responsive.shape, np.uint8), set()
    if np.count_nonzero(is_responsive) >= settings.min_area / 4:
        level = _estimate_level(signals[0][is_responsive], signals[1][is_responsive], settings.min_area)
        rows, columns = find_occupied_indices(signals[1] > max(_DIM_FRACTIONS[-1] * level, 6 * noise[1]))
        box = tuple(slice(max(indices[0] - _MARGIN, 0), indices[-1] + _MARGIN + 1) for indices in (rows, columns))
        pots = None if pot_labels is None else crop_to_roi(pot_labels[None], settings.roi)[0][box]
        mask[box], probability[box], dim_pots = _segment_signals(
            signals[:, *box], noise, level, is_responsive[box], pots, settings
        )
    mask, probability = (pad_to_frame(image, settings.roi, fm.shape) for image in (mask, probability))
    return Segmentation(mask, dim_pots=frozenset(dim_pots), probability=probability)


def _subtract_background(planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the Fo and Fm `planes` (2, y, x) without their background level and with 0 for NaN, and their noise."""
    noise, background_level = estimate_noise(planes), np.percentile(sample_pixels(planes), 20, axis=1)
    # The darkest pixels are background unless they have variable fluorescence.
    if background_level[1] - background_level[0] < 4 * noise[1] + 0.2 * abs(background_level[1]):
        planes -= (background_level + 0.84 * noise).astype(np.float32)[:, None, None]
    planes[~np.isfinite(planes)] = 0
    return planes, noise


def _estimate_level(fo: np.ndarray, fm: np.ndarray, min_area: int) -> float:
    """Return the Fm of bright tissue, from the `fo` and `fm` (pixel) of the pixels with variable fluorescence."""
    step = len(fm) // 20_000 + 1
    order = np.argsort(fm[::step]) * step
    fo, fm = fo[order], fm[order]
    # The median is weighted by brightness, so that a large, faint area does not dominate.
    index = int(np.searchsorted(np.cumsum(fm, dtype=float), fm.sum(dtype=float) / 2))
    # A film of algae can still outweigh a seedling, which is then much brighter and has a higher Fv/Fm.
    brightest, typical = slice(-max(5 * min_area // step, 1), None), slice(index // 2, index + 1)
    yield_gain = fo[typical].sum() / fm[typical].sum() - fo[brightest].sum() / fm[brightest].sum()
    return float(fm[brightest][0] if yield_gain > 0.1 and fm[brightest][0] > 2 * fm[index] else fm[index])


def _segment_signals(
    signals: np.ndarray,
    noise: np.ndarray,
    level: float,
    is_responsive: np.ndarray,
    pot_labels: np.ndarray | None,
    settings: SegmentationSettings,
) -> tuple[np.ndarray, np.ndarray, set[int]]:
    """Return the mask (y, x), the probability (y, x) and the dim pots of `signals` (2, y, x), whose Fm is `level`."""
    seed_mask = is_responsive & (signals[1] > 0.5 * level)
    levels, is_vacant = np.float32(level), np.zeros(seed_mask.shape, bool)
    if pot_labels is not None:
        seed_pots, pot_levels = pot_labels[seed_mask], np.zeros(pot_labels.max() + 1, np.float32)
        seed_signals = signals[1][seed_mask]
        for pot in np.flatnonzero(np.bincount(seed_pots) >= settings.min_area):
            pot_levels[pot] = np.median(seed_signals[seed_pots == pot])
        is_vacant, levels = (pot_levels == 0)[pot_labels], np.where(pot_levels, pot_levels, levels)[pot_labels]
    has_fo = signals[0] + 2 * noise[0] > _MIN_FO_FRACTION * signals[1]
    fo, fm = signals[0] / levels, signals[1] / levels
    bright_mask = _remove_specks(
        select_seeded_components(has_fo & (fm > _BRIGHT_FRACTION), seed_mask, settings.min_area), fo, fm
    )
    if not bright_mask.any():
        return bright_mask, np.zeros(bright_mask.shape, np.uint8), set()
    thresholds = sorted({max(fraction, float(3 * noise[1] / level)) for fraction in _DIM_FRACTIONS}, reverse=True)
    tissue_mask, dim_indices, dim_log_odds = find_dim_tissue(fo, fm, bright_mask, thresholds, is_vacant)

    # The graph cut smooths the boundary, fills pixels that noise has excluded, and divides the mixed pixels.
    scores = np.where(tissue_mask, np.float32(1), np.clip(2 * fm / _BRIGHT_FRACTION - 2, -0.95, -0.1))
    edge_scale = np.maximum(2 * noise, 0.02 * level)
    cut_mask = compute_mask(scores, np.ascontiguousarray(signals), edge_scale, settings.smoothness) & has_fo
    mask = select_seeded_components(cut_mask, tissue_mask, settings.min_area)

    probability = _compute_probability(fm, mask, dim_indices, dim_log_odds)
    dim_pots = set() if pot_labels is None else set(np.unique(pot_labels[mask & is_vacant]).tolist()) - {0}
    return mask, probability, dim_pots


def _compute_probability(
    fm: np.ndarray, mask: np.ndarray, dim_indices: np.ndarray, dim_log_odds: np.ndarray
) -> np.ndarray:
    """Return the plant probability (y, x) as uint8, from the relative `fm` (y, x) and the decisions on dim pixels."""
    probability, flat_mask = np.zeros(mask.size, np.uint8), mask.ravel()
    mask_log_odds, brightness_log_odds = (
        _BRIGHTNESS_SLOPE * (fm.ravel()[indices] - _BRIGHT_FRACTION) for indices in (flat_mask, dim_indices)
    )
    probability[flat_mask] = np.rint(255 * expit(np.maximum(mask_log_odds, 0.5)))
    log_odds = np.maximum(_REGION_SLOPE * dim_log_odds, brightness_log_odds)
    # The graph cut and the filter of small components take precedence.
    log_odds = np.where(flat_mask[dim_indices], np.maximum(log_odds, 0.5), np.minimum(log_odds, -0.5))
    probability[dim_indices] = np.rint(255 * expit(log_odds))
    return probability.reshape(mask.shape)


def _remove_specks(mask: np.ndarray, fo: np.ndarray, fm: np.ndarray) -> np.ndarray:
    """Return `mask` (y, x) without the small, detached components that are dimmer than the plant or unlike it."""
    pixel_indices, labels = label_components(mask)
    if len(labels):
        areas, fo_sums, fm_sums = (
            np.bincount(labels - 1, weights) for weights in (None, fo.ravel()[pixel_indices], fm.ravel()[pixel_indices])
        )
        is_unlike = (fm_sums < 0.6 * areas) | (np.abs(fo_sums / fm_sums - fo_sums.sum() / fm_sums.sum()) > 0.2)
        mask.ravel()[pixel_indices[(is_unlike & (areas < MIN_DETACHED_FRACTION * areas.max()))[labels - 1]]] = False
    return mask
