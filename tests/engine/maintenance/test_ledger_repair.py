"""Descriptors, and the rebuilding of a lost ledger from them."""

import json
import shutil
import warnings

import pytest
import xarray as xr
from support.damage import flip_bit, read_files, read_results, unpack_released_project
from support.scans import simulate_scan, write_envi, write_scan

from phenomill.engine.maintenance.cleanup import run_maintenance_if_changed
from phenomill.engine.pipeline.run import Run
from phenomill.engine.storage import descriptors, keys
from phenomill.schemas.errors import CorruptDataError

RECORD_QUERIES = [
    f"SELECT * FROM _latest_{kind} ORDER BY key"
    for kind in ("capture", "source", "pairing", "model", "promotion", "exclusion")
]


def read_records(fixture):
    return [fixture.project.snapshot().fetch_table(query) for query in RECORD_QUERIES]


def run_idle_maintenance(fixture):
    with Run.create(fixture.project, "nightly") as run:
        run.execute_stage("upkeep", run_maintenance_if_changed)
    return run.get_summary()


@pytest.mark.parametrize("consolidated", [None, False])
def test_write_descriptors_keeps_group_current_and_readable_by_xarray(project_fixture, tmp_path, consolidated):
    write_scan(project_fixture.camera, "x_P1")
    project_fixture.process_sources()
    project_fixture.write_settings("pattern = 'x_{plant}'", "experiment = 'E1'")
    project_fixture.process_sources()
    ((capture_id, attempt_id),) = project_fixture.fetch_rows("SELECT capture_id, attempt FROM _latest_capture")
    copy_path = shutil.copytree(
        project_fixture.project.store.get_location(keys.get_group_key(keys.ARCHIVE, attempt_id)), tmp_path / "copy.zarr"
    )
    with warnings.catch_warnings(action="error"):
        if consolidated is False:  # Zarr then lists the directory.
            warnings.filterwarnings("ignore", "Object at small_arrays.zarr.zip")
        group = xr.open_zarr(copy_path, consolidated=consolidated)
    records = {entry["kind"]: entry[entry["kind"]] for entry in group.attrs["records"]}
    assert group.attrs["capture_id"] == capture_id
    assert (records["capture"]["attributes"]["subject"], records["capture"]["stated"]["subject"]) == ("P1", "x_P1")
    assert records["source"]["path"] == str(project_fixture.camera / "x_P1.hdr")
    assert '"experiment": "E1"' in records["source"]["configured"]


@pytest.mark.parametrize("lost_data", ["tables/ledger", "tables", "corrupt files"])
def test_rebuild_ledger_restores_captures_without_their_sources(project_fixture, phenomill, lost_data):
    _, cube = simulate_scan()
    (project_fixture.camera / "shared").mkdir()
    write_envi(project_fixture.camera / "shared/x_A_2026-05-04_20-10-00.hdr", cube.counts, cube.wavelengths)
    write_envi(project_fixture.camera / "shared/white_2026-05-04_20-00-00.hdr", cube.white, cube.wavelengths)
    write_scan(project_fixture.camera / "before", "moved", seed=1)
    write_scan(project_fixture.camera, "revised_2026-05-04_20-20-00", seed=2)
    project_fixture.write_sheet("plant_id,genotype\nmoved,B73\n")
    project_fixture.write_settings("plants = 'plants.csv'")
    project_fixture.process_sources()
    (project_fixture.camera / "before").rename(project_fixture.camera / "after")
    write_scan(project_fixture.camera, "revised_2026-05-04_20-20-00", seed=3)
    project_fixture.write_settings("plants = 'plants.csv'", "experiment = 'E1'")
    assert {"moved", "revised", "corrected"} <= project_fixture.process_sources().counts.keys()
    shutil.rmtree(project_fixture.camera)
    project_fixture.camera.mkdir()
    project_fixture.process_sources()
    expected = read_results(project_fixture), read_records(project_fixture)

    store_root = project_fixture.project.store.root
    if lost_data == "corrupt files":
        for path in store_root.glob("tables/ledger/*.parquet"):
            flip_bit(path, 90)
    else:
        shutil.rmtree(store_root / lost_data)
    with pytest.raises(CorruptDataError, match="tables/ledger"):
        project_fixture.fetch_rows("FROM captures")
    files = read_files(store_root)
    assert phenomill("verify", "--repair", "--dry-run", "--project", project_fixture.directory).status == 1
    assert read_files(store_root) == files
    repair_result = phenomill("verify", "--repair", "--project", project_fixture.directory)
    assert repair_result.status == 0, repair_result.err
    assert "descriptors of 4 captures" in repair_result.err
    assert "not restored: any exclusions and retired references without a descriptor" in repair_result.err
    assert (read_results(project_fixture), read_records(project_fixture)) == expected
    assert set(files.values()) <= set(read_files(store_root).values())
    assert phenomill("verify", "--project", project_fixture.directory).status == 0


def test_update_descriptors_makes_ledger_of_released_project_recoverable(tmp_path, scheduler, phenomill):
    released_project = unpack_released_project(tmp_path, scheduler)
    expected = read_records(released_project)
    assert run_idle_maintenance(released_project).counts == {
        "described": len(expected[0]) + 3
    }  # Two models and an exclusion.
    assert run_idle_maintenance(released_project).counts == {}
    shutil.rmtree(tmp_path / "store/tables/ledger")
    repair_result = phenomill("verify", "--repair", "--project", tmp_path)
    assert repair_result.status == 0, repair_result.err
    assert read_records(released_project) == expected
    assert released_project.fetch_rows("SELECT DISTINCT status FROM captures") == [("done",)]
    assert released_project.fetch_rows("SELECT DISTINCT model FROM traits ORDER BY 1") == [
        ("drought",),
        ("fusion",),
        (None,),
    ]


