"""Distinguish soil, sand and pots from dead leaves of the same color by their position relative to the plant."""

import numpy as np
from numba import njit
from scipy import ndimage

from .attached_objects import find_attached_objects
from .dead_tissue import has_leafy_outline
from .filters import dilate_mask
from .mask_operations import compute_hull_area

_float32 = np.float32


def suppress_background(
    brown_score: np.ndarray, green_score: np.ndarray, seed_mask: np.ndarray, planes: np.ndarray
) -> None:
    """Lower `brown_score` in place where it matches a brown background, such as sand or cardboard.

    Args:
        brown_score: The score (y, x) of brown tissue, from −1 to 1.
        green_score: The score (y, x) of green tissue, from −1 to 1.
        seed_mask: The pixels (y, x) that are certainly green tissue.
        planes: The false-color image (plane, y, x).
    """
    frame_indices = _get_frame_indices(brown_score.shape)
    brown_frame_indices = frame_indices[((brown_score > -0.8) & (green_score <= 0)).ravel()[frame_indices]]
    if len(brown_frame_indices) > 0.6 * len(frame_indices):  # Dead leaves do not line the frame.
        _suppress_spectra(brown_score, planes, brown_frame_indices)
    border_indices = find_border_pixels(seed_mask, green_score < 0)
    brown_border_indices = border_indices[brown_score.ravel()[border_indices] > -0.8]
    is_brown_background = len(brown_border_indices) > 0.5 * len(border_indices) and np.count_nonzero(
        brown_score > -0.8
    ) >= 2 * np.count_nonzero(seed_mask)
    is_brown_background = is_brown_background and not _is_dying_plant(brown_score, green_score, brown_border_indices)
    if not (is_brown_background or _surrounds_centroid(brown_border_indices, border_indices, seed_mask.shape[1])):
        return
    is_margin, green_mask = np.zeros(brown_score.shape, bool), green_score > 0
    for candidate in find_attached_objects((brown_score > 0) & ~green_mask, green_mask, 20):
        if not candidate.touches_border and candidate.is_leaf_margin():
            is_margin[candidate.box] |= dilate_mask(candidate.mask)
    margin_scores = brown_score[is_margin]
    _suppress_spectra(brown_score, planes, brown_border_indices[~is_margin.ravel()[brown_border_indices]])
    brown_score[is_margin] = margin_scores


def _get_frame_indices(shape: tuple[int, ...]) -> np.ndarray:
    """Return the flat indices of the outermost pixels of an image of `shape` (y, x)."""
    columns, row_starts = np.arange(shape[1]), np.arange(shape[0]) * shape[1]
    return np.concatenate([columns, row_starts[-1] + columns, row_starts, row_starts + columns[-1]])


def _suppress_spectra(brown_score: np.ndarray, planes: np.ndarray, background_indices: np.ndarray) -> None:
    """Lower `brown_score` in place where `planes` resemble most of their pixels at the flat `background_indices`."""
    spectra = planes.reshape(len(planes), -1)
    background_spectra = spectra[:, background_indices]
    background_spectra = background_spectra[:, np.isfinite(background_spectra).all(axis=0)]
    if background_spectra.shape[1] < 20:
        return

    def compute_mahalanobis_distances(reference_spectra: np.ndarray, pixel_spectra: np.ndarray) -> np.ndarray:
        center = np.median(reference_spectra, axis=1, keepdims=True)
        covariance = np.cov(reference_spectra) + np.diag((0.01 * center[:, 0]) ** 2 + 1e-12)
        return np.linalg.norm(
            np.linalg.inv(np.linalg.cholesky(covariance)).astype(_float32) @ (pixel_spectra - center), axis=0
        )

    # The border includes dead leaf tips, so the background is fitted iteratively to the closest half of its spectra.
    distances = np.linalg.norm(background_spectra - np.median(background_spectra, axis=1, keepdims=True), axis=0)
    for _ in range(3):
        distances = compute_mahalanobis_distances(
            background_spectra[:, distances <= np.median(distances)], background_spectra
        )
    background_spectra = background_spectra[:, distances <= 2 * np.median(distances)]
    candidate_indices = np.flatnonzero(brown_score > -1)
    outlier_score = np.clip(
        (compute_mahalanobis_distances(background_spectra, spectra[:, candidate_indices]) - 7) / 2, -1, 1
    )
    brown_score.ravel()[candidate_indices] = np.fmin(brown_score.ravel()[candidate_indices], outlier_score)


def _is_dying_plant(brown_score: np.ndarray, green_score: np.ndarray, border_indices: np.ndarray) -> bool:
    """Return whether the brown component at the flat `border_indices` has the concave outline of a plant.

    The soil in a pot is convex, a wall touches the frame's border, and patchy ground has a low `brown_score`.
    """
    labels = np.empty(brown_score.shape, np.int32)
    ndimage.label((brown_score > -0.8) | (green_score > 0), output=labels)
    component_mask = labels == np.bincount(labels.ravel()[border_indices]).argmax()
    brown_mask = component_mask & (green_score <= 0)
    if (
        np.append(component_mask[[0, -1]], component_mask[:, [0, -1]]).mean() > 0.25
        or np.mean(brown_score[brown_mask] > 0.3) < 0.8
    ):
        return False
    return bool(
        np.asarray(ndimage.binary_fill_holes(component_mask)).sum() < 0.92 * compute_hull_area(brown_mask)
    ) and has_leafy_outline(component_mask)


