"""Files in a source that no reader uses, counted by extension. The ledger has one record for each directory."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from ...schemas.enums import SourceOutcome
from ...schemas.records import Source
from ...schemas.section import SETTINGS_FILE_NAME
from ..common.formatting import format_count, format_truncated_list
from ..common.paths import is_within, resolve_location, split_location
from ..ledger.repositories.plants import PlantRepository
from ..ledger.repositories.sources import SourceRepository
from ..ledger.snapshot import Snapshot
from .options import parse_json

_DIRECTORY_KEY_SUFFIX = "/*"  # Keeps the key distinct, since the directory itself may be a capture.
_UNKNOWN_OUTCOME = "unknown"  # The outcome of a directory's record. SourceOutcome applies only to camera files.


@dataclass(frozen=True)
class UnknownFiles:
    """The unknown files of one search."""

    counts: Counter[str] = field(default_factory=Counter)  # File counts by extension, over all searched roots.
    records: list[Source] = field(default_factory=list)  # The records of directories whose counts have changed.

    def format_summary(self) -> str:
        """Return the counts as a sentence, or an empty string if there is no unknown file."""
        sorted_counts = sorted(self.counts.items(), key=lambda item: (-item[1], item[0]))
        details = format_truncated_list([f"{count:,} {extension}" for extension, count in sorted_counts], 20)
        return (
            f"skipped {format_count(self.counts.total(), 'file')} of unknown kind: {details}" if sorted_counts else ""
        )


def list_auxiliary_files(snapshot: Snapshot, sources: Iterable[Source], sheet: str | None) -> set[str]:
    """List the project's input files that no reader discovers.

    Args:
        snapshot: The project, with its settings and the sheets that it has ingested.
        sources: The records of the camera files, which name their masks and wavelength files.
        sheet: The sheet that is being ingested, if any.

    Returns:
        The paths of the settings, sheets, masks, wavelength files, frame tables and tray labels.
    """
    settings = snapshot.settings
    input_paths = [SETTINGS_FILE_NAME, sheet, settings.plants, *settings.protocols.values()]
    input_paths += [section.wavelengths for section in (*settings.instruments, *settings.sources)]
    input_paths += [section.tray.labels for section in (settings, *settings.overrides)]
    paths = {resolve_location(snapshot.directory, path) for path in input_paths if path}
    paths.update(PlantRepository(snapshot).list_sheet_paths())
    for masks, options in {(source.masks, source.cli_options) for source in sources}:
        paths.update(parse_json(masks).values(), [parse_json(options).get("wavelengths", "")])
    return paths


def count_unknown_files(
    snapshot: Snapshot,
    unclaimed_files: Mapping[str, list[str]],
    auxiliary_paths: Collection[str],
    searched_roots: Collection[str],
    configured_roots: Collection[str],
) -> UnknownFiles:
    """Count the files of unknown kinds, and compare the counts with the ledger.

    Args:
        snapshot: The project.
        unclaimed_files: The paths that no reader uses, by directory. A file passed individually is keyed by its path.
        auxiliary_paths: The result of `list_auxiliary_files`. These paths are not counted.
        searched_roots: The roots that were searched. The records of other directories are kept.
        configured_roots: The roots of the configured sources. The records of a removed source are removed too.

    Returns:
        The counts, and the records to commit.
    """
    stored_fingerprints = SourceRepository(snapshot).get_unknown_file_counts()
    counts, current_fingerprints = Counter(), {}
    for location, paths in unclaimed_files.items():
        extensions: dict[str, dict] = {}
        for path in paths:
            if path not in auxiliary_paths:
                escaped_path = _escape_path(path)
                extensions.setdefault(_get_extension(escaped_path), {"files": 0, "example": escaped_path})["files"] += 1
        counts.update({extension: entry["files"] for extension, entry in extensions.items()})
        is_counted_with_directory = paths == [location] and split_location(location)[0] in stored_fingerprints
        if extensions and not is_counted_with_directory:
            is_configured = any(is_within(location, root) for root in configured_roots)
            current_fingerprints[_escape_path(location)] = json.dumps(
                {"extensions": extensions, "configured": is_configured}
            )
    records = [
        _create_record(location, fingerprint, _UNKNOWN_OUTCOME)
        for location, fingerprint in current_fingerprints.items()
        if not _has_same_counts(fingerprint, stored_fingerprints.get(location))
    ]
    for location in sorted(stored_fingerprints.keys() - current_fingerprints.keys()):
        is_removed = '"configured": true' in stored_fingerprints[location] and not any(
            is_within(location, root) for root in configured_roots
        )
        if is_removed or any(is_within(location, root) for root in searched_roots):
            records.append(_create_record(location, "{}", SourceOutcome.MISSING))
    return UnknownFiles(counts, records)


def _escape_path(path: str) -> str:
    """Escape the bytes of `path` that are not UTF-8, which the ledger cannot store."""
    return path.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def _get_extension(path: str) -> str:
    name = split_location(path)[1]
    if name.startswith("."):
        return "(hidden)"
    return name[name.rfind(".") :].lower() if "." in name else "(no extension)"


def _has_same_counts(fingerprint: str, stored_fingerprint: str | None) -> bool:
    """Compare the counts only, so that a different example path, as after log rotation, causes no commit."""
    if stored_fingerprint is None or fingerprint == stored_fingerprint:
        return stored_fingerprint is not None
    new_counts, old_counts = (
        (fields["configured"], {extension: entry["files"] for extension, entry in fields["extensions"].items()})
        for fields in map(json.loads, (fingerprint, stored_fingerprint))
    )
    return new_counts == old_counts


def _create_record(location: str, fingerprint: str, outcome: str) -> Source:
    return Source(
        location + _DIRECTORY_KEY_SUFFIX, location, "unknown", "", 0, fingerprint, "{}", "{}", "{}", outcome=outcome
    )
