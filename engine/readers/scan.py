"""The types that camera readers exchange with ingest.

A reader has two functions. `find_captures(directory)` yields a `CaptureCandidate` for each capture in a `Listing`, and
`open_capture(candidate, get_wavelengths)` returns its `Scan`. A built-in reader's captures can be processed in place if
it also has `open_counts(files, modality)`, which returns the counts of a candidate whose `files` are its `path` and at
most one data file.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from ...schemas.capture import Attributes, Description, Locator
from ...schemas.errors import InputError
from ..common.paths import FileState, split_location
from ..imaging.cube import Cube

MAX_SIDE = 1_000_000
MAX_BANDS = 20_000
MAX_PIXELS = 1 << 27  # The maximum number of values per band and per line.

# Returns the configured wavelengths in nm, or None. They may depend on the capture's instrument and date.
WavelengthProvider = Callable[[Attributes], tuple[float, ...] | None]


class NotACaptureError(InputError):
    """The file is readable but is not a capture, such as a preview. Ingest skips it."""


class IncompleteCaptureError(InputError):
    """The files are missing or truncated, possibly because they are still being copied. Ingest retries them."""


class UnwrittenCaptureError(IncompleteCaptureError):
    """An index of a Zarr array has no data yet. A preallocated array can remain unwritten for a whole season."""


@dataclass(slots=True)  # Not frozen, because that slows the nightly discovery of every file.
class CaptureCandidate:
    """A capture or a shared reference, as discovered from a directory listing without reading pixels.

    Attributes:
        format: The name of the reader that opens it.
        modality: `hyperspectral`, `fluorescence` or `rgb`; for a shared reference, `white` or `dark`.
        path: The path or URL that identifies it in the ledger and in messages, usually that of its main file.
        name: A path without extension, whose last component is `stem`. Name patterns are matched against it, and
            candidates with the same `name` are variants of one scan.
        files: The paths of its header and data files. A change to any of them makes ingest read it again.
        companions: The paths of auxiliary files by role, such as `white`, `dark`, `frames` or `mask`.
        error: The reason why it cannot be opened, if discovery found one. `open_scan` raises it.
        labels: Attributes from a table or coordinates, such as `subject`, `clock` and `experiment`.
        variant_rank: Its priority among the variants of one scan. The lowest is archived.
        shared_white_files: The files of a shared white reference in its directory, if there is one.
        protocol: The fluorescence protocol that the user selected.
        locator: Its position in a user's Zarr store, if its pixels are read in place instead of archived.
        details: Reader-specific data for `open_capture`. The keys `about` and `coordinates` are reserved: they are
            stored in the fingerprint.
        file_states: The size and modification time by path, for the files whose listing provided them.
        is_in_place: Set by ingest if the user's options leave its counts in its files.
    """

    format: str
    modality: str
    path: str
    name: str
    files: tuple[str, ...]
    companions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    error: InputError | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    variant_rank: int = 0
    shared_white_files: tuple[str, ...] = ()
    protocol: str | None = None
    locator: Locator | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    file_states: Mapping[str, FileState] = field(default_factory=dict)
    is_in_place: bool = False

    @property
    def stem(self) -> str:
        """The last component of `name`."""
        return split_location(self.name)[1]

    def list_files(self) -> list[str]:
        """Return the paths of `files` and of all `companions`."""
        return [*self.files, *(path for paths in self.companions.values() for path in paths)]


@dataclass(frozen=True)
class Scan:
    """An opened capture, whose pixels are read only when they are sliced.

    Attributes:
        counts: The stored values (band or frame, y, x). A NumPy array, or any object with `shape` and `dtype` that
            returns one for `[band_slice, line_slice]`.
        description: The modality, the wavelengths or frame roles, and the encoding of `counts`.
        attributes: The subject, instrument, time and view.
        is_band_major: Whether whole bands are cheaper to read than whole lines.
        references: The capture's dedicated `white` and `dark` cubes (band, y, x), with any number of lines.
        masks: The user's masks (y, x), under `mask` for the plant and `stem` for its stem.
        chunk_keys: For a user's Zarr array, the keys of the chunks that store `counts`.
        orientation: The EXIF orientation that was applied to the file's pixels to give `counts`.
    """

    counts: Cube
    description: Description
    attributes: Attributes
    is_band_major: bool = False
    references: Mapping[str, Cube] = field(default_factory=dict)
    masks: Mapping[str, np.ndarray] = field(default_factory=dict)
    chunk_keys: tuple[str, ...] = ()
    orientation: int = 1


@dataclass(frozen=True)
class PagedCube:
    """A lazy cube of `shape` (band, y, x) whose bands are separate images. `read_page(index)` returns one."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read_page: Callable[[int], np.ndarray]

    @classmethod
    def from_files(cls, capture_path: str, files: Sequence[str], read_file: Callable[[str], np.ndarray]) -> Self:
        """Create a cube with one band per file.

        Args:
            capture_path: The capture's path, for error messages.
            files: The image paths, in band order.
            read_file: Returns the pixels (y, x) for a path. All images must have the same shape and dtype.
        """
        first_page = read_file(files[0])
        check_size(capture_path, len(files), *first_page.shape)

        def read_page(page_index: int) -> np.ndarray:
            pixels = read_file(files[page_index])
            if (pixels.shape, pixels.dtype) != (first_page.shape, first_page.dtype):
                raise InputError(f"{files[page_index]} differs in size or bit depth from {split_location(files[0])[1]}")
            return pixels

        return cls((len(files), *first_page.shape), first_page.dtype.newbyteorder("="), read_page)

    def __getitem__(self, key: tuple[slice, slice]) -> np.ndarray:
        bands, lines = range(self.shape[0])[key[0]], range(self.shape[1])[key[1]]
        block = np.empty((len(bands), len(lines), self.shape[2]), self.dtype)
        for page, band in zip(block, bands, strict=True):
            page[:] = self.read_page(band)[key[1]]
        return block


def check_size(path: str, band_count: int, line_count: int, sample_count: int) -> None:
    """Raise `InputError`, naming `path`, if the image is empty or exceeds the size limits."""
    if min(band_count, line_count, sample_count) < 1:
        raise InputError(
            f"{path}: an image cannot have {line_count} lines, {sample_count} samples and {band_count} bands"
        )
    if (
        max(line_count, sample_count) > MAX_SIDE
        or band_count > MAX_BANDS
        or max(line_count, band_count) * sample_count > MAX_PIXELS
    ):
        raise InputError(
            f"{path}: {line_count} × {sample_count} × {band_count} exceeds the limits of "
            f"{MAX_SIDE:,} pixels per side, "
            f"{MAX_PIXELS:,} values per band or line, and {MAX_BANDS:,} bands"
        )


def require_wavelengths(path: str, band_count: int, wavelengths: tuple[float, ...] | None) -> tuple[float, ...]:
    """Return the user's `wavelengths` in nm for the file at `path`, after checking them against `band_count`."""
    if wavelengths is None:
        raise InputError(f"{path} specifies no wavelengths: name a file that lists them with --wavelengths")
    if len(wavelengths) != band_count:
        raise InputError(f"{path} has {band_count} bands, but the wavelength file lists {len(wavelengths)}")
    return wavelengths
