"""Resample and preprocess superpixel spectra for models."""

import numpy as np
from numba import njit

from ...schemas.errors import ModelError
from ..imaging.bands import MAX_GAP_NM, compute_band_weights
from .superpixels import Superpixels

# The quality levels of a spectrum. Each level also permits the uses of the lower levels.
QUALITY_UNUSABLE, QUALITY_SCORABLE, QUALITY_TRAINABLE, QUALITY_CANDIDATE = range(4)
_MAX_GAP_FRACTION = 0.2
_MAX_BANDS = 450


def subsample_wavelengths(wavelengths: np.ndarray) -> np.ndarray:
    """Return at most 450 of `wavelengths`. A finer resolution adds no information on leaves and slows training."""
    return wavelengths[:: -(-len(wavelengths) // _MAX_BANDS)]


def resample_spectra(spectra: np.ndarray, wavelengths: np.ndarray, target_wavelengths: np.ndarray) -> np.ndarray:
    """Resample `spectra` (sample, band) from `wavelengths` to `target_wavelengths`, both in nm.

    Missing values are interpolated. A spectrum with more than 20% missing becomes NaN.

    Raises:
        ModelError: `wavelengths` do not cover `target_wavelengths`.
    """
    is_same_axis = np.array_equal(wavelengths, target_wavelengths)
    weights = None if is_same_axis else compute_band_weights(wavelengths, target_wavelengths)
    if weights is not None:
        if (is_uncovered := np.isnan(weights[:, 0])).any():
            missing_range = f"{target_wavelengths[is_uncovered].min():g}–{target_wavelengths[is_uncovered].max():g} nm"
            raise ModelError(f"the camera does not cover the model's wavelengths ({missing_range})")
        # Invalid bands far outside the target range must not count as gaps.
        is_in_range = (wavelengths >= target_wavelengths.min() - 2 * MAX_GAP_NM) & (
            wavelengths <= target_wavelengths.max() + 2 * MAX_GAP_NM
        )
        spectra, wavelengths, weights = spectra[:, is_in_range], wavelengths[is_in_range], weights[:, is_in_range]
    spectra = np.array(spectra, np.float32, order="C")
    _interpolate_gaps(spectra, wavelengths.astype(float), np.argsort(wavelengths))
    return spectra if weights is None else spectra @ weights.T


@njit(cache=True, nogil=True)
def _interpolate_gaps(spectra: np.ndarray, wavelengths: np.ndarray, band_order: np.ndarray) -> None:
    for spectrum in spectra:
        gap_count = 0
        for value in spectrum:
            gap_count += not np.isfinite(value)
        if gap_count > _MAX_GAP_FRACTION * len(spectrum):
            spectrum[:] = np.nan
        elif gap_count:
            valid_bands = band_order[np.isfinite(spectrum[band_order])]
            spectrum[:] = np.interp(wavelengths, wavelengths[valid_bands], spectrum[valid_bands])


def preprocess_spectra(
    superpixels: Superpixels, wavelengths: np.ndarray, *, normalize: bool, junk_filter: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Resample superpixel spectra and assign their quality levels.

    Args:
        superpixels: The superpixels of one capture.
        wavelengths: The model's band centers in nm.
        normalize: Divide each spectrum by its mean, since leaf angle and illumination cause most of the variance.
        junk_filter: Lower the quality level of outliers.

    Returns:
        The spectra (superpixel, band), all NaN where unusable, and their quality levels (superpixel,).
    """
    spectra = resample_spectra(superpixels.spectra, superpixels.wavelengths, wavelengths)
    brightness = spectra.mean(axis=1)
    brightness[~(brightness > 0)] = np.nan
    quality_level = np.isfinite(brightness) * QUALITY_CANDIDATE
    if junk_filter and quality_level.any():
        quality_level = _assess_quality(superpixels, spectra, brightness, wavelengths)
    divisor = brightness if normalize else np.ones_like(brightness)
    spectra /= np.where(quality_level == QUALITY_UNUSABLE, np.nan, divisor)[:, None]
    return spectra, quality_level


def _assess_quality(
    superpixels: Superpixels, spectra: np.ndarray, brightness: np.ndarray, wavelengths: np.ndarray
) -> np.ndarray:
    """Return quality levels relative to the capture's other superpixels. SiVM would otherwise select outliers."""
    has_brightness = np.isfinite(brightness)
    # Spikes and dropouts are sharper than any pigment feature. The second test allows for noise in small superpixels.
    pixel_count = np.where(superpixels.interior > 0, superpixels.interior, superpixels.area)
    roughness = _compute_roughness(spectra) / brightness
    is_rough = roughness > 4 * np.quantile(roughness[has_brightness], 0.75)
    is_rough &= roughness * np.sqrt(pixel_count) > 4 * np.quantile(
        (roughness * np.sqrt(pixel_count))[has_brightness], 0.75
    )
    # Even dead tissue is brighter in the infrared than in the red, unlike a wall or a lift. NaN is not gray.
    red, infrared = compute_band_weights(wavelengths, np.array([670, 800])) @ spectra.T
    contrast = (infrared - red) / (np.abs(infrared + red) + 1e-12)
    is_gray = contrast < min(0.05, np.nan_to_num(np.median(contrast[has_brightness])) - 0.3)

    median_brightness = np.median(brightness[has_brightness])
    # Subtract the median, because sensor cells without a usable white reference are invalid but not saturated.
    is_saturated = superpixels.invalid > np.median(superpixels.invalid[has_brightness]) + 0.02
    is_well_exposed = (brightness > 0.4 * median_brightness) & (brightness < 2.5 * median_brightness) & ~is_saturated
    is_pure = superpixels.interior >= max(np.median(superpixels.area) / 4, 1)
    return np.select(
        [~has_brightness | is_rough | is_gray, ~is_well_exposed, ~is_pure],
        [QUALITY_UNUSABLE, QUALITY_SCORABLE, QUALITY_TRAINABLE],
        QUALITY_CANDIDATE,
    )


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _compute_roughness(spectra: np.ndarray) -> np.ndarray:
    """Return the Euclidean norm of each spectrum's second differences."""
    roughness = np.empty(len(spectra), np.float32)
    for row in range(len(spectra)):
        spectrum, square_sum = spectra[row], np.float32(0)
        for band in range(len(spectrum) - 2):
            second_difference = spectrum[band] + spectrum[band + 2] - spectrum[band + 1] - spectrum[band + 1]
            square_sum += second_difference * second_difference
        roughness[row] = np.sqrt(square_sum)
    return roughness
