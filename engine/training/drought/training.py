"""Train a drought model, and render its report."""

from typing import Any

import numpy as np
import pandas as pd

from ....schemas.cards import ArchetypeOrigin, DroughtCard
from ....schemas.training import DroughtSettings
from ....schemas.treatments import find_control_treatments
from ...common.progress import show_activity
from ...ledger.snapshot import Snapshot
from ...models.drought.analysis import analyze_drought_fit
from ...models.drought.fitting import DroughtFit, fit_drought
from ...pipeline.context import RunContext
from ...reporting.drought import render_drought_report
from ...reporting.findings import describe_drought_response, describe_omissions
from ...storage import keys, registry
from ..interface import TrainedModel, TrainingData
from .corpus import NO_GENOTYPE, load_archive_corpus, read_table_corpus


def train_model(
    context: RunContext, name: str, data: TrainingData, settings: DroughtSettings
) -> TrainedModel[DroughtCard]:
    """Fit the autoencoder and the archetypes on `data`, and compare the treated plants with their controls."""
    if data.tables:
        corpus = read_table_corpus([*data.tables.values()], data.key, data.columns, settings)
    else:
        corpus = load_archive_corpus(context, data.selection, settings)
    groups = corpus.groups
    # Validates `settings.control` before the fit.
    find_control_treatments(groups.loc[:, "treatment"].dropna(), settings.control)
    try:
        with show_activity(f"Training {name}"):
            fit = fit_drought(
                corpus.rows, groups["size"].to_numpy(), groups["plant"].to_numpy(), corpus.wavelengths, settings
            )
    finally:
        context.config.store.delete_tree(keys.get_scratch_key(context.ledger.run_id))
    with show_activity("Comparing with controls"):
        analysis = analyze_drought_fit(fit, groups, settings)
    card = DroughtCard(
        settings=settings,
        trained_on=corpus.description,
        calibrated=corpus.is_calibrated,
        wavelengths=(corpus.wavelengths[0], corpus.wavelengths[-1], len(corpus.wavelengths)),
        spectrum_count=int(groups["size"].to_numpy().sum()),
        sampled_count=len(fit.sample),
        training_error=fit.training_error,
        held_out_error=fit.held_out_error,
        senescence=fit.model.senescence.tolist(),
        origins=_locate_archetypes(fit, groups),
        support=fit.support,
        clusterings=analysis.clusterings,
        contrasts=analysis.contrasts,
        finding=describe_drought_response(analysis.contrasts),
        notes=[*corpus.notes, *describe_omissions(analysis.scores, analysis.controls, analysis.contrasts)],
    )
    summary = f"{len(card.senescence)} archetypes from {corpus.description}, held-out error {fit.held_out_error:.3f}"
    labels = _collect_sheet_labels(groups)
    return TrainedModel(card, fit.model.to_arrays(), corpus.scope, summary, labels, card.notes, (fit.model, analysis))


def render_report(snapshot: Snapshot, name: str, trained_model: TrainedModel[DroughtCard]) -> str:
    """Return the HTML report on the model `name`."""
    model, analysis = trained_model.report_inputs
    return render_drought_report(snapshot, name, trained_model.card, model, analysis)


def _collect_sheet_labels(groups: Any) -> registry.Labels:
    """Return the sheet values that the contrasts depend on; none if the model is trained on a table."""
    if groups["capture_id"].isna().any():
        return {}
    region_keys = groups["capture_id"] + "/" + groups["region"].astype(str)
    labels = groups[["treatment", "genotype"]].astype(object).replace({np.nan: None, NO_GENOTYPE: None})
    return {column: dict(zip(region_keys, labels[column], strict=True)) for column in labels}


def _locate_archetypes(fit: DroughtFit, groups: pd.DataFrame) -> list[ArchetypeOrigin]:
    group_offsets = np.cumsum([0, *groups["size"]])
    origins = []
    for row_index in fit.archetype_rows:
        group_index = int(np.searchsorted(group_offsets, row_index, side="right")) - 1
        group = groups.iloc[group_index]
        origins.append(
            ArchetypeOrigin(
                plant=group["plant_id"],
                position=group["position"],
                capture_id=group["capture_id"],
                region=group["region"],
                superpixel=int(row_index - group_offsets[group_index]) + 1 if group["capture_id"] else None,
            )
        )
    return origins
