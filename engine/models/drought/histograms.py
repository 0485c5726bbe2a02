"""Aggregate the archetype coefficients of superpixels into the shares and scores of plants."""

from dataclasses import dataclass
from typing import Self

import numpy as np


def compute_area_weighted_means(
    values: np.ndarray, area: np.ndarray, group_indices: np.ndarray, group_count: int
) -> np.ndarray:
    """Return the area-weighted means (group, column) of `values` (row, column); NaN for a group with no rows."""
    total_area = np.bincount(group_indices, area, group_count)
    sums = np.array([np.bincount(group_indices, area * column, group_count) for column in values.T])
    return (sums / np.where(total_area, total_area, np.nan)).T


@dataclass(frozen=True)
class Histograms:
    """The archetype shares and the score of each group."""

    shares: np.ndarray  # (group, archetype): the belongingness histograms
    scores: np.ndarray  # (group,) from 0 to 1

    @classmethod
    def from_coefficients(
        cls,
        coefficients: np.ndarray,
        senescence: np.ndarray,
        area: np.ndarray,
        group_indices: np.ndarray,
        group_count: int,
    ) -> Self:
        """Aggregate `coefficients` (superpixel, archetype) by group, weighted by `area` (superpixel,).

        `senescence` (archetype,) ranges from 0 to 1. A score is the root mean square of the superpixels' senescence:
        leaves die in patches, whereas healthy plants differ in overall greenness, so an arithmetic mean would not
        distinguish a slightly paler plant from one with dead tips.
        """
        means = compute_area_weighted_means(
            np.c_[coefficients, (coefficients @ senescence) ** 2], area, group_indices, group_count
        )
        return cls(means[:, :-1], np.sqrt(means[:, -1]))

    @property
    def points(self) -> np.ndarray:
        """Coordinates for clustering by Hellinger distance, which is sensitive to small shares of dead tissue."""
        return np.sqrt(self.shares)
