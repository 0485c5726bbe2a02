"""Convert pixel scores to a mask (edge unmixing, graph cut, component filtering), and measure a mask's shape."""

import numpy as np
from numba import njit
from scipy import ndimage
from scipy.spatial import ConvexHull

from .graphcut import compute_graph_cut

_float32 = np.float32
_SCORE_SCALE = 1000  # Max-flow requires integers.
MAX_COMPONENT_GAP = 4  # The maximum gap in pixels between fragments of one plant, such as thin leaves.


def find_occupied_indices(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows and of the columns in which `mask` (y, x) has a pixel."""
    return np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))


def compute_mask(scores: np.ndarray, planes: np.ndarray, scale: np.ndarray, smoothness: float) -> np.ndarray:
    """Return the mask of `cut_scores`, after the scores of edge pixels have been replaced by their plant coverage."""
    return cut_scores(scores, planes, scale, smoothness, unmix_edges=True)


def cut_scores(
    scores: np.ndarray, planes: np.ndarray, scale: np.ndarray, smoothness: float, *, unmix_edges: bool = False
) -> np.ndarray:
    """Return the graph-cut mask (y, x) for `scores`, whose boundary follows the edges in `planes`.

    Args:
        scores: The plant score (y, x), which is about ±1 where the label is certain.
        planes: The image (plane, y, x).
        scale: For each plane, the difference between adjacent pixels that halves the weight of their edge.
        smoothness: The weight of an edge between equal pixels, in units of `scores`.
        unmix_edges: Whether to score edge pixels by their plant coverage.
    """
    mask = np.zeros(scores.shape, bool)
    rows, columns = find_occupied_indices(scores > 0)
    if len(rows):
        box = slice(max(rows[0] - 4, 0), rows[-1] + 5), slice(max(columns[0] - 4, 0), columns[-1] + 5)
        origin, inverse_scale = (box[0].start, box[1].start), (1 / scale).astype(_float32)
        data_term = (scores[box] * _float32(_SCORE_SCALE)).astype(np.int16)
        if unmix_edges:
            _unmix_edges(np.ascontiguousarray(scores[box]), planes, origin, inverse_scale, data_term)
        right_weights, down_weights = _compute_edge_weights(
            data_term.shape, planes, origin, inverse_scale, _float32(smoothness * _SCORE_SCALE)
        )
        mask[box] = compute_graph_cut(data_term, right_weights, down_weights)
    return mask


def _unmix_edges(
    scores: np.ndarray, planes: np.ndarray, origin: tuple, inverse_scale: np.ndarray, data_term: np.ndarray
) -> None:
    """Change `data_term` in place, so that an edge pixel is positive if the plant covers more than half of it.

    Band ratios do not measure coverage: 20% leaf coverage scores as plant on black, but 50% does not on white.
    """
    is_positive = np.pad(scores > 0, 1).view(np.uint8)
    neighbor_counts = (
        is_positive[1:-1, 1:-1]
        + is_positive[:-2, 1:-1]
        + is_positive[2:, 1:-1]
        + is_positive[1:-1, :-2]
        + is_positive[1:-1, 2:]
    )
    _score_edge_pixels(scores, neighbor_counts, planes, origin, inverse_scale, data_term)


@njit(cache=True, nogil=True, error_model="numpy")
def _score_edge_pixels(
    scores: np.ndarray,
    neighbor_counts: np.ndarray,
    planes: np.ndarray,
    origin: tuple,
    inverse_scale: np.ndarray,
    data_term: np.ndarray,
) -> None:
    """Write the edge pixels of `data_term`. `neighbor_counts` counts positive scores in each 5-pixel cross."""
    (line_count, width), (top, left) = scores.shape, origin
    background_color = np.empty(len(planes), _float32)
    for y in range(line_count):
        for x in range(width):
            if neighbor_counts[y, x] == 0 or neighbor_counts[y, x] == 5:
                continue
            # The endmembers are the nearest pure background pixel and the neighbor that differs most from it.
            background_y, background_x, min_distance = -1, -1, 99
            for neighbor_y in range(max(y - 2, 0), min(y + 3, line_count)):
                for neighbor_x in range(max(x - 2, 0), min(x + 3, width)):
                    distance = (neighbor_y - y) ** 2 + (neighbor_x - x) ** 2
                    if neighbor_counts[neighbor_y, neighbor_x] == 0 and distance < min_distance:
                        background_y, background_x, min_distance = neighbor_y, neighbor_x, distance
            if background_y < 0:
                continue
            for plane_index in range(len(planes)):
                background_color[plane_index] = planes[plane_index, top + background_y, left + background_x]
            max_squared_norm, best_projection = _float32(0), _float32(0)
            for neighbor_y in range(max(y - 1, 0), min(y + 2, line_count)):
                for neighbor_x in range(max(x - 1, 0), min(x + 2, width)):
                    if scores[neighbor_y, neighbor_x] > 0:
                        squared_norm, projection = _float32(0), _float32(0)
                        for plane_index in range(len(planes)):
                            tissue_difference = (
                                planes[plane_index, top + neighbor_y, left + neighbor_x] - background_color[plane_index]
                            ) * inverse_scale[plane_index]
                            squared_norm += tissue_difference * tissue_difference
                            projection += (
                                tissue_difference
                                * (planes[plane_index, top + y, left + x] - background_color[plane_index])
                                * inverse_scale[plane_index]
                            )
                        if squared_norm > max_squared_norm:
                            max_squared_norm, best_projection = squared_norm, projection
            if max_squared_norm > 1 and best_projection == best_projection:
                # An edge in the background can mimic coverage, so a background pixel's score is capped.
                max_score = 1 if scores[y, x] > 0 else 0.3 if scores[y, x] > -1 else -0.3
                data_term[y, x] = _SCORE_SCALE * min(max(5 * (best_projection / max_squared_norm - 0.5), -1), max_score)


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"arcp", "contract"})
def _compute_edge_weights(
    shape: tuple, planes: np.ndarray, origin: tuple, inverse_scale: np.ndarray, max_weight: np.float32
) -> tuple[np.ndarray, np.ndarray]:
    (line_count, width), (top, left) = shape, origin
    right_weights, down_weights = np.zeros(shape, np.int16), np.zeros(shape, np.int16)
    divisors = np.empty(width, _float32)
    for y in range(line_count):
        for weights, dy, dx in ((right_weights, 0, 1), (down_weights, 1, 0)):
            edge_count = width - dx if y + dy < line_count else 0
            divisors[:] = 1
            for plane_index in range(len(planes) if edge_count else 0):
                values, neighbor_values = (
                    planes[plane_index, top + y, left:],
                    planes[plane_index, top + y + dy, left + dx :],
                )
                scale = inverse_scale[plane_index]
                for x in range(edge_count):
                    difference = (values[x] - neighbor_values[x]) * scale
                    divisors[x] += difference * difference if difference == difference else _float32(0)
            weight_row = weights[y]
            for x in range(edge_count):
                weight_row[x] = np.int32(max_weight / divisors[x])
    return right_weights, down_weights


def label_components(mask: np.ndarray, max_gap: int = MAX_COMPONENT_GAP) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat indices of the pixels of `mask` (y, x), and the component label of each, from 1.

    Components are 8-connected on a grid of cells that are `max_gap` pixels wide.
    """
    pixel_indices = np.flatnonzero(mask)
    y, x = np.divmod(pixel_indices.astype(np.uint32), np.uint32(mask.shape[1]))
    cell_indices = (y // max_gap, x // max_gap)
    coarse_mask = np.zeros((mask.shape[0] // max_gap + 1, mask.shape[1] // max_gap + 1), bool)
    coarse_mask[cell_indices] = True
    labels = np.empty(coarse_mask.shape, np.int32)
    ndimage.label(coarse_mask, np.ones((3, 3)), output=labels)
    return pixel_indices, labels[cell_indices]


def select_seeded_components(
    mask: np.ndarray, seed_mask: np.ndarray, min_area: int, max_gap: int = MAX_COMPONENT_GAP
) -> np.ndarray:
    """Return the components of `mask` (y, x) that have at least `min_area` pixels and enough of `seed_mask`.

    The seed count must reach `min_area` / 4 and 3% of the component's area. `max_gap` is as in `label_components`.
    """
    pixel_indices, component_labels = label_components(mask, max_gap)
    areas, seed_counts = np.bincount(component_labels), np.bincount(component_labels, seed_mask.ravel()[pixel_indices])
    is_selected = (areas >= min_area) & (seed_counts >= np.maximum(min_area / 4, 0.03 * areas))
    selected_mask = mask.copy()
    selected_mask.ravel()[pixel_indices[~is_selected[component_labels]]] = False
    return selected_mask


def compute_ellipse_fill(mask: np.ndarray) -> float:
    """Return the ratio of the area of `mask` (y, x) to that of its covariance ellipse: 1 if solid, low if branched."""
    pixel_indices = np.flatnonzero(mask)
    y, x = np.divmod(pixel_indices[:: len(pixel_indices) // 3000 + 1], mask.shape[1])
    return len(pixel_indices) / (4 * np.pi * np.sqrt(np.linalg.det(np.cov(y, x) + np.eye(2) / 12)))


def compute_hull_area(mask: np.ndarray) -> float:
    """Return the area in pixels of the convex hull of a non-empty `mask` (y, x). A pixel is a unit square."""
    rows = np.flatnonzero(mask.any(axis=1))
    left, right = mask.argmax(axis=1)[rows], mask.shape[1] - mask[:, ::-1].argmax(axis=1)[rows]
    return ConvexHull(np.concatenate([np.c_[x, y] for x in (left, right) for y in (rows, rows + 1)])).volume
