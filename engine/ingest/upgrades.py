"""Files that an older reader version read, and that the search of the sources did not find."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from ...schemas.enums import SourceOutcome
from ...schemas.errors import InputError, format_error
from ...schemas.records import Source
from ..common.formatting import format_count, format_truncated_list
from ..common.paths import split_location
from ..ledger.repositories.sources import SourceRepository
from ..ledger.snapshot import Snapshot
from ..readers.formats import CaptureFinder
from ..readers.scan import CaptureCandidate
from .options import get_options
from .presence import FileProbe, iter_ancestors, strip_index


def find_outdated_files(
    finder: CaptureFinder,
    sources: Iterable[Source],
    rejected_candidates: Mapping[str, CaptureCandidate],
    probe: FileProbe,
    is_full_search: bool,
) -> tuple[list[CaptureCandidate], list[Source], list[str]]:
    """Search for outdated files at their recorded paths, since `ingest PATH` accepts files outside all sources.

    Args:
        finder: The finder of the current plan.
        sources: The records of the files that an older reader read and that the search did not find.
        rejected_candidates: The directories and Zarr stores that the search rejected as a whole, by path.
        probe: The result of the search.
        is_full_search: Whether the whole project is in scope, and not only the paths on the command line.

    Returns:
        The files to open again, the records of those that are missing, and the errors of the locations outside all
        sources that could not be searched. An unreachable file is retried in the next run.
    """
    located_candidates: list[CaptureCandidate] = []
    missing_sources: list[Source] = []
    errors: list[str] = []
    sources_by_location: dict[tuple[str, str | None], list[Source]] = defaultdict(list)
    for source in sources:
        if candidate := _inherit_rejection(source, rejected_candidates):
            located_candidates.append(candidate)
        elif not is_full_search or probe.is_unreachable(source.path):
            continue
        elif probe.is_searched(source.path):
            missing_sources.append(source)
        else:
            sources_by_location[_get_search_location(source), get_options(source).get("axes")].append(source)
    for (location, axes), group in sources_by_location.items():
        candidates_by_path: dict[str, CaptureCandidate] = {}
        try:
            with suppress(InputError):  # `location` does not exist.
                candidates_by_path = {candidate.path: candidate for candidate in finder.find_captures(location, axes)}
        except Exception as error:  # Exception types vary by remote file system, and none may abort the run.
            errors.append(format_error(error))
            continue
        for source in group:
            if candidate := candidates_by_path.get(source.path) or _inherit_rejection(source, candidates_by_path):
                located_candidates.append(candidate)
            else:
                missing_sources.append(source)
    return located_candidates, missing_sources, errors


def _get_search_location(source: Source) -> str:
    """Return the location to search for `source`. A Zarr array whose name is its path is found through its group."""
    location = strip_index(source.path)
    return split_location(location)[0] if source.format == "zarr" and source.name == source.path else location


def _inherit_rejection(source: Source, candidates: Mapping[str, CaptureCandidate]) -> CaptureCandidate | None:
    """Return a candidate for `source` with the error of its Zarr store, if the whole store was rejected."""
    for location in (
        iter_ancestors(source.path) if source.format == "zarr" and source.outcome == SourceOutcome.ARCHIVED else ()
    ):
        if (store := candidates.get(location)) and store.format == "zarr" and store.error:
            return replace(store, path=source.path, name=source.name, modality=source.modality)
    return None


def describe_unavailable_captures(
    snapshot: Snapshot, unavailable_paths: Collection[str], upgraded_paths: Collection[str]
) -> list[str]:
    """Report how many captures a newer reader could not read again.

    Args:
        snapshot: The project after the ingest, when moved files have been resolved.
        unavailable_paths: The outdated paths that this run was the first to find missing or incomplete.
        upgraded_paths: The outdated paths that this run read. Earlier captures at these paths were not read.

    Returns:
        One note, or none if there is no such capture.
    """
    paths = (
        SourceRepository(snapshot).list_outdated_capture_paths(unavailable_paths, upgraded_paths)
        if unavailable_paths or upgraded_paths
        else []
    )
    if not paths:
        return []
    return [
        f"{format_count(len(paths), 'capture')} cannot be read again by the corrected reader, "
        f"because files are missing: {format_truncated_list(list(dict.fromkeys(paths)), 3)}. "
        "The earlier reader's interpretation is kept until they are restored and ingested"
    ]
