"""Find standard 24-chip color charts in an image, in any orientation and also if partly hidden."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from .chart_chips import MIN_LATTICE_SIZE, Chips, iter_chip_sets, iter_lattices

COLUMN_COUNT, ROW_COUNT = 6, 4
# The sRGB values that X-Rite publishes for the ColorChecker Classic, row by row from dark skin to black.
CHART_COLORS = np.array(
    [
        [(115, 82, 68), (194, 150, 130), (98, 122, 157), (87, 108, 67), (133, 128, 177), (103, 189, 170)],
        [(214, 126, 44), (80, 91, 166), (193, 90, 99), (94, 60, 108), (157, 188, 64), (224, 163, 46)],
        [(56, 61, 150), (70, 148, 73), (175, 54, 60), (231, 199, 31), (187, 86, 149), (8, 133, 161)],
        [(243, 243, 242), (200, 200, 200), (160, 160, 160), (122, 122, 121), (85, 85, 85), (52, 52, 52)],
    ],
    float,
).reshape(-1, 3)
CHIP_COORDINATES = np.array([(column, row) for row in range(ROW_COUNT) for column in range(COLUMN_COUNT)])
# The first limit separates the chips of a dim chart, and the second tolerates noise.
_GRADIENT_LIMITS = (9, 24)
_MIN_CORRELATION = 0.88
_MIN_CHROMA_SPREAD = 8  # The standard deviation of the chips' channel differences, of 255.
_MIN_PERSPECTIVE_CHIP_COUNT = 12


@dataclass(frozen=True)
class ColorChart:
    """A chart in an image.

    Attributes:
        homography: The matrix (3, 3) from a chip's (column, row) to its center (x, y) in the image.
        chip_size: The side of a chip, as a fraction of the distance between adjacent chips.
        colors: The color (chip, 3) from 0 to 255 of each chip in the order of `CHART_COLORS`; NaN if it is hidden.
        frame_color: The color (3) between the chips.
    """

    homography: np.ndarray
    chip_size: float
    colors: np.ndarray
    frame_color: np.ndarray

    @property
    def is_visible(self) -> np.ndarray:
        """Whether each chip is visible."""
        return np.isfinite(self.colors[:, 0])


def project_points(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return `points` (..., 2) transformed by `homography` (3, 3)."""
    projected = points @ homography[:, :2].T + homography[:, 2]
    return projected[..., :2] / projected[..., 2:]


def find_color_charts(rgb: np.ndarray) -> list[ColorChart]:
    """Return the charts in `rgb` (3, y, x) of uint8, the one with the most visible chips first.

    A chart is a lattice of at least six uniform squares whose colors follow those of the standard chart.
    """
    charts: list[ColorChart] = []
    for chips in iter_chip_sets(rgb, _GRADIENT_LIMITS):
        for indices, coordinates in iter_lattices(chips):
            if match := _identify_chips(coordinates, chips.colors[indices]):
                is_member, chip_indices = match
                charts.append(_create_chart(rgb, Chips(*(field[indices[is_member]] for field in chips)), chip_indices))
        if any(chart.is_visible.all() for chart in charts):
            break
    distinct_charts: list[ColorChart] = []
    for chart in sorted(charts, key=lambda chart: -chart.is_visible.sum()):
        if chart.is_visible.sum() >= MIN_LATTICE_SIZE and not any(
            _has_overlap(chart, other) for other in distinct_charts
        ):
            distinct_charts.append(chart)
    return distinct_charts


def _has_overlap(chart: ColorChart, other: ColorChart) -> bool:
    center = CHIP_COORDINATES.mean(axis=0)
    positions = project_points(np.linalg.inv(other.homography) @ chart.homography, CHIP_COORDINATES)
    return bool((abs(positions - center) < center + 0.5).all(axis=1).any())


