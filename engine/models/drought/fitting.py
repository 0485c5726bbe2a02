"""Fit a drought model, with the same steps for rows in memory and rows on a cluster."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ....schemas.errors import ModelError
from ....schemas.training import DroughtSettings
from . import block_operations
from .archetypes import compute_senescence, find_archetypes, select_senescence_indices
from .autoencoder_fitting import train_autoencoder
from .model import DroughtModel
from .rows import ERROR_COLUMN, GROUP_COLUMN, VALUE_COLUMNS, Rows

MIN_SPECTRA = 50


@dataclass(frozen=True)
class DroughtFit:
    """A fitted model with the diagnostics of its training."""

    model: DroughtModel
    archetype_rows: list[int]
    shares: np.ndarray  # (group, archetype)
    scores: np.ndarray
    support: dict[int, float]
    training_error: float
    held_out_error: float
    sample: np.ndarray  # The rows that the autoencoder was trained and tested on.


def fit_drought(
    rows: Rows, group_sizes: np.ndarray, plants: np.ndarray, wavelengths: np.ndarray, settings: DroughtSettings
) -> DroughtFit:
    """Train the autoencoder, select the archetypes and score every group.

    Args:
        rows: The training rows of all groups.
        group_sizes: Each group's row count.
        plants: Each group's plant.
        wavelengths: The band centers in nm.
        settings: The training settings.

    Raises:
        ModelError: The wavelengths or the spectra are insufficient.
    """
    select_senescence_indices(wavelengths)  # Fails before training if the wavelengths cover no index.
    rng = np.random.default_rng(settings.seed)
    sample = np.concatenate(
        rows.map(partial(block_operations.sample_rows, quota=allocate_sample_quota(group_sizes, settings.sample, rng)))
    )
    if len(sample) < MIN_SPECTRA:
        raise ModelError(
            f"there are {len(sample)} usable spectra, and training requires at least {MIN_SPECTRA}: "
            "select more captures, or decrease superpixels.size"
        )
    mean, variance = rows.compute_moments(block_operations.mask_untrainable_values)
    scale = np.sqrt(variance) + 1e-4 * np.abs(mean).mean()
    is_held_out = _select_held_out_rows(sample, plants, rng)
    autoencoder = train_autoencoder(
        sample[~is_held_out, VALUE_COLUMNS], mean.astype(np.float32), scale.astype(np.float32), settings
    )

    encode_block = partial(block_operations.encode_block, autoencoder=autoencoder)
    encoded_sample = encode_block(sample)
    selection = find_archetypes(
        rows.transform_blocks(encode_block, encoded_sample.shape[1]), encoded_sample, plants, settings
    )
    spectra = rows.take([candidate.row for candidate in selection.candidates])[:, VALUE_COLUMNS]
    senescence = compute_senescence(spectra, wavelengths)
    order = np.argsort(senescence, kind="stable")
    model = DroughtModel(
        wavelengths,
        settings.normalise,
        settings.junk_filter,
        autoencoder,
        np.array([selection.candidates[i].point for i in order]),
        spectra[order],
        senescence[order],
        error_limit=np.inf,
    )
    errors, shares, scores = block_operations.merge_block_results(
        rows.map(partial(block_operations.score_block, model=model)), len(plants)
    )
    model = replace(model, error_limit=3 * float(np.nanquantile(errors, 0.95)))
    training_error, held_out_error = (
        float(encoded_sample[row_mask, ERROR_COLUMN].mean()) for row_mask in (~is_held_out, is_held_out)
    )
    archetype_rows = [selection.candidates[i].row for i in order]
    return DroughtFit(model, archetype_rows, shares, scores, selection.support, training_error, held_out_error, sample)


def allocate_sample_quota(group_sizes: np.ndarray, sample_size: int, rng: np.random.Generator) -> np.ndarray:
    """Divide `sample_size` rows equally among groups, limited by `group_sizes`; return each group's row count."""
    sorted_sizes = np.sort(group_sizes)
    totals_by_quota = np.cumsum(sorted_sizes) + sorted_sizes * np.arange(len(group_sizes))[::-1]
    exhausted_count = np.searchsorted(totals_by_quota, sample_size, side="right")
    if exhausted_count == len(group_sizes):
        return group_sizes
    base_quota, remainder = divmod(
        sample_size - sorted_sizes[:exhausted_count].sum(), len(group_sizes) - exhausted_count
    )
    quota = np.minimum(group_sizes, base_quota)
    quota[rng.choice(np.flatnonzero(group_sizes > base_quota), remainder, replace=False)] += 1
    return quota


def _select_held_out_rows(sample: np.ndarray, plants: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a mask of the rows of a tenth of the plants, or of a tenth of the rows if there are under 10 plants."""
    unique_plants, plant_indices = np.unique(plants[sample[:, GROUP_COLUMN].astype(int)], return_inverse=True)
    unit_indices = plant_indices if len(unique_plants) >= 10 else np.arange(len(sample))
    return rng.permutation(unit_indices.max() + 1)[unit_indices] % 10 == 0
