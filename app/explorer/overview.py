"""The explorer's project, run and model pages."""

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from ...engine.ledger.snapshot import Snapshot
from ...engine.query.overview import (
    count_captures_by_status,
    find_model,
    find_run_report,
    list_current_failures,
    list_model_versions,
    list_run_failures,
    list_runs,
    summarize_experiments,
)
from ...engine.reporting.run_counts import describe_counts
from ...engine.storage import keys, registry
from ...schemas.errors import SettingsError
from .rendering import render_page

_MAX_FAILURES = 200
_MAX_RUNS = 30


def render_overview(snapshot: Snapshot, request: Request) -> Response:
    """Render the start page: experiments, current failures and the latest runs."""
    return render_page(
        "overview.html",
        project_name=snapshot.directory.name,
        counts=count_captures_by_status(snapshot),
        experiments=summarize_experiments(snapshot),
        runs=list_runs(snapshot, _MAX_RUNS),
        failures=list_current_failures(snapshot, _MAX_FAILURES),
        describe_counts=describe_counts,
    )


def render_run(snapshot: Snapshot, request: Request) -> Response:
    """Render the counts and failures of the run whose id is the query parameter `run`."""
    run_id = request.query_params.get("run", "")
    if not (runs := list_runs(snapshot, 1, run_id)):
        raise SettingsError(f"there is no run {run_id!r}")
    failures = list_run_failures(snapshot, run_id, _MAX_FAILURES)
    return render_page("run.html", run=runs[0], failures=failures, describe_counts=describe_counts)


def render_model_list(snapshot: Snapshot, request: Request) -> Response:
    """Render the list of all model versions."""
    return render_page("models.html", models=list_model_versions(snapshot))


def render_model(snapshot: Snapshot, request: Request) -> Response:
    """Render the card of the model version in the query parameter `id`."""
    model_id = request.query_params.get("id", "")
    if not (model := find_model(snapshot, model_id)):
        raise SettingsError(f"there is no model {model_id!r}")
    return render_page("model.html", model=model, card=registry.read_card(snapshot.store, model.attempt_id))


def serve_report(snapshot: Snapshot, request: Request) -> Response:
    """Serve the stored report of the query parameter `run` or `model`. Its key comes from the ledger, never the URL."""
    run_id, model_id = (request.query_params.get(name, "") for name in ("run", "model"))
    if not (report_key := find_run_report(snapshot, run_id)):
        if not (model := find_model(snapshot, model_id)):
            raise SettingsError(f"there is no report for run={run_id!r} or model={model_id!r}")
        report_key = keys.get_model_report_key(model.attempt_id)
    return HTMLResponse(snapshot.store.read_bytes(report_key))
