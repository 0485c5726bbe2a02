"""Descriptors: copies of the ledger's records, from which a lost ledger is rebuilt.

An archive group has its descriptor in its attributes, and a model in a file in its directory. Each target of an
`Exclusion` has a separate file, because a reference's digest may be in many groups. A descriptor is written after
the commit, so a descriptor record that is missing from the ledger proves that the ledger has lost records.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import pyarrow as pa

from ...schemas.errors import CorruptDataError, MissingDataError, StorageError, format_error
from ...schemas.tables import SCHEMAS
from ..common.hashing import compute_json_digest
from ..common.paths import is_within
from ..common.retry import is_disk_full, is_io_error
from . import keys
from .groups import Group
from .store import Store

Entry = dict[str, Any]  # A row of the ledger, as JSON: COMMON_COLUMNS, and the column that its kind names.
KINDS = ("capture", "source", "pairing", "model", "promotion", "exclusion")
COMMON_COLUMNS = ("seq", "format", "kind", "key", "run_id", "program")
_HISTORY_KINDS = ("capture", "promotion", "exclusion")  # Earlier records are kept, for corrections and rollbacks.
_THREAD_COUNT = 16  # The threads are I/O-bound.
_MODEL_FILE_NAME = "records.json"


class Watermark(NamedTuple):
    """The ledger's `seq` and timestamp when maintenance last verified that all descriptors were current."""

    seq: int = 0
    timestamp: int = 0  # The timestamp of the ledger table, in ms.
    kinds: tuple[str, ...] = KINDS  # The value of KINDS in the release that wrote the watermark.

    def is_current(self, last_seq: int) -> bool:
        """Return whether all records up to `last_seq` that belong in a descriptor are known to be in one."""
        return last_seq <= self.seq and set(KINDS) <= set(self.kinds)


def read_watermark(store: Store) -> Watermark:
    """Return the watermark of `store`, which is zero if it is missing or corrupt."""
    try:
        content = store.read_json(keys.WATERMARK)
    except CorruptDataError:
        return Watermark()
    values = content.get("seq", 0), content.get("timestamp", 0)
    if content.get("check") != compute_json_digest(*values):
        return Watermark()
    return Watermark(*values, kinds=tuple(content.get("kinds", ())))


def write_watermark(store: Store, watermark: Watermark) -> None:
    """Replace the watermark of `store`."""
    content = {"seq": watermark.seq, "timestamp": watermark.timestamp, "kinds": watermark.kinds}
    content["check"] = compute_json_digest(watermark.seq, watermark.timestamp)
    store.write_bytes(keys.WATERMARK, json.dumps(content).encode())


def extract_entries(rows: pa.Table) -> list[Entry]:
    """Return those of the ledger's `rows` that belong in a descriptor."""
    kinds, entries = rows["kind"].to_pylist(), []
    for kind in set(kinds).intersection(KINDS):
        kind_rows = rows.select([*COMMON_COLUMNS, kind]).filter([row_kind == kind for row_kind in kinds]).to_pylist()
        entries += json.loads(json.dumps(kind_rows, default=datetime.isoformat)) if kind == "model" else kind_rows
    return sorted(entries, key=lambda entry: entry["seq"])


def build_ledger_rows(entries: Iterable[Entry]) -> pa.Table:
    """Return `entries` as ledger rows, sorted by `seq`."""
    rows = []
    for _, entry in sorted({entry["seq"]: entry for entry in entries}.items()):
        if model := entry.get("model"):
            entry = entry | {"model": model | {"trained_at": datetime.fromisoformat(model["trained_at"])}}
        rows.append(entry)
    return pa.Table.from_pylist(rows, SCHEMAS["ledger"])


