"""Measuring during ingest must give the results of measuring from the archive."""

import errno
import os
import shutil
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from conftest import ProjectFixture
from PIL import Image
from support.ingest import in_process_ingest, rename_files, run_ingest, write_small_scan  # noqa: F401
from support.scans import simulate_scan, write_envi
from support.trays import write_tray

from phenomill.engine.execution.dask_executor import DaskExecutor
from phenomill.engine.execution.job_runner import JobError
from phenomill.engine.ingest import archiving
from phenomill.engine.ingest.stage import ingest_configured_sources
from phenomill.engine.ledger.table_checks import REFERENCED_ATTEMPTS
from phenomill.engine.ledger.writer import Ledger
from phenomill.engine.pipeline.run import Run
from phenomill.engine.pipeline.stages import measure_pending_captures, score_pending_captures
from phenomill.engine.simulate import cameras
from phenomill.engine.storage import count_buffer, local_store
from phenomill.schemas.records import Exclusion

STATE_QUERIES = (
    "FROM traits ORDER BY ALL",
    "FROM spectra ORDER BY ALL",
    "FROM kinetics ORDER BY ALL",
    "FROM captures ORDER BY ALL",
    "FROM calibrations ORDER BY ALL",
    "SELECT key, recipe, flags, sizes, reason FROM _heads ORDER BY ALL",
    "SELECT key, recipe, reason, tries FROM _failures ORDER BY ALL",
    "SELECT method, settings FROM _latest_method ORDER BY ALL",
    "SELECT kind, count(*) FROM _ledger GROUP BY ALL ORDER BY ALL",
)


def run_stages(project_fixture, with_measuring=True):
    """Ingest, measure and score, either fused or in separate jobs. Return the counts by stage, and the summary."""
    stages = {
        "ingest": partial(ingest_configured_sources, with_measuring=with_measuring),
        "measure": partial(measure_pending_captures, with_scores=with_measuring),
        "score": score_pending_captures,
    }
    with Run.create(project_fixture.project, "nightly") as run:
        stage_counts = {name: run.execute_stage(name, stage).counts for name, stage in stages.items()}
    return stage_counts, run.get_summary()


def fetch_state(project_fixture):
    return list(map(project_fixture.project.snapshot().fetch_rows, STATE_QUERIES))


def list_orphaned_groups(project_fixture):
    attempt_ids = {attempt_id for (attempt_id,) in project_fixture.fetch_rows(REFERENCED_ATTEMPTS)}
    paths = project_fixture.project.store.root.glob("*/*/*.zarr*")
    return [path for path in paths if int(path.name[:16], 16) not in attempt_ids]


def compare_with_two_passes(project_fixture):
    """Run the same night in one pass and in two, assert equal outcomes, and return those of the one pass."""
    store_directory, backup_directory = project_fixture.project.store.root, project_fixture.directory / "backup"
    store_directory.mkdir(exist_ok=True)
    shutil.copytree(store_directory, backup_directory)
    _, expected_summary = run_stages(project_fixture, with_measuring=False)
    expected_rows = fetch_state(project_fixture)
    shutil.rmtree(store_directory)
    backup_directory.rename(store_directory)
    stage_counts, summary = run_stages(project_fixture)
    assert summary == expected_summary
    assert fetch_state(project_fixture) == expected_rows
    return stage_counts, summary


def write_shared_reference_scans(directory):
    """Write two scans, each an hour after a white reference, and a dark reference that both share."""
    directory.mkdir()
    for seed, hour in ((10, 8), (11, 20)):
        _, cube = simulate_scan(seed, shape=(64, 48))
        write_envi(directory / f"S{seed}_2026-05-04_{hour + 1:02}-00-00.hdr", cube.counts, cube.wavelengths)
        write_envi(directory / f"white_2026-05-04_{hour:02}-00-00.hdr", cube.white, cube.wavelengths)
    write_envi(directory / "dark.hdr", cube.dark, cube.wavelengths)


