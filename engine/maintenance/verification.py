"""Read all stored data, and identify the items that are proven corrupt or missing."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, partial
from math import prod

from ...schemas.errors import CorruptDataError, SourceUnavailableError, StorageError, UnreadableDataError
from ...schemas.records import Capture
from ...schemas.tables import RESULT_TABLES, SCHEMAS
from ..common.formatting import format_count
from ..common.paths import is_within
from ..execution.job_runner import JobError
from ..ledger import table_checks, view_cache
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.models import ModelRepository
from ..ledger.repositories.results import ResultRepository
from ..ledger.snapshot import Snapshot
from ..pipeline.context import RunContext, StageResult
from ..storage import delta_log, descriptors, integrity, inventory, keys, tables
from ..storage.store import Store
from ..storage.table_files import create_corruption_error, get_digest


class ItemKind(StrEnum):
    """The type of a stored item. The values of the kinds that are Zarr groups are their areas in the store."""

    TABLE = "table"
    ARCHIVE = keys.ARCHIVE
    MASKS = keys.MASKS
    FEATURES = keys.FEATURES
    MODEL = "model"


_DESCRIPTION_PREFIXES = {
    ItemKind.ARCHIVE: "the capture",
    ItemKind.MASKS: "the mask of",
    ItemKind.FEATURES: "the features of",
    ItemKind.MODEL: "the model",
}


@dataclass(frozen=True)
class StoredItem:
    """The unit of verification: a table, a table's file, a Zarr group or a model version."""

    kind: ItemKind
    name: str  # The key of a table or file, the source file of a capture, or the name of a model.
    attempt_id: int = 0
    capture: Capture | None = field(default=None, compare=False)
    size: int = 0  # In bytes.
    digest: str | None = None

    def is_in_table(self, table: str) -> bool:
        """Return whether this is the table named `table`, or one of its files."""
        return self.kind is ItemKind.TABLE and is_within(self.name, keys.get_table_key(table))


def _iter_stored_items(snapshot: Snapshot) -> Iterator[StoredItem]:
    for capture in sorted(CaptureRepository(snapshot).list_current_captures(), key=lambda capture: capture.source):
        yield StoredItem(ItemKind.ARCHIVE, capture.source, capture.attempt_id, capture, 2 * prod(capture.shape))
    for area, source_file, attempt_id in ResultRepository(snapshot).list_derived_groups():
        yield StoredItem(ItemKind(area), source_file, attempt_id)
    for model_name, attempt_id in ModelRepository(snapshot).get_attempt_ids().items():
        yield StoredItem(ItemKind.MODEL, model_name, attempt_id)
    for key, file in view_cache.list_required_files(snapshot).items():
        yield StoredItem(ItemKind.TABLE, key, size=file.size, digest=file.digest)


def check_item(store: Store, item: StoredItem) -> StorageError | None:
    """Read `item` from `store`, and return the error that this raises, if any."""
    try:
        if item.capture:
            integrity.check_capture(store, item.capture)
        elif item.kind is ItemKind.MODEL:
            integrity.check_model(store, item.attempt_id)
        elif item.kind is ItemKind.TABLE:
            integrity.check_table_file(store, item.name, item.size, item.digest)
        else:
            integrity.check_group(store, item.kind, item.attempt_id)
    except StorageError as error:
        return error
    return None


class Verification:
    """The items that are proven corrupt or missing, with their causes, and a failure for each that was unreadable."""

    def __init__(self, context: RunContext) -> None:
        self._context, self.result = context, StageResult()
        self.corrupt_items: dict[StoredItem, str] = {}
        self.unavailable_count = 0  # The failures that are camera files, processed in place.
        self._failed_items: list[StoredItem] = []

    def record_error(self, item: StoredItem, error: StorageError | JobError) -> None:
        """Record `item` as corrupt if `error` proves it, and otherwise as a failure."""
        self._failed_items.append(item)
        if isinstance(error, CorruptDataError):
            self.corrupt_items[item] = str(error)
        elif isinstance(error, SourceUnavailableError):
            if item.capture and item.capture.capture_id not in self._excluded_ids:
                self.unavailable_count += 1
                self.result.failures.append(
                    f"the capture {item.name} is processed in place, but {error}; its stored results are kept"
                )
        else:
            self.result.failures.append(f"{item.name} could not be checked: {error}")

    @cached_property
    def _excluded_ids(self) -> Collection[str]:
        return CaptureRepository(self._context.ledger.get_snapshot()).get_exclusion_reasons()

    def is_intact(self, table: str) -> bool:
        """Return whether no error has been recorded for `table` or its files."""
        return not any(item.is_in_table(table) for item in self._failed_items)

    def check_items(self, items: Iterable[StoredItem], label: str) -> None:
        """Check `items` on the workers, under a progress bar with `label`, and record their errors."""
        check_stored_item = partial(check_item, self._context.config.store)
        for item, error in self._context.executor.map(check_stored_item, list(items), label):
            self.result.counts["verified"] += 1
            if error:
                self.record_error(item, error)

    @contextmanager
    def catch_table_errors(self, table: str) -> Iterator[None]:
        """Record a corruption or read error in the block as an error of `table`."""
        try:
            yield
        except (CorruptDataError, UnreadableDataError) as error:
            self.record_error(StoredItem(ItemKind.TABLE, keys.get_table_key(table)), error)


