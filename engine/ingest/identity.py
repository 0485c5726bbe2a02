"""Identity resolution: classify an archived file as a new capture, a revision, a correction, a move or a copy."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import cached_property
from itertools import count

from ...schemas.capture import REFERENCE_MODALITIES
from ...schemas.records import Capture, Exclusion, Source
from ..common.hashing import compute_json_digest
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.results import ResultRepository
from ..ledger.repositories.sources import SourceRepository
from ..ledger.snapshot import Snapshot
from ..storage import keys
from .acquisitions import get_stated_clock, is_blank, is_revision, preserve_fallback_time
from .fingerprint import get_modification_time, has_same_files
from .in_place import describe_alteration, is_altered
from .jobs import IngestJob
from .mask_revisions import inherit_masks, lacks_only_masks
from .moves import create_retraction, move_capture
from .presence import FileProbe, Presence


class ChangeKind(StrEnum):
    """How an ingested file changes the project's captures. The values are stored as keys of a run's counts."""

    NEW = "new"
    UNCHANGED = "unchanged"
    CORRECTED = "corrected"  # Same content, different attributes.
    REVISED = "revised"  # Same capture, different content.
    MOVED = "moved"  # Same pixels, different path.
    COPY = "copies"  # A duplicate of a file that still exists.
    RESTORED = "restored"  # Replaces a corrupt archive group.
    ARCHIVED = "archived"  # It was processed in place, and now has an archive copy.
    REINSTATED = "included"  # A retracted capture is valid again.


def generate_capture_id(path: str, used_ids: Collection[str]) -> str:
    """Return an id that is not in `used_ids`, derived from `path` so that concurrent runs generate the same id."""
    return next(capture_id for index in count() if (capture_id := compute_json_digest(path, index)) not in used_ids)


class IdentityResolver:
    """An index of a project's captures that is updated as the jobs of one plan complete."""

    def __init__(
        self, snapshot: Snapshot, sources: Mapping[str, Source], probe: FileProbe, jobs: Sequence[IngestJob]
    ) -> None:
        """Index the captures of `snapshot`. `sources` are the files' records by path, before the `jobs`."""
        self._snapshot, self._store, self._probe = snapshot, snapshot.store, probe
        self._corrupt_attempt_ids = ResultRepository(snapshot).get_corrupt_attempt_ids()
        self._retracted_ids = CaptureRepository(snapshot).get_retracted_ids()
        self._captures_by_id: dict[str, Capture] = {}
        self._ids_by_pixels: dict[str, set[str]] = defaultdict(set)
        self._ids_by_path: dict[str, str] = {}
        self._job_paths = {job.candidate.path for job in jobs}
        self._job_times = Counter(get_modification_time(job.source.fingerprint) for job in jobs)
        self._job_pixel_digests: dict[str, str | None] = {}  # By path; None for a failed job.
        self._is_blank_by_digest: dict[str, bool] = {}
        self._replaced_captures: list[Capture] = []
        self._retractions: list[Exclusion] = []
        captures = (
            CaptureRepository(snapshot).list_retracted_captures() + CaptureRepository(snapshot).list_current_captures()
        )
        for capture in sorted(captures, key=lambda capture: capture.attributes.clock or ""):
            self._index_capture(capture)
        # If several captures came from one path, its source record identifies the current one.
        for path, capture_id in list(self._ids_by_path.items()):
            if (source := sources.get(path)) and source.capture_id and source.capture_id != capture_id:
                del self._ids_by_path[path]
                if (capture := self._captures_by_id.get(source.capture_id)) and capture.source == path:
                    self._ids_by_path[path] = capture.capture_id

    @cached_property
    def _fingerprints(self) -> dict[tuple[str, str], str]:
        """The archived fingerprints by capture id and path. A file's latest record may instead be a failure."""
        return SourceRepository(self._snapshot).get_archived_fingerprints()

    @cached_property
    def _excluded_ids(self) -> Collection[str]:
        return CaptureRepository(self._snapshot).get_exclusion_reasons()

    def _index_capture(self, capture: Capture) -> None:
        if old_capture := self._captures_by_id.get(capture.capture_id):
            self._ids_by_pixels[old_capture.pixel_digest].discard(old_capture.capture_id)
            if self._ids_by_path.get(old_capture.source) == old_capture.capture_id:
                del self._ids_by_path[old_capture.source]
        self._captures_by_id[capture.capture_id] = capture
        self._ids_by_pixels[capture.pixel_digest].add(capture.capture_id)
        self._ids_by_path[capture.source] = capture.capture_id

    def get_capture(self, path: str) -> Capture | None:
        """Return the current capture at `path`, if any."""
        return self._captures_by_id.get(self._ids_by_path.get(path, ""))

    def get_capture_id(self, path: str) -> str:
        """Return the id of the capture at `path`, or the id that a new one would get."""
        return self._ids_by_path.get(path) or generate_capture_id(path, self._captures_by_id)

    def has_job(self, path: str) -> bool:
        """Return whether the plan reads `path`."""
        return path in self._job_paths

    def attach_previous_capture(self, job: IngestJob) -> IngestJob:
        """Return `job` with the capture that was previously archived from its path, if any."""
        if not (old_capture := self.get_capture(job.candidate.path)):
            return job
        fingerprint = self._fingerprints.get((old_capture.capture_id, old_capture.source))
        return replace(
            job,
            previous_capture=old_capture,
            is_corrupt=old_capture.attempt_id in self._corrupt_attempt_ids,
            previous_fingerprint=fingerprint,
        )

    def finish_job(self, job: IngestJob, new_capture: Capture | None) -> None:
        """Record the result of `job`: `new_capture`, or None if the file could not be read."""
        self._job_pixel_digests[job.candidate.path] = new_capture.pixel_digest if new_capture else None

    def is_order_dependent(self, new_capture: Capture, job: IngestJob) -> bool:
        """Return whether the identity of `new_capture`, the result of `job`, may depend on other jobs, as in a swap."""
        capture_at_path = self.get_capture(new_capture.source)
        if capture_at_path and capture_at_path.pixel_digest == new_capture.pixel_digest:
            return False
        paths = {
            self._captures_by_id[capture_id].source for capture_id in self._ids_by_pixels[new_capture.pixel_digest]
        } - {new_capture.source}
        if capture_at_path and (paths or is_altered(capture_at_path, new_capture, job)):
            return True
        if any(path in self._job_paths and path not in self._job_pixel_digests for path in paths):
            return True
        # A rename keeps the modification time, so only a job with that time is likely to have these pixels.
        archived_ns = get_modification_time(job.previous_fingerprint)
        has_same_time = archived_ns == get_modification_time(job.source.fingerprint)
        return archived_ns is not None and not has_same_time and archived_ns in self._job_times

    def is_move(self, new_capture: Capture, job: IngestJob) -> bool:
        """Return whether `new_capture`, the result of `job`, is an existing capture from another path."""
        return self._find_predecessor(new_capture, job)[1] is ChangeKind.MOVED

    def reject_altered_file(self, new_capture: Capture, job: IngestJob) -> str | None:
        """If `new_capture` is an alteration of a capture's only copy, delete its group and return the reason."""
        old_capture = self.get_capture(new_capture.source)
        if not (old_capture and is_altered(old_capture, new_capture, job)) or self.is_move(new_capture, job):
            return None
        if old_capture.capture_id in self._excluded_ids or old_capture.capture_id in self._retracted_ids:
            return None
        if reason := describe_alteration(old_capture, new_capture):
            self._store.delete_tree(keys.get_group_key(keys.ARCHIVE, new_capture.attempt_id))
        return reason

    def resolve_capture(self, new_capture: Capture, job: IngestJob) -> tuple[Capture, ChangeKind, Capture | None]:
        """Assign a capture id to a job's result, and delete its archive group if an existing one is reused.

        Args:
            new_capture: The result of `job`, without an id.
            job: The ingest job.

        Returns:
            The capture to commit, the kind of change, and the capture's previous record if it has one.
        """
        old_capture, change = self._find_predecessor(new_capture, job)
        capture_at_path, is_corrupt = (
            self.get_capture(new_capture.source),
            old_capture is not None and old_capture.attempt_id in self._corrupt_attempt_ids,
        )
        if not old_capture:
            capture = replace(new_capture, capture_id=generate_capture_id(new_capture.source, self._captures_by_id))
        elif change is ChangeKind.COPY and old_capture.locator.reader and new_capture.locator.is_archived:
            # The user may delete a file that was ingested with the default options, so its archive copy is kept.
            archived_capture = inherit_masks(self._store, new_capture, old_capture)
            capture = replace(old_capture, attempt_id=archived_capture.attempt_id, locator=archived_capture.locator)
            change = ChangeKind.ARCHIVED
        elif change is ChangeKind.COPY and not is_corrupt:
            capture = old_capture
        elif change is ChangeKind.REVISED:
            attributes = preserve_fallback_time(new_capture.attributes, old_capture.attributes)
            capture = replace(new_capture, capture_id=old_capture.capture_id, attributes=attributes)
        else:
            capture = move_capture(old_capture, new_capture, is_corrupt)
            if is_corrupt and capture.attempt_id != old_capture.attempt_id:
                change = ChangeKind.RESTORED
            elif change is ChangeKind.UNCHANGED and capture.locator.is_archived and old_capture.locator.reader:
                change = ChangeKind.ARCHIVED
        if capture_at_path and capture_at_path.capture_id != capture.capture_id:
            del self._ids_by_path[new_capture.source]
            if _has_become_reference(capture_at_path, new_capture, job):
                self.retract_capture(
                    capture_at_path, f"{new_capture.source} is a {new_capture.modality} reference, not a capture"
                )
            elif (
                old_capture
                and old_capture.source != new_capture.source
                and change is not ChangeKind.COPY
                and is_revision(capture_at_path, new_capture, job)
            ):
                self._replaced_captures.append(capture_at_path)
        if capture.capture_id in self._retracted_ids:
            self._retracted_ids.remove(capture.capture_id)
            self._retractions.append(create_retraction(capture.capture_id, None))
            change = ChangeKind.REINSTATED if change is ChangeKind.UNCHANGED else change
        # After a reader upgrade, `new_capture` may refer to a group that is already in the ledger.
        if new_capture.attempt_id not in (capture.attempt_id, job.previous_capture and job.previous_capture.attempt_id):
            self._store.delete_tree(keys.get_group_key(keys.ARCHIVE, new_capture.attempt_id))
        if change is not ChangeKind.COPY:
            self._index_capture(capture)
        return capture, change, old_capture

    def retract_capture(self, capture: Capture, reason: str) -> None:
        """Remove `capture` from all results for `reason`, until it is ingested again."""
        if capture.capture_id not in self._retracted_ids:
            self._retracted_ids.add(capture.capture_id)
            self._retractions.append(create_retraction(capture.capture_id, reason))

    def retract_replaced_captures(self) -> None:
        """Retract the captures that a rename overwrote, unless they also moved. Call this after all jobs."""
        for capture in self._replaced_captures:
            if self._captures_by_id[capture.capture_id].source == capture.source:
                self.retract_capture(
                    capture, f"{capture.source} was overwritten by the file of {self.get_capture_id(capture.source)}"
                )

    def pop_retractions(self) -> list[Exclusion]:
        """Return the retractions and reinstatements since the last call, to be committed."""
        records, self._retractions = self._retractions, []
        return records

    def _find_predecessor(self, new_capture: Capture, job: IngestJob) -> tuple[Capture | None, ChangeKind]:
        capture_at_path = self.get_capture(new_capture.source)
        if capture_at_path and _has_become_reference(capture_at_path, new_capture, job):
            return None, ChangeKind.NEW
        if capture_at_path and is_altered(capture_at_path, new_capture, job):
            capture_at_path = None  # It is never revised, so that its results are kept.
        if capture_at_path and has_same_files(job.source.fingerprint, job.previous_fingerprint):
            return capture_at_path, _classify_change(capture_at_path, new_capture)
        identical_captures = [
            self._captures_by_id[capture_id] for capture_id in sorted(self._ids_by_pixels[new_capture.pixel_digest])
        ]
        identical_captures = [
            old_capture
            for old_capture in identical_captures
            if old_capture is capture_at_path or old_capture.capture_id not in self._retracted_ids
        ]
        identical_captures = [
            old_capture
            for old_capture in identical_captures
            if self._is_same_acquisition(old_capture, new_capture, job)
        ]
        for old_capture in identical_captures:
            if (old_capture.source, old_capture.file_attributes, old_capture.content_digest) == (
                new_capture.source,
                new_capture.file_attributes,
                new_capture.content_digest,
            ):
                return old_capture, _classify_change(old_capture, new_capture)
        if capture_at_path and capture_at_path in identical_captures:
            return capture_at_path, _classify_change(capture_at_path, new_capture)
        # A reference applies to the scans in its directory, so a copy in another directory is not redundant.
        scans = [
            old_capture
            for old_capture in identical_captures
            if old_capture.modality not in REFERENCE_MODALITIES and new_capture.modality not in REFERENCE_MODALITIES
        ]
        original_capture = None
        for old_capture in sorted(
            scans, key=lambda old_capture: old_capture.file_attributes != new_capture.file_attributes
        ):
            if self._has_moved(old_capture, new_capture):
                return old_capture, ChangeKind.MOVED
            if self._is_copy(old_capture, new_capture):
                original_capture = old_capture
                break
        for old_capture in filter(None, (capture_at_path, self.get_capture(job.superseded_path or ""))):
            if is_revision(old_capture, new_capture, job):
                return old_capture, ChangeKind.REVISED
        return original_capture, ChangeKind.COPY if original_capture else ChangeKind.NEW

    def _is_copy(self, old_capture: Capture, new_capture: Capture) -> bool:
        """Return whether `new_capture` duplicates `old_capture`, whose supplied masks need not be copied with it."""
        if old_capture.file_attributes != new_capture.file_attributes:
            return False
        if (
            old_capture.content_digest != new_capture.content_digest
            and old_capture.attempt_id not in self._corrupt_attempt_ids
            and lacks_only_masks(self._store, new_capture, old_capture)
        ):
            new_capture = replace(new_capture, content_digest=old_capture.content_digest)
        return _classify_change(old_capture, new_capture) is ChangeKind.UNCHANGED

    def _is_same_acquisition(self, old_capture: Capture, new_capture: Capture, job: IngestJob) -> bool:
        """Return whether two captures with equal pixels are one acquisition. Blank pixels are not evidence."""
        if old_capture.source == new_capture.source and not old_capture.locator.is_archived:
            return True
        clock = get_stated_clock(old_capture.attributes)
        if clock and (clock, old_capture.attributes.subject) == (
            new_capture.attributes.clock,
            new_capture.attributes.subject,
        ):
            return True
        archived_ns = get_modification_time(self._fingerprints.get((old_capture.capture_id, old_capture.source)))
        if archived_ns and archived_ns == get_modification_time(job.source.fingerprint):
            return True
        if new_capture.pixel_digest not in self._is_blank_by_digest:
            self._is_blank_by_digest[new_capture.pixel_digest] = is_blank(self._store, new_capture)
        return not self._is_blank_by_digest[new_capture.pixel_digest]

    def _has_moved(self, old_capture: Capture, new_capture: Capture) -> bool:
        if self._ids_by_path.get(old_capture.source) != old_capture.capture_id:
            return True
        if self._job_pixel_digests.get(old_capture.source) not in (None, old_capture.pixel_digest):
            return True
        if old_capture.file_attributes == new_capture.file_attributes:
            return self._probe.is_abandoned(old_capture.source)
        return self._probe.get_presence(old_capture.source, new_capture.source) is Presence.MISSING


def _has_become_reference(old_capture: Capture, new_capture: Capture, job: IngestJob) -> bool:
    if old_capture.modality in REFERENCE_MODALITIES or new_capture.modality not in REFERENCE_MODALITIES:
        return False
    return old_capture.pixel_digest == new_capture.pixel_digest or has_same_files(
        job.source.fingerprint, job.previous_fingerprint
    )


def _classify_change(old_capture: Capture, new_capture: Capture) -> ChangeKind:
    if old_capture.content_digest != new_capture.content_digest:
        return ChangeKind.REVISED
    return (
        ChangeKind.UNCHANGED
        if old_capture.attributes == preserve_fallback_time(new_capture.attributes, old_capture.attributes)
        else ChangeKind.CORRECTED
    )
