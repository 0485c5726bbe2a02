import maxflow
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from phenomill.engine.imaging.graphcut import compute_graph_cut


def compute_energy(mask, scores, right_weights, down_weights):
    cut_weight = (
        right_weights[:, :-1][mask[:, :-1] != mask[:, 1:]].sum() + down_weights[:-1][mask[:-1] != mask[1:]].sum()
    )
    return cut_weight - scores[mask].sum()


@given(st.integers(0, 10_000), st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 30, 100, 400]))
def test_compute_graph_cut_matches_the_energy_of_pymaxflow(seed, line_count, width, max_weight):
    rng = np.random.default_rng(seed)
    scores = rng.integers(-200, 200, (line_count, width))
    right_weights, down_weights = rng.integers(0, max_weight, (2, line_count, width)).astype(np.int16)
    right_weights[:, -1] = down_weights[-1] = 0
    graph = maxflow.Graph[int]()
    nodes = graph.add_grid_nodes((line_count, width))
    for weights, structure in (
        (right_weights, [[0, 0, 0], [0, 0, 1], [0, 0, 0]]),
        (down_weights, [[0, 0, 0], [0, 0, 0], [0, 1, 0]]),
    ):
        graph.add_grid_edges(nodes, weights, np.array(structure), symmetric=True)
    graph.add_grid_tedges(nodes, np.maximum(-scores, 0), np.maximum(scores, 0))
    graph.maxflow()
    actual_mask, expected_mask = compute_graph_cut(scores, right_weights, down_weights), graph.get_grid_segments(nodes)
    assert compute_energy(actual_mask, scores, right_weights, down_weights) == compute_energy(
        expected_mask, scores, right_weights, down_weights
    )
