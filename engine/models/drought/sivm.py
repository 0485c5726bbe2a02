"""Archetype selection by simplex volume maximization (Thurau et al. 2010), with one data pass per archetype."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, Self

import numpy as np

from ...imaging.cube import split_into_slices
from ..distances import compute_squared_distances

VolumeRule = Literal["exact", "thurau"]
_NEIGHBOR_COUNT = 5


class ArchetypeCandidate(NamedTuple):
    """A point with its volume score and its index among all rows."""

    score: float
    row: int
    point: np.ndarray


@dataclass(frozen=True)
class IsolationFilter:
    """Detects isolated points: those with too few of the sample `points` within `radius`, a squared distance."""

    points: np.ndarray
    radius: float

    @classmethod
    def from_sample(cls, points: np.ndarray) -> Self:
        """Create a filter whose radius accepts 99% of the sample `points` (point, feature)."""
        points = points.astype(float)
        return cls(points, float(np.quantile(_compute_neighbor_distances(points, points), 0.99)))

    def has_neighbors(self, points: np.ndarray) -> np.ndarray:
        """Return whether each of `points` (point, feature) has enough neighbors within the radius."""
        return _compute_neighbor_distances(points.astype(float), self.points) <= self.radius


def _compute_neighbor_distances(points: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Return each point's squared distance to its neighbor of rank `_NEIGHBOR_COUNT` in `sample`."""
    rank = min(_NEIGHBOR_COUNT, len(sample) - 1)
    # Blocks of 32 points fit the CPU cache.
    distance_blocks = (
        compute_squared_distances(points[row_slice], sample) for row_slice in split_into_slices(len(points), 32)
    )
    return np.concatenate([np.partition(distances, rank, axis=1)[:, rank] for distances in distance_blocks])


def select_archetypes(
    find_best_candidate: Callable[[Callable[[np.ndarray], np.ndarray]], ArchetypeCandidate | None],
    center: np.ndarray,
    archetype_count: int,
    rule: VolumeRule,
) -> list[ArchetypeCandidate]:
    """Select `archetype_count` archetypes, or fewer if the data spans no more.

    Args:
        find_best_candidate: Makes one pass over the data, and returns the point that maximizes its argument.
        center: The data's mean (feature,). The first archetype is the point farthest from it.
        archetype_count: The maximum number of archetypes.
        rule: "exact" maximizes the volume, and "thurau" the published approximation.
    """
    archetypes: list[ArchetypeCandidate] = []
    while len(archetypes) < archetype_count:
        vertices = np.array([candidate.point for candidate in archetypes] or [center], float)
        score_points = partial(
            _compute_squared_heights if rule == "exact" or len(archetypes) < 2 else _compute_thurau_scores,
            vertices=vertices,
        )
        candidate = find_best_candidate(score_points)
        if candidate is None or (
            archetypes and _compute_squared_heights(candidate.point[None], vertices)[0] <= 1e-10 * archetypes[0].score
        ):
            break
        archetypes.append(candidate)
    return archetypes


def find_best_point(
    points: np.ndarray,
    row_indices: np.ndarray,
    score_points: Callable[[np.ndarray], np.ndarray],
    isolation_filter: IsolationFilter | None,
) -> ArchetypeCandidate | None:
    """Return the highest-scoring of `points` that is not isolated, or None. Ties select the lowest index.

    `row_indices` gives each point's index among all rows.
    """
    scores = score_points(points.astype(float))
    order = np.argsort(-scores, kind="stable")
    # The isolation test is expensive, so it runs in batches from the highest score down.
    for start in range(0, len(order), 128):
        top_indices = order[start : start + 128]
        top_indices = (
            top_indices[isolation_filter.has_neighbors(points[top_indices])] if isolation_filter else top_indices
        )
        if len(top_indices):
            return ArchetypeCandidate(
                float(scores[top_indices[0]]), int(row_indices[top_indices[0]]), points[top_indices[0]].astype(float)
            )
    return None


def select_best_candidate(candidates: list[ArchetypeCandidate | None]) -> ArchetypeCandidate | None:
    """Return the candidate with the highest score, or None. Ties select the lowest row index."""
    return max(filter(None, candidates), key=lambda candidate: (candidate.score, -candidate.row), default=None)


def _compute_squared_heights(points: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """Return the squared distances from the affine hull of `vertices`, which determine the new simplex volume."""
    offsets = points - vertices[0]
    basis = np.linalg.qr((vertices[1:] - vertices[0]).T).Q
    offsets -= offsets @ basis @ basis.T
    return np.einsum("ij,ij->i", offsets, offsets)


def _compute_thurau_scores(points: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """Return the published volume score, which assumes that all edges are as long as the longest."""
    distances = compute_squared_distances(points, vertices)
    distance_sum, square_sum = distances.sum(axis=1), (distances**2).sum(axis=1)
    max_edge = compute_squared_distances(vertices, vertices).max()
    scores = max_edge * distance_sum + (distance_sum**2 - square_sum) / 2 - (len(vertices) - 1) / 2 * square_sum
    return np.where(distances.min(axis=1) > 1e-10 * max_edge, scores, -np.inf)
