"""The rows of the `traits` and `curves` tables."""

from typing import Any, NamedTuple


class TraitValue(NamedTuple):
    """One trait of one organ. If it could not be measured, `value` is None and `reason` gives the cause."""

    region: int
    organ: str
    trait: str
    value: float | None
    reason: str | None = None
    flags: str = ""
    label: str | None = None
    bands: str | None = None  # The wavelengths of the bands that were used.


class Curve(NamedTuple):
    """One organ's mean spectrum over wavelengths (nm), or its mean fluorescence over frame times (s)."""

    region: int
    organ: str
    axis: Any
    values: Any
    protocol: str  # Only curves with the same protocol are comparable.
    flags: str = ""
