import numpy as np
import pytest
from scipy import ndimage
from skimage import measure, segmentation
from support.scans import read_false_color_image, simulate_scan

from phenomill.engine.imaging.superpixels import get_superpixel_size, slic


@pytest.fixture(scope="module")
def planes_and_organs():
    scene, cube = simulate_scan(stress=0.8, shape=(300, 220))
    return read_false_color_image(cube).planes, scene.organs


def compute_within_label_variance(planes, labels):
    unique_labels = np.unique(labels)[1:]
    areas = np.bincount(labels.ravel())[unique_labels]
    return sum(np.average(ndimage.variance(plane, labels, unique_labels), weights=areas) for plane in planes)


def test_slic_returns_connected_superpixels_that_cover_the_mask(planes_and_organs):
    planes, organ_labels = planes_and_organs
    labels = slic(planes, organ_labels)
    assert np.array_equal(labels > 0, organ_labels > 0)
    assert measure.label(labels, connectivity=1).max() == labels.max() == len(np.unique(labels)) - 1
    assert 15 < np.count_nonzero(labels) / labels.max() < 35


def test_slic_keeps_each_superpixel_within_one_organ(planes_and_organs):
    labels = slic(*planes_and_organs)
    assert not set(labels[planes_and_organs[1] == 1]) & set(labels[planes_and_organs[1] == 2])


@pytest.mark.filterwarnings("ignore:invalid value")
def test_slic_matches_the_uniformity_of_scikit_image(planes_and_organs):
    planes, organ_labels = planes_and_organs
    actual_labels = slic(planes, organ_labels)
    reference_labelings = [
        segmentation.slic(planes, actual_labels.max(), compactness, mask=organ_labels > 0, channel_axis=0)
        for compactness in (0.1, 0.3, 1)
    ]
    assert compute_within_label_variance(planes, actual_labels) <= 1.1 * min(
        compute_within_label_variance(planes, labels) for labels in reference_labelings
    )


def test_slic_is_invariant_to_intensity_scale(planes_and_organs):
    planes, organ_labels = planes_and_organs
    assert np.array_equal(slic(planes, organ_labels), slic(planes * 4096, organ_labels))


def test_get_superpixel_size_decreases_for_narrow_frames():
    assert [get_superpixel_size(width) for width in (48, 320, 512, 640, 2560)] == [9, 9, 16, 25, 25]
