"""Commit a run's records to the ledger: in the store, or for a dry run in memory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

import pyarrow as pa

from ...schemas.records import Record, RunRecord
from ...schemas.tables import RESULT_TABLES
from ..common.formatting import format_count
from ..config import ProjectConfig
from ..plugins.selection import PluginSet
from ..storage import descriptors, tables
from . import table_checks, view_cache
from .cache_updater import ViewCacheUpdater
from .repositories.captures import CaptureRepository
from .snapshot import Snapshot
from .tasks import JobResult


class Ledger(ABC):
    """One run's access to the ledger. Its snapshot advances after each of the run's commits."""

    def __init__(self, config: ProjectConfig, run_id: str) -> None:
        self.config, self.run_id = config, run_id
        self.has_changes = False  # Whether this run has changed the store.
        self.plugins: PluginSet | None = None  # If None, snapshots read the declarations in the store.
        self.warnings: list[str] = []
        self._snapshot: Snapshot | None = None
        self._is_snapshot_outdated = False
        self._has_checked_tables = False
        self._last_sequence = 0
        self._checkpoints: dict[str, int] = {}

    def get_snapshot(self) -> Snapshot:
        """Return the project as of this run's last commit. It is the same object each time, advanced after a commit."""
        if not self._snapshot:
            self._snapshot = Snapshot(self.config, self._get_unstored_rows(), plugins=self.plugins)
        elif self._is_snapshot_outdated:
            self._snapshot.advance_to_latest_commit(self._get_unstored_rows())
        self._is_snapshot_outdated = False
        self._last_sequence = max(self._last_sequence, self._snapshot.last_sequence)
        return self._snapshot

    def invalidate_snapshot(self) -> None:
        """Mark the snapshot as outdated, so that `get_snapshot` includes the commits of other runs."""
        self._is_snapshot_outdated = True
        self._has_checked_tables = False  # The tables may have changed while this run did not hold the lock.

    def mark_store_changed(self) -> None:
        """Flag a change to the store other than a commit, so that the run is recorded."""
        self.has_changes = True

    def update_checkpoint(self, name: str) -> bool:
        """Move the checkpoint `name` to the latest record, and return whether it moved."""
        previous_sequence = self._checkpoints.get(name)
        self._checkpoints[name] = self.get_snapshot().last_sequence
        return previous_sequence != self._checkpoints[name]

    def check_result_tables(self) -> None:
        """Raise a CorruptDataError if a result table has lost a commit, before new rows mask the loss."""
        if not self._has_checked_tables:
            for table in RESULT_TABLES:
                table_checks.read_result_state(self.get_snapshot(), table, allow_scan=True)
            self._has_checked_tables = True

    def commit(self, records: Sequence[Record]) -> None:
        """Append `records` in one transaction."""
        if records:
            rows = tables.build_ledger_rows(records, self.run_id, self._last_sequence)
            self._append_ledger_rows(rows)
            self._last_sequence = rows["seq"][-1].as_py()
            self._is_snapshot_outdated = self.has_changes = True

    def ensure_first_commit(self) -> None:
        """Commit a preliminary record of this run if the ledger is empty, before any result is written.

        Results beside an empty ledger are the evidence that the ledger was lost.
        """
        if not self.get_snapshot().ledger_files and not self.has_changes:
            now = datetime.now(UTC)
            self.commit([RunRecord(self.run_id, "ingest", now, now, "{}")])

    def commit_results(self, results: Sequence[JobResult]) -> None:
        """Append the rows of `results`, and then the records that make them visible."""
        for table in RESULT_TABLES:
            if job_tables := [rows for result in results if (rows := getattr(result, table))]:
                rows = pa.concat_tables(job_tables).combine_chunks()
                # Sorted, so that a query for one trait skips the row groups of the others.
                self._append_result_rows(table, rows.sort_by("trait") if table == "traits" else rows)
        self.commit([record for result in results for record in result.records])

    @abstractmethod
    def stop_cache_updates(self) -> None:
        """Stop updating the view cache in the background, until the next commit."""

    @abstractmethod
    def store_view_cache(self) -> None:
        """Store the views that are slow to derive, for later queries."""

    @abstractmethod
    def _get_unstored_rows(self) -> pa.Table | None: ...

    @abstractmethod
    def _append_ledger_rows(self, rows: pa.Table) -> None: ...

    @abstractmethod
    def _append_result_rows(self, table: str, rows: pa.Table) -> None: ...


