"""The report of a nightly run: the status of every capture, mask thumbnails and time courses."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from ...schemas.errors import StorageError
from ..ledger.snapshot import Snapshot
from ..query.control_comparison import list_control_treatments
from ..query.nightly_report import (
    ReportCapture,
    count_predicted_classes,
    read_experiment_values,
    select_report_content,
)
from ..query.status import get_status
from . import charts
from .rendering import render_template
from .run_counts import describe_counts
from .thumbnails import Thumbnail
from .time_courses import get_day_label, plot_time_course

_MAX_CAPTURES = 5000
_MAX_THUMBNAILS = 48
_MAX_EXPERIMENTS = 6
_TRAIT_LABELS = {"drought_score": "Drought score", "ndvi_mean": "NDVI", "area_px": "Area (px)", "fv_fm_mean": "Fv/Fm"}


def render_nightly_report(
    snapshot: Snapshot, run_id: str, counts: Mapping[str, int], failures: list[str], since_sequence: int
) -> str:
    """Render the report of a run as an HTML page.

    Args:
        snapshot: The project state after the run.
        run_id: The id of the run.
        counts: The run's counts of processed items, by kind.
        failures: The run's error messages.
        since_sequence: The ledger's sequence number at the previous report; later changes are listed first.
    """
    content = select_report_content(
        snapshot,
        since_sequence,
        max_captures=_MAX_CAPTURES,
        max_thumbnails=_MAX_THUMBNAILS,
        max_experiments=_MAX_EXPERIMENTS,
    )
    project_status = get_status(snapshot, since_sequence, check_files=False)
    return render_template(
        "nightly.html",
        run_id=run_id,
        report_time=datetime.now(ZoneInfo(snapshot.settings.timezone)),
        run_summary=describe_counts(counts),
        status=project_status.to_dict(),
        run_errors=[
            message
            for message in failures
            if not any(row["reason"] in message for row in project_status.failed_captures)
        ],
        captures=content.captures,
        thumbnails=[_draw_thumbnail(snapshot, capture) for capture in content.thumbnail_captures],
        experiments=list(_iter_experiment_sections(snapshot, content.experiments)),
    )


def _draw_thumbnail(snapshot: Snapshot, capture: ReportCapture) -> dict:
    assert capture.mask_attempt_id is not None
    try:
        return {"capture": capture, "url": Thumbnail(snapshot.store, capture.mask_attempt_id).draw_outlines()}
    except StorageError as error:
        return {"capture": capture, "url": None, "error": str(error)}


def _iter_experiment_sections(snapshot: Snapshot, experiments: list[str]) -> Iterator[dict]:
    for experiment in experiments:
        values: Any = read_experiment_values(snapshot, experiment, list(_TRAIT_LABELS)).to_pandas()
        day_label = get_day_label(values["is_treated"].any())
        colors = charts.assign_treatment_colors(values["treatment"].dropna(), list_control_treatments(snapshot))
        figures = []
        for trait, label in _TRAIT_LABELS.items():
            rows = values[values["trait"] == trait]
            if len(rows):
                # Values of different origins are never pooled: plot the most frequent origin of the latest round.
                origin = rows.loc[rows["round"] == rows["round"].max(), "origin"].mode()[0]
                url = plot_time_course(rows[rows["origin"] == origin], label, day_label, colors)
                figures.append({"label": label, "origin": origin, "url": url})
        class_counts = count_predicted_classes(snapshot, experiment)
        if figures or class_counts:
            yield {"name": experiment, "figures": figures, "class_counts": class_counts}
