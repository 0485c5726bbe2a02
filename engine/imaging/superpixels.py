"""SLIC superpixels (Achanta et al. 2012) on plant pixels only."""

import numpy as np
from numba import njit

MAX_SUPERPIXEL_COUNT = 20_000  # Larger plants get larger superpixels, which bounds memory.
_ITERATION_COUNT = 3
_float32 = np.float32


def get_superpixel_size(width: int) -> int:
    """Return the superpixel area in pixels for a frame `width`: smaller at low resolution, to resolve dying tips.

    It must not depend on the plant's size: smaller superpixels are noisier, so a stunted plant would score higher.
    """
    return min(max(round(width / 128), 3), 5) ** 2


def slic(planes: np.ndarray, part_labels: np.ndarray, size: int = 25, compactness: float = 1.0) -> np.ndarray:
    """Divide the plant into connected superpixels, each of which lies within one part.

    Args:
        planes: The image (plane, y, x). The first five planes are used.
        part_labels: The plant's mask or label image (y, x), 0 on the background.
        size: The approximate area of a superpixel in pixels.
        compactness: The weight of position against color. It has no unit, as color is scaled by its standard deviation.

    Returns:
        Int32 labels (y, x) from 1, and 0 on the background.
    """
    pixel_indices = np.flatnonzero(part_labels > 0)
    if not len(pixel_indices):
        return np.zeros(part_labels.shape, np.int32)
    size = max(size, len(pixel_indices) // MAX_SUPERPIXEL_COUNT)
    grid_step = round(size**0.5)
    colors = planes.reshape(len(planes), -1)[:, pixel_indices[:: len(pixel_indices) // 5000 + 1]]
    colors[~np.isfinite(colors)] = 0
    color_scale = _float32(2 / ((float(np.sqrt(colors.var(axis=1).sum())) or 1.0) * compactness))
    y, x = np.divmod(pixel_indices.astype(np.int32), np.int32(part_labels.shape[1]))
    del pixel_indices  # In a frame that is full of plant, this function sets the worker's peak memory.
    points = _build_points(np.ascontiguousarray(planes[:5], _float32), color_scale, part_labels, y, x, grid_step)
    grid = np.full((y.max() // grid_step + 3, x.max() // grid_step + 3), -1, np.int32)
    cluster_labels = _cluster_points(points, y, x, grid_step, grid)
    del points
    return _enforce_connectivity(part_labels, y, x, cluster_labels, max(size // 3, 2))


@njit(cache=True, nogil=True)
def _build_points(
    planes: np.ndarray, color_scale: np.float32, part_labels: np.ndarray, y: np.ndarray, x: np.ndarray, grid_step: int
) -> np.ndarray:
    """Return each pixel's five colors, position and part, scaled. Eight floats fill one SIMD register."""
    points = np.zeros((len(y), 8), _float32)
    for i in range(len(y)):
        for plane_index in range(len(planes)):
            color = planes[plane_index, y[i], x[i]]
            points[i, plane_index] = color * color_scale if abs(color) < np.inf else _float32(0)
        points[i, 5], points[i, 6], points[i, 7] = y[i] / grid_step, x[i] / grid_step, part_labels[y[i], x[i]] * 100.0
    return points


@njit(cache=True, nogil=True, fastmath=True)
def _cluster_points(points: np.ndarray, y: np.ndarray, x: np.ndarray, grid_step: int, grid: np.ndarray) -> np.ndarray:
    """Return k-means labels, with one center per occupied cell of `grid`. Each point searches its 3 × 3 cells."""
    labels, cluster_count = np.empty(len(points), np.int32), 0
    for i in range(len(points)):
        row, column = y[i] // grid_step + 1, x[i] // grid_step + 1
        if grid[row, column] < 0:
            grid[row, column] = cluster_count
            cluster_count += 1
        labels[i] = grid[row, column]
    initial_labels = labels.copy()
    neighbor_clusters = np.empty((cluster_count, 9), np.int32)
    for row in range(1, grid.shape[0] - 1):
        for column in range(1, grid.shape[1] - 1):
            for k in range(9 if grid[row, column] >= 0 else 0):
                neighbor = grid[row - 1 + k // 3, column - 1 + k % 3]
                neighbor_clusters[grid[row, column], k] = neighbor if neighbor >= 0 else grid[row, column]

    candidate_centers = np.empty((cluster_count, 8, 16), _float32)
    distances = np.empty(16, _float32)
    for _ in range(_ITERATION_COUNT):
        center_sums, member_counts = np.zeros((cluster_count, 8), _float32), np.zeros(cluster_count, _float32)
        for i in range(len(points)):
            member_counts[labels[i]] += 1
            for dimension in range(8):
                center_sums[labels[i], dimension] += points[i, dimension]
        candidate_centers[:] = 1e6
        for cluster in range(cluster_count):
            for k in range(9):
                candidate = neighbor_clusters[cluster, k]
                for dimension in range(8 if member_counts[candidate] else 0):
                    candidate_centers[cluster, dimension, k] = (
                        center_sums[candidate, dimension] / member_counts[candidate]
                    )
        for i in range(len(points)):
            cluster = initial_labels[i]
            for k in range(16):
                squared_distance = _float32(0)
                for dimension in range(8):
                    squared_distance += (candidate_centers[cluster, dimension, k] - points[i, dimension]) ** 2
                distances[k] = squared_distance
            best_index, min_distance = 0, distances[0]
            for k in range(1, 9):
                best_index, min_distance = (
                    (k, distances[k]) if distances[k] < min_distance else (best_index, min_distance)
                )
            labels[i] = neighbor_clusters[cluster, best_index]
    return labels


@njit(cache=True, nogil=True)
def _enforce_connectivity(
    part_labels: np.ndarray, y: np.ndarray, x: np.ndarray, cluster_labels: np.ndarray, min_area: int
) -> np.ndarray:
    """Label the connected components of each cluster, merging those under `min_area` pixels into a neighbor."""
    line_count, width = part_labels.shape
    labels = np.zeros(part_labels.shape, np.int32)
    for i in range(len(y)):
        labels[y[i], x[i]] = -1 - cluster_labels[i]
    queue, label_count = np.empty((len(y), 2), np.int32), 0
    for i in range(len(y)):
        cluster, part_label = labels[y[i], x[i]], part_labels[y[i], x[i]]
        if cluster > 0:
            continue
        label_count += 1
        labels[y[i], x[i]] = label_count
        queue[0, 0], queue[0, 1] = y[i], x[i]
        queue_length, queue_index, adjacent_label = 1, 0, 0
        while queue_index < queue_length:
            for dy, dx in ((0, -1), (-1, 0), (0, 1), (1, 0)):
                neighbor_y, neighbor_x = queue[queue_index, 0] + dy, queue[queue_index, 1] + dx
                if (
                    0 <= neighbor_y < line_count
                    and 0 <= neighbor_x < width
                    and part_labels[neighbor_y, neighbor_x] == part_label
                ):
                    if labels[neighbor_y, neighbor_x] == cluster:
                        labels[neighbor_y, neighbor_x] = label_count
                        queue[queue_length, 0], queue[queue_length, 1] = neighbor_y, neighbor_x
                        queue_length += 1
                    elif 0 < labels[neighbor_y, neighbor_x] < label_count and not adjacent_label:
                        adjacent_label = labels[neighbor_y, neighbor_x]
            queue_index += 1
        if queue_length < min_area and adjacent_label:
            for k in range(queue_length):
                labels[queue[k, 0], queue[k, 1]] = adjacent_label
            label_count -= 1
    return labels


@njit(cache=True, nogil=True)
def is_on_edge(image: np.ndarray, pixel_indices: np.ndarray) -> np.ndarray:
    """Return whether each of the flat `pixel_indices` is 4-adjacent to background (0) in `image` (y, x)."""
    line_count, width = image.shape
    is_edge = np.empty(len(pixel_indices), np.bool_)
    for i in range(len(pixel_indices)):
        y, x = divmod(pixel_indices[i], width)
        upper_value, lower_value = image[max(y - 1, 0), x], image[min(y + 1, line_count - 1), x]
        is_edge[i] = (
            min(min(upper_value, lower_value), min(image[y, max(x - 1, 0)], image[y, min(x + 1, width - 1)])) == 0
        )
    return is_edge
