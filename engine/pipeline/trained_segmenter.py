"""Read the images that a segmentation model takes, and apply a stored model to a capture."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from ...schemas.cards import SegmentationCard
from ...schemas.measuring import SegmentationSettings
from ..imaging.bands import MAX_OFFSET_NM
from ..imaging.segmentation import Segmentation, crop_to_roi, pad_to_frame
from ..models.segmentation.model import SegmentationModel
from ..storage import registry
from ..storage.store import Store
from .modalities import FluorescenceProcessor, ModalityProcessor, ReflectanceProcessor


@dataclass(frozen=True)
class InputFormat:
    """The bands of a model's input. A model applies only to captures that provide its format."""

    modality: str
    bands: list[str]
    wavelengths: list[float]  # In nm; empty except for a hyperspectral capture.
    is_calibrated: bool

    @classmethod
    def from_card(cls, card: SegmentationCard) -> Self:
        """Return the format that the model of `card` was trained on."""
        return cls(card.modality, card.bands, card.wavelengths, card.calibrated)

    def matches(self, other: InputFormat) -> bool:
        """Return whether `other` has the same bands, each within `MAX_OFFSET_NM`, and the same calibration state."""
        return replace(self, wavelengths=other.wavelengths) == other and np.allclose(
            self.wavelengths, other.wavelengths, rtol=0, atol=MAX_OFFSET_NM
        )

    def __str__(self) -> str:
        if not self.wavelengths:
            return ", ".join(self.bands)
        wavelength_list = ", ".join(f"{wavelength:.0f}" for wavelength in self.wavelengths)
        return f"{'reflectance' if self.is_calibrated else 'raw counts'} at {wavelength_list} nm"


@dataclass(frozen=True)
class ModelInput:
    """One capture's region of interest, as a segmentation model reads it."""

    format: InputFormat
    planes: np.ndarray  # (band, y, x): uint8 sRGB, or else the float32 square root of the linear values.
    invalid_mask: np.ndarray | None  # The pixels (y, x) that cannot be plant.
    frame_shape: tuple[int, ...]


def read_model_input(processor: ModalityProcessor, roi: tuple[int, int, int, int] | None) -> ModelInput:
    """Return the part in `roi` (left, top, right, bottom) of the images that the default segmenter also reads."""
    if isinstance(processor, ReflectanceProcessor):
        image = processor.false_color_image
        wavelengths = list(image.wavelengths.values())
        input_format = InputFormat("hyperspectral", list(image.wavelengths), wavelengths, image.is_calibrated)
        return _encode_linear_planes(input_format, image.planes, roi)
    if isinstance(processor, FluorescenceProcessor):
        input_format = InputFormat("fluorescence", ["Fo", "Fm"], [], False)
        return _encode_linear_planes(input_format, processor.read_bands(input_format.bands), roi)
    rgb, excluded_mask = processor.rgb_image, processor.excluded_mask
    invalid_mask = None if excluded_mask is None else crop_to_roi(excluded_mask[None], roi)[0]
    input_format = InputFormat("rgb", ["red", "green", "blue"], [], False)
    return ModelInput(input_format, crop_to_roi(rgb, roi), invalid_mask, rgb.shape[1:])


def _encode_linear_planes(
    input_format: InputFormat, planes: np.ndarray, roi: tuple[int, int, int, int] | None
) -> ModelInput:
    # The square root compresses the range as sRGB does, so one set of features suits every modality.
    cropped_planes = crop_to_roi(planes, roi)
    is_valid = np.isfinite(cropped_planes)
    encoded_planes = np.sqrt(np.where(is_valid & (cropped_planes > 0), cropped_planes, 0), dtype=np.float32)
    return ModelInput(input_format, encoded_planes, ~is_valid.any(axis=0), planes.shape[1:])


def crop_probability(segmentation: Segmentation, roi: tuple[int, int, int, int] | None) -> np.ndarray:
    """Return the uint8 plant probability (y, x) of `segmentation` in `roi`. A mask without one counts as certain."""
    probability = segmentation.mask * np.uint8(255) if segmentation.probability is None else segmentation.probability
    return crop_to_roi(probability[None], roi)[0]


@lru_cache(maxsize=8)
def load_segmentation_model(store: Store, attempt_id: int) -> tuple[SegmentationModel, InputFormat]:
    """Return a stored model and its input format. A worker reads them once."""
    card = SegmentationCard.model_validate(registry.read_card(store, attempt_id))
    return SegmentationModel.from_arrays(registry.read_weights(store, attempt_id)), InputFormat.from_card(card)


def run_trained_segmenter(
    store: Store,
    attempt_id: int,
    processor: ModalityProcessor,
    settings: SegmentationSettings,
    run_default: Callable[[], Segmentation],
) -> Segmentation:
    """Segment a capture with the model `attempt_id`.

    `run_default` runs the segmenter of `settings`. Its result is blended with the network's if the model gives it a
    weight, and is returned with the flag `model_not_applied` if the capture lacks the model's bands.
    """
    model, input_format = load_segmentation_model(store, attempt_id)
    model_input = read_model_input(processor, settings.roi)
    if not input_format.matches(model_input.format):
        return replace(run_default(), flags="model_not_applied")
    # The method digest in the recipe already identifies that segmenter, its version and its settings.
    default_probability = crop_probability(run_default(), settings.roi) if model.default_weight else None
    mask, probability = (
        pad_to_frame(image, settings.roi, model_input.frame_shape)
        for image in model.segment(model_input.planes, settings.min_area, model_input.invalid_mask, default_probability)
    )
    return Segmentation(mask, probability=probability)
