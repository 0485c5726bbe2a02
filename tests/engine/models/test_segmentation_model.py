"""The trained segmenter on arrays."""

import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import ndimage, special
from support.discs import draw_discs
from support.scans import compute_dice
from torch.nn import functional

from phenomill.engine.imaging.confidence import MIN_CONFIDENCE
from phenomill.engine.imaging.segmentation import Segmentation
from phenomill.engine.models.segmentation import evaluation, fitting, inference
from phenomill.engine.models.segmentation.architecture import run_coarse_network, run_fine_network
from phenomill.engine.models.segmentation.blending import blend_codes
from phenomill.engine.models.segmentation.features import compute_image_cells, compute_pixel_features
from phenomill.engine.models.segmentation.kernels import ArrayOperations
from phenomill.engine.models.segmentation.model import (
    SegmentationModel,
    compute_code_probabilities,
    select_plant_pixels,
)
from phenomill.engine.models.segmentation.network_fitting import Network, fit_network
from phenomill.engine.models.segmentation.sampling import TrainingImage
from phenomill.engine.pipeline import trained_segmenter
from phenomill.schemas.errors import ModelError
from phenomill.schemas.measuring import SegmentationSettings


def create_training_image(seed):
    planes, mask = draw_discs(seed)
    return TrainingImage(planes, mask, np.ones_like(mask))


def compute_expected_dice(mask, probability):
    return 2 * probability[mask].sum() / (255 * mask.sum() + probability.sum())


@pytest.fixture(scope="module")
def model():
    model, _ = fitting.fit_segmenter([create_training_image(1)], step_count=60, seed=0, min_area=20)
    return SegmentationModel.from_arrays(model.to_arrays())


def test_to_arrays_has_the_stored_keys(model):
    coarse_layers = "coarse_4", "coarse_8", "coarse_16", "coarse_16_out", "coarse_8_out", "coarse_4_out", "cell_logits"
    layers = *coarse_layers, "fine_1", "fine_2", "fine_2_out", "fine_1_out", "pixel_logits"
    layer_keys = {f"{layer}.{suffix}" for layer in layers for suffix in ("weight", "bias")}
    metadata_keys = {"gain", "temperature", "plant_colors", "image_colors", "default_weight"}
    assert model.to_arrays().keys() == layer_keys | metadata_keys


def test_array_operations_equal_torch_with_folded_normalization():
    rng = np.random.default_rng(0)
    network = Network(5, rng)
    cells, pixels = (rng.standard_normal(shape, np.float32) for shape in ((9, 12, 20), (6, 48, 80)))
    with torch.no_grad():
        for tensor in (*network.biases.values(), *network.scales.values()):
            tensor += torch.from_numpy(rng.normal(0, 0.3, len(tensor)))
        # With a momentum of 1, the running statistics are this batch's. Its copies make their variance unbiased.
        batch_cells, batch_pixels = (torch.from_numpy(np.stack([array] * 40)) for array in (cells, pixels))
        context, expected_cell_logits = run_coarse_network(network, batch_cells)
        expected_logits = run_fine_network(network, batch_pixels, context)
    operations = ArrayOperations(network.export_arrays())
    context, cell_logits = run_coarse_network(operations, cells)
    np.testing.assert_allclose(cell_logits, expected_cell_logits[0], atol=0.01)
    np.testing.assert_allclose(run_fine_network(operations, pixels, context), expected_logits[0], atol=0.01)


def test_compute_image_cells_equals_pooled_moments():
    planes = np.random.default_rng(0).integers(0, 256, (3, 70, 41), np.uint8)
    pixels = torch.from_numpy(compute_pixel_features(planes / np.float32(255)))
    means = functional.avg_pool2d(pixels, 4)
    variances = functional.avg_pool2d(pixels**2, 4) - means**2
    expected = torch.cat([means, 3 * torch.stack([variances[:3].sum(0), variances[3]]).sqrt()])
    np.testing.assert_allclose(compute_image_cells(planes, 1 / 255), expected, atol=1e-4)


def test_predict_codes_does_not_depend_on_the_tiles(model, monkeypatch):
    planes, _ = draw_discs(2, (101, 307))
    sparse_codes, _ = inference.predict_codes(model.weights, planes, model.gain)
    monkeypatch.setattr(inference, "_MIN_BOUNDARY_LOGIT", -np.inf)
    tiled_codes, _ = inference.predict_codes(model.weights, planes, model.gain)
    monkeypatch.setattr(inference, "_TILE_HEIGHT", 1024)
    monkeypatch.setattr(inference, "_MAX_TILE_WIDTH", 1024)
    whole_codes, _ = inference.predict_codes(model.weights, planes, model.gain)
    np.testing.assert_allclose(tiled_codes, whole_codes.astype(int), atol=1)
    assert compute_dice(sparse_codes >= inference.PLANT_CODE, whole_codes >= inference.PLANT_CODE) > 0.995


@pytest.mark.parametrize("exposure", [0.8, 1, 1.2])
def test_segment_finds_the_plant_in_a_new_image(model, exposure):
    planes, expected_mask = draw_discs(3, (150, 131))
    mask, probability = model.segment((planes * exposure).astype(np.uint8), 20)
    assert compute_dice(mask, expected_mask) > 0.96
    assert compute_expected_dice(mask, probability) > MIN_CONFIDENCE


def test_segment_is_uncertain_about_colors_unlike_the_training_image(model):
    planes, expected_mask = draw_discs(3)
    planes[:, expected_mask] = np.array([[40], [0], [255]])
    mask, probability = model.segment(planes, 20)
    assert mask.any()
    assert compute_expected_dice(mask, probability) < 0.75


