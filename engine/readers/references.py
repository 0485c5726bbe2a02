"""Identification of white and dark references by file name, and their validation against a scan."""

import re
from collections.abc import Iterable, Iterator

from ...schemas.errors import InputError
from .file_names import strip_timestamp
from .listing import Listing
from .scan import CaptureCandidate, NotACaptureError

_DEDICATED_PATTERN = re.compile(r"(?P<role>white|dark)ref_(?P<scan>.+)")
_PSI_DEDICATED_PATTERN = re.compile(r"(?P<scan>.+)[_-](?P<role>white|dark)calibration")
# Excludes white_01 and dark_3, which may be plant ids.
_SHARED_PATTERN = re.compile(r"(?i)(white|dark)(?:[ _-]?(?:ref(?:erence)?|calibration)(?P<tail>[ _-].*|\d+)?)?")
# A file that is named just `black` may show a plant, or a black tile.
_BLACK_PATTERN = re.compile(r"(?i)(?<![a-z])black(?=[ _-]?(?:ref|calibration))")


def parse_reference_role(name: str) -> str | None:
    """Return `white` or `dark` if `name` is a reference name without a suffix, else None."""
    return (
        match[1].lower()
        if (match := _SHARED_PATTERN.fullmatch(_BLACK_PATTERN.sub("dark", name))) and not match["tail"]
        else None
    )


def parse_reference_suffix(name: str) -> str:
    """Return the suffix of a shared reference's `name`, such as `P1` for `white_ref_P1`; empty if it has none."""
    return (
        (match["tail"] or "").lstrip(" _-")
        if (match := _SHARED_PATTERN.fullmatch(_BLACK_PATTERN.sub("dark", name)))
        else ""
    )


def group_references(
    format: str, modality: str, directory: Listing, file_groups: Iterable[tuple[str, tuple[str, ...]]]
) -> Iterator[CaptureCandidate]:
    """Separate the scans of a directory from their references.

    Args:
        format: The reader's name.
        modality: The modality of the scans.
        directory: The directory that contains the files.
        file_groups: The stem and the file paths of each scan or reference.

    Yields:
        The shared and the orphaned references, then the scans with their dedicated references as companions.
    """
    dedicated_references: dict[str, dict[str, tuple[str, ...]]] = {}
    scans, references = [], []
    for stem, files in file_groups:
        normalized_stem = _BLACK_PATTERN.sub("dark", stem.lower()) if "black" in stem.lower() else stem.lower()
        if "white" not in normalized_stem and "dark" not in normalized_stem:
            scans.append((stem, files))
        elif normalized_stem.startswith("whitedarkref_"):  # The dark reference for a Specim IQ's white reference.
            continue
        elif match := _DEDICATED_PATTERN.fullmatch(normalized_stem) or _PSI_DEDICATED_PATTERN.fullmatch(
            normalized_stem
        ):
            dedicated_references.setdefault(match["scan"], {})[match["role"]] = files
            references.append((stem, files, match["role"], match["scan"]))
        elif match := _SHARED_PATTERN.fullmatch(strip_timestamp(normalized_stem)):
            references.append((stem, files, match[1], None))
        else:
            scans.append((stem, files))

    scan_keys = {stem: _get_scan_key(stem.lower(), dedicated_references) for stem, _ in scans}
    used_keys, shared_white_files = set(scan_keys.values()), ()
    for stem, files, role, scan_key in references:
        if scan_key in used_keys:
            continue
        # WHITEREF_<time> is shared, but WHITEREF_<plant>_<time> belongs to a missing scan.
        if scan_key is None or not strip_timestamp(scan_key):
            shared_white_files = files if role == "white" else shared_white_files
            yield CaptureCandidate(format, role, files[0], directory.join(stem), files)
        else:
            error = NotACaptureError(f"{files[0]} is the {role} reference of a scan that is not in its directory")
            yield CaptureCandidate(format, modality, files[0], directory.join(stem), files, error=error)
    for stem, files in scans:
        yield CaptureCandidate(
            format,
            modality,
            files[0],
            directory.join(stem),
            files,
            dedicated_references.get(scan_keys[stem], {}),
            shared_white_files=shared_white_files,
        )


def _get_scan_key(stem: str, dedicated_references: dict) -> str:
    """Return the key of a scan's dedicated references. PSI pairs `<base>_Data` with `<base>_WhiteCalibration`."""
    return stem[:-5] if stem not in dedicated_references and stem.endswith(("_data", "-data")) else stem


def check_reference_shape(
    path: str, role: str, reference_name: str, scan_shape: tuple[int, ...], reference_shape: tuple[int, ...]
) -> None:
    """Raise `InputError` unless a reference has the width and the band count of its scan.

    Args:
        path: The scan's path.
        role: `white` or `dark`.
        reference_name: The reference's file or array name.
        scan_shape: The scan's shape (band, y, x).
        reference_shape: The reference's shape (band, y, x).
    """
    for dimension, axis in (("samples wide", 2), ("bands deep", 0)):
        if reference_shape[axis] != scan_shape[axis]:
            raise InputError(
                f"{path}: its {role} reference {reference_name} is {reference_shape[axis]} {dimension}, "
                f"but the scan is {scan_shape[axis]}; they must have the same width and bands"
            )


def check_wavelengths(
    path: str,
    role: str,
    reference_name: str,
    scan_wavelengths: tuple[float, ...],
    reference_wavelengths: tuple[float, ...],
) -> None:
    """Raise `InputError` if a band differs by more than 1 nm between the scan at `path` and its reference.

    Args:
        path: The scan's path.
        role: `white` or `dark`.
        reference_name: The reference's file or array name.
        scan_wavelengths: The scan's wavelengths in nm. Nothing is checked if they are empty.
        reference_wavelengths: The reference's wavelengths in nm. Nothing is checked if they are empty.
    """
    if not (scan_wavelengths and reference_wavelengths):
        return
    for band, (expected, actual) in enumerate(zip(scan_wavelengths, reference_wavelengths, strict=True)):
        if abs(expected - actual) > 1:
            raise InputError(
                f"{path}: band {band} is {actual:g} nm in its {role} reference {reference_name} "
                f"and {expected:g} nm in the scan; the tolerance is 1 nm"
            )
