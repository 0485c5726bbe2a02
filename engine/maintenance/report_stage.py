"""The stage that writes the report of a nightly run."""

from ..ledger.repositories.runs import RunRepository
from ..pipeline.context import RunContext, StageResult
from ..storage import keys


def write_report(context: RunContext, progress: StageResult) -> StageResult:
    """Write the HTML report of the run, unless nothing has changed since the last report.

    Args:
        context: The run.
        progress: The accumulated result of the run's stages.

    Returns:
        A result whose `report` is the key of the new report, or else of the last one.
    """
    snapshot, store, run_id = context.ledger.get_snapshot(), context.config.store, context.ledger.run_id
    key = keys.get_run_report_key(run_id)
    last_sequence, last_key = RunRepository(snapshot).get_last_report(excluded_key=key)
    if snapshot.last_sequence <= last_sequence and not progress.failures and (not last_key or store.exists(last_key)):
        return StageResult(report=last_key)
    from ..reporting.nightly import render_nightly_report

    store.write_bytes(
        key, render_nightly_report(snapshot, run_id, progress.counts, progress.failures, last_sequence).encode()
    )
    return StageResult(report=key)
