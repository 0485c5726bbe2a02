"""A renamed file moves its capture, and is never counted twice."""

import shutil

import numpy as np
import pytest
import xarray as xr
from conftest import get_computed_counts
from PIL import Image
from support.ingest import (
    get_capture_ids,
    in_process_ingest,  # noqa: F401
    list_archive_groups,
    rename_files,
    run_ingest,
    set_modification_day,
    write_small_scan,
)
from support.scans import VNIR, simulate_scan, write_envi
from zarr.storage import LocalStore

from phenomill.engine.query.status import get_status
from phenomill.engine.simulate import cameras

pytestmark = [
    pytest.mark.usefixtures("in_process_ingest"),
    pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning"),
]
TIME_SUFFIX = "_2026-05-04_22-00-00"
SCENE, CUBE = simulate_scan(shape=(64, 48))
STACK = cameras.simulate_fluorescence_stack(SCENE, np.random.default_rng(0), 16)


def copy_files(directory, old_name, new_name, destination=None):
    for path in list(directory.glob(f"*{old_name}*")):
        shutil.copy(path, (destination or directory) / path.name.replace(old_name, new_name))


def delete_files(directory, pattern):
    for path in list(directory.glob(pattern)):
        path.unlink()


@pytest.mark.parametrize("pattern", ["*", "P2*"], ids=["with_references", "without_references"])
def test_ingest_moves_renamed_capture_without_recomputing(project_fixture, pattern):
    write_small_scan(project_fixture.camera, f"P2{TIME_SUFFIX}")
    project_fixture.process_sources()
    capture_id, ndvi = get_capture_ids(project_fixture)["P2"], project_fixture.get_value("ndvi_mean")
    rename_files(project_fixture.camera, f"P2{TIME_SUFFIX}", "P5_2026-05-06_22-00-00", pattern)
    assert get_computed_counts(project_fixture.process_sources()).keys() - {"ignored"} == {"moved"}
    assert project_fixture.fetch_rows("SELECT capture_id, plant_id, day(captured_at) FROM captures") == [
        (capture_id, "P5", 6)
    ]
    assert project_fixture.get_value("ndvi_mean") == ndvi
    corrections = {
        row[0]: row[1:] for row in project_fixture.fetch_rows('SELECT field, "before", "after" FROM corrections')
    }
    assert corrections.keys() == {"subject", "clock", "source"}
    assert corrections["subject"] == ("P2", "P5")
    assert len(list_archive_groups(project_fixture)) == 1
    assert get_computed_counts(project_fixture.process_sources()) == {}


def write_tiff(directory):
    cameras.write_stack(directory / "P2.tif", STACK)


def write_fluorcam(directory):
    (directory / "P2").mkdir()
    cameras.write_stack(directory / "unused.tif", STACK)
    (directory / "unused.tif").unlink()
    for index, frame in enumerate(STACK):
        (directory / f"P2/{index}.dumm").write_bytes(np.array([48, 64, 12, 2], "<i4").tobytes() + frame.tobytes())


def write_psii(directory):
    for role, frame in zip(("dark", "min", "max"), STACK, strict=False):
        Image.fromarray(frame).save(directory / f"P2_{role}.png")


def write_lemnatec(directory):
    (directory / "P2/Hyp_SV_0").mkdir(parents=True)
    for index, band in enumerate(CUBE.counts, 2):
        Image.fromarray(band).save(directory / f"P2/Hyp_SV_0/{index}_0_0.png")


def write_cropreporter(directory):
    (directory / "HDR_P2.INF").write_text("ImageRows=64\nImageCols=48\nTimeStamp=46000.5\n")
    STACK[:4].transpose(0, 2, 1).tofile(directory / "PMD_P2.DAT")


def write_zarr(directory):
    dataset = xr.Dataset({"counts": (("wavelength", "y", "x"), CUBE.counts)}, {"wavelength": VNIR})
    dataset.to_zarr(LocalStore(directory / "P2.zarr"))


@pytest.mark.parametrize(
    "write_files", [write_tiff, write_fluorcam, write_psii, write_lemnatec, write_cropreporter, write_zarr]
)
def test_ingest_moves_renamed_capture_of_each_format(project_fixture, write_files):
    np.savetxt(project_fixture.directory / "nm.txt", VNIR)
    project_fixture.write_settings(source="wavelengths = 'nm.txt'")
    write_files(project_fixture.camera)
    assert get_computed_counts(run_ingest(project_fixture)) == {"new": 1}
    capture_id = get_capture_ids(project_fixture)["P2"]
    rename_files(project_fixture.camera, "P2", "P5")
    assert get_computed_counts(run_ingest(project_fixture)) == {"moved": 1}
    assert get_capture_ids(project_fixture) == {"P5": capture_id}
    assert np.asarray(project_fixture.project.capture(capture_id)["counts"]).any()


