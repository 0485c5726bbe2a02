"""Camera files that are processed in place, without a copy of their counts in the archive."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from ...schemas.capture import READER_PREFIX, REFERENCE_MODALITIES, Locator
from ...schemas.records import Capture
from ..common.formatting import format_count
from ..plugins.registries import READERS
from ..readers.formats import is_builtin_format
from .acquisitions import get_stated_clock
from .fingerprint import has_changed
from .jobs import IngestJob
from .options import get_options


def supports_in_place(format_name: str) -> bool:
    """Return whether files of `format_name` can be processed in place. Queries load no plugin, so theirs cannot."""
    return is_builtin_format(format_name) and hasattr(READERS.get(format_name), "open_counts")


def select_locator(job: IngestJob) -> Locator | None:
    """Return the location at which the counts of `job` stay, or None if they are copied into the archive."""
    candidate, old_capture = job.candidate, job.previous_capture
    # The revision of an archived capture is archived too, since the user may rely on the copy.
    if not candidate.is_in_place or (old_capture and old_capture.locator.is_archived):
        return candidate.locator
    return Locator(candidate.files[-1], READER_PREFIX + candidate.format)


def describe_copied_files(jobs: Iterable[IngestJob]) -> list[str]:
    """Return a note for each format among `jobs` that is copied although its option `in_place` is set."""
    counts_by_format = Counter(
        job.candidate.format
        for job in jobs
        if get_options(job.source).get("in_place")
        and not (job.candidate.is_in_place or job.candidate.locator or job.candidate.error)
        and job.candidate.modality not in REFERENCE_MODALITIES
    )
    return [
        f"the format {format_name} cannot be processed in place, so the archive gets a copy of "
        f"{format_count(count, 'capture')}"
        for format_name, count in counts_by_format.items()
    ]


def is_altered(old_capture: Capture, new_capture: Capture, job: IngestJob) -> bool:
    """Return whether the file of `old_capture` was its only copy, and `job` read other pixels from it."""
    has_other_pixels = old_capture.pixel_digest != new_capture.pixel_digest
    return bool(old_capture.locator.reader) and has_other_pixels and not job.is_reader_upgrade


def describe_alteration(old_capture: Capture, new_capture: Capture) -> str | None:
    """Return why `new_capture` cannot replace the altered `old_capture`, or None if it is a later acquisition."""
    old_clock, new_clock = get_stated_clock(old_capture.attributes), new_capture.attributes.clock
    if old_clock and new_clock and old_clock != new_clock:
        return None
    return (
        f"{old_capture.source} no longer has the pixels that were processed in place, so its stored results are kept. "
        f"Restore the file or, to accept its new content, run `phenomill exclude {old_capture.capture_id}` "
        "and ingest it again"
    )


def predict_known_capture(job: IngestJob, capture: Capture) -> Capture:
    """Return the `capture` that a dry run derived from headers, with the digests of its file from an earlier ingest.

    A dry run reads no pixels, so it assumes that those of a file that is processed in place are unaltered.
    """
    old_capture = job.previous_capture
    if not (old_capture and old_capture.locator.reader and old_capture.shape == capture.shape):
        return capture
    if job.previous_fingerprint and not has_changed(job.candidate, job.source.fingerprint, job.previous_fingerprint):
        capture = replace(
            old_capture, attributes=capture.attributes, attempt_id=capture.attempt_id, locator=capture.locator
        )
    return replace(capture, pixel_digest=old_capture.pixel_digest, locator=select_locator(job) or capture.locator)
