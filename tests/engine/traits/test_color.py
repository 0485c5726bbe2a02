"""The color and height traits, against scikit-image and SciPy."""

import numpy as np
import pytest
from scipy import stats
from skimage import color

from phenomill.engine.imaging.label_mask import LabelMask
from phenomill.engine.traits import color as color_traits
from phenomill.engine.traits import height
from phenomill.engine.traits.interface import TraitContext
from phenomill.schemas.capture import RGB_DESCRIPTION
from phenomill.schemas.catalog import COLOR_TRAITS, LEAF, STEM
from phenomill.schemas.measuring import TraitSettings


def compute_plant_traits(family, organs, pixels=None, has_stems=True, **settings):
    context = TraitContext(RGB_DESCRIPTION, TraitSettings(**settings), 3, has_stems=has_stems)
    planes = None if pixels is None else np.ascontiguousarray(np.transpose(pixels) / 255, "f4")
    values = family.compute_traits(context, planes, LabelMask.from_single_plant(organs.astype("u1")))
    return {value.trait: value for value in values if value.organ == "plant"}


def compute_color_values(pixels):
    traits = compute_plant_traits(color_traits, np.ones((1, len(pixels))), pixels)
    return {name: trait.value for name, trait in traits.items()}


@pytest.mark.parametrize("center", [(70, 120, 45), (150, 40, 42), (12, 14, 9), (235, 240, 200)])
def test_compute_traits_matches_scikit_image(center):
    pixels = np.random.default_rng(0).normal(center, 12, (2001, 3)).clip(1, 255).round().astype("u1")
    values, (red, green, blue) = compute_color_values(pixels), pixels.T.astype(float)
    assert values.keys() == {trait.trait for trait in COLOR_TRAITS}
    hue, saturation, _ = color.rgb2hsv(pixels).T
    quantities = dict(zip(("lab_l", "lab_a", "lab_b"), color.rgb2lab(pixels).T, strict=True)) | {
        "saturation": saturation,
        "exg": (2 * green - red - blue) / (red + green + blue),
        "gcc": green / (red + green + blue),
        "ngrdi": (green - red) / (green + red),
    }
    for name, expected in quantities.items():
        actual = [values[f"{name}_{statistic}"] for statistic in ("mean", "median", "std")]
        tolerance = 0.01 if name.startswith("lab") else 1e-5
        assert actual == pytest.approx([expected.mean(), np.median(expected), expected.std()], abs=tolerance)
    hue = 360 * hue[saturation > 0]
    mean = stats.circmean(hue, 360)
    median = (np.median((hue - mean + 180) % 360) + mean - 180) % 360
    assert [values["hue_mean"], values["hue_std"]] == pytest.approx([mean, stats.circstd(hue, 360)], abs=0.05)
    assert values["hue_median"] == pytest.approx(median, abs=0.3)


def test_compute_traits_counts_shares_of_green_yellow_and_brown():
    colors = [(70, 120, 45), (210, 200, 60), (120, 80, 40), (110, 60, 130), (200, 203, 200)]
    values = compute_color_values(np.repeat(colors, [50, 20, 15, 10, 5], axis=0))
    assert [values[f"{name}_share"] for name in ("green", "yellow", "brown")] == [0.5, 0.2, 0.15]


def test_compute_traits_gives_gray_plant_no_hue():
    hue = compute_plant_traits(color_traits, np.ones((1, 60)), np.full((60, 3), 90))["hue_mean"]
    assert (hue.value, hue.reason) == (None, "every pixel is gray")


@pytest.mark.parametrize("stem_code", [STEM, LEAF])
def test_compute_traits_measures_height_above_pot_despite_hanging_leaves(stem_code):
    organs = np.zeros((100, 60))
    organs[40:44, 5:55] = organs[40:90, 5:8] = organs[40:80, 52:55] = LEAF
    organs[10:70, 28:32] = stem_code
    assumed = compute_plant_traits(height, organs)["height_above_pot_px"]
    assert (assumed.value, assumed.flags) == (60, "pot_top_assumed")
    configured = compute_plant_traits(height, organs, pot_top_px=66, pixel_size_mm=0.5)["height_above_pot_mm"]
    assert (configured.value, configured.flags) == (28, "")
    assert "top view" in compute_plant_traits(height, organs, has_stems=False)["height_above_pot_px"].reason
