"""Exact least squares on the simplex, for a batch of points."""

import numpy as np
from numba import njit


def compute_simplex_coefficients(points: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """Project `points` (point, feature) onto the convex hull of `vertices` (vertex, feature).

    Returns:
        Weights (point, vertex) that are non-negative and sum to 1; NaN for a point that contains a NaN.
    """
    center = vertices.mean(axis=0, dtype=np.float64)
    centered_vertices = vertices - center
    gram_matrix = centered_vertices @ centered_vertices.T
    scale = np.trace(gram_matrix) or 1.0
    return _solve_active_set(gram_matrix / scale, (points - center) @ (centered_vertices.T / scale))


@njit(cache=True, nogil=True, error_model="numpy")
def _solve_active_set(gram_matrix: np.ndarray, products: np.ndarray) -> np.ndarray:
    """Start at the nearest vertex, and repeatedly add the vertex with the lowest gradient to the support."""
    vertex_count = len(gram_matrix)
    weights = np.zeros(products.shape)
    support, trial_weights, system = (
        np.empty(vertex_count, np.int64),
        np.empty(vertex_count),
        np.empty((vertex_count, vertex_count + 1)),
    )
    for point_index in range(len(products)):
        point_weights, point_products = weights[point_index], products[point_index]
        if not np.isfinite(point_products.sum()):
            point_weights[:] = np.nan
            continue
        support[0], support_size = 0, 1
        for j in range(vertex_count):
            if (
                gram_matrix[j, j] - 2 * point_products[j]
                < gram_matrix[support[0], support[0]] - 2 * point_products[support[0]]
            ):
                support[0] = j
        point_weights[support[0]] = 1

        for _ in range(4 * vertex_count):
            mean_gradient, min_gradient, entering_vertex = 0.0, np.inf, 0
            for j in range(vertex_count):
                gradient = -point_products[j]
                for k in range(support_size):
                    gradient += gram_matrix[j, support[k]] * point_weights[support[k]]
                mean_gradient += gradient * point_weights[j]
                if point_weights[j] == 0 and gradient < min_gradient:
                    min_gradient, entering_vertex = gradient, j
            if min_gradient > mean_gradient - 1e-12:
                break
            support[support_size] = entering_vertex
            support_size += 1
            while True:
                _solve_on_affine_hull(gram_matrix, point_products, support, support_size, system, trial_weights)
                # Step toward that solution until a weight reaches zero, and remove that vertex from the support.
                step_size, blocking_index = 1.0, -1
                for k in range(support_size):
                    max_step = point_weights[support[k]] / max(point_weights[support[k]] - trial_weights[k], 1e-300)
                    if trial_weights[k] <= 0 and max_step <= step_size:
                        step_size, blocking_index = max_step, k
                for k in range(support_size):
                    point_weights[support[k]] += step_size * (trial_weights[k] - point_weights[support[k]])
                if blocking_index < 0:
                    break
                support_size -= 1
                point_weights[support[blocking_index]], support[blocking_index] = 0, support[support_size]
    return weights


@njit(cache=True, nogil=True, error_model="numpy")
def _solve_on_affine_hull(
    gram_matrix: np.ndarray,
    point_products: np.ndarray,
    support: np.ndarray,
    support_size: int,
    system: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write to `out` the least-squares weights of the vertices in `support`. They sum to 1 and may be negative."""
    last_vertex, edge_count = support[support_size - 1], support_size - 1
    for row in range(edge_count):
        i = support[row]
        row_offset = gram_matrix[last_vertex, last_vertex] - gram_matrix[i, last_vertex]
        for column in range(edge_count):
            system[row, column] = (
                gram_matrix[i, support[column]] - gram_matrix[last_vertex, support[column]] + row_offset
            )
        system[row, row] += 1e-15
        system[row, edge_count] = point_products[i] - point_products[last_vertex] + row_offset
    for pivot in range(edge_count):
        for row in range(edge_count):
            if row != pivot:
                factor = system[row, pivot] / system[pivot, pivot]
                for column in range(pivot, edge_count + 1):
                    system[row, column] -= factor * system[pivot, column]
    out[edge_count] = 1
    for row in range(edge_count):
        out[row] = system[row, edge_count] / system[row, row]
        out[edge_count] -= out[row]
