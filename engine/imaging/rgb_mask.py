"""Segment the plant in a color image by a graph cut, with models that are fitted to that image."""

import math
from dataclasses import dataclass

import numpy as np

from ...schemas.measuring import SegmentationSettings
from .boundary import refine_boundary
from .color_scores import compute_color_scores
from .filters import dilate_mask, erode_mask
from .foreign_objects import find_foreign_objects
from .greenness import compute_color_features, fit_greenness_levels, has_leaf_color
from .mask_operations import cut_scores, find_occupied_indices, select_seeded_components
from .non_green_tissue import find_non_green_plants, find_non_green_tissue
from .opponent_colors import convert_to_opponent_colors, estimate_color_transform
from .segmentation import Segmentation, crop_to_roi, encode_probability, pad_to_frame

_CELL_COUNT = 200_000  # A large image is analyzed in about this many square cells, and only its outline by pixel.
_FINE_CELL_COUNT = 1_000_000  # The number for a plant that is too thin for those cells.
_EDGE_SCALE = np.array([4, 3, 4], np.float32)


@dataclass(frozen=True)
class _Scene:
    """A color image (3, y, x), with its optional images (y, x) of pot numbers and of pixels that are not plant."""

    rgb: np.ndarray
    pot_labels: np.ndarray | None
    excluded_mask: np.ndarray | None

    def crop(self, roi: tuple[int, int, int, int] | None) -> _Scene:
        left, top, right, bottom = roi or (0, 0, None, None)
        images = (
            None if image is None else image[top:bottom, left:right] for image in (self.pot_labels, self.excluded_mask)
        )
        return _Scene(crop_to_roi(self.rgb, roi), *images)

    def get_cell_width(self, cell_count: int) -> int:
        return max(round(math.sqrt(self.rgb[0].size / cell_count)), 1)


@dataclass(frozen=True)
class _CellMask:
    """A segmentation in cells of `cell_width` pixels. The arrays are (y, x), or (3, y, x) for the opponent colors."""

    cell_width: int
    planes: np.ndarray
    mask: np.ndarray
    scores: np.ndarray
    doubt: np.ndarray  # The probability that a cell's label is wrong.
    dead_pots: set[int]


def segment_rgb(
    rgb: np.ndarray,
    settings: SegmentationSettings,
    pot_labels: np.ndarray | None = None,
    excluded_mask: np.ndarray | None = None,
) -> Segmentation:
    """Segment the plant in a color image, including brown and purple tissue and flowers.

    Args:
        rgb: The image (3, y, x) as uint8 sRGB.
        settings: The region of interest, minimum area, smoothness and use of texture.
        pot_labels: For a tray, each pixel's pot number (y, x), from 1.
        excluded_mask: The pixels (y, x) that are not plant, such as those of a color chart.

    Returns:
        The segmentation, whose mask (y, x) is empty for an empty pot.
    """
    scene, roi = _Scene(rgb, pot_labels, excluded_mask).crop(settings.roi), settings.roi
    transform = estimate_color_transform(scene.rgb, scene.excluded_mask)
    cells = _segment_cells(scene, transform, scene.get_cell_width(_CELL_COUNT), settings)
    if cells.cell_width > 1 and np.count_nonzero(erode_mask(cells.mask)) < 0.3 * np.count_nonzero(cells.mask):
        box = _find_plant_box(cells)
        fine_scene = scene.crop(box)
        if (cell_width := fine_scene.get_cell_width(_FINE_CELL_COUNT)) < cells.cell_width:
            left, top = roi[:2] if roi else (0, 0)
            scene, roi = fine_scene, (left + box[0], top + box[1], left + box[2], top + box[3])
            cells = _segment_cells(scene, transform, cell_width, settings)
    mask = refine_boundary(cells.mask, cells.scores, cells.planes, scene.rgb, transform, cells.cell_width)
    if scene.excluded_mask is not None:
        mask &= ~scene.excluded_mask
    probability = encode_probability(mask, cells.doubt, cells.cell_width)
    return Segmentation(
        pad_to_frame(mask, roi, rgb.shape[1:]),
        dead_pots=frozenset(cells.dead_pots),
        probability=pad_to_frame(probability, roi, rgb.shape[1:]),
    )