@pytest.mark.parametrize("time_suffix", [TIME_SUFFIX, ""])
def test_ingest_moves_captures_whose_files_swap_names(project_fixture, time_suffix):
    for seed, plant in enumerate(("P2", "P5")):
        write_small_scan(project_fixture.camera, plant + time_suffix, seed)
    project_fixture.process_sources()
    original_ids, ndvi = get_capture_ids(project_fixture), project_fixture.get_value("ndvi_mean", plant="P2")
    for old_name, new_name in (("P2", "swap"), ("P5", "P2"), ("swap", "P5")):
        rename_files(project_fixture.camera, old_name, new_name)
    assert get_computed_counts(project_fixture.process_sources()) == {"moved": 2}
    assert get_capture_ids(project_fixture) == {"P2": original_ids["P5"], "P5": original_ids["P2"]}
    assert project_fixture.get_value("ndvi_mean", plant="P5") == ndvi
    assert get_computed_counts(project_fixture.process_sources()) == {}


@pytest.mark.parametrize("time_suffix", [TIME_SUFFIX, ""])
def test_ingest_moves_renamed_capture_when_old_name_is_reused(project_fixture, time_suffix):
    write_small_scan(project_fixture.camera, f"P2{time_suffix}")
    run_ingest(project_fixture)
    capture_id = get_capture_ids(project_fixture)["P2"]
    rename_files(project_fixture.camera, "P2", "P5")
    write_small_scan(project_fixture.camera, f"P2{time_suffix}", seed=1)
    assert get_computed_counts(run_ingest(project_fixture)) == {"moved": 1, "new": 1}
    assert get_capture_ids(project_fixture)["P5"] == capture_id != get_capture_ids(project_fixture)["P2"]


def test_ingest_retracts_capture_that_rename_overwrites(project_fixture):
    for seed, plant in enumerate(("P2", "P5")):
        write_small_scan(project_fixture.camera, plant + TIME_SUFFIX, seed)
    run_ingest(project_fixture)
    original_ids = get_capture_ids(project_fixture)
    rename_files(project_fixture.camera, "P2", "P5")
    assert get_computed_counts(run_ingest(project_fixture)) == {"moved": 1, "retracted": 1}
    assert project_fixture.fetch_rows("SELECT plant_id, capture_id, flags FROM captures") == [
        ("P5", original_ids["P2"], "")
    ]
    assert len(list_archive_groups(project_fixture)) == 2


@pytest.mark.parametrize("name", ["", f"P5{TIME_SUFFIX}.hdr"], ids=["directory", "file"])
def test_ingest_path_moves_renamed_capture_with_its_options(project_fixture, tmp_path, name):
    write_small_scan(directory := tmp_path / "elsewhere", f"P2{TIME_SUFFIX}")
    run_ingest(project_fixture, directory, experiment="E")
    rename_files(directory, "P2", "P5")
    assert get_computed_counts(run_ingest(project_fixture, directory / name)) == {"moved": 1}
    assert project_fixture.fetch_rows("SELECT plant_id, experiment FROM captures") == [("P5", "E")]


@pytest.mark.parametrize("is_configured", [True, False])
@pytest.mark.parametrize("state", ["present", "absent", "empty", "dangling_link"])
def test_ingest_keeps_duplicate_unless_original_is_confirmed_missing(project_fixture, tmp_path, state, is_configured):
    write_small_scan(mount_directory := tmp_path / "mnt/share", f"P2{TIME_SUFFIX}")
    (tmp_path / "mnt/other").mkdir()
    project_fixture.write_settings(source=f"[[sources]]\npath = '{mount_directory}'" * is_configured)
    run_ingest(project_fixture, mount_directory)
    copy_files(mount_directory, "P2", "P5", project_fixture.camera)
    if state != "present":
        mount_directory.rename(tmp_path / "unmounted")
    if state == "empty":
        mount_directory.mkdir()
    if state == "dangling_link":
        mount_directory.symlink_to(tmp_path / "nowhere")
    for paths in ([project_fixture.camera], []):
        run_ingest(project_fixture, *paths)
        rows = project_fixture.fetch_rows("SELECT plant_id, flags FROM captures ORDER BY 1")
        assert rows == [("P2", "duplicate_pixels"), ("P5", "duplicate_pixels")]


