import numpy as np
import pytest

from phenomill.engine.imaging.confidence import compute_confidences
from phenomill.engine.imaging.label_mask import LabelMask
from phenomill.engine.imaging.segmentation import Segmentation
from phenomill.engine.imaging.trays import label_grid_cells
from phenomill.engine.pipeline.masks import iter_confidence_values, label_plants
from phenomill.schemas.measuring import MeasureSettings


@pytest.mark.parametrize("seed", range(4))
def test_compute_confidences_equals_expected_dice(seed):
    generator = np.random.default_rng(seed)
    probability = generator.integers(0, 256, (30, 40), np.uint8)
    pot_labels = label_grid_cells((30, 40), (2, 2), (3, 2, 37, 29)) if seed else None
    region_count = 4 if seed else 1
    # A region's pixels may lie in other pots.
    regions = generator.integers(0, region_count + 1, (30, 8)).repeat(5, axis=1)
    label_mask = LabelMask.from_regions(generator.integers(1, 3, (30, 40), np.uint8), regions, region_count)
    owners = np.where(regions, regions, pot_labels if seed else 1)
    expected = [
        2
        * probability[regions == region].sum()
        / (255 * np.sum(regions == region) + probability[owners == region].sum())
        for region in range(1, region_count + 1)
    ]
    assert compute_confidences(probability, label_mask, pot_labels, 20) == pytest.approx(expected)


def test_compute_confidences_rejects_float_probability():
    with pytest.raises(ValueError, match=r"probability is float64 of shape \(2, 2\); expected uint8"):
        compute_confidences(np.ones((2, 2)), LabelMask(np.zeros((2, 2), np.uint16)), None, 20)


def test_label_plants_flags_uncertain_plants_and_empty_pots():
    mask, probability = np.zeros((40, 160), bool), np.zeros((40, 160), np.uint8)
    mask[10:30, 10:30] = mask[10:30, 50:70] = True
    probability[10:30, 10:30], probability[10:30, 50:70] = 255, 153
    probability[10:30, 90:110], probability[10:13, 130:133] = 102, 102
    pot_labels = label_grid_cells(mask.shape, (1, 4), None)
    result = label_plants(Segmentation(mask, probability=probability), None, MeasureSettings(), pot_labels, 4)
    assert result.flags == ["", "mask_uncertain", "mask_uncertain,no_plant", "no_plant"]
    assert [value.value for value in iter_confidence_values(result)] == pytest.approx([1, 0.75, 0, 1])


@pytest.mark.parametrize(
    ("is_supplied", "flags", "reason"),
    [(True, "mask_supplied", "the mask was supplied"), (False, "", "the segmenter gives no confidence")],
)
def test_iter_confidence_values_gives_reason_without_probability(is_supplied, flags, reason):
    result = label_plants(Segmentation(np.pad(np.ones((9, 9), bool), 4)), None, MeasureSettings(), None, 1, is_supplied)
    assert result.flags == [flags]
    assert [(value.value, value.reason) for value in iter_confidence_values(result)] == [(None, reason)]
