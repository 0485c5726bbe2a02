"""Compare a reference with a scan: by plant, view, directory and time."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from ..common.paths import is_within, split_location
from ..ledger.repositories.references import ReferenceCandidate, ScanWithoutReference
from ..readers.references import parse_reference_role, parse_reference_suffix

# The instrument names assigned to files whose metadata has no camera name.
GENERIC_INSTRUMENTS = ("envi", "tiff", "zarr")
_REFERENCE_DIRECTORY_PATTERN = re.compile("(?i)(?<![a-z])(refs?(?![a-z])|reference|white|dark|calib)")
_HALF_DAY_SECONDS = 12 * 3600


def assign_subjects(
    references: list[ReferenceCandidate], scans: list[ScanWithoutReference]
) -> Iterator[ReferenceCandidate]:
    """Yield each of `references` with `subject` set to the plant of `scans` that its name identifies, or to "".

    `white_ref_P1` identifies the plant P1. A numeric suffix identifies a plant only if every plant in the reference's
    directory has a reference.
    """
    plants_by_directory, suffixes_by_key = defaultdict(set), defaultdict(set)
    for scan in scans:
        plants_by_directory[split_location(scan.source)[0]].add(scan.subject.lower())
    for reference in references:
        key = reference.role, split_location(reference.source)[0]
        suffixes_by_key[key].add(parse_reference_suffix(reference.subject).lower())
    subjects_by_lowercase = {scan.subject.lower(): scan.subject for scan in scans}
    path_components = {name for directory in plants_by_directory for name in directory.split("/")}
    non_view_names = path_components - {scan.view for scan in scans}
    per_plant_keys = {
        key for key, suffixes in suffixes_by_key.items() if set() < plants_by_directory[key[1]] <= suffixes
    }
    for reference in references:
        suffix = parse_reference_suffix(reference.subject).lower()
        is_plant_suffix = reference.is_shared and (
            not suffix.isdigit() or (reference.role, split_location(reference.source)[0]) in per_plant_keys
        )
        # A name pattern for scans also extracts a spurious view or instrument from `white_ref` or its directory.
        is_spurious_view = reference.view in non_view_names or _REFERENCE_DIRECTORY_PATTERN.search(reference.view or "")
        yield replace(
            reference,
            subject=subjects_by_lowercase.get(suffix, "") if is_plant_suffix else "",
            view=None if is_spurious_view else reference.view,
            instrument=GENERIC_INSTRUMENTS[0] if parse_reference_role(reference.instrument) else reference.instrument,
        )


def is_borrowed_reference(scan: ScanWithoutReference, reference: ReferenceCandidate) -> bool:
    """Return whether `reference` was, or may have been, acquired for another scan, plant or view than `scan`."""
    is_other_subject = reference.subject not in ("", scan.subject)
    if not reference.is_shared or is_other_subject or reference.view not in (None, scan.view):
        return True
    return not (reference.subject or reference.view) and _is_unrelated_directory(
        split_location(scan.source)[0], split_location(reference.source)[0]
    )


@lru_cache(4096)
def _is_unrelated_directory(scan_directory: str, reference_directory: str) -> bool:
    """Return whether `reference_directory` is neither an ancestor of the scan nor named as a reference directory.

    For example, a reference in `top` may not apply to a scan in `side`.
    """
    unshared_names = [
        split_location(directory)[1]
        for directory in iter_ancestors(f"{reference_directory}/")
        if not is_within(scan_directory, directory)
    ]
    return bool(unshared_names) and not any(map(_REFERENCE_DIRECTORY_PATTERN.search, unshared_names))


def iter_ancestors(path: str) -> Iterator[str]:
    """Yield the ancestor directories of `path`, its parent first."""
    while path := split_location(path)[0]:
        yield path


def compute_time_distance(scan: ScanWithoutReference, reference: ReferenceCandidate) -> float:
    """Return the seconds between `scan` and `reference`, or 0 if either has no time."""
    if scan.epoch_seconds is None or reference.epoch_seconds is None:
        return 0
    return abs(scan.epoch_seconds - reference.epoch_seconds)


def find_nearest_reference(
    sorted_references: list[ReferenceCandidate], scan: ScanWithoutReference
) -> tuple[ReferenceCandidate, bool]:
    """Find the reference that is nearest in time to `scan`.

    Args:
        sorted_references: At least one reference, sorted by time.
        scan: The scan.

    Returns:
        The reference, and whether the choice depends on an assumed time of day: another reference is less than
        12 hours further away, and the scan or either reference has only a date.
    """
    scan_seconds = scan.epoch_seconds or 0
    index = bisect(sorted_references, scan_seconds, key=lambda reference: reference.epoch_seconds or 0)
    neighbors = sorted_references[max(index - 1, 0) : index + 1]
    nearest_reference = min(neighbors, key=lambda reference: compute_time_distance(scan, reference))
    for alternative in sorted_references[max(index - 2, 0) : index + 2]:
        has_assumed_time = scan.is_date_only or nearest_reference.is_date_only or alternative.is_date_only
        if has_assumed_time and alternative.digest != nearest_reference.digest:
            # The date of an overnight session is its start date, so a reference dated the next day is no alternative.
            offset_seconds = (alternative.epoch_seconds or 0) - scan_seconds
            is_next_day = alternative.is_date_only and offset_seconds > _HALF_DAY_SECONDS
            margin_seconds = compute_time_distance(scan, alternative) - compute_time_distance(scan, nearest_reference)
            if margin_seconds < _HALF_DAY_SECONDS and not is_next_day:
                return nearest_reference, True
    return nearest_reference, False
