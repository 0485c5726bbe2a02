"""A trained drought model, which maps spectra to archetype shares and a score."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..spectra import QUALITY_CANDIDATE, QUALITY_UNUSABLE, Superpixels, preprocess_spectra
from .autoencoder import Autoencoder
from .histograms import Histograms
from .simplex import compute_simplex_coefficients

_MAX_BACKGROUND_FRACTION = 0.8


@dataclass(frozen=True)
class PlantScore:
    """The result of a drought model for one plant in one capture."""

    shares: np.ndarray  # The belongingness histogram: area-weighted mean coefficients.
    score: float
    error: float  # The median reconstruction error.
    unlike_training: bool


@dataclass(frozen=True)
class DroughtModel:
    """An autoencoder and its archetypes, which are ordered from the greenest to the most senescent."""

    wavelengths: np.ndarray
    normalize: bool
    junk_filter: bool
    autoencoder: Autoencoder
    archetypes: np.ndarray  # (archetype, code)
    spectra: np.ndarray  # (archetype, band): measured spectra after preprocessing.
    senescence: np.ndarray  # (archetype,) from 0 to 1
    error_limit: float

    def compute_coefficients(self, superpixels: Superpixels) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients (superpixel, archetype) and reconstruction errors; NaN for unusable superpixels."""
        options = {"normalize": self.normalize, "junk_filter": self.junk_filter}
        return self.compute_prepared_coefficients(*preprocess_spectra(superpixels, self.wavelengths, **options))

    def compute_prepared_coefficients(
        self, spectra: np.ndarray, quality_level: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Like `compute_coefficients`, for the results of `preprocess_spectra`. Modifies `spectra` in place."""
        codes, errors = self.autoencoder.encode(self.remove_background(spectra, quality_level))
        return compute_simplex_coefficients(codes, self.archetypes), errors

    def remove_background(self, spectra: np.ndarray, quality_level: np.ndarray) -> np.ndarray:
        """Subtract the gray background, in place, from the preprocessed `spectra` (superpixel, band) that are mixed.

        Background behind a thin leaf flattens its spectrum as senescence does, so seedlings would score too high.
        """
        mixed_indices = np.flatnonzero(
            (quality_level > QUALITY_UNUSABLE) & (quality_level < QUALITY_CANDIDATE) & self.normalize
        )
        vertices = np.vstack([self.spectra, np.ones(len(self.wavelengths))])
        background_fraction = np.minimum(
            compute_simplex_coefficients(spectra[mixed_indices], vertices)[:, -1:], _MAX_BACKGROUND_FRACTION
        ).astype(np.float32)
        spectra[mixed_indices] = (spectra[mixed_indices] - background_fraction) / (1 - background_fraction)
        return spectra

    def summarize_plant(self, coefficients: np.ndarray, errors: np.ndarray, area: np.ndarray) -> PlantScore | None:
        """Aggregate one plant's superpixels, or return None unless more than half of its area is usable.

        The arguments are those of `summarize_plants`.
        """
        (error,), (shares,), (score,) = self.summarize_plants(coefficients, errors, area, np.zeros(len(area), int))
        return (
            None if np.isnan(score) else PlantScore(shares, float(score), float(error), bool(error > self.error_limit))
        )

    def summarize_plants(
        self, coefficients: np.ndarray, errors: np.ndarray, area: np.ndarray, plant_indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Aggregate superpixels by plant.

        Args:
            coefficients: Shape (superpixel, archetype).
            errors: Reconstruction errors (superpixel,); NaN marks an unusable superpixel.
            area: Areas (superpixel,) in pixels.
            plant_indices: Each superpixel's plant, counted from 0.

        Returns:
            Median errors (plant,), shares (plant, archetype) and scores (plant,). They are NaN unless more than half of
            the plant's area is usable.
        """
        is_usable, total_area = np.isfinite(errors), np.bincount(plant_indices, area, 1)
        is_usable &= (np.bincount(plant_indices, area * is_usable, 1) > total_area / 2)[plant_indices]
        plant_indices, errors = plant_indices[is_usable], errors[is_usable]
        histograms = Histograms.from_coefficients(
            coefficients[is_usable], self.senescence, area[is_usable], plant_indices, len(total_area)
        )
        errors_by_plant = np.split(
            errors[np.argsort(plant_indices)], np.cumsum(np.bincount(plant_indices, minlength=len(total_area)))[:-1]
        )
        return (
            np.array([np.median(plant_errors) if len(plant_errors) else np.nan for plant_errors in errors_by_plant]),
            histograms.shares,
            histograms.scores,
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the model as arrays. The keys are the stored format of weights.safetensors."""
        return {
            "wavelengths": self.wavelengths,
            "normalise": np.asarray(self.normalize),
            "junk_filter": np.asarray(self.junk_filter),
            "archetypes": self.archetypes,
            "spectra": self.spectra,
            "senescence": self.senescence,
            "error_limit": np.asarray(self.error_limit),
        } | self.autoencoder.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        """Restore a model from the result of `to_arrays`."""
        return cls(
            arrays["wavelengths"],
            bool(arrays["normalise"]),
            bool(arrays["junk_filter"]),
            Autoencoder.from_arrays(arrays),
            arrays["archetypes"],
            arrays["spectra"],
            arrays["senescence"],
            float(arrays["error_limit"]),
        )