class StoredLedger(Ledger):
    """Commits to the project's Delta tables."""

    def __init__(self, config: ProjectConfig, run_id: str) -> None:
        super().__init__(config, run_id)
        self._required_timestamps: dict[str, int] = {}  # By result table: the timestamp that the next commit requires.
        self._archive_attempt_ids: dict[str, int] = {}  # Attempt ids that this run committed, by capture id.
        self._cache_updater: ViewCacheUpdater | None = None

    def stop_cache_updates(self) -> None:
        if self._cache_updater:
            self._cache_updater.stop()
            self._cache_updater = None

    def store_view_cache(self) -> None:
        self.stop_cache_updates()
        view_cache.store_views(self.get_snapshot())

    def _get_unstored_rows(self) -> None:
        return None

    def _append_result_rows(self, table: str, rows: pa.Table) -> None:
        self._required_timestamps[table] = tables.append_rows(self.config.store, table, rows, self.run_id)

    def _append_ledger_rows(self, rows: pa.Table) -> None:
        if not self.has_changes:
            self.config.store.write_format_marker()
        tables.commit_ledger_rows(self.config.store, rows, self.run_id, self._required_timestamps)
        self._required_timestamps = {}
        self._request_cache_update()
        if entries := descriptors.extract_entries(rows):
            self._write_descriptors(entries)

    def _request_cache_update(self) -> None:
        if self._snapshot and view_cache.has_large_ledger(self._snapshot):
            open_snapshot = partial(Snapshot, self.config, use_view_cache=False, plugins=self.plugins)
            self._cache_updater = self._cache_updater or ViewCacheUpdater(open_snapshot)
            self._cache_updater.request_update()

    def _write_descriptors(self, entries: list[descriptors.Entry]) -> None:
        """Write the descriptors of changed captures and models. Maintenance writes those that a killed run omits."""
        attempt_ids = self._archive_attempt_ids
        attempt_ids |= {entry["key"]: entry["capture"]["attempt"] for entry in entries if "capture" in entry}
        source_capture_ids = {entry["source"]["capture_id"] for entry in entries if "source" in entry}
        if other_ids := source_capture_ids - {None, *attempt_ids}:
            # The snapshot is not advanced: that is slow, and the caller may be using it.
            captures = CaptureRepository(self._snapshot or self.get_snapshot())
            attempt_ids = attempt_ids | captures.get_attempt_ids(other_ids)
        if errors := descriptors.write_descriptors(self.config.store, entries, attempt_ids)[1]:
            self.warnings.append(
                f"{format_count(len(errors), 'descriptor')} will be written by the next upkeep: {errors[0]}"
            )


class InMemoryLedger(Ledger):
    """Overlays in-memory commits on the stored ledger, and writes nothing to the store."""

    def __init__(self, config: ProjectConfig, run_id: str) -> None:
        super().__init__(config, run_id)
        self._commits: list[pa.Table] = []

    def stop_cache_updates(self) -> None:
        """Do nothing, since a dry run updates no cache."""

    def store_view_cache(self) -> None:
        """Store nothing, since the views depend on records that are not stored."""

    def _get_unstored_rows(self) -> pa.Table | None:
        return pa.concat_tables(self._commits) if self._commits else None

    def _append_ledger_rows(self, rows: pa.Table) -> None:
        self._commits.append(rows)

    def _append_result_rows(self, table: str, rows: pa.Table) -> None:
        """Discard the rows, since planning reads only records."""
