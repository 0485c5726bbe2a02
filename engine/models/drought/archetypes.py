"""Unsupervised selection of archetypes: their rows, their number and their order."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ....schemas.errors import ModelError
from ....schemas.training import DroughtSettings
from ...traits.indices import IndexSet
from . import block_operations
from .rows import ERROR_COLUMN, VALUE_COLUMNS, Rows
from .sivm import ArchetypeCandidate, IsolationFilter, select_archetypes, select_best_candidate

_MAX_AUTOMATIC_ARCHETYPES = 8
_ISOLATION_SAMPLE_SIZE = 3000
# An archetype after the second must reach this share in this fraction of the captures.
MIN_ARCHETYPE_SHARE, MIN_CAPTURE_FRACTION = 0.1, 0.05
# Each index's signed weight in the senescence score; the first set with an index that the camera covers is used.
# The red edge has the lowest weight, because it also differs between healthy plants.
_SENESCENCE_WEIGHTS = ({"ndvi705": -1, "ndvi": -2, "psri": 4}, {"vi_green": -1}, {"msi": 1})


@dataclass(frozen=True)
class ArchetypeSelection:
    """The archetypes in the order of their selection."""

    candidates: list[ArchetypeCandidate]
    support: dict[int, float]  # By archetype number from 3: the statistic that `drought.keep` tested.


def find_archetypes(
    codes: Rows, sample: np.ndarray, plants: np.ndarray, settings: DroughtSettings
) -> ArchetypeSelection:
    """Select archetypes among the encoded rows.

    Args:
        codes: All rows, with autoencoder codes as their values.
        sample: A representative sample (row, column) of `codes`.
        plants: Each group's plant, shape (group,).
        settings: The number of archetypes or the rule for it, the volume rule and the outlier filter.

    Raises:
        ModelError: There are too few candidates, or they span too few archetypes.
    """
    error_limit, isolation_filter = np.inf, None
    if settings.junk_filter:
        error_limit = 3 * float(np.quantile(sample[:, ERROR_COLUMN], 0.9))
        sample = sample[block_operations.is_candidate(sample, error_limit)]
        if len(sample) < 10:
            raise ModelError(
                f"only {len(sample)} spectra are archetype candidates (in a mask's interior and no outliers), "
                "expected at least 10: "
                "train on more or larger plants, or set drought.junk_filter = false"
            )
        isolation_filter = IsolationFilter.from_sample(
            sample[:: len(sample) // _ISOLATION_SAMPLE_SIZE + 1, VALUE_COLUMNS]
        )

    def find_best_candidate(score_points: Callable[[np.ndarray], np.ndarray]) -> ArchetypeCandidate | None:
        return select_best_candidate(
            codes.map(
                partial(
                    block_operations.find_best_candidate,
                    score_points=score_points,
                    error_limit=error_limit,
                    isolation_filter=isolation_filter,
                )
            )
        )

    center = sample[:, VALUE_COLUMNS].mean(axis=0, dtype=float)
    candidates = select_archetypes(
        find_best_candidate, center, settings.archetypes or _MAX_AUTOMATIC_ARCHETYPES, settings.volume
    )
    if len(candidates) < (settings.archetypes or 2):
        raise ModelError(
            f"the spectra are too similar: they span {len(candidates)} archetypes, expected {settings.archetypes or 2}"
        )
    if settings.archetypes or len(candidates) == 2:
        return ArchetypeSelection(candidates, {})

    archetype_counts, points = range(3, len(candidates) + 1), np.array([candidate.point for candidate in candidates])
    compute_block_shares = partial(
        block_operations.compute_last_archetype_shares, archetypes=points, archetype_counts=archetype_counts
    )
    (shares,) = block_operations.merge_block_results(codes.map(compute_block_shares), len(plants))
    selected_count, support = 2, {}
    for archetype_count, share in zip(archetype_counts, shares.T, strict=True):
        support[archetype_count], is_supported = _evaluate_support(share, plants, settings.keep)
        if is_supported and selected_count == archetype_count - 1:
            selected_count = archetype_count
    return ArchetypeSelection(candidates[:selected_count], support)


def _evaluate_support(share: np.ndarray, plants: np.ndarray, rule: str) -> tuple[float, bool]:
    """Return the support statistic of an archetype's `share` (group,), and whether it satisfies `rule`."""
    if rule == "mean_share":
        return float(np.nanmean(share)), bool(np.nanmean(share) >= MIN_ARCHETYPE_SHARE)
    # Count captures, because a mean share would reject the stressed archetype if most plants are healthy.
    reaches_min_share = share >= MIN_ARCHETYPE_SHARE
    fraction = reaches_min_share.sum() / np.isfinite(share).sum()
    return float(fraction), bool(fraction >= MIN_CAPTURE_FRACTION and len(set(plants[reaches_min_share])) >= 3)


def select_senescence_indices(wavelengths: np.ndarray) -> tuple[IndexSet, dict[str, int]]:
    """Return the senescence indices that `wavelengths` (nm) cover and their weights, or raise a ModelError."""
    for index_weights in _SENESCENCE_WEIGHTS:
        if len((indices := IndexSet(wavelengths, list(index_weights))).weights):
            return indices, index_weights
    raise ModelError(
        f"{wavelengths.min():g}–{wavelengths.max():g} nm covers no pigment or water index, so senescence cannot "
        "be estimated: it requires 670 nm with 550 or 800 nm, 705 with 750 nm, or 820 with 1600 nm"
    )


def compute_senescence(spectra: np.ndarray, wavelengths: np.ndarray) -> np.ndarray:
    """Return the senescence (sample,) of `spectra` (sample, band) at `wavelengths` in nm.

    It is computed from red-edge and pigment indices, and scaled from 0 (greenest sample) to 1 (most senescent).
    """
    indices, index_weights = select_senescence_indices(wavelengths)
    weighted_sum = np.sum(
        [index_weights[name] * values for name, values in indices.of_spectra(spectra).items()], axis=0, dtype=float
    )
    return (weighted_sum - weighted_sum.min()) / (np.ptp(weighted_sum) or 1)
