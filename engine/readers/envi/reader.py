"""Reader for ENVI scans: a text header, a binary file, and optional white and dark references."""

import re
from contextlib import suppress
from datetime import datetime

from ....schemas.capture import REFERENCE_MODALITIES, Attributes, Description
from ....schemas.errors import InputError
from ...common.paths import read_bytes, split_location
from ..file_names import parse_name_attributes
from ..references import check_reference_shape, check_wavelengths
from ..scan import CaptureCandidate, IncompleteCaptureError, Scan, WavelengthProvider, require_wavelengths
from ..value_kind import collect_packings, infer_value_kind
from . import fields
from .cube import EnviCube
from .header import MAX_HEADER_BYTES, Header
from .layouts import BINARY_EXTENSIONS, RANK_RADIANCE, RANK_REFLECTANCE, find_captures

__all__ = ["find_captures", "open_capture", "open_counts"]


def open_capture(candidate: CaptureCandidate, get_wavelengths: WavelengthProvider) -> Scan:
    """Validate the header of `candidate` and open its cube and references without loading them.

    Args:
        candidate: A result of `find_captures`.
        get_wavelengths: Supplies wavelengths in nm if the header has none.

    Returns:
        The scan, with counts of shape (band, y, x).
    """
    header, counts = _open_pair(candidate.files)
    wavelengths, flags = fields.parse_wavelengths(header)
    attributes = read_attributes(candidate, header)
    cube = fields.describe_encoding(header, counts)
    if candidate.modality in REFERENCE_MODALITIES:
        description = Description(
            modality=candidate.modality,
            wavelengths=wavelengths,
            packing=collect_packings({candidate.modality: cube}),
            **_get_camera_settings({candidate.modality: header}),
        )
        return Scan(counts, description, attributes)

    wavelengths = wavelengths or require_wavelengths(header.path, counts.shape[0], get_wavelengths(attributes))
    white_files = candidate.companions.get("white") or candidate.shared_white_files
    # If the scan and its shared white reference are both radiance, the reference is treated as dedicated.
    is_white_radiance = candidate.variant_rank == RANK_RADIANCE and any(
        "radiance" in split_location(path)[1].lower() for path in white_files
    )
    value_kind = infer_value_kind(
        cube,
        {RANK_REFLECTANCE: "reflectance", RANK_RADIANCE: "radiance"}.get(candidate.variant_rank, candidate.stem),
        header.get_text("description"),
        lambda: fields.describe_encoding(*_open_pair(white_files)) if white_files else None,
        "white" in candidate.companions or is_white_radiance,
    )
    headers, references = {"scan": header}, {}
    for role in REFERENCE_MODALITIES:
        if role in candidate.companions and not value_kind.scale:
            headers[role], reference_counts = _open_pair(candidate.companions[role])
            name = split_location(headers[role].path)[1]
            check_reference_shape(header.path, role, name, counts.shape, reference_counts.shape)
            check_wavelengths(header.path, role, name, wavelengths, fields.parse_wavelengths(headers[role])[0])
            references[role] = fields.describe_encoding(headers[role], reference_counts)
    bad_bands = fields.find_bad_bands(header) | {band for band, wavelength in enumerate(wavelengths) if wavelength <= 0}
    description = Description(
        modality="hyperspectral",
        wavelengths=wavelengths,
        bad_bands=tuple(sorted(bad_bands)),
        ignore=cube.ignore,
        ceiling=None if value_kind.scale else cube.ceiling,
        flags=(*flags, *value_kind.flags),
        **value_kind.get_description_fields(references),
        **_get_camera_settings(headers),
    )
    return Scan(counts, description, attributes, references={role: cube.counts for role, cube in references.items()})


def open_counts(files: tuple[str, ...], modality: str) -> EnviCube:
    """Return the counts (band, y, x) of a header and its binary file, without loading them."""
    return _open_pair(files)[1]


def read_attributes(candidate: CaptureCandidate, header: Header) -> Attributes:
    """Return the subject, instrument and time of `candidate`, from its name and its `header`."""
    return parse_name_attributes(candidate.stem, fields.parse_instrument(header), *_read_start_time(candidate, header))


def _open_pair(files: tuple[str, ...]) -> tuple[Header, EnviCube]:
    if compressed_path := next((path for path in files if path.lower().endswith(".gz")), None):
        raise InputError(f"{compressed_path} is gzip-compressed: decompress it with gunzip")
    if not files[0].lower().endswith(".hdr"):
        raise IncompleteCaptureError(f"{files[0]} has no .hdr header beside it")
    header = Header.from_file(files[0])
    fields.check_is_image(header)
    fields.parse_wavelengths(header)  # Rejects non-image data first, whether or not the binary file exists.
    if len(files) < 2:
        expected_names = (
            f"{split_location(header.path)[1][:-4]} with no extension or one of {', '.join(BINARY_EXTENSIONS)}"
        )
        raise IncompleteCaptureError(f"{header.path}: its binary file is missing; expected {expected_names}")
    return header, EnviCube(header, files[1])


def _get_camera_settings(headers: dict[str, Header]) -> dict:
    return {
        "exposures": {role: times for role, header in headers.items() if (times := fields.parse_exposure(header))},
        "gains": {role: gain for role, header in headers.items() if (gain := header.get_text("gain"))},
    }


def _read_start_time(candidate: CaptureCandidate, header: Header) -> tuple[datetime | None, str]:
    if "settings" in candidate.companions:  # Headwall's settings.txt.
        text = read_bytes(candidate.companions["settings"][0], stop=MAX_HEADER_BYTES).decode("ascii", "replace")
        if match := re.search(r"Start time = (\S+ \S+)", text):
            with suppress(ValueError):
                return datetime.strptime(match[1], "%Y-%b-%d %H:%M:%S"), ""
    return fields.parse_acquisition_time(header)
