"""Split the mask of a plant in side view into stem and leaves."""

import numpy as np
from numba import njit

from ...schemas.catalog import LEAF, STEM
from .mask_operations import compute_ellipse_fill, find_occupied_indices


def split_organs(mask: np.ndarray) -> np.ndarray:
    """Return uint8 labels (y, x) for the `mask` of an upright plant: LEAF, STEM, or 0 for background.

    The stem is the longest nearly vertical path through the mask, from its base to the last leaf junction. Its width
    is measured between the junctions. A rosette has no stem.
    """
    organ_labels = mask.astype(np.uint8) * np.uint8(LEAF)
    rows, columns = find_occupied_indices(mask)
    if len(rows) < 20:
        return organ_labels
    cropped_labels = organ_labels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    if compute_ellipse_fill(mask) > 0.55 and cropped_labels.shape[0] < 2 * cropped_labels.shape[1]:
        return organ_labels  # A round, dense mask is a rosette.
    y, x, left, right, fork_counts = _find_vertical_path(np.ascontiguousarray(cropped_labels)).T
    run_widths, run_centers = right - left, (left + right) / 2
    base_length = max(len(run_widths) // 8, 3)
    stem_width = float(np.median(run_widths[:base_length]))
    is_bare_stem = (run_widths <= 1.25 * stem_width + 0.5) & (run_widths >= 0.5 * stem_width)
    junction_indices = np.flatnonzero((run_widths > 1.8 * stem_width + 1) | (fork_counts > 0))
    if len(run_widths) < 6 * stem_width or not len(junction_indices) or is_bare_stem[:base_length].mean() < 0.6:
        return organ_labels
    stem_length = junction_indices[-1] + 1
    if stem_length < 4 * stem_width or is_bare_stem[:stem_length].mean() < 0.15:
        return organ_labels
    # Above the last junction, the stem continues while it keeps its width and direction.
    while (
        stem_length < len(run_widths)
        and is_bare_stem[stem_length]
        and abs(run_centers[stem_length] - run_centers[min(junction_indices[-1] + 1, stem_length)]) <= stem_width / 3
    ):
        stem_length += 1
    # At a junction, the stem's edges are interpolated from the bare sections on both sides.
    path_indices, bare_indices = np.arange(stem_length), np.flatnonzero(is_bare_stem[:stem_length])
    stem_centers, half_widths = (
        np.interp(path_indices, bare_indices, run_centers[bare_indices]),
        np.interp(path_indices, bare_indices, run_widths[bare_indices]) / 2,
    )
    stem_centers[bare_indices[-1] :] += x[bare_indices[-1] : stem_length] - x[bare_indices[-1]]
    for row, start, stop in zip(
        y,
        np.rint(stem_centers - half_widths).astype(int),
        np.rint(stem_centers + half_widths).astype(int),
        strict=False,
    ):
        stem_pixels = cropped_labels[row, max(start, 0) : stop]
        stem_pixels[stem_pixels > 0] = STEM
    return organ_labels


def _find_vertical_path(mask: np.ndarray) -> np.ndarray:
    """Return rows of (y, x, left, right, fork_count) from the base upward. `left:right` is the mask's run at y."""
    scores = _compute_path_scores(mask)
    return np.array(_backtrack_path(mask, scores, *divmod(int(scores.argmax()), scores.shape[1])))


@njit(cache=True, nogil=True)
def _compute_path_scores(mask: np.ndarray) -> np.ndarray:
    """Return the score of the best path that ends in each pixel: +2 per line, −3 per lateral step, −4 per gap."""
    line_count, width = mask.shape
    scores = np.zeros((line_count + 1, width + 2), np.int32)
    for y in range(line_count):
        previous_scores, current_scores, mask_row = scores[y], scores[y + 1], mask[y]
        for x in range(width):
            best_score = max(previous_scores[x + 1], max(previous_scores[x], previous_scores[x + 2]) - 3)
            current_scores[x + 1] = best_score + 2 if mask_row[x] else max(best_score - 4, 0)
    return scores


@njit(cache=True, nogil=True)
def _backtrack_path(mask: np.ndarray, scores: np.ndarray, y: int, x: int) -> list[tuple[int, int, int, int, int]]:
    path, width = [], mask.shape[1]
    while y > 0 and scores[y, x] > 0:
        left, right = x - 1, x - 1
        while right < width and mask[y - 1, right]:
            right += 1
        while left > 0 and right > left and mask[y - 1, left - 1]:
            left -= 1
        previous_row, first_column = mask[max(y - 2, 0)], max(left - 1, 0)
        branch_count = 0
        for column in range(first_column, min(right + 1, width)):
            branch_count += previous_row[column] > 0 and (column == first_column or previous_row[column - 1] == 0)
        path.append((y - 1, x - 1, left, right, max(branch_count - 1, 0)))
        y -= 1
        lateral_x = x - 1 if scores[y, x - 1] > scores[y, x + 1] else x + 1
        x = lateral_x if scores[y, lateral_x] - 3 > scores[y, x] else x
    return path