def _segment_cells(scene: _Scene, transform: np.ndarray, cell_width: int, settings: SegmentationSettings) -> _CellMask:
    planes = convert_to_opponent_colors(scene.rgb, transform, cell_width)
    features, shape = compute_color_features(planes), planes.shape[1:]
    pot_labels = None if scene.pot_labels is None else scene.pot_labels[::cell_width, ::cell_width]
    is_allowed = (
        np.ones(shape, bool) if scene.excluded_mask is None else ~scene.excluded_mask[::cell_width, ::cell_width]
    )
    min_area = max(settings.min_area // cell_width**2, 3)
    mask, scores, doubt = np.zeros(shape, bool), np.full(shape, -1, np.float32), np.zeros(shape, np.float32)
    levels = fit_greenness_levels(features, is_allowed)
    if color_scores := levels and compute_color_scores(features, levels, settings.texture is not False):
        scores = np.where(is_allowed, color_scores.plant_score, scores)
        cut_mask = cut_scores(scores, features.colors, _EDGE_SCALE, settings.smoothness)
        mask = select_seeded_components(cut_mask, color_scores.seed_mask, min_area, 2)
        foreign_mask = find_foreign_objects(mask, scores > -0.7, pot_labels)
        mask &= ~foreign_mask
        if not has_leaf_color(features, mask, min_area):
            mask[:] = cut_mask[:] = False
        is_allowed &= ~dilate_mask(foreign_mask, 2)
        # Apart from the plant, position and shape speak against a green pixel too.
        outside_weights = np.where(dilate_mask(mask, 2), np.float32(1), np.float32(0.1) * cut_mask)
        doubt = abs(color_scores.probability - mask) * outside_weights * is_allowed
    tissue_mask, dead_pots = np.zeros(shape, bool), set()
    if mask.any():
        tissue_mask = find_non_green_tissue(features, mask, is_allowed)
        if tissue_mask.any():  # Faint leaves that grow from that tissue belong to the plant too.
            joined_mask = select_seeded_components((scores > 0) & is_allowed | tissue_mask, tissue_mask, 1, 2)
            tissue_mask |= joined_mask & ~mask
    if _has_empty_pot(mask, pot_labels):
        dead_mask, dead_pots = find_non_green_plants(features.colors, mask, is_allowed, pot_labels, min_area)
        tissue_mask |= dead_mask
    mask |= tissue_mask
    scores[tissue_mask], doubt[tissue_mask] = 0.5, 0.3
    scores[~mask & (scores > 0)] = -0.5
    # The outline is placed again at full resolution, so its doubt covers one pixel of each cell.
    doubt[dilate_mask(mask) & ~erode_mask(mask)] /= cell_width
    return _CellMask(cell_width, planes, mask, scores, doubt, dead_pots)


def _has_empty_pot(mask: np.ndarray, pot_labels: np.ndarray | None) -> bool:
    if pot_labels is None:
        return not mask.any()
    return not np.bincount(pot_labels[mask], minlength=pot_labels.max() + 1)[1:].all()


def _find_plant_box(cells: _CellMask) -> tuple[int, int, int, int]:
    """Return the plant's (left, top, right, bottom) in pixels, with a margin for leaves that the cells missed."""
    rows, columns = find_occupied_indices(cells.mask)
    margin = max(np.ptp(rows), np.ptp(columns)) // 2 + 24
    edges = columns[0] - margin, rows[0] - margin, columns[-1] + margin, rows[-1] + margin
    left, top, right, bottom = (max(int(edge), 0) * cells.cell_width for edge in edges)
    return left, top, right, bottom
