"""A lost commit or a flipped bit in a table is an error, and an unfinished commit is not."""

import json
import shutil
import signal
import struct
import subprocess
import sys
from itertools import pairwise

import pytest
from conftest import ProjectFixture
from pyarrow import parquet
from support.damage import (
    LOG_DAMAGE,
    copy_project,
    delete_files,
    flip_bit,
    list_log_entries,
    read_files,
    read_results,
    truncate_lines,
    unpack_released_project,
)
from support.scans import simulate_scan

from phenomill.engine.ingest.stage import ingest_configured_sources
from phenomill.engine.ledger import view_cache
from phenomill.engine.maintenance.cleanup import run_maintenance
from phenomill.engine.pipeline.run import Run
from phenomill.engine.storage import keys, tables
from phenomill.engine.storage.table_files import get_marker_key
from phenomill.schemas.errors import CorruptDataError
from phenomill.schemas.records import Plant
from phenomill.schemas.tables import SCHEMAS, TraitValue, build_result_rows

NDVI_VALUE = TraitValue(1, "plant", "ndvi_mean", 0.855)
TABLE_QUERIES = {"ledger": "FROM captures", "traits": "FROM traits", "curves": "FROM spectra"}


@pytest.fixture(scope="module")
def template_project(tmp_path_factory, scheduler):
    project_fixture = ProjectFixture(tmp_path_factory.mktemp("tables"), scheduler)
    project_fixture.write_settings(cluster="commit_every = 1")
    for seed in range(4):
        simulate_scan(seed, shape=(64, 48))[1].write_envi(project_fixture.camera / f"P{seed}.hdr")
    with Run.create(project_fixture.project, "ingest") as run:  # A separate ingest gives enough commits to compact.
        run.execute_stage("ingest", ingest_configured_sources)
    project_fixture.process_sources()
    project_fixture.expected = read_results(project_fixture)
    return project_fixture


@pytest.fixture
def current_project(template_project, tmp_path):
    return copy_project(template_project, tmp_path / "current")


@pytest.fixture
def released_project(tmp_path, scheduler):
    return unpack_released_project(tmp_path / "released", scheduler)


def execute_maintenance(project_fixture):
    with Run.create(project_fixture.project, "upkeep") as run:
        run.execute_stage("upkeep", run_maintenance)
    return run.get_summary()


def get_data_file(entry):
    return entry.parent.parent / json.loads(entry.read_text().splitlines()[1])["add"]["path"]


def expire_orphaned_objects(project_fixture):
    path = project_fixture.project.store.root / keys.ORPHANED_OBJECTS
    path.write_text(json.dumps(dict.fromkeys(json.loads(path.read_text()), 0)))


@pytest.mark.parametrize("damage", LOG_DAMAGE)
@pytest.mark.parametrize("table", SCHEMAS)
@pytest.mark.parametrize("fixture_name", ["current_project", "released_project"])
def test_read_state_rejects_corrupt_log_in_queries_runs_and_maintenance(request, fixture_name, table, damage):
    project_fixture = request.getfixturevalue(fixture_name)
    LOG_DAMAGE[damage](list_log_entries(project_fixture, table))
    table_files = read_files(directory := project_fixture.project.store.root / "tables" / table)
    for action in (
        lambda: project_fixture.fetch_rows(TABLE_QUERIES[table]),
        project_fixture.process_sources,
        lambda: execute_maintenance(project_fixture),
    ):
        with pytest.raises(CorruptDataError, match=f"tables/{table}.*verify --repair"):
            action()
    assert read_files(directory) == table_files


@pytest.mark.parametrize("damage", ["empty", "cut_in_line", "last_three_lost", "log_lost"])
@pytest.mark.parametrize("table", SCHEMAS)
def test_repair_damage_restores_table_with_corrupt_log(template_project, current_project, phenomill, table, damage):
    LOG_DAMAGE[damage](list_log_entries(current_project, table))
    log_contents = {path.name: path.read_bytes() for path in list_log_entries(current_project, table)}
    verify_result = phenomill("verify", "--project", current_project.directory)
    assert (verify_result.status, f"tables/{table}/_delta_log" in verify_result.out) == (1, True)
    repair_result = phenomill("verify", "--repair", "--project", current_project.directory)
    assert (repair_result.status, "backup" in repair_result.err, "not restored" in repair_result.err) == (
        0,
        False,
        False,
    )
    assert read_results(current_project) == template_project.expected
    assert {
        path.name: path.read_bytes() for path in current_project.directory.glob("store/quarantine/**/*.json")
    } == log_contents
    assert phenomill("verify", "--project", current_project.directory).status == 0


@pytest.mark.parametrize("table", ["ledger", "traits"])
def test_repair_damage_restores_released_table_with_lost_entries(released_project, phenomill, table):
    expected = read_results(released_project)
    LOG_DAMAGE["last_three_lost"](list_log_entries(released_project, table))
    assert phenomill("verify", "--project", released_project.directory).status == 1
    assert phenomill("verify", "--repair", "--project", released_project.directory).status == 0
    assert read_results(released_project) == expected


