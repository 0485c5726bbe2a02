"""The geometry of a potted cereal in side view, and the coverage of each pixel by each surface patch."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage, sparse

from ...schemas.catalog import LEAF, STEM
from .physiology import LEAF_VARIATION, Plant

LIFT, POT, SOIL = 1, 2, 3  # The wall is 0.
_SUPERSAMPLING = 3  # The scene is drawn at three times the camera's resolution, so that edge pixels are mixed.
_SEGMENT_COUNT = 24


@dataclass(frozen=True)
class Scene:
    """An image as patches of one material each. Patches 0 to 3 are the wall, lift, pot and soil."""

    plant: Plant
    coverage: sparse.csr_array  # (pixel, patch): the contribution of each patch to each pixel
    patch_organs: np.ndarray  # (patch,): 0, LEAF or STEM
    greenness: np.ndarray  # (patch,)
    dead_fractions: np.ndarray  # (patch,) from 0 to 1
    organs: np.ndarray  # (y, x): the ground truth, by the majority of each pixel's area
    dead_mask: np.ndarray  # (y, x): the plant pixels that are more than half dead


class _Canvas:
    def __init__(self, shape: tuple[int, int]) -> None:
        self.image = Image.new("I", (shape[1] * _SUPERSAMPLING, shape[0] * _SUPERSAMPLING))
        self.image_draw = ImageDraw.Draw(self.image)
        self.scale = np.array(self.image.size)
        # Per patch: organ, greenness, dead fraction, shading.
        self.patches = [(0, 0.0, 0.0, 1.0)] * 4

    def draw_polygon(self, corners: np.ndarray | list, patch_index: int) -> None:
        self.image_draw.polygon([tuple(point) for point in np.array(corners) * self.scale], fill=patch_index)

    def draw_rectangle(self, left: float, top: float, right: float, bottom: float, patch_index: int) -> None:
        self.draw_polygon([(left, top), (right, top), (right, bottom), (left, bottom)], patch_index)

    def draw_strip(self, axis: np.ndarray, widths: np.ndarray, patches: list[tuple]) -> None:
        """Draw a strip along `axis`, one patch per step; widths are fractions of the frame's height."""
        tangents = np.gradient(axis * self.scale, axis=0)
        normals = tangents[:, ::-1] * [1, -1] / np.linalg.norm(tangents, axis=1, keepdims=True)
        half_widths = normals * widths[:, None] * self.scale[1] / self.scale / 2
        for (i, j), patch in zip(pairwise(range(len(axis))), patches, strict=True):
            corners = [
                axis[i] + half_widths[i],
                axis[j] + half_widths[j],
                axis[j] - half_widths[j],
                axis[i] - half_widths[i],
            ]
            self.draw_polygon(corners, len(self.patches))
            self.patches.append(patch)


def _draw_pot(canvas: _Canvas) -> None:
    canvas.draw_rectangle(0.25, 0.9, 0.75, 0.92, LIFT)
    for left in (0.3, 0.47, 0.66):
        canvas.draw_rectangle(left, 0.9, left + 0.04, 1, LIFT)
    canvas.draw_polygon([(0.36, 0.76), (0.64, 0.76), (0.61, 0.9), (0.39, 0.9)], POT)
    angles = np.linspace(0, 2 * np.pi, 40)
    canvas.draw_polygon(np.c_[0.5 + 0.135 * np.cos(angles), 0.76 + 0.018 * np.sin(angles)], SOIL)


