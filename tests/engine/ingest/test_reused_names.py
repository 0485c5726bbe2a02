"""Ingest keeps every acquisition of a camera that always writes to the same path."""

import shutil

import numpy as np
import pytest
from conftest import get_computed_counts
from support.ingest import in_process_ingest, list_archive_groups, run_ingest, set_modification_day, write_small_scan  # noqa: F401
from support.scans import VNIR, simulate_scan, write_envi

from phenomill.engine.ingest import identity, stage
from phenomill.engine.pipeline.context import StageResult

pytestmark = pytest.mark.usefixtures("in_process_ingest")
DAYS_QUERY = "SELECT day(captured_at), flags FROM captures ORDER BY 1"
NDVI_QUERY = "SELECT value FROM traits WHERE trait = 'ndvi_mean' AND organ = 'plant' ORDER BY captured_at"
ASSUMED_TIME_FLAG = "modification_time_assumed"


def write_daily_scan(project_fixture, day):
    write_small_scan(project_fixture.camera, "P1", seed=day - 4)
    set_modification_day(project_fixture.camera, day)


def test_ingest_keeps_and_orders_each_capture_of_reused_name(project_fixture):
    write_daily_scan(project_fixture, 4)
    project_fixture.process_sources()
    assert project_fixture.fetch_rows(DAYS_QUERY) == [(None, "time_unknown")]
    first_values = project_fixture.fetch_rows(NDVI_QUERY)
    set_modification_day(project_fixture.camera, 20)
    assert get_computed_counts(project_fixture.process_sources()) == {}
    for day in (5, 6):
        write_daily_scan(project_fixture, day)
        assert get_computed_counts(project_fixture.process_sources()) == {
            "new": 1,
            "mask": 1,
            "features": 1,
            "traits": 1,
        }
    assert [(day, ASSUMED_TIME_FLAG in flags) for day, flags in project_fixture.fetch_rows(DAYS_QUERY)] == [
        (4, True),
        (5, True),
        (6, True),
    ]
    assert project_fixture.fetch_rows(NDVI_QUERY)[:1] == first_values
    assert len(set(project_fixture.fetch_rows(NDVI_QUERY))) == 3
    assert get_computed_counts(project_fixture.process_sources()) == {}


def test_ingest_keeps_assumed_time_through_corrections_copies_and_moves(project_fixture):
    for day in (4, 5):
        write_daily_scan(project_fixture, day)
        run_ingest(project_fixture)
    set_modification_day(project_fixture.camera, 20)
    assert get_computed_counts(run_ingest(project_fixture)) == {}
    with (project_fixture.camera / "P1.hdr").open("a") as header:
        header.write("data ignore value = 1\n")
    assert get_computed_counts(run_ingest(project_fixture)) == {"revised": 1}
    project_fixture.write_settings(source="timezone = 'Asia/Tokyo'\nexperiment = 'E'")
    assert get_computed_counts(run_ingest(project_fixture)) == {"corrected": 2}
    shutil.copytree(project_fixture.camera, project_fixture.directory / "backup").rename(
        project_fixture.camera / "backup"
    )
    assert get_computed_counts(run_ingest(project_fixture)) == {"copies": 1}
    for path in project_fixture.camera.glob("*P1*"):
        path.unlink()
    assert get_computed_counts(run_ingest(project_fixture)) == {"moved": 1}
    assert project_fixture.fetch_rows(DAYS_QUERY) == [(4, ASSUMED_TIME_FLAG), (5, ASSUMED_TIME_FLAG)]


def test_ingest_keeps_earlier_capture_while_next_is_incomplete(project_fixture):
    write_daily_scan(project_fixture, 4)
    run_ingest(project_fixture)
    (project_fixture.camera / "P1.raw").write_bytes(b"partial")
    assert get_computed_counts(run_ingest(project_fixture)) == {"waiting": 1}
    write_daily_scan(project_fixture, 5)
    assert get_computed_counts(run_ingest(project_fixture)) == {"new": 1}
    assert project_fixture.fetch_rows(DAYS_QUERY) == [(4, ASSUMED_TIME_FLAG), (5, ASSUMED_TIME_FLAG)]


