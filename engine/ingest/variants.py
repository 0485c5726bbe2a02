"""Variants of one scan, such as raw counts and reflectance. Only the one with the lowest rank is archived."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property

from ...schemas.enums import SourceOutcome
from ...schemas.errors import InputError
from ...schemas.records import Source
from ..common.paths import get_file_state
from ..ledger.repositories.sources import FileTime, SourceRepository
from ..ledger.snapshot import Snapshot
from ..readers.envi.header import Header
from ..readers.envi.reader import read_attributes
from ..readers.file_names import DATE_ONLY_FLAG
from ..readers.scan import CaptureCandidate

_UNKNOWN_TIME = None, "", None
_ARCHIVED_OUTCOMES = frozenset({SourceOutcome.ARCHIVED, SourceOutcome.COPY})


class ScanVariants:
    """Selects the preferred variant of each scan.

    Archived files are included, so that deleting the raw counts does not cause their reflectance to be ingested.
    """

    def __init__(
        self, candidates: Iterable[CaptureCandidate], sources_by_path: Mapping[str, Source], snapshot: Snapshot
    ) -> None:
        self._sources_by_path, self._snapshot = sources_by_path, snapshot
        self._candidates_by_path = {candidate.path: candidate for candidate in candidates if candidate.format == "envi"}
        self._archived_variants = {
            source.name: (source.rank, source.path)
            for source in sorted(sources_by_path.values(), key=lambda source: -source.rank)
            if source.format == "envi" and source.outcome in _ARCHIVED_OUTCOMES
        }
        self._preferred_variants = dict(self._archived_variants)
        for candidate in self._candidates_by_path.values():
            if (candidate.variant_rank, candidate.path) < self._preferred_variants.get(candidate.name, (99, "")):
                self._preferred_variants[candidate.name] = candidate.variant_rank, candidate.path

    def get_variant_record(self, candidate: CaptureCandidate, source: Source) -> Source | None:
        """Return the record of `candidate` as a redundant variant, if a preferred file contains the same scan.

        Cameras reuse names, so the acquisition times must also match.

        Args:
            candidate: The discovered file.
            source: Its record under the current options.

        Returns:
            The record, which is `source` itself if that is up to date; or None if the file is not a redundant variant.
        """
        rank, preferred_path = (
            self._preferred_variants.get(candidate.name, (99, "")) if candidate.format == "envi" else (99, "")
        )
        if rank >= candidate.variant_rank or preferred_path == candidate.path:
            return None
        try:
            header_fingerprint = "[{}, {}]".format(
                *(candidate.file_states.get(candidate.path) or get_file_state(candidate.path))[:2]
            )
        except OSError:  # The reader reports the error when it opens the file.
            return None
        # Only `source.reason` stores the preferred path. Search it for the path, since the message may be reworded.
        if (
            source.outcome == SourceOutcome.VARIANT
            and source.fingerprint == header_fingerprint
            and preferred_path in (source.reason or "")
        ):
            return source
        times = (
            [_read_file_time(self._candidates_by_path[preferred_path])]
            if preferred_path in self._candidates_by_path
            else []
        )
        candidate_time, archived_times = (
            _read_file_time(candidate),
            self._archived_times.get(preferred_path, []) if preferred_path in self._sources_by_path else [],
        )
        if all(
            _is_different_time(candidate_time, other_time) for other_time in times + archived_times or [_UNKNOWN_TIME]
        ):
            return None
        reason = f"{candidate.path} contains the same scan as {preferred_path}"
        return replace(source, outcome=SourceOutcome.VARIANT, reason=reason, fingerprint=header_fingerprint)

    @cached_property
    def _archived_times(self) -> dict[str, list[FileTime]]:
        """The times of the archived captures, by the path of their file or of a copy."""
        return SourceRepository(self._snapshot).get_archived_times()

    def get_superseded_path(self, candidate: CaptureCandidate) -> str | None:
        """Return the path of the archived variant that `candidate` supersedes, if any."""
        rank, path = self._archived_variants.get(candidate.name, (-1, "")) if candidate.format == "envi" else (-1, "")
        return path if rank > candidate.variant_rank and path != candidate.path else None


def _read_file_time(candidate: CaptureCandidate) -> FileTime:
    with suppress(InputError, OSError):
        if candidate.path.lower().endswith(".hdr"):
            attributes = read_attributes(candidate, Header.from_file(candidate.path))
            return attributes.clock, attributes.flags, attributes.timezone
    return _UNKNOWN_TIME


def _is_different_time(first_time: FileTime, second_time: FileTime) -> bool:
    if not (first_time[0] and second_time[0]):
        return False
    if DATE_ONLY_FLAG in first_time[1] + second_time[1]:
        return first_time[0][:10] != second_time[0][:10]
    difference = abs(datetime.fromisoformat(first_time[0]) - datetime.fromisoformat(second_time[0]))
    return difference > (timedelta(minutes=10) if first_time[2] == second_time[2] else timedelta(hours=15))
