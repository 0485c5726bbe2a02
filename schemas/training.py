"""Model training settings. The field names are keys of phenomill.toml and of card.json, and must not change."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from .catalog import MAX_ARCHETYPES
from .section import Section


class TrainingSettings(Section):
    """The settings that all model kinds share. The `paper` preset only changes the defaults."""

    PAPER_DEFAULTS: ClassVar[dict[str, Any]] = {}
    preset: Literal["default", "paper"] = "default"
    seed: NonNegativeInt = 0
    device: Literal["auto", "cpu", "cuda"] = "auto"

    @model_validator(mode="wrap")
    @classmethod
    def _apply_preset(cls, values: Any, handler: Any) -> Any:
        if not (isinstance(values, dict) and values.get("preset") == "paper"):
            return handler(values)
        settings = handler(cls.PAPER_DEFAULTS | values)
        # Mark the preset's values as unset, so that they do not persist if an option selects another preset.
        settings.model_fields_set.intersection_update(values)
        return settings


class DroughtSettings(TrainingSettings):
    """The training settings of a drought model."""

    PAPER_DEFAULTS: ClassVar = {
        "optimiser": "sgd",
        "learning_rate": 1e-4,
        "decoder": "sigmoid",
        "fine_tune_steps": 0,
        "normalise": False,
        "junk_filter": False,
        "volume": "thurau",
        "keep": "mean_share",
    }
    sample: Annotated[int, Field(ge=100)] = 160_000
    layers: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (80, 30)
    steps: PositiveInt = 1500
    fine_tune_steps: NonNegativeInt = 1500
    optimiser: Literal["adam", "sgd"] = "adam"
    learning_rate: PositiveFloat = 3e-3
    decoder: Literal["linear", "sigmoid"] = "linear"
    normalise: bool = True
    junk_filter: bool = True
    volume: Literal["exact", "thurau"] = "exact"
    keep: Literal["some_plants", "mean_share"] = "some_plants"
    archetypes: Annotated[int, Field(ge=2, le=MAX_ARCHETYPES)] | None = None
    control: str | None = None


class FusionSettings(TrainingSettings):
    """The training settings of a classifier, and the time window that groups captures into one observation."""

    PAPER_DEFAULTS: ClassVar = {
        "method": "high",
        "epochs": 500,
        "batch": 128,
        "learning_rate": 0.005,
        "schedule": "steps",
    }
    window_hours: PositiveFloat = 12
    method: Literal["auto", "linear", "svm", "stacked", "low", "middle", "high", "features", "decisions"] = "auto"
    epochs: PositiveInt | None = None
    batch: Annotated[int, Field(ge=2)] = 64
    learning_rate: PositiveFloat = 0.004
    schedule: Literal["one_cycle", "steps"] = "one_cycle"


class FusionData(Section):
    """The training data of a classifier: a selection of the archive, or tables."""

    selection: dict[str, Any] = {}
    sources: tuple[str, ...] = ()
    tables: dict[str, Path] = {}
    features: dict[str, str] = {}
    key: str | None = None
    group: str | None = None  # The split unit. For archive data: plant, tray, day or experiment.


class SegmenterTrainingSettings(Section):
    """The training settings of a segmentation model."""

    seed: NonNegativeInt = 0
    steps: Annotated[int, Field(ge=20, le=100_000)] = 1000
    modality: Literal["rgb", "hyperspectral", "fluorescence"] | None = None  # Needed if the masks have several.
