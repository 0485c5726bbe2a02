"""Infer whether a cube's values are raw counts, reflectance or radiance."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain
from typing import Any

import numpy as np

from ...schemas.capture import NO_PACKING, RADIANCE_FLAG, UNSCALED_FLAG, Packing
from ...schemas.errors import InputError
from ..imaging.cube import Cube
from .file_names import strip_timestamp

REFLECTANCE_UNIT = "reflectance factor"
_PROCESSED_WORD_PATTERN = re.compile(r"(?<![a-z])(refl(?:ectance)?|radiance)(?![a-z])")
_TRAILING_WORD_PATTERN = re.compile(f"(?i){_PROCESSED_WORD_PATTERN.pattern}$")
_RADIANCE_UNIT_PATTERN = re.compile(r"(?i)(?<![a-z])(sr|str|steradians?|(micro|[uµμ])?flicks?)(?![a-z])")
_PERCENT_UNITS = ("%", "percent", "percentage", "pct")
_COUNT_UNITS = ("count", "counts", "dn", "adu", "digital number", "digital numbers")
_MAX_FRACTION, _MAX_PERCENTAGE = 2, 120
_BAND_GROUP_COUNT = 12


@dataclass(frozen=True)
class EncodedCube:
    """A cube with its file's metadata on the encoding of its values."""

    counts: Cube
    packing: Packing = NO_PACKING
    scale: float | None = None  # The declared value of a reflectance of 1.
    ignore: float | None = None
    ceiling: float | None = None
    exposure: tuple[float, ...] = ()
    unit: str = ""

    @cached_property
    def sample(self) -> np.ndarray:
        """The unpacked values (band, pixel) of about eight lines, NaN where invalid."""
        lines = range(self.counts.shape[1] // 16, self.counts.shape[1], self.counts.shape[1] // 8 + 1)
        return np.concatenate([self._read_line(line) for line in lines], axis=1)

    @cached_property
    def typical_peak(self) -> float:
        """The 95th percentile of the sampled values, without the zeros that a masked background has."""
        # The sampled lines may all miss a small masked plant.
        fallback_lines = range(0, self.counts.shape[1], self.counts.shape[1] // 64 + 1)
        for sample in chain([self.sample], map(self._read_line, fallback_lines)):
            if len(values := sample[np.isfinite(sample) & (sample != 0)]):
                return float(np.percentile(values, 95))
        return 0.0

    def _read_line(self, line: int) -> np.ndarray:
        counts = self.counts[:, line : line + 1][:, 0]
        return self.packing.unpack_counts(np.where(np.isfinite(counts) & (counts != self.ignore), counts, np.nan))


@dataclass(frozen=True)
class ValueKind:
    """Unpacked values are reflectance × `scale`. If `scale` is None, they are raw counts or as `flags` specifies."""

    scale: float | None
    packing: Packing
    flags: tuple[str, ...] = ()

    @property
    def is_raw(self) -> bool:
        return not self.scale and not {UNSCALED_FLAG, RADIANCE_FLAG} & set(self.flags)

    def get_description_fields(self, references: Mapping[str, EncodedCube]) -> dict[str, Any]:
        """Return the `scale` and `packing` of a Description. `references` are the dedicated ones, by role."""
        scale, packing = self.scale, self.packing
        if scale and len(packing.gain) == 1 and not any(packing.offset):
            scale, packing = scale / packing.gain[0], NO_PACKING
        return {"scale": scale, "packing": collect_packings(references, scan=packing)}


def collect_packings(cubes: Mapping[str, EncodedCube], **packings: Packing) -> dict[str, Packing]:
    """Return the packings of `cubes` and the additional `packings` by role, omitting NO_PACKING."""
    packings |= {role: cube.packing for role, cube in cubes.items()}
    return {role: packing for role, packing in packings.items() if packing != NO_PACKING}


def create_packing(path: str, gains: Sequence[float] | None, offsets: Sequence[float] | None) -> Packing:
    """Return a checked packing from one gain and offset, or one for each band. `path` names the file in errors."""
    if gains and not all(1e-30 < gain < 1e30 for gain in gains):
        raise InputError(f"{path}: its gains must be positive and finite, got {min(gains):g} to {max(gains):g}")
    if offsets and not all(abs(offset) < 1e30 for offset in offsets):
        raise InputError(f"{path}: its offsets must be finite, got {min(offsets):g} to {max(offsets):g}")
    gain, offset = (
        tuple(numbers[:1] if len(set(numbers)) == 1 else numbers) for numbers in (gains or [1], offsets or [0])
    )
    return Packing(gain=gain, offset=offset)


def infer_value_kind(
    scan: EncodedCube,
    name: str,
    description_text: str,
    open_white: Callable[[], EncodedCube | None],
    has_dedicated_white: bool,
) -> ValueKind:
    """Infer whether the values of `scan` are raw counts, reflectance or radiance.

    Raw counts are integers, so small floats are calibrated values, unless the white reference has the same range. A
    processed cube is flagged, which excludes it from shared references, unless it has a dedicated white reference.

    Args:
        scan: The cube and its encoding metadata.
        name: The name of its file or array, which may contain a keyword such as `reflectance`.
        description_text: Its free-text description, which may also contain one.
        open_white: Opens the white reference that applies to it, or returns None.
        has_dedicated_white: Whether that white reference was recorded for this scan.

    Returns:
        The scale, packing and flags of the values.
    """
    open_white = cache(open_white)
    first_word = description_text.lower().strip().partition(" ")[0]
    keywords = set(_PROCESSED_WORD_PATTERN.findall(name.lower()) or _PROCESSED_WORD_PATTERN.findall(first_word))
    # As in `leaf_reflectance_P1`, the keyword may describe the experiment instead of the values.
    if (
        keywords
        and not any(map(_TRAILING_WORD_PATTERN.search, (strip_timestamp(name), description_text.strip())))
        and open_white()
    ):
        keywords = set()
    unit = scan.unit.strip().lower()
    if _RADIANCE_UNIT_PATTERN.search(unit):
        keywords = {RADIANCE_FLAG}
    # Some software writes a factor of 1 on raw counts.
    has_scale = scan.scale not in (None, 1) and not _is_scale_already_applied(scan)
    if has_scale and (keywords - {RADIANCE_FLAG} or not _is_raw_despite_scale(scan, open_white(), has_dedicated_white)):
        return ValueKind(scan.scale, scan.packing)
    if unit in _PERCENT_UNITS or unit == REFLECTANCE_UNIT:
        return ValueKind(1.0 if unit == REFLECTANCE_UNIT else 100.0, scan.packing)
    if keywords == {RADIANCE_FLAG}:
        return ValueKind(None, scan.packing, () if has_dedicated_white else (RADIANCE_FLAG,))
    if has_dedicated_white and not keywords and (white := open_white()) and _is_packing_spurious(scan, white):
        return ValueKind(None, NO_PACKING)
    if unit in _COUNT_UNITS or has_scale:
        return ValueKind(None, scan.packing)

    is_declared = (
        bool(keywords) or scan.scale == 1 or unit == "1" or "reflectance" in f"{name} {description_text} {unit}".lower()
    )
    is_fractional = scan.counts.dtype.kind == "f" or min(scan.packing.gain) < 1
    peak = scan.typical_peak if is_fractional else math.inf
    if peak <= _MAX_FRACTION and (keywords or not (white := open_white()) or white.typical_peak > _MAX_FRACTION):
        return ValueKind(1.0, scan.packing, () if is_declared else ("reflectance_assumed",))
    if is_declared and _MAX_FRACTION < peak <= _MAX_PERCENTAGE:
        return ValueKind(100.0, scan.packing, ("reflectance_assumed",))
    return ValueKind(None, scan.packing, (UNSCALED_FLAG,) if keywords and not has_dedicated_white else ())


def _is_scale_already_applied(scan: EncodedCube) -> bool:
    """Return whether the values were divided by the scale, as when Spectral Python saves a cube with its old header."""
    is_plain_float = scan.counts.dtype.kind == "f" and scan.packing == NO_PACKING
    return is_plain_float and (scan.scale or 0) > _MAX_PERCENTAGE and 0 < scan.typical_peak <= _MAX_FRACTION


def _is_raw_despite_scale(scan: EncodedCube, white: EncodedCube | None, has_dedicated_white: bool) -> bool:
    """Return whether the declared scale is only the sensor's range, as Resonon writes it on raw counts."""
    is_sensor_range = scan.scale == scan.ceiling
    if not white or white.counts.shape[0] != scan.counts.shape[0]:
        return is_sensor_range
    is_match = _has_white_illumination(scan, white)
    return is_sensor_range or has_dedicated_white or white.scale == scan.scale if is_match is None else is_match


def _is_packing_spurious(scan: EncodedCube, white: EncodedCube) -> bool:
    """Return whether `white` has no packing and its range matches the stored, not the unpacked, values of `scan`."""
    if scan.packing == NO_PACKING or white.packing != NO_PACKING or white.counts.shape[0] != scan.counts.shape[0]:
        return False
    if 0.05 * white.typical_peak <= scan.typical_peak <= 1.5 * white.typical_peak:
        return False
    return _has_white_illumination(replace(scan, packing=NO_PACKING), white) is not False


def _has_white_illumination(scan: EncodedCube, white: EncodedCube) -> bool | None:
    """Return whether `scan` has the lamp's spectrum and the brightness of `white`, or None if undecidable."""

    def average_band_groups(cube: EncodedCube, percentile: float) -> np.ndarray:
        levels = np.percentile(np.nan_to_num(cube.sample), percentile, axis=1)
        if scan.exposure and white.exposure:
            levels = levels / cube.exposure
        groups = np.array_split(levels, min(_BAND_GROUP_COUNT, len(levels)))
        return np.maximum([group.mean() for group in groups], 1e-30)

    lamp_spectrum = average_band_groups(white, 90)
    if not 0.02 <= np.max(average_band_groups(scan, 98) / lamp_spectrum) <= 1.5:
        return False
    if len(lamp_spectrum) < 4:
        return None
    # Dividing by `lamp_spectrum` smooths a raw spectrum, and distorts a calibrated one.
    spectrum = average_band_groups(scan, 50)
    stored_roughness, divided_roughness = (
        np.median(np.abs(np.diff(np.log(levels)))) for levels in (spectrum, spectrum / lamp_spectrum)
    )
    return (
        bool(stored_roughness > divided_roughness)
        if max(stored_roughness, divided_roughness) > 2 * min(stored_roughness, divided_roughness) + 0.03
        else None
    )
