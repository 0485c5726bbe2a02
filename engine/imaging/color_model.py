"""Histograms of the opponent colors of one image, which serve as its foreground and background models."""

import numpy as np
from numba import njit
from scipy import ndimage

_BIN_COUNTS = (20, 40, 32)
_BIN_WIDTHS = (5, 2, 3)
_MIN_COLORS = (0, -28, -30)


@njit(cache=True, nogil=True, fastmath=True)
def compute_color_bins(colors: np.ndarray) -> np.ndarray:
    """Return the flat histogram index (y, x) of each pixel of the opponent `colors` (3, y, x)."""
    bins = np.zeros(colors.shape[1:], np.int32)
    flat_bins = bins.ravel()
    for plane in range(3):
        values, bin_count = colors[plane].ravel(), np.int32(_BIN_COUNTS[plane])
        offset, scale = np.float32(_MIN_COLORS[plane]), np.float32(1 / _BIN_WIDTHS[plane])
        for i in range(len(values)):
            index = np.int32(min(max((values[i] - offset) * scale, np.float32(0)), np.float32(bin_count - 1)))
            flat_bins[i] = flat_bins[i] * bin_count + index
    return bins


def _count_colors(bins: np.ndarray) -> np.ndarray:
    return np.bincount(bins, minlength=np.prod(_BIN_COUNTS)).reshape(_BIN_COUNTS).astype(np.float32)


def compute_color_log_odds(foreground_bins: np.ndarray, background_bins: np.ndarray) -> np.ndarray:
    """Return the log odds (bin) that a color is foreground, from the bins of the pixels of both classes."""
    foreground, background = (
        ndimage.gaussian_filter(_count_colors(bins), 0.7, radius=2) for bins in (foreground_bins, background_bins)
    )
    return np.log((foreground + 0.2) / (background + 0.2)).ravel()
