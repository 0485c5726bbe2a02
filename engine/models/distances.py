"""Pairwise distances without scikit-learn, whose import would take a second in each scoring worker."""

import numpy as np


def compute_squared_distances(points: np.ndarray, reference_points: np.ndarray) -> np.ndarray:
    """Return the squared Euclidean distances (point, reference point) between the rows of two arrays, as float64."""
    points, reference_points = np.asarray(points, float), np.asarray(reference_points, float)
    distances = (-2 * points) @ reference_points.T
    distances += np.einsum("ij,ij->i", points, points)[:, None]
    distances += np.einsum("ij,ij->i", reference_points, reference_points)
    return np.maximum(distances, 0, out=distances)
