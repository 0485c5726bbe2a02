"""The nightly, backfill and maintenance flows."""

from pathlib import Path
from typing import Any, cast

from ..engine.maintenance.cleanup import create_upkeep_stage, run_maintenance_if_changed
from ..engine.maintenance.webhook import notify_on_failure
from ..engine.nightly import run_backfill, run_nightly
from ..engine.pipeline.run import Run, Summary
from ..engine.project import Project
from .preloading import preload_report_modules
from .steps import create_run, flow, publish_summary


@flow(name="phenomill-nightly")
def nightly(
    project: str | Path = ".", workers: int | None = None, scheduler: str | None = None, retry: bool = False
) -> Summary:
    """Ingest the configured sources, process new captures, recompute stale results, and write the report.

    Args:
        project: The project directory. Its setting `night.stale_minutes` limits the time spent on stale results.
        workers: The number of local worker processes.
        scheduler: The address of a running Dask scheduler.
        retry: Whether to retry quarantined files and jobs.

    Returns:
        The run's counts, failures, notes and report.
    """
    with notify_on_failure(Path(project)):
        run = create_run(project, "nightly", workers, scheduler)
    with notify_on_failure(Path(project), run), run, preload_report_modules():
        run_nightly(run, retry)
    return publish_summary(run)


@flow(name="phenomill-backfill")
def backfill(
    project: str | Path = ".",
    selection: dict[str, Any] | None = None,
    hours: float | None = None,
    retry: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Summary:
    """Compute the stale and missing results of the selected captures.

    Args:
        project: The project directory.
        selection: Capture filters, such as `{"season": 2026}`; by default all captures.
        hours: The time limit in hours; by default none.
        retry: Whether to retry quarantined jobs.
        workers: The number of local worker processes.
        scheduler: The address of a running Dask scheduler.

    Returns:
        The run's counts, failures and notes.
    """
    with create_run(project, "backfill", workers, scheduler) as run:
        run_backfill(run, cast(Any, selection or {}), hours, retry)
        run.execute_stage("upkeep", run_maintenance_if_changed)
    return publish_summary(run)


@flow(name="phenomill-upkeep")
def upkeep(
    project: str | Path = ".",
    prune: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Summary:
    """Compact the tables, and delete the orphaned objects of unfinished runs.

    Args:
        project: The project directory.
        prune: Whether to also delete the masks and features that newer ones have replaced.
        dry_run: Whether to only count what would be deleted.
        workers: The number of local worker processes, which verify the captures before pruning.
        scheduler: The address of a running Dask scheduler.

    Returns:
        The run's counts and notes. Pruning adds `pruned_masks`, `pruned_features` and `pruned_bytes`.
    """
    if dry_run:
        run = Run.create_dry_run(Project.open(project), "upkeep")
    else:
        run = create_run(project, "upkeep", workers, scheduler)
    with run:
        run.execute_stage("upkeep", create_upkeep_stage(prune, dry_run))
    return run.get_summary() if dry_run else publish_summary(run)
