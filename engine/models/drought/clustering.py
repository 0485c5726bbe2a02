"""Cluster the histograms, and measure the agreement of the clusters with treatments and genotypes."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.manifold import TSNE
from sklearn.metrics import silhouette_score
from sklearn.metrics.cluster import contingency_matrix

from ....schemas.cards import Agreement, Clustering

_PERPLEXITY = 5
_PERMUTATION_COUNT = 999


def evaluate_clustering(
    method: str, points: np.ndarray, plants: np.ndarray, labels: Mapping[str, np.ndarray], seed: int
) -> tuple[Clustering, np.ndarray] | None:
    """Cluster histograms with k-means, and embed them with t-SNE.

    Clustering uses the histograms and not the embedding, because t-SNE can create spurious clusters.

    Args:
        method: The name of the method that produced the histograms.
        points: The histograms (capture, archetype).
        plants: Each capture's plant.
        labels: Each capture's label, by column name.
        seed: Seeds k-means, t-SNE and the permutation test.

    Returns:
        The clustering and the embedding (capture, 2), or None if there are fewer than 10 distinct points.
    """
    distinct_count = len(np.unique(points.round(6), axis=0))
    if distinct_count < 2 * _PERPLEXITY:
        return None
    cluster_assignments = [
        KMeans(cluster_count, n_init=5, random_state=seed).fit_predict(points)  # pyright: ignore[reportArgumentType]
        for cluster_count in range(2, 7)
    ]
    silhouette, best_index = max(
        (float(silhouette_score(points, clusters)), i) for i, clusters in enumerate(cluster_assignments)
    )
    clusters = cluster_assignments[best_index]
    embedding = TSNE(perplexity=_PERPLEXITY, max_iter=500, random_state=seed).fit_transform(points)
    agreements = {name: compute_agreement(clusters, values, plants, seed) for name, values in labels.items()}
    clustering = Clustering(
        method=method,
        archetypes=points.shape[1],
        clusters=clusters.max() + 1,
        silhouette=silhouette,
        silhouette_tsne=float(silhouette_score(embedding, clusters)),
        agreement={name: value for name, value in agreements.items() if value},
    )
    return clustering, embedding


def compute_agreement(clusters: np.ndarray, labels: np.ndarray, plants: np.ndarray, seed: int = 0) -> Agreement | None:
    """Return the adjusted Rand index of `clusters` and `labels`, with a p-value from permuting labels among `plants`.

    All arrays have the shape (capture,). Returns None if there are fewer than two distinct labels.
    """
    label_codes = pd.factorize(labels)[0]
    has_label = label_codes >= 0
    if label_codes.max() < 1:
        return None
    units, unit_indices = np.unique(np.c_[pd.factorize(plants)[0], label_codes][has_label], axis=0, return_inverse=True)
    counts = np.asarray(contingency_matrix(unit_indices, clusters[has_label]), float)
    rng = np.random.default_rng(seed)
    permutations = np.array([units[:, 1], *(rng.permutation(units[:, 1]) for _ in range(_PERMUTATION_COUNT))])
    contingency_tables = np.stack([(permutations == value) @ counts for value in range(label_codes.max() + 1)], axis=1)

    # Vectorized over the permutations, instead of one call of adjusted_rand_score for each.
    def count_pairs(sizes: np.ndarray) -> np.ndarray:
        return (sizes * (sizes - 1) / 2).reshape(len(sizes), -1).sum(axis=1)

    label_pairs, cluster_pairs = (
        count_pairs(contingency_tables.sum(axis=2)),
        count_pairs(contingency_tables.sum(axis=1)),
    )
    expected_pairs = label_pairs * cluster_pairs / count_pairs(contingency_tables.sum(axis=(1, 2)))
    rand_indices = (count_pairs(contingency_tables) - expected_pairs) / np.maximum(
        (label_pairs + cluster_pairs) / 2 - expected_pairs, 1e-12
    )
    return Agreement(adjusted_rand=rand_indices[0], p=float(np.mean(rand_indices >= rand_indices[0] - 1e-12)))
