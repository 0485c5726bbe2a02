"""Parser for ENVI headers, and for the ESRI-style headers that PSI PlantScreen writes."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from ....schemas.errors import InputError
from ...common.paths import read_bytes
from ..scan import IncompleteCaptureError

MAX_HEADER_BYTES = 4 << 20
GZIP_SIGNATURE = b"\x1f\x8b\x08"
_ENVI_KEYS_BY_ESRI_KEY = {
    "nrows": "lines",
    "ncols": "samples",
    "nbands": "bands",
    "layout": "interleave",
    "skipbytes": "header offset",
}
_ENVI_KEYS_BY_ESRI_KEY |= {"integrationtime": "integration time", "nodata": "data ignore value"}
_KEY_SYNONYMS = {
    "wavelengths": "wavelength",
    "wavelength unit": "wavelength units",
    "wavelengths units": "wavelength units",
}
_NUMBER_LIST_KEYS = {"wavelength", "bbl", "exposure"} | {
    f"data {kind}{coefficient} values" for kind in ("", "reflectance ") for coefficient in ("gain", "offset")
}
_CLOSING_BRACKETS = {"{": "}", "[": "]", "(": ")"}


@dataclass(frozen=True)
class Header:
    """A parsed header. Keys of `fields` are lowercase with single spaces; values exclude their outer braces."""

    path: str
    fields: dict[str, str]

    @classmethod
    def from_file(cls, path: str) -> Self:
        """Read and parse the header file at `path`, which may be a URL."""
        content = read_bytes(path, stop=MAX_HEADER_BYTES + 1)
        if len(content) > MAX_HEADER_BYTES:
            raise InputError(f"{path}: the header exceeds the size limit of {MAX_HEADER_BYTES >> 20} MB")
        if not content:
            raise IncompleteCaptureError(f"{path} is empty")
        if content.startswith(GZIP_SIGNATURE):
            raise InputError(f"{path} is gzip-compressed: decompress it with gunzip")
        # Only free text can be non-ASCII, and no value is computed from it.
        lines = re.split(r"\r\n?|\n", content.decode("utf-8-sig", "replace").strip())
        if lines[0].upper().startswith("ENVI"):
            return cls(path, dict(_parse_envi_fields(path, iter(lines[1:]))))
        if any(line.upper().startswith("NROWS") for line in lines[:40]):
            return cls(path, _parse_esri_fields(path, lines))
        raise InputError(f"{path} is not an ENVI header: it does not begin with 'ENVI'")

    def get_text(self, key: str) -> str:
        """Return the value of `key`, or an empty string if it is absent."""
        return self.fields.get(key, "")

    def parse_integer(self, key: str, default: int | None = None) -> int:
        """Return `key` as a non-negative integer, or `default` if it is absent. With no `default`, it is required."""
        if key not in self.fields and default is not None:
            return default
        if not re.fullmatch(r"[0-9]{1,15}", self.get_text(key)):
            reason = (
                f"is {self.get_text(key)[:40]!r}, not a non-negative integer" if key in self.fields else "is missing"
            )
            raise InputError(f"{self.path}: '{key}' {reason}")
        return int(self.get_text(key))

    def parse_number(self, key: str) -> float | None:
        """Return the value of `key`, or None if it is absent or not finite."""
        value = self._parse_float(key, self.get_text(key)) if self.get_text(key) else math.nan
        return value if math.isfinite(value) else None

    def parse_band_values(self, key: str) -> tuple[float, ...] | None:
        """Return the value of `key` as one number per band, or None if it is absent."""
        text, band_count = self.get_text(key), self.parse_integer("bands")
        if not text:
            return None
        text = re.sub(r"[][();]", " ", text)
        items = text.replace(",", " ").split()
        # With decimal commas, only a comma next to whitespace is a separator.
        space_separated_items = [item for word in text.split() if (item := word.strip(","))]
        items = space_separated_items if len(space_separated_items) == band_count else items
        # A constant gain or offset applies to all bands: a header copied to a band subset keeps the old list length.
        if len(set(items)) == 1 and key.endswith(" values"):
            items = items[:1] * band_count
        if len(items) != band_count:
            raise InputError(f"{self.path}: '{key}' lists {len(items)} values for {band_count} bands")
        values = tuple(self._parse_float(key, item) for item in items)
        if not all(map(math.isfinite, values)):
            raise InputError(f"{self.path}: '{key}' contains a value that is not finite")
        return values

    def _parse_float(self, key: str, text: str) -> float:
        try:
            return float(text.replace(",", "."))
        except ValueError:
            raise InputError(f"{self.path}: '{key}' contains {text[:40]!r}, which is not a number") from None


def _parse_envi_fields(path: str, lines: Iterator[str]) -> Iterator[tuple[str, str]]:
    for line in lines:
        key, separator, value = line.partition("=")
        if not separator or key.lstrip().startswith(";"):
            continue
        key, value = " ".join(key.lower().split()), value.strip()
        key = _KEY_SYNONYMS.get(key, key)
        # Some software writes lists of numbers as MATLAB or Python does.
        is_list = value.startswith("{") or (value.startswith(("[", "(")) and key in _NUMBER_LIST_KEYS)
        if is_list:
            opening_bracket, closing_bracket = value[0], _CLOSING_BRACKETS[value[0]]
            value_lines, depth = [value], value.count(opening_bracket) - value.count(closing_bracket)
            while depth > 0:
                if (next_line := next(lines, None)) is None:
                    raise IncompleteCaptureError(f"{path}: the braces of {key[:40]!r} are never closed")
                if not next_line.lstrip().startswith(";"):
                    value_lines.append(next_line)
                    depth += next_line.count(opening_bracket) - next_line.count(closing_bracket)
            value = "\n".join(value_lines)[1:].rpartition(closing_bracket)[0].strip()
        yield key, value


def _parse_esri_fields(path: str, lines: list[str]) -> dict[str, str]:
    """Parse `KEY value` lines and the wavelength list into fields with ENVI keys."""
    leading_text, _, wavelength_text = "\n".join(lines).lower().partition("wavelengths")
    wavelength_text, _, trailing_text = wavelength_text.partition("wavelengths_end")
    pairs = (tokens for line in (leading_text + trailing_text).splitlines() if len(tokens := line.split(None, 1)) == 2)
    esri_fields = {key: value.strip() for key, value in pairs}
    if esri_fields.get("bandgapbytes", "0") != "0":
        raise InputError(f"{path}: gaps between bands are not supported")
    bit_depth, pixel_type = esri_fields.get("nbits", "8"), esri_fields.get("pixeltype", "unsignedint")
    type_codes = {("8", "unsignedint"): "1", ("16", "signedint"): "2", ("32", "signedint"): "3", ("32", "float"): "4"}
    type_codes |= {(str(depth), "unsignedint"): "12" for depth in (10, 12, 14, 16)} | {("32", "unsignedint"): "13"}
    if (bit_depth, pixel_type) not in type_codes:
        raise InputError(f"{path}: pixels of NBITS {bit_depth[:20]} and type {pixel_type[:20]} are not supported")
    derived_fields = {
        "data type": type_codes[bit_depth, pixel_type],
        "byte order": str(int(esri_fields.get("byteorder", "i").startswith("m"))),
    }
    derived_fields |= {"wavelength": wavelength_text.strip(), "sensor type": "plantscreen"}
    return (
        {"interleave": "bil"}
        | {_ENVI_KEYS_BY_ESRI_KEY.get(key, key): value for key, value in esri_fields.items()}
        | derived_fields
    )