def test_ingest_with_measuring_equals_two_passes_for_all_capture_types(project_fixture):
    camera = project_fixture.camera
    write_small_scan(camera, "own_2026-05-04_22-00-00", seed=1)
    write_small_scan(camera, "duplicate_2026-05-04_22-00-00", seed=1)
    write_small_scan(camera, "override_2026-06-04_22-00-00", seed=2)
    write_shared_reference_scans(camera / "shared")
    write_tray(project_fixture)
    scene, cube = simulate_scan(3)
    cube.write_envi(camera / "masked.hdr")
    (project_fixture.directory / "masks").mkdir()
    Image.fromarray(np.pad(np.full((40, 30), 255, "u1"), ((44, 44), (33, 33)))).save(
        project_fixture.directory / "masks/masked.png"
    )
    cameras.write_stack(camera / "stack.tif", cameras.simulate_fluorescence_stack(scene, np.random.default_rng(0), 16))
    (camera / "rgb").mkdir()
    Image.fromarray((np.moveaxis(cube.counts[[21, 12, 5]], 0, 2) >> 4).astype("u1")).save(camera / "rgb/color.png")
    write_small_scan(project_fixture.directory / "registered", "in_place", seed=5)
    project_fixture.write_sheet("plant_id,experiment,tray_id,position\na,E,T1,1\nb,E,T1,2\n")
    project_fixture.write_settings(
        "plants = 'plants.csv'\n[[overrides]]\nexperiment = 'E'\ntray.grid = [2, 3]\n"
        "[[overrides]]\nsince = 2026-06-01\ncalibration.panel_reflectance = 0.5",
        "masks = 'masks'\n[[sources]]\npath = 'registered'\nin_place = true",
    )
    stage_counts, summary = compare_with_two_passes(project_fixture)
    assert stage_counts["ingest"]["new"] == stage_counts["ingest"]["traits"] == summary.counts["traits"] == 10
    assert len(project_fixture.fetch_rows("FROM calibrations WHERE role = 'white' AND source LIKE '%shared%'")) == 2


def test_ingest_with_measuring_discards_mispredicted_results_and_keeps_failed_captures(project_fixture):
    camera = project_fixture.camera
    write_small_scan(camera, "moved", seed=1)
    write_small_scan(camera, "original", seed=2)
    retired_cube = write_small_scan(camera / "retired", "first", seed=3)
    project_fixture.process_sources()
    ((reference_id,),) = project_fixture.fetch_rows("SELECT white FROM _latest_capture WHERE source LIKE '%first.hdr'")
    with Run.create(project_fixture.project, "retire") as run:
        run.context.ledger.commit([Exclusion(reference_id, "dusty")])

    rename_files(camera, "moved", "renamed")
    write_small_scan(camera / "copies", "original", seed=2)
    replace(retired_cube, counts=retired_cube.counts + 1).write_envi(camera / "retired/second.hdr")
    cube = write_small_scan(camera, "valid", seed=4)
    replace(cube, counts=cube.counts + 1, white=cube.dark).write_envi(camera / "black_white.hdr")
    stage_counts, summary = compare_with_two_passes(project_fixture)
    assert Counter(summary.counts) >= Counter(new=3, moved=1, copies=1)
    assert (stage_counts["ingest"]["traits"], summary.counts["traits"], list_orphaned_groups(project_fixture)) == (
        1,
        1,
        [],
    )
    ((reason,),) = project_fixture.fetch_rows("SELECT reason FROM captures WHERE plant_id = 'black_white'")
    assert "no brighter than the dark" in reason


def test_ingest_with_measuring_archives_again_after_worker_crash(project_fixture, monkeypatch):
    write_small_scan(project_fixture.camera, "plant")
    original_stream = DaskExecutor.stream

    def crash_predicted_jobs(executor, function, jobs, *arguments):
        if any(getattr(job, "prediction", None) for job in jobs):
            return [[(job, JobError("it crashed its worker twice")) for job in jobs]]
        return original_stream(executor, function, jobs, *arguments)

    monkeypatch.setattr(DaskExecutor, "stream", crash_predicted_jobs)
    stage_counts, summary = run_stages(project_fixture)
    assert (+stage_counts["ingest"], summary.counts["traits"], summary.failures) == ({"new": 1}, 1, [])


