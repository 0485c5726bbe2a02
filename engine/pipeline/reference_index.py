"""Select a shared reference for a scan, by directory, plant, camera and time."""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from itertools import chain, product
from typing import Any, NamedTuple

from ...schemas.capture import REFERENCE_MODALITIES
from ...schemas.records import Pairing, join_flags
from ..common.paths import split_location
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.references import ReferenceCandidate, ReferenceRepository, ScanWithoutReference
from ..ledger.repositories.sources import SourceRepository
from ..ledger.snapshot import Snapshot
from .reference_fit import (
    GENERIC_INSTRUMENTS,
    assign_subjects,
    compute_time_distance,
    find_nearest_reference,
    is_borrowed_reference,
    iter_ancestors,
)


class _PairingError(Exception):
    """No reference can be selected.

    The message is stored in the pairing, and its digest is part of the capture's recipes. Rewording a message
    therefore makes stored results stale.
    """


class _DirectoryMatches(NamedTuple):
    """The references in one directory that match a scan."""

    references: list[ReferenceCandidate]  # The matches that are not retired.
    dated_references: list[ReferenceCandidate]  # The subset of `references` that has a capture time.
    retirement_reason: str | None  # The reason of the first retired match, if any.


class ReferenceIndex:
    """The references of a snapshot, indexed by their directories and ancestor directories."""

    def __init__(self, snapshot: Snapshot, scans: list[ScanWithoutReference]) -> None:
        self._window_seconds = snapshot.settings.reference_hours * 3600
        self._retirement_reasons = CaptureRepository(snapshot).get_exclusion_reasons()
        unread_references = SourceRepository(snapshot).list_unread_references()
        self._unread_paths = {(role, split_location(path)[0]): path for role, path in unread_references}
        self._by_directory: dict[tuple, list[ReferenceCandidate]] = defaultdict(list)
        self._by_ancestor: dict[tuple, list[ReferenceCandidate]] = defaultdict(list)
        self._merge_cache: dict[tuple, list[ReferenceCandidate]] = {}
        for reference in assign_subjects(ReferenceRepository(snapshot).list_candidates(), scans):
            for subject in {reference.subject, ""} if reference.is_shared else ():
                self._by_directory[reference.role, split_location(reference.source)[0], subject].append(reference)
            if reference.epoch_seconds is not None and not reference.retirement_reason:
                camera_key = reference.role, reference.is_shared, reference.instrument, reference.frame_size
                targets = (reference.subject, reference.view), None  # None matches any subject and view.
                for directory, target in product(iter_ancestors(reference.source), targets):
                    self._by_ancestor[camera_key, directory, target].append(reference)
        self._subjects = {target[0] for *_, target in self._by_ancestor if target}
        self._subjects |= {subject for *_, subject in self._by_directory}
        self._get_directory_matches = cache(self._find_directory_matches)
        self._get_fallback_groups = cache(self._find_fallback_groups)

    def create_pairing(
        self, scan_history: list[ScanWithoutReference], previous_digests: Mapping[Any, list[str]]
    ) -> Pairing:
        """Select the white and the dark reference of a scan.

        Args:
            scan_history: The scan once for each path that it has had, the current path last.
            previous_digests: The references that it was paired with before, in order, by role.

        Returns:
            The pairing. It has an `error_message` and no references if one cannot be selected.
        """
        scan, fields, flags = scan_history[-1], {}, ""
        try:
            for role in REFERENCE_MODALITIES:
                if (digest := getattr(scan, role)) and digest not in self._retirement_reasons:
                    fields |= {role: digest, f"{role}_attempt_id": scan.attempt}
                elif match := self._select_across_paths(scan_history, role, previous_digests.get(role) or []):
                    reference, reference_flags = match
                    fields |= {role: reference.digest, f"{role}_attempt_id": reference.attempt}
                    flags = join_flags(flags, reference_flags)
        except _PairingError as error:
            return Pairing(scan.capture_id, scan.attempt, error_message=str(error))
        return Pairing(scan.capture_id, scan.attempt, flags=flags, **fields)

    def _select_across_paths(
        self, scan_history: list[ScanWithoutReference], role: str, previous_digests: list[str]
    ) -> tuple[ReferenceCandidate, str] | None:
        """Return a reference and its flags. A moved scan keeps its reference, unless its new path has a better one."""
        candidates = []
        for scan in scan_history:
            is_current_path = scan is scan_history[-1]
            try:
                match = self._select_reference(scan, role, previous_digests)
            except _PairingError:
                if is_current_path and not candidates:
                    raise
                continue
            if not match:
                continue
            reference, is_time_assumed = match
            is_undated = reference.epoch_seconds is None
            is_substitute = is_undated and previous_digests and previous_digests[0] in self._retirement_reasons
            distance_seconds = compute_time_distance(scan, reference)
            flags = join_flags(
                borrowed_reference=is_borrowed_reference(scan, reference) or is_substitute,
                distant_reference=distance_seconds > self._window_seconds,
                reference_time_assumed=is_time_assumed,
            )
            has_times = not is_undated and scan.epoch_seconds is not None
            distance_key = (distance_seconds, not is_current_path) if has_times else (math.inf, is_current_path)
            is_new_in_previous_path = not is_current_path and reference.digest not in previous_digests
            candidates.append(((is_new_in_previous_path, bool(flags), *distance_key), reference, flags))
        return min(candidates, key=lambda candidate: candidate[0])[1:] if candidates else None

    def _select_reference(
        self, scan: ScanWithoutReference, role: str, previous_digests: list[str]
    ) -> tuple[ReferenceCandidate, bool] | None:
        """Select the reference nearest in time in the scan's directory, or under an ancestor within `reference_hours`.

        Returns:
            The reference, and whether the choice depends on treating a date as noon. None if there is no reference.
        """
        directory = split_location(scan.source)[0]
        subject = scan.subject if scan.subject in self._subjects else ""
        camera = scan.instrument, scan.view, scan.frame_size
        matches = self._get_directory_matches(role, directory, subject, scan.file_instrument, *camera)
        if subject and (not matches.references or self._is_outside_window(scan, matches.dated_references)):
            general_matches = self._get_directory_matches(role, directory, "", scan.file_instrument, *camera)
            if general_matches.references or not matches.references:
                matches = general_matches
        if matches.dated_references and scan.epoch_seconds is not None:
            return find_nearest_reference(matches.dated_references, scan)
        # If capture times are missing, keep a reference in this directory that the scan was previously paired with.
        for digest, reference in product(previous_digests, matches.references):
            if reference.digest == digest:
                return reference, False
        if unread_path := self._unread_paths.get((role, directory)):
            raise _PairingError(f"its {role} reference {unread_path} is still being copied, or cannot be read")
        if matches.references:
            return _get_unique_reference(matches.references, role), False
        retirement_reason = self._retirement_reasons.get(getattr(scan, role), matches.retirement_reason)
        if scan.epoch_seconds is not None:
            for group in self._get_fallback_groups(role, directory, subject, bool(retirement_reason), *camera):
                match = find_nearest_reference(group, scan)
                if compute_time_distance(scan, match[0]) <= self._window_seconds:
                    return match
        if retirement_reason:
            raise _PairingError(
                f"its {role} reference is retired ({retirement_reason}), and its instrument has no other near in time"
            )
        if mismatches := self._by_directory.get((role, directory, "")):
            reference = mismatches[-1]
            if reference.frame_size != scan.frame_size:
                actual, expected = reference.frame_size, scan.frame_size
            else:
                actual, expected = f"from {reference.instrument}", f"from {scan.instrument}"
            file_name = split_location(reference.source)[1]
            raise _PairingError(
                f"its {role} reference {file_name} is {actual}, but the scan is {expected}; they must be alike"
            )
        return None

    def _is_outside_window(self, scan: ScanWithoutReference, dated_references: list[ReferenceCandidate]) -> bool:
        """Return whether there are `dated_references`, and all are further from `scan` than `reference_hours`."""
        if not dated_references:
            return False
        return compute_time_distance(scan, find_nearest_reference(dated_references, scan)[0]) > self._window_seconds

    def _find_directory_matches(
        self,
        role: str,
        directory: str,
        subject: str,
        file_instrument: str,
        instrument: str,
        view: str | None,
        frame_size: str,
    ) -> _DirectoryMatches:
        """Return the references in `directory` of `frame_size`, preferring the same instrument, view and subject."""
        candidates = self._by_directory.get((role, directory, subject), ())
        matches = [reference for reference in candidates if reference.frame_size == frame_size]
        matches = [reference for reference in matches if reference.instrument == instrument] or [
            reference
            for reference in matches
            if reference.instrument in (file_instrument, *GENERIC_INSTRUMENTS) or instrument in GENERIC_INSTRUMENTS
        ]
        matches = [reference for reference in matches if reference.view in (view, None)] or matches
        matches = [reference for reference in matches if reference.subject == subject] or matches
        active_references = [reference for reference in matches if not reference.retirement_reason]
        return _DirectoryMatches(
            active_references,
            [reference for reference in active_references if reference.epoch_seconds is not None],
            next((reference.retirement_reason for reference in matches if reference.retirement_reason), None),
        )

    def _find_fallback_groups(
        self,
        role: str,
        directory: str,
        subject: str,
        include_per_scan: bool,
        instrument: str,
        view: str | None,
        frame_size: str,
    ) -> list[list[ReferenceCandidate]]:
        """Return groups of references, each sorted by time, in order of preference.

        Those of `subject` come first, then those of no subject, then those of any subject and view. Within each tier,
        the groups go from `directory` up through its ancestors.
        """
        camera_keys = [(role, is_shared, instrument, frame_size) for is_shared in {True, not include_per_scan}]
        tiers = [{(tier_subject, view), (tier_subject, None)} for tier_subject in dict.fromkeys((subject, ""))]
        groups = (
            [
                references
                for camera_key, target in product(camera_keys, targets)
                if (references := self._by_ancestor.get((camera_key, ancestor, target)))
            ]
            for targets, ancestor in product([*tiers, {None}], iter_ancestors(f"{directory}/"))
        )
        return [self._merge_by_time(reference_lists) for reference_lists in groups if reference_lists]

    def _merge_by_time(self, reference_lists: list[list[ReferenceCandidate]]) -> list[ReferenceCandidate]:
        """Merge `reference_lists`. The result is cached, since many directories share the same lists."""
        if (key := tuple(map(id, reference_lists))) not in self._merge_cache:
            self._merge_cache[key] = sorted(
                chain(*reference_lists), key=lambda reference: (reference.epoch_seconds, reference.source)
            )
        return self._merge_cache[key]


def _get_unique_reference(references: list[ReferenceCandidate], role: str) -> ReferenceCandidate:
    """Return the last of `references`, preferring files that still exist. Raise if their file names differ."""
    candidates = [reference for reference in references if not reference.is_deleted] or references
    if len(names := sorted({split_location(reference.source)[1] for reference in candidates})) > 1:
        raise _PairingError(
            f"its folder has {len(names)} {role} references ({', '.join(names[:3])}), and no times to choose by: "
            f"put times in their names and the scan's, or name its own {role.upper()}REF_<stem>"
        )
    return candidates[-1]
