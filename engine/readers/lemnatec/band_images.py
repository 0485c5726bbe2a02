"""Reader for LemnaTec exports: a snapshot directory with `info.txt` and a subdirectory of numbered band PNGs."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from ....schemas.capture import Attributes, Description
from ....schemas.errors import InputError
from ...common.paths import location_exists, read_bytes, split_location
from ..images import read_gray_image
from ..listing import Listing
from ..scan import CaptureCandidate, IncompleteCaptureError, PagedCube, Scan, WavelengthProvider, require_wavelengths

_BAND_FILE_PATTERN = re.compile(r"(\d{1,5})_0_0\.png", re.IGNORECASE)
_FIRST_BAND_NUMBER = 2  # File 0 is a color preview, and file 1 an image of text.
_MAX_INFO_BYTES = 1 << 20


def find_captures(directory: Listing) -> Iterator[CaptureCandidate]:
    """Yield one candidate if `directory` contains numbered band PNGs."""
    band_paths = {
        int(match[1]): directory.join(name)
        for name in directory.filter_by_extension(".png")
        if (match := _BAND_FILE_PATTERN.fullmatch(name))
    }
    if max(band_paths, default=0) <= _FIRST_BAND_NUMBER:
        return
    band_numbers = range(_FIRST_BAND_NUMBER, max(band_paths) + 1)
    missing_numbers = [number for number in band_numbers if number not in band_paths]
    error = (
        IncompleteCaptureError(f"{directory.path}: the band {missing_numbers[0]}_0_0.png is missing")
        if missing_numbers
        else None
    )
    companions = find_info_companion(directory)
    files = tuple(band_paths[number] for number in band_numbers if number in band_paths)
    yield CaptureCandidate("lemnatec", "hyperspectral", directory.path, directory.parent, files, companions, error)


def open_capture(candidate: CaptureCandidate, get_wavelengths: WavelengthProvider) -> Scan:
    """Open the band images of `candidate`. They have no wavelengths, so `get_wavelengths` must supply them."""
    attributes = read_directory_attributes(candidate, split_location(candidate.path)[1], "lemnatec")
    if (user_wavelengths := get_wavelengths(attributes)) and len(user_wavelengths) > len(candidate.files):
        raise IncompleteCaptureError(
            f"{candidate.path} has {len(candidate.files)} bands, but the wavelength file lists {len(user_wavelengths)}"
        )
    wavelengths = require_wavelengths(candidate.path, len(candidate.files), user_wavelengths)
    description = Description(modality="hyperspectral", wavelengths=wavelengths)
    return Scan(
        PagedCube.from_files(candidate.path, candidate.files, read_gray_image),
        description,
        attributes,
        is_band_major=True,
    )


def parse_camera_label(label: str) -> tuple[str, str | None]:
    """Return the view and the zoom in a `label` such as `Hyp_SV_90` or `VIS_SV_90_z2500_h2_g0_e82_4855`."""
    view, zoom = re.search(r"(?i)(?<![^_])(SV_\d+|TV(_\d{1,3}(?![^_]))?)", label), re.search(r"_z(\d+)", label)
    return view[0] if view else label.removeprefix("Hyp_"), zoom and zoom[1]


def find_info_companion(directory: Listing) -> dict[str, tuple[str, ...]]:
    """Return the companions of a camera's `directory`: the `info.txt` of its snapshot, if there is one."""
    return {"info": (path,)} if location_exists(path := f"{directory.parent}/info.txt") else {}


def read_directory_attributes(candidate: CaptureCandidate, camera_label: str, instrument: str) -> Attributes:
    """Return the attributes of `candidate` from its `info.txt`, and its view and zoom from `camera_label`."""
    view, zoom = parse_camera_label(camera_label)
    attributes = Attributes(candidate.stem, instrument, view=view, zoom=zoom)
    if "info" not in candidate.companions:
        # The directory name has a time too, but on a 12-hour clock with no AM or PM.
        return attributes
    (path,) = candidate.companions["info"]
    lines = (
        line.partition(":")
        for line in read_bytes(path, stop=_MAX_INFO_BYTES).decode("utf-8-sig", "replace").splitlines()
    )
    info = {key.strip().lower(): value.strip() for key, _, value in lines}
    clock = None
    if timestamp := info.get("timestamp"):
        # The date is month-first, unless the date in the directory name matches it as day-first.
        date_format = "%d/%m" if f"{timestamp[6:10]}-{timestamp[3:5]}-{timestamp[:2]}" in candidate.stem else "%m/%d"
        try:
            clock = datetime.strptime(timestamp, f"{date_format}/%Y %H:%M:%S").isoformat()
        except ValueError:
            raise InputError(f"{path}: the Timestamp {timestamp!r} is not MM/DD/YYYY hh:mm:ss") from None
    subject = info.get("idtag") or attributes.subject
    return replace(attributes, subject=subject, experiment=info.get("measurement") or None, clock=clock)
