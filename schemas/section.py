"""The base class of the settings sections, validated value types, and validation error formatting."""

import re
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
)

from .errors import SettingsError
from .patterns import compile_pattern

SETTINGS_FILE_NAME = "phenomill.toml"


def _validate_time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except KeyError, OSError:
        raise ValueError(f"{name!r} is not a time zone; use a name such as 'Europe/Berlin'") from None
    return name


def _validate_box(box: tuple[int, int, int, int]) -> tuple[int, int, int, int]:
    if box[0] >= box[2] or box[1] >= box[3]:
        raise ValueError(f"expected [left, top, right, bottom] with left < right and top < bottom, got {list(box)}")
    return box


def _validate_location(location: str) -> str:
    if "://" in location and not re.fullmatch(r"s3://[\w.-]+(/[^?#]*)?", location):
        raise ValueError("expected a path or s3://bucket/key; credentials belong in the environment")
    return location


def normalize_zoom(zoom: str) -> str:
    """Return `zoom` without LemnaTec's `z` prefix: `z500` becomes `500`."""
    return zoom.removeprefix("z")


Location = Annotated[str, AfterValidator(_validate_location)]
TimeZoneName = Annotated[str, AfterValidator(_validate_time_zone)]
Box = Annotated[tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt], AfterValidator(_validate_box)]
NamePattern = Annotated[str, AfterValidator(lambda text: compile_pattern(text) and text)]
Zoom = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(normalize_zoom)]
UnitFraction = Annotated[float, Field(gt=0, le=1)]


class Section(BaseModel):
    """An immutable table of the settings, which rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def merge_options(self, **options: Any) -> Self:
        """Return a validated copy with those of `options` that are not None."""
        changes = {name: value for name, value in options.items() if value is not None}
        try:
            return self.model_validate(self.model_dump(exclude_unset=True) | changes)
        except ValidationError as error:
            raise SettingsError(describe_validation_error(error)) from None


def describe_validation_error(error: ValidationError) -> str:
    """Return one line that lists each problem of `error` as `section.key: message`."""
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {_describe_problem(problem)}" for problem in error.errors()
    )


def _describe_problem(problem: Any) -> str:
    if problem["type"] == "tuple_type" and isinstance(problem["input"], dict):
        return f"write [[{problem['loc'][-1]}]], with double brackets"
    return "unknown setting" if problem["type"] == "extra_forbidden" else problem["msg"].removeprefix("Value error, ")
