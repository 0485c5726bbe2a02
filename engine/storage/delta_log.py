"""A table's Delta log: open it, check its entries, and commit to it."""

import json
import re
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Transaction
from deltalake.exceptions import CommitFailedError, DeltaError, DeltaProtocolError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction

from ...schemas.errors import MissingDataError, StorageError, StorageUnavailableError, UnreadableDataError
from ...schemas.tables import SCHEMAS
from ..common.paths import is_url, split_location
from . import keys
from .store import Store
from .table_files import create_corruption_error, parse_name

_ENTRY = re.compile(r"(\d{20})\.json")
_LOG_FILE = re.compile(r"\d{20}\.[\w.-]*(json|parquet)|_last_checkpoint")


@contextmanager
def translate_delta_errors(store: Store, table: str, participle: str) -> Iterator[None]:
    """Convert delta-rs errors to StorageErrors with the message `<location> cannot be <participle>: <cause>`."""
    try:
        yield
    except (DeltaError, OSError) as error:
        location = store.get_location(keys.get_table_key(table))
        is_transient = isinstance(error, CommitFailedError) or (is_url(location) and "sending request" in str(error))
        error_type = (
            StorageUnavailableError if is_transient else UnreadableDataError if participle == "read" else StorageError
        )
        raise error_type(f"{location} cannot be {participle}: {_summarize_error(error)}") from None


def _summarize_error(error: BaseException) -> str:
    """Return the message of `error` on one line, without the Rust backtrace."""
    return " ".join(re.split(r"\n\s+0: ", str(error))[0].split())


def open_log(store: Store, table: str) -> DeltaTable | None:
    """Open the current version of a table.

    Args:
        store: The project's store.
        table: The table's name.

    Returns:
        None if the table has no log.

    Raises:
        CorruptDataError: The log was read and is invalid.
        UnreadableDataError: The log could not be read.
    """
    location = store.get_location(keys.get_table_key(table))
    if not is_url(location) and not store.exists(keys.get_table_log_key(table)):
        return None
    try:
        with translate_delta_errors(store, table, "read"):
            try:
                log = DeltaTable(location, storage_options=store.get_delta_options())
            except TableNotFoundError:  # The table's first commit is in progress, or was interrupted.
                store.list_names(keys.get_table_log_key(table))  # Raises if the log is only unreadable.
                return None
    except StorageUnavailableError:
        raise
    except UnreadableDataError:
        _check_local_copy(store, table)
        raise
    _check_entry(store, table, log.version())
    return log


def _check_local_copy(store: Store, table: str) -> None:
    """Open a local copy of the log: delta-rs raises one error type for both I/O errors and invalid content."""
    with tempfile.TemporaryDirectory() as directory:
        (log_directory := Path(directory, "_delta_log")).mkdir()
        for name in filter(_LOG_FILE.fullmatch, store.list_names(keys.get_table_log_key(table))):
            (log_directory / name).write_bytes(store.read_bytes(f"{keys.get_table_log_key(table)}/{name}"))
        try:
            DeltaTable(directory)
        except DeltaProtocolError:  # The table requires a newer Delta protocol version; it is not corrupt.
            return
        except (DeltaError, OSError) as error:
            cause = _summarize_error(error).replace(directory, store.get_location(keys.get_table_key(table)))
            raise create_corruption_error(store.get_location(keys.get_table_log_key(table)), cause) from None


def check_entries(store: Store, table: str) -> None:
    """Raise a CorruptDataError if an entry since the last checkpoint of `table` is truncated."""
    names = store.list_names(keys.get_table_log_key(table))
    checkpoint = max((int(name[:20]) for name in names if re.match(r"\d{20}\.checkpoint", name)), default=0)
    for match in filter(None, map(_ENTRY.fullmatch, names)):
        if int(match[1]) >= checkpoint:
            _check_entry(store, table, int(match[1]))


def _check_entry(store: Store, table: str, version: int) -> None:
    """Raise if a log entry is empty or truncated at a line boundary, which delta-rs accepts."""
    key = f"{keys.get_table_log_key(table)}/{version:020}.json"
    try:
        is_complete = _is_complete([json.loads(line) for line in store.read_bytes(key).splitlines()])
    except MissingDataError:
        raise create_corruption_error(store.get_location(key), "the log entry does not exist") from None
    except ValueError, LookupError, TypeError:
        is_complete = False
    if not is_complete:
        raise create_corruption_error(store.get_location(key), "the log entry is truncated or invalid")


def _is_complete(actions: list[dict]) -> bool:
    if not actions:
        return False
    if actions[0].get("commitInfo", {}).get("operation") != "WRITE":
        return True
    # A write ends with its transaction id, except a merge by phenomill 0.1.0, which ends with the removed files.
    return "txn" in actions[-1] or ("remove" in actions[-1] and "add" in actions[1])


def create_log(store: Store, table: str) -> DeltaTable:
    """Create the log of `table` unless it exists, and return it. Concurrent calls are safe."""
    location = store.get_location(keys.get_table_key(table))
    return DeltaTable.create(location, SCHEMAS[table], mode="ignore", storage_options=store.get_delta_options())


def list_files(table: str, log: DeltaTable) -> tuple[dict[str, int], int]:
    """Return the sizes by key of the files in the current version of `table`, and their latest timestamp in ms."""
    actions = pa.table(log.get_add_actions()).select(["path", "size_bytes", "modification_time"])
    file_paths, sizes, timestamps = actions.to_pydict().values()
    file_keys = (f"{keys.get_table_key(table)}/{split_location(path)[1]}" for path in file_paths)
    return dict(zip(file_keys, sizes, strict=True)), max(timestamps, default=0)


def list_removed_files(table: str, log: DeltaTable) -> set[str]:
    """Return the keys of the files of `table` for which `log` still has a remove action."""
    file_paths = log.vacuum(0, dry_run=True, enforce_retention_duration=False)
    return {f"{keys.get_table_key(table)}/{split_location(path)[1]}" for path in file_paths}


def commit_files(
    log: DeltaTable, added_sizes: Mapping[str, int], removed_keys: Sequence[str], transaction: Transaction
) -> None:
    """Make one commit. It fails if a concurrent writer has removed one of `removed_keys`.

    Args:
        log: The table's log, at the version that the commit is based on.
        added_sizes: The sizes of the new files, by key.
        removed_keys: The keys of the files that they replace.
        transaction: The id that ends the log entry.
    """
    now_ms = time.time_ns() // 10**6
    # Add actions come last, so that any truncation of the entry leaves a detectable unlogged data file.
    actions: list[AddAction | RemoveAction] = [
        RemoveAction(split_location(key)[1], False, now_ms) for key in removed_keys
    ]
    for key, size in added_sizes.items():
        timestamp = name.timestamp if (name := parse_name(key)) else 0
        actions.append(AddAction(split_location(key)[1], size, {}, timestamp, not removed_keys, "{}"))
    properties = CommitProperties(app_transactions=[transaction])
    log.create_write_transaction(actions, "append", log.schema(), commit_properties=properties)
