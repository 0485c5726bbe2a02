"""Distinguish the color images that are captures from previews, masks and other auxiliary images."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property

from ...schemas.enums import Modality, SourceOutcome
from ...schemas.records import Source
from ..common.paths import location_exists, split_location
from .color_image import IMAGE_EXTENSIONS
from .file_names import parse_name_attributes
from .listing import Listing
from .scan import CaptureCandidate

_MASK_PATTERN = re.compile(r"(?i)(^|[_ .-])((mask|preview|thumb|thumbnail)s?\.\w+|(stem|gt|labels?)\.png)$")
_MASK_DIRECTORY_PATTERN = re.compile(r"(?i)(^|[_ .-])(masks?|previews?|thumb(nail)?s?)$")
_CAPTURE_ID_PATTERN = re.compile("[0-9a-f]{16}")
_WORD_PATTERN = re.compile(r"[^\W_]+")
_MAX_WORD_COUNT = 40


class PreviewFilter:
    """Removes previews and masks from the candidates of a directory.

    Args:
        sources: The project's camera files. A preview remains one after its cube has been archived and deleted.
        mask_directories: The directories from which captures take their masks.
        source_directories: The locations that are searched. One that is also a mask directory holds both.
        label_paths: The label images of trays.
    """

    def __init__(
        self,
        sources: Collection[Source] = (),
        mask_directories: Collection[str] = (),
        source_directories: Collection[str] = (),
        label_paths: Collection[str] = (),
    ) -> None:
        self._sources, self._mask_directories, self._label_paths = sources, mask_directories, label_paths
        self._source_directories = source_directories
        self._sources_by_directory: dict[str, list[Source]] | None = None

    def filter_candidates(self, directory: Listing, candidates: list[CaptureCandidate]) -> list[CaptureCandidate]:
        """Return `candidates`, the results of all readers for `directory`, without previews and masks.

        A TIFF file may be a stack, so it is only marked, and is skipped if it turns out to be a color image.
        """
        if not any(candidate.format in ("rgb", "tiff") for candidate in candidates):
            return candidates
        others = [candidate for candidate in candidates if candidate.format != "rgb"]
        claimed_files = {file for candidate in others for file in candidate.list_files()}
        scans = _ScanNames(directory, [*others, *self._list_archived_sources(directory.path)])
        filtered_candidates = []
        for candidate in candidates:
            if candidate.format == "tiff" and self._is_auxiliary(directory, candidate, scans):
                filtered_candidates.append(replace(candidate, details={"is_preview": True}))
            elif candidate.format != "rgb" or not (
                candidate.path in claimed_files or self._is_auxiliary(directory, candidate, scans)
            ):
                filtered_candidates.append(candidate)
        return filtered_candidates

    def _list_archived_sources(self, directory: str) -> list[Source]:
        if self._sources_by_directory is None:
            self._sources_by_directory = defaultdict(list)
            for source in self._sources:
                if source.format not in ("rgb", "tile") and source.outcome != SourceOutcome.IGNORED:
                    self._sources_by_directory[split_location(source.path)[0]].append(source)
        return self._sources_by_directory.get(directory, [])

    def _is_auxiliary(self, directory: Listing, candidate: CaptureCandidate, scans: _ScanNames) -> bool:
        if candidate.path in self._label_paths or _MASK_PATTERN.search(split_location(candidate.path)[1]):
            return True
        # Exported images and maps are named after their capture.
        if _CAPTURE_ID_PATTERN.match(candidate.stem) and candidate.stem[:16] in self._capture_ids:
            return True
        if _MASK_DIRECTORY_PATTERN.search(directory.name):
            return True
        if directory.path in self._mask_directories and not self._is_capture_among_masks(directory, candidate):
            return True
        return scans.is_preview(candidate)

    def _is_capture_among_masks(self, directory: Listing, candidate: CaptureCandidate) -> bool:
        if directory.path not in self._source_directories and directory.path not in self._image_directories:
            return False
        return not (candidate.path.lower().endswith(".png") and directory.find_file(candidate.stem, (".jpg", ".jpeg")))

    @cached_property
    def _image_directories(self) -> set[str]:
        """The directories of the color images that are already captures, or that are searched individually."""
        paths = [source.path for source in self._sources if source.format == "rgb" and source.capture_id]
        paths += (path for path in self._source_directories if path.lower().endswith(IMAGE_EXTENSIONS))
        return {split_location(path)[0] for path in paths}

    @cached_property
    def _capture_ids(self) -> set[str | None]:
        return {source.capture_id for source in self._sources}


class _ScanNames:
    """The names of the scans in a directory that are not color images, or that may not be."""

    def __init__(self, directory: Listing, scans: Iterable[CaptureCandidate | Source]) -> None:
        scans = [scan for scan in scans if scan.modality != Modality.RGB]
        self._directory = directory
        self._tiff_stems = [split_location(scan.name)[1] for scan in scans if scan.format == "tiff"]
        self._cube_stems = [split_location(scan.name)[1] for scan in scans if scan.format != "tiff"]
        self._cube_stems += [name[:-5] for name in directory.subdirectory_names if name.lower().endswith(".zarr")]

    @cached_property
    def _cube_clocks(self) -> set[str | None]:
        return {parse_name_attributes(stem, "").clock for stem in self._cube_stems}

    @cached_property
    def _cube_words(self) -> set[tuple[str, ...]]:
        # A Specim scan keeps its cubes in `capture`, and its previews beside that directory or in `results`.
        directory, stems = self._directory, list(self._cube_stems)
        if directory.has_entry("capture"):
            stems.append(directory.name)
        elif directory.name == "results" and location_exists(f"{directory.parent}/capture"):
            stems.append(split_location(directory.parent)[1])
        return set(map(_split_words, stems))

    @cached_property
    def _tiff_words(self) -> set[tuple[str, ...]]:
        return set(map(_split_words, self._tiff_stems))

    def is_preview(self, image: CaptureCandidate) -> bool:
        """Return whether `image` is named after a scan, or lies beside a cube without a time of its own."""
        if self._cube_stems:
            clock = parse_name_attributes(image.stem, "").clock
            if clock is None or clock in self._cube_clocks:
                return True
        tiff_words = set() if image.format == "tiff" else self._tiff_words
        if not (self._cube_words or tiff_words):
            return False
        words = _split_words(image.stem)
        phrases = {words[start:stop] for stop in range(len(words) + 1) for start in range(stop)}
        return not (phrases.isdisjoint(self._cube_words) and phrases.isdisjoint(tiff_words))


def _split_words(stem: str) -> tuple[str, ...]:
    return tuple(_WORD_PATTERN.findall(stem.lower())[:_MAX_WORD_COUNT])