def verify_store(context: RunContext) -> Verification:
    """Read every table, capture, result and model in the store, and return the errors by item."""
    store, verification, table_files = context.config.store, Verification(context), {}
    for table in SCHEMAS:
        with verification.catch_table_errors(table):
            file_sizes = tables.list_table_files(store, table)
            delta_log.check_entries(store, table)
            table_files |= file_sizes
    items = (StoredItem(ItemKind.TABLE, key, size=size, digest=get_digest(key)) for key, size in table_files.items())
    verification.check_items(items, "Verifying tables")

    snapshot = None
    if verification.is_intact("ledger"):
        with verification.catch_table_errors("ledger"):
            snapshot = Snapshot(context.config, use_view_cache=False)
            _check_ledger_is_complete(context, snapshot)
    if snapshot is None:
        verification.result.warnings.append(
            "Captures, results and models were not checked, because the ledger cannot be used."
        )
        return verification
    verification.check_items(_iter_stored_items(snapshot), "Verifying")
    if derived_items := [item for item in verification.corrupt_items if item.kind in (keys.MASKS, keys.FEATURES)]:
        # Upkeep may have pruned them since the snapshot.
        lost_ids = ResultRepository(Snapshot(context.config, use_view_cache=False)).get_corrupt_attempt_ids()
        for item in derived_items:
            if item.attempt_id in lost_ids:
                del verification.corrupt_items[item]
    for table in filter(verification.is_intact, RESULT_TABLES):
        with verification.catch_table_errors(table):
            table_checks.check_attempts(snapshot, table, snapshot.read_attempts(tables.list_table_files(store, table)))
            table_checks.read_result_state(snapshot, table)
    return verification


def _check_ledger_is_complete(context: RunContext, snapshot: Snapshot) -> None:
    """Detect an older copy of the ledger, which is self-consistent but lacks records that are stored elsewhere."""
    store, location = snapshot.store, snapshot.store.get_location(keys.get_table_key("ledger"))
    orphaned_keys = table_checks.find_orphaned_objects(snapshot, dict(inventory.list_attempts(store)))
    descriptors_by_key = descriptors.read_descriptors(
        store, sorted(table_checks.find_irreplaceable_objects(snapshot, orphaned_keys))
    )
    if described_keys := {key for key, entries in descriptors_by_key.items() if isinstance(entries, list) and entries}:
        # A run may have committed `described_keys` since the snapshot.
        attempt_ids = {key: attempt_id for key, attempt_id in inventory.list_attempts(store) if key in described_keys}
        if missing_keys := table_checks.find_orphaned_objects(
            Snapshot(context.config, use_view_cache=False), attempt_ids
        ):
            cause = (
                f"it is missing {len(missing_keys):,} of the stored captures and models, such as {min(missing_keys)}"
            )
            raise create_corruption_error(location, cause)
    for key in snapshot.ledger_state.inactive_files:
        try:
            missing_count = table_checks.count_unlogged_records(snapshot, key)[1]
        except CorruptDataError:  # No query reads an inactive file.
            continue
        if missing_count:
            raise create_corruption_error(location, f"it is missing {format_count(missing_count, 'record')} of {key}")


def describe_corruption(item: StoredItem, cause: str) -> str:
    """Return `cause` prefixed with the name of `item`. The cause of a table's corruption already contains the name."""
    return cause if item.kind is ItemKind.TABLE else f"{_DESCRIPTION_PREFIXES[item.kind]} {item.name}: {cause}"
