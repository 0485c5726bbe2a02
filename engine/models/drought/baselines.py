"""The baseline methods of the drought paper, applied to the same spectra as the autoencoder."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.svm import SVC

from ....schemas.errors import ModelError
from ....schemas.training import DroughtSettings
from ...traits.indices import IndexSet
from .archetypes import compute_senescence, find_archetypes
from .histograms import Histograms
from .rows import AREA_COLUMN, GROUP_COLUMN, VALUE_COLUMNS, MemoryRows
from .simplex import compute_simplex_coefficients

_SVM_SAMPLE_SIZE = 2000


def compute_baselines(
    rows: np.ndarray, plants: np.ndarray, wavelengths: np.ndarray, cluster_count: int, settings: DroughtSettings
) -> dict[str, Histograms]:
    """Compute the histograms of each baseline that the wavelengths support.

    Args:
        rows: Training rows (row, column), with spectra as their values.
        plants: Each group's plant, shape (group,).
        wavelengths: The band centers in nm.
        cluster_count: The number of k-means clusters.
        settings: The archetype selection settings and the seed.

    Returns:
        The histograms by method name.
    """

    def compute_histograms(coefficients: np.ndarray, vertices: np.ndarray) -> Histograms:
        senescence = compute_senescence(vertices, wavelengths)
        return Histograms.from_coefficients(
            coefficients, senescence, rows[:, AREA_COLUMN], rows[:, GROUP_COLUMN].astype(int), len(plants)
        )

    spectra, histograms_by_method = rows[:, VALUE_COLUMNS], {}
    features_by_method = {"SiVM on spectra": spectra}
    if index_values := IndexSet(wavelengths, is_calibrated=not settings.normalise).of_spectra(spectra):
        features_by_method["SiVM on indices"] = _standardize_indices(np.array(list(index_values.values())).T)
    for method, values in features_by_method.items():
        feature_rows = np.hstack([rows[:, : VALUE_COLUMNS.start], values])
        try:
            selection = find_archetypes(MemoryRows(feature_rows), feature_rows, plants, settings)
        except ModelError:  # Too few indices to span the requested archetypes.
            continue
        archetype_rows = [candidate.row for candidate in selection.candidates]
        histograms_by_method[method] = compute_histograms(
            compute_simplex_coefficients(values, values[archetype_rows]), spectra[archetype_rows]
        )
    if "SiVM on indices" in histograms_by_method:
        labels = _classify_with_kmeans_svm(features_by_method["SiVM on indices"], cluster_count, settings.seed)
        unique_labels, labels = np.unique(labels, return_inverse=True)
        centers = np.array([spectra[labels == label].mean(axis=0) for label in range(len(unique_labels))])
        histograms_by_method["k-means and SVM on indices"] = compute_histograms(
            np.eye(len(unique_labels))[labels], centers
        )
    return histograms_by_method


def _standardize_indices(values: np.ndarray) -> np.ndarray:
    """Standardize the columns of `values` after clipping them, because ratio indices have heavy tails."""
    values = np.nan_to_num(values)
    values = np.clip(values, *np.quantile(values, [0.005, 0.995], axis=0))
    return ((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-12)).astype(np.float32)


def _classify_with_kmeans_svm(values: np.ndarray, cluster_count: int, seed: int) -> np.ndarray:
    """Label `values` with an SVM that is trained on the k-means clusters of a sample (Behmann et al. 2014)."""
    sample = np.random.default_rng(seed).permutation(values)[:_SVM_SAMPLE_SIZE]
    return SVC().fit(sample, KMeans(cluster_count, random_state=seed).fit_predict(sample)).predict(values)
