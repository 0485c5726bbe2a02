"""Captures from a camera that writes each acquisition to the same path, without a timestamp."""

from dataclasses import replace

from ...schemas.records import Exclusion, Record
from ..common.formatting import format_count, format_truncated_list
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.references import ReferenceRepository
from ..ledger.repositories.sources import SourceRepository
from ..pipeline.context import RunContext, StageResult
from .acquisitions import assume_modification_time
from .fingerprint import has_more_files, has_same_files
from .identity import generate_capture_id

_EXCLUSION_HINT = "If a file is a corrected export instead, run `phenomill exclude` with the id of the earlier capture"


def recover_overwritten_captures(context: RunContext) -> StageResult:
    """Create a separate capture for each acquisition that is stored only as an earlier revision of another.

    Args:
        context: The run in which the changes are committed.

    Returns:
        The count of recovered captures, and a warning that lists their paths.
    """
    result, snapshot = StageResult(), context.ledger.get_snapshot()
    if not (captures := CaptureRepository(snapshot).list_overwritten_revisions()):
        return result
    exclusions = {
        attempt_id: reason
        for attempt_id, old_fingerprint, new_fingerprint, reason in CaptureRepository(snapshot).list_overwrites()
        if not (has_same_files(new_fingerprint, old_fingerprint) or has_more_files(new_fingerprint, old_fingerprint))
    }
    if not (captures := [capture for capture in captures if capture.attempt_id in exclusions]):
        return result
    fingerprints = SourceRepository(snapshot).get_first_fingerprints([capture.capture_id for capture in captures])
    pairings = {pairing.attempt_id: pairing for pairing in ReferenceRepository(snapshot).list_last_pairings(exclusions)}
    used_ids = CaptureRepository(snapshot).get_used_ids()
    records: list[Record] = []
    for old_capture in captures:
        used_ids.add(capture_id := generate_capture_id(old_capture.source, used_ids))
        capture = assume_modification_time(
            old_capture, fingerprints.get((old_capture.capture_id, old_capture.pixel_digest))
        )
        records.append(replace(capture, capture_id=capture_id))
        if pairing := pairings.get(old_capture.attempt_id):  # A shared reference may also have been overwritten.
            records.append(replace(pairing, capture_id=capture_id))
        if reason := exclusions[old_capture.attempt_id]:
            records.append(Exclusion(capture_id, reason))
    context.ledger.commit(records)
    result.counts["recovered"] += len(captures)
    paths = format_truncated_list(sorted({capture.source for capture in captures}), 3)
    result.warnings.append(
        f"recovered {format_count(len(captures), 'earlier capture')} of {paths} from the archive. {_EXCLUSION_HINT}"
    )
    return result


def assign_modification_times(context: RunContext) -> StageResult:
    """Assign flagged file modification times to the captures that share a path and have no time.

    Args:
        context: The run in which the changes are committed.

    Returns:
        A warning that lists the paths, if any capture was changed.
    """
    result, snapshot = StageResult(), context.ledger.get_snapshot()
    if not (captures := CaptureRepository(snapshot).list_undated_captures_in_reused_paths()):
        return result
    fingerprints = SourceRepository(snapshot).get_first_fingerprints([capture.capture_id for capture in captures])
    dated_captures = [
        assume_modification_time(old_capture, fingerprints.get((old_capture.capture_id, old_capture.pixel_digest)))
        for old_capture in captures
    ]
    if dated_captures := [capture for capture in dated_captures if capture.attributes.clock]:
        context.ledger.commit(dated_captures)
        paths = format_truncated_list(sorted({capture.source for capture in dated_captures}), 3)
        result.warnings.append(
            f"{paths} had several captures without a timestamp, so their modification times are used. {_EXCLUSION_HINT}"
        )
    return result
