"""The network's input features. Training and inference share this code."""

import numpy as np
from numba import njit

CELL_SIZE = 4  # The side in pixels of a cell, which is the resolution of the coarse network.
_DARK_OFFSET = 0.1  # Limits the noise of the chromaticity in dark pixels.


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def compute_pixel_features(planes: np.ndarray) -> np.ndarray:
    """Return (band + 1, y, x): the chromaticity of each band, then the brightness.

    Args:
        planes: Contiguous float32 values (band, y, x), non-negative and scaled so that a plant is near 0.5.
    """
    band_count, height, width = planes.shape
    features = np.zeros((band_count + 1, height, width), np.float32)
    scale = np.empty(width, np.float32)
    for y in range(height):
        mean = features[band_count, y]
        for band in range(band_count):
            values = planes[band, y]
            for x in range(width):
                mean[x] += values[x] / np.float32(band_count)
        for x in range(width):
            scale[x] = np.float32(6) / (mean[x] + np.float32(_DARK_OFFSET))
        for band in range(band_count):
            values, chromaticity = planes[band, y], features[band, y]
            for x in range(width):
                chromaticity[x] = (values[x] - mean[x]) * scale[x]
        for x in range(width):
            mean[x] = np.float32(8) * mean[x] / (mean[x] + np.float32(0.4)) - np.float32(4)
    return features


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def compute_cell_features(pixel_features: np.ndarray) -> np.ndarray:
    """Return (feature + 2, y / 4, x / 4): each cell's mean features, and its spread of chromaticity and brightness."""
    feature_count, height, width = pixel_features.shape
    features = np.zeros((feature_count + 2, height // CELL_SIZE, width // CELL_SIZE), np.float32)
    sums, squares = np.empty(width, np.float32), np.empty(width, np.float32)
    for row in range(height // CELL_SIZE):
        for feature in range(feature_count):
            sums[:], squares[:] = 0, 0
            for y in range(row * CELL_SIZE, (row + 1) * CELL_SIZE):
                values = pixel_features[feature, y]
                for x in range(width):
                    sums[x] += values[x]
                    squares[x] += values[x] * values[x]
            means, variances = features[feature, row], features[feature_count + (feature == feature_count - 1), row]
            for column in range(width // CELL_SIZE):
                total, square_total = np.float32(0), np.float32(0)
                for offset in range(CELL_SIZE):
                    total += sums[column * CELL_SIZE + offset]
                    square_total += squares[column * CELL_SIZE + offset]
                means[column] = mean = total / np.float32(CELL_SIZE**2)
                variances[column] += max(square_total / np.float32(CELL_SIZE**2) - mean * mean, np.float32(0))
        for feature in range(feature_count, feature_count + 2):
            for column in range(width // CELL_SIZE):
                features[feature, row, column] = np.float32(3) * np.sqrt(features[feature, row, column])
    return features


def compute_image_cells(planes: np.ndarray, gain: float) -> np.ndarray:
    """Return the cell features of `planes` (band, y, x) times `gain`, in strips that fit in the CPU cache."""
    strip_height = 8 * CELL_SIZE
    strips = (
        scale_planes(planes[:, top : top + strip_height], gain) for top in range(0, planes.shape[1], strip_height)
    )
    return np.concatenate([compute_cell_features(compute_pixel_features(strip)) for strip in strips], axis=1)


def scale_planes(planes: np.ndarray, gain: float) -> np.ndarray:
    """Return `planes` times `gain`, as a contiguous float32 array."""
    return np.multiply(planes, np.float32(gain), dtype=np.float32, order="C")


def compute_eccentricity(y: np.ndarray, x: np.ndarray, frame_shape: tuple[int, ...]) -> np.ndarray:
    """Return how far the pixels at `y` and `x` are from the frame's center: 0 at the center and 1 at its edge."""
    distances = np.maximum(np.abs(2 * y / frame_shape[0] - 1), np.abs(2 * x / frame_shape[1] - 1))
    return np.minimum(distances, 1, dtype=np.float32)
