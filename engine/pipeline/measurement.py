"""Measure one capture: its mask from a few bands, then one pass over its plant pixels."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from ...schemas.capture import Description
from ...schemas.records import Record, Result, generate_attempt_id, join_flags
from ...schemas.tables import Curve, build_result_rows
from ..imaging.colours import select_color_bands
from ..imaging.label_mask import CODES_PER_REGION, LabelMask
from ..imaging.reduce import Reduction
from ..imaging.superpixels import get_superpixel_size, is_on_edge, slic
from ..ledger.tasks import JobResult, StageTask
from ..models.spectra import Superpixels
from ..plugins.registries import TRAIT_FAMILIES
from ..storage import features
from ..storage.captures import StoredCapture
from ..storage.count_buffer import CountBuffer
from ..storage.features import StoredMask
from ..storage.store import Store
from ..traits.isolation import IsolatedFamily
from ..traits.pixels import MAX_INVALID_FRACTION
from ..traits.plan import TraitPlan
from .jobs import MeasureJob
from .masks import compute_capture_mask, iter_confidence_values
from .modalities import ModalityProcessor, ReflectanceProcessor, create_modality_processor

_MIN_INTERIOR_AREA = 3


@np.errstate(all="ignore")  # Invalid pixels are expected, and are counted.
def measure_capture(store: Store, job: MeasureJob, buffer: CountBuffer | None = None) -> JobResult:
    """Compute the pending stages of `job`. Nothing written to `store` is visible until the result is committed.

    `buffer` has the counts that were kept in memory, if the capture was just ingested.
    """
    measurement = CaptureMeasurement(store, job, {task.stage: generate_attempt_id() for task in job.tasks}, buffer)
    mask, superpixel_labels = measurement.compute_mask()
    if buffer:
        buffer.release_partial_copy()
    segments = measurement.assign_segments(mask.label_mask, superpixel_labels)
    reduction = measurement.reduce_pixels(mask.label_mask.pixel_indices, segments)
    return measurement.finalize_measurement(mask, superpixel_labels, segments, reduction)


def list_mask_bands(description: Description) -> list[int]:
    """Return the bands that the check of the dark level and the default segmenter are expected to read."""
    if not description.wavelengths:
        return []
    wavelengths = description.get_usable_wavelengths()
    color_bands = (
        band for bands in select_color_bands(wavelengths).values() for band in range(bands.start, bands.stop)
    )
    return [int(np.argmin(np.nan_to_num(wavelengths, nan=np.inf))), *color_bands]


class CaptureMeasurement:
    """The steps of measuring one capture. `attempt_ids` has an entry for each pending stage."""

    def __init__(
        self, store: Store, job: MeasureJob, attempt_ids: dict[str, int], buffer: CountBuffer | None = None
    ) -> None:
        self._store, self._job, self._attempt_ids = store, job, attempt_ids
        self._capture = StoredCapture(store, job.capture, job.pairing, buffer)
        if "mask" in attempt_ids or "features" in attempt_ids:
            self._capture.buffer_bands(list_mask_bands(self._capture.description))
        self._processor = create_modality_processor(self._capture, job.settings)
        self.mask_attempt_id = attempt_ids.get("mask") or job.mask_attempt_id or 0
        self.has_segments = "features" in attempt_ids
        self.block = self._capture.block

    @cached_property
    def _trait_plan(self) -> TraitPlan:
        families = []
        if "traits" in self._attempt_ids:
            families += TRAIT_FAMILIES.load_builtins().values()
            families += (IsolatedFamily(family) for _, family in TRAIT_FAMILIES.load_plugin_entries().values())
        return TraitPlan(self._processor.trait_context, families)

    def compute_mask(self) -> tuple[StoredMask, np.ndarray | None]:
        """Return the mask, computed or read from the store, and the superpixel labels (y, x) if they are pending."""
        capture, processor, job = self._capture, self._processor, self._job
        if "mask" in self._attempt_ids:
            mask = compute_capture_mask(capture, processor, job)
            features.write_mask(self._store, self.mask_attempt_id, mask, processor.create_thumbnail())
        else:
            mask = features.read_mask(self._store, self.mask_attempt_id)
        superpixel_labels = None
        if self.has_segments and isinstance(processor, ReflectanceProcessor):
            settings = job.settings.superpixels
            size = settings.size or get_superpixel_size(mask.label_mask.image.shape[1])
            superpixel_labels = slic(
                processor.false_color_image.planes, mask.label_mask.image, size, settings.compactness
            )
        processor.release_images()
        return mask, superpixel_labels

    def assign_segments(self, label_mask: LabelMask, superpixel_labels: np.ndarray | None) -> np.ndarray | None:
        """Return the segment index of each plant pixel, or None if no features are pending. Segments are summed."""
        # A superpixel has two segments: its interior, and its pixels that are mixed with background.
        if superpixel_labels is not None:
            pixel_indices = label_mask.pixel_indices
            return 2 * (superpixel_labels.ravel()[pixel_indices] - 1) + is_on_edge(label_mask.image, pixel_indices)
        return label_mask.codes.astype(np.int32) if self.has_segments else None

    def reduce_pixels(self, pixel_indices: np.ndarray, segments: np.ndarray | None) -> Reduction:
        """Read the pixels at the flat `pixel_indices`, and return their sums per segment and the traits' planes."""
        return self._processor.reduce_pixels(pixel_indices, segments, self._trait_plan.weights)

    def finalize_measurement(
        self, mask: StoredMask, superpixel_labels: np.ndarray | None, segments: np.ndarray | None, reduction: Reduction
    ) -> JobResult:
        """Write the superpixels, and return the records and the trait and curve rows of the pending stages."""
        processor, job, label_mask, attempt_ids = self._processor, self._job, mask.label_mask, self._attempt_ids
        capture_id, trait_rows, curve_rows = job.capture.capture_id, None, None
        sizes = dict.fromkeys(attempt_ids, label_mask.get_region_areas())
        is_saturated = {"mask": None, "features": reduction.is_saturated[0], "traits": reduction.is_saturated[1]}
        flags = {stage: _compute_region_flags(mask, processor.flags, is_saturated[stage]) for stage in attempt_ids}
        if "traits" in attempt_ids:
            merge_flags = cache(lambda region, value_flags: join_flags(flags["traits"][region - 1], value_flags))
            values = (
                value._replace(flags=merge_flags(value.region, value.flags))
                for value in (
                    *self._trait_plan.compute_traits(reduction.planes, label_mask),
                    *iter_confidence_values(mask),
                )
            )
            trait_rows = build_result_rows("traits", attempt_ids["traits"], capture_id, values)
        if segments is not None and len(segments):
            segment_codes = np.zeros(len(reduction.area), np.int32)
            segment_codes[segments] = label_mask.codes
            curves = _compute_curves(processor, reduction, label_mask, segment_codes, flags["features"])
            curve_rows = build_result_rows("curves", attempt_ids["features"], capture_id, curves)
            if superpixel_labels is not None:
                wavelengths = np.array(self._capture.description.wavelengths)
                superpixels = _compute_superpixels(wavelengths, reduction, segment_codes)
                features.write_superpixels(self._store, attempt_ids["features"], superpixels, superpixel_labels)
                superpixel_counts = np.bincount(
                    superpixels.part // CODES_PER_REGION, minlength=label_mask.region_count + 1
                )
                sizes["features"] = superpixel_counts[1:].tolist()

        records: list[Record] = []
        for task in job.tasks:
            stage, upstream_ids = task.stage, [] if task.stage == "mask" else [self.mask_attempt_id]
            records.append(_create_result(task, attempt_ids[stage], upstream_ids, sizes[stage], flags[stage]))
        return JobResult(records, trait_rows, curve_rows)


