"""Fit the correction that gives a chart's chips their standard colors."""

from dataclasses import dataclass

import numpy as np

from .color_chart import CHART_COLORS
from .color_spaces import convert_to_lab, decode_srgb, encode_srgb

MIN_CHIP_COUNT = 14
MAX_COLOR_ERROR = 10.0  # The largest mean CIE76 difference between the corrected chips and their standard colors.
_MAX_LEVEL = 253  # A chip with a higher channel may be clipped.
# The camera's possible tone curves: that of sRGB (None), or a power, which is 1 if it stores linear values.
_GAMMAS = (None, *(np.arange(8, 33) / 10).tolist())


@dataclass(frozen=True)
class ColorCorrection:
    """corrected light = `matrix` (3, 4) × (value ^ `gamma`, 1). `error` is the chips' mean CIE76 difference."""

    gamma: float | None
    matrix: np.ndarray
    error: float

    def correct_counts(self, counts: np.ndarray, white_level: int) -> np.ndarray:
        """Return the corrected sRGB values, from 0 to 1 as float32, of `counts` (3, pixel) up to `white_level`."""
        light_table = _linearize_values(np.arange(white_level + 1) / white_level, self.gamma)
        matrix = self.matrix.astype(np.float32)
        return encode_srgb(matrix[:, :3] @ light_table.astype(np.float32).take(counts) + matrix[:, 3:])


def _linearize_values(values: np.ndarray, gamma: float | None) -> np.ndarray:
    return decode_srgb(values) if gamma is None else values**gamma


def fit_color_correction(colors: np.ndarray) -> ColorCorrection | None:
    """Fit the correction for a chart's `colors` (24, 3), from 0 to 255 and NaN where hidden.

    Returns:
        The correction, or None if too few chips are usable or the fit is poor, as with glare or a shadow.
    """
    is_usable = (colors <= _MAX_LEVEL).all(axis=1)
    if is_usable.sum() < MIN_CHIP_COUNT:
        return None
    values, expected_light = colors[is_usable] / 255, decode_srgb(CHART_COLORS[is_usable] / 255)
    expected_lab = convert_to_lab(*CHART_COLORS[is_usable].T / 255)
    # These weights make an error in light count about as much as it does in CIELAB.
    weights = (expected_light + 0.01) ** (-2 / 3)
    corrections = []
    for gamma in _GAMMAS:
        design = np.c_[_linearize_values(values, gamma), np.ones(len(values))]
        matrix = np.array(
            [
                np.linalg.lstsq(design * weight[:, None], target * weight)[0]
                for weight, target in zip(weights.T, expected_light.T, strict=True)
            ]
        )
        errors = np.linalg.norm(convert_to_lab(*encode_srgb(matrix @ design.T)) - expected_lab, axis=0)
        corrections.append(ColorCorrection(gamma, matrix, float(errors.mean())))
    correction = min(corrections, key=lambda correction: correction.error)
    return correction if correction.error <= MAX_COLOR_ERROR else None
