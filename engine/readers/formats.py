"""Find the captures in files and directories, and open each with the reader of its format."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from ...schemas.capture import REFERENCE_MODALITIES
from ...schemas.errors import InputError, PhenomillError, format_error
from ...schemas.plugins import PLUGIN_EXCEPTIONS, PluginError, describe_plugin_error
from ..common import paths as locations
from ..plugins.registries import READERS
from .lazy_array import LazyArray
from .lemnatec import snapshot_info
from .listing import Listing
from .masks import read_mask
from .previews import PreviewFilter
from .scan import CaptureCandidate, Scan, WavelengthProvider

# Increment a built-in reader's version when it interprets an unchanged file differently. Ingest then reopens the file.
# A reader that is not listed has version 1. The names and versions are stored in the sources' fingerprints.
READER_VERSIONS = {
    "envi": 2,
    "lemnatec": 1,
    "tile": 2,
    "tiff": 3,
    "cropreporter": 1,
    "fluorcam": 2,
    "psii": 1,
    "zarr": 2,
}


def is_builtin_format(format_name: str) -> bool:
    """Return whether a built-in reader reads `format_name`. A plugin reader's new version may change only counts."""
    return format_name in READERS.builtin_modules


def get_reader_version(format_name: str) -> int:
    """Return a built-in reader's version, or for a plugin a number of up to 8 digits derived from its source digest."""
    if format_name in READER_VERSIONS:
        return READER_VERSIONS[format_name]
    entry = READERS.load_plugin_entries().get(format_name)
    return 2 + int(entry.source.digest, 16) % (10**8 - 2) if entry else 1


def is_reader_version_outdated(format_name: str, version: int) -> bool:
    """Return whether files read with reader `version` must be read again. Plugin versions are compared for equality."""
    if format_name in READER_VERSIONS:
        return version < READER_VERSIONS[format_name]
    return format_name in READERS.load_plugin_entries() and version != get_reader_version(format_name)


class CaptureFinder:
    """Searches with all registered readers. It lists each directory once, and never enters `skipped_directory`."""

    def __init__(self, skipped_directory: str = "", preview_filter: PreviewFilter | None = None) -> None:
        self._skipped_directory, self._preview_filter = skipped_directory, preview_filter or PreviewFilter()
        self._snapshot_info = snapshot_info.SnapshotInfo()
        self._get_directory_index = cache(self._index_directory)
        self._unclaimed_files: dict[str, list[str]] = {}
        self._externally_claimed_files: set[str] = set()  # Such as a frame table in the parent directory.
        # A Zarr store is a directory tree, so its reader is called for the root instead of for each listing.
        self._builtin_readers = [reader for name, reader in READERS.load_builtins().items() if name != "zarr"]

    def find_captures(self, location: str, axes: str | None = None) -> list[CaptureCandidate]:
        """Return the captures at or below `location`, with the references that they share.

        Args:
            location: An absolute path or URL of a file or directory.
            axes: The axis order of Zarr arrays that do not name their axes.
        """
        if locations.is_directory(location):
            return list(map(_check_path_encoding, self._walk_directory(location, axes, {self._skipped_directory})))
        if not locations.location_exists(location):
            raise InputError(f"{location} does not exist")
        candidates_by_file, references = self._get_directory_index(locations.split_location(location)[0] or "/")
        if location not in candidates_by_file:
            self._unclaimed_files[location] = [location]
            return []
        return list(map(_check_path_encoding, [candidates_by_file[location], *references]))

    def list_unclaimed_files(self) -> dict[str, list[str]]:
        """List the files in the searched locations that belong to no capture or reference.

        Returns:
            Their paths by directory. A file that was passed to `find_captures` itself is its own key. A hidden
            directory is not entered, and is listed like a file.
        """
        claimed_files = self._externally_claimed_files
        unclaimed_files = {
            location: [path for path in paths if path not in claimed_files and not path.endswith("/SnapshotInfo.csv")]
            for location, paths in self._unclaimed_files.items()
        }
        return {location: paths for location, paths in unclaimed_files.items() if paths}

    def _track_unclaimed_files(self, directory: Listing, candidates: list[CaptureCandidate]) -> None:
        claimed_files = {file for candidate in candidates for file in candidate.files}
        claimed_files.update(_iter_companion_files(candidates))
        prefix = f"{directory.path}/"
        paths = {prefix + name for name in (*directory.file_names, *directory.hidden_names)}
        self._externally_claimed_files |= claimed_files - paths
        if unclaimed_files := paths - claimed_files:
            self._unclaimed_files[directory.path] = sorted(unclaimed_files)

    def _index_directory(self, path: str) -> tuple[dict[str, CaptureCandidate], list[CaptureCandidate]]:
        candidates = self._find_in_directory(Listing(path))
        self._externally_claimed_files.update(_iter_companion_files(candidates))
        references = [candidate for candidate in candidates if candidate.modality in REFERENCE_MODALITIES]
        return {file: candidate for candidate in candidates for file in candidate.files}, references

    def _find_in_directory(self, directory: Listing) -> list[CaptureCandidate]:
        if not directory.file_names:
            return []
        candidates: list[CaptureCandidate] = []
        for reader in self._builtin_readers:
            candidates += reader.find_captures(directory)
        if plugin_candidates := list(_find_plugin_captures(directory)):  # Plugins override built-in readers.
            plugin_files = {file for candidate in plugin_candidates for file in candidate.list_files()}
            candidates = plugin_candidates + [other for other in candidates if plugin_files.isdisjoint(other.files)]
        candidates = self._preview_filter.filter_candidates(directory, candidates)
        if states := directory.file_states:
            for candidate in candidates:
                candidate.file_states = {file: states[file] for file in candidate.list_files() if file in states}
        return [self._snapshot_info.add_labels(candidate) for candidate in candidates]

    def _walk_directory(self, path: str, axes: str | None, visited_paths: set[str]) -> Iterator[CaptureCandidate]:
        # Symbolic links are followed, but no directory is entered twice.
        if (real_path := path if locations.is_url(path) else os.path.realpath(path)) in visited_paths:
            return
        visited_paths.add(real_path)
        try:
            directory = Listing(path)
        except OSError as error:
            yield _reject_directory(path, format_error(error))
            return
        if directory.is_zarr:
            yield from READERS.get("zarr").find_captures(path, axes)
        elif not directory.find_file("phenomill-store.json"):
            yield from (candidates := self._find_in_directory(directory))
            self._track_unclaimed_files(directory, candidates)
            for name in directory.subdirectory_names:
                child_path = directory.join(name)
                # Lumo stores bad-pixel maps and gains in `calibrations`, as ENVI files.
                if name == "calibrations" and "capture" in directory.subdirectory_names:
                    with suppress(OSError):
                        files = locations.list_files_recursively(child_path)
                        self._unclaimed_files[child_path] = sorted(f"{child_path}/{file}" for file in files)
                else:
                    yield from self._walk_directory(child_path, axes, visited_paths)