def write_descriptors(store: Store, entries: Sequence[Entry], attempt_ids: Mapping[str, int]) -> tuple[int, list[str]]:
    """Merge committed records into the descriptors of their captures, models and exclusions.

    Args:
        store: The project's store.
        entries: The records.
        attempt_ids: For the `source` records among them, the current attempt id of each capture id.

    Returns:
        The number of descriptors that changed, and the error of each that could not be written.
    """
    entries_by_key: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        record = entry[kind := entry["kind"]]
        if kind == "exclusion":
            entries_by_key[keys.get_exclusion_key(record["target"])].append(entry)
        elif kind in ("model", "promotion"):
            entries_by_key[keys.get_model_directory(record["attempt"])].append(entry)
        elif (
            attempt_id := attempt_ids.get(record["capture_id"]) if kind == "source" else record["attempt"]
        ) is not None:
            entries_by_key[keys.get_group_key(keys.ARCHIVE, attempt_id)].append(entry)

    def write_descriptor(key: str) -> bool | str:
        try:
            return (_update_group if is_within(key, keys.ARCHIVE) else _update_file)(store, key, entries_by_key[key])
        except CorruptDataError:  # `verify` reports the corruption, and a new checksum would mask it.
            return False
        except Exception as error:
            if is_disk_full(error) or not (isinstance(error, StorageError) or is_io_error(error)):
                raise
            return format_error(error)

    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        results = list(pool.map(write_descriptor, entries_by_key))
    return results.count(True), [result for result in results if isinstance(result, str)]


def _merge_entries(existing_entries: list[Entry], new_entries: list[Entry]) -> list[Entry]:
    merged_entries = {}
    for entry in sorted([*new_entries, *existing_entries], key=lambda entry: entry["seq"]):
        merged_entries[entry["kind"], entry["seq"] if entry["kind"] in _HISTORY_KINDS else entry["key"]] = entry
    return sorted(merged_entries.values(), key=lambda entry: entry["seq"])


def _update_group(store: Store, key: str, entries: list[Entry]) -> bool:
    group = Group(store, key)
    merged_entries = _merge_entries(existing_entries := group.attributes.get("records", []), entries)
    if merged_entries == existing_entries:
        return False
    group.update_attributes(
        capture_id=merged_entries[-1][merged_entries[-1]["kind"]]["capture_id"], records=merged_entries
    )
    return True


def _get_file_key(key: str) -> str:
    return f"{key}/{_MODEL_FILE_NAME}" if is_within(key, keys.MODELS) else key


def _update_file(store: Store, key: str, entries: list[Entry]) -> bool:
    existing_entries = []
    with suppress(CorruptDataError):  # A corrupt file is replaced: maintenance passes all records of these kinds.
        existing_entries = read_descriptor(store, key)
    if (merged_entries := _merge_entries(existing_entries, entries)) == existing_entries:
        return False
    if is_within(key, keys.MODELS) and not store.exists(key):
        return False
    store.write_bytes(
        _get_file_key(key),
        json.dumps({"records": merged_entries, "check": compute_json_digest(merged_entries)}).encode(),
    )
    return True


def list_exclusion_keys(store: Store) -> list[str]:
    """Return the keys of the descriptors of exclusions, retired references and retractions."""
    return [f"{keys.EXCLUSIONS}/{name}" for name in store.list_names(keys.EXCLUSIONS) if name.endswith(".json")]


def read_descriptor(store: Store, key: str) -> list[Entry]:
    """Return the records in the descriptor of the archive group, model directory or exclusion `key`, if it has one."""
    if is_within(key, keys.ARCHIVE):
        return Group(store, key).attributes.get("records", [])
    try:
        content = store.read_json(_get_file_key(key))
    except MissingDataError:
        return []
    if content.get("check") != compute_json_digest(content.get("records")):
        raise CorruptDataError(f"{store.get_location(_get_file_key(key))} is corrupt: it does not match its checksum")
    return content["records"]


def read_descriptors(store: Store, object_keys: Sequence[str]) -> dict[str, list[Entry] | StorageError]:
    """Return, for each of `object_keys`, what `read_descriptor` returns or raises."""

    def try_read_descriptor(key: str) -> list[Entry] | StorageError:
        try:
            return read_descriptor(store, key)
        except StorageError as error:
            return error

    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        return dict(zip(object_keys, pool.map(try_read_descriptor, object_keys), strict=True))
