"""Hold out images and parts of images, and evaluate and calibrate a network on them."""

from collections.abc import Sequence
from itertools import pairwise, product

import numpy as np

from .inference import PLANT_CODE
from .model import compute_code_probabilities

_GRID_SIZE = 4  # An image is divided into this many rows and columns of tiles, and one tile in this many is held out.
_WHOLE_IMAGE_PERIOD = 5  # One image in this many is held out whole.
_TEMPERATURES = np.geomspace(0.7, 2.2, 24)


def select_held_out_pixels(masks: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the pixels (y, x) of each of `masks` on which to evaluate: every fifth image, and a quarter of the others.

    A whole image tests other lighting and other plants, but one or two are too few to compare two segmenters.
    """
    plant_indices = [index for index, mask in enumerate(masks) if mask.any()]
    whole_indices = plant_indices[_WHOLE_IMAGE_PERIOD - 1 :: _WHOLE_IMAGE_PERIOD]
    return [np.ones_like(mask) if index in whole_indices else _select_tiles(mask) for index, mask in enumerate(masks)]


def _select_tiles(mask: np.ndarray) -> np.ndarray:
    """Return a quarter of the tiles of a grid that divides the plant pixels evenly, however small the plant is."""
    edges = []
    for axis in (1, 0):
        cumulative_counts = np.cumsum(mask.sum(axis=axis) + 1e-6)
        quantiles = np.arange(1, _GRID_SIZE) / _GRID_SIZE * cumulative_counts[-1]
        edges.append([0, *np.searchsorted(cumulative_counts, quantiles), len(cumulative_counts)])
    tiles = [(slice(*rows), slice(*columns)) for rows, columns in product(*map(pairwise, edges))]
    held_out_mask = np.zeros_like(mask)
    for tile in sorted(tiles, key=lambda tile: -np.count_nonzero(mask[tile]))[1::_GRID_SIZE]:
        held_out_mask[tile] = True
    return held_out_mask


def compute_dice(first_mask: np.ndarray, second_mask: np.ndarray) -> float:
    """Return the Dice coefficient of two boolean arrays, or 1 if both are empty."""
    total = np.count_nonzero(first_mask) + np.count_nonzero(second_mask)
    return float(2 * np.count_nonzero(first_mask & second_mask) / total) if total else 1.0


def fit_temperature(code_counts: np.ndarray, dice: np.ndarray) -> float:
    """Return the temperature at which the mean expected Dice is closest to the mean of `dice`.

    Args:
        code_counts: The number of held-out pixels (image, code) with each logit code.
        dice: The Dice on those pixels (image,).
    """
    areas = code_counts[:, PLANT_CODE:].sum(axis=1)
    if not (has_plant := areas > 0).any():
        return float(_TEMPERATURES[-1])

    def compute_error(temperature: float) -> float:
        sums = code_counts[has_plant] * compute_code_probabilities(temperature)
        expected_dice = 2 * sums[:, PLANT_CODE:].sum(axis=1) / (areas[has_plant] + sums.sum(axis=1))
        return abs(np.mean(expected_dice - dice[has_plant]))

    return float(min(_TEMPERATURES, key=compute_error))