def test_ingest_reads_original_that_reappears_after_rename(project_fixture):
    write_small_scan(project_fixture.camera, f"P2{TIME_SUFFIX}")
    run_ingest(project_fixture)
    rename_files(project_fixture.camera, "P2", "P5")
    run_ingest(project_fixture)
    copy_files(project_fixture.camera, "P5", "P2")
    assert get_computed_counts(run_ingest(project_fixture)) == {"new": 1}
    assert project_fixture.fetch_rows("SELECT flags FROM captures") == [("duplicate_pixels",)] * 2


@pytest.mark.parametrize(("deleted_plant", "expected_plant"), [("P2", "P5"), ("P5", "P2")])
def test_merge_renamed_captures_keeps_older_id_and_values(project_fixture, phenomill, deleted_plant, expected_plant):
    write_small_scan(project_fixture.camera, f"P2{TIME_SUFFIX}")
    project_fixture.process_sources()
    copy_files(project_fixture.camera, "P2", "P5")
    project_fixture.process_sources()
    original_ids = get_capture_ids(project_fixture)
    delete_files(project_fixture.camera, f"*{deleted_plant}*")
    assert get_computed_counts(project_fixture.process_sources()) == {"retracted": 1} | (
        {"moved": 1} if deleted_plant == "P2" else {}
    )
    for view in ("captures", "traits", "spectra"):
        rows = project_fixture.fetch_rows(
            f"SELECT DISTINCT capture_id, plant_id, contains(flags, 'duplicate') FROM {view}"
        )
        assert rows == [(original_ids["P2"], expected_plant, False)]
    assert project_fixture.fetch_rows("SELECT DISTINCT capture_id FROM trait_history WHERE is_current") == [
        (original_ids["P2"],)
    ]
    assert project_fixture.fetch_rows("SELECT subject FROM corrections WHERE kind = 'retraction'") == [
        (original_ids["P5"],)
    ]
    assert f"it duplicates {original_ids['P2']}" in phenomill("status", "--project", project_fixture.directory).out
    assert get_status(project_fixture.project.snapshot()).excluded_captures == []
    assert get_computed_counts(project_fixture.process_sources()) == {}


def test_merge_renamed_captures_respects_exclusion(project_fixture, phenomill):
    write_small_scan(project_fixture.camera, f"P2{TIME_SUFFIX}")
    run_ingest(project_fixture)
    copy_files(project_fixture.camera, "P2", "P5")
    run_ingest(project_fixture)
    phenomill(
        "exclude",
        get_capture_ids(project_fixture)["P2"],
        "--reason",
        "mislabeled",
        "--project",
        project_fixture.directory,
    )
    delete_files(project_fixture.camera, "*P2*")
    project_fixture.process_sources()
    assert project_fixture.fetch_rows("SELECT DISTINCT plant_id FROM traits") == [("P5",)]


def test_merge_renamed_captures_retracts_scan_that_was_renamed_to_reference(project_fixture):
    write_envi(project_fixture.camera / "P9.hdr", CUBE.white, VNIR)
    run_ingest(project_fixture)
    rename_files(project_fixture.camera, "P9", "white")
    assert get_computed_counts(run_ingest(project_fixture)) == {"references": 1, "retracted": 1}
    assert get_capture_ids(project_fixture) == {}


@pytest.mark.parametrize("names", [("P1_2026-05-04", "P1_2026-05-05"), ("P1", "P2"), ("P1", "P1")])
def test_ingest_keeps_blank_frames_of_different_dates(project_fixture, names):
    for day, name in enumerate(names, 4):
        delete_files(project_fixture.camera, "*")
        write_envi(project_fixture.camera / f"{name}.hdr", np.zeros_like(CUBE.counts), VNIR)
        set_modification_day(project_fixture.camera, day)
        assert get_computed_counts(run_ingest(project_fixture)) == {"new": 1}
    assert get_computed_counts(run_ingest(project_fixture)) == {}
    rename_files(project_fixture.camera, names[1], "P7")
    assert get_computed_counts(run_ingest(project_fixture)) == {"moved": 1}
    assert len(project_fixture.fetch_rows("FROM captures")) == 2
