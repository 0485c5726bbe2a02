"""The one definition of the nightly stage sequence, which the flows, the demo and dry runs all follow."""

import math
import time

from .ingest.stage import ingest_configured_sources
from .ledger.repositories.results import CaptureSelection
from .maintenance.cleanup import run_maintenance_if_changed
from .maintenance.report_stage import write_report
from .pipeline.run import Run
from .pipeline.stages import DEFERRED_COUNT, EXPIRED_DEADLINE, measure_pending_captures, score_pending_captures
from .query.filters import CaptureFilters
from .query.selection import select_capture_ids
from .storage import keys

_BACKFILL_INTERVAL_SECONDS = 600


def run_nightly(run: Run, retry: bool = False) -> None:
    """Execute all nightly stages in `run`. With `retry`, quarantined files and jobs are tried again."""
    process_sources(run, retry, with_interim_report=True)
    finish_nightly(run)


def process_sources(run: Run, retry: bool = False, with_interim_report: bool = False) -> None:
    """Ingest and measure the new files of the configured sources, and compute what is still pending."""
    run.execute_stage("ingest", ingest_configured_sources, retry, with_measuring=True)
    process_captures(run, retry, with_interim_report)


def process_captures(run: Run, retry: bool = False, with_interim_report: bool = False) -> None:
    """Compute what is new, and then what is stale for `night.stale_minutes`.

    With `with_interim_report`, the new captures are reported before the stale work, which may take hours.
    """
    selection, stale_minutes = CaptureSelection(retry=retry), run.context.config.settings.night.stale_minutes
    if _measure_and_score(run, selection, EXPIRED_DEADLINE) and stale_minutes:
        if with_interim_report and run.result.counts["features"]:
            del run.result.counts[DEFERRED_COUNT]
            _report_progress(run)
        _measure_and_score(run, selection, time.monotonic() + 60 * stale_minutes, " stale")


def finish_nightly(run: Run) -> None:
    """Write the report, and run maintenance."""
    _report_progress(run)
    run.execute_stage("upkeep", run_maintenance_if_changed)


def run_backfill(run: Run, filters: CaptureFilters, hours: float | None = None, retry: bool = False) -> None:
    """Compute all that is pending among the captures that `filters` select, for at most `hours`.

    Every ten minutes it yields the lock to any run that is waiting.
    """
    capture_ids = select_capture_ids(run.context.ledger.get_snapshot(), filters)
    selection = CaptureSelection(capture_ids, retry, new_first=False)
    deadline = time.monotonic() + (math.inf if hours is None else 3600 * hours)
    while _measure_and_score(run, selection, min(time.monotonic() + _BACKFILL_INTERVAL_SECONDS, deadline)):
        if time.monotonic() >= deadline:
            return
        run.yield_lock()


def _measure_and_score(run: Run, selection: CaptureSelection, stale_deadline: float, name_suffix: str = "") -> int:
    """Return the number of jobs that `stale_deadline` left for later. It replaces that of an earlier pass."""
    del run.result.counts[DEFERRED_COUNT]
    run.execute_stage(f"measure{name_suffix}", measure_pending_captures, selection, stale_deadline, with_scores=True)
    run.execute_stage(f"score{name_suffix}", score_pending_captures, selection, stale_deadline)
    return run.result.counts[DEFERRED_COUNT]


def _report_progress(run: Run) -> None:
    if run.execute_stage("report", write_report, run.result).report == keys.get_run_report_key(run.run_id):
        run.commit_run_record()  # `status` finds the report through it.
