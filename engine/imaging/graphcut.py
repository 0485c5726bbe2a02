"""An exact two-label graph cut that runs max-flow only on the pixels that local reduction cannot label."""

import numpy as np
from numba import njit
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, maximum_flow


def compute_graph_cut(scores: np.ndarray, right_weights: np.ndarray, down_weights: np.ndarray) -> np.ndarray:
    """Return the mask (y, x) that maximizes the sum of `scores` inside it minus the weights of the cut edges.

    Of several optimal masks, the smallest is returned.

    Args:
        scores: The integer data term (y, x), positive for plant.
        right_weights: The integer weight (y, x) of the edge from each pixel to its right neighbor.
        down_weights: The integer weight (y, x) of the edge from each pixel to the neighbor below it.
    """
    scores = scores.astype(np.int32)
    labels = _label_persistent_pixels(scores, right_weights, down_weights)
    mask = labels > 0
    unlabeled_indices = np.flatnonzero(labels == 0)
    if len(unlabeled_indices):
        mask.ravel()[unlabeled_indices] = _solve_min_cut(unlabeled_indices, scores, right_weights, down_weights)
    return mask


@njit(cache=True, nogil=True)
def _label_persistent_pixels(scores: np.ndarray, right_weights: np.ndarray, down_weights: np.ndarray) -> np.ndarray:
    """Return labels (y, x): ±1 where a pixel's score exceeds its edge weights, and 0 where it does not.

    The edges to labeled neighbors are added to `scores` in place, until no label changes.
    """
    line_count, width = scores.shape
    labels = np.zeros((line_count, width), np.int8)
    pending_pixels = [(np.int32(0), np.int32(0))][:0]
    for y in range(line_count):
        for x in range(width):
            edge_weight_sum = (
                np.int32(right_weights[y, x]) + right_weights[y, x - 1] + down_weights[y, x] + down_weights[y - 1, x]
            )
            labels[y, x] = np.int8(scores[y, x] > edge_weight_sum) - np.int8(scores[y, x] <= -edge_weight_sum)
            if labels[y, x] == 0:
                pending_pixels.append((np.int32(y), np.int32(x)))

    initial_scores = [scores[y, x] for y, x in pending_pixels]
    has_changed = True
    while has_changed:
        has_changed = False
        for i, (y, x) in enumerate(pending_pixels):
            if labels[y, x]:
                continue
            total_score, unlabeled_weight_sum = np.int64(initial_scores[i]), 0
            for neighbor_y, neighbor_x, weight in (
                (y + 0, x + 1, right_weights[y, x]),
                (y + 0, x - 1, right_weights[y, x - 1]),
                (y + 1, x + 0, down_weights[y, x]),
                (y - 1, x + 0, down_weights[y - 1, x]),
            ):
                if 0 <= neighbor_y < line_count and 0 <= neighbor_x < width:
                    total_score += labels[neighbor_y, neighbor_x] * weight
                    unlabeled_weight_sum += weight if labels[neighbor_y, neighbor_x] == 0 else 0
            scores[y, x] = total_score
            if total_score > unlabeled_weight_sum or total_score <= -unlabeled_weight_sum:
                labels[y, x] = 1 if total_score > 0 else -1
                has_changed = True
    return labels


def _solve_min_cut(
    pixel_indices: np.ndarray, scores: np.ndarray, right_weights: np.ndarray, down_weights: np.ndarray
) -> np.ndarray:
    """Return whether each of the sorted flat `pixel_indices` is on the source (plant) side of the minimum cut."""
    width, node_count = scores.shape[1], len(pixel_indices)
    source, sink, nodes = node_count, node_count + 1, np.arange(node_count)
    node_scores = scores.ravel()[pixel_indices]
    tails, heads = [np.where(node_scores > 0, source, nodes)], [np.where(node_scores > 0, nodes, sink)]
    capacities = [np.abs(node_scores)]
    for index_offset, weights, has_neighbor in (
        (1, right_weights, pixel_indices % width < width - 1),
        (width, down_weights, True),
    ):
        neighbor_nodes = np.minimum(np.searchsorted(pixel_indices, pixel_indices + index_offset), node_count - 1)
        has_edge = has_neighbor & (pixel_indices[neighbor_nodes] == pixel_indices + index_offset)
        tails += [nodes[has_edge], neighbor_nodes[has_edge]]
        heads += [neighbor_nodes[has_edge], nodes[has_edge]]
        capacities += [weights.ravel()[pixel_indices[has_edge]]] * 2
    endpoints = np.concatenate(tails).astype(np.int32), np.concatenate(heads).astype(np.int32)
    graph = sparse.csr_array((np.concatenate(capacities).astype(np.int32), endpoints), shape=(node_count + 2,) * 2)
    residual_graph = (graph - maximum_flow(graph, source, sink).flow) > 0
    is_reachable = np.zeros(node_count + 2, bool)
    is_reachable[breadth_first_order(residual_graph, source, return_predecessors=False)] = True
    return is_reachable[:node_count]
