"""Reader for PhenoVation CropReporter: an INF header, and one DAT file of frames for each measurement."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np

from ...schemas.capture import Description
from ...schemas.errors import InputError
from ..common.paths import get_file_state, open_binary_file, read_bytes
from .file_names import parse_name_attributes
from .listing import Listing
from .scan import (
    CaptureCandidate,
    IncompleteCaptureError,
    NotACaptureError,
    PagedCube,
    Scan,
    WavelengthProvider,
    check_size,
)

_HEADER_CODE_PATTERN = re.compile(r"(?<![^_])HDR(?![^_.])")
# Measurement families differ in exposure, so a formula must use only one. The first family that is present is used.
_MEASUREMENT_FAMILIES = (("PMT",), ("PMD", "PML"), ("PSD", "PSL"), ("NPQ",))
_DARK_ROLES, _LIGHT_ROLES, _RECOVERY_ROLES = ("fo", "fm"), ("f_light", "fm_light"), ("f_dark", "fm_dark")
_FRAME_INDEX_KEYS = {
    "PSD": (("DkOjipFrameF0", "DkOjipFrameFm"), ("FvFmFrameF0", "FvFmFrameFm")),
    "PSL": (("LtOjipFrameFsp", "LtOjipFrameFmp"), ("FqFmFrameFsp", "FqFmFrameFmp")),
}
_MAX_HEADER_BYTES = 1 << 20
_TRAILER_BYTES = 8  # From version 7, each frame may end in four values that are not pixels.


def find_captures(directory: Listing) -> Iterator[CaptureCandidate]:
    """Yield one candidate for each INF header in `directory`, with its DAT files as companions by code."""
    for name in filter(_HEADER_CODE_PATTERN.search, directory.filter_by_extension(".inf")):
        codes = (code for family in _MEASUREMENT_FAMILIES for code in family)
        data_files = {
            code: (path,)
            for code in codes
            if (path := directory.find_file(_HEADER_CODE_PATTERN.sub(code, name[:-4], 1) + ".DAT"))
        }
        path, stem = directory.join(name), "_".join(word for word in name[:-4].split("_") if word != "HDR")
        files = (path, *(paths[0] for paths in data_files.values()))
        yield CaptureCandidate("cropreporter", "fluorescence", path, directory.join(stem), files, data_files)


@dataclass(frozen=True)
class _Header:
    path: str
    fields: dict[str, str]

    def parse_number(self, key: str) -> float:
        if not re.fullmatch(r"-?[0-9]{1,6}([.,][0-9]+)?", self.fields.get(key, "")):
            raise InputError(f"{self.path}: {key} is missing or not a number, got {self.fields.get(key, '')[:40]!r}")
        return float(self.fields[key].replace(",", "."))


def _read_header(path: str) -> _Header:
    text = read_bytes(path, stop=_MAX_HEADER_BYTES).decode("utf-8-sig", "replace")
    lines = (line.partition("=") for line in text.splitlines())
    return _Header(path, {key.strip(): value.strip() for key, _, value in lines if value.strip() != "n.a."})


def open_capture(candidate: CaptureCandidate, get_wavelengths: WavelengthProvider) -> Scan:
    """Open the frames of all DAT files as one stack. Only one measurement family gets fluorescence roles."""
    header = _read_header(candidate.path)
    selected_family = next((family for family in _MEASUREMENT_FAMILIES if family[0] in candidate.companions), None)
    if not selected_family:
        if any(
            re.match("FvFm|Dk|Tm|Npq", key) and key.endswith("MeasDone") and value == "1"
            for key, value in header.fields.items()
        ):
            raise IncompleteCaptureError(
                f"{candidate.path}: its dark-adapted frames (a PSD, PMD, PMT or NPQ .DAT file) are missing"
            )
        raise NotACaptureError(f"{candidate.path} records no dark-adapted fluorescence measurement")
    row_count, column_count = int(header.parse_number("ImageRows")), int(header.parse_number("ImageCols"))
    check_size(candidate.path, 1, row_count, column_count)
    frame_locations, roles = [], []
    for code in (code for family in _MEASUREMENT_FAMILIES for code in family if code in candidate.companions):
        (path,) = candidate.companions[code]
        file_size, frame_size = get_file_state(path).size, 2 * row_count * column_count
        if file_size % frame_size and not file_size % (frame_size + _TRAILER_BYTES):
            frame_size += _TRAILER_BYTES
        frame_count, remainder_bytes = divmod(file_size, frame_size)
        file_roles = _get_frame_roles(code, header, frame_count)
        if remainder_bytes or len(file_roles) != frame_count:
            raise IncompleteCaptureError(
                f"{path} is truncated or still being copied: "
                f"expected {len(file_roles)} frames of {column_count} × {row_count}"
            )
        frame_locations += [(path, frame_size * frame_index) for frame_index in range(frame_count)]
        roles += [role if code in selected_family or role in ("dark", "flash_dark") else "" for role in file_roles]

    def read_frame(frame_index: int) -> np.ndarray:
        path, offset = frame_locations[frame_index]
        with open_binary_file(path) as file:
            file.seek(offset)
            return np.frombuffer(file.read(2 * row_count * column_count), "<u2").reshape(column_count, row_count).T

    # Some versions end the name with the time in milliseconds.
    name_attributes = parse_name_attributes(re.sub(r"_\d{17}$", "", candidate.stem), "cropreporter")
    clock = datetime(1899, 12, 30) + timedelta(seconds=round(header.parse_number("TimeStamp") * 86400))
    attributes = replace(
        name_attributes,
        subject=header.fields.get("BarcodeNo") or name_attributes.subject,
        clock=clock.isoformat(),
        flags="",
    )
    description = Description(modality="fluorescence", roles=tuple(roles), dark_corrected=True)
    return Scan(
        PagedCube((len(frame_locations), row_count, column_count), np.dtype("u2"), read_frame),
        description,
        attributes,
        is_band_major=True,
    )


def _get_frame_roles(code: str, header: _Header, frame_count: int) -> list[str]:
    """Return the role of each frame that `header` declares for the DAT file of measurement `code`."""
    if code == "NPQ":
        return ["dark", *_DARK_ROLES, "dark", *_LIGHT_ROLES]
    if code == "PMT":
        light_pulse_count, recovery_pulse_count = (
            int(header.parse_number("TmPamMeasFqfm")),
            int(header.parse_number("TmPamMeasFvfm")) - 1,
        )
        roles = [
            role
            for role_pair in (
                _DARK_ROLES,
                *[_LIGHT_ROLES] * light_pulse_count,
                *[_RECOVERY_ROLES] * recovery_pulse_count,
            )
            for role in ("dark", *role_pair, "flash_dark")
        ]
        return [*roles, "fo_light"] if frame_count > len(roles) else roles
    role_pair = _DARK_ROLES if code.endswith("D") else _LIGHT_ROLES
    if code.startswith("PM"):
        return ["dark", *role_pair, "flash_dark"]
    if header.fields.get("SaveAllFrames") == "0":
        return ["dark", *role_pair]
    keys = next((keys for keys in _FRAME_INDEX_KEYS[code] if keys[0] in header.fields), _FRAME_INDEX_KEYS[code][0])
    # The header's indices do not count the background frame.
    roles_by_index = {int(header.parse_number(key)) + 1: role for key, role in zip(keys, role_pair, strict=True)}
    if len(roles_by_index) < 2 or min(roles_by_index) < 1:
        raise InputError(f"{header.path}: {keys[0]} and {keys[1]} must be two different non-negative frame indices")
    return [
        "dark",
        *(roles_by_index.get(frame_index, "") for frame_index in range(1, max(frame_count, max(roles_by_index) + 1))),
    ]
