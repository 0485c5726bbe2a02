"""An advanced snapshot reuses its unchanged views, and must return the same rows as a new snapshot."""

import shutil

import pytest
from conftest import ProjectFixture
from support.scans import write_scan

from phenomill.engine.ledger import view_cache
from phenomill.engine.ledger.statements import PUBLIC_VIEWS
from phenomill.engine.maintenance import corrections
from phenomill.engine.pipeline.run import Run
from phenomill.engine.training.versions import extend_scope
from phenomill.schemas.errors import StorageError
from phenomill.schemas.records import Plant


def compute_view_checksums(snapshot):
    return {
        view: snapshot.fetch_table(f"SELECT count(*), sum(hash(view_row)) FROM {view} view_row")
        for view in PUBLIC_VIEWS
    }


@pytest.mark.parametrize("use_view_cache", [False, True])
def test_advance_to_latest_commit_matches_new_snapshot_after_each_change(
    seasons, scheduler, tmp_path, monkeypatch, use_view_cache
):
    project_directory = shutil.copytree(seasons.directory, tmp_path / "copy", ignore=shutil.ignore_patterns("camera"))
    project_fixture = ProjectFixture(project_directory, scheduler)
    project_fixture.write_settings("plants = 'plants.csv'", source="experiment = 'new'")
    project = project_fixture.project
    if use_view_cache:
        monkeypatch.setattr(view_cache, "SMALL_BYTES", 1)
        view_cache.store_views(project.snapshot())

    def add_capture():
        write_scan(project_fixture.camera, "P0_2027-05-03_22-00-00", shape=(96, 72))
        project_fixture.process_sources()

    def correct_sheet():
        project_fixture.write_sheet("plant_id,experiment,genotype,Shelf\nP0,new,corrected,top\n")
        project_fixture.process_sources()

    def extend_model_scope():
        with Run.create(project, "scope") as run:
            run.execute_stage("extend", extend_scope, "drought", ["new"])

    def exclude_capture():
        with Run.create(project, "exclude") as run:
            run.execute_stage("exclude", corrections.exclude_captures, ["P0_2027-05-03_22-00-00.hdr"], "it fell over")

    changes = (add_capture, correct_sheet, extend_model_scope, exclude_capture)
    snapshot = project.snapshot()
    expected_checksums = compute_view_checksums(snapshot)
    for apply_change in changes[: 1 if use_view_cache else None]:
        apply_change()
        assert compute_view_checksums(snapshot) == expected_checksums
        snapshot.advance_to_latest_commit()
        previous_checksums, expected_checksums = expected_checksums, compute_view_checksums(project.snapshot())
        assert previous_checksums != expected_checksums == compute_view_checksums(snapshot), apply_change.__name__


def test_advance_to_latest_commit_updates_view_cache_key(project_fixture):
    snapshot = project_fixture.project.snapshot()
    previous_key = snapshot.view_cache_key
    with Run.create(project_fixture.project, "ingest") as run:
        run.context.ledger.commit([Plant("added", "sheet")])
    snapshot.advance_to_latest_commit()
    assert previous_key != snapshot.view_cache_key == project_fixture.project.snapshot().view_cache_key


def test_create_views_does_not_reuse_earlier_view_after_error(project_fixture):
    write_scan(project_fixture.camera, "P1")
    project_fixture.process_sources()
    snapshot, query = project_fixture.project.snapshot(), "SELECT count(DISTINCT plant_id) FROM spectra"
    assert snapshot.fetch_column(query) == [1]
    write_scan(project_fixture.camera, "P2", seed=2)
    project_fixture.process_sources()
    snapshot.advance_to_latest_commit()
    log_directory = project_fixture.project.store.root / "tables/curves/_delta_log"
    renamed_directory = log_directory.rename(log_directory.with_name("renamed"))
    with pytest.raises(StorageError):
        snapshot.fetch_column(query)
    renamed_directory.rename(log_directory)
    assert snapshot.fetch_column(query) == [2]
