"""Plan the records of files that were ingested earlier, and that the search no longer finds."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from ...schemas.capture import REFERENCE_MODALITIES
from ...schemas.enums import SourceOutcome
from ...schemas.records import Source
from ..common.formatting import format_count, format_truncated_list
from ..common.paths import is_within
from ..readers.scan import CaptureCandidate
from .fingerprint import get_state_digest, list_incomplete_coordinates
from .options import merge_cli_options, merge_missing_file_options
from .plan import IngestPlan
from .presence import Presence
from .source_options import SourceResolver


@dataclass(frozen=True)
class MissingFilePlanner:
    """Adds the missing files of registered captures to `plan`, with the failures and notes about missing files."""

    plan: IngestPlan
    source_resolver: SourceResolver
    has_same_wavelengths: Callable[[Source], bool]
    duplicate_paths: Collection[str]  # The copies and former paths of captures.
    registered_paths: Collection[str]  # The paths of the captures whose counts are not in the archive.

    def plan_records(self, discovered_paths: Collection[str], searched_roots: Collection[str]) -> list[Source]:
        """Return the changed records of undiscovered files, with updated options and without obsolete failures.

        Args:
            discovered_paths: The paths that the search found.
            searched_roots: The locations that were searched.
        """
        claimed_paths = {file for job in self.plan.jobs for file in job.candidate.list_files()}
        records, outdated_count = [], 0
        for path, previous_source in self.plan.sources_by_path.items():
            if path in discovered_paths or previous_source.outcome == SourceOutcome.MISSING:
                continue
            source, outcome = self._update_options(previous_source), previous_source.outcome
            is_missing = path in claimed_paths or any(is_within(path, root) for root in searched_roots)
            if is_missing and path in self.registered_paths:
                if self._may_be_unmounted(source):
                    self.plan.unreachable_paths.append(path)
                elif outcome in (SourceOutcome.ARCHIVED, SourceOutcome.WAITING):
                    # `has_returned` relies on a count of 0 for a file that was intact when it was last seen.
                    self.plan.missing_sources.append(
                        replace(source, failure_count=int(outcome != SourceOutcome.ARCHIVED))
                    )
            elif is_missing and outcome in (SourceOutcome.FAILED, SourceOutcome.WAITING):
                records.append(replace(source, outcome=SourceOutcome.MISSING, reason=None))
            elif is_missing and source.modality in REFERENCE_MODALITIES and outcome == SourceOutcome.ARCHIVED:
                records.append(replace(source, outcome=SourceOutcome.DELETED))
            elif source is not previous_source:
                records.append(source)
            if is_missing and outcome == SourceOutcome.ARCHIVED and path not in self.duplicate_paths:
                outdated_count += not self.has_same_wavelengths(source)
        if outdated_count:
            self.plan.notes.append(
                f"{outdated_count} captures keep the wavelengths they were archived with: their files are missing"
            )
        return records

    def check_coordinates(self, candidate: CaptureCandidate, source: Source) -> Source | None:
        """Return the failed record of a Zarr capture that has lost a chunk of a coordinate, or else None."""
        names = list_incomplete_coordinates(candidate, source.fingerprint)
        if not names or source.outcome == SourceOutcome.WAITING:
            return None
        if _is_loss_recorded(source, names):
            return source
        reason = f"{candidate.path}: missing chunk for coordinate {' and '.join(names)}"
        self.plan.failures.append(reason)
        return replace(source, outcome=SourceOutcome.FAILED, reason=reason)

    def _may_be_unmounted(self, source: Source) -> bool:
        """Return whether `source` is processed in place from an empty share, which must not fail each of its files."""
        is_in_place = get_state_digest(source.fingerprint) is not None
        return is_in_place and self.plan.probe.get_presence(source.path) is Presence.UNKNOWN

    def _update_options(self, source: Source) -> Source:
        configured_options = merge_missing_file_options(
            source, self.source_resolver.configured_options.get_json((source.path,), source.configured_options)
        )
        cli_options = merge_cli_options(source.cli_options, "{}", source.configured_options, configured_options)
        if (configured_options, cli_options) == (source.configured_options, source.cli_options):
            return source
        return replace(source, configured_options=configured_options, cli_options=cli_options)


def has_returned(candidate: CaptureCandidate, fingerprint: str, source: Source) -> bool:
    """Return whether the file of `source`, which is processed in place, was missing and has since been unchanged."""
    was_missing = source.outcome == SourceOutcome.FAILED and not source.failure_count
    return candidate.is_in_place and was_missing and fingerprint == source.fingerprint


def fail_missing_captures(plan: IngestPlan, registered_paths: Collection[str]) -> tuple[list[Source], list[str]]:
    """Report the missing files of the registered captures that the jobs of `plan` did not find at another path.

    Args:
        plan: The executed plan.
        registered_paths: The paths of the registered captures after its jobs.

    Returns:
        The records to commit, and the failure messages.
    """
    records = [
        replace(
            source,
            outcome=SourceOutcome.FAILED,
            reason=f"{source.path} is missing, and was the only copy of its pixels",
        )
        for source in plan.missing_sources
        if source.path in registered_paths
    ]
    messages = [str(source.reason) for source in records]
    if paths := sorted(path for path in plan.unreachable_paths if path in registered_paths):
        messages.append(
            f"cannot find {format_count(len(paths), 'file')} to process in place, so a share may not be mounted: "
            f"{format_truncated_list(paths, 3)}"
        )
    return records, messages


def _is_loss_recorded(source: Source, coordinate_names: list[str]) -> bool:
    """Return whether `source` has already failed because of `coordinate_names`.

    Only `source.reason` stores the names. Search it for them, since the rest of the message may be reworded.
    """
    reason = (source.reason or "").replace(source.path, "")
    return source.outcome == SourceOutcome.FAILED and all(
        re.search(rf"(?<!\w){re.escape(name)}(?!\w)", reason) for name in coordinate_names
    )