def test_measuring_jobs_score_like_score_stage(seasons, tmp_path, scheduler):
    project_fixture = ProjectFixture(tmp_path / "copy", scheduler)
    shutil.copytree(seasons.project.store.root, project_fixture.directory / "store")
    source = "experiment = 'E2026'\n[[sources]]\npath = 'unscored'\nexperiment = 'outside_scope'"
    project_fixture.write_settings(source=source)
    write_small_scan(project_fixture.directory / "unscored", "unscored", seed=1)
    write_small_scan(project_fixture.camera, "archived", seed=2)
    run_ingest(project_fixture, project_fixture.camera)
    write_small_scan(project_fixture.camera, "new", seed=3)
    stage_counts, summary = compare_with_two_passes(project_fixture)
    assert [stage_counts[name]["scores"] for name in ("ingest", "measure", "score")] == [2, 2, 0]  # Two models.
    assert summary.counts["traits"] == 3


@pytest.mark.usefixtures("in_process_ingest")
@pytest.mark.parametrize(("source", "max_buffer_bytes"), [("", 1 << 20), ("", 80_000), ("in_place = true", 80_000)])
def test_ingest_with_measuring_ignores_undetected_change_after_digest(
    project_fixture, monkeypatch, source, max_buffer_bytes
):
    cube = write_small_scan(project_fixture.camera, "plant")
    project_fixture.write_settings(source=source)
    run_stages(project_fixture, with_measuring=False)
    expected_rows = project_fixture.fetch_rows(STATE_QUERIES[0])
    shutil.rmtree(project_fixture.project.store.root)
    binary_path, measure_new_capture = project_fixture.camera / "plant.raw", archiving.measure_new_capture

    def overwrite_and_measure(*arguments):
        modified_ns = binary_path.stat().st_mtime_ns
        (cube.counts // 2).transpose(1, 0, 2).tofile(binary_path)
        os.utime(binary_path, ns=(modified_ns, modified_ns))
        return measure_new_capture(*arguments)

    monkeypatch.setattr(count_buffer, "MAX_BUFFER_BYTES", max_buffer_bytes)
    monkeypatch.setattr(archiving, "measure_new_capture", overwrite_and_measure)
    stage_counts, _ = run_stages(project_fixture)
    # In place, the counts that were not buffered no longer exist.
    assert stage_counts["ingest"]["traits"] == (0 if source else 1)
    assert project_fixture.fetch_rows(STATE_QUERIES[0]) == ([] if source else expected_rows)


@pytest.mark.usefixtures("in_process_ingest")
def test_ingest_with_measuring_commits_nothing_if_flush_fails(project_fixture, monkeypatch):
    write_small_scan(project_fixture.camera, "plant")
    sync_path = local_store._sync_path

    def fail_on_archive(path):
        if "/archive/" in str(path):
            raise OSError(errno.EIO, "Input/output error", path)
        sync_path(path)

    monkeypatch.setattr(local_store, "_sync_path", fail_on_archive)
    _, summary = run_stages(project_fixture)
    assert (summary.counts, "Input/output error" in summary.failures[0]) == ({"failed": 1}, True)
    assert (project_fixture.fetch_rows("FROM _result_history"), list_orphaned_groups(project_fixture)) == ([], [])


def test_process_sources_resumes_first_run_that_stopped_before_its_results_were_committed(project_fixture, monkeypatch):
    def interrupt_commit(*_):
        if list(project_fixture.directory.glob("store/masks/*")):
            raise KeyboardInterrupt

    simulate_scan(shape=(64, 48))[1].write_envi(project_fixture.camera / "P1.hdr")
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "commit_results", interrupt_commit)
        with pytest.raises(KeyboardInterrupt):
            project_fixture.process_sources()
    assert project_fixture.fetch_rows("FROM captures") == []
    project_fixture.process_sources()
    assert project_fixture.fetch_rows("SELECT status FROM captures") == [("done",)]