def test_ingest_revises_directory_that_gains_frames(project_fixture):
    (directory := project_fixture.camera / "P1").mkdir()
    frames = np.random.default_rng(0).integers(1, 4000, (4, 8, 8), "u2")
    for frame_count, expected in ((3, {"new": 1}), (4, {"revised": 1})):
        rows = "".join(f"{index},{index},{role}\n" for index, role in enumerate(["dark", "fo", "fm", ""][:frame_count]))
        (directory / "frames.csv").write_text(f"frame,time_s,role\n{rows}")
        for index in range(frame_count):
            if not (path := directory / f"{index}.dumm").exists():
                path.write_bytes(np.array([8, 8, 12, 2], "<i4").tobytes() + frames[index].tobytes())
        assert get_computed_counts(run_ingest(project_fixture)) == expected
    assert get_computed_counts(run_ingest(project_fixture)) == {}
    assert len(project_fixture.fetch_rows("FROM captures")) == 1


def patch_overwriting_ingest(monkeypatch):
    """Ingest as the first release did, in which new pixels with no time revised a scan."""
    monkeypatch.setattr(
        identity, "is_revision", lambda old_capture, new_capture, job: new_capture.modality == "hyperspectral"
    )
    monkeypatch.setattr(stage, "recover_overwritten_captures", lambda context: StageResult())


def test_recover_overwritten_captures_restores_values_with_original_white_references(project_fixture, monkeypatch):
    expected = []
    with monkeypatch.context() as patch:
        patch_overwriting_ingest(patch)
        for day in (4, 5, 6):
            _, cube = simulate_scan(seed=day, shape=(64, 48))
            write_envi(project_fixture.camera / "P1.hdr", cube.counts, VNIR)
            write_envi(project_fixture.camera / "white.hdr", cube.white + 200 * day, VNIR)
            set_modification_day(project_fixture.camera, day)
            project_fixture.process_sources()
            expected += project_fixture.fetch_rows(NDVI_QUERY)
    ((latest_id,),) = project_fixture.fetch_rows("SELECT capture_id FROM captures")
    groups = list_archive_groups(project_fixture)
    assert get_computed_counts(project_fixture.process_sources()) == {
        "recovered": 2,
        "mask": 2,
        "features": 2,
        "traits": 2,
    }
    assert project_fixture.fetch_rows(NDVI_QUERY) == expected
    assert project_fixture.fetch_rows(f"SELECT day(captured_at) FROM captures WHERE capture_id = '{latest_id}'") == [
        (6,)
    ]
    assert list_archive_groups(project_fixture) == groups
    assert get_computed_counts(project_fixture.process_sources()) == {}


def test_recover_overwritten_captures_keeps_exclusion_and_skips_dated_revisions(
    project_fixture, monkeypatch, phenomill
):
    with monkeypatch.context() as patch:
        patch_overwriting_ingest(patch)
        for day, command in ((4, ["exclude", "--reason", "blurred"]), (5, ["include"])):
            write_daily_scan(project_fixture, day)
            write_small_scan(project_fixture.camera, "P2_2026-05-04_22-00-00", seed=day - 2)
            run_ingest(project_fixture)
            assert (
                phenomill(*command, project_fixture.camera / "P1.hdr", "--project", project_fixture.directory).status
                == 0
            )
    assert get_computed_counts(run_ingest(project_fixture)) == {"recovered": 1}
    rows = project_fixture.fetch_rows("SELECT plant_id, day(captured_at), reason FROM captures ORDER BY ALL")
    assert rows == [("P1", 4, "blurred"), ("P1", 5, None), ("P2", 4, None)]
