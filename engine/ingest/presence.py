"""Determine whether a previously ingested file still exists. In an unreachable location, that is unknown."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from ..common.paths import is_within, location_exists, split_location
from ..readers.listing import Listing


class Presence(Enum):
    """Whether a file exists."""

    PRESENT = auto()
    MISSING = auto()
    UNKNOWN = auto()


def strip_index(path: str) -> str:
    """Return a capture's `path` without the index that selects it in a Zarr array."""
    return re.sub(r"#[0-9,]+$", "", path)


def iter_ancestors(path: str) -> Iterator[str]:
    """Yield the file or array that a capture's `path` names, and then each directory above it."""
    location = strip_index(path)
    while location and not location.endswith(":/"):
        yield location
        location = split_location(location)[0]


@dataclass
class FileProbe:
    """Determines file presence from the result of one search for captures, and lists directories on demand."""

    present_paths: Collection[str] = ()  # The paths that the search found.
    roots: Collection[str] = ()  # The configured sources, and the paths on the command line.
    searched_roots: Collection[str] = ()
    unreachable_locations: Collection[str] = ()  # Roots, directories and Zarr stores that could not be searched.
    is_complete: bool = False  # Whether `present_paths` covers all configured sources.
    _listings: dict[str, Listing | Exception] = field(default_factory=dict)

    def is_unreachable(self, path: str) -> bool:
        """Return whether `path` is in a location whose search failed."""
        return bool(self.unreachable_locations) and any(
            location in self.unreachable_locations for location in iter_ancestors(path)
        )

    def is_searched(self, path: str) -> bool:
        """Return whether `path` is in a root that was searched."""
        return any(is_within(path, root) for root in self.searched_roots)

    def is_abandoned(self, path: str) -> bool:
        """Return whether `path` is missing or outside all sources, so that an identical copy can replace it."""
        if path in self.present_paths or self.is_unreachable(path):
            return False
        return self.is_complete or not location_exists(strip_index(path))

    def get_presence(self, path: str, destination: str = "") -> Presence:
        """Determine whether a capture's file exists.

        Args:
            path: The capture's source.
            destination: The path that it may have been renamed to.

        Returns:
            `MISSING` only if a directory listing confirms it. `UNKNOWN` for a possibly unmounted share: an empty or
            absent root or, outside all roots, an empty directory or an absent one not adjacent to `destination`.
        """
        if self.is_unreachable(path):
            return Presence.UNKNOWN
        if path in self.present_paths:
            return Presence.PRESENT
        roots = [root for root in self.roots if is_within(path, root)]
        if not all(map(self._has_entries, roots)):
            return Presence.UNKNOWN
        for depth, location in enumerate(iter_ancestors(path)):
            directory, name = split_location(location)
            if isinstance(listing := self._list_directory(directory), FileNotFoundError):
                continue
            if isinstance(listing, Exception):
                break
            if listing.has_entry(name):
                if depth:  # The ancestor is a link to an unmounted share.
                    break
                is_emptied = self.is_searched(path) and name in listing.subdirectory_names
                return Presence.MISSING if is_emptied else Presence.PRESENT
            if roots or (self._has_entries(directory) and (not depth or is_within(destination, directory))):
                return Presence.MISSING
            break
        return Presence.UNKNOWN

    def _has_entries(self, location: str) -> bool:
        listing = self._list_directory(location)
        return isinstance(listing, Listing) and bool(listing.file_names or listing.subdirectory_names)

    def _list_directory(self, directory: str) -> Listing | Exception:
        if directory not in self._listings:
            try:
                self._listings[directory] = Listing(directory)
            except Exception as error:  # Exception types vary by remote file system.
                self._listings[directory] = error
        return self._listings[directory]
