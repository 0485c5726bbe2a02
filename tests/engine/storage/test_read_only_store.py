"""The store of a dry run reads everything and changes nothing."""

import pickle

import pytest
from support.damage import read_files

from phenomill.engine.storage import tables
from phenomill.engine.storage.local_store import LocalStore
from phenomill.engine.storage.read_only_store import ReadOnlyStore
from phenomill.engine.storage.salvage import rebuild_table, salvage_table
from phenomill.schemas.errors import MissingDataError
from phenomill.schemas.tables import build_result_rows
from phenomill.schemas.values import TraitValue

TRAIT_ROWS = build_result_rows("traits", 1, "capture", [TraitValue(1, "plant", "ndvi_mean", 0.8)])


@pytest.fixture
def local_store(tmp_path):
    store = LocalStore(str(tmp_path))
    store.write_bytes("directory/file.json", b'{"a": 1}')
    return store


def test_read_only_store_delegates_reads(local_store: LocalStore):
    store: ReadOnlyStore = pickle.loads(pickle.dumps(ReadOnlyStore(local_store)))
    key = "directory/file.json"
    assert (store.get_location(key), store.list_names("directory")) == (local_store.get_location(key), ["file.json"])
    assert (store.exists(key), store.get_size(key)) == (True, 8)
    assert (store.read_bytes(key, 2, 3), store.read_json(key)) == (b"a", {"a": 1})
    with pytest.raises(MissingDataError):
        store.read_bytes("missing")


def test_read_only_store_ignores_writes_and_deletions(local_store: LocalStore):
    store, expected_files = ReadOnlyStore(local_store), read_files(local_store.root)
    chunks = iter([b"a", b"b"])
    store.write_format_marker()
    with store.flush_directory("new") as flush:
        store.write_bytes("new/file", chunks)
        flush()
    store.write_bytes("directory/file.json", b"{}")
    store.move_tree("directory", "moved")
    store.delete_file("directory/file.json")
    store.delete_tree("directory")
    assert read_files(local_store.root) == expected_files
    assert (local_store.list_names(""), list(chunks)) == (["directory"], [])


def test_try_acquire_lock_neither_waits_nor_blocks(local_store: LocalStore):
    with ReadOnlyStore(local_store).try_acquire_lock() as is_acquired:
        assert (is_acquired, local_store.exists("lock")) == (True, False)
        with (
            local_store.try_acquire_lock() as is_writer_locked,
            ReadOnlyStore(local_store).try_acquire_lock() as is_reacquired,
        ):
            assert (is_writer_locked, is_reacquired) == (True, True)


def test_read_only_store_leaves_delta_logs_unchanged(local_store: LocalStore):
    tables.append_rows(local_store, "traits", TRAIT_ROWS, "first")
    store, expected_files = ReadOnlyStore(local_store), read_files(local_store.root)
    tables.append_rows(store, "traits", TRAIT_ROWS, "second")
    assert tables.compact_table(store, "traits", [1]) == 0
    rebuild_table(store, salvage_table(store, "traits"), "repair", 0)
    assert read_files(local_store.root) == expected_files
    assert tables.list_table_files(store, "traits") == tables.list_table_files(local_store, "traits") != {}
