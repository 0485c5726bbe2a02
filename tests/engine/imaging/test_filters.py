import numpy as np
import pytest
from scipy import ndimage

from phenomill.engine.imaging import filters
from phenomill.engine.imaging.opponent_colors import convert_to_opponent_colors

SHAPES = [(2, 2), (3, 40), (37, 23)]


@pytest.mark.parametrize("shape", SHAPES)
def test_linear_filters_equal_scipy(shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    assert np.allclose(filters.apply_box_filter(image, 3), ndimage.uniform_filter(image, 7, mode="nearest"), atol=1e-5)
    expected = ndimage.gaussian_filter(image, 1.5, mode="nearest", truncate=2.5)
    assert np.allclose(filters.apply_gaussian_filter(image, 1.5), expected, atol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_mask_filters_equal_scipy(shape):
    mask = np.random.default_rng(0).random(shape) < 0.03
    mask[1, 1] = True
    assert np.array_equal(filters.compute_distances(mask), ndimage.distance_transform_cdt(~mask))
    assert np.array_equal(filters.dilate_mask(mask, 2), ndimage.maximum_filter(mask, 5))
    assert np.array_equal(filters.erode_mask(~mask, 2), ndimage.minimum_filter(~mask, 5))


def test_apply_guided_filter_moves_a_blurred_edge_to_the_edge_of_the_guide():
    guide = np.tile(np.repeat(np.float32([0, 50]), 10), (8, 1))
    blurred = ndimage.gaussian_filter(guide, 1)
    filtered = filters.apply_guided_filter(blurred, guide, 2, 1)
    assert filtered[4, 10] - filtered[4, 9] > 1.5 * (blurred[4, 10] - blurred[4, 9])


@pytest.mark.parametrize("factor", [1, 3])
def test_convert_to_opponent_colors_equals_numpy(factor):
    rng = np.random.default_rng(0)
    rgb, transform = rng.integers(0, 256, (3, 10, 14), np.uint8), rng.normal(size=(3, 3)).astype(np.float32)
    padded = np.pad(rgb, ((0, 0), (0, -10 % factor), (0, -14 % factor)), "edge")
    means = padded.reshape(3, padded.shape[1] // factor, factor, -1, factor).mean(axis=(2, 4))
    assert np.allclose(convert_to_opponent_colors(rgb, transform, factor), np.tensordot(transform, means, 1), atol=1e-3)