def _surrounds_centroid(brown_indices: np.ndarray, border_indices: np.ndarray, width: int) -> bool:
    """Return whether `brown_indices` surround the centroid of `border_indices` at less than their mean radius.

    This is true for the soil of a small pot, and not for dead leaf tips.
    """
    if len(brown_indices) <= 0.2 * len(border_indices) or len(brown_indices) == len(border_indices):
        return False
    brown_points, border_points = (
        indices % width + 1j * (indices // width) for indices in (brown_indices, border_indices)
    )
    brown_points, border_points = brown_points - border_points.mean(), border_points - border_points.mean()
    quadrant_counts = np.histogram(np.angle(brown_points), 4, (-np.pi, np.pi))[0]
    return bool(
        quadrant_counts.min() > 0.1 * len(brown_points)
        and np.abs(brown_points).mean() < 0.9 * np.abs(border_points).mean()
    )


@njit(cache=True, nogil=True)
def find_border_pixels(seed_mask: np.ndarray, background_mask: np.ndarray) -> np.ndarray:
    """Return the flat indices of `background_mask` pixels 4 pixels outside `seed_mask`, past the mixed edge pixels.

    Both masks are (y, x). Every second line is sampled.
    """
    line_count, width = seed_mask.shape
    indices = []
    for y in range(4, line_count - 4, 2):
        for x in range(4, width - 4):
            if seed_mask[y, x]:
                for dy, dx in ((0, 1), (0, -1), (1, 0), (-1, 0)):
                    if not seed_mask[y + dy, x + dx] and background_mask[y + 4 * dy, x + 4 * dx]:
                        indices.append((y + 4 * dy) * width + x + 4 * dx)
    return np.array(indices, np.int64)


def suppress_soil_surface(brown_score: np.ndarray, green_score: np.ndarray) -> None:
    """Set `brown_score` (y, x) to −1, in place, on the soil surface of a pot in side view.

    The soil surface is a solid, wide brown component in which a stem with a positive `green_score` (y, x) ends.
    """
    run_mask, crossing_indices = _find_horizontal_runs(brown_score, green_score)
    if not len(crossing_indices):
        return
    labels = np.empty(run_mask.shape, np.int32)
    ndimage.label(run_mask, output=labels)
    boxes = ndimage.find_objects(labels)
    for label in np.unique(labels.ravel()[crossing_indices]):
        rows, columns = boxes[label - 1]
        stem_columns = np.unique(crossing_indices[labels.ravel()[crossing_indices] == label] % run_mask.shape[1])
        has_green_stem = green_score[:, stem_columns].max(axis=1) > 0
        stem_above, stem_below = has_green_stem[: rows.start][-5:], has_green_stem[rows.stop + 2 :][:3]
        is_solid, height = (labels[rows, columns] == label).mean() > 0.5, rows.stop - rows.start
        # A dead leaf tip is neither horizontal nor much wider than the adjacent green tissue.
        stem_width = max(len(stem_columns), np.count_nonzero(green_score[max(rows.start - 1, 0), columns] > 0) / 3)
        is_wide = columns.stop - columns.start > min(3 * max(height, stem_width), max(height, 8 * stem_width))
        if stem_above.sum() >= 3 and stem_below.sum() < 3 and is_solid and is_wide:
            brown_score[max(rows.start - 1, 0) : rows.stop + 1, max(columns.start - 4, 0) : columns.stop + 4] = -1


@njit(cache=True, nogil=True)
def _find_horizontal_runs(brown_score: np.ndarray, green_score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of horizontal brown runs and the narrower green gaps in them, and the gaps' green flat indices."""
    line_count, width = brown_score.shape
    run_mask = np.zeros((line_count, width), np.bool_)
    crossing_indices = []
    for y in range(line_count):
        start, previous_start, previous_stop = 0, -1, -1
        for x in range(width + 1):
            if x < width and brown_score[y, x] > -0.8 and green_score[y, x] <= 0:
                continue
            if x - start >= 5:
                run_mask[y, start:x] = True
                gap_width = start - previous_stop
                if previous_start >= 0 and gap_width <= min(x - start, previous_stop - previous_start):
                    stem_columns = np.flatnonzero(green_score[y, previous_stop:start] > 0)
                    if 2 * len(stem_columns) >= gap_width:
                        run_mask[y, previous_stop:start] = True
                        for column in stem_columns:
                            crossing_indices.append(y * width + previous_stop + column)
                previous_start, previous_stop = start, x
            start = x + 1
    return run_mask, np.array(crossing_indices, np.int64)
