"""Camera files that are processed in place: their results, and what happens when the files change."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from conftest import ProjectFixture, get_computed_counts
from PIL import Image
from support.ingest import get_capture_ids, in_process_ingest, rename_files, run_ingest  # noqa: F401
from support.scans import simulate_scan, write_scan

from phenomill.engine.readers.envi.cube import EnviCube
from phenomill.engine.simulate import cameras
from phenomill.schemas.errors import SourceUnavailableError

IN_PLACE = "in_place = true"
NAME = "P1_2026-05-04_22-00-00"


def read_traits(project_fixture):
    traits = project_fixture.project.traits()
    return traits.set_index(["plant_id", "modality", "organ", "trait"])["value"].sort_index()


def list_locators(project_fixture):
    query = "SELECT locator.array FROM _latest_capture WHERE modality NOT IN ('white', 'dark') ORDER BY source"
    return [array for (array,) in project_fixture.fetch_rows(query)]


def read_status(phenomill, project_fixture):
    return json.loads(phenomill("status", "--json", "--project", project_fixture.directory).out)


def overwrite_keeping_state(path, content):
    state = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(state.st_atime_ns, state.st_mtime_ns))


def test_in_place_matches_archive_and_archives_later_without_recomputing(project_fixture, phenomill, tmp_path):
    camera, arguments = project_fixture.camera, ("--project", project_fixture.directory)
    scene, cube = write_scan(camera, NAME, shape=(80, 48))
    shared_cube = simulate_scan(seed=2, shape=(80, 48))[1]
    shared_cube.write_envi(camera / "shared/P2.hdr")
    rename_files(camera / "shared", "REF_P2", "REF")
    cameras.write_stack(camera / "P3.tif", cameras.simulate_fluorescence_stack(scene, np.random.default_rng(0), 16))
    (camera / "color").mkdir()
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (40, 30, 3), "u1")).save(camera / "color/P4.png")
    (masks := tmp_path / "masks").mkdir()
    Image.fromarray(np.pad(np.full((20, 10), 255, "u1"), ((30, 30), (19, 19)))).save(masks / "P2.png")
    archived = ProjectFixture(tmp_path / "archived", project_fixture.scheduler)
    run_ingest(archived, camera, masks=str(masks))
    archived.process_sources()

    assert phenomill("ingest", camera, "--in-place", "--masks", masks, *arguments).status == 0
    assert project_fixture.process_sources().counts["traits"] == 4  # The source does not revoke the option.
    assert list_locators(project_fixture) == ["reader:envi", "reader:tiff", "reader:rgb", "reader:envi"]
    traits, capture_ids = read_traits(project_fixture), get_capture_ids(project_fixture)
    pd.testing.assert_series_equal(traits, read_traits(archived), rtol=1e-5)
    assert project_fixture.get_value("area_px", plant="P2") == 200
    np.testing.assert_array_equal(project_fixture.project.capture(capture_ids["P1"])["counts"], cube.counts)
    assert np.isfinite(project_fixture.project.maps(capture_ids["P2"])["ndvi"]).sum() > 150

    preview = phenomill("ingest", camera, "--dry-run", *arguments)
    assert "4 captures copied into the archive" in preview.out + preview.err
    assert get_computed_counts(run_ingest(project_fixture, camera)) == {"archived": 4}
    run_ingest(project_fixture, camera, in_place=True)
    (camera / f"{NAME}.hdr").write_text((camera / f"{NAME}.hdr").read_text() + "\n")
    assert not get_computed_counts(project_fixture.process_sources())
    shutil.rmtree(camera)
    assert list_locators(project_fixture) == ["counts"] * 4 and get_capture_ids(project_fixture) == capture_ids
    pd.testing.assert_series_equal(read_traits(project_fixture), traits, check_exact=True)
    assert phenomill("verify", *arguments).status == 0


def test_unavailable_files_keep_traits_and_recover(project_fixture, phenomill):
    camera, arguments = project_fixture.camera, ("--project", project_fixture.directory)
    project_fixture.write_settings(source=IN_PLACE)
    paths = {name: camera / name / f"{name}.raw" for name in ("deleted", "moved", "rewritten", "truncated")}
    for seed, (name, path) in enumerate(paths.items()):
        write_scan(path.parent, name, seed=seed, shape=(80, 48))
    project_fixture.process_sources()
    traits, capture_ids = read_traits(project_fixture), get_capture_ids(project_fixture)
    contents = {name: path.read_bytes() for name, path in paths.items()}
    paths["deleted"].unlink()
    paths["moved"].parent.rename(camera.with_name("elsewhere"))
    overwrite_keeping_state(paths["rewritten"], contents["rewritten"][::-1])
    paths["truncated"].write_bytes(contents["truncated"][:5000])

    unavailable_files = read_status(phenomill, project_fixture)["unavailable"]
    assert [row["capture_id"] for row in unavailable_files] == [capture_ids[name] for name in paths]
    verification = phenomill("verify", "--repair", *arguments)
    assert verification.status == 1 and verification.out.count("its stored results are kept") == 4
    for name in paths:
        with pytest.raises(SourceUnavailableError, match=name):
            project_fixture.project.capture(capture_ids[name])["counts"].load()
    project_fixture.write_settings("superpixels.size = 5", IN_PLACE)
    for _ in range(2):
        assert get_computed_counts(project_fixture.process_sources()).keys() <= {"failed", "waiting"}
    assert project_fixture.fetch_rows("SELECT count(*), max(tries) FROM _failures") == [(4, 1)]  # No quarantine.
    assert phenomill("upkeep", *arguments).status == 0
    pd.testing.assert_series_equal(read_traits(project_fixture), traits, check_exact=True)

    camera.with_name("elsewhere").rename(paths["moved"].parent)
    for name in paths.keys() - {"moved"}:
        paths[name].write_bytes(contents[name])
    assert get_computed_counts(project_fixture.process_sources()) == {"features": 4}
    status = read_status(phenomill, project_fixture)
    assert (status["captures"]["done"], status["failed"], status["unavailable"]) == (4, [], [])
    assert get_capture_ids(project_fixture) == capture_ids

    camera.rename(camera.with_name("share"))
    camera.mkdir()
    (failure,) = run_ingest(project_fixture).failures
    assert "cannot find 4 files to process in place, so a share may not be mounted" in failure
    camera.with_name("share").replace(camera)
    write_scan(paths["rewritten"].parent, "rewritten", seed=9, shape=(80, 48))
    assert f"phenomill exclude {capture_ids['rewritten']}" in run_ingest(project_fixture).failures[0]
    phenomill("exclude", capture_ids["rewritten"], "--reason", "exported again", *arguments)
    assert get_computed_counts(run_ingest(project_fixture)) == {"new": 1}
    assert not read_status(phenomill, project_fixture)["unavailable"]


@pytest.mark.usefixtures("in_process_ingest")
@pytest.mark.parametrize("is_truncated", [False, True])
def test_ingest_waits_for_a_file_that_changes_during_the_read(project_fixture, monkeypatch, is_truncated):
    write_scan(project_fixture.camera, NAME, shape=(80, 48))
    path, read_block = project_fixture.camera / f"{NAME}.raw", EnviCube.__getitem__

    def change_and_read(cube, key):
        if cube.shape[1] == 80 and key[0].stop > 1:
            overwrite_keeping_state(path, path.read_bytes()[: 5000 if is_truncated else None][::-1])
        return read_block(cube, key)

    monkeypatch.setattr(EnviCube, "__getitem__", change_and_read)
    assert get_computed_counts(run_ingest(project_fixture, project_fixture.camera, in_place=True)) == {"waiting": 1}


def test_repair_restores_ledger_and_group_of_a_moved_project(project_fixture, phenomill, tmp_path):
    project_fixture.write_settings(source=IN_PLACE)
    cube = write_scan(project_fixture.camera, NAME, shape=(80, 48))[1]
    project_fixture.process_sources()
    traits, capture_ids = read_traits(project_fixture), get_capture_ids(project_fixture)
    moved = ProjectFixture(project_fixture.directory.rename(tmp_path / "moved"), project_fixture.scheduler)
    moved.write_settings(source=IN_PLACE)
    assert get_computed_counts(moved.process_sources()) == {"moved": 1}
    store = moved.directory / "store"
    shutil.rmtree(store / "tables/ledger")
    assert phenomill("verify", "--repair", "--project", moved.directory).status == 0
    (group,) = store.glob("archive/*/*.zarr")
    shutil.rmtree(group)
    assert phenomill("verify", "--repair", "--project", moved.directory).status == 0
    assert list_locators(moved) == ["reader:envi"] and get_capture_ids(moved) == capture_ids
    pd.testing.assert_series_equal(read_traits(moved), traits, check_exact=True)
    np.testing.assert_array_equal(moved.project.capture(capture_ids["P1"])["counts"], cube.counts)

    backup = shutil.copytree(moved.camera, tmp_path / "backup")  # Ingesting a copy by default archives the capture.
    assert get_computed_counts(run_ingest(moved, backup)) == {"archived": 1}
    assert list_locators(moved) == ["counts"] and not get_computed_counts(moved.process_sources())
