"""Flows that train, promote and apply models."""

from pathlib import Path
from typing import Any

from ..engine.pipeline.run import Summary
from ..engine.training import stage
from ..engine.training import versions as versioning
from ..engine.training.interface import TrainingData
from ..schemas.training import FusionData
from .steps import create_run, flow, publish_summary


def _run_training(
    project: str | Path,
    kind: str,
    name: str,
    data: TrainingData,
    settings: dict[str, Any] | None,
    workers: int | None,
    scheduler: str | None,
) -> Summary:
    with create_run(project, f"train {kind}", workers, scheduler) as run:
        run.execute_stage("train", stage.train_model, kind, name, data, settings)
    return publish_summary(run)


@flow(name="phenomill-train-model")
def train_model(
    project: str | Path,
    kind: str,
    name: str | None = None,
    data: TrainingData | None = None,
    settings: dict[str, Any] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Summary:
    """Train a model of the registered `kind`. `name` defaults to `kind`, and `data` to the whole archive."""
    return _run_training(project, kind, name or kind, data or TrainingData(), settings, workers, scheduler)


@flow(name="phenomill-train-drought")
def train_drought(
    project: str | Path = ".",
    name: str = "drought",
    selection: dict[str, Any] | None = None,
    settings: dict[str, Any] | None = None,
    tables: list[Path] | None = None,
    key: str | None = None,
    columns: dict[str, str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Summary:
    """Fit autoencoder and archetypes on a selection of the archive, or on a table of spectra.

    `settings` overrides the project's `[drought]` section for this model.
    """
    data = TrainingData.from_table_list(selection or {}, tables or [], key, columns or {})
    return _run_training(project, "drought", name, data, settings, workers, scheduler)


@flow(name="phenomill-train-fusion")
def train_fusion(
    project: str | Path = ".",
    label: str = "treatment",
    name: str = "fusion",
    data: FusionData | None = None,
    settings: dict[str, Any] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Summary:
    """Fit a classifier of the column `label`; by default on the whole archive."""
    training_data = TrainingData.from_fusion_data(label, data or FusionData())
    return _run_training(project, "fusion", name, training_data, settings, workers, scheduler)


@flow(name="phenomill-train-segmentation")
def train_segmentation(
    project: str | Path = ".",
    name: str = "segmentation",
    selection: dict[str, Any] | None = None,
    settings: dict[str, Any] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Summary:
    """Fit a segmenter to the supplied masks in `selection`. `settings` may have `modality`, `seed` and `steps`."""
    return _run_training(project, "segmentation", name, TrainingData(selection or {}), settings, workers, scheduler)


@flow(name="phenomill-compare-fusion")
def compare_fusion(
    project: str | Path = ".",
    label: str = "treatment",
    data: FusionData | None = None,
    settings: dict[str, Any] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Summary:
    """Train and test a classifier of `label` for each single input and each fusion method, on the cluster."""
    with create_run(project, "compare fusion", workers, scheduler) as run:
        from ..engine.training.fusion.comparison import compare_methods

        training_data = TrainingData.from_fusion_data(label, data or FusionData())
        run.execute_stage("compare", compare_methods, training_data, settings)
    return publish_summary(run)


@flow(name="phenomill-promote")
def promote(
    project: str | Path, name: str, version: int | None = None, workers: int | None = None, scheduler: str | None = None
) -> Summary:
    """Score the experiments in the scope of `version` (default: the latest) of the model `name`, then activate it."""
    with create_run(project, "promote", workers, scheduler) as run:
        run.execute_stage("promote", versioning.promote_version, name, version)
    return publish_summary(run)


@flow(name="phenomill-score")
def score_versions(
    project: str | Path, name: str, versions: list[int], workers: int | None = None, scheduler: str | None = None
) -> Summary:
    """Score with `versions` of the model `name` for comparison, without activating any of them."""
    with create_run(project, "score", workers, scheduler) as run:
        run.execute_stage("score", versioning.score_with_versions, name, versions)
    return publish_summary(run)


@flow(name="phenomill-extend-scope")
def extend_scope(
    project: str | Path, name: str, experiments: list[str], workers: int | None = None, scheduler: str | None = None
) -> Summary:
    """Add `experiments` to the scope of the model `name`, and score them."""
    with create_run(project, "extend scope", workers, scheduler) as run:
        run.execute_stage("extend", versioning.extend_scope, name, experiments)
    return publish_summary(run)
