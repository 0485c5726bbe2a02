"""Find the count at which a sensor clips, which file metadata rarely specifies."""

import numpy as np

from .cube import CHUNK_BANDS, Cube, split_into_slices

# Some cameras shift their counts up to 16 bits.
_FULL_SCALE_COUNTS = {(2**bits - 1) << shift for bits in range(8, 17) for shift in (0, 16 - bits)}
_MIN_PLATEAU_SIZE = 16
_MAX_SAMPLE_SIZE = 1 << 27
_SAMPLE_LINE_COUNT = 256


def is_full_scale(count: float) -> bool:
    """Return whether `count` is the maximum count of a sensor of 8 to 16 bits."""
    return count in _FULL_SCALE_COUNTS


def has_histogram_spike(values: np.ndarray, level: float) -> bool:
    """Return whether `level` is far more frequent in `values` than the next lower levels and all higher levels."""
    level_count = np.count_nonzero(values == level)
    if level_count < _MIN_PLATEAU_SIZE or 20 * np.count_nonzero(values > level) > level_count:
        return False
    lower_levels, lower_counts = np.unique(values[values < level], return_counts=True)
    return len(lower_levels) >= 8 and bool(level_count > 5 * lower_counts[-3:].max())


def is_clipped_at(counts: np.ndarray, level: float) -> bool:
    """Return whether `counts` (band, y, x) have a plateau of identical top values at `level`.

    The other counts must be noisy, since a uniform area of a synthetic image is a plateau too.
    """
    if not has_histogram_spike(counts, level):
        return False
    is_below_level = (counts[..., 1:] < level) & (counts[..., :-1] < level)
    equal_neighbor_count = np.count_nonzero(is_below_level & (counts[..., 1:] == counts[..., :-1]))
    return bool(equal_neighbor_count < 0.7 * np.count_nonzero(is_below_level))


def has_plateau_at_peak(cube: Cube, peak: float) -> bool:
    """Return whether `cube` is clipped at its `peak`, reading evenly spaced lines of at most 134 million counts."""
    band_count, line_count, column_count = cube.shape
    stride = band_count * line_count * column_count // _MAX_SAMPLE_SIZE + 1
    return any(
        is_clipped_at(cube[bands, lines], peak)
        for lines in split_into_slices(line_count, _SAMPLE_LINE_COUNT)[::stride]
        for bands in split_into_slices(band_count, CHUNK_BANDS)
    )


def infer_ceiling(dtype: np.dtype, peak: float, *clipping_levels: float | None) -> float:
    """Return the lowest saturated count, for counts of `dtype` whose maximum is `peak`.

    `clipping_levels` are the sensor's known ceilings. A level below `peak` has a different scale and is ignored.
    """
    levels = [level for level in clipping_levels if level is not None and level >= peak]
    type_limit = np.inf if dtype.kind == "f" else np.iinfo(dtype).max
    return float(min([*levels, peak if is_full_scale(peak) else type_limit]))
