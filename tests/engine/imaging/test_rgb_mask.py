import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from support.scans import compute_dice
from support.shapes import LEAF_MASKS, ROSETTE_MASK, SHAPE, SOIL_MASK, X, Y, draw_bar, draw_ellipse, paint_layers

from phenomill.engine.imaging.confidence import MIN_CONFIDENCE, compute_confidences
from phenomill.engine.imaging.label_mask import LabelMask
from phenomill.engine.imaging.rgb_mask import segment_rgb
from phenomill.engine.imaging.trays import label_grid_cells
from phenomill.schemas.measuring import SegmentationSettings

GREEN, PURPLE, STRAW = (80, 130, 55), (90, 45, 75), (170, 125, 70)
WHITE, BLACK, SOIL = (225, 225, 225), (22, 22, 22), (70, 52, 40)
GREEN_ROSETTE = (ROSETTE_MASK, GREEN)


def encode_image(image):
    noise = np.random.default_rng(0).normal(0, 2, image.shape)
    return np.clip(ndimage.gaussian_filter(image, (0, 0.6, 0.6)) + noise, 0, 255).astype(np.uint8)


def segment_image(image, **options):
    return segment_rgb(encode_image(image), SegmentationSettings(), **options)


def read_image(path):
    return np.ascontiguousarray(np.asarray(Image.open(path).convert("RGB")).transpose(2, 0, 1))


@pytest.mark.parametrize("background", [WHITE, BLACK, SOIL])
@pytest.mark.parametrize(
    "gains", [(1, 1, 1), (0.7, 1, 0.75), (1, 0.5, 0.9), (0.7, 0.85, 1.1), (1.1, 0.95, 0.6), (0.3, 0.3, 0.3)]
)
def test_segment_rgb_is_invariant_to_color_casts_and_exposure(background, gains):
    image = paint_layers(WHITE, (SOIL_MASK, background), GREEN_ROSETTE) * np.array(gains)[:, None, None]
    assert compute_dice(segment_image(image).mask, ROSETTE_MASK) > 0.98


@pytest.mark.parametrize(
    ("layers", "background"),
    [
        ([(ROSETTE_MASK, (175, 200, 160))], SOIL),
        ([(SOIL_MASK, (85, 85, 45)), GREEN_ROSETTE], BLACK),
        ([(X < 14, (40, 140, 90)), GREEN_ROSETTE], WHITE),
        ([(draw_ellipse(30, 200, 25, 14), GREEN), GREEN_ROSETTE], WHITE),
        ([(draw_bar(90, 130, 80, 3, 1.4), STRAW), GREEN_ROSETTE], WHITE),
        ([(draw_ellipse(90, 95, 32, 32), STRAW), GREEN_ROSETTE], WHITE),
        ([(SOIL_MASK, SOIL), GREEN_ROSETTE, (np.any(LEAF_MASKS[:3], axis=0), PURPLE)], BLACK),
        ([GREEN_ROSETTE, (ROSETTE_MASK & ~draw_ellipse(90, 95, 38, 38), STRAW)], WHITE),
        ([GREEN_ROSETTE, (draw_ellipse(90, 95, 11, 11) & ROSETTE_MASK, WHITE)], BLACK),
    ],
    ids=["pale", "olive soil", "edge strip", "neighbor", "stake", "plug", "purple", "dead tips", "flower"],
)
def test_segment_rgb_finds_exactly_the_rosette(layers, background):
    assert compute_dice(segment_image(paint_layers(background, *layers)).mask, ROSETTE_MASK) > 0.975


@pytest.mark.parametrize("moss_color", [(60, 80, 30), (90, 115, 30)])
def test_segment_rgb_excludes_moss(moss_color):
    texture = np.exp(ndimage.gaussian_filter(np.random.default_rng(1).normal(0, 1.3, SHAPE), 1.2))
    image = np.where(
        ROSETTE_MASK, paint_layers(GREEN), paint_layers(SOIL, (SOIL_MASK & (X > 70), moss_color)) * texture
    )
    enlarged_mask = segment_image(ndimage.zoom(image, (1, 2, 2), order=0)).mask
    assert compute_dice(enlarged_mask[::2, ::2], ROSETTE_MASK) > 0.95


def test_segment_rgb_includes_the_dead_rim_of_a_leaf():
    leaf_mask = draw_ellipse(90, 95, 45, 24)
    image = paint_layers(WHITE, (leaf_mask, STRAW), (draw_ellipse(90, 95, 29, 15), GREEN))
    assert compute_dice(segment_image(image).mask, leaf_mask) > 0.98


