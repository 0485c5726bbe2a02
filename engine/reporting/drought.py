"""The report on a drought model."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from ...schemas.cards import DroughtCard
from ..imaging.label_mask import find_region_indices
from ..ledger.snapshot import Snapshot
from ..models.drought.analysis import DroughtAnalysis
from ..models.drought.archetypes import MIN_ARCHETYPE_SHARE, MIN_CAPTURE_FRACTION
from ..models.drought.model import DroughtModel
from ..query.capture_results import get_attempts_by_stage
from ..storage import features
from . import charts
from .rendering import render_template
from .thumbnails import Thumbnail
from .time_courses import plot_time_course


def render_drought_report(
    snapshot: Snapshot, name: str, card: DroughtCard, model: DroughtModel, analysis: DroughtAnalysis
) -> str:
    """Render the report on a drought model as an HTML page.

    Args:
        snapshot: The project state from which the captures' thumbnails are read.
        name: The name of the model.
        card: The model's card.
        model: The fitted model.
        analysis: The scores, controls and embeddings of the training data.
    """
    scores: Any = analysis.scores.dropna(subset="score")
    colors = charts.assign_treatment_colors(scores["treatment"].dropna(), analysis.controls)
    labels = [f"Archetype {number} ({senescence:.2f})" for number, senescence in enumerate(card.senescence, 1)]
    is_plant_criterion = card.settings.keep == "some_plants"
    rankings = groupby(card.contrasts, lambda contrast: (contrast.experiment, contrast.treatment))
    return render_template(
        "drought.html",
        name=name,
        card=card,
        rankings=[(*key, list(contrasts)) for key, contrasts in rankings],
        time_course_urls={
            experiment: plot_time_course(rows, "Drought score", "Day", colors)
            for experiment, rows in scores.dropna(subset="day").groupby("experiment")
        },
        spectra_url=charts.plot_spectra(
            model.wavelengths,
            dict(zip(labels, model.spectra, strict=True)),
            "Relative to its mean" if model.normalize else "Value",
        ),
        support_url=card.support
        and charts.plot_bars(
            card.support,
            MIN_CAPTURE_FRACTION if is_plant_criterion else MIN_ARCHETYPE_SHARE,
            "Archetype, as found",
            f"Captures with a share of {MIN_ARCHETYPE_SHARE}" if is_plant_criterion else "Mean share",
        ),
        origins=list(_iter_origin_thumbnails(snapshot, card)),
        archetype_maps=list(_iter_archetype_maps(snapshot, model, scores)),
        embedding_url=analysis.embeddings and charts.plot_embeddings(analysis.embeddings, colors),
    )


def _load_thumbnail(snapshot: Snapshot, capture_id: str) -> tuple[Thumbnail, int]:
    """Return a capture's thumbnail and the attempt id of its features."""
    attempt_ids = get_attempts_by_stage(snapshot, capture_id)
    return Thumbnail(snapshot.store, attempt_ids["mask"]), attempt_ids["features"]


def _iter_origin_thumbnails(snapshot: Snapshot, card: DroughtCard) -> Iterator[dict]:
    for origin in card.origins:
        url = None
        if origin.capture_id:
            thumbnail, features_attempt_id = _load_thumbnail(snapshot, origin.capture_id)
            superpixel_indices = find_region_indices(
                features.read_superpixels(snapshot.store, features_attempt_id).part, origin.region or 1
            )
            labels = features.read_superpixel_image(snapshot.store, features_attempt_id)
            url = thumbnail.draw_circle(labels == superpixel_indices[(origin.superpixel or 1) - 1] + 1)
        yield {"origin": origin, "url": url}


def _iter_archetype_maps(snapshot: Snapshot, model: DroughtModel, scores: Any) -> Iterator[dict]:
    """Yield each archetype's coefficient map for the captures with the lowest, median and highest score."""
    sorted_scores = scores.dropna(subset="capture_id").sort_values("score")
    for index in sorted({0, len(sorted_scores) // 2, len(sorted_scores) - 1} if len(sorted_scores) else ()):
        capture = sorted_scores.iloc[index]
        thumbnail, features_attempt_id = _load_thumbnail(snapshot, capture["capture_id"])
        coefficients, _ = model.compute_coefficients(features.read_superpixels(snapshot.store, features_attempt_id))
        labels = features.read_superpixel_image(snapshot.store, features_attempt_id)
        coefficient_urls = [thumbnail.draw_superpixel_map(labels, column) for column in coefficients.T]
        yield {
            "capture": capture.to_dict(),
            "mask_url": thumbnail.draw_outlines(),
            "coefficient_urls": coefficient_urls,
        }
