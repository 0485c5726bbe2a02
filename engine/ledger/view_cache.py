"""Cache the views that are slow to derive from a large ledger, until the ledger or the settings change.

A complete cache is written at the end of a run. During a run, a patch replaces some experiments of a complete cache.
"""

import io
import json
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

import pyarrow as pa
import xxhash

from ...schemas.errors import StorageError
from ...schemas.settings import Settings
from ..common.hashing import compute_json_digest
from ..common.paths import read_bytes, resolve_location
from ..plugins.selection import PluginSet
from ..recipes.methods import compute_cache_key
from ..storage import inventory, keys
from ..storage.store import Store
from ..storage.table_files import check_content, compute_digest
from ..storage.tables import get_package_version
from .served_files import SMALL_BYTES, ServedFile
from .statements import STATEMENTS

QUERY_VIEWS = ("_current", "_regions", "_seasons", "captures", "_sheet", "_models")
CACHED_VIEWS = (
    *QUERY_VIEWS,
    *("_identified", "_subjects", "_stale"),
    *("_latest_source", "_latest_capture", "_latest_pairing", "_latest_result"),
)
# A patch has the rows of its experiments in the first views, and all rows of the others.
PATCHED_VIEWS, REPLACED_VIEWS = ("_current", "_regions"), ("_sheet", "_models")
_PATCH_SUFFIX = "-patch"


class CacheBase(NamedTuple):
    """A complete cache: its directory, its files by view, and the ledger files from which they were derived."""

    key: str
    files: dict[str, ServedFile]
    ledger_keys: list[str]

    def get_files_by_key(self) -> dict[str, ServedFile]:
        return {f"{self.key}/{name}.parquet": file for name, file in self.files.items()}


class CachePatch(NamedTuple):
    """A complete cache, the experiments that have changed since, and their Parquet content by view."""

    base: CacheBase
    experiments: list[str]
    contents: dict[str, bytes]


class CacheableSnapshot(Protocol):
    """The members of `Snapshot` that the cache uses."""

    store: Store
    settings: Settings
    directory: Path
    plugins: PluginSet
    ledger_files: dict[str, int]

    @cached_property
    def view_cache_key(self) -> str: ...

    def fetch_table(self, query: str) -> pa.Table: ...


def get_cache_key(ledger_files: dict[str, int], settings: Settings, project_directory: Path, plugins: PluginSet) -> str:
    """Return the store key of a cache directory. Its name is a digest of everything that the views depend on."""
    label_paths = [section.tray.labels for section in (settings, *settings.overrides) if section.tray.labels]
    label_digests = []
    with suppress(OSError):  # The error is reported when the views are derived.
        label_digests = [
            xxhash.xxh3_64_hexdigest(read_bytes(resolve_location(project_directory, path))) for path in label_paths
        ]
    view_settings = settings.model_dump(mode="json", exclude={"cluster", "night", "sources", "storage", "query"})
    code_version = get_package_version(), STATEMENTS, CACHED_VIEWS, compute_cache_key(plugins)
    return f"{keys.VIEW_CACHE}/{compute_json_digest(ledger_files, view_settings, label_digests, code_version)}"


def has_large_ledger(snapshot: CacheableSnapshot) -> bool:
    """Return whether the views of `snapshot` are slow enough to be worth caching."""
    return sum(snapshot.ledger_files.values()) > SMALL_BYTES


def _read_base(store: Store, key: str) -> CacheBase:
    index = store.read_json(f"{key}/index.json")
    files = {
        name: ServedFile(store.get_location(f"{key}/{name}.parquet"), index[name]["size"], index[name]["digest"])
        for name in CACHED_VIEWS
    }
    return CacheBase(key, files, index["ledger"])


def list_cached_files(snapshot: CacheableSnapshot) -> dict[str, ServedFile]:
    """Return the files that cache all views of `snapshot` by key, or no files if there is no such cache."""
    if has_large_ledger(snapshot):
        with suppress(StorageError, KeyError):
            return _read_base(snapshot.store, snapshot.view_cache_key).get_files_by_key()
    return {}


