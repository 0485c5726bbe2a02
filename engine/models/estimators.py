"""The drought method as scikit-learn estimators that take NumPy arrays."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ...schemas.training import DroughtSettings
from .drought.autoencoder_fitting import train_autoencoder
from .drought.block_operations import build_rows
from .drought.fitting import fit_drought
from .drought.rows import MemoryRows
from .drought.simplex import compute_simplex_coefficients
from .drought.sivm import find_best_point, select_archetypes
from .spectra import Superpixels


def _validate_input(estimator: BaseEstimator, X: Any, *, is_fitting: bool, **options: Any) -> np.ndarray:
    if not is_fitting:
        check_is_fitted(estimator)
    return np.asarray(validate_data(estimator, X, reset=is_fitting, dtype=np.float32, **options))


class StackedAutoencoder(TransformerMixin, BaseEstimator):
    """Standardizes and encodes spectra (sample, band). `layers=(80,)` gives the single-layer autoencoder."""

    def __init__(
        self, layers: tuple[int, ...] = (80, 30), steps: int = 1500, preset: str = "default", seed: int = 0
    ) -> None:
        self.layers, self.steps, self.preset, self.seed = layers, steps, preset, seed

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Train on the spectra `X` (sample, band). `y` is ignored."""
        spectra, settings = (
            _validate_input(self, X, is_fitting=True),
            DroughtSettings().merge_options(**self.get_params()),
        )
        settings = settings.merge_options(fine_tune_steps=min(settings.fine_tune_steps, self.steps))
        scale = spectra.std(axis=0)
        self.autoencoder_ = train_autoencoder(spectra, spectra.mean(axis=0), np.where(scale, scale, 1), settings)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return the codes (sample, unit of the last layer) of the spectra `X` (sample, band)."""
        spectra = _validate_input(self, X, is_fitting=False)
        return self.autoencoder_.encode(spectra)[0]

    def compute_reconstruction_error(self, X: ArrayLike) -> np.ndarray:
        """Return the mean squared error (sample,) of the spectra `X` (sample, band), in standardized units."""
        spectra = _validate_input(self, X, is_fitting=False)
        return self.autoencoder_.encode(spectra)[1]


class SiVM(TransformerMixin, BaseEstimator):
    """Selects `n_archetypes` extreme samples, or as many as the data spans, and expresses samples as their mixtures."""

    def __init__(self, n_archetypes: int = 4, volume: Literal["exact", "thurau"] = "exact") -> None:
        self.n_archetypes = n_archetypes
        self.volume: Literal["exact", "thurau"] = volume

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Select the archetypes among the rows of `X` (sample, feature). `y` is ignored."""
        points = _validate_input(self, X, is_fitting=True)
        row_indices, center = np.arange(len(points)), points.mean(axis=0, dtype=float)
        candidates = select_archetypes(
            lambda score_points: find_best_point(points, row_indices, score_points, None),
            center,
            self.n_archetypes,
            self.volume,
        )
        self.indices_ = np.array([candidate.row for candidate in candidates])
        self.archetypes_ = points[self.indices_]
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return the coefficients (sample, archetype) of `X` (sample, feature)."""
        points = _validate_input(self, X, is_fitting=False)
        return compute_simplex_coefficients(points, self.archetypes_)


class DroughtScorer(TransformerMixin, BaseEstimator):
    """The complete method, for spectra (sample, band) at `wavelengths` in nm. Spectra with long gaps give NaN."""

    def __init__(self, wavelengths: ArrayLike, settings: DroughtSettings | None = None) -> None:
        self.wavelengths, self.settings = wavelengths, settings

    def _create_superpixels(self, X: ArrayLike, *, is_fitting: bool) -> Superpixels:
        return Superpixels.from_spectra(
            _validate_input(self, X, is_fitting=is_fitting, ensure_all_finite=False), np.asarray(self.wavelengths)
        )

    def fit(self, X: ArrayLike, y: None = None, plants: ArrayLike | None = None) -> Self:
        """Train on the spectra `X`. `plants` identifies each spectrum's plant; by default all are distinct."""
        superpixels, settings = self._create_superpixels(X, is_fitting=True), self.settings or DroughtSettings()
        groups = np.arange(len(superpixels.area))
        rows = build_rows(superpixels, groups, superpixels.wavelengths, [settings.seed], settings)
        plant_ids = groups if plants is None else np.asarray(plants)
        self.model_ = fit_drought(
            MemoryRows(rows), np.ones_like(groups), plant_ids, superpixels.wavelengths, settings
        ).model
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return the archetype shares (sample, archetype) of `X`, from the greenest to the most senescent."""
        superpixels = self._create_superpixels(X, is_fitting=False)
        # The outlier filter compares a spectrum with the others, but a result must not depend on its batch.
        return replace(self.model_, junk_filter=False).compute_coefficients(superpixels)[0]

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each spectrum's senescence from 0 (green) to 1. A plant's score is their root mean square."""
        return self.transform(X) @ self.model_.senescence
