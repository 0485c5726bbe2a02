"""Preprocessing of classifier inputs: spectra are smoothed, and spectra and curves are scaled to their maximum."""

import numpy as np
import pywt

from ....schemas.cards import SourceCard

_LOW_NOISE_RANGE_NM = (454, 957)


def select_low_noise_bands(wavelengths: np.ndarray) -> np.ndarray:
    """Return the `wavelengths` (nm) from 454 to 957 nm if at least 60% are in that range, else all of them.

    This removes the noisy bands at both ends of a visible and near-infrared camera.
    """
    is_in_range = (wavelengths >= _LOW_NOISE_RANGE_NM[0]) & (wavelengths <= _LOW_NOISE_RANGE_NM[1])
    return wavelengths[is_in_range] if is_in_range.mean() >= 0.6 else wavelengths


def smooth_spectra(spectra: np.ndarray, step_nm: float) -> np.ndarray:
    """Smooth `spectra` (sample, band), whose band spacing is `step_nm`, by zeroing db8 wavelet details.

    The decomposition level is 3, or lower if that would blur more than 12 nm.
    """
    level = int(np.clip(np.log2(12 / step_nm), 0, min(3, pywt.dwt_max_level(spectra.shape[1], "db8"))))
    approximation, *details = pywt.wavedec(spectra, "db8", level=level)
    return pywt.waverec([approximation, *map(np.zeros_like, details)], "db8")[:, : spectra.shape[1]]


def preprocess_source(values: np.ndarray, source: SourceCard) -> np.ndarray:
    """Return `values` (sample, feature) smoothed and scaled as `source.kind` requires."""
    if source.kind == "features":
        return values
    values = smooth_spectra(values, np.ptp(source.axis or 0) / values.shape[1]) if source.kind == "spectrum" else values
    return values / np.maximum(np.abs(values).max(axis=1, keepdims=True), 1e-12)
