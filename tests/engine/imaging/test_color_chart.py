"""Finding, masking and correcting from a color chart."""

import numpy as np
import pytest
from PIL import Image
from support.color_images import CHIP_COLORS, GREEN, add_camera_noise, draw_chart, draw_ellipse

from phenomill.engine.imaging.chart_mask import compute_chart_mask
from phenomill.engine.imaging.color_chart import find_color_charts
from phenomill.engine.imaging.color_correction import fit_color_correction

SHAPE = (200, 260)


def create_background():
    return np.full((*SHAPE, 3), 225.0)


def to_planes(pixels):
    return np.ascontiguousarray(np.asarray(pixels).transpose(2, 0, 1))


@pytest.mark.parametrize("seed", range(12))
def test_find_color_charts_identifies_chips_at_any_rotation_and_size(seed):
    rng, pixels = np.random.default_rng(seed), create_background()
    chip_mask = draw_chart(pixels, (100, 130), rng.uniform(13, 24), rng.uniform(0, 2 * np.pi))
    if seed % 2:  # An image through a mirror.
        pixels, chip_mask = pixels[::-1], chip_mask[::-1]
    rgb = to_planes(add_camera_noise(pixels, seed, noise=rng.uniform(1, 5)))
    (chart,) = find_color_charts(rgb)
    np.testing.assert_allclose(chart.colors, CHIP_COLORS.reshape(-1, 3), atol=5)
    mask = compute_chart_mask(rgb, [chart])
    assert mask[chip_mask].all()
    assert mask.sum() < 2.2 * chip_mask.sum()


def test_compute_chart_mask_covers_chart_that_the_frame_cuts_and_a_second_chart():
    pixels = create_background()
    chip_mask = draw_chart(pixels, (3, 70), angle=0.05) | draw_chart(pixels, (130, 180), angle=2)
    rgb = to_planes(add_camera_noise(pixels))
    whole_chart, cut_chart = find_color_charts(rgb)
    assert compute_chart_mask(rgb, [whole_chart, cut_chart])[chip_mask].all()
    assert fit_color_correction(cut_chart.colors) is None


@pytest.mark.parametrize(("center", "radii"), [((60, 70), (45, 55)), ((60, 150), (60, 4))])
def test_compute_chart_mask_keeps_leaf_in_front_of_chart(center, radii):
    pixels, leaf_mask = create_background(), draw_ellipse(SHAPE, center, radii)
    chip_mask = draw_chart(pixels, (100, 130), 24)
    pixels[leaf_mask] = GREEN
    rgb = to_planes(add_camera_noise(pixels))
    mask = compute_chart_mask(rgb, find_color_charts(rgb))
    assert mask[chip_mask & ~leaf_mask].mean() > 0.97
    assert mask[chip_mask & leaf_mask].mean() < 0.15


@pytest.mark.parametrize("seed", range(12))
def test_find_color_charts_rejects_grids_of_other_colors(seed):
    rng, pixels = np.random.default_rng(seed), create_background()
    shuffled_colors = rng.permutation(CHIP_COLORS.reshape(-1, 3)).reshape(4, 6, 3)
    pot_colors = rng.normal((90, 100, 50), 20, (4, 6, 3))
    draw_chart(pixels, (100, 130), 24, colors=pot_colors if seed % 2 else shuffled_colors)
    assert find_color_charts(to_planes(add_camera_noise(pixels))) == []


@pytest.mark.parametrize(("gamma", "tolerance"), [(1, 6), (2.2, 3)])  # Linear 8-bit values are coarse in the dark.
def test_fit_color_correction_recovers_leaf_color_under_color_cast(gamma, tolerance):
    def simulate_camera(colors):
        light = (np.asarray(colors) / 255) ** 2.2 @ np.array([[0.8, 0.1, 0], [0.1, 0.55, 0.05], [0, 0.05, 0.35]]).T
        return (255 * light ** (1 / gamma)).round().astype("u1")

    correction = fit_color_correction(simulate_camera(CHIP_COLORS.reshape(-1, 3)).astype(float))
    assert correction.error < 2
    np.testing.assert_allclose(
        255 * correction.correct_counts(simulate_camera([GREEN]).T, 255)[:, 0], GREEN, atol=tolerance
    )


def test_fit_color_correction_rejects_half_shaded_chart():
    colors = CHIP_COLORS.astype(float)
    colors[:, :3] *= 0.5
    assert fit_color_correction(colors.reshape(-1, 3)) is None


def test_find_color_charts_finds_exactly_the_real_charts(samples_directory):
    directory, chip_counts = samples_directory / "segmentation", {}
    for path in [*directory.glob("danforth/*.png"), *directory.glob("*/images/*")]:
        if charts := find_color_charts(to_planes(Image.open(path).convert("RGB"))):
            chip_counts[path.name[:7]] = [chart.is_visible.sum() for chart in charts]
    assert chip_counts == {"VIS_SV_": [24], "target_": [24], "partial": [18]}
