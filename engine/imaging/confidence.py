"""The confidence of each region of a mask: its expected Dice coefficient under the segmenter's plant probability."""

import numpy as np
from numba import njit

from .label_mask import CODES_PER_REGION, LabelMask

MIN_CONFIDENCE = 0.9  # A region below this confidence is flagged `mask_uncertain`.
_MIN_PLANT_FRACTION = 0.001  # Less probability than this fraction of an empty pot's area is background noise.


def compute_confidences(
    probability: np.ndarray, label_mask: LabelMask, pot_labels: np.ndarray | None, min_area: int
) -> np.ndarray:
    """Return the expected Dice of each region, 2 · Σ_mask p / (|mask| + Σ p), from 0 to 1.

    Probability outside every mask counts toward the pot in which it lies. An empty region has the confidence 1, or 0
    if its pot contains the probability of a plant: `min_area` pixels, and a thousandth of the pot.

    Args:
        probability: The plant probability (y, x) as uint8, where 255 is certain.
        label_mask: The regions, with the shape of `probability`.
        pot_labels: Each pixel's pot number (y, x), from 1 and 0 outside the tray, or None without a tray.
        min_area: The area in pixels of the smallest plant.

    Returns:
        One confidence per region.
    """
    if (probability.dtype, probability.shape) != (np.uint8, label_mask.image.shape):
        raise ValueError(
            f"probability is {probability.dtype} of shape {probability.shape}; "
            f"expected uint8 of shape {label_mask.image.shape}"
        )
    sums = _sum_by_region(probability, label_mask.image, pot_labels, label_mask.region_count)
    mask_areas, inside_sums, background_areas, outside_sums = sums[:, 1:] / np.array([[1], [255], [1], [255]])
    is_confidently_empty = outside_sums < np.maximum(min_area, _MIN_PLANT_FRACTION * background_areas)
    expected_dice = 2 * inside_sums / np.maximum(mask_areas + inside_sums + outside_sums, 1)
    return np.where(mask_areas > 0, expected_dice, is_confidently_empty)


@njit(cache=True, nogil=True)
def _sum_by_region(
    probability: np.ndarray, codes: np.ndarray, pot_labels: np.ndarray | None, region_count: int
) -> np.ndarray:
    """Return (4, region + 1): the area and the summed probability of each mask, and then of its pot's background."""
    sums = np.zeros((4, region_count + 1), np.int64)
    line_count, width = probability.shape
    for y in range(line_count):
        x = 0
        while x < width:  # A run of equal labels is summed in registers.
            start, code, pot, total = x, codes[y, x], 1 if pot_labels is None else pot_labels[y, x], 0
            while x < width and codes[y, x] == code and (pot_labels is None or pot_labels[y, x] == pot):
                total += probability[y, x]
                x += 1
            row, region = (0, np.int64(code // CODES_PER_REGION)) if code else (2, np.int64(pot))
            if region <= region_count:
                sums[row, region] += x - start
                sums[row + 1, region] += total
    return sums