def _compute_region_flags(mask: StoredMask, capture_flags: list[str], is_saturated: np.ndarray | None) -> list[str]:
    """Return each region's flags. `is_saturated` has an element for each plant pixel."""
    return [
        join_flags(
            mask_flags,
            capture_flags,
            saturated=is_saturated is not None and is_saturated[plant.span].sum() > 0.01 * plant.area,
        )
        for mask_flags, plant in zip(mask.flags, mask.label_mask.get_plant_parts(), strict=True)
    ]


def _create_result(
    task: StageTask, attempt_id: int, upstream_ids: list[int], sizes: list[int], region_flags: list[str]
) -> Result:
    # An empty pot's flags apply to the capture only if all its pots are empty.
    capture_flags = join_flags(*([flags for flags in region_flags if "no_plant" not in flags] or region_flags))
    reason = "no plant was found" if "no_plant" in capture_flags else None
    return replace(
        task.create_result(attempt_id, upstream_ids, capture_flags, reason), sizes=sizes, region_flags=region_flags
    )


def _compute_curves(
    processor: ModalityProcessor,
    reduction: Reduction,
    label_mask: LabelMask,
    segment_codes: np.ndarray,
    region_flags: list[str],
) -> Iterator[Curve]:
    for part in label_mask:
        if not part.absence_reason:
            is_in_part = (segment_codes >= part.codes.start) & (segment_codes < part.codes.stop)
            mean, invalid_fractions = reduction.compute_mean(is_in_part)
            has_invalid_pixels = ((invalid_fractions > MAX_INVALID_FRACTION) & (invalid_fractions < 1)).any()
            flags = join_flags(region_flags[part.region - 1], invalid_pixels=has_invalid_pixels)
            values = processor.correct_curve(mean)
            yield Curve(part.region, part.organ, processor.axis, values, processor.protocol, flags)


def _compute_superpixels(wavelengths: np.ndarray, reduction: Reduction, segment_codes: np.ndarray) -> Superpixels:
    """Return the superpixels. Each spectrum excludes edge pixels, unless the interior is below `_MIN_INTERIOR_AREA`."""
    interior_areas, edge_areas = reduction.area.reshape(-1, 2).T
    is_mixed = interior_areas < _MIN_INTERIOR_AREA
    spectra, invalid_fractions = reduction.compute_pair_means(is_mixed)
    return Superpixels(
        spectra,
        wavelengths,
        area=interior_areas + edge_areas,
        interior=np.where(is_mixed, 0, interior_areas),
        invalid=invalid_fractions,
        part=segment_codes.reshape(-1, 2).max(axis=1),
    )
