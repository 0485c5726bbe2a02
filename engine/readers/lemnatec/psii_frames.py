"""Reader for LemnaTec PSII images: `<stem>_dark.png`, `<stem>_min.png` and `<stem>_max.png`."""

import re
from collections.abc import Iterator

from ....schemas.capture import Description
from ..file_names import parse_name_attributes
from ..images import read_gray_image
from ..listing import Listing
from ..scan import CaptureCandidate, IncompleteCaptureError, PagedCube, Scan, WavelengthProvider

_MAX_FRAME_PATTERN = re.compile(r"((.*)[_-]f?)max\.png", re.IGNORECASE)


def find_captures(directory: Listing) -> Iterator[CaptureCandidate]:
    """Yield a candidate for each `max` image in `directory` that has a matching `min` or `dark` image."""
    for match in filter(None, map(_MAX_FRAME_PATTERN.fullmatch, directory.filter_by_extension(".png"))):
        path = directory.join(match[0])
        dark_path, min_path = (directory.find_file(f"{match[1]}{role}.png") for role in ("dark", "min"))
        if dark_path or min_path:
            error = None if min_path else IncompleteCaptureError(f"{path}: its Fo frame {match[1]}min.png is missing")
            files = tuple(filter(None, (dark_path, min_path, path)))
            yield CaptureCandidate("psii", "fluorescence", path, directory.join(match[2]), files, error=error)


def open_capture(candidate: CaptureCandidate, get_wavelengths: WavelengthProvider) -> Scan:
    """Open the images of `candidate` as a stack of the dark frame (if present), Fo and Fm."""
    description = Description(modality="fluorescence", roles=("dark", "fo", "fm")[-len(candidate.files) :])
    counts = PagedCube.from_files(candidate.path, candidate.files, read_gray_image)
    return Scan(counts, description, parse_name_attributes(candidate.stem, "lemnatec-psii"), is_band_major=True)
