"""The plant page: one plant's values, spectra, thumbnails and maps over time."""

import base64
from typing import Any

import numpy as np
from starlette.requests import Request
from starlette.responses import Response

from ...engine.ledger.snapshot import Snapshot
from ...engine.query.capture_results import get_attempts_by_stage
from ...engine.query.plant_history import (
    list_extra_sheet_values,
    list_plant_captures,
    read_plant_values,
    sample_plant_spectra,
)
from ...engine.reporting import charts
from ...engine.reporting.thumbnails import Thumbnail
from ...engine.reporting.time_courses import get_day_label, plot_daily_means
from ...engine.storage import features
from ...schemas.errors import SettingsError
from .rendering import render_page

_TRAITS = ("drought_score", "area_px", "green_share", "ndvi_mean", "fv_fm_mean", "stress_class")
_MAX_SPECTRA = 8
_MAX_CAPTURES = 60


def render_plant(snapshot: Snapshot, request: Request) -> Response:
    """Render the page of the plant that the query parameters `experiment` and `plant` identify."""
    experiment, plant_id = (request.query_params.get(name, "") for name in ("experiment", "plant"))
    if not (captures := list_plant_captures(snapshot, experiment, plant_id)):
        raise SettingsError(f"there is no plant {plant_id!r} in the experiment {experiment!r}")
    values = read_plant_values(snapshot, experiment, plant_id, _TRAITS).to_pandas()
    latest_captures = captures[-_MAX_CAPTURES:]
    return render_page(
        "plant.html",
        plant=captures[-1],
        sheet_values=list_extra_sheet_values(snapshot, captures[-1]),
        captures=latest_captures,
        values_by_capture={
            capture.capture_id: values[values["capture_id"] == capture.capture_id].to_dict("records")
            for capture in latest_captures
        },
        omitted_capture_count=len(captures) - len(latest_captures),
        time_course_url=_plot_plant_values(values),
        spectra_url=_plot_plant_spectra(snapshot, experiment, plant_id),
    )


def _plot_plant_values(values: Any) -> str | None:
    rows = values[values["day"].notna() & (values["trait"] != "stress_class")]
    if rows["day"].nunique() < 2:
        return None
    means = rows.rename(columns={"trait": "panel", "origin": "line", "value": "mean"}).assign(half_width=0)
    colors = charts.assign_colors(sorted(set(means["line"])))
    return plot_daily_means(means, "", get_day_label(values["is_treated"].any()), colors, share_y=False)


def _plot_plant_spectra(snapshot: Snapshot, experiment: str, plant_id: str) -> str | None:
    if not (spectra := sample_plant_spectra(snapshot, experiment, plant_id, _MAX_SPECTRA)):
        return None
    latest_spectrum = spectra[-1]
    curves = {
        spectrum.label: np.array(spectrum.values, float)
        for spectrum in spectra
        if spectrum.wavelengths == latest_spectrum.wavelengths
    }
    return charts.plot_spectra(np.array(latest_spectrum.wavelengths), curves, latest_spectrum.protocol.capitalize())


def render_thumbnail(snapshot: Snapshot, request: Request) -> Response:
    """Render a JPEG of the capture in the query parameter `capture`.

    The parameter `kind` selects the overlay: a map of "fv_fm" or "ndvi"; "archetypes", the senescence under the
    drought model in the parameter `model`; or by default the mask's outline.
    """
    capture_id, overlay = (request.query_params.get(name, "") for name in ("capture", "kind"))
    attempt_ids = get_attempts_by_stage(snapshot, capture_id)
    if "mask" not in attempt_ids:
        raise SettingsError(f"capture {capture_id!r} has no mask")
    thumbnail = Thumbnail(snapshot.store, attempt_ids["mask"])
    if overlay == "archetypes" and "features" in attempt_ids:
        from ...engine.training.drought.scoring import load_drought_model

        model_record = snapshot.get_model(request.query_params.get("model", ""))
        if model_record.kind != "drought" or model_record.stage not in attempt_ids:
            raise SettingsError(f"capture {capture_id!r} has no score of {model_record.name}")
        model, _ = load_drought_model(snapshot.store, model_record.attempt_id)
        coefficients, _ = model.compute_coefficients(features.read_superpixels(snapshot.store, attempt_ids["features"]))
        labels = features.read_superpixel_image(snapshot.store, attempt_ids["features"])
        url = thumbnail.draw_superpixel_map(labels, coefficients @ model.senescence, charts.GREEN_TO_BROWN)
    elif overlay in ("fv_fm", "ndvi"):
        from ...engine.pipeline.maps import compute_trait_maps

        if (image := compute_trait_maps(snapshot, capture_id, [overlay]).get(overlay)) is None:
            raise SettingsError(f"capture {capture_id!r} has no {overlay} map")
        url = thumbnail.draw_map(image)
    else:
        url = thumbnail.draw_outlines()
    return Response(base64.b64decode(url.partition(",")[2]), media_type="image/jpeg")
