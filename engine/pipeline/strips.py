"""Measure a large capture in several tasks, which exchange their arrays through the store."""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from ..imaging.reduce import Reduction
from ..ledger.tasks import JobResult
from ..storage import features
from ..storage.groups import Group, GroupWriter
from ..storage.store import Store
from .jobs import StripTask
from .measurement import CaptureMeasurement


@np.errstate(all="ignore")
def run_strip_task(store: Store, task: StripTask) -> JobResult:
    """Compute the mask, reduce one strip, or merge the strips, per `task.step`. Only the merge returns records."""
    measurement = CaptureMeasurement(store, task.job, task.attempt_ids)
    if task.step == "conclude":
        return _merge_strips(store, task, measurement)
    if task.step == "outline":
        _write_strip_inputs(store, task, measurement)
    else:
        _reduce_strip(store, task, measurement)
    return JobResult([])


def _write_arrays(store: Store, key: str, **arrays: np.ndarray) -> None:
    group = GroupWriter(store, key)
    for name, array in arrays.items():
        group.write_array(name, tuple(f"axis_{axis}" for axis in range(array.ndim)), array)
    group.close()


def _write_strip_inputs(store: Store, task: StripTask, measurement: CaptureMeasurement) -> None:
    mask, labels = measurement.compute_mask()
    pixel_indices, segments = mask.label_mask.pixel_indices, measurement.assign_segments(mask.label_mask, labels)
    _write_arrays(store, f"{task.scratch_key}/labels", **({} if labels is None else {"labels": labels}))
    for strip, indices in enumerate(_split_pixels(pixel_indices, task, measurement)):
        strip_segments = np.zeros(len(indices), "i4") if segments is None else segments[indices]
        arrays = {"pixels": pixel_indices[indices], "segments": strip_segments}
        _write_arrays(store, f"{task.scratch_key}/strip-{strip}", **(arrays if len(indices) else {}))


def _reduce_strip(store: Store, task: StripTask, measurement: CaptureMeasurement) -> None:
    inputs = Group(store, f"{task.scratch_key}/strip-{task.step}")
    if not inputs.arrays:
        return
    # Each strip renumbers its segments, so that its sums have no unused rows.
    segment_ids, segments = np.unique(inputs["segments"][...], return_inverse=True)
    reduction = measurement.reduce_pixels(inputs["pixels"][...], segments if measurement.has_segments else None)
    _write_arrays(
        store,
        f"{task.scratch_key}/sums-{task.step}",
        segment_ids=segment_ids,
        is_saturated=reduction.is_saturated.view("u1"),
        sums=reduction.sums[: len(segment_ids)],
        missing_counts=reduction.missing[: len(segment_ids)],
        areas=reduction.area[: len(segment_ids)],
        **{f"plane_{index}": plane for index, plane in enumerate(np.asarray(reduction.planes))},
    )


def _split_pixels(pixel_indices: np.ndarray, task: StripTask, measurement: CaptureMeasurement) -> list[np.ndarray]:
    """Return each strip's indices into `pixel_indices`. Strips end at block boundaries, so no block is read twice."""
    _, line_count, width = task.job.capture.shape
    block_lines = measurement.block.line_count
    edges = (
        np.linspace(0, -(-line_count // block_lines), task.strip_count + 1).round().astype(int) * block_lines * width
    )
    return [np.flatnonzero((pixel_indices >= start) & (pixel_indices < stop)) for start, stop in pairwise(edges)]


class _LazyPlanes:
    """Assembles each plane from the strips on access, since all planes may not fit into memory."""

    def __init__(self, strips: list[tuple[Group, np.ndarray]], pixel_count: int) -> None:
        @lru_cache(4)  # Most indices share their red and their infrared plane.
        def assemble_plane(plane_index: int) -> np.ndarray:
            plane = np.empty(pixel_count, np.float32)
            for group, indices in strips:
                plane[indices] = group[f"plane_{plane_index}"][...]
            return plane

        self._assemble_plane = assemble_plane

    def __getitem__(self, plane_index: int) -> np.ndarray:
        return self._assemble_plane(plane_index)


def _merge_strips(store: Store, task: StripTask, measurement: CaptureMeasurement) -> JobResult:
    mask, label_group = (
        features.read_mask(store, measurement.mask_attempt_id),
        Group(store, f"{task.scratch_key}/labels"),
    )
    labels = label_group["labels"][...] if label_group.arrays else None
    pixel_indices, segments = mask.label_mask.pixel_indices, measurement.assign_segments(mask.label_mask, labels)
    strips = [
        (Group(store, f"{task.scratch_key}/sums-{strip}"), indices)
        for strip, indices in enumerate(_split_pixels(pixel_indices, task, measurement))
        if len(indices)
    ]
    segment_count = (0 if segments is None else segments.max(initial=0) | 1) + 1
    sums, missing_counts = np.zeros((2, segment_count, task.job.capture.shape[0]), np.float32)
    areas, is_saturated = np.zeros(segment_count, int), np.zeros((2, len(pixel_indices)), bool)
    for group, indices in strips:
        segment_ids = group["segment_ids"][...]
        for name, totals in (("sums", sums), ("missing_counts", missing_counts), ("areas", areas)):
            totals[segment_ids] += group[name][...]
        is_saturated[:, indices] = group["is_saturated"][...]
    reduction = Reduction(sums, missing_counts, areas, _LazyPlanes(strips, len(pixel_indices)), is_saturated)
    return measurement.finalize_measurement(mask, labels, segments, reduction)
