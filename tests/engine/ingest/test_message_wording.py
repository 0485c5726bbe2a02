"""Rewording a message causes no commit, repeated note or re-read in a project that stores the old wording."""

from dataclasses import replace
from unittest.mock import Mock

import pytest
from conftest import get_computed_counts
from support.ingest import in_process_ingest, run_ingest, set_modification_day, write_small_scan  # noqa: F401
from support.scans import VNIR, compute_cube_reflectance, simulate_scan, write_envi
from support.zarr_stores import create_dataset
from zarr.storage import LocalStore

from phenomill.engine.ingest import variants
from phenomill.engine.ledger.repositories.sources import SourceRepository
from phenomill.engine.pipeline.run import Run
from phenomill.engine.readers.envi import reader
from phenomill.engine.readers.scan import NotACaptureError, UnwrittenCaptureError
from phenomill.schemas.enums import SourceOutcome

pytestmark = [
    pytest.mark.usefixtures("in_process_ingest"),
    pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning"),
]


def get_source(project_fixture, outcome):
    sources = SourceRepository(project_fixture.project.snapshot()).list_camera_files()
    (source,) = (source for source in sources if source.outcome == outcome)
    return source


def store_reason(project_fixture, outcome, template):
    """Commit the reason that a version with different wording would have stored."""
    source = get_source(project_fixture, outcome)
    with Run.create(project_fixture.project, "ingest") as run:
        run.context.ledger.commit([replace(source, reason=template.format(path=source.path))])


def assert_ingest_is_idle(project_fixture):
    row_count = project_fixture.fetch_rows("SELECT count(*) FROM _ledger")
    summary = run_ingest(project_fixture)
    assert (summary.notes, summary.failures) == ([], [])
    assert project_fixture.fetch_rows("SELECT count(*) FROM _ledger") == row_count


def test_ingest_skips_variant_whose_reason_was_reworded(project_fixture, monkeypatch):
    _, cube = simulate_scan(shape=(64, 48))
    write_envi(project_fixture.camera / "P1.hdr", cube.counts, VNIR)
    write_envi(
        preferred_path := project_fixture.camera / "REFLECTANCE_P1.hdr",
        compute_cube_reflectance(cube).astype("f4"),
        VNIR,
    )
    run_ingest(project_fixture)
    monkeypatch.setattr(variants, "_read_file_time", Mock(side_effect=AssertionError("a header was read")))
    assert_ingest_is_idle(project_fixture)
    for template in (f"{{path}} holds the same scan as {preferred_path}", f"'{preferred_path}' is preferred"):
        store_reason(project_fixture, SourceOutcome.VARIANT, template)
        assert_ingest_is_idle(project_fixture)


def test_ingest_reports_lost_coordinate_once_when_reason_was_reworded(project_fixture):
    encoding = {"time": {"units": "hours since 2026-01-01"}}  # A time of 0 equals the fill value, and has no chunk.
    create_dataset([0]).to_zarr(
        LocalStore(store_path := project_fixture.camera / "time.zarr"), zarr_format=3, encoding=encoding
    )
    run_ingest(project_fixture)
    (store_path / "time/c/0").unlink()
    assert len(run_ingest(project_fixture).failures) == 1
    assert_ingest_is_idle(project_fixture)
    for template in ("{path}: the chunk of its time is lost", "cannot read 'time'"):
        store_reason(project_fixture, SourceOutcome.FAILED, template)
        assert_ingest_is_idle(project_fixture)
    store_reason(project_fixture, SourceOutcome.FAILED, "{path}: an unrelated failure")
    assert len(run_ingest(project_fixture).failures) == 1


def test_ingest_reports_ignored_file_once_when_reason_was_reworded(project_fixture, monkeypatch):
    write_small_scan(project_fixture.camera, "P1")
    monkeypatch.setattr(reader, "open_capture", Mock(side_effect=NotACaptureError("old wording")))
    assert get_computed_counts(run_ingest(project_fixture)) == {"ignored": 1}
    monkeypatch.setattr(reader, "open_capture", open_capture := Mock(side_effect=NotACaptureError("new wording")))
    assert_ingest_is_idle(project_fixture)
    open_capture.assert_not_called()
    set_modification_day(project_fixture.camera, 4)
    summary = run_ingest(project_fixture)
    assert (get_computed_counts(summary), summary.notes) == ({}, [])
    assert "new wording" in get_source(project_fixture, SourceOutcome.IGNORED).reason


def test_ingest_reports_waiting_file_once_when_reason_was_reworded(project_fixture, monkeypatch):
    write_small_scan(project_fixture.camera, "P1")
    monkeypatch.setattr(reader, "open_capture", Mock(side_effect=UnwrittenCaptureError("old wording")))
    assert len(run_ingest(project_fixture).notes) == 1
    monkeypatch.setattr(reader, "open_capture", Mock(side_effect=UnwrittenCaptureError("new wording")))
    assert_ingest_is_idle(project_fixture)
