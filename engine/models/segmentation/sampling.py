"""Draw randomly transformed crops of the training images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit

from .augmentation import augment_crops, draw_transform
from .features import CELL_SIZE, compute_cell_features, compute_eccentricity, compute_pixel_features
from .novelty import assign_color_bins

BATCH_SIZE = 8
CROP_SIZE = 80
_POSITIONED_SHARE = 0.6
# The shares of crops that are centered on any cell, on a boundary, and on a color that is rare in its class.
_UNIFORM_SHARE, _BOUNDARY_SHARE, _RARE_COLOR_SHARE = 0.25, 0.45, 0.3


@dataclass(frozen=True)
class TrainingImage:
    """An image (band, y, x), its plant `mask` (y, x), and the pixels (y, x) whose label may be learned."""

    planes: np.ndarray
    mask: np.ndarray
    labeled_mask: np.ndarray
    # The default segmenter's plant probability (y, x) as uint8, or None if the network is not to be blended with it.
    default_probability: np.ndarray | None = None


class Batch(NamedTuple):
    """Float32 arrays (crop, channel, y, x)."""

    pixels: np.ndarray
    cells: np.ndarray
    targets: np.ndarray  # The plant fraction of each pixel.
    weights: np.ndarray  # 0 where the label is not to be learned.


def compute_cell_means(mask: np.ndarray) -> np.ndarray:
    """Return the true fraction of each complete cell of `mask` (y, x)."""
    row_count, column_count = (side // CELL_SIZE for side in mask.shape)
    counts = np.zeros((row_count, column_count), np.uint8)
    for y, x in np.ndindex(CELL_SIZE, CELL_SIZE):
        counts += mask[y::CELL_SIZE, x::CELL_SIZE][:row_count, :column_count]
    return counts / np.float32(CELL_SIZE**2)


def draw_centers(image: TrainingImage, cells: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` crop centers (y, x) in `image`, whose cell features are `cells`."""
    labeled_fractions = compute_cell_means(image.labeled_mask)
    indices = np.flatnonzero(labeled_fractions >= labeled_fractions.max() / 2)
    plant_fractions = compute_cell_means(image.mask).ravel()[indices]
    bins = 2 * assign_color_bins(cells.reshape(len(cells), -1)[:, indices]) + (plant_fractions > 0.5)
    _, bin_indices, bin_counts = np.unique(bins, return_inverse=True, return_counts=True)
    rarity, is_boundary = 1 / (bin_counts[bin_indices] + 8), (plant_fractions > 0) & (plant_fractions < 1)
    weights = _UNIFORM_SHARE / len(indices) + _RARE_COLOR_SHARE * rarity / rarity.sum()
    weights += _BOUNDARY_SHARE * is_boundary / max(is_boundary.sum(), 1)
    centers = np.divmod(rng.choice(indices, count, p=weights / weights.sum()), cells.shape[2])
    return np.stack(centers, axis=1) * CELL_SIZE + rng.integers(-10, 14, (count, 2))


def draw_batch(
    images: Sequence[TrainingImage], centers: Sequence[np.ndarray], gain: float, rng: np.random.Generator
) -> Batch:
    """Return one crop of each of `images`, around the corresponding one of `centers`. `gain` scales the images."""
    band_count = len(images[0].planes)
    crops = np.empty((len(images), band_count + 2, CROP_SIZE, CROP_SIZE), np.float32)
    eccentricities = np.full((len(images), 1, CROP_SIZE // CELL_SIZE, CROP_SIZE // CELL_SIZE), -1, np.float32)
    cell_offsets = np.mgrid[0:CROP_SIZE:CELL_SIZE, 0:CROP_SIZE:CELL_SIZE] - CROP_SIZE // 2
    for image, center, crop, eccentricity in zip(images, centers, crops, eccentricities, strict=True):
        transform = draw_transform(rng)
        _resample(image.planes, image.mask, image.labeled_mask, transform, center.astype(np.float64), crop)
        # Some crops keep the eccentricity −1, so that the network uses position only where appearance does not suffice.
        if rng.random() < _POSITIONED_SHARE:
            y, x = np.einsum("ij,jyx->iyx", transform, cell_offsets) + center[:, None, None]
            eccentricity[0] = compute_eccentricity(y, x, image.mask.shape)
    targets, weights = crops[:, -2:-1], crops[:, -1:]
    planes = augment_crops(crops[:, :band_count] * np.float32(gain), targets, rng)
    planes = planes.clip(0, 1 if images[0].planes.dtype == np.uint8 else None)
    pixels = np.stack([compute_pixel_features(crop) for crop in planes])
    cells = np.concatenate([np.stack([compute_cell_features(crop) for crop in pixels]), eccentricities], axis=1)
    return Batch(pixels, cells, targets, weights)


@njit(cache=True, nogil=True, fastmath=True)
def _resample(
    planes: np.ndarray,
    mask: np.ndarray,
    labeled_mask: np.ndarray,
    transform: np.ndarray,
    center: np.ndarray,
    crop: np.ndarray,
) -> None:
    """Write `planes`, `mask` and `labeled_mask`, interpolated and mirrored at the edges, to `crop` (band + 2, y, x)."""
    band_count, height, width = planes.shape
    for row in range(CROP_SIZE):
        for column in range(CROP_SIZE):
            y = abs(center[0] + transform[0, 0] * (row - CROP_SIZE // 2) + transform[0, 1] * (column - CROP_SIZE // 2))
            x = abs(center[1] + transform[1, 0] * (row - CROP_SIZE // 2) + transform[1, 1] * (column - CROP_SIZE // 2))
            y, x = max(min(y, 2 * (height - 1) - y), 0.0), max(min(x, 2 * (width - 1) - x), 0.0)
            top, left = min(int(y), height - 2), min(int(x), width - 2)
            down, right = np.float32(y - top), np.float32(x - left)
            for band in range(band_count):
                crop[band, row, column] = _interpolate_pixel(planes[band], top, left, down, right)
            crop[band_count, row, column] = _interpolate_pixel(mask, top, left, down, right)
            crop[band_count + 1, row, column] = _interpolate_pixel(labeled_mask, top, left, down, right) > 0.99


@njit(inline="always")
def _interpolate_pixel(image: np.ndarray, top: int, left: int, down: np.float32, right: np.float32) -> np.float32:
    upper = np.float32(image[top, left]) + right * (np.float32(image[top, left + 1]) - np.float32(image[top, left]))
    lower = np.float32(image[top + 1, left])
    lower += right * (np.float32(image[top + 1, left + 1]) - lower)
    return upper + down * (lower - upper)