def _draw_plant(
    canvas: _Canvas, plant: Plant, leaf_count: int, leaf_width: float, pose_rng: np.random.Generator
) -> None:
    shape_rng = np.random.default_rng([plant.seed, 3])
    axis_positions = np.linspace(0, 1, _SEGMENT_COUNT + 1)
    size = plant.size * shape_rng.uniform(0.9, 1.05)
    stem_axis = np.c_[0.5 + shape_rng.normal(0, 0.025) * axis_positions**2, 0.76 - 0.48 * size * axis_positions]
    for leaf_index, height in enumerate(np.linspace(0.25, 1, leaf_count)):
        length = size * shape_rng.uniform(0.32, 0.46) * (1.1 - 0.45 * height**3)
        droop = shape_rng.uniform(0.8, 1.7) + 0.5 * plant.stress + pose_rng.normal(0, 0.08)
        angle = (-1) ** leaf_index * (shape_rng.uniform(0.6, 0.95) - 0.45 * height**2 + droop * axis_positions**1.5)
        steps = np.c_[1.15 * np.sin(angle), -np.cos(angle)] * length / _SEGMENT_COUNT
        leaf_axis = stem_axis[round(height * _SEGMENT_COUNT)] + np.cumsum(steps, axis=0) - steps[0]
        blade_profile = (0.35 + 0.65 * np.sin(np.pi * axis_positions**0.7)) * (1 - axis_positions**5) + 0.05
        width = leaf_width * size * shape_rng.uniform(0.8, 1.15) * (1 - 0.2 * plant.stress) * blade_profile
        # Older, lower leaves have the longest dead tips.
        dead_length = plant.dead_length_fraction * shape_rng.uniform(0.6, 1.4) * (1.75 - 1.2 * height)
        dead_fractions = np.clip((axis_positions[1:] - (1 - dead_length)) / 0.16 + 0.5, 0, 1)
        greenness = shape_rng.lognormal(0, LEAF_VARIATION) * (0.92 + 0.16 * np.sin(np.pi * axis_positions[1:]))
        shading = pose_rng.uniform(0.75, 1.05) * (1 + 0.15 * np.sin(pose_rng.uniform(0, 6) + 5 * axis_positions[1:]))
        canvas.draw_strip(
            leaf_axis, width, [(LEAF, *patch) for patch in zip(greenness, dead_fractions, shading, strict=True)]
        )
    shading = pose_rng.uniform(0.75, 0.95)
    canvas.draw_strip(
        stem_axis,
        size * (0.03 - 0.008 * axis_positions),
        [(STEM, 0.8 + 0.4 * position, 0.0, shading) for position in axis_positions[1:]],
    )


def draw_side_view(
    plant: Plant, shape: tuple[int, int], rng: np.random.Generator, *, leaf_count: int = 6, leaf_width: float = 0.04
) -> Scene:
    """Draw `plant` in its pot on the lift.

    Args:
        plant: The plant, whose seed determines its shape.
        shape: The frame's (height, width) in pixels.
        rng: The source of the pose and the surface texture in this capture.
        leaf_count: The number of leaves. With 0, the pot is empty.
        leaf_width: The leaf width as a fraction of the frame's height.

    Returns:
        The scene with its ground truth.
    """
    canvas = _Canvas(shape)
    _draw_pot(canvas)
    if leaf_count:
        _draw_plant(canvas, plant, leaf_count, leaf_width, rng)
    patch_image = np.asarray(canvas.image)
    patch_organs, greenness, dead_fractions, shading = np.array(canvas.patches).T

    def compute_area_fraction(is_selected: np.ndarray) -> np.ndarray:
        return is_selected[patch_image].reshape(shape[0], _SUPERSAMPLING, shape[1], _SUPERSAMPLING).mean(axis=(1, 3))

    leaf_fraction, stem_fraction = (
        compute_area_fraction(patch_organs == LEAF),
        compute_area_fraction(patch_organs == STEM),
    )
    organs = np.where(
        leaf_fraction + stem_fraction > 0.5, np.where(stem_fraction > leaf_fraction, STEM, LEAF), 0
    ).astype(np.uint8)
    dead_mask = (organs > 0) & (compute_area_fraction(dead_fractions > 0.5) > 0.5)
    coverage = _compute_coverage(patch_image, shading, rng)
    return Scene(plant, coverage, patch_organs.astype(np.uint8), greenness, dead_fractions, organs, dead_mask)


def _compute_coverage(patch_image: np.ndarray, shading: np.ndarray, rng: np.random.Generator) -> sparse.csr_array:
    """Return the weights (pixel, patch) of `patch_image` after lens blur, downsampling and surface texture."""
    blur_kernel = np.outer([1, 2, 3, 2, 1], [1, 2, 3, 2, 1]).ravel() / 81
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(patch_image, 1, mode="edge"), (5, 5))
    pixel_windows = windows[::_SUPERSAMPLING, ::_SUPERSAMPLING]
    texture = 1 + 0.15 * ndimage.gaussian_filter(rng.standard_normal(pixel_windows.shape[:2]), 1.2)
    patch_indices = pixel_windows.reshape(-1, blur_kernel.size)
    weights = (shading[patch_indices] * blur_kernel * texture.reshape(-1, 1)).astype(np.float32)
    row_offsets = np.arange(len(patch_indices) + 1) * blur_kernel.size
    coverage = sparse.csr_array(
        (weights.ravel(), patch_indices.ravel(), row_offsets), shape=(len(patch_indices), len(shading))
    )
    coverage.sum_duplicates()
    return coverage