@pytest.mark.parametrize("table", SCHEMAS)
def test_snapshot_rejects_lost_commit_with_cached_views(current_project, monkeypatch, table):
    monkeypatch.setattr(view_cache, "SMALL_BYTES", 1)
    current_project.process_sources()
    assert view_cache.list_cached_files(current_project.project.snapshot())
    LOG_DAMAGE["last_lost"](list_log_entries(current_project, table))
    with pytest.raises(CorruptDataError, match="is missing the commit of 1 data file"):
        current_project.fetch_rows(TABLE_QUERIES[table])


@pytest.mark.parametrize("fixture_name", ["current_project", "released_project"])
def test_read_result_state_rejects_table_that_lost_entry_and_data_file(request, fixture_name):
    project_fixture = request.getfixturevalue(fixture_name)
    entry = list_log_entries(project_fixture, "traits")[-1]
    delete_files([entry, get_data_file(entry)])
    with pytest.raises(CorruptDataError, match="tables/traits"):
        project_fixture.fetch_rows("FROM traits")


def test_read_state_rejects_truncated_entry_before_the_last(current_project):
    truncate_lines(list_log_entries(current_project, "traits")[-2], 1)
    with pytest.raises(CorruptDataError, match="is missing the commit of 1 data file"):
        current_project.fetch_rows("FROM traits")


def test_read_state_keeps_rows_of_lost_entry_with_stale_marker(template_project, current_project):
    store = current_project.project.store
    store.write_bytes(get_marker_key(max(tables.list_table_files(store, "traits"))), b"")
    LOG_DAMAGE["last_lost"](list_log_entries(current_project, "traits"))
    assert read_results(current_project) == template_project.expected


WRITER_SCRIPT = """
import os, signal, sys
from phenomill.engine import Project
from phenomill.engine.storage import delta_log, tables
from phenomill.schemas.records import Plant

store, action = Project.open(sys.argv[1]).store, sys.argv[2]
if action != "race":
    delta_log.commit_files = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
for index in range(0 if action == "compact" else 110):
    rows = tables.build_ledger_rows([Plant(f"added{index}", "sheet")], "writer", 0)
    tables.commit_ledger_rows(store, rows, "writer")
    if index % 50 == 49:
        tables.compact_table(store, "ledger")
tables.compact_table(store, "ledger")
"""


@pytest.mark.parametrize(("action", "expected_plants"), [("append", [("added0",)]), ("compact", [])])
def test_read_state_accepts_writer_killed_before_commit(
    template_project, current_project, phenomill, action, expected_plants
):
    entries = list_log_entries(current_project, "ledger")
    assert (
        subprocess.run([sys.executable, "-c", WRITER_SCRIPT, current_project.directory, action]).returncode
        == -signal.SIGKILL
    )
    assert list_log_entries(current_project, "ledger") == entries
    assert phenomill("verify", "--project", current_project.directory).status == 0
    for _ in range(3):
        assert read_results(current_project) == template_project.expected
        assert current_project.fetch_rows("SELECT key FROM _ledger GROUP BY seq, key HAVING count(*) > 1") == []
        assert current_project.fetch_rows("SELECT plant_id FROM plants") == expected_plants
        execute_maintenance(current_project)
        expire_orphaned_objects(current_project)
    store = current_project.project.store
    assert {f"tables/ledger/{name}" for name in store.list_names("tables/ledger")} == {
        keys.get_table_log_key("ledger"),
        *tables.list_table_files(store, "ledger"),
    }


def test_read_state_accepts_released_writer_killed_before_commit(released_project):
    # Its last run wrote three commits, of which the first is an exclusion.
    first_entry, *later_entries = list_log_entries(released_project, "ledger")[-3:]
    delete_files([first_entry, *later_entries, *map(get_data_file, later_entries)])
    assert released_project.fetch_rows("SELECT reason FROM _excluded") == [("an example",)]
    with Run.create(released_project.project, "ingest") as run:
        run.context.ledger.commit([Plant("added", "sheet")])
    assert released_project.fetch_rows("SELECT reason FROM _excluded") == [("an example",)]


def test_read_state_accepts_concurrent_writer(current_project):
    plant_counts = []
    with subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT, current_project.directory, "race"]) as writer:
        while writer.poll() is None:
            for _ in range(10):
                tables.list_table_files(current_project.project.store, "ledger")
            plant_counts += current_project.fetch_rows("SELECT count(*) FROM _ledger WHERE kind = 'plant'")[0]
    assert writer.returncode == 0
    assert plant_counts == sorted(plant_counts)
    assert any(0 < count < 110 for count in plant_counts)
    assert current_project.fetch_rows("SELECT count(*) FROM _ledger WHERE kind = 'plant'") == [(110,)]


