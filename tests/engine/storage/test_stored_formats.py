"""Projects that an earlier release stored are read completely, and can be processed further."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import ProjectFixture

from phenomill.engine.plugins import get_model, get_segmenter
from phenomill.engine.recipes import methods
from phenomill.schemas.records import FORMAT_VERSION

# The algorithm versions with which each project was stored. They have been raised since, to force recomputation.
STORED_VERSIONS = {1: {"mask": 1, "features": 1, "traits": 1, "drought": 1, "fusion": 1}}

pytestmark = pytest.mark.parametrize("version", range(1, FORMAT_VERSION))


def unpack_project(version, directory, scheduler):
    """Return the stored project of a format `version`, its settings, and its expected rows by query."""
    shutil.unpack_archive(Path(__file__).parents[2] / "formats" / f"format-{version}.tar.xz", directory, filter="data")
    settings = (directory / "phenomill.toml").read_text()
    project_fixture = ProjectFixture(directory, scheduler)
    project_fixture.write_settings(settings)
    return project_fixture, settings, json.loads((directory / "answers.json").read_text())


def test_snapshot_finds_nothing_stale_with_stored_versions(version, tmp_path, scheduler, monkeypatch):
    for name in ("reflectance", "fluorescence"):
        monkeypatch.setattr(get_segmenter(name), "VERSION", 1)
    for stage, stage_version in STORED_VERSIONS[version].items():
        if stage in methods.VERSIONS:
            monkeypatch.setitem(methods.VERSIONS, stage, stage_version)
        else:
            monkeypatch.setattr(get_model(stage), "VERSION", stage_version)
    project_fixture, _, rows_by_query = unpack_project(version, tmp_path, scheduler)
    assert project_fixture.fetch_rows("SELECT DISTINCT status FROM captures ORDER BY 1") == [("done",)]
    assert project_fixture.fetch_rows("SELECT count(*) FROM traits WHERE contains(flags, 'stale')") == [(0,)]
    for query, expected_rows in rows_by_query.items():
        assert list(map(list, project_fixture.fetch_rows(query))) == [pytest.approx(row) for row in expected_rows], (
            query
        )
    summary = project_fixture.process_sources()
    assert (summary.failures, summary.counts.keys() & {"mask", "features", "traits", "scores"}) == ([], set())


def test_process_reads_and_recomputes_stored_project(version, tmp_path, scheduler, phenomill):
    project_fixture, settings, rows_by_query = unpack_project(version, tmp_path, scheduler)
    for query, expected_rows in rows_by_query.items():
        # If an algorithm version was raised, the values remain, and their captures are pending until the next run.
        actual_rows = [
            ["done" if cell == "pending" else cell for cell in row] for row in project_fixture.fetch_rows(query)
        ]
        assert actual_rows == [pytest.approx(row) for row in expected_rows], query
    assert phenomill("verify", "--project", tmp_path).status == 0

    # This reads all stored cubes, references and models.
    project_fixture.write_settings(f"segmentation.min_area = 21\n{settings}")
    summary = project_fixture.process_sources()
    assert (summary.failures, summary.counts["mask"], summary.counts["scores"]) == ([], 24, 25)
    assert project_fixture.fetch_rows("SELECT DISTINCT status FROM captures") == [("done",)]
