"""Commands that train, compare and apply stress classifiers."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cyclopts import Parameter

from ...schemas.errors import SettingsError
from .dry_runs import preview_training
from .options import (
    CURRENT_DIRECTORY,
    DEFAULT_CLUSTER,
    NO_SELECTION,
    ClusterOptions,
    DryRunSwitch,
    Format,
    ProjectDirectory,
    SelectionOptions,
    TextList,
    import_flows,
    open_project,
    parse_pairs,
)
from .training import print_training_summary, train_app

if TYPE_CHECKING:
    from ...schemas.training import FusionData


@Parameter(name="*", group="Data")
@dataclass(frozen=True, kw_only=True)
class DataOptions:
    label: str
    """The column that contains the classes, such as treatment. In tables, a+b combines two."""
    group: str | None = None
    """The unit that is never split between training and test: plant, tray, day or experiment; or a table's column."""
    source: TextList = None
    """In the archive, such as leaf_spectrum or stem_kinetics; by default those of these four that the plants have."""
    table: TextList = None
    """NAME=FILE: a source as a table, instead of the archive. Columns headed by numbers are its features."""
    features: TextList = None
    """NAME=a,b,c or NAME=first:last: a table's feature columns."""
    key: str | None = None
    """The column on which the tables are joined."""

    def build_fusion_data(self, select: SelectionOptions) -> FusionData:
        """Validate that these options and `select` can be combined, and return them as the flows' argument."""
        from ...schemas.training import FusionData

        if (self.source or select.get_filters()) if self.table else (self.features or self.key):
            raise SettingsError("--source and a selection apply to the archive, and --features and --key to --table")
        return FusionData(
            selection=select.get_filters(),
            sources=tuple(self.source or ()),
            tables=_parse_table_paths(self.table),
            features=parse_pairs(self.features, "--features NAME=COLUMNS"),
            key=self.key,
            group=self.group,
        )


def _parse_table_paths(options: list[str] | None) -> dict[str, Path]:
    return {name: Path(file).expanduser().resolve() for name, file in parse_pairs(options, "--table NAME=FILE").items()}


@train_app.command(name="fusion")
def train_fusion(
    *,
    data: DataOptions,
    name: str = "fusion",
    method: str | None = None,
    preset: Literal["default", "paper"] | None = None,
    seed: int | None = None,
    dry_run: DryRunSwitch = False,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    select: SelectionOptions = NO_SELECTION,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> int:
    """Fit a classifier on leaf and stem spectra and fluorescence curves, or on tables.

    Args:
        name: The model's name. Training it again adds a version.
        method: By default the best of several is selected. Otherwise linear, svm or stacked; the networks low,
            middle or high; or the two-stage features or decisions.
        preset: paper uses high-level fusion with the published schedule.
        seed: The same seed and data give the same split and model.
    """
    config, fusion_data = open_project(project), data.build_fusion_data(select)
    settings = {"method": method, "preset": preset, "seed": seed}
    resolved_settings = config.settings.fusion.merge_options(**settings)  # Validates them before Prefect starts.
    if dry_run:
        from ...engine.training.interface import TrainingData

        training_data = TrainingData.from_fusion_data(data.label, fusion_data)
        return preview_training(config, "fusion", name, training_data, resolved_settings)
    flows = import_flows()
    summary = flows.train_fusion(
        config.directory, data.label, name, fusion_data, settings, cluster.workers, cluster.scheduler
    )
    return print_training_summary(config, summary)


@train_app.command(name="compare")
def compare_fusion_methods(
    *,
    data: DataOptions,
    preset: Literal["default", "paper"] | None = None,
    seed: int | None = None,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    select: SelectionOptions = NO_SELECTION,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> int:
    """Compare each source alone with every fusion method. No model is stored.

    Args:
        preset: paper uses the published schedule.
        seed: The same seed and data give the same split.
    """
    from .output import print_table
    from .printing import print_summary

    config, fusion_data, settings = (
        open_project(project),
        data.build_fusion_data(select),
        {"preset": preset, "seed": seed},
    )
    flows = import_flows()
    summary = flows.compare_fusion(
        config.directory, data.label, fusion_data, settings, cluster.workers, cluster.scheduler
    )
    print_table(
        ["sources", "method", "test accuracy"], ([row.sources, row.method, str(row.test)] for row in summary.compared)
    )
    return print_summary(summary)


def predict_classes(
    *,
    table: TextList,
    name: str = "fusion",
    key: str | None = None,
    format: Format = "table",
    project: ProjectDirectory = CURRENT_DIRECTORY,
) -> None:
    """Apply the active classifier to tables: one output row per input row, with the column `predicted`.

    Args:
        table: NAME=FILE for each of the model's sources.
        name: The model's name.
        key: The column on which the tables are joined.
    """
    from ...engine.training.prediction import predict_tables
    from .output import write_result

    predictions = predict_tables(open_project(project).snapshot(), name, _parse_table_paths(table), key)
    write_result(predictions.to_reader(), format)
