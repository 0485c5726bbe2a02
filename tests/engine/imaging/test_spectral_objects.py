import numpy as np
import pytest
from support.scans import compute_dice
from support.shapes import LEAF_MASKS, ROSETTE_MASK, SOIL_MASK, X, draw_bar, draw_ellipse, paint_layers

from phenomill.engine.imaging.colours import FalseColorImage
from phenomill.engine.imaging.segment import segment

WAVELENGTHS = {"blue": 470, "green": 550, "red": 670, "edge": 750, "infrared": 850}
LEAF, DEAD_LEAF, PETAL, BAMBOO, PEAT, SAND, BLACK = np.array(
    [
        [0.04, 0.12, 0.04, 0.44, 0.47],
        [0.09, 0.17, 0.29, 0.38, 0.46],
        [0.55, 0.6, 0.6, 0.6, 0.6],
        [0.15, 0.27, 0.42, 0.5, 0.58],
        [0.03, 0.04, 0.06, 0.08, 0.11],
        [0.16, 0.24, 0.32, 0.38, 0.44],
        [0.05] * 5,
    ]
)
GREEN_ROSETTE = (ROSETTE_MASK, LEAF)


def segment_layers(background, *layers):
    planes = paint_layers(background, *layers)
    planes += np.random.default_rng(0).normal(0, 0.003, planes.shape)
    return segment(FalseColorImage(planes.astype(np.float32), WAVELENGTHS, True)).mask


@pytest.mark.parametrize(
    "layers",
    [
        [(SOIL_MASK, PEAT), (draw_ellipse(125, 110, 28, 18), 0.3 * LEAF + 0.7 * PEAT), GREEN_ROSETTE],
        [(SOIL_MASK, PEAT), (draw_ellipse(90, 95, 62, 62), 0.45 * LEAF + 0.55 * PEAT), GREEN_ROSETTE],
        [(SOIL_MASK, PEAT), GREEN_ROSETTE, (LEAF_MASKS[0], 0.4 * LEAF)],
        [GREEN_ROSETTE, (LEAF_MASKS[0], 0.3 * LEAF + 0.4 * DEAD_LEAF)],
        [GREEN_ROSETTE, (LEAF_MASKS[0], DEAD_LEAF)],
        [GREEN_ROSETTE, (draw_ellipse(90, 95, 12, 12) & ROSETTE_MASK, PETAL)],
        [(X > 185, LEAF), GREEN_ROSETTE],
    ],
    ids=["algae patch", "algae mat", "shaded leaf", "shaded senescent leaf", "dead leaf", "flower", "edge object"],
)
def test_segment_finds_exactly_the_rosette(layers):
    assert compute_dice(segment_layers(BLACK, *layers), ROSETTE_MASK) > 0.99


@pytest.mark.parametrize("angle", np.arange(8) * np.pi / 8)
def test_segment_excludes_a_stake_at_any_angle(angle):
    mask = segment_layers(BLACK, (draw_bar(95, 112, 80, 3, angle), BAMBOO), GREEN_ROSETTE)
    assert compute_dice(mask, ROSETTE_MASK) > 0.99


def test_segment_includes_a_straight_brown_stem():
    stem_mask = draw_bar(120, 95, 50, 3, np.pi / 2)
    mask = segment_layers(BLACK, (stem_mask, DEAD_LEAF), GREEN_ROSETTE)
    assert compute_dice(mask, ROSETTE_MASK | stem_mask) > 0.99


@pytest.mark.parametrize("background", [BLACK, PETAL, SAND], ids=["black", "white", "sand"])
@pytest.mark.parametrize("dead_fraction", [0.3, 0.6, 0.8])
def test_segment_includes_the_dead_rim_of_an_oval_leaf(background, dead_fraction):
    leaf_mask, scale = draw_ellipse(90, 95, 42, 23), np.sqrt(1 - dead_fraction)
    mask = segment_layers(background, (leaf_mask, DEAD_LEAF), (draw_ellipse(90, 95, 42 * scale, 23 * scale), LEAF))
    assert compute_dice(mask, leaf_mask) > 0.99
