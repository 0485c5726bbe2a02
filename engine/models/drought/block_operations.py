"""The steps of drought training that workers apply to one block of rows."""

from collections.abc import Callable

import numpy as np

from ....schemas.training import DroughtSettings
from ..spectra import QUALITY_CANDIDATE, QUALITY_SCORABLE, QUALITY_TRAINABLE, Superpixels, preprocess_spectra
from .autoencoder import Autoencoder
from .histograms import compute_area_weighted_means
from .model import DroughtModel
from .rows import AREA_COLUMN, ERROR_COLUMN, GROUP_COLUMN, QUALITY_COLUMN, SAMPLE_ORDER_COLUMN, VALUE_COLUMNS
from .simplex import compute_simplex_coefficients
from .sivm import ArchetypeCandidate, IsolationFilter, find_best_point


def build_rows(
    superpixels: Superpixels,
    group: int | np.ndarray,
    wavelengths: np.ndarray,
    seed: list[int],
    settings: DroughtSettings,
) -> np.ndarray:
    """Convert superpixels to training rows (row, column).

    Args:
        superpixels: The spectra and their properties.
        group: One group index for all rows, or an array with a distinct index for each row.
        wavelengths: The model's band centers in nm.
        seed: Seeds the group's sampling order.
        settings: The preprocessing options.
    """
    spectra, quality_level = preprocess_spectra(
        superpixels, wavelengths, normalize=settings.normalise, junk_filter=settings.junk_filter
    )
    rows = np.zeros((len(spectra), VALUE_COLUMNS.start + len(wavelengths)), np.float32)
    rows[:, GROUP_COLUMN], rows[:, AREA_COLUMN], rows[:, VALUE_COLUMNS] = group, superpixels.area, spectra
    rows[:, QUALITY_COLUMN] = quality_level
    is_trainable = rows[:, QUALITY_COLUMN] >= QUALITY_TRAINABLE
    rows[:, SAMPLE_ORDER_COLUMN] = np.inf
    rows[is_trainable, SAMPLE_ORDER_COLUMN] = (
        0 if np.ndim(group) else np.random.default_rng(seed).permutation(np.count_nonzero(is_trainable))
    )
    return rows


def sample_rows(block: np.ndarray, first_row: int, quota: np.ndarray) -> np.ndarray:
    """Return the rows of `block` whose sampling order is below their group's `quota` (group,)."""
    return block[block[:, SAMPLE_ORDER_COLUMN] < quota[block[:, GROUP_COLUMN].astype(int)]]


def mask_untrainable_values(block: np.ndarray) -> np.ndarray:
    """Return the spectra of `block` as float64, with NaN in rows whose quality is too low for training."""
    values = block[:, VALUE_COLUMNS].astype(float)
    values[block[:, QUALITY_COLUMN] < QUALITY_TRAINABLE] = np.nan
    return values


def encode_block(block: np.ndarray, autoencoder: Autoencoder) -> np.ndarray:
    """Return `block` with codes in place of spectra, and with the reconstruction errors filled in."""
    codes, errors = autoencoder.encode(block[:, VALUE_COLUMNS])
    encoded_block = np.hstack([block[:, : VALUE_COLUMNS.start], codes])
    encoded_block[:, ERROR_COLUMN] = errors
    return encoded_block


def is_candidate(block: np.ndarray, error_limit: float) -> np.ndarray:
    """Return whether each row is eligible as an archetype, by its quality level and `error_limit`."""
    return (block[:, QUALITY_COLUMN] == QUALITY_CANDIDATE) & (block[:, ERROR_COLUMN] <= error_limit)


def find_best_candidate(
    block: np.ndarray,
    first_row: int,
    score_points: Callable[[np.ndarray], np.ndarray],
    error_limit: float,
    isolation_filter: IsolationFilter | None,
) -> ArchetypeCandidate | None:
    """Return the eligible row with the highest score, or None. `first_row` is the block's offset in all rows."""
    row_indices = np.flatnonzero(is_candidate(block, error_limit))
    return find_best_point(block[row_indices, VALUE_COLUMNS], first_row + row_indices, score_points, isolation_filter)


def compute_last_archetype_shares(
    block: np.ndarray, first_row: int, archetypes: np.ndarray, archetype_counts: range
) -> tuple[np.ndarray, ...]:
    """Return the block's groups and, for each n in `archetype_counts`, the share of archetype n among the first n."""
    block = block[block[:, QUALITY_COLUMN] >= QUALITY_SCORABLE]
    groups, group_indices = np.unique(block[:, GROUP_COLUMN].astype(int), return_inverse=True)
    last_coefficients = np.array(
        [
            compute_simplex_coefficients(block[:, VALUE_COLUMNS], archetypes[:archetype_count])[:, -1]
            for archetype_count in archetype_counts
        ]
    )
    return groups, compute_area_weighted_means(last_coefficients.T, block[:, AREA_COLUMN], group_indices, len(groups))


def remove_block_background(block: np.ndarray, model: DroughtModel) -> np.ndarray:
    """Return a copy of `block` with the background subtracted from its mixed spectra."""
    block = block.copy()
    model.remove_background(block[:, VALUE_COLUMNS], block[:, QUALITY_COLUMN])
    return block


def score_block(block: np.ndarray, first_row: int, model: DroughtModel) -> tuple[np.ndarray, ...]:
    """Return the block's groups with their median errors, shares and scores, as the scoring stage computes them."""
    groups, group_indices = np.unique(block[:, GROUP_COLUMN].astype(int), return_inverse=True)
    coefficients_and_errors = model.compute_prepared_coefficients(
        block[:, VALUE_COLUMNS].copy(), block[:, QUALITY_COLUMN]
    )
    return groups, *model.summarize_plants(*coefficients_and_errors, block[:, AREA_COLUMN], group_indices)


def merge_block_results(block_results: list[tuple[np.ndarray, ...]], group_count: int) -> list[np.ndarray]:
    """Merge each block's (groups, *arrays) into arrays over all groups; NaN for a group with no usable row."""
    merged_arrays = [np.full((group_count, *values.shape[1:]), np.nan) for values in block_results[0][1:]]
    for block_groups, *arrays in block_results:
        for merged_array, values in zip(merged_arrays, arrays, strict=True):
            merged_array[block_groups] = values
    return merged_arrays