def test_run_maintenance_deletes_only_files_whose_records_the_ledger_has(released_project, phenomill):
    # phenomill 0.1.0 continued writing after it had lost the commit of the exclusion.
    entries = list_log_entries(released_project, "ledger")[-3:]
    file_name = get_data_file(entries[0]).name
    for previous_entry, entry in pairwise(entries):
        entry.replace(previous_entry)
    for _ in range(2):
        execute_maintenance(released_project)
        expire_orphaned_objects(released_project)
    store = released_project.project.store
    remaining_keys = {f"tables/ledger/{path.name}" for path in store.root.glob("tables/ledger/*.parquet")}
    assert remaining_keys - tables.list_table_files(store, "ledger").keys() == {f"tables/ledger/{file_name}"}
    assert "it is missing 1 record of" in phenomill("verify", "--project", released_project.directory).out
    assert phenomill("verify", "--repair", "--project", released_project.directory).status == 0
    assert released_project.fetch_rows("SELECT reason FROM _excluded") == [("an example",)]


def test_repair_damage_recomputes_value_with_flipped_bit(template_project, current_project, phenomill):
    # Compression stores most values verbatim.
    value, path, offset = next(
        (value, path, offset)
        for (value,) in current_project.fetch_rows(
            "SELECT value FROM traits WHERE trait = 'ndvi_mean' AND value BETWEEN 0.5 AND 1"
        )
        for path in current_project.directory.glob("store/tables/traits/*.parquet")
        if (offset := path.read_bytes().find(struct.pack("<d", value))) >= 0
    )
    flip_bit(path, offset + 6, 0x10)
    assert struct.unpack_from("<d", path.read_bytes(), offset) == (2 * value,)
    assert "does not match its digest" in phenomill("traits", "--project", current_project.directory).err
    verify_result = phenomill("verify", "--project", current_project.directory)
    assert (verify_result.status, str(path) in verify_result.out) == (1, True)
    assert "1 set of traits" in phenomill("verify", "--repair", "--project", current_project.directory).err
    assert read_results(current_project) == template_project.expected


@pytest.mark.parametrize("table", [*SCHEMAS, "prepared"])
def test_snapshot_rejects_flipped_bit(current_project, phenomill, monkeypatch, table):
    monkeypatch.setattr(view_cache, "SMALL_BYTES", 1 if table == "prepared" else view_cache.SMALL_BYTES)
    current_project.process_sources()
    pattern = "prepared/*/captures.parquet" if table == "prepared" else f"tables/{table}/*.parquet"
    path = max(current_project.project.store.root.glob(pattern))
    flip_bit(path, path.read_bytes().rindex(b"parquet-cpp"))  # No decoder detects this change.
    with pytest.raises(CorruptDataError, match="does not match its digest"):
        current_project.fetch_rows(TABLE_QUERIES.get(table, "FROM captures"))
    assert str(path) in phenomill("verify", "--project", current_project.directory).out
    assert phenomill("verify", "--repair", "--project", current_project.directory).status == 0
    assert len(current_project.fetch_rows("FROM captures")) == 4


def test_compact_table_refuses_corrupt_file(current_project):
    store = current_project.project.store
    for attempt in range(9):
        tables.append_rows(store, "traits", build_result_rows("traits", attempt, "other", [NDVI_VALUE]), "test")
    files = tables.list_table_files(store, "traits")
    path = store.root / max(files)
    flip_bit(path, path.read_bytes().index(struct.pack("<d", 0.855)) + 6, 0x10)
    with pytest.raises(CorruptDataError, match="does not match its digest"):
        tables.compact_table(store, "traits")
    assert tables.list_table_files(store, "traits") == files


def test_compact_table_drops_all_rows_of_a_table(project_fixture):
    store = project_fixture.project.store
    tables.append_rows(store, "traits", build_result_rows("traits", 7, "other", [NDVI_VALUE]), "test")
    assert tables.compact_table(store, "traits", [7]) == 1
    (key,) = tables.list_table_files(store, "traits")
    assert parquet.read_table(store.get_location(key)).num_rows == 0


def test_repair_damage_keeps_each_row_once_after_compaction(released_project, phenomill):
    expected = read_results(released_project)
    last_sequence = released_project.project.snapshot().last_sequence
    query = f"SELECT count(*), count(DISTINCT seq) FROM _ledger WHERE seq <= {last_sequence}"
    record_counts = released_project.fetch_rows(query)
    assert execute_maintenance(released_project).counts["merged"] == 23
    for table in SCHEMAS:
        shutil.rmtree(released_project.project.store.root / keys.get_table_log_key(table))
    assert "3 tables rebuilt" in phenomill("verify", "--repair", "--project", released_project.directory).err
    assert (read_results(released_project), released_project.fetch_rows(query)) == (expected, record_counts)
