"""Convert a color image to white-balanced lightness, greenness and yellowness.

The three planes are linear in the encoded sRGB values, so averaging pixels commutes with the conversion. Their units
approximate those of CIE Lab: lightness is 0 to 100, greenness is about −a* + 0.15 b*, and yellowness is about b*.
"""

import numpy as np
from numba import njit

LIGHTNESS, GREENNESS, YELLOWNESS = range(3)
_RGB_TO_OPPONENT = np.array([[0.118, 0.231, 0.043], [-0.32, 0.59, -0.27], [0.14, 0.39, -0.53]])
_MIN_WHITE_LEVEL = 128  # A darker image is amplified, so that thresholds in these units apply to it.
_MAX_EXPOSURE_GAIN = 4
_MAX_NEUTRAL_TINT = 0.04  # The logarithm of a ratio of channels.


def estimate_color_transform(rgb: np.ndarray, excluded_mask: np.ndarray | None = None) -> np.ndarray:
    """Return the matrix (3, 3) from the values of `rgb` (3, y, x) to opponent colors, without cast or underexposure."""
    step = max(int(np.sqrt(rgb[0].size / 6000)), 1)
    sample = rgb[:, ::step, ::step].reshape(3, -1).astype(np.float32)
    if excluded_mask is not None and not excluded_mask[::step, ::step].all():
        sample = sample[:, ~excluded_mask[::step, ::step].ravel()]
    gains = _estimate_white_balance(sample)
    white_level = np.percentile((sample * gains[:, None]).max(axis=0), 99.5)
    exposure_gain = np.clip(_MIN_WHITE_LEVEL / max(white_level, 1), 1, _MAX_EXPOSURE_GAIN)
    return (_RGB_TO_OPPONENT * gains * exposure_gain).astype(np.float32)


def _estimate_white_balance(sample: np.ndarray) -> np.ndarray:
    """Return channel gains (3) that remove a color cast from `sample` (3, pixel).

    Soil, trays and leaves are colored themselves, so a tint counts as a cast only if the whole scene has it.
    """
    logarithms = np.log(sample + 8)
    brightness = logarithms.mean(axis=0)
    red, green, blue = logarithms[:, brightness >= np.percentile(brightness, 20)]
    white = np.median(logarithms[:, brightness >= np.percentile(brightness, 97)], axis=1)
    white_red, white_blue = white[[0, 2]] - white[1]  # Relative to green.
    greenest_tint, green_tints = np.percentile(green - red, 99.5), green - (red + blue) / 2
    white_tint = -(white_red + white_blue) / 2
    # Under red and blue lamps, not even the leaves are green. Soil and gray surfaces have no tint in white light.
    magenta_tint = min(-min(np.median(green_tints), white_tint), 3 * (0.05 - greenest_tint))
    if magenta_tint > 2 * _MAX_NEUTRAL_TINT:
        return np.exp(magenta_tint * np.array([-1, 2, -1]) / 3)
    # The brightest surface can be a leaf, unless something else is much greener. Leaves also absorb blue.
    percentile, blue_tolerance = (40, 0.3) if greenest_tint > 0.12 - white_red else (3, 0)
    green_tint = min(
        np.percentile(green_tints, percentile), white_tint, 2 * white_blue - 3 * white_red + blue_tolerance
    )
    blue_tint = min(np.percentile(blue - red, 60), white_blue - white_red)
    strength = np.clip(max(green_tint, blue_tint / 2) / _MAX_NEUTRAL_TINT - 1, 0, 1)
    return np.exp(strength * (white.mean() - white))


@njit(cache=True, nogil=True, fastmath=True)
def convert_to_opponent_colors(rgb: np.ndarray, transform: np.ndarray, factor: int) -> np.ndarray:
    """Return the opponent colors (3, y, x) of `rgb` (3, y, x), averaged over cells of `factor` × `factor` pixels."""
    _, height, width = rgb.shape
    planes = np.empty((3, -(-height // factor), -(-width // factor)), np.float32)
    column_sums, means = np.empty(planes.shape[2] * factor, np.uint32), np.empty((3, planes.shape[2]), np.float32)
    scale = np.float32(1 / factor**2)
    for y in range(planes.shape[1]):
        for channel in range(3):
            column_sums[:] = 0
            for i in range(factor):
                row = rgb[channel, min(y * factor + i, height - 1)]
                for x in range(width):
                    column_sums[x] += row[x]
            column_sums[width:] = column_sums[width - 1]
            mean_row = means[channel]
            mean_row[:] = 0
            for i in range(factor):
                cell_sums = column_sums[i::factor]
                for x in range(len(mean_row)):
                    mean_row[x] += np.float32(cell_sums[x]) * scale
        for plane in range(3):
            (red_weight, green_weight, blue_weight), plane_row = transform[plane], planes[plane, y]
            for x in range(len(plane_row)):
                plane_row[x] = red_weight * means[0, x] + green_weight * means[1, x] + blue_weight * means[2, x]
    return planes
