"""The result of planning an ingest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...schemas.errors import InputError
from ...schemas.records import Capture, Source
from .jobs import IngestJob
from .presence import FileProbe
from .unknown_files import UnknownFiles


@dataclass
class IngestPlan:
    """The jobs and records of one ingest. Execution adds to `reread_paths` and `reinterpreted_paths`."""

    jobs: list[IngestJob] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)  # Source records that are committed without a job.
    corrected_captures: list[Capture] = field(default_factory=list)
    missing_sources: list[Source] = field(default_factory=list)  # Missing or moved files of registered captures.
    unreachable_paths: list[str] = field(default_factory=list)  # Such files in a share that may not be mounted.
    discovered_paths: list[str] = field(default_factory=list)
    unchanged_count: int = 0
    quarantined_count: int = 0
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    sources_by_path: dict[str, Source] = field(default_factory=dict)  # The records before this ingest.
    reread_paths: set[str] = field(default_factory=set)  # Moved files, to read again with their inherited options.
    probe: FileProbe = field(default_factory=FileProbe)
    unknown_files: UnknownFiles = field(default_factory=UnknownFiles)
    upgraded_paths: set[str] = field(default_factory=set)  # Files with an outdated reader version, to be re-read.
    unavailable_paths: set[str] = field(default_factory=set)  # Outdated files that cannot be re-read.
    reinterpreted_paths: list[str] = field(default_factory=list)  # Unchanged files that a newer reader revised.


def check_captures_found(paths: Sequence[str], plan: IngestPlan, counts: Mapping[str, int]) -> None:
    """Raise an InputError if the executed `plan`, whose result has `counts`, found nothing to ingest in `paths`."""
    if paths and not (plan.discovered_paths or plan.sources or counts.get("revised")):
        causes = filter(None, (plan.unknown_files.format_summary(), "see docs/formats.md for the formats"))
        raise InputError(f"found no capture in {', '.join(paths[:3])}: {'; '.join(causes)}")
