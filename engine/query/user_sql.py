"""User-supplied SQL: one SELECT statement, with a timeout and a memory limit."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

import duckdb
import pyarrow as pa

from ...schemas.errors import SettingsError
from ..config import ProjectConfig
from ..ledger.snapshot import Snapshot
from ..ledger.statements import PUBLIC_VIEWS


def execute_select(
    project: ProjectConfig, query: str, timeout_seconds: float | None = None, memory_gb: float | None = None
) -> pa.RecordBatchReader:
    """Run one SELECT statement on a dedicated connection, and stream its result.

    Args:
        project: The project whose views are queried.
        query: The SQL statement.
        timeout_seconds: The limit on execution time, excluding the time that the caller spends between batches.
            By default `query.seconds` of the settings.
        memory_gb: The memory limit in GB; by default `query.memory_gb` of the settings.

    Raises:
        SettingsError: The statement is invalid, is not a single SELECT, or exceeds a limit.
    """
    limits = project.settings.query.merge_options(seconds=timeout_seconds, memory_gb=memory_gb)
    snapshot, remaining_seconds = Snapshot(project, memory_gb=limits.memory_gb), limits.seconds

    def call_with_timeout[T](function: Callable[[], T]) -> T:
        nonlocal remaining_seconds
        finished_event, start_time = threading.Event(), time.monotonic()

        def interrupt_after_timeout() -> None:
            # Repeat, since DuckDB ignores an interrupt that arrives between two execution steps.
            while not finished_event.wait(max(start_time + remaining_seconds - time.monotonic(), 0.05)):
                snapshot.interrupt()

        (watchdog := threading.Thread(target=interrupt_after_timeout)).start()
        try:
            return function()
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if time.monotonic() - start_time >= remaining_seconds:
                raise SettingsError(
                    f"the query was stopped after {limits.seconds:g} s; --seconds allows more"
                ) from None
            if "Out of Memory" in str(error):
                raise SettingsError(
                    f"the query needs more than {limits.memory_gb:g} GB; --memory-gb allows more"
                ) from None
            # The message of an error raised by SnapshotFiles includes its traceback.
            raise SettingsError(re.sub(r"Traceback .*\n(  .*\n)*", "", str(error))) from None
        finally:
            finished_event.set()
            watchdog.join()  # Releasing the connection during interpreter shutdown would abort the process.
            remaining_seconds -= time.monotonic() - start_time

    if call_with_timeout(lambda: snapshot.get_statement_types(query)) != [duckdb.StatementType.SELECT]:
        raise SettingsError(
            "the views are read-only: provide one SELECT statement (and for PIVOT, list its values with IN)"
        )
    # A query that references no view may be listing the catalog, so all views are created for it.
    view_names = [token for token in re.findall(r"\w+", query.lower()) if token in PUBLIC_VIEWS]
    call_with_timeout(lambda: snapshot.create_views(view_names or PUBLIC_VIEWS))
    reader = call_with_timeout(lambda: snapshot.stream_rows(query))

    def iter_batches() -> Iterator[pa.RecordBatch]:
        while (batch := call_with_timeout(lambda: next(iter(reader), None))) is not None:
            yield _convert_intervals(batch)

    schema = _convert_intervals(pa.RecordBatch.from_pylist([], reader.schema)).schema
    return pa.RecordBatchReader.from_batches(schema, iter_batches())


def _convert_intervals(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Convert SQL intervals, which Parquet and pandas lack, to durations. A month is 30 days, as in DuckDB."""
    for index, field in enumerate(batch.schema):
        if pa.types.is_interval(field.type):
            durations = (
                interval and timedelta(30 * interval.months + interval.days, microseconds=interval.nanoseconds // 1000)
                for interval in batch.column(index).to_pylist()
            )
            batch = batch.set_column(index, field.name, pa.array(durations, pa.duration("us")))
    return batch
