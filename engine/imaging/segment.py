"""Segment the plant by a graph cut on a false-color image, without user-provided seeds."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from ...schemas.errors import InputError
from ...schemas.measuring import SegmentationSettings
from .attached_objects import find_stakes
from .colours import FalseColorImage, estimate_noise, sample_pixels
from .dead_tissue import find_dead_plants
from .filters import dilate_mask
from .foreign_objects import find_foreign_objects
from .mask_operations import compute_mask, select_seeded_components
from .pixel_scores import PixelScores, compute_plant_scores
from .rgb_mask import segment_rgb
from .segmentation import Segmentation, crop_to_roi, encode_probability, pad_to_frame
from .spectral_objects import find_algae, find_flowers

_DEFAULT_SETTINGS = SegmentationSettings()
_SHAPE_DOUBT = 0.25  # The probability that a decision by shape is wrong.


def segment(
    colours: FalseColorImage, settings: SegmentationSettings = _DEFAULT_SETTINGS, pot_labels: np.ndarray | None = None
) -> Segmentation:
    """Segment the plant in a reflectance image, including yellow and brown tissue.

    An image without infrared is segmented as a color image, by `segment_rgb`.

    Args:
        colours: The false-color image from `read_colours`.
        settings: The region of interest, minimum area, smoothness and use of texture.
        pot_labels: For a tray, each pixel's pot number (y, x), from 1.

    Returns:
        The segmentation, whose mask (y, x) is empty for an empty pot.

    Raises:
        InputError: If the bands cannot separate plant from background, or too few pixels are valid.
    """
    if "red" not in colours:
        raise InputError(
            "the capture's bands cannot separate plant from background: segmentation requires red with green or "
            "near-infrared, or 1100 nm with 1450 nm. Ingest the capture with --masks to provide its mask"
        )
    if "infrared" not in colours:
        return segment_rgb(_encode_visible_colors(colours), settings, pot_labels, _find_invalid_pixels(colours))
    frame_shape = colours.planes.shape[1:]
    color_image = replace(colours, planes=crop_to_roi(colours.planes, settings.roi))
    planes, noise = color_image.planes, estimate_noise(color_image.planes)
    if pot_labels is not None:
        pot_labels = crop_to_roi(pot_labels[None], settings.roi)[0]
    scores, edge_scale = compute_plant_scores(color_image, noise), _compute_edge_scale(planes, noise)
    if settings.texture and "blue" in color_image:
        texture_response = compute_texture_response(planes[color_image.get_display_plane_indices()])
        planes, edge_scale = np.concatenate([planes, texture_response[None]]), np.append(edge_scale, 0.1)
    cut_mask = compute_mask(scores.plant_score, planes, edge_scale, settings.smoothness)
    mask = select_seeded_components(cut_mask, scores.seed_mask, settings.min_area)
    if mask.any():
        brown_mask = cut_mask & ~mask
        mask, changed_mask = _revise_objects(mask, color_image, scores, pot_labels, settings.min_area)
    else:
        brown_scores = compute_plant_scores(color_image, noise, brown_only=True).plant_score
        brown_mask, changed_mask = compute_mask(brown_scores, planes, edge_scale, settings.smoothness), mask
    dead_mask, dead_pots = find_dead_plants(brown_mask, mask, pot_labels, settings.min_area)
    mask = mask | dead_mask
    probability = _compute_probability(mask, scores.plant_score, changed_mask | dead_mask)
    return Segmentation(
        pad_to_frame(mask, settings.roi, frame_shape),
        dead_pots=frozenset(dead_pots),
        probability=pad_to_frame(probability, settings.roi, frame_shape),
    )


def _revise_objects(
    mask: np.ndarray, color_image: FalseColorImage, scores: PixelScores, pot_labels: np.ndarray | None, min_area: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return `mask` with its flowers and without algae, stakes and neighbors, and the pixels that this changed."""
    green_mask = mask & scores.green_mask
    rejected_mask = find_algae(color_image, mask, scores.seed_mask & mask) | find_stakes(mask & ~green_mask, green_mask)
    revised_mask = mask
    if rejected_mask.any():
        revised_mask = select_seeded_components(mask & ~rejected_mask, scores.seed_mask, min_area)
    revised_mask = revised_mask | find_flowers(color_image, revised_mask, green_mask & revised_mask)
    changed_mask = revised_mask ^ mask
    if revised_mask[[0, -1]].any() or revised_mask[:, [0, -1]].any():  # Neighbors enter from outside.
        revised_mask &= ~find_foreign_objects(revised_mask, revised_mask, pot_labels)
    return revised_mask, changed_mask


def _compute_probability(mask: np.ndarray, plant_score: np.ndarray, shape_mask: np.ndarray) -> np.ndarray:
    """Return `Segmentation.probability`. The pixels of `shape_mask` were decided by shape instead of `plant_score`."""
    doubt, indices = np.zeros(mask.size, np.float32), np.flatnonzero(dilate_mask(mask))
    doubt[indices] = abs(0.5 + 0.5 * plant_score.ravel()[indices] - mask.ravel()[indices])
    doubt[shape_mask.ravel()] = _SHAPE_DOUBT
    return encode_probability(mask, doubt.reshape(mask.shape))


def _find_invalid_pixels(color_image: FalseColorImage) -> np.ndarray:
    return ~np.isfinite(color_image.planes).all(axis=0)


def _encode_visible_colors(color_image: FalseColorImage) -> np.ndarray:
    """Return the linear `color_image` as gamma-encoded uint8 (3, y, x). Without blue, red is substituted."""
    names = "red", "green", "blue" if "blue" in color_image else "red"
    planes = crop_to_roi(color_image.planes[[color_image.get_plane_index(name) for name in names]], None)
    white_level = max(float(np.percentile(sample_pixels(planes), 99.9)), 0.4 if color_image.is_calibrated else 1e-9)
    return (255 * np.sqrt(np.clip(np.nan_to_num(planes) / white_level, 0, 1))).astype(np.uint8)


def compute_texture_response(rgb: np.ndarray) -> np.ndarray:
    """Return the texture response (y, x) of Minervini et al. (2014) for `rgb` (3, y, x), near 1 where it is smooth."""
    from skimage.color import rgb2lab
    from skimage.morphology import disk

    rgb = np.nan_to_num(rgb)
    lab = rgb2lab(np.clip(rgb / max(np.percentile(sample_pixels(rgb), 99), 1e-9), 0, 1), channel_axis=0)
    pillbox_response = ndimage.convolve(lab[1], np.divide(disk(3), np.sum(disk(3))))
    difference_of_gaussians = ndimage.gaussian_filter(lab[0], 4) - ndimage.gaussian_filter(lab[0], 1)
    return np.exp(-0.02 * np.abs(pillbox_response + difference_of_gaussians)).astype(np.float32)


def _compute_edge_scale(planes: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return np.maximum(3 * noise, 0.05 * np.abs(np.percentile(sample_pixels(planes), 90, axis=1)).mean() + 1e-12)
