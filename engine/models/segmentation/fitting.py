"""Fit a segmentation model, and estimate its Dice on pixels that were held out."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from statistics import fmean
from threading import Event

import numpy as np

from ....schemas.errors import ModelError
from ..devices import use_training_device
from .blending import DEFAULT_WEIGHTS, blend_codes
from .evaluation import compute_dice, fit_temperature, select_held_out_pixels
from .features import compute_image_cells
from .inference import predict_codes
from .model import SegmentationModel, select_plant_pixels
from .network_fitting import fit_network
from .novelty import select_prototypes
from .sampling import TrainingImage, compute_cell_means

MIN_IMAGE_SIDE = 16
_PLANT_LEVEL = 0.45  # The median plant brightness to which an image that is not sRGB is scaled.
_WEIGHT_PENALTY = 0.005  # In Dice per unit of weight, so that a negligible gain does not cost a second segmenter.
_VALIDATION_STEP_FRACTION = 0.75  # The validation network has fewer steps, since its thread also evaluates it.


@dataclass(frozen=True)
class HeldOutPrediction:
    """The validation network's `mask` (y, x) of one image, and its `dice` on the pixels in `held_out_mask` (y, x)."""

    mask: np.ndarray
    held_out_mask: np.ndarray
    dice: float
    code_counts: np.ndarray  # The number of held-out pixels with each logit code.


def fit_segmenter(
    images: Sequence[TrainingImage],
    step_count: int,
    seed: int,
    min_area: int,
    on_step: Callable[[], None] = lambda: None,
) -> tuple[SegmentationModel, list[HeldOutPrediction]]:
    """Fit a model to all of `images`, and in a second thread a validation network to a part of them.

    Args:
        images: The images with their masks. All have the same bands, and sides of at least `MIN_IMAGE_SIDE` pixels.
        step_count: The number of batches, which determines the time.
        seed: The same seed and images give the same model.
        min_area: The area in pixels of the smallest component of a mask.
        on_step: Called after each of the `step_count` steps.

    Returns:
        The model, and the validation network's prediction for each image.

    Raises:
        ModelError: The masks have no plant pixels or no background pixels.
    """
    for class_name, is_plant in (("plant", True), ("background", False)):
        if not any(np.any(image.mask == is_plant, where=image.labeled_mask) for image in images):
            raise ModelError(f"the supplied masks have no {class_name} pixels; plant is any color other than black")
    gain = _compute_gain(images)
    cells = [compute_image_cells(image.planes, gain) for image in images]
    is_cancelled = Event()

    def check_cancellation() -> None:
        if is_cancelled.is_set():
            raise InterruptedError

    with use_training_device("cpu", seed), ThreadPoolExecutor(1) as pool:
        validation_step_count = round(step_count * _VALIDATION_STEP_FRACTION)
        arguments = images, cells, gain, validation_step_count, seed, min_area, check_cancellation
        validation = pool.submit(_validate_network, *arguments)
        try:
            weights = fit_network(images, cells, gain, step_count, seed, on_step)
            default_weight, predictions = validation.result()
        finally:  # After Ctrl-C, the pool must not wait for the remaining steps.
            is_cancelled.set()
    temperature = fit_temperature(
        np.array([prediction.code_counts for prediction in predictions]),
        np.array([prediction.dice for prediction in predictions]),
    )
    plant_colors = _select_colors(cells, [image.mask & image.labeled_mask for image in images])
    image_colors = _select_colors(cells, [np.ones_like(image.mask) for image in images])
    return SegmentationModel(weights, gain, temperature, plant_colors, image_colors, default_weight), predictions


def _compute_gain(images: Sequence[TrainingImage]) -> float:
    if images[0].planes.dtype == np.uint8:
        return 1 / 255
    levels = np.concatenate([image.planes[:, image.mask & image.labeled_mask].mean(axis=0) for image in images])
    return _PLANT_LEVEL / (float(np.median(levels)) or 1)


def _select_colors(cells: Sequence[np.ndarray], masks: Sequence[np.ndarray]) -> np.ndarray:
    """Return the prototypes of the `cells` of each image that are at least a quarter inside its one of `masks`."""
    pairs = zip(cells, masks, strict=True)
    return select_prototypes(np.hstack([features[:, compute_cell_means(mask) >= 0.25] for features, mask in pairs]))


def _validate_network(
    images: Sequence[TrainingImage],
    cells: Sequence[np.ndarray],
    gain: float,
    step_count: int,
    seed: int,
    min_area: int,
    on_step: Callable[[], None],
) -> tuple[float, list[HeldOutPrediction]]:
    """Fit a network without the held-out pixels of `images`.

    Returns:
        The default segmenter's weight that gives the best held-out Dice, and each image's prediction with that weight.
    """
    held_out_masks = select_held_out_pixels([image.mask for image in images])
    indices = [index for index, mask in enumerate(held_out_masks) if not mask.all()]
    training_images = [
        replace(images[index], labeled_mask=images[index].labeled_mask & ~held_out_masks[index]) for index in indices
    ]
    weights = fit_network(training_images, [cells[index] for index in indices], gain, step_count, seed, on_step)
    image_codes = [predict_codes(weights, image.planes, gain)[0] for image in images]

    def evaluate_weight(default_weight: float) -> tuple[float, list[HeldOutPrediction]]:
        return default_weight, [
            _evaluate_codes(blend_codes(codes, image.default_probability, default_weight), image, mask, min_area)
            for codes, image, mask in zip(image_codes, images, held_out_masks, strict=True)
        ]

    can_blend = all(image.default_probability is not None for image in images)
    results = map(evaluate_weight, DEFAULT_WEIGHTS if can_blend else [0.0])
    return max(
        results, key=lambda result: fmean(prediction.dice for prediction in result[1]) - _WEIGHT_PENALTY * result[0]
    )


def _evaluate_codes(
    codes: np.ndarray, image: TrainingImage, held_out_mask: np.ndarray, min_area: int
) -> HeldOutPrediction:
    mask = select_plant_pixels(codes * image.labeled_mask, min_area)
    held_out_mask = held_out_mask & image.labeled_mask
    dice = compute_dice(mask[held_out_mask], image.mask[held_out_mask])
    return HeldOutPrediction(mask, held_out_mask, dice, np.bincount(codes[held_out_mask], minlength=256))
