"""Convert the result of an ingest job to ledger records, counts and messages."""

import time
from contextlib import suppress
from dataclasses import replace

from ...schemas.capture import REFERENCE_MODALITIES
from ...schemas.enums import SourceOutcome
from ...schemas.errors import InputError
from ...schemas.records import Record, Source
from ..common.paths import split_location
from ..execution.job_runner import JobError
from ..pipeline.context import StageResult
from ..readers.file_names import parse_name_attributes
from ..readers.masks import MaskError
from ..readers.scan import IncompleteCaptureError, NotACaptureError, UnwrittenCaptureError
from .acquisitions import relabel_capture
from .archiving import ArchivedCapture
from .fingerprint import INVALIDATED_FINGERPRINT, has_only_mask_changes
from .identity import ChangeKind, IdentityResolver
from .jobs import IngestJob
from .moves import inherit_options, mark_source_renamed
from .options import apply_labels
from .plan import IngestPlan

_MAX_TRANSFER_PAUSE_NS = 3600 * 10**9  # An incomplete file older than this is not in transfer.


def record_archived_capture(
    result: StageResult, job: IngestJob, archived_capture: ArchivedCapture, resolver: IdentityResolver, plan: IngestPlan
) -> list[Record]:
    """Resolve the identity of a job's capture, update `result` and `plan`, and return the records to commit."""
    capture, change, old_capture = resolver.resolve_capture(archived_capture.capture, job)
    source, records = job.source, []
    if (
        old_capture
        and old_capture.source != capture.source
        and (original_source := plan.sources_by_path.get(old_capture.source))
    ):
        source = inherit_options(source, original_source)
        capture = relabel_capture(capture, source)
        is_old_copy = job.previous_source and (job.previous_source.outcome, job.previous_source.fingerprint) == (
            SourceOutcome.COPY,
            source.fingerprint,
        )
        if capture.content_digest != archived_capture.capture.content_digest and not is_old_copy:
            source = replace(source, fingerprint=INVALIDATED_FINGERPRINT)
            plan.reread_paths.add(source.path)
        is_renamed = change is ChangeKind.MOVED and old_capture.file_attributes != capture.file_attributes
        if (
            is_renamed
            and original_source.capture_id == old_capture.capture_id
            and not resolver.has_job(original_source.path)
        ):
            records.append(mark_source_renamed(original_source, capture.capture_id))
    is_new_reference = change is ChangeKind.NEW and capture.modality in REFERENCE_MODALITIES
    result.counts["references" if is_new_reference else change.value] += 1
    if change is ChangeKind.REVISED and job.is_reader_upgrade:
        plan.reinterpreted_paths.append(job.candidate.path)
    elif change is ChangeKind.REVISED and not has_only_mask_changes(job.source.fingerprint, job.previous_fingerprint):
        result.warnings.append(
            f"{job.candidate.path} "
            + (
                f"replaces {job.superseded_path}"
                if job.superseded_path
                else "has changed, and replaces its earlier content"
            )
        )
    outcome = SourceOutcome.COPY if capture.source != source.path else SourceOutcome.ARCHIVED
    source = replace(
        source,
        outcome=outcome,
        capture_id=capture.capture_id,
        wavelengths_digest=archived_capture.wavelengths_digest,
        failure_count=0,
        reason=None,
    )
    return (
        [*records, source]
        if change is ChangeKind.COPY or capture == job.previous_capture
        else [*records, source, capture]
    )


def record_ingest_failure(
    result: StageResult, job: IngestJob, error: JobError | InputError, resolver: IdentityResolver
) -> list[Record]:
    """Classify a job's `error` as ignored, waiting or failed, update `result`, and return the records to commit."""
    path, previous_source = job.candidate.path, job.previous_source
    has_same_input = previous_source is not None and (
        previous_source.fingerprint,
        previous_source.configured_options,
        previous_source.cli_options,
    ) == (
        job.source.fingerprint,
        job.source.configured_options,
        job.source.cli_options,
    )
    is_in_transfer = isinstance(error, UnwrittenCaptureError) or (
        not has_same_input and time.time_ns() - job.modified_ns < _MAX_TRANSFER_PAUSE_NS
    )
    if isinstance(error, NotACaptureError):
        outcome, failure_count = SourceOutcome.IGNORED, 0
    elif isinstance(error, IncompleteCaptureError) and is_in_transfer:
        outcome, failure_count = SourceOutcome.WAITING, 0
    else:
        outcome, failure_count = (
            SourceOutcome.FAILED,
            1 + (previous_source.failure_count if previous_source and has_same_input else 0),
        )
    reason = str(error) if split_location(path)[1].partition(".")[0] in str(error) else f"{path}: {error}"
    source = replace(
        job.source,
        outcome=outcome,
        reason=reason,
        capture_id=resolver.get_capture_id(path),
        wavelengths_digest=job.wavelength_lists.compute_digest(job.source),
        failure_count=failure_count,
        **_infer_identity_fields(job.source),
    )
    # An incomplete file, or a worker or file system error, does not invalidate the stored capture.
    if (
        job.previous_capture
        and job.is_reader_upgrade
        and isinstance(error, InputError)
        and not isinstance(error, IncompleteCaptureError | MaskError)
    ):
        resolver.retract_capture(job.previous_capture, reason)
    # The reason is excluded from both comparisons, because its wording may differ between versions.
    is_unchanged = previous_source is not None and replace(source, reason=previous_source.reason) == previous_source
    records: list[Record] = [] if is_unchanged else [source]
    if previous_source and previous_source.outcome == outcome == SourceOutcome.IGNORED:
        return records
    result.counts[outcome.value] += 1
    if outcome is SourceOutcome.FAILED:
        result.failures.append(reason)
    elif not is_unchanged:
        result.warnings.append(f"{reason}; it waits for the next run" if outcome is SourceOutcome.WAITING else reason)
    return records


def _infer_identity_fields(source: Source) -> dict[str, str | None]:
    """Return the subject and experiment of an unreadable file, from its name and options."""
    attributes = parse_name_attributes(split_location(source.name)[1], "")
    with suppress(InputError):
        attributes = apply_labels(attributes, source)
    return {"subject": attributes.subject, "experiment": attributes.experiment}
