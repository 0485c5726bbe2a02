"""Train the stress classifier, and render its report."""

from functools import partial

import numpy as np
from dask_ml.model_selection import GridSearchCV

from ....schemas.cards import FusionCard
from ....schemas.errors import ModelError
from ....schemas.training import FusionSettings
from ...common.progress import show_activity
from ...ledger.snapshot import Snapshot
from ...models.fusion.fitting import LabeledDataset, compute_feature_importance, fit_classifier
from ...models.fusion.splits import split_groups
from ...pipeline.context import RunContext
from ...reporting.fusion import render_fusion_report
from ..interface import TrainedModel, TrainingData
from .samples import Samples, read_archive_samples
from .tables import read_table_samples

# The kernel matrix is large and each fit is short, so the search runs on the threads of one process.
create_grid_search = partial(GridSearchCV, scheduler="threads")


def read_samples(context: RunContext, data: TrainingData) -> Samples:
    """Return the labeled samples that `data` specifies."""
    if data.tables:
        return read_table_samples(data.tables, data.label, data.group, data.key, data.columns)
    return read_archive_samples(context.ledger.get_snapshot(), data.label, data.selection, data.sources, data.group)


def split_samples(samples: Samples, seed: int) -> tuple[LabeledDataset, list[str]]:
    """Split `samples` into training, validation and test data, and return the dataset and the class names."""
    if not samples.labels:
        raise ModelError("no sample has both a label and its features")
    class_names, labels = np.unique(samples.labels, return_inverse=True)
    groups = np.array(samples.groups)
    split = split_groups(labels, class_names.tolist(), groups, seed, samples.unit)
    return LabeledDataset(samples.sources, samples.values, labels, groups, split), class_names.tolist()


def train_model(
    context: RunContext, name: str, data: TrainingData, settings: FusionSettings
) -> TrainedModel[FusionCard]:
    """Fit a classifier of `data.label`, and evaluate it on held-out groups."""
    samples = read_samples(context, data)
    dataset, class_names = split_samples(samples, settings.seed)
    with show_activity(f"Training {name}"):
        fit = fit_classifier(dataset, settings, create_grid_search)
        importances = compute_feature_importance(fit.classifier, dataset)
    card = FusionCard(
        settings=settings,
        trained_on=samples.description,
        label=data.label,
        classes=class_names,
        sources=samples.sources,
        split_by=samples.unit,
        parts={
            "training": len(dataset.split.train),
            "validation": len(dataset.split.validation),
            "test": fit.test.samples,
        },
        method=fit.method,
        trials=fit.trials,
        test=fit.test,
        notes=samples.notes,
    )
    summary = f"{data.label} by {card.method}: held-out accuracy {card.test}, n = {card.test.samples}"
    weights = fit.classifier.to_arrays()
    return TrainedModel(card, weights, samples.scope, summary, samples.sheet_labels, card.notes, importances)


def render_report(snapshot: Snapshot, name: str, trained_model: TrainedModel[FusionCard]) -> str:
    """Return the HTML report on the classifier `name`."""
    return render_fusion_report(name, trained_model.card, trained_model.report_inputs)
