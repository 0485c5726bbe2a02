"""Merge the duplicate captures of a renamed file, as when its copy was ingested before the original was deleted."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

from ...schemas.capture import REFERENCE_MODALITIES
from ...schemas.enums import SourceOutcome
from ...schemas.records import Capture, Record, Source
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.results import ResultRepository
from ..ledger.repositories.sources import SourceRepository
from ..pipeline.context import RunContext, StageResult
from ..storage.store import Store
from .acquisitions import is_blank, relabel_capture
from .fingerprint import INVALIDATED_FINGERPRINT, get_modification_time
from .identity import ChangeKind
from .moves import create_retraction, inherit_options, mark_source_renamed, move_capture
from .plan import IngestPlan
from .presence import FileProbe, Presence


def merge_renamed_captures(context: RunContext, plan: IngestPlan) -> StageResult:
    """Merge each capture whose file is missing with one that has the same pixels and a file, keeping the older id.

    Args:
        context: The run in which the changes are committed.
        plan: The executed plan. Files that must be read again are added to its `reread_paths`.

    Returns:
        The counts of moved and retracted captures, and a warning for each rename.
    """
    result = StageResult()
    snapshot, captures_by_pixels = context.ledger.get_snapshot(), defaultdict(list)
    for capture in CaptureRepository(snapshot).list_duplicates():
        captures_by_pixels[capture.pixel_digest].append(capture)
    if not captures_by_pixels:
        return result
    sources = {source.path: source for source in SourceRepository(snapshot).list_duplicate_files()}
    groups = [
        group
        for captures in captures_by_pixels.values()
        for group in _find_renames(snapshot.store, captures, sources, plan.probe)
    ]
    if not groups:
        return result
    first_sequences = CaptureRepository(snapshot).get_first_sequences_of_duplicates()
    corrupt_attempt_ids = ResultRepository(snapshot).get_corrupt_attempt_ids()
    records: list[Record] = []
    for current_capture, missing_captures in groups:
        oldest_capture = min(
            [current_capture, *missing_captures], key=lambda capture: first_sequences[capture.capture_id]
        )
        retained_capture = current_capture if current_capture.modality in REFERENCE_MODALITIES else oldest_capture
        if retained_capture is not current_capture:
            moved_capture, source = (
                move_capture(retained_capture, current_capture, retained_capture.attempt_id in corrupt_attempt_ids),
                sources[current_capture.source],
            )
            source = replace(
                inherit_options(source, sources[retained_capture.source]), capture_id=moved_capture.capture_id
            )
            if moved_capture.content_digest != current_capture.content_digest:
                source = replace(source, fingerprint=INVALIDATED_FINGERPRINT)
                plan.reread_paths.add(source.path)
            records += [source, relabel_capture(moved_capture, source)]
            result.counts[ChangeKind.MOVED.value] += 1
        for capture in missing_captures:
            if _is_current_at_path(capture, sources):
                records.append(mark_source_renamed(sources[capture.source], retained_capture.capture_id))
            result.warnings.append(
                f"{capture.source} was renamed to {current_capture.source}, and is now counted only once"
            )
        for capture in (current_capture, *missing_captures):
            if capture is not retained_capture:
                reason = f"it duplicates {retained_capture.capture_id}, whose file is {current_capture.source}"
                records.append(create_retraction(capture.capture_id, reason))
                result.counts["retracted"] += 1
    context.ledger.commit(records)
    return result


def _is_current_at_path(capture: Capture, sources: Mapping[str, Source]) -> bool:
    return sources[capture.source].capture_id == capture.capture_id


def _find_renames(
    store: Store, captures: list[Capture], sources: Mapping[str, Source], probe: FileProbe
) -> Iterator[tuple[Capture, list[Capture]]]:
    """Yield each of `captures` (all with equal pixels) whose file exists, with the captures renamed to it."""
    captures = [capture for capture in captures if capture.source in sources and sources[capture.source].capture_id]
    existing_captures = {
        capture.capture_id: capture
        for capture in captures
        if _is_current_at_path(capture, sources)
        and sources[capture.source].outcome == SourceOutcome.ARCHIVED
        and probe.get_presence(capture.source) is Presence.PRESENT
    }
    candidates = [
        old_capture
        for old_capture in captures
        if old_capture.capture_id not in existing_captures and old_capture.modality not in REFERENCE_MODALITIES
    ]
    if not (existing_captures and candidates):
        return
    latest_capture, renames = next(iter(existing_captures.values())), defaultdict(list)
    captures_by_time = {
        get_modification_time(sources[capture.source].fingerprint): capture for capture in existing_captures.values()
    }
    has_blank_pixels = cache(partial(is_blank, store, latest_capture))
    for old_capture in candidates:
        is_current_at_path, source = _is_current_at_path(old_capture, sources), sources[old_capture.source]
        modified_ns = (
            get_modification_time(source.fingerprint)
            if is_current_at_path and source.outcome != SourceOutcome.VARIANT
            else None
        )
        time_match = captures_by_time.get(modified_ns) if modified_ns else None
        current_capture = time_match or latest_capture
        # A copy with the same name (e.g. for a second experiment) is not a rename, even if the original is deleted.
        if is_current_at_path and (
            old_capture.file_attributes == current_capture.file_attributes
            or probe.get_presence(old_capture.source, current_capture.source) is not Presence.MISSING
        ):
            continue
        if time_match or not has_blank_pixels():
            renames[current_capture.capture_id].append(old_capture)
    yield from ((existing_captures[capture_id], missing_captures) for capture_id, missing_captures in renames.items())
