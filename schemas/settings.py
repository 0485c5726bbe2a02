"""The contents of `phenomill.toml`. docs/settings.md explains each setting."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from .errors import SettingsError
from .measuring import Instrument, MeasureSettings, Override
from .section import Location, NamePattern, Section, TimeZoneName, Zoom, describe_validation_error
from .text import decode_text
from .training import DroughtSettings, FusionSettings

MAX_SETTINGS_BYTES = 4 << 20


class SourceSettings(Section):
    """A file or directory to ingest, and the attributes and options to apply to its files."""

    path: Location
    experiment: str | None = None
    instrument: str | None = None
    view: str | None = None
    organ: Literal["leaf", "stem"] | None = None
    wavelengths: str | None = None
    protocol: str | None = None
    masks: str | None = None
    zoom: Zoom | None = None
    pattern: NamePattern | None = None
    timezone: TimeZoneName | None = None
    axes: str | None = None
    in_place: bool | None = None


class ClusterSettings(Section):
    workers: PositiveInt | None = None
    scheduler: str | None = None
    tls: tuple[str, str, str] | None = None  # The CA certificate, the client certificate and the client key.
    kubernetes: str | None = None
    namespace: str | None = None
    captures_per_worker: PositiveInt = 20
    wait_s: PositiveFloat = 600
    split_gb: PositiveFloat = 2
    memory_gb: PositiveFloat | None = None
    timeout_s: PositiveFloat = 3600
    retries: NonNegativeInt = 5
    commit_every: PositiveInt = 500


class QuerySettings(Section):
    """The limits of `phenomill sql`."""

    seconds: PositiveFloat = 60
    memory_gb: Annotated[float, Field(ge=0.05, le=1e6)] = 4


class NightSettings(Section):
    cron: str = "0 2 * * *"
    stale_minutes: NonNegativeFloat = 120
    jumps: dict[str, PositiveFloat] = {"area_px": 0.3, "ndvi_mean": 0.1, "fv_fm_mean": 0.1}
    webhook: Annotated[str, Field(pattern=r"^https?://")] | None = Field(default=None, repr=False)
    keep_hours: NonNegativeFloat = 72


class Settings(MeasureSettings):
    storage: Location = "store"
    timezone: TimeZoneName = "UTC"
    plants: str | None = None
    plugins: tuple[str, ...] = ()  # Paths of .py files, and names of entry points.
    pattern: NamePattern | None = None
    reference_hours: PositiveFloat = 12
    instruments: tuple[Instrument, ...] = ()
    protocols: dict[str, str] = {}
    sources: tuple[SourceSettings, ...] = ()
    cluster: ClusterSettings = ClusterSettings()
    query: QuerySettings = QuerySettings()
    night: NightSettings = NightSettings()
    drought: DroughtSettings = DroughtSettings()
    fusion: FusionSettings = FusionSettings()
    overrides: tuple[Override, ...] = ()

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read and validate a settings file.

        Args:
            path: The TOML file, in any encoding that `decode_text` accepts.

        Returns:
            The settings.
        """
        if (size := path.stat().st_size) > MAX_SETTINGS_BYTES:
            raise SettingsError(f"{path} has {size:,} bytes; the limit for settings is {MAX_SETTINGS_BYTES >> 20} MB")
        try:
            return cls.model_validate(tomllib.loads(decode_text(path.read_bytes())))
        except (tomllib.TOMLDecodeError, UnicodeError) as error:
            raise SettingsError(f"{path} is not valid TOML: {error}") from None
        except ValidationError as error:
            raise SettingsError(f"{path}: {describe_validation_error(error)}") from None

    def list_overrides(self) -> list[Override]:
        """Return the overrides that the instruments imply, and then the user's. Later ones take precedence."""
        return [
            *(override for instrument in self.instruments for override in instrument.to_overrides()),
            *self.overrides,
        ]

    @property
    def first_user_override_index(self) -> int:
        """The index of the user's first override in `list_overrides()`."""
        return len(self.list_overrides()) - len(self.overrides)

    def apply_overrides(self, scope: str) -> MeasureSettings:
        """Return the settings with the overrides in `scope` applied.

        Args:
            scope: Indices into `list_overrides()`, such as `0,3`, with the suffix `/top` for a top view.
        """
        section_names, overrides = set(MeasureSettings.model_fields), self.list_overrides()
        sections = self.model_dump(include=section_names)
        for index in parse_override_indices(scope):
            for name, changes in overrides[index].model_dump(include=section_names, exclude_unset=True).items():
                if "formulas" in changes:
                    changes["formulas"] = sections[name]["formulas"] | changes["formulas"]
                if "segmenter" in changes and changes["segmenter"] != sections[name]["segmenter"]:
                    changes.setdefault("options", {})  # The previous segmenter's options do not apply.
                is_new_layout = name == "tray" and set(changes) != {"box"}
                sections[name] = changes if is_new_layout else sections[name] | changes
        if scope.endswith("/top") and sections["segmentation"]["stems"] is None:
            sections["segmentation"]["stems"] = False  # A leaf that points down the image would be labeled as a stem.
        return MeasureSettings.model_validate(sections)


def parse_override_indices(scope: str) -> list[int]:
    """Return the indices of the overrides in `scope`, such as `0,3/top`."""
    return [int(index) for index in scope.removesuffix("/top").split(",") if index]
