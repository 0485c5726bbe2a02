"""Read the training images of a segmentation model, with their supplied masks and the default segmenter's."""

from dataclasses import dataclass

import numpy as np

from ....schemas.errors import InputError
from ...imaging.segmentation import Segmentation, crop_to_roi
from ...ledger.repositories.captures import CaptureInputs
from ...models.segmentation.fitting import MIN_IMAGE_SIDE
from ...models.segmentation.sampling import TrainingImage
from ...pipeline.masks import label_pots
from ...pipeline.modalities import create_modality_processor
from ...pipeline.segmenting import run_configured_segmenter
from ...pipeline.trained_segmenter import InputFormat, crop_probability, read_model_input
from ...query.supplied_masks import MaskedCapture
from ...storage.captures import StoredCapture
from ...storage.store import Store


@dataclass(frozen=True)
class Sample:
    """The region of interest of one capture with a supplied mask."""

    capture: MaskedCapture
    input_format: InputFormat
    image: TrainingImage
    default_mask: np.ndarray  # The mask (y, x) of the segmenter that the settings select.
    thumbnail: np.ndarray  # uint8 (y, x, 3)


@np.errstate(all="ignore")  # Invalid pixels are expected.
def read_sample(store: Store, capture: MaskedCapture, inputs: CaptureInputs) -> Sample:
    """Read `capture`, and segment it as it would be without a supplied mask and without a model.

    Raises:
        PhenomillError: The capture cannot be read or calibrated, or is too small.
    """
    stored_capture, settings = StoredCapture(store, inputs.capture, inputs.pairing), inputs.settings
    if (supplied_mask := stored_capture.read_provided_mask("mask")) is None:
        raise InputError("its mask is not in the archive")
    processor, roi = create_modality_processor(stored_capture, settings), settings.segmentation.roi
    model_input = read_model_input(processor, roi)
    height, width = model_input.planes.shape[1:]
    labeled_mask = np.ones((height, width), bool) if model_input.invalid_mask is None else ~model_input.invalid_mask
    if min(height, width) < MIN_IMAGE_SIDE or np.count_nonzero(labeled_mask) < MIN_IMAGE_SIDE**2:
        raise InputError(
            f"it is {width} × {height} pixels; training needs {MIN_IMAGE_SIDE} × {MIN_IMAGE_SIDE} valid ones"
        )
    processor.pot_labels = inputs.layout and label_pots(supplied_mask.shape, settings, inputs.layout)
    try:
        segmentation = run_configured_segmenter(processor, stored_capture, settings.segmentation)
    except InputError:  # The default cannot segment these bands, but a model may.
        segmentation = Segmentation(np.zeros_like(supplied_mask))
    supplied_mask, default_mask = crop_to_roi(np.stack([supplied_mask, segmentation.mask]), roi)
    # Only color images are blended: for a cube, running both segmenters would take too long.
    default_probability = crop_probability(segmentation, roi) if model_input.format.modality == "rgb" else None
    thumbnail = processor.create_thumbnail()
    left, top = roi[:2] if roi else (0, 0)
    scale = max(thumbnail.shape[:2]) / max(model_input.frame_shape)
    thumbnail = thumbnail[
        int(top * scale) : int((top + height) * scale) + 1, int(left * scale) : int((left + width) * scale) + 1
    ]
    image = TrainingImage(model_input.planes, supplied_mask, labeled_mask, default_probability)
    return Sample(capture, model_input.format, image, default_mask, thumbnail)