def _identify_chips(coordinates: np.ndarray, colors: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return which lattice points belong to a chart, and their indices in `CHART_COLORS`; None if none do.

    Every position, rotation and mirror image of the chart on the lattice is tried.
    """
    if np.std(np.diff(colors, axis=1), axis=0).min() < _MIN_CHROMA_SPREAD / 2:
        return None
    best_score, best_match = 0.0, None
    for axes, signs in product(((0, 1), (1, 0)), product((1, -1), repeat=2)):
        oriented = coordinates[:, axes] * signs
        (min_column, min_row), (max_column, max_row) = oriented.min(axis=0), oriented.max(axis=0)
        origins = product(range(min_column - COLUMN_COUNT + 2, max_column), range(min_row - ROW_COUNT + 2, max_row))
        positions = oriented - np.array(list(origins))[:, None]
        is_member = ((positions >= 0) & (positions < (COLUMN_COUNT, ROW_COUNT))).all(axis=2)
        chip_indices = np.where(is_member, positions @ (1, COLUMN_COUNT), 0)
        correlations = _correlate_colors(colors, CHART_COLORS[chip_indices], is_member)
        chip_counts = is_member.sum(axis=1)
        is_chart = (chip_counts >= MIN_LATTICE_SIZE) & (correlations >= _MIN_CORRELATION)
        scores = np.where(is_chart, chip_counts * correlations, 0)
        if scores[best := scores.argmax()] > best_score:
            best_score, best_match = scores[best], (is_member[best], chip_indices[best, is_member[best]])
    return best_match


def _correlate_colors(colors: np.ndarray, expected_colors: np.ndarray, is_member: np.ndarray) -> np.ndarray:
    """Return the agreement (hypothesis) of `colors` (chip, 3) with `expected_colors` (hypothesis, chip, 3).

    It is the lower of two correlations, of the channels and of their differences. Each channel is standardized first,
    so neither exposure nor a color cast matters.
    """
    weights = is_member[..., None] / np.maximum(is_member.sum(axis=1), 1)[:, None, None]

    def standardize_colors(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        deviations = values - (weights * values).sum(axis=1, keepdims=True)
        spread = np.sqrt((weights * deviations**2).sum(axis=1, keepdims=True))
        return deviations / np.maximum(spread, 1e-6), spread

    def subtract_channels(values: np.ndarray) -> np.ndarray:
        return values - np.roll(values, 1, axis=-1)

    actual, expected = standardize_colors(colors)[0], standardize_colors(expected_colors)[0]
    actual_chroma, expected_chroma = (standardize_colors(subtract_channels(values))[0] for values in (actual, expected))
    correlations = np.minimum(
        (weights * actual * expected).sum(axis=1).mean(axis=1),
        (weights * actual_chroma * expected_chroma).sum(axis=1).mean(axis=1),
    )
    is_colorful = standardize_colors(subtract_channels(colors))[1].min(axis=(1, 2)) >= _MIN_CHROMA_SPREAD
    return np.where(is_colorful, correlations, 0)


def _create_chart(rgb: np.ndarray, chips: Chips, chip_indices: np.ndarray) -> ColorChart:
    homography = _fit_homography(CHIP_COORDINATES[chip_indices], chips.centers)
    corners = project_points(homography, np.array([(2, 1), (3, 1), (2, 2)]))
    chip_size = min(float(np.median(chips.sides) / np.sqrt(abs(np.linalg.det(corners[1:] - corners[0])))), 0.95)
    offsets = np.array(list(product(np.linspace(-0.3, 0.3, 9) * chip_size, repeat=2)))
    samples = sample_image(rgb, project_points(homography, CHIP_COORDINATES[:, None] + offsets))
    colors = np.median(samples, axis=1)
    # A chip that was not detected is visible if it is as uniform as the others, and the frame shows all around it.
    gap_offsets = [(x, y) for x, y in product((-0.5, 0, 0.5), repeat=2) if x or y]
    gap_colors = sample_image(rgb, project_points(homography, CHIP_COORDINATES[:, None] + gap_offsets))
    frame_color = np.nanmedian(gap_colors[chip_indices], axis=(0, 1))
    is_visible = np.ones(len(colors), bool)
    for differences in (samples - colors[:, None], gap_colors - frame_color):
        deviations = np.percentile(abs(differences).max(axis=2), 80, axis=1)
        is_visible &= deviations <= 2 * np.median(np.nan_to_num(deviations[chip_indices])) + 4
    is_visible[chip_indices] = True
    return ColorChart(homography, chip_size, np.where(is_visible[:, None], colors, np.nan), frame_color)


def sample_image(rgb: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the colors (..., 3) of `rgb` (3, y, x) at `points` (..., 2) as x and y; NaN outside the frame."""
    x, y = np.moveaxis(np.rint(points).astype(int), -1, 0)
    is_inside = (x >= 0) & (x < rgb.shape[2]) & (y >= 0) & (y < rgb.shape[1])
    return np.where(is_inside[..., None], np.moveaxis(rgb[:, y * is_inside, x * is_inside], 0, -1), np.nan)


def _fit_homography(coordinates: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the least-squares map from `coordinates` to `centers`. With few chips, it is affine."""
    points = np.c_[coordinates, np.ones(len(coordinates))]
    origin, zeros = centers.mean(axis=0), np.zeros_like(points)
    x, y = (centers - origin).T
    design = np.block([[points, zeros, -x[:, None] * coordinates], [zeros, points, -y[:, None] * coordinates]])
    design[:, 6:] *= len(coordinates) >= _MIN_PERSPECTIVE_CHIP_COUNT
    homography = np.append(np.linalg.lstsq(design, np.r_[x, y])[0], 1).reshape(3, 3)
    return np.array([[1, 0, origin[0]], [0, 1, origin[1]], [0, 0, 1]]) @ homography
