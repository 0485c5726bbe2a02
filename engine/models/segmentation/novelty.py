"""Measure how much of an image has colors that the training images did not have."""

import numpy as np

_BIN_WIDTH = 0.5
_MAX_PROTOTYPE_COUNT = 512
_SAMPLE_SIZE = 1024
_MAX_DISTANCE = 0.5  # A cell is novel if it is farther than this from every prototype.
_BRIGHTNESS_WEIGHT = 0.5  # Brightness varies more between images than chromaticity does.


def _get_colors(cells: np.ndarray) -> np.ndarray:
    """Return the mean chromaticity and the weighted brightness (cell, feature) of `cells` (feature, cell)."""
    return np.vstack([cells[:-3], _BRIGHTNESS_WEIGHT * cells[-3:-2]]).T


def assign_color_bins(cells: np.ndarray) -> np.ndarray:
    """Return an integer for each of `cells` (feature, cell), which is equal for cells of similar color."""
    coordinates = np.floor(_get_colors(cells) / _BIN_WIDTH).astype(np.int64)
    return coordinates @ 128 ** np.arange(coordinates.shape[1])


def select_prototypes(cells: np.ndarray) -> np.ndarray:
    """Return one color (prototype, feature) for each of the most frequent color bins of `cells` (feature, cell)."""
    _, first_indices, counts = np.unique(assign_color_bins(cells), return_index=True, return_counts=True)
    frequent_bins = np.argsort(-counts, kind="stable")[:_MAX_PROTOTYPE_COUNT]
    return np.ascontiguousarray(_get_colors(cells[:, first_indices[frequent_bins]]))


def compute_novel_fraction(cells: np.ndarray, cell_mask: np.ndarray, prototypes: np.ndarray) -> float:
    """Return the fraction of `cells` (feature, y, x) in `cell_mask` (y, x) that resemble none of `prototypes`."""
    if not len(indices := np.flatnonzero(cell_mask)):
        return 0.0
    rows, columns = np.divmod(indices[:: -(-len(indices) // _SAMPLE_SIZE)], cell_mask.shape[1])
    colors = _get_colors(cells[:, rows, columns])
    distances = np.zeros((len(colors), len(prototypes)), np.float32)
    for values, prototype_values in zip(colors.T, prototypes.T, strict=True):
        distances += np.square(values[:, None] - prototype_values)
    return float(np.mean(distances.min(axis=1, initial=np.inf) > _MAX_DISTANCE**2))
