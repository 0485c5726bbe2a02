"""User-provided wavelengths for files that have none, from the source's options or the instrument's settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from ...schemas.capture import Attributes
from ...schemas.errors import InputError
from ...schemas.measuring import Instrument
from ...schemas.records import Source
from ...schemas.settings import Settings
from ..common.hashing import compute_json_digest
from ..common.paths import resolve_location
from ..readers.wavelengths import read_wavelengths
from .options import apply_labels, get_options


@dataclass(frozen=True)
class WavelengthLists:
    """Wavelength lists in nm. They are read on the driver, since workers may not have access to the files."""

    instruments: list[tuple[Instrument, str]]
    wavelengths_by_path: dict[str, tuple[float, ...]]

    @classmethod
    def from_settings(cls, settings: Settings, directory: Path) -> Self:
        """Read the lists of the instruments in `settings`. Relative paths are resolved against `directory`."""
        instrument_paths = [
            (instrument, resolve_location(directory, instrument.wavelengths))
            for instrument in settings.instruments
            if instrument.wavelengths
        ]
        return cls(instrument_paths, {path: read_wavelengths(path) for _, path in instrument_paths})

    def load_list(self, path: str | None) -> None:
        """Read and cache the list at `path`, unless `path` is None or already cached."""
        if path and path not in self.wavelengths_by_path:
            self.wavelengths_by_path[path] = read_wavelengths(path)

    def find_list_path(self, source: Source, attributes: Attributes) -> str | None:
        """Return the list path in the options of `source`, or else of the last instrument matching `attributes`."""
        matching_paths = (
            path
            for instrument, path in self.instruments[::-1]
            if instrument.matches_capture(attributes.instrument, attributes.clock)
        )
        return get_options(source).get("wavelengths") or next(matching_paths, None)

    def compute_digest(self, source: Source) -> str:
        """Return a digest of every list that may apply to `source`, for a file whose attributes could not be read."""
        scopes = [
            (instrument.name, str(instrument.since), str(instrument.until), self.wavelengths_by_path[path])
            for instrument, path in self.instruments
        ]
        return compute_json_digest(scopes, self.wavelengths_by_path.get(get_options(source).get("wavelengths", "")))

    def select_list(self, source: Source, attributes: Attributes) -> tuple[tuple[float, ...] | None, str]:
        """Return the wavelengths in nm for `source` and its `attributes`, or None, and their digest."""
        self.load_list(path := self.find_list_path(source, attributes))
        wavelengths = self.wavelengths_by_path.get(path or "")
        return wavelengths, _compute_cached_digest(wavelengths)

    def has_same_list(self, file_attributes_by_id: Mapping[str, Attributes], source: Source) -> bool:
        """Return whether `source` would get the list that it was read with. `file_attributes_by_id` has its capture."""
        if source.wavelengths_digest is None or not (attributes := file_attributes_by_id.get(source.capture_id or "")):
            return True
        try:
            return self.select_list(source, apply_labels(attributes, source))[1] == source.wavelengths_digest
        except InputError:  # The list was passed to an earlier command, and has since been deleted.
            return True


_compute_cached_digest = lru_cache(64)(compute_json_digest)
