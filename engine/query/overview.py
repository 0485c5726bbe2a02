"""Queries for the explorer's experiment, run and model pages."""

import json
from dataclasses import dataclass

from ..ledger import view_cache
from ..ledger.snapshot import Snapshot


@dataclass(frozen=True)
class ExperimentSummary:
    """The size of an experiment. Dates are ISO strings, or None if no capture has a time."""

    experiment: str
    season: str | None
    genotype_count: int
    treatments: list[str] | None
    plant_count: int
    capture_count: int
    first_date: str | None
    last_date: str | None


@dataclass(frozen=True)
class RunListing:
    """A finished run. `start_time` is formatted in the project's time zone."""

    run_id: str
    flow: str
    start_time: str
    report_key: str | None
    counts: dict[str, int]


@dataclass(frozen=True)
class FailureListing:
    """A source file that could not be processed."""

    source: str | None
    reason: str | None


@dataclass(frozen=True)
class ModelListing:
    """A model version. `scope` lists the experiments that it scores."""

    model_id: str
    name: str
    version: int
    is_active: bool
    summary: str
    outdated_reason: str | None
    scope: list[str]


@dataclass(frozen=True)
class ModelDetails(ModelListing):
    """A model version with the attempt id of its files. `training_time` is formatted in the project's time zone."""

    training_time: str
    attempt_id: int


def preload_views(snapshot: Snapshot) -> Snapshot:
    """Materialize the views that pages query, and return `snapshot`, which must not have run a query on them."""
    snapshot.materialize_views(view_cache.QUERY_VIEWS)
    snapshot.create_views(["_values", "_heads", "_pairings", "_captures", "_unread_sources", "runs", "models"])
    snapshot.fetch_rows(
        "SELECT (SELECT count(*) FROM _traits), (SELECT count(*) FROM _curves)"
    )  # Caches Parquet footers.
    return snapshot


def count_captures_by_status(snapshot: Snapshot) -> dict[str, int]:
    """Return the number of captures for each status that occurs."""
    return dict(snapshot.fetch_rows("SELECT status, count(*) FROM captures GROUP BY status"))


def summarize_experiments(snapshot: Snapshot) -> list[ExperimentSummary]:
    """Return a summary of each experiment, the most recently imaged first."""
    query = """
        SELECT experiment, string_agg(DISTINCT season, ', ') AS season, count(DISTINCT genotype) AS genotype_count,
            list(DISTINCT treatment ORDER BY treatment) FILTER (treatment NOTNULL) AS treatments,
            count(DISTINCT plant_id) AS plant_count, count(DISTINCT capture_id) AS capture_count,
            strftime(min(captured_at), '%Y-%m-%d') AS first_date, strftime(max(captured_at), '%Y-%m-%d') AS last_date
        FROM _regions GROUP BY experiment ORDER BY last_date DESC, experiment
    """
    return [ExperimentSummary(**row) for row in snapshot.fetch_dicts(query)]


def list_runs(snapshot: Snapshot, limit: int, run_id: str | None = None) -> list[RunListing]:
    """Return up to `limit` runs, the latest first; if `run_id` is provided, only that run."""
    query = f"""
        SELECT run_id, flow, strftime(started_at, '%Y-%m-%d %H:%M') AS start_time, report AS report_key, counts
        FROM runs WHERE $1::TEXT IS NULL OR run_id = $1 ORDER BY started_at DESC LIMIT {limit}
    """
    return [RunListing(**row | {"counts": json.loads(row["counts"])}) for row in snapshot.fetch_dicts(query, [run_id])]


def list_current_failures(snapshot: Snapshot, limit: int) -> list[FailureListing]:
    """Return up to `limit` captures whose status is "failed", ordered by source file."""
    query = f"SELECT source, reason FROM captures WHERE status = 'failed' ORDER BY source LIMIT {limit}"
    return [FailureListing(*row) for row in snapshot.fetch_rows(query)]


def list_run_failures(snapshot: Snapshot, run_id: str, limit: int) -> list[FailureListing]:
    """Return up to `limit` failures that the run `run_id` recorded, ordered by source file."""
    query = f"""
        SELECT DISTINCT coalesce(l.source.path, c.source) AS source,
            coalesce(l.source.reason, l.failure.reason) AS reason
        FROM (FROM _ledger WHERE run_id = ? AND kind IN ('failure', 'source')) l
        LEFT JOIN captures c ON c.capture_id = l.failure.capture_id
        WHERE l.kind = 'failure' OR l.source.outcome = 'failed' ORDER BY ALL LIMIT {limit}
    """
    return [FailureListing(*row) for row in snapshot.fetch_rows(query, [run_id])]


def find_run_report(snapshot: Snapshot, run_id: str) -> str | None:
    """Return the store key of the report of the run `run_id`, or None."""
    return next(
        iter(snapshot.fetch_column("SELECT report FROM runs WHERE run_id = ? AND report NOTNULL", [run_id])), None
    )


def list_model_versions(snapshot: Snapshot) -> list[ModelListing]:
    """Return every model version, ordered by name, the latest version first."""
    query = """
        SELECT model_id, name, version, active AS is_active, summary, outdated AS outdated_reason, scope
        FROM models ORDER BY name, version DESC
    """
    return [ModelListing(**row) for row in snapshot.fetch_dicts(query)]


def find_model(snapshot: Snapshot, model_id: str) -> ModelDetails | None:
    """Return the model version `model_id`, or None."""
    query = """
        SELECT key AS model_id, name, version, active AS is_active, summary, outdated AS outdated_reason, scope,
            strftime(trained_at, '%Y-%m-%d %H:%M') AS training_time, attempt AS attempt_id
        FROM _models WHERE key = ?
    """
    return next((ModelDetails(**row) for row in snapshot.fetch_dicts(query, [model_id])), None)
