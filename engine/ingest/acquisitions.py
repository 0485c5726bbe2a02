"""Detect whether two files contain the same acquisition, and assign a fallback time to undated files."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from ...schemas.capture import REFERENCE_MODALITIES, Attributes
from ...schemas.errors import StorageError
from ...schemas.records import Capture, Pairing, Source, join_flags
from ..common.paths import get_file_state
from ..storage.captures import StoredCapture
from ..storage.store import Store
from .fingerprint import get_modification_time, has_more_files
from .jobs import IngestJob
from .options import apply_labels

_TIME_ASSUMED_FLAG = "modification_time_assumed"


def get_stated_clock(attributes: Attributes) -> str | None:
    """Return the clock in `attributes`, unless it is only a modification time."""
    return None if _TIME_ASSUMED_FLAG in attributes.flags else attributes.clock


def assume_modification_time(capture: Capture, fingerprint: str | None) -> Capture:
    """Return `capture` with the modification time in `fingerprint` as a flagged fallback, if it has no time."""
    if capture.attributes.clock or not (modified_ns := get_modification_time(fingerprint)):
        return capture
    clock = datetime(1970, 1, 1) + timedelta(microseconds=modified_ns // 1000)
    return replace(capture, attributes=_set_assumed_clock(capture.attributes, clock.isoformat()))


def preserve_fallback_time(attributes: Attributes, previous_attributes: Attributes) -> Attributes:
    """Return `attributes` with the fallback time of `previous_attributes`, unless it has a clock."""
    if attributes.clock or _TIME_ASSUMED_FLAG not in previous_attributes.flags:
        return attributes
    return _set_assumed_clock(attributes, previous_attributes.clock)


def _set_assumed_clock(attributes: Attributes, clock: str | None) -> Attributes:
    return replace(attributes, clock=clock, timezone="UTC", flags=join_flags(attributes.flags, _TIME_ASSUMED_FLAG))


def relabel_capture(capture: Capture, source: Source) -> Capture:
    """Return `capture` with the attributes that follow from the labels and options of `source`."""
    return replace(
        capture, attributes=preserve_fallback_time(apply_labels(capture.file_attributes, source), capture.attributes)
    )


def is_revision(old_capture: Capture, new_capture: Capture, job: IngestJob) -> bool:
    """Return whether different pixels revise a capture. The default is False, so that no acquisition is lost.

    Args:
        old_capture: The capture at the job's path, or the superseded variant of its scan.
        new_capture: The result of `job`.
        job: The ingest job.

    Returns:
        True if both have the same time, or if `new_capture` overwrote the only copy of `old_capture` or completes it.
    """
    if job.candidate.locator and not new_capture.locator.is_archived:
        return True
    if new_capture.modality in REFERENCE_MODALITIES:
        return False
    old_clock, new_clock = get_stated_clock(old_capture.attributes), new_capture.attributes.clock
    if old_clock and new_clock:
        return old_clock == new_clock
    return old_capture.source == job.superseded_path or _has_gained_files(job)


def _has_gained_files(job: IngestJob) -> bool:
    """Return whether a frame directory was archived during its transfer: it has more files, and one is unmodified."""
    if has_more_files(job.source.fingerprint, job.previous_fingerprint):
        archived_ns = get_modification_time(job.previous_fingerprint) or 0
        with suppress(OSError):
            return any(
                (job.candidate.file_states.get(path) or get_file_state(path)).modified_ns <= archived_ns
                for path in job.candidate.files
            )
    return False


def is_blank(store: Store, capture: Capture) -> bool:
    """Check whether a capture lacks the noise that makes the pixels of each acquisition unique.

    Args:
        store: The project's store.
        capture: An archived or registered capture.

    Returns:
        Whether its first, middle and last band are each constant; True also if they cannot be read.
    """
    band_count, line_count, _ = capture.shape
    try:
        counts = StoredCapture(store, capture, Pairing(capture.capture_id, capture.attempt_id)).counts
        for lines in (slice(0, 1), slice(0, line_count)):  # The first line is sufficient for most captures.
            for band in dict.fromkeys((band_count // 2, 0, band_count - 1)):
                values = np.nan_to_num(counts[band : band + 1, lines])
                if values.min() != values.max():
                    return False
    except StorageError:
        return True
    return True
