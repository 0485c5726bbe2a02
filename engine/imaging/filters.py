"""Fast neighborhood filters on single images (y, x), for the segmenters."""

import numpy as np
from numba import njit

_float32 = np.float32


@njit(cache=True, nogil=True, fastmath=True)
def _convolve_separable(image: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    (height, width), radius = image.shape, len(kernel) // 2
    result, padded_row = np.zeros((height, width), _float32), np.empty(width + 2 * radius, _float32)
    for y in range(height):
        row = padded_row[radius : radius + width]
        row[:] = 0
        for i in range(len(kernel)):
            source_row, weight = image[min(max(y + i - radius, 0), height - 1)], kernel[i]
            for x in range(width):
                row[x] += weight * source_row[x]
        padded_row[:radius], padded_row[radius + width :] = row[0], row[-1]
        result_row = result[y]
        for i in range(len(kernel)):
            shifted_row, weight = padded_row[i:], kernel[i]
            for x in range(width):
                result_row[x] += weight * shifted_row[x]
    return result


def apply_box_filter(image: np.ndarray, radius: int) -> np.ndarray:
    """Return the float32 mean of `image` in a square of 2 × `radius` + 1 pixels. Border pixels are repeated."""
    side = 2 * radius + 1
    return _convolve_separable(np.ascontiguousarray(image, _float32), np.full(side, 1 / side, _float32))


def apply_gaussian_filter(image: np.ndarray, sigma: float) -> np.ndarray:
    """Return `image` as float32, blurred with a standard deviation of `sigma` pixels. Border pixels are repeated."""
    radius = max(int(2.5 * sigma + 0.5), 1)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return _convolve_separable(np.ascontiguousarray(image, _float32), (kernel / kernel.sum()).astype(_float32))


def apply_guided_filter(image: np.ndarray, guide: np.ndarray, radius: int, min_variance: float) -> np.ndarray:
    """Return `image` smoothed, except across the edges of `guide` whose variance exceeds `min_variance`.

    This is the guided filter of He et al. (2013).
    """
    guide_mean, image_mean = apply_box_filter(guide, radius), apply_box_filter(image, radius)
    slope = apply_box_filter(guide * image, radius) - guide_mean * image_mean
    slope /= apply_box_filter(guide * guide, radius) - guide_mean * guide_mean + _float32(min_variance)
    return apply_box_filter(slope, radius) * guide + apply_box_filter(image_mean - slope * guide_mean, radius)


@njit(cache=True, nogil=True)
def compute_distances(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's chessboard distance (y, x) to the nearest pixel of `mask`, as int16 up to 30,000."""
    height, width = mask.shape
    distances = np.full((height + 2, width + 2), 30_000, np.int16)
    for y in range(height):
        mask_row, row = mask[y], distances[y + 1, 1:]
        for x in range(width):
            row[x] = 0 if mask_row[x] else 30_000
    for direction in (1, -1):
        for y in range(1, height + 1) if direction > 0 else range(height, 0, -1):
            row, previous_row = distances[y], distances[y - direction]
            inner_row, middle_row, right_row = row[1:], previous_row[1:], previous_row[2:]
            for x in range(width):
                inner_row[x] = min(inner_row[x], np.int16(min(previous_row[x], middle_row[x], right_row[x]) + 1))
            distance = 30_000
            for x in range(1, width + 1) if direction > 0 else range(width, 0, -1):
                distance = min(distance + 1, row[np.uint32(x)])
                row[np.uint32(x)] = distance
    return distances[1:-1, 1:-1].copy()


def dilate_mask(mask: np.ndarray, radius: int = 1) -> np.ndarray:
    """Return `mask` dilated by a square of 2 × `radius` + 1 pixels."""
    return _dilate_square(np.ascontiguousarray(mask).view(np.uint8), radius).view(bool)


@njit(cache=True, nogil=True)
def _dilate_square(mask: np.ndarray, radius: int) -> np.ndarray:
    height, width = mask.shape
    result, padded_row = np.zeros((height, width), np.uint8), np.zeros(width + 2 * radius, np.uint8)
    for y in range(height):
        row, result_row = padded_row[radius : radius + width], result[y]
        row[:] = 0
        for source_y in range(max(y - radius, 0), min(y + radius + 1, height)):
            source_row = mask[source_y]
            for x in range(width):
                row[x] |= source_row[x]
        for offset in range(2 * radius + 1):
            shifted_row = padded_row[offset:]
            for x in range(width):
                result_row[x] |= shifted_row[x]
    return result


def erode_mask(mask: np.ndarray, radius: int = 1) -> np.ndarray:
    """Return `mask` eroded by a square of 2 × `radius` + 1 pixels. The frame's border does not erode."""
    return ~dilate_mask(~mask, radius)


def repeat_cells(image: np.ndarray, factor: int, shape: tuple[int, ...]) -> np.ndarray:
    """Return `image` enlarged `factor` times by repeating its pixels, and cropped to `shape`."""
    return image if factor == 1 else image.repeat(factor, 1)[:, : shape[1]].repeat(factor, 0)[: shape[0]]
