"""The superpixels of a capture. This module has no kernels, so the driver reads features without importing Numba."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...schemas.catalog import LEAF
from ...schemas.errors import ModelError
from ..imaging.label_mask import CODES_PER_REGION


@dataclass(frozen=True)
class Superpixels:
    """The superpixels of one capture. Every array except `wavelengths` (nm) has one row per superpixel."""

    spectra: np.ndarray  # (superpixel, band), NaN where no pixel was valid
    wavelengths: np.ndarray
    area: np.ndarray
    interior: np.ndarray  # The pixel count without the mask's boundary; 0 if the spectrum is mixed with background.
    invalid: np.ndarray  # Fraction of saturated or ignored values.
    part: np.ndarray  # 4 × region + organ

    @classmethod
    def from_spectra(cls, spectra: np.ndarray, wavelengths: np.ndarray) -> Self:
        """Wrap `spectra` (sample, band) at `wavelengths` in nm as pure leaf superpixels of equal area."""
        spectra, wavelengths = np.asarray(spectra, np.float32), np.asarray(wavelengths, float)
        if spectra.ndim != 2 or spectra.shape[1] != len(wavelengths):
            raise ModelError(f"expected spectra of shape (samples, {len(wavelengths)}), but got {spectra.shape}")
        ones = np.ones(len(spectra), np.float32)
        return cls(
            spectra, wavelengths, area=ones, interior=ones, invalid=0 * ones, part=(CODES_PER_REGION + LEAF) * ones
        )

    def take(self, selection: np.ndarray) -> Self:
        """Return the superpixels at `selection`, an index array or a boolean mask."""
        return replace(
            self, **{name: values[selection] for name, values in vars(self).items() if name != "wavelengths"}
        )
