"""The settings that determine a capture's results, and the overrides and instruments that scope them."""

import re
from datetime import date
from typing import Annotated, Self

from pydantic import (
    Field,
    JsonValue,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from .formulas import is_brightness_dependent, is_fluorescence_formula, validate_formula
from .indices import FLUORESCENCE_PARAMETERS, INDICES, Formula
from .section import SETTINGS_FILE_NAME, Box, Section, UnitFraction, Zoom

MAX_POSITIONS = 1000


class CalibrationSettings(Section):
    saturation: PositiveFloat | None = None
    panel_reflectance: UnitFraction = 1.0
    panel: Box | None = None


class SegmentationSettings(Section):
    smoothness: Annotated[float, Field(ge=0, le=10)] = 0.2
    min_area: PositiveInt = 20
    roi: Box | None = None
    texture: bool | None = None
    stems: bool | None = None
    segmenter: str | None = None  # By default, the built-in one for the capture's modality.
    options: dict[str, JsonValue] = {}  # The options of a plugin's segmenter.


class TraySettings(Section):
    """The layout of several plants in one image."""

    grid: tuple[PositiveInt, PositiveInt] | None = None
    box: Box | None = None
    labels: str | None = None

    @model_validator(mode="after")
    def _validate_layout(self) -> Self:
        if self.grid and (self.labels or self.grid[0] * self.grid[1] > MAX_POSITIONS):
            raise ValueError(
                f"set either labels, or a grid of up to {MAX_POSITIONS} positions; got grid = {list(self.grid)}"
            )
        return self


class SuperpixelSettings(Section):
    size: Annotated[int, Field(ge=4)] | None = None
    compactness: PositiveFloat = 1.0


class TraitSettings(Section):
    indices: tuple[str, ...] = tuple(INDICES)
    pixel_size_mm: PositiveFloat | None = None
    par: PositiveFloat | None = None
    pot_top_px: PositiveInt | None = None
    formulas: dict[str, str] = {}

    @field_validator("formulas")
    @classmethod
    def _validate_formulas(cls, formulas: dict[str, str]) -> dict[str, str]:
        for name, formula in formulas.items():
            is_builtin = name in INDICES or re.sub(r"_[ld]\d+$", "", name) in FLUORESCENCE_PARAMETERS
            if is_builtin or not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name):
                raise ValueError(f"{name!r} cannot name a formula: use a new name of lowercase letters, digits and '_'")
            validate_formula(formula)
        return formulas

    @field_validator("indices")
    @classmethod
    def _validate_indices(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if unknown_names := [name for name in names if name not in INDICES]:
            raise ValueError(f"unknown index {unknown_names[0]!r}; the indices are {', '.join(INDICES)}")
        return tuple(name for name in INDICES if name in names)

    def list_user_formulas(self) -> list[Formula]:
        """Return all of `formulas`, over wavelengths or over fluorescence levels."""
        return [
            Formula(name, formula, f"The parameter {name}", SETTINGS_FILE_NAME)
            if is_fluorescence_formula(formula)
            else Formula(name, formula, f"The index {name}", SETTINGS_FILE_NAME, is_brightness_dependent(formula))
            for name, formula in self.formulas.items()
        ]

    def list_indices(self) -> tuple[Formula, ...]:
        """Return the selected built-in indices, and the user's formulas over wavelengths."""
        user_indices = (index for index in self.list_user_formulas() if not is_fluorescence_formula(index.formula))
        return (*(INDICES[name] for name in self.indices), *user_indices)

    def list_fluorescence_formulas(self) -> list[Formula]:
        """Return the user's formulas over fluorescence levels."""
        return [parameter for parameter in self.list_user_formulas() if is_fluorescence_formula(parameter.formula)]


class MeasureSettings(Section):
    """The settings that determine a capture's results. An override can change each of them."""

    calibration: CalibrationSettings = CalibrationSettings()
    segmentation: SegmentationSettings = SegmentationSettings()
    tray: TraySettings = TraySettings()
    superpixels: SuperpixelSettings = SuperpixelSettings()
    traits: TraitSettings = TraitSettings()


class DateRange(Section):
    """An inclusive range of dates on the camera's clock."""

    since: date | None = None
    until: date | None = None

    @model_validator(mode="after")
    def _validate_date_order(self) -> Self:
        if self.since and self.until and self.since > self.until:
            raise ValueError(f"'since' ({self.since}) is after 'until' ({self.until})")
        return self


class Override(MeasureSettings, DateRange):
    """Settings for the captures that match all of its non-null selectors."""

    experiment: str | None = None
    instrument: str | None = None
    view: str | None = None
    zoom: Zoom | None = None


class Instrument(DateRange):
    """The properties of one camera, optionally for a range of dates."""

    name: str
    wavelengths: str | None = None
    pixel_size_mm: PositiveFloat | dict[Zoom, PositiveFloat] | None = None
    saturation: PositiveFloat | None = None
    panel_reflectance: UnitFraction | None = None
    panel: Box | None = None

    def matches_capture(self, name: str, clock: str | None) -> bool:
        """Return whether this entry applies to a capture by the instrument `name` at the ISO time `clock`."""
        day = date.fromisoformat(clock[:10]) if clock else None
        if day is None:
            return name == self.name and not (self.since or self.until)
        return name == self.name and (self.since or date.min) <= day <= (self.until or date.max)

    def to_overrides(self) -> list[Override]:
        """Return this entry as overrides: one for the calibration, and one for each zoom's pixel size."""
        selectors = {"instrument": self.name, "since": self.since, "until": self.until}
        calibration = self.model_dump(include=set(CalibrationSettings.model_fields), exclude_none=True)
        pixel_sizes = self.pixel_size_mm if isinstance(self.pixel_size_mm, dict) else {None: self.pixel_size_mm}
        zoom_changes = ({"zoom": zoom, "traits": {"pixel_size_mm": size}} for zoom, size in pixel_sizes.items() if size)
        return [
            Override.model_validate(selectors | changes) for changes in ({"calibration": calibration}, *zoom_changes)
        ]
