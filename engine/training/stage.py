"""The stage that trains a model of any registered kind."""

from collections.abc import Mapping
from typing import Any, cast

from ...schemas.section import Section
from ...schemas.settings import Settings
from ..common.progress import show_activity
from ..pipeline.context import RunContext, StageResult
from ..pipeline.stages import measure_filtered_captures, pair_references
from ..plugins.registries import MODEL_KINDS
from ..query.filters import CaptureFilters
from .activation import is_segmenter_kind
from .interface import TrainingData
from .versions import add_version, validate_model_name


def resolve_training_settings(settings: Settings, kind_name: str, options: Mapping[str, Any] | None = None) -> Any:
    """Return the project's section `[<kind_name>]`, or else the kind's default settings, updated with `options`."""
    settings_type = MODEL_KINDS.get(kind_name).SETTINGS_TYPE
    section: Any = dict(settings).get(kind_name)
    return (section if isinstance(section, settings_type) else settings_type()).merge_options(**options or {})


def measure_training_captures(context: RunContext, kind_name: str, data: TrainingData) -> StageResult:
    """Measure the pending captures in the selection of `data`, unless the kind reads pixels or `data` is tables."""
    if is_segmenter_kind(kind_name):
        pair_references(context)
        return StageResult()
    return StageResult() if data.tables else measure_filtered_captures(context, cast(CaptureFilters, data.selection))


def train_model(
    context: RunContext, kind_name: str, name: str, data: TrainingData, options: Mapping[str, Any] | None = None
) -> StageResult:
    """Measure the pending training captures, then train and store a new version of a model.

    Args:
        context: The run's context.
        kind_name: The kind's name in the `phenomill.models` registry.
        name: The model's name.
        data: Specifies the training data.
        options: Overrides of the kind's settings; None values are ignored.
    """
    settings = resolve_training_settings(context.config.settings, kind_name, options)
    validate_model_name(context.ledger.get_snapshot(), name, kind_name)
    return measure_training_captures(context, kind_name, data) + train_version(context, kind_name, name, data, settings)


def train_version(context: RunContext, kind_name: str, name: str, data: TrainingData, settings: Section) -> StageResult:
    """Train and store a version like `train_model`, but with resolved `settings` and without measuring captures."""
    kind = MODEL_KINDS.get(kind_name)
    trained_model = kind.train_model(context, name, data, settings)
    with show_activity("Rendering the report"):
        report_html = kind.render_report(context.ledger.get_snapshot(), name, trained_model)
    return add_version(context, kind_name, name, trained_model, report_html)