def test_segment_rgb_finds_and_flags_a_purple_plant_in_a_tray():
    pots = [paint_layers(SOIL, (ROSETTE_MASK, color)) for color in (GREEN, PURPLE, SOIL)]
    image = np.concatenate(pots, axis=2)
    segmentation = segment_image(image, pot_labels=label_grid_cells(image.shape[1:], (1, 3), None))
    assert compute_dice(segmentation.mask, np.hstack([ROSETTE_MASK, ROSETTE_MASK, ROSETTE_MASK & False])) > 0.97
    assert segmentation.dead_pots == {2}


def test_segment_rgb_respects_the_roi_and_the_excluded_mask():
    rgb, excluded_mask = encode_image(paint_layers(WHITE, GREEN_ROSETTE)), Y > 120
    segmentation = segment_rgb(rgb, SegmentationSettings(roi=(20, 10, 130, 170)), None, excluded_mask)
    assert not segmentation.mask[excluded_mask | (X >= 130)].any()
    assert compute_dice(segmentation.mask, ROSETTE_MASK & ~excluded_mask & (X < 130)) > 0.98


def test_segment_rgb_finds_thin_leaves_in_a_large_frame():
    plant_mask = np.any([draw_bar(90, 95, 70, 1.5, angle) for angle in (0.3, 1.2, 2.2)], axis=0)
    padding = ((700, 700), (900, 900))
    rgb = np.pad(encode_image(paint_layers(WHITE, (plant_mask, GREEN))), ((0, 0), *padding), constant_values=225)
    assert compute_dice(segment_rgb(rgb, SegmentationSettings()).mask, np.pad(plant_mask, padding)) > 0.93


@pytest.mark.parametrize("seed", range(12))
def test_segment_rgb_returns_a_mask_for_any_image(seed):
    rng = np.random.default_rng(seed)
    shape, block_width = rng.integers(2, 60, 2), int(rng.integers(1, 40))
    rgb = (
        rng.integers(0, 256, (3, *shape), np.uint8)
        .repeat(block_width, 1)
        .repeat(block_width, 2)[:, : shape[0], : shape[1]]
    )
    segmentation = segment_rgb(rgb, SegmentationSettings(), None, rng.random(shape) < seed % 3 / 2)
    assert segmentation.mask.shape == segmentation.probability.shape == tuple(shape)


@pytest.mark.parametrize(
    ("name", "step", "min_dice"),
    [
        ("ews-wheat", 2, 0.78),
        ("greenotyper-clover", 3, 0.86),
        ("aberystwyth-trays", 2, 0.96),
        ("phenoarch-maize", 2, 0.95),
    ],
)
def test_segment_rgb_matches_published_masks_and_flags_its_errors(samples_directory, name, step, min_dice):
    directory, scores = samples_directory / "segmentation" / name, []
    for path in sorted((directory / "images").iterdir())[::step]:
        segmentation = segment_rgb(read_image(path), SegmentationSettings())
        label_mask = LabelMask.from_single_plant(segmentation.mask.astype(np.uint8))
        dice = compute_dice(segmentation.mask, read_image(directory / f"masks/{path.stem}.png").any(axis=0))
        scores.append((dice, *compute_confidences(segmentation.probability, label_mask, None, 20)))
    dice, confidence = np.transpose(scores)
    assert dice.mean() >= min_dice
    assert np.count_nonzero((dice < 0.75) & (confidence < MIN_CONFIDENCE)) >= 0.7 * np.count_nonzero(dice < 0.75)
    assert not ((dice > 0.93) & (confidence < MIN_CONFIDENCE)).any()


def test_segment_rgb_returns_an_empty_mask_for_a_real_empty_pot(samples_directory):
    rgb = read_image(min((samples_directory / "segmentation/aberystwyth-trays/images").iterdir()))
    assert not segment_rgb(rgb, SegmentationSettings(roi=(1150, 520, 1570, 950))).mask.any()


def test_segment_rgb_includes_a_real_brown_stem_but_not_its_pot(samples_directory):
    rgb = read_image(next((samples_directory / "segmentation/danforth").glob("VIS_SV_*.png")))
    mask = segment_rgb(rgb, SegmentationSettings()).mask
    assert mask[420:470, 450:468].any(axis=1).all()  # The model-labelled bounds of the stem and of the pot.
    assert not mask[490:600, 410:505].any()
