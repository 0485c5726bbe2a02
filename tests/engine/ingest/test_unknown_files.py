"""Each file in a source is a capture, belongs to one, or is counted."""

import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image
from support.ingest import in_process_ingest, run_ingest, write_small_scan  # noqa: F401
from support.scans import VNIR

from phenomill.engine.query.status import get_status

pytestmark = pytest.mark.usefixtures("in_process_ingest")


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("text")


def get_unknown_counts(project_fixture):
    return {row["extension"]: row["files"] for row in get_status(project_fixture.project.snapshot()).unknown_files}


def test_run_counts_unknown_files_and_stays_idle(project_fixture, phenomill):
    write_small_scan(project_fixture.camera, "P1")
    create_files(project_fixture.camera, "a.gif", "night/b.GIF", "night/c.nc", "README", ".DS_Store")
    expected_note = "skipped 5 files of unknown kind: 2 .gif, 1 (hidden), 1 (no extension), 1 .nc"
    assert expected_note in phenomill("run", "--project", project_fixture.directory).err
    status = json.loads(phenomill("status", "--json", "--project", project_fixture.directory).out)
    assert status["unknown_files"][0] == {"extension": ".gif", "files": 2, "example": f"{project_fixture.camera}/a.gif"}
    assert status["passed_over"] == []
    assert "Files of unknown kinds" in phenomill("status", "--project", project_fixture.directory).out
    (report,) = (project_fixture.project.store.root / "reports").iterdir()
    assert "2 .gif" in report.read_text()

    stored_paths = set(project_fixture.project.store.root.rglob("*"))
    (project_fixture.camera / "night/c.nc").rename(project_fixture.camera / "night/d.nc")
    idle_output = phenomill("run", "--project", project_fixture.directory).err
    assert "Nothing to do" in idle_output
    assert expected_note in idle_output
    assert set(project_fixture.project.store.root.rglob("*")) == stored_paths


def test_ingest_does_not_count_files_that_are_used(project_fixture):
    write_small_scan(project_fixture.camera, "P1")
    Image.new("1", (48, 64), 1).save(project_fixture.camera / "P1_mask.png")
    np.savetxt(project_fixture.camera / "nm.txt", VNIR[:2])
    (project_fixture.camera / "plants.csv").write_text("plant_id\nP1\n")
    (band_directory := project_fixture.camera / "P2/Hyp_SV_0").mkdir(parents=True)
    (band_directory.parent / "info.txt").write_text("IdTag: P2\n")
    for index in (2, 3):
        Image.new("L", (8, 8), index).save(band_directory / f"{index}_0_0.png")
    project_fixture.write_settings("plants = 'camera/plants.csv'", "masks = 'camera'\nwavelengths = 'camera/nm.txt'")
    for _ in range(2):
        summary = run_ingest(project_fixture)
        assert (summary.failures, get_unknown_counts(project_fixture)) == ([], {})
    assert not any("unknown" in note for note in run_ingest(project_fixture, project_fixture.directory).notes)


def test_ingest_counts_files_in_skipped_directories_and_other_encodings(project_fixture):
    create_files(project_fixture.camera, "P1/capture/log.xml", "P1/calibrations/bad.hdr", os.fsdecode(b"caf\xe9.d\xe9"))
    run_ingest(project_fixture)
    assert get_unknown_counts(project_fixture) == {".xml": 1, ".hdr": 1, ".d\\xe9": 1}


def test_status_counts_each_unknown_file_once_while_it_exists(project_fixture, tmp_path):
    write_small_scan(project_fixture.camera / "a", "P1")
    write_small_scan(external_directory := tmp_path / "elsewhere", "P2", seed=1)
    create_files(project_fixture.camera, "a/1.gif", "b/2.gif")
    create_files(external_directory, "3.txt")
    run_ingest(project_fixture, *external_directory.iterdir())
    for paths in (
        [],
        [project_fixture.camera / "a"],
        list((project_fixture.camera / "a").iterdir()),
        [external_directory],
        [],
    ):
        run_ingest(project_fixture, *paths)
        assert get_unknown_counts(project_fixture) == {".gif": 2, ".txt": 1}
    shutil.rmtree(project_fixture.camera / "b")
    run_ingest(project_fixture)
    assert get_unknown_counts(project_fixture) == {".gif": 1, ".txt": 1}
    project_fixture.camera.rename(tmp_path / "unmounted")
    assert run_ingest(project_fixture).failures
    assert get_unknown_counts(project_fixture) == {".gif": 1, ".txt": 1}


def test_ingest_reports_unknown_files_when_it_finds_no_capture(project_fixture, phenomill):
    create_files(project_fixture.camera, "a.nc")
    result = phenomill("ingest", project_fixture.camera, "--project", project_fixture.directory)
    assert result.status == 2
    assert "1 .nc" in result.err
    assert project_fixture.fetch_rows("FROM _ledger") == []