def _find_plugin_captures(directory: Listing) -> Iterator[CaptureCandidate]:
    """Yield the plugins' captures in `directory`. A reader's exception rejects only `directory`."""
    for name, (_, reader) in READERS.load_plugin_entries().items():
        try:
            candidates = list(reader.find_captures(directory))
            if not all(
                isinstance(candidate, CaptureCandidate) and candidate.format == name for candidate in candidates
            ):
                raise PluginError(
                    f"find_captures must yield {CaptureCandidate.__name__} objects whose format is {name!r}"
                )
        except PLUGIN_EXCEPTIONS as error:
            reason = f"{directory.path}: the reader {name!r} failed: {describe_plugin_error(error)}"
            candidates = [_reject_directory(directory.path, reason)]
        yield from candidates


def _reject_directory(path: str, reason: str) -> CaptureCandidate:
    return CaptureCandidate("folder", "", path, path, (), error=InputError(reason))


def _iter_companion_files(candidates: list[CaptureCandidate]) -> Iterator[str]:
    return (file for candidate in candidates for files in candidate.companions.values() for file in files)


def _check_path_encoding(candidate: CaptureCandidate) -> CaptureCandidate:
    """Reject a path that is not UTF-8, which could be neither stored nor matched with the plant sheet."""
    path = candidate.path.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    if path == candidate.path:
        return candidate
    error = InputError(f"{path}: its name is not UTF-8")
    return CaptureCandidate(candidate.format, candidate.modality, path, path, (), error=error)


def discover(path: str | Path) -> list[CaptureCandidate]:
    """Return the captures at or below `path`, a path or URL, followed by the references that they share."""
    candidates = CaptureFinder().find_captures(locations.resolve_location(Path(), str(path)))
    candidates_by_path = {candidate.path: candidate for candidate in candidates}
    return sorted(candidates_by_path.values(), key=lambda candidate: candidate.modality in REFERENCE_MODALITIES)


def open_scan(candidate: CaptureCandidate, wavelengths: WavelengthProvider | tuple[float, ...] | None = None) -> Scan:
    """Read and validate a capture's headers.

    Args:
        candidate: An element of the result of `discover`.
        wavelengths: Each band's wavelength in nm, or a function of the capture's attributes that returns them. They
            are used only for a file without wavelength metadata.

    Returns:
        The capture, whose counts (band, y, x) and references are read when they are indexed.
    """
    if candidate.error:
        raise candidate.error
    reader = READERS.get(candidate.format)
    get_wavelengths = wavelengths if callable(wavelengths) else lambda _: wavelengths
    try:
        scan: Scan = reader.open_capture(candidate, get_wavelengths)
    except PLUGIN_EXCEPTIONS as error:
        # These errors propagate unchanged, because the exception type determines whether ingest retries.
        if is_builtin_format(candidate.format) or isinstance(error, PhenomillError | OSError | MemoryError):
            raise
        # Not an InputError: that would reject the file, so a bug in a new version would retract its capture.
        raise PluginError(f"{candidate.path}: {describe_plugin_error(error)}") from None
    if not isinstance(scan, Scan):
        raise PluginError(
            f"{candidate.path}: the reader {candidate.format!r} returned {type(scan).__name__}; expected Scan"
        )
    mask_paths = {name: candidate.companions[name][0] for name in ("mask", "stem") if name in candidate.companions}
    return replace(
        scan,
        counts=LazyArray(scan.counts),
        references={role: LazyArray(cube) for role, cube in scan.references.items()},
        masks={name: read_mask(path, scan.counts.shape[1:], scan.orientation) for name, path in mask_paths.items()},
    )