@pytest.mark.parametrize("shape", [(2, 2), (3, 50), (17, 5)])
def test_segment_accepts_tiny_images(model, shape):
    mask, probability = model.segment(np.zeros((3, *shape), np.uint8), 20)
    assert mask.shape == probability.shape == shape


def test_segment_excludes_invalid_pixels(model):
    planes, expected_mask = draw_discs(3)
    invalid_mask = np.indices(expected_mask.shape)[0] < np.median(np.nonzero(expected_mask)[0])
    mask, probability = model.segment(planes, 20, invalid_mask)
    assert compute_dice(mask, expected_mask & ~invalid_mask) > 0.95
    assert not probability[invalid_mask].any()


def test_blend_codes_returns_the_weighted_mean_of_the_logits():
    codes, probability = np.indices((256, 256), np.uint8)
    expected_logits = 0.6 * (codes - 127.5) / 16 + 0.4 * special.logit((probability + 5.0) / 265)
    np.testing.assert_allclose((blend_codes(codes, probability, 0.4) - 127.5) / 16, expected_logits, atol=0.032)
    with pytest.raises(ValueError, match="default_probability is None"):
        blend_codes(codes, None, 0.4)


@pytest.mark.parametrize(("is_default_correct", "logit_scale"), [(True, 0.25), (False, 1)])
def test_fit_segmenter_weights_the_default_only_if_it_helps(model, monkeypatch, is_default_correct, logit_scale):
    # Small logits make the network uncertain, and the eroded label makes it wrong at the plant's boundary.
    keys = "pixel_logits.weight", "pixel_logits.bias"
    weights = model.weights | {key: model.weights[key] * logit_scale for key in keys}
    monkeypatch.setattr(fitting, "fit_network", lambda *arguments: weights)
    image = create_training_image(1)
    eroded_mask = ndimage.binary_erosion(image.mask)
    expected_mask, default_mask = (eroded_mask, eroded_mask) if is_default_correct else (image.mask, ~image.mask)
    image = replace(image, mask=expected_mask, default_probability=default_mask * np.uint8(255))
    fitted_model, _ = fitting.fit_segmenter([image], 20, 0, 20)
    fitted_model = SegmentationModel.from_arrays(fitted_model.to_arrays())
    assert (fitted_model.default_weight > 0) == is_default_correct
    mask, _ = fitted_model.segment(image.planes, 20, None, image.default_probability)
    assert compute_dice(mask, expected_mask) > 0.96


def test_run_trained_segmenter_blends_the_default_inside_the_roi(model, monkeypatch):
    processor = SimpleNamespace(rgb_image=draw_discs(3)[0], excluded_mask=None)
    stored_model = replace(model, default_weight=1.0), trained_segmenter.read_model_input(processor, None).format
    monkeypatch.setattr(trained_segmenter, "load_segmentation_model", lambda *arguments: stored_model)
    default_mask, expected_mask = np.zeros((2, 72, 90), bool)
    default_mask[:30, :40] = expected_mask[5:30, 10:40] = True
    settings = SegmentationSettings(roi=(10, 5, 80, 60))
    result = trained_segmenter.run_trained_segmenter(None, 1, processor, settings, lambda: Segmentation(default_mask))
    np.testing.assert_array_equal(result.mask, expected_mask)


def test_select_plant_pixels_removes_small_and_doubtful_components():
    codes = np.zeros((10, 30), np.uint8)
    codes[:, :5], codes[:, 10:15], codes[:3, 20:25] = 200, 135, 255
    np.testing.assert_array_equal(select_plant_pixels(codes, 20), codes == 200)


def test_fit_network_depends_on_the_seed_but_not_on_held_out_labels():
    image = create_training_image(1)
    (held_out_mask,) = evaluation.select_held_out_pixels([image.mask])
    cells = compute_image_cells(image.planes, 1 / 255)

    def fit_weights(mask, seed):
        weights = fit_network([TrainingImage(image.planes, mask, ~held_out_mask)], [cells], 1 / 255, 4, seed, lambda: 0)
        return np.concatenate([array.ravel() for array in weights.values()])

    expected_weights = fit_weights(image.mask, 0)
    np.testing.assert_array_equal(fit_weights(image.mask ^ held_out_mask, 0), expected_weights)
    assert not np.allclose(fit_weights(image.mask, 1), expected_weights)


@pytest.mark.parametrize("seed", range(4))
def test_select_held_out_pixels_takes_every_fifth_image_and_a_quarter_of_each_other_plant(seed):
    masks = [np.pad(draw_discs(10 * seed + index)[1], (10, 300)) for index in range(6)]
    fractions = [
        held_out[mask].mean() for mask, held_out in zip(masks, evaluation.select_held_out_pixels(masks), strict=True)
    ]
    assert fractions.pop(4) == 1
    assert fractions == pytest.approx([0.27] * 5, abs=0.08)


def test_fit_temperature_recovers_the_temperature_of_calibrated_labels():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 256, 200_000)
    labels = rng.random(len(codes)) < compute_code_probabilities(1.5)[codes]
    dice = np.array([compute_dice(codes >= inference.PLANT_CODE, labels)])
    assert evaluation.fit_temperature(np.bincount(codes)[None], dice) == pytest.approx(1.5, rel=0.05)


@pytest.mark.parametrize(("is_plant", "message"), [(False, "no plant pixels"), (True, "no background pixels")])
def test_fit_segmenter_rejects_masks_of_one_class(is_plant, message):
    planes, mask = draw_discs(1)
    with pytest.raises(ModelError, match=message):
        fitting.fit_segmenter([TrainingImage(planes, np.full_like(mask, is_plant), np.ones_like(mask))], 20, 0, 20)


def test_trained_segmenter_is_applied_without_torch():
    script = "import sys, phenomill.engine.pipeline.trained_segmenter; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
