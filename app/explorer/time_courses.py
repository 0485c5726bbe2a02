"""The time course page: one trait by genotype and treatment, with downloads."""

import tempfile
from typing import Any, cast

from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from ...engine.export.writers import WRITERS
from ...engine.ledger.snapshot import Snapshot
from ...engine.query.control_comparison import include_controls, list_control_treatments
from ...engine.query.filters import Filters
from ...engine.query.time_courses import (
    MENU_FILTERS,
    Panel,
    list_filter_values,
    list_menu_traits,
    list_panels_and_plants,
    select_default_trait,
)
from ...engine.query.trait_query import Shape, TraitQuery
from ...engine.reporting import charts
from ...engine.reporting.time_courses import NO_GENOTYPE_LABEL, NO_TREATMENT_LABEL, get_day_label, plot_daily_means
from ...schemas.catalog import ORGANS
from ...schemas.errors import SettingsError
from .rendering import build_url, render_page

_MAX_PANELS = 8
_MAX_PLANTS = 150


def _parse_filters(request: Request) -> dict[str, list[str]]:
    names = (*MENU_FILTERS, "plant", "trait", "organ", "model", "instrument", "view", "zoom")
    return {name: values for name in names if (values := list(filter(None, request.query_params.getlist(name))))}


def _build_query(request: Request, filter_values: dict, shape: Shape | None = None) -> TraitQuery:
    subtract_controls, filters = request.query_params.get("against"), cast(Filters, filter_values)
    return TraitQuery(
        shape or ("against_control" if subtract_controls else "summary"),
        include_controls(filters) if subtract_controls and shape == "long" else filters,
        ["experiment", "genotype", "treatment", "days_after_treatment"],
    )


def render_time_courses(snapshot: Snapshot, request: Request) -> Response:
    """Render one trait's time courses for the filters in the query string; `against` subtracts the controls."""
    filters = _parse_filters(request)
    filters |= {
        "trait": filters.get("trait", [])[:1] or [select_default_trait(snapshot, filters)],
        "organ": filters.get("organ", ["plant"])[:1],
    }
    panels, plants = list_panels_and_plants(snapshot, filters, _MAX_PLANTS)
    visible_panels = panels[:_MAX_PANELS]
    # Summarize only the groups that are plotted.
    visible_values = {
        name: sorted({panel[index] for panel in visible_panels}, key=str)
        for index, name in enumerate(("genotype", "experiment"))
    }
    panel_filters = {
        name: values for name, values in visible_values.items() if len(panels) > _MAX_PANELS and None not in values
    }
    query = _build_query(request, filters | panel_filters)
    result = query.execute(snapshot)
    summary = result.rows.read_all().to_pandas()
    subtract_controls = request.query_params.get("against")

    def build_download_url(shape: str, file_format: str) -> str:
        return build_url("/download", **filters, against=subtract_controls, shape=shape, format=file_format)

    return render_page(
        "time_courses.html",
        filters=filters,
        subtract_controls=subtract_controls,
        menu_options=list_filter_values(snapshot) | {"organ": ORGANS},
        traits=list_menu_traits(snapshot, filters["trait"][0]),
        figures=_plot_figures(summary, query, set(visible_panels), list_control_treatments(snapshot)),
        notes=result.notes,
        omitted_panel_count=len(panels) - len(visible_panels),
        genotypes=sorted({panel.genotype for panel in panels if panel.genotype}),
        plants=plants,
        build_download_url=build_download_url,
    )


def _plot_figures(summary: Any, query: TraitQuery, panels: set[Panel], controls: list[str]) -> list[dict]:
    """Plot one figure for each group of values that must not be pooled with another."""
    is_difference = query.shape == "against_control"
    genotypes = summary["genotype"].astype(object).where(summary["genotype"].notna(), None)
    summary = summary.loc[[pair in panels for pair in zip(genotypes, summary["experiment"], strict=True)]]
    summary = summary.assign(day=summary["days_after_treatment"], is_treated=summary["days_after_treatment"].notna())
    if "date" in summary:
        days = summary["date"].map(lambda date: date.toordinal(), na_action="ignore").astype(float)
        summary["day"] = summary["day"].fillna(days - days.groupby(summary["experiment"]).transform("min"))
    if not len(summary := summary.dropna(subset="day")):
        return []
    estimates = summary["difference" if is_difference else "mean"]
    means = summary.assign(
        panel=summary["genotype"].fillna(NO_GENOTYPE_LABEL) + "\n" + summary["experiment"],
        line=summary["treatment"].fillna(NO_TREATMENT_LABEL),
        mean=estimates,
        half_width=(summary["high"] - estimates).fillna(0),
    )
    colors = charts.assign_treatment_colors(means["line"], controls)
    group_columns = ["is_treated", "trait", "model", "label", "modality", "calibrated"]
    figures = []
    for key, rows in means.groupby(group_columns + (["control"] if is_difference else []), dropna=False):
        is_treated, trait, model, label, modality, is_calibrated, *control = key
        caption_parts = [f"model {model}" if isinstance(model, str) else modality]
        if not is_calibrated:
            caption_parts.append("uncalibrated")
        if isinstance(label, str):
            caption_parts.append(f"classed as {label}")
        y_label = " less ".join([trait, *control])
        url = plot_daily_means(rows, y_label, get_day_label(is_treated), colors, draw_zero_line=is_difference)
        figures.append({"caption": ", ".join(caption_parts), "url": url})
    return figures


def serve_download(snapshot: Snapshot, request: Request) -> Response:
    """Serve the result for the filters in the query string as a file, in its `shape` and `format`."""
    shape, file_format = (request.query_params.get(name, "") for name in ("shape", "format"))
    if file_format not in WRITERS:
        raise SettingsError(f"format must be one of {', '.join(WRITERS)}, got {file_format!r}")
    result = _build_query(request, _parse_filters(request), cast(Shape, shape) or None).execute(snapshot)
    file = tempfile.SpooledTemporaryFile(32 << 20)  # noqa: SIM115  The response's background task closes it.
    WRITERS[file_format](result.rows, file)
    file.seek(0)
    headers = {"Content-Disposition": f'attachment; filename="phenomill-{shape or "summary"}.{file_format}"'}
    return StreamingResponse(
        iter(lambda: file.read(1 << 20), b""), 200, headers, "application/octet-stream", BackgroundTask(file.close)
    )
