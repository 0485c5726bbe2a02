"""Conversion of wavelengths to nm, from any spelling of their unit or from no unit."""

import math
from collections.abc import Sequence

from ...schemas.errors import InputError

_NANOMETERS_PER_UNIT: dict[str, float] = {
    spelling: factor
    for factor, spellings in (
        (0.1, ("å", "angstrom", "ångström")),
        (1.0, ("nm", "nanometer", "nanometre")),
        (1e3, ("um", "µm", "μm", "micrometer", "micrometre", "micron")),
        (1e6, ("mm", "millimeter", "millimetre")),
        (1e7, ("cm", "centimeter", "centimetre")),
        (1e9, ("m", "meter", "metre")),
    )
    for spelling in spellings
}


def is_nanometer_range(values: Sequence[float]) -> bool:
    """Return whether all `values` are plausible optical wavelengths in nm."""
    return min(values) >= 200 and max(values) <= 20_000


def convert_to_nanometers(path: str, values: Sequence[float], unit: str) -> tuple[tuple[float, ...], list[str]]:
    """Convert wavelengths to nm.

    Args:
        path: The file's path, for error messages.
        values: The wavelengths in `unit`.
        unit: A unit of length. If it is empty or `unknown`, it is inferred from `values`.

    Returns:
        The wavelengths in nm, and a flag if a unit other than nm was inferred.
    """
    factor = _NANOMETERS_PER_UNIT.get(unit.strip().lower().removesuffix("s"))
    if not factor and unit.lower() not in ("", "unknown"):
        band_description = "a filter's set points" if unit.upper().startswith("SP") else f"in {unit.lower()!r}"
        raise InputError(f"{path} is not a reflectance cube: its bands are {band_description}, not in nm or µm")
    is_unit_assumed = not factor and max(values) < 20
    if is_unit_assumed:
        factor = 1e9 if max(values) < 2e-5 else 1e3
    # Meters are often stored in single precision, so rounding removes the representation error.
    wavelengths = tuple(round(value * (factor or 1), 3 if (factor or 1) > 1e3 else 6) for value in values)
    if not (
        is_nanometer_range([max(wavelengths), max(map(abs, wavelengths))]) and all(map(math.isfinite, wavelengths))
    ):
        raise InputError(
            f"{path}: wavelengths from {min(wavelengths):g} to {max(wavelengths):g} nm are outside "
            "the optical range of 200 to 20,000 nm"
        )
    return wavelengths, ["wavelength_unit_assumed"] if is_unit_assumed else []
