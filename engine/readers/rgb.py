"""Reader for color images: PNG and JPEG files and, on behalf of the TIFF reader, TIFF files."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ...schemas.enums import Modality
from ..common.paths import split_location
from .color_image import IMAGE_EXTENSIONS, ColorImage, create_scan
from .color_image import open_counts as open_counts
from .file_names import parse_name_attributes
from .lemnatec.band_images import find_info_companion, parse_camera_label, read_directory_attributes
from .listing import Listing
from .scan import CaptureCandidate, NotACaptureError, Scan, WavelengthProvider

_VIS_PATTERN = re.compile(r"(?i)(VIS|RGB)[_-]?(SV|TV)(?![a-z])")
_NUMBERED_IMAGE_PATTERN = re.compile(r"\d{1,5}_0_0")
# The other cameras of a LemnaTec system, whose images may be stored in false color.
_OTHER_CAMERA_PATTERN = re.compile(r"(?i)(N?IR|FLUO?|PSII)[_-](SV|TV)(?![a-z])")


def find_captures(directory: Listing) -> Iterator[CaptureCandidate]:
    """Yield a candidate for each PNG and JPEG file. `CaptureFinder` removes the previews and masks among them."""
    for name in directory.filter_by_extension(*IMAGE_EXTENSIONS):
        path, stem = directory.join(name), name.rpartition(".")[0]
        if not (_NUMBERED_IMAGE_PATTERN.fullmatch(stem) or _OTHER_CAMERA_PATTERN.match(stem)):
            yield CaptureCandidate("rgb", Modality.RGB.value, path, directory.join(stem), (path,))
        elif stem == "0_0_0" and _VIS_PATTERN.match(directory.name):
            companions = find_info_companion(directory)
            yield CaptureCandidate("rgb", Modality.RGB.value, path, directory.parent, (path,), companions)


def open_capture(candidate: CaptureCandidate, get_wavelengths: WavelengthProvider) -> Scan:
    """Open the color image of `candidate`. Its plant and time come from its name, or its time from EXIF."""
    if candidate.details.get("is_preview"):
        raise NotACaptureError(f"{candidate.path} is a preview or a mask, not a capture")
    directory, name = split_location(candidate.path)
    image = ColorImage(candidate.path)
    if candidate.name == split_location(directory)[0]:
        return create_scan(image, read_directory_attributes(candidate, split_location(directory)[1], "lemnatec-vis"))
    attributes = parse_name_attributes(candidate.stem, "rgb-camera", image.time)
    if _VIS_PATTERN.match(name):
        view, zoom = parse_camera_label(candidate.stem)
        attributes = replace(attributes, instrument="lemnatec-vis", view=view, zoom=zoom)
    return create_scan(image, attributes)
