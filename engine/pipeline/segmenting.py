"""Select and run the segmenter of a capture."""

from dataclasses import replace
from functools import partial

import numpy as np

from ...schemas.errors import PhenomillError
from ...schemas.measuring import SegmentationSettings
from ...schemas.plugins import PLUGIN_EXCEPTIONS, PluginError, describe_plugin_error
from ..imaging.segmentation import Segmentation
from ..ledger.recipe import Recipe
from ..plugins.registries import SEGMENTERS
from ..recipes.declarations import parse_segmenter_settings
from ..recipes.methods import get_builtin_segmenter_name
from ..segmenters.interface import SegmenterInput
from ..storage.captures import StoredCapture
from .jobs import MeasureJob
from .modalities import ModalityProcessor


def run_segmenter(image: ModalityProcessor, capture: StoredCapture, job: MeasureJob) -> Segmentation:
    """Segment `image` with the model that the recipes of `job` name, or else with the segmenter of its settings."""
    settings = job.settings.segmentation
    run_default = partial(run_configured_segmenter, image, capture, settings)
    if (attempt_id := Recipe.from_text(job.tasks[0].recipe).segmenter_attempt_id) is None:
        return run_default()
    from .trained_segmenter import run_trained_segmenter

    return run_trained_segmenter(capture.store, attempt_id, image, settings, run_default)


def run_configured_segmenter(
    image: SegmenterInput, capture: StoredCapture, settings: SegmentationSettings
) -> Segmentation:
    """Segment `image` with the segmenter of `settings`, or with the default if that does not support the modality."""
    name, modality = settings.segmenter, capture.description.modality
    if name and name not in SEGMENTERS.builtin_modules and modality in SEGMENTERS.get(name).MODALITIES:
        return _run_plugin_segmenter(name, image, capture.counts.shape[1:], settings)
    return SEGMENTERS.get(get_builtin_segmenter_name(settings, modality)).segment_image(image, settings)


def _run_plugin_segmenter(
    name: str, image: SegmenterInput, frame_shape: tuple[int, ...], settings: SegmentationSettings
) -> Segmentation:
    try:
        result = SEGMENTERS.get(name).segment_image(image, parse_segmenter_settings(name, settings))
    except PhenomillError, MemoryError:  # Not wrapped: the exception type determines retries and repairs.
        raise
    except PLUGIN_EXCEPTIONS as error:
        raise PluginError(f"the segmenter {name!r} failed: {describe_plugin_error(error)}") from None
    segmentation = result if isinstance(result, Segmentation) else Segmentation(result)
    mask = np.asarray(segmentation.mask)
    if (mask.dtype, mask.shape) != (bool, frame_shape):
        raise PluginError(
            f"the segmenter {name!r} returned {mask.dtype} of shape {mask.shape}; expected bool of shape {frame_shape}"
        )
    left, top, right, bottom = settings.roi or (0, 0, None, None)
    cropped_mask = np.zeros(frame_shape, bool)
    cropped_mask[top:bottom, left:right] = mask[top:bottom, left:right]
    if (excluded_mask := getattr(image, "excluded_mask", None)) is not None:
        cropped_mask &= ~excluded_mask
    return replace(segmentation, mask=cropped_mask)
