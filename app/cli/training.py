"""The commands that train the drought and segmentation models, and the output that all training commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import App, Parameter

from ...schemas.errors import SettingsError
from .dry_runs import preview_training
from .options import (
    CURRENT_DIRECTORY,
    DEFAULT_CLUSTER,
    NO_SELECTION,
    ClusterOptions,
    DryRunSwitch,
    ProjectDirectory,
    SelectionOptions,
    TextList,
    import_flows,
    open_project,
    parse_pairs,
)

if TYPE_CHECKING:
    from ...engine import Project
    from ...engine.pipeline.run import Summary


train_app = App(name="train", help="Train the drought model, the stress classifier or a segmenter.")


def print_training_summary(project: Project, summary: Summary) -> int:
    """Print the trained model and the summary of its run, and return the exit status."""
    from .printing import print_model, print_summary

    assert summary.model is not None
    print_model(project, summary.model)
    return print_summary(summary)


@train_app.command(name="drought")
def train_drought(
    *,
    name: str = "drought",
    control: str | None = None,
    archetypes: int | None = None,
    preset: Literal["default", "paper"] | None = None,
    seed: int | None = None,
    table: Annotated[list[Path] | None, Parameter(negative="")] = None,
    key: str | None = None,
    column: TextList = None,
    dry_run: DryRunSwitch = False,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    select: SelectionOptions = NO_SELECTION,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> int:
    """Fit the autoencoder and the archetypes, and compare treated plants with their controls.

    Args:
        name: The model's name. Training it again adds a version.
        control: The control treatment, if it is not called control, watered or the like.
        archetypes: The number of archetypes; by default it is determined from the data.
        preset: paper uses the published settings.
        seed: The same seed and data give the same model.
        table: Train on a table whose columns are headed by wavelengths. Further tables add metadata columns.
        key: The column on which the tables are joined.
        column: The tables' name for plant_id, experiment, genotype, treatment, date or days_after_treatment,
            as in genotype=Species.
    """
    config = open_project(project)
    if table and select.get_filters():
        raise SettingsError("a selection applies to the archive, and cannot be combined with --table")
    settings = {"control": control, "archetypes": archetypes, "preset": preset, "seed": seed}
    resolved_settings = config.settings.drought.merge_options(**settings)
    columns = parse_pairs(column, "--column MEANING=COLUMN")
    if dry_run:
        from ...engine.training.interface import TrainingData

        data = TrainingData.from_table_list(select.get_filters(), table or [], key, columns)
        return preview_training(config, "drought", name, data, resolved_settings)
    flows = import_flows()
    summary = flows.train_drought(
        config.directory, name, select.get_filters(), settings, table, key, columns, cluster.workers, cluster.scheduler
    )
    return print_training_summary(config, summary)


@train_app.command(name="segmentation")
def train_segmentation(
    *,
    name: str = "segmentation",
    modality: Literal["rgb", "hyperspectral", "fluorescence"] | None = None,
    steps: int | None = None,
    seed: int | None = None,
    dry_run: DryRunSwitch = False,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    select: SelectionOptions = NO_SELECTION,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> int:
    """Learn to find the plants from the masks that were supplied with `ingest --masks`.

    Args:
        name: The model's name. Training it again adds a version.
        modality: The captures to train on, if masks were supplied for several modalities.
        steps: The number of training steps, to which the time is proportional.
        seed: The same seed and data give the same model.
    """
    from ...schemas.training import SegmenterTrainingSettings

    config, settings = open_project(project), {"modality": modality, "steps": steps, "seed": seed}
    resolved_settings = SegmenterTrainingSettings().merge_options(**settings)
    if dry_run:
        from ...engine.training.interface import TrainingData

        return preview_training(config, "segmentation", name, TrainingData(select.get_filters()), resolved_settings)
    summary = import_flows().train_segmentation(
        config.directory, name, select.get_filters(), settings, cluster.workers, cluster.scheduler
    )
    return print_training_summary(config, summary)
