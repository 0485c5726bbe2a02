"""Interpolate from a camera's bands to the wavelengths that an index or a model requires."""

import numpy as np

MAX_GAP_NM = 25.0  # Across a wider gap, linear interpolation misrepresents the red edge.
MAX_OFFSET_NM = 10.0


def compute_band_weights(wavelengths: np.ndarray, target_wavelengths: np.ndarray) -> np.ndarray:
    """Return the weights that interpolate a spectrum at `target_wavelengths`.

    A target is interpolated between adjacent bands up to 25 nm apart, or else taken from a band within 10 nm.

    Args:
        wavelengths: The camera's band centers in nm, in any order. A band with a NaN wavelength is never used.
        target_wavelengths: The requested wavelengths in nm.

    Returns:
        Float32 weights (target, band). The row of a target that the bands do not cover is NaN.
    """
    target_wavelengths = np.asarray(target_wavelengths, float)
    weights = np.full((len(target_wavelengths), len(wavelengths)), np.nan, np.float32)
    band_order = np.argsort(wavelengths)[: np.count_nonzero(np.isfinite(wavelengths))]
    sorted_wavelengths = wavelengths[band_order]
    if not len(sorted_wavelengths):
        return weights
    insertion_indices = np.searchsorted(sorted_wavelengths, target_wavelengths)
    lower_indices, upper_indices = (
        np.maximum(insertion_indices - 1, 0),
        np.minimum(insertion_indices, len(sorted_wavelengths) - 1),
    )
    lower_distances, upper_distances = (
        np.abs(target_wavelengths - sorted_wavelengths[lower_indices]),
        np.abs(sorted_wavelengths[upper_indices] - target_wavelengths),
    )
    is_interpolated = (lower_indices < upper_indices) & (lower_distances + upper_distances <= MAX_GAP_NM)
    upper_weights = np.where(
        is_interpolated,
        lower_distances / np.maximum(lower_distances + upper_distances, 1e-9),
        upper_distances < lower_distances,
    )
    covered_rows = np.flatnonzero(is_interpolated | (np.minimum(lower_distances, upper_distances) <= MAX_OFFSET_NM))
    weights[covered_rows] = 0
    weights[covered_rows, band_order[lower_indices[covered_rows]]] += 1 - upper_weights[covered_rows]
    weights[covered_rows, band_order[upper_indices[covered_rows]]] += upper_weights[covered_rows]
    return weights
