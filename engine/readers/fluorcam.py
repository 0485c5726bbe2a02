"""Reader for PSI FluorCam: a directory of raw `.dumm` frames."""

import re
from collections.abc import Iterator

import numpy as np

from ..common.paths import location_exists, read_bytes
from .file_names import parse_name_attributes
from .frame_roles import describe_frames
from .listing import Listing
from .scan import CaptureCandidate, IncompleteCaptureError, PagedCube, Scan, WavelengthProvider, check_size

_HEADER_BYTES = 16
_DTYPES_BY_ITEM_SIZE = {1: "u1", 2: "<u2", 4: "<f4"}


def find_captures(directory: Listing) -> Iterator[CaptureCandidate]:
    """Yield one candidate for all `.dumm` files in `directory`, in the order of the numbers in their names."""
    names = sorted(
        directory.filter_by_extension(".dumm"), key=lambda name: [int(number) for number in re.findall("[0-9]+", name)]
    )
    if names:
        table_paths = (directory.find_file("frames.csv"), f"{directory.parent}/frames.csv")
        table_path = next((path for path in table_paths if path and location_exists(path)), None)
        files = tuple(map(directory.join, names))
        yield CaptureCandidate(
            "fluorcam",
            "fluorescence",
            directory.path,
            directory.path,
            files,
            {"frames": (table_path,)} if table_path else {},
        )


def open_capture(candidate: CaptureCandidate, get_wavelengths: WavelengthProvider) -> Scan:
    """Open the frames of `candidate` as a stack of shape (frame, y, x)."""
    counts = PagedCube.from_files(candidate.path, candidate.files, _read_frame)
    return Scan(
        counts,
        describe_frames(candidate, counts),
        parse_name_attributes(candidate.stem, "fluorcam"),
        is_band_major=True,
    )


def _read_frame(path: str) -> np.ndarray:
    """Read one frame (y, x). Its header is four int32: width, height, significant bits and bytes per pixel."""
    file_size = len(content := read_bytes(path))
    width, height, _, item_size = (
        np.frombuffer(content, "<i4", 4).tolist() if file_size >= _HEADER_BYTES else (0, 0, 0, 0)
    )
    if item_size not in _DTYPES_BY_ITEM_SIZE or file_size != _HEADER_BYTES + width * height * item_size:
        raise IncompleteCaptureError(
            f"{path} is truncated or not a FluorCam frame: {file_size:,} bytes for {width} × {height} pixels"
        )
    check_size(path, 1, height, width)
    return np.frombuffer(content, _DTYPES_BY_ITEM_SIZE[item_size], offset=_HEADER_BYTES).reshape(height, width)
