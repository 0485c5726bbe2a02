"""Mean, median and standard deviation of per-pixel quantities, for every organ."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
from numba import njit

from ...schemas.catalog import STATISTICS
from ...schemas.records import join_flags
from ...schemas.tables import TraitValue
from ..imaging.label_mask import LabelMask
from .interface import Quantity

MAX_INVALID_FRACTION = 0.05
MIN_PIXEL_COUNT = 50
NO_VALID_PIXELS = "every pixel is saturated, ignored or undefined"
_SAMPLE_SIZE = 128


def summarize_quantities(quantities: Iterable[Quantity], label_mask: LabelMask) -> Iterator[TraitValue]:
    """Yield the statistics of each quantity for each part of `label_mask`, over the pixels with a finite value."""
    parts = list(label_mask)
    for quantity in quantities:
        statistic_names = ["mean"] if quantity.is_mean_only else STATISTICS
        statistics_by_span = {}  # Without a stem, the leaves have the same pixels as the plant.
        for part in parts:
            results, flags = (None, None, None), {}
            reason = part.absence_reason or quantity.reason or quantity.region_reasons.get(part.region)
            if quantity.values is not None and not reason:
                values = quantity.values[part.span]
                if (span := (part.span.start, part.span.stop)) not in statistics_by_span:
                    statistics_by_span[span] = compute_statistics(values, quantity.is_mean_only)
                valid_count, *results, has_outliers = statistics_by_span[span]
                flags = dict.fromkeys(STATISTICS, get_pixel_flags(valid_count, len(values), has_outliers))
                flags["median"] = get_pixel_flags(valid_count, len(values))
                if region_flag := quantity.region_flags.get(part.region):
                    flags = {statistic: join_flags(names, region_flag) for statistic, names in flags.items()}
                reason = None if valid_count else NO_VALID_PIXELS
            for statistic, result in zip(statistic_names, results, strict=False):
                trait = f"{quantity.name}_{statistic}"
                yield TraitValue(
                    part.region, part.organ, trait, result, reason, flags.get(statistic, ""), bands=quantity.bands
                )


def get_pixel_flags(valid_count: int, pixel_count: int, has_outliers: bool = False) -> str:
    """Return the flags of a value that was computed from `valid_count` of an organ's `pixel_count` pixels."""
    has_invalid_pixels = valid_count < (1 - MAX_INVALID_FRACTION) * pixel_count
    return _join_pixel_flags(0 < valid_count < MIN_PIXEL_COUNT, has_invalid_pixels, has_outliers)


@cache
def _join_pixel_flags(has_few_pixels: bool, has_invalid_pixels: bool, has_outliers: bool) -> str:
    return join_flags(few_pixels=has_few_pixels, invalid_pixels=has_invalid_pixels, extreme_pixels=has_outliers)


def compute_statistics(
    values: np.ndarray, is_mean_only: bool = False
) -> tuple[int, float | None, float | None, float | None, bool]:
    """Compute the statistics of the finite elements of `values` (pixel).

    Returns:
        The count, mean, median and standard deviation, and whether a few outliers dominate the mean and the
        deviation, as where a ratio's denominator nears zero. With `is_mean_only`, the median and deviation are None.
    """
    valid_values = values.copy()
    mean, deviation = _compute_moments(valid_values)
    if not np.isfinite(mean):
        valid_values = valid_values[np.isfinite(valid_values)]
        if not len(valid_values):
            return 0, None, None, None, False
        mean, deviation = _compute_moments(valid_values)
    valid_count = len(valid_values)
    sample = np.sort(valid_values[:: valid_count // _SAMPLE_SIZE + 1])
    tail_count = len(sample) // 50
    sample_range, sample_median = sample[-1 - tail_count] - sample[tail_count], sample[len(sample) // 2]
    has_outliers = bool(deviation > max(2 * sample_range, abs(sample_median) / 2))
    if is_mean_only:
        return valid_count, mean, None, None, has_outliers
    middle_index = valid_count // 2
    valid_values.partition(middle_index)  # NumPy vectorizes a partition with one pivot; np.median uses two.
    median = float(valid_values[middle_index])
    if valid_count % 2 == 0:
        median = (median + float(valid_values[:middle_index].max())) / 2
    return valid_count, mean, median, deviation, has_outliers


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _compute_moments(values: np.ndarray) -> tuple[float, float]:
    shift, total, sum_of_squares = np.float64(values[0]), 0.0, 0.0
    for i in range(len(values)):
        total += values[i] - shift
        sum_of_squares += (values[i] - shift) ** 2
    mean = total / len(values)
    return float(shift + mean), np.sqrt(max(sum_of_squares / len(values) - mean**2, 0.0))