def list_required_files(snapshot: CacheableSnapshot) -> dict[str, ServedFile]:
    """Return the cache files that must be intact for queries of `snapshot`, by key. A corrupt patch is ignored."""
    return list_cached_files(snapshot) or (patch.base.get_files_by_key() if (patch := read_patch(snapshot)) else {})


def find_base(snapshot: CacheableSnapshot) -> CacheBase | None:
    """Return the latest complete cache with the settings of `snapshot` whose ledger files are still current."""
    bases = []
    for key in inventory.list_keys(snapshot.store, keys.VIEW_CACHE):
        with suppress(StorageError, KeyError):
            if not key.endswith(_PATCH_SUFFIX) and (base := _read_base(snapshot.store, key)):
                ledger_files = {file_key: snapshot.ledger_files[file_key] for file_key in base.ledger_keys}
                if key == get_cache_key(ledger_files, snapshot.settings, snapshot.directory, snapshot.plugins):
                    bases.append(base)
    return max(bases, key=lambda base: len(base.ledger_keys), default=None)


def read_patch(snapshot: CacheableSnapshot) -> CachePatch | None:
    """Return the patch for `snapshot`, if there is one. It is read at once, since the run's next commit deletes it."""
    if has_large_ledger(snapshot):
        store, key = snapshot.store, snapshot.view_cache_key + _PATCH_SUFFIX
        with suppress(StorageError, KeyError):
            index = store.read_json(f"{key}/index.json")
            contents = {name: store.read_bytes(f"{key}/{name}.parquet") for name in (*PATCHED_VIEWS, *REPLACED_VIEWS)}
            for name, content in contents.items():
                check_content(key, content, index[name]["size"], index[name]["digest"])
            return CachePatch(_read_base(store, index["base"]), index["experiments"], contents)
    return None


def store_views(snapshot: CacheableSnapshot) -> None:
    """Write the views of `snapshot` to the cache, unless its ledger is small or they are already cached."""
    if has_large_ledger(snapshot) and not list_cached_files(snapshot):
        tables = ((name, snapshot.fetch_table(build_view_query(name))) for name in CACHED_VIEWS)
        _write_directory(snapshot.store, snapshot.view_cache_key, tables, {"ledger": list(snapshot.ledger_files)})


def store_patch(
    snapshot: CacheableSnapshot, base_key: str, experiments: list[str], tables: dict[str, pa.Table]
) -> None:
    """Write the patch for `snapshot`: `tables` by view replace the rows of `experiments` in the cache `base_key`."""
    key = snapshot.view_cache_key + _PATCH_SUFFIX
    _write_directory(snapshot.store, key, tables.items(), {"base": base_key, "experiments": experiments})


def build_view_query(name: str) -> str:
    """Return the query for the rows of the view `name`, in the order that lets common filters skip row groups."""
    return f"FROM {name}" + (" ORDER BY stage, experiment, genotype" if name == "_current" else "")


def _write_directory(store: Store, key: str, tables: Iterable[tuple[str, pa.Table]], index: dict) -> None:
    """Write `tables` by name and then their `index` into the directory `key`, and delete the earlier patches."""
    from pyarrow import parquet

    for name, table in tables:
        parquet.write_table(table, buffer := io.BytesIO(), row_group_size=1 << 15, write_page_checksum=True)
        store.write_bytes(f"{key}/{name}.parquet", buffer.getvalue())
        index[name] = {"size": buffer.tell(), "digest": compute_digest(buffer.getvalue())}
    store.write_bytes(f"{key}/index.json", json.dumps(index).encode())
    for other_key in inventory.list_keys(store, keys.VIEW_CACHE):
        if other_key.endswith(_PATCH_SUFFIX) and other_key != key:
            store.delete_tree(other_key)
