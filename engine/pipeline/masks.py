"""Compute a capture's mask: its regions (one per plant), their organs, and each region's flags."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from ...schemas.catalog import LEAF, MASK_CONFIDENCE, STEM
from ...schemas.errors import InputError
from ...schemas.measuring import MeasureSettings
from ...schemas.records import join_flags
from ...schemas.tables import TraitValue
from ..imaging import trays
from ..imaging.confidence import MIN_CONFIDENCE, compute_confidences
from ..imaging.label_mask import LabelMask
from ..imaging.organs import split_organs
from ..imaging.segmentation import Segmentation
from ..readers.images import decode_label_image
from ..recipes.layouts import Layout
from ..storage.captures import StoredCapture
from ..storage.features import StoredMask
from ..traits.pixels import MIN_PIXEL_COUNT
from .jobs import MeasureJob
from .modalities import ModalityProcessor
from .segmenting import run_segmenter


def compute_capture_mask(capture: StoredCapture, processor: ModalityProcessor, job: MeasureJob) -> StoredMask:
    """Return the regions and organs of `capture`, from the user's mask if there is one and else from a segmenter."""
    provided_mask = capture.read_provided_mask("mask")
    pot_labels = job.layout and label_pots(capture.counts.shape[1:], job.settings, job.layout)
    if provided_mask is None:
        processor.pot_labels = pot_labels
        segmentation = run_segmenter(processor, capture, job)
    else:
        segmentation = Segmentation(provided_mask)
    region_count = len(job.layout.positions) if job.layout else 1
    stem_mask, is_supplied = capture.read_provided_mask("stem"), provided_mask is not None
    return label_plants(segmentation, stem_mask, job.settings, pot_labels, region_count, is_supplied)


def label_plants(
    segmentation: Segmentation,
    stem_mask: np.ndarray | None,
    settings: MeasureSettings,
    pot_labels: np.ndarray | None,
    region_count: int,
    is_supplied: bool = False,
) -> StoredMask:
    """Divide `segmentation` into regions and organs, and flag each region.

    Args:
        segmentation: The plant pixels.
        stem_mask: The user's mask (y, x) of the stem, if there is one.
        settings: The capture's settings.
        pot_labels: The 1-based pot number of each pixel (y, x), or None without a tray.
        region_count: The number of pots; 1 without a tray.
        is_supplied: Whether `segmentation` is the user's mask.
    """
    mask = segmentation.mask
    region_labels, touching_regions = (None, ()) if pot_labels is None else trays.assign_pots(mask, pot_labels)
    if stem_mask is not None or settings.segmentation.stems is False:
        organs = (mask * np.where(False if stem_mask is None else stem_mask, STEM, LEAF)).astype(np.uint8)
    elif region_labels is None:
        organs = split_organs(mask)
    else:
        organs = np.zeros(region_labels.shape, np.uint8)
        for region, box in enumerate(ndimage.find_objects(region_labels), 1):
            if box:
                organs[box] += split_organs(region_labels[box] == region)
    label_mask = (
        LabelMask.from_single_plant(organs)
        if region_labels is None
        else LabelMask.from_regions(organs, region_labels, region_count)
    )

    confidences = None
    if (probability := segmentation.probability) is not None:
        confidences = compute_confidences(probability, label_mask, pot_labels, settings.segmentation.min_area).tolist()
    border_regions = label_mask.find_border_regions(settings.segmentation.roi)
    region_flags = [
        join_flags(
            segmentation.flags,
            no_plant=plant.absence_reason,
            few_pixels=0 < plant.area < MIN_PIXEL_COUNT,
            cut_by_frame=plant.region in border_regions,
            touches_neighbour=plant.region in touching_regions,
            no_green_tissue=plant.region in segmentation.dead_pots,
            dim_plant=plant.region in segmentation.dim_pots and plant.area,
            mask_uncertain=confidences and confidences[plant.region - 1] < MIN_CONFIDENCE,
            mask_supplied=is_supplied,
        )
        for plant in label_mask.get_plant_parts()
    ]
    return StoredMask(label_mask, region_flags, confidences)


def iter_confidence_values(mask: StoredMask) -> Iterator[TraitValue]:
    """Yield the trait `mask_confidence` of each region of `mask`, or the reason why it has none."""
    for region, flags in enumerate(mask.flags, 1):
        if mask.confidences:
            yield TraitValue(region, "plant", MASK_CONFIDENCE.trait, mask.confidences[region - 1])
        else:
            reason = "the mask was supplied" if "mask_supplied" in flags else "the segmenter gives no confidence"
            yield TraitValue(region, "plant", MASK_CONFIDENCE.trait, None, reason)


def label_pots(frame_shape: tuple[int, ...], settings: MeasureSettings, layout: Layout) -> np.ndarray:
    """Return the 1-based pot number of each pixel (y, x), or 0 outside the tray."""
    if settings.tray.grid:
        return trays.label_grid_cells(frame_shape, settings.tray.grid, settings.tray.box or settings.segmentation.roi)
    labels = decode_label_image(str(settings.tray.labels), layout.label_image_bytes)
    if labels.shape != frame_shape:
        actual, expected = (f"{shape[1]} × {shape[0]}" for shape in (labels.shape, frame_shape))
        raise InputError(f"{settings.tray.labels} is {actual} pixels, but the capture is {expected}")
    return np.searchsorted((0, *layout.positions), labels).astype(np.uint16)