def test_rebuild_ledger_reports_and_keeps_objects_without_descriptor(tmp_path, scheduler, phenomill):
    released_project = unpack_released_project(tmp_path, scheduler)
    archive_files = read_files(tmp_path / "store/archive")
    shutil.rmtree(tmp_path / "store/tables/ledger")
    repair_result = phenomill("verify", "--repair", "--project", tmp_path)
    assert (repair_result.status, "was not restored to the ledger: it has no descriptor" in repair_result.err) == (
        1,
        True,
    )
    assert phenomill("upkeep", "--project", tmp_path).status == 0
    assert (read_files(tmp_path / "store/archive"), released_project.fetch_rows("FROM captures")) == (archive_files, [])


def test_update_descriptors_completes_run_killed_after_commit(project_fixture, monkeypatch):
    write_scan(project_fixture.camera, "P1")
    with monkeypatch.context() as patch:
        patch.setattr(descriptors, "write_descriptors", lambda *_: (0, []))
        project_fixture.process_sources()
    assert run_idle_maintenance(project_fixture).counts == {"described": 1}


@pytest.mark.parametrize("has_watermark", [True, False])
def test_verify_finds_older_ledger_and_repair_keeps_its_records(project_fixture, phenomill, tmp_path, has_watermark):
    write_scan(project_fixture.camera, "old")
    project_fixture.process_sources()
    assert phenomill("exclude", "old.hdr", "--reason", "fell over", "--project", project_fixture.directory).status == 0
    ledger_directory = project_fixture.project.store.root / "tables/ledger"
    backup_path = shutil.copytree(ledger_directory, tmp_path / "backup")
    write_scan(project_fixture.camera, "new", seed=1)
    project_fixture.process_sources()
    if has_watermark:
        run_idle_maintenance(project_fixture)
    expected = read_results(project_fixture)
    for directory in (ledger_directory, project_fixture.camera):
        shutil.rmtree(directory)
    shutil.copytree(backup_path, ledger_directory)
    verify_result = phenomill("verify", "--project", project_fixture.directory)
    cause = "older than the rest of the store" if has_watermark else "it is missing 1 of the stored captures"
    assert (verify_result.status, cause in verify_result.out) == (1, True)
    assert phenomill("verify", "--repair", "--project", project_fixture.directory).status == 0
    assert read_results(project_fixture) == expected


def test_rebuild_ledger_restores_exclusions_retired_references_and_retractions(project_fixture, phenomill):
    def run_command(*arguments):
        result = phenomill(*arguments, "--project", project_fixture.directory)
        assert result.status == 0, result.err

    suffix = "_2026-05-04_20-00-00"  # With a time, another capture's reference can replace a retired one.
    for name, seed in {"excluded": 0, "included": 1, "original": 2, "duplicate": 2, "retired": 3}.items():
        write_scan(project_fixture.camera, name + suffix, seed=seed)
    project_fixture.process_sources()
    for path in project_fixture.camera.glob("*duplicate_*"):
        path.unlink()
    project_fixture.process_sources()
    run_command("exclude", f"excluded{suffix}.hdr", f"included{suffix}.hdr", "--reason", "tipped over")
    run_command("include", f"included{suffix}.hdr")
    ((reference_id,),) = project_fixture.fetch_rows(
        "SELECT white FROM _latest_capture WHERE source LIKE '%/retired_2026%'"
    )
    run_command("references", "retire", reference_id, "--reason", "dirty panel")
    history_query = "SELECT seq, exclusion FROM _ledger WHERE kind = 'exclusion' ORDER BY seq"
    expected = read_results(project_fixture), read_records(project_fixture), project_fixture.fetch_rows(history_query)
    assert project_fixture.fetch_rows("SELECT reason FROM _excluded ORDER BY 1") == [("dirty panel",), ("tipped over",)]
    assert project_fixture.fetch_rows("SELECT count(*) FROM _retracted") == [(1,)]

    shutil.rmtree(project_fixture.project.store.root / "tables/ledger")
    run_command("verify", "--repair")
    assert (
        read_results(project_fixture),
        read_records(project_fixture),
        project_fixture.fetch_rows(history_query),
    ) == expected


def test_update_descriptors_copies_exclusions_that_precede_older_watermark(tmp_path, scheduler):
    released_project = unpack_released_project(tmp_path, scheduler)
    run_idle_maintenance(released_project)
    store = released_project.project.store
    store.delete_tree(keys.EXCLUSIONS)
    watermark = store.read_json(keys.WATERMARK)
    del watermark["kinds"]
    store.write_bytes(keys.WATERMARK, json.dumps(watermark).encode())
    assert run_idle_maintenance(released_project).counts == {"described": 1}
    (key,) = descriptors.list_exclusion_keys(store)
    assert [entry["exclusion"]["reason"] for entry in descriptors.read_descriptor(store, key)] == ["an example"]


def test_rebuild_ledger_reports_corrupt_exclusion_descriptor(project_fixture, phenomill):
    write_scan(project_fixture.camera, "P1")
    project_fixture.process_sources()
    assert phenomill("exclude", "P1.hdr", "--reason", "tipped over", "--project", project_fixture.directory).status == 0
    store_root = project_fixture.project.store.root
    (path,) = store_root.glob("exclusions/*.json")
    flip_bit(path, 30)
    shutil.rmtree(store_root / "tables/ledger")
    repair_result = phenomill("verify", "--repair", "--project", project_fixture.directory)
    assert repair_result.status == 1
    assert f"an exclusion may not have been restored: {path} is corrupt" in repair_result.err
