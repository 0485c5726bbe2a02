"""Interpretation of ENVI header fields, including vendor-specific keys."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime

from ....schemas.capture import NO_PACKING, Packing
from ....schemas.errors import InputError
from ...imaging.cube import Cube
from ..file_names import DATE_ONLY_FLAG
from ..scan import NotACaptureError
from ..tabular.dates import CLOCK_PATTERN, parse_clock
from ..time_offsets import parse_utc_offset
from ..value_kind import REFLECTANCE_UNIT, EncodedCube, create_packing
from ..wavelength_units import convert_to_nanometers
from .header import Header

_EXPOSURE_KEYS = ("tint", "exposure time", "integration time", "shutter", "exposure")
_BAND_NAME_PATTERN = re.compile(
    r"(?<![\d.])(\d{1,5}(?:\.\d{1,20})?) ?(nm|nanomet|[uµμ]m|micro)|^(\d{3,5}\.\d+)", re.IGNORECASE
)


def check_is_image(header: Header) -> None:
    """Raise `NotACaptureError` if `header` describes a spectral library, a point cloud or a single spectrum."""
    if (file_type := header.get_text("file type")).lower() not in ("", "envi", "envi standard"):
        raise NotACaptureError(f"{header.path} is not an image cube: its file type is {file_type[:60]!r}")
    if (header.parse_integer("lines"), header.parse_integer("samples")) == (1, 1):
        raise NotACaptureError(f"{header.path} is not an image cube: it contains a single spectrum")


def parse_wavelengths(header: Header) -> tuple[tuple[float, ...], list[str]]:
    """Return the wavelengths in nm (empty if `header` has none), and the flags for any assumed unit."""
    unit = (
        "wavenumbers"
        if "wavenumber" in header.get_text("z plot titles").lower()
        else header.get_text("wavelength units")
    )
    if values := header.parse_band_values("wavelength"):
        return convert_to_nanometers(header.path, values, unit)
    # GDAL stores the wavelengths in the band names.
    search_results = [
        _BAND_NAME_PATTERN.search(name.strip()[:100]) for name in header.get_text("band names").strip(", \n").split(",")
    ]
    matches = [match for match in search_results if match]
    if len(matches) != len(search_results) or len(matches) != header.parse_integer("bands"):
        return (), []
    unit = "" if not matches[0][2] else "nm" if matches[0][2].lower().startswith("n") else "um"
    values, flags = convert_to_nanometers(header.path, [float(match[1] or match[3]) for match in matches], unit)
    return values, flags if unit else ["wavelength_unit_assumed"]


def describe_encoding(header: Header, counts: Cube) -> EncodedCube:
    """Return `counts` with the packing, the scale and the limits that `header` declares."""
    scale = header.parse_number("reflectance scale factor") or None
    if scale and not 1e-30 < scale < 1e30:
        raise InputError(f"{header.path}: {scale:g} cannot be a reflectance scale factor")
    packing = _read_packing(header, "data reflectance")
    is_reflectance_packing = packing != NO_PACKING
    if is_reflectance_packing:
        # The gain and offset convert counts to reflectance, but an offset alone may be combined with a scale factor.
        scale = 1.0 if packing.gain != NO_PACKING.gain else scale or 1.0
    else:
        packing = _read_packing(header, "data")
        if scale and scale != 1 and all(math.isclose(gain * scale, 1, rel_tol=1e-3) for gain in packing.gain):
            scale, is_reflectance_packing = 1.0, True  # The gain repeats the scale factor.
    ignore_value, ceiling = header.parse_number("data ignore value"), header.parse_number("ceiling")
    unit = REFLECTANCE_UNIT if is_reflectance_packing and scale == 1 else header.get_text("data units")
    return EncodedCube(
        counts, packing, scale, ignore_value, ceiling if ceiling and ceiling > 0 else None, parse_exposure(header), unit
    )


def _read_packing(header: Header, prefix: str) -> Packing:
    gains, offsets = (header.parse_band_values(f"{prefix} {name} values") for name in ("gain", "offset"))
    return create_packing(header.path, gains and [gain or max(gains) or 1 for gain in gains], offsets)


def find_bad_bands(header: Header) -> set[int]:
    """Return the bands that `bbl` marks as bad, or that have a gain of zero while other bands have a nonzero gain."""
    gain_lists = (header.parse_band_values(key) or () for key in ("data gain values", "data reflectance gain values"))
    return {
        band
        for values in (header.parse_band_values("bbl") or (), *filter(any, gain_lists))
        for band, value in enumerate(values)
        if not value
    }


def parse_exposure(header: Header) -> tuple[float, ...]:
    """Return one exposure time, or one per band, in the camera's unit; empty if `header` has none."""
    times: tuple[float, ...] = ()
    with suppress(InputError, ValueError):
        if header.get_text("tint1") and header.get_text("tint2"):  # Two sensors in one cube.
            first_sensor_band_count, bands = (
                int(header.get_text("vimg1").rpartition(",")[2]),
                range(header.parse_integer("bands")),
            )
            times = tuple(
                header.parse_number("tint1" if band < first_sensor_band_count else "tint2") or 0 for band in bands
            )
        elif key := next(filter(header.get_text, _EXPOSURE_KEYS), None):
            scalar_match = re.fullmatch(r"(\d+(?:[.,]\d+)?) ?[a-zµ]*", header.get_text(key)[:100])
            times = (float(scalar_match[1].replace(",", ".")),) if scalar_match else header.parse_band_values(key) or ()
    return times if times and min(times) > 0 else ()


def parse_instrument(header: Header) -> str:
    """Return the sensor name, without the software version that Lumo appends after a comma."""
    sensor_names = (header.get_text(key).partition(",")[0].strip() for key in ("sensor type", "camera"))
    default_name = "headwall" if "headwall" in header.get_text("description").lower() else "envi"
    return next((name for name in sensor_names if name.lower() not in ("", "unknown")), default_name)


def parse_acquisition_time(header: Header) -> tuple[datetime | None, str]:
    """Return the start time of the scan, or None, and comma-separated flags for any assumption."""
    with suppress(ValueError):
        if ":" in (text := header.get_text("acquisition time")) and text.startswith(("19", "20")):
            return datetime.fromisoformat(text), ""
    date_text = (
        header.get_text("acquisition date") or header.get_text("capture date") or header.get_text("acquisition time")
    )
    keys = ("start time", "acquisition start time", "capture time", "acquisition time")
    time_text = next(filter(None, map(header.get_text, keys)), "")[:100]
    with suppress(ValueError):
        if match := re.search(r"(19|20)\d\d-\d\d-\d\d", date_text):
            date, flag = datetime.strptime(match[0], "%Y-%m-%d"), ""
        else:  # The Specim IQ's date format.
            date = datetime.strptime(date_text, "%d-%m-%Y")
            flag = "date_order_assumed" if date.month != date.day <= 12 else ""
        if match := CLOCK_PATTERN.search(time_text):
            suffix = re.sub(r"^[\d:.,]+ *([AP]M)?", "", time_text[match.start(1) :], flags=re.IGNORECASE)
            # Unlike in CF units, a number without a sign is not a UTC offset here; it may be milliseconds.
            zone = (None if suffix.isdigit() else parse_utc_offset(suffix)) or (UTC if "UTC" in time_text else None)
            return datetime.combine(date, parse_clock(match), zone), flag
        return date, f"{flag},{DATE_ONLY_FLAG}"
    return None, ""
