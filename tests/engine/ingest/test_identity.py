"""Capture identity, and how ingest handles changes to camera files and sheets."""

import os
import shutil

import numpy as np
import pytest
import xarray as xr
from conftest import ProjectFixture, get_computed_counts
from PIL import Image
from support.scans import simulate_scan, write_envi, write_scan
from zarr.storage import LocalStore

SCAN_NAME = "P1_2026-05-04_23-30-00"


@pytest.fixture
def run_ingest_command(project_fixture, phenomill):
    def run_command(*options, path=project_fixture.camera):
        result = phenomill("ingest", *([path] if path else []), *options, "--project", project_fixture.directory)
        assert result.status == 0, result.err
        return result.err

    return run_command


def write_sheet_option(project_fixture, text):
    (project_fixture.directory / "plants.csv").write_text(text)
    return "--plants", project_fixture.directory / "plants.csv"


@pytest.mark.filterwarnings("error")
def test_ingest_archives_losslessly_for_plain_xarray(project_fixture, run_ingest_command):
    _, cube = write_scan(project_fixture.camera, SCAN_NAME, shape=(301, 97), wavelengths=np.linspace(400, 1000, 23))
    run_ingest_command()
    (group,) = project_fixture.project.store.root.glob("archive/*/*.zarr")
    dataset = xr.open_zarr(LocalStore(group), chunks=None)
    dataset = dataset.merge(xr.open_zarr(f"zip::{group}/small_arrays.zarr.zip", chunks=None))
    for name in ("counts", "white", "dark"):
        assert dataset[name].dtype == np.uint16
        assert np.array_equal(dataset[name], getattr(cube, name))
    assert np.array_equal(dataset["wavelength"], cube.wavelengths)


def test_ingest_adds_no_capture_for_touched_file_or_copy(project_fixture, run_ingest_command, tmp_path):
    write_scan(project_fixture.camera, SCAN_NAME)
    run_ingest_command()
    os.utime(project_fixture.camera / f"{SCAN_NAME}.raw", (1, 1))
    assert "Nothing to do" in run_ingest_command()
    assert "1 copy" in run_ingest_command(path=shutil.copytree(project_fixture.camera, tmp_path / "backup"))
    assert (
        len(project_fixture.fetch_rows("FROM captures"))
        == len(list(project_fixture.project.store.root.glob("archive/*/*")))
        == 1
    )


def test_ingest_revises_capture_with_new_content_at_same_path(project_fixture, run_ingest_command):
    write_scan(project_fixture.camera, SCAN_NAME, seed=1)
    project_fixture.process_sources()
    capture_ids, area = (
        project_fixture.fetch_rows("SELECT capture_id FROM captures"),
        project_fixture.get_value("area_px"),
    )
    write_scan(project_fixture.camera, SCAN_NAME, seed=2)
    assert "1 revised" in run_ingest_command()
    assert project_fixture.fetch_rows("SELECT DISTINCT flags FROM traits") == [("stale",)]
    project_fixture.process_sources()
    assert project_fixture.fetch_rows("SELECT capture_id FROM captures") == capture_ids
    assert project_fixture.get_value("area_px") != area
    history_query = "SELECT value FROM trait_history WHERE trait = 'area_px' AND organ = 'plant' AND NOT is_current"
    assert project_fixture.fetch_rows(history_query) == [(area,)]


def test_ingest_keeps_each_dated_capture_of_reused_name(project_fixture, run_ingest_command):
    for day in (4, 5):
        _, cube = simulate_scan(seed=day)
        write_envi(
            project_fixture.camera / "P1.hdr",
            cube.counts,
            cube.wavelengths,
            extra=f"acquisition time = 2026-05-0{day}T10:00Z",
        )
        run_ingest_command()
    assert project_fixture.fetch_rows("SELECT day(captured_at) FROM captures ORDER BY 1") == [(4,), (5,)]


def test_ingest_flags_duplicate_pixels_under_two_names(project_fixture, run_ingest_command):
    for plant in ("P1", "P2"):
        write_scan(project_fixture.camera, f"{plant}_2026-05-04_09-30-00")
    run_ingest_command()
    assert project_fixture.fetch_rows("SELECT flags FROM captures") == [("duplicate_pixels",)] * 2


def test_ingest_flags_conflict_for_same_plant_and_time(project_fixture, run_ingest_command):
    for seed in (1, 2):
        write_scan(project_fixture.camera / str(seed), SCAN_NAME, seed=seed)
    assert "claim the same plant, view and time" in run_ingest_command()
    assert project_fixture.fetch_rows("SELECT flags FROM captures") == [("conflict",)] * 2


def test_ingest_corrects_sheet_and_timezone_without_recomputing(project_fixture, run_ingest_command):
    write_scan(project_fixture.camera, SCAN_NAME)
    run_ingest_command(
        *write_sheet_option(project_fixture, "plant_id,genotype,treatment_start,batch\nP1,B37,2026-05-01,x\n")
    )
    project_fixture.process_sources()
    run_ingest_command(
        *write_sheet_option(
            project_fixture, "plant_id,experiment,genotype,treatment_start,batch\nP1,E,B73,2026-05-01,y\n"
        ),
        path=None,
    )
    project_fixture.write_settings("timezone = 'America/Chicago'")
    row = project_fixture.project.traits(trait="area_px", organ="plant").iloc[0]
    assert (row.experiment, row.genotype, row.days_after_treatment, row["flags"]) == ("E", "B73", 3, "")
    assert row.captured_at.isoformat() == "2026-05-04T23:30:00-05:00"
    assert project_fixture.fetch_rows("SELECT batch FROM plants") == [("y",)]
    assert get_computed_counts(project_fixture.process_sources()) == {}


def test_ingest_distinguishes_same_plant_id_by_experiment(project_fixture, run_ingest_command):
    for seed, experiment in enumerate(["A", "B", "C", None]):
        write_scan(project_fixture.camera / str(seed), f"P1_202{seed}-05-04_09-30-00", seed=seed)
        run_ingest_command(
            *(["--experiment", experiment] if experiment else []), path=project_fixture.camera / str(seed)
        )
    run_ingest_command(
        *write_sheet_option(project_fixture, "experiment,plant_id,genotype\nA,P1,a\nB,P1,b\n"), path=None
    )
    assert project_fixture.fetch_rows("SELECT experiment, genotype, flags FROM captures ORDER BY captured_at") == [
        ("A", "a", ""),
        ("B", "b", ""),
        ("C", None, ""),
        ("default", None, "ambiguous_plant"),
    ]


def test_ingest_corrects_and_persists_experiment_option(project_fixture, run_ingest_command):
    write_scan(project_fixture.camera, SCAN_NAME)
    project_fixture.process_sources()
    assert "1 corrected" in run_ingest_command("--experiment", "E")
    assert get_computed_counts(project_fixture.process_sources()) == {}
    assert project_fixture.fetch_rows("SELECT experiment, status FROM captures") == [("E", "done")]


def test_ingest_dry_run_prints_preview_and_stores_nothing(project_fixture, phenomill):
    write_scan(project_fixture.camera, SCAN_NAME)
    result = phenomill("ingest", project_fixture.camera, "--dry-run", "--project", project_fixture.directory)
    assert all(text in result.out for text in ("2026-05-04T23:30:00", "128 × 96 × 48", "white, dark"))
    assert not project_fixture.project.store.root.exists()


def test_ingest_keeps_inputs_when_shared_white_changes_or_files_are_deleted(project_fixture, run_ingest_command):
    _, cube = simulate_scan()
    for name, counts in ((SCAN_NAME, cube.counts), ("white", cube.white), (f"DARKREF_{SCAN_NAME}", cube.dark)):
        write_envi(project_fixture.camera / f"{name}.hdr", counts, cube.wavelengths)
    run_ingest_command()
    archived_inputs = project_fixture.fetch_rows("SELECT inputs FROM _captures")
    write_envi(project_fixture.camera / "white.hdr", cube.white // 2, cube.wavelengths)
    assert "1 shared reference" in run_ingest_command()
    for pattern in ("DARKREF_*", "white.*", "*.raw"):
        for path in project_fixture.camera.glob(pattern):
            path.unlink()
        assert "Nothing to do" in run_ingest_command()
    assert "1 corrected" in run_ingest_command("--experiment", "E")
    assert project_fixture.fetch_rows("SELECT inputs FROM _captures") == archived_inputs


def test_ingest_revises_capture_when_its_reference_changes(project_fixture, run_ingest_command):
    _, cube = write_scan(project_fixture.camera, SCAN_NAME)
    run_ingest_command()
    write_envi(project_fixture.camera / f"WHITEREF_{SCAN_NAME}.hdr", cube.white // 2, cube.wavelengths)
    assert "replaces its earlier content" in run_ingest_command()


def test_ingest_reports_truncated_revision_as_one_failed_capture(project_fixture, phenomill, run_ingest_command):
    write_scan(project_fixture.camera, SCAN_NAME)
    run_ingest_command()
    (project_fixture.camera / f"{SCAN_NAME}.raw").write_bytes(b"cut")
    assert "waits for the next run" in run_ingest_command()
    assert phenomill("ingest", project_fixture.camera, "--project", project_fixture.directory).status == 1
    assert project_fixture.fetch_rows("SELECT status FROM captures") == [("failed",)]


def test_ingest_uses_alpha_channel_mask_until_it_is_deleted(project_fixture, run_ingest_command):
    write_scan(project_fixture.camera, SCAN_NAME)
    mask = np.full((128, 96, 4), 255, np.uint8)
    mask[10:, :, 3] = 0
    Image.fromarray(mask).save(path := project_fixture.directory / f"{SCAN_NAME}.png")
    run_ingest_command("--masks", project_fixture.directory)
    project_fixture.process_sources()
    assert project_fixture.get_value("area_px") == 960
    path.unlink()
    assert "1 revised" in run_ingest_command("--masks", project_fixture.directory)


def test_plan_sheet_update_accumulates_seasons_and_columns(project_fixture, phenomill, run_ingest_command):
    for year in (2025, 2026):
        run_ingest_command(
            *write_sheet_option(project_fixture, f"plant_id,experiment,treatment\nA1,e{year},control\n"), path=None
        )
    run_ingest_command(*write_sheet_option(project_fixture, "plant_id,experiment,biomass\nA1,e2025,7\n"), path=None)
    query = "SELECT experiment, treatment, biomass FROM plants ORDER BY 1"
    assert project_fixture.fetch_rows(query) == [("e2025", "control", "7"), ("e2026", "control", None)]
    assert (
        "e2025 and e2026"
        in phenomill(
            "ingest", *write_sheet_option(project_fixture, "plant_id,x\nA1,1"), "--project", project_fixture.directory
        ).err
    )
    write_scan(project_fixture.camera, "A1")
    assert "A1 may be more than one plant" in run_ingest_command()


def test_plan_sheet_update_renames_misspelled_experiment(project_fixture, run_ingest_command):
    for name in ("drougth", "drought"):
        run_ingest_command(
            *write_sheet_option(
                project_fixture, f"plant_id,experiment,treatment_start\nA1,{name},2026-05-04\nA2,{name},\n"
            ),
            path=None,
        )
    assert project_fixture.fetch_rows("SELECT DISTINCT experiment FROM plants") == [("drought",)]


@pytest.mark.parametrize("transfer", [shutil.copytree, shutil.move])
def test_ingest_adds_no_duplicate_after_project_is_copied_or_moved(
    project_fixture, run_ingest_command, scheduler, tmp_path, transfer
):
    write_scan(project_fixture.camera, SCAN_NAME)
    run_ingest_command("--experiment", "E")
    other_project = ProjectFixture(transfer(project_fixture.directory, tmp_path / "other"), scheduler)
    other_project.process_sources()
    other_project.write_settings(source="timezone = 'Asia/Tokyo'")
    other_project.process_sources()
    assert other_project.fetch_rows("SELECT experiment, hour(captured_at), flags FROM captures") == [("E", 14, "")]


def test_plan_sheet_update_corrects_experiment_but_rejects_later_season(project_fixture, phenomill, run_ingest_command):
    for experiment in "AB":
        run_ingest_command(
            *write_sheet_option(
                project_fixture, f"plant_id,experiment,season,genotype\nP1,A,2026,x\nP2,{experiment},2026,y\n"
            ),
            path=None,
        )
    assert project_fixture.fetch_rows("SELECT plant_id, experiment FROM plants ORDER BY 1") == [
        ("P1", "A"),
        ("P2", "B"),
    ]
    later_options = write_sheet_option(project_fixture, "plant_id,season,genotype\nP1,2027,z\n")
    assert (
        "is a plant of season 2026 already"
        in phenomill("ingest", *later_options, "--project", project_fixture.directory).err
    )


def test_ingest_continues_after_invalid_sheet(project_fixture):
    project_fixture.write_settings("plants = 'plants.csv'")
    project_fixture.write_sheet("plant_id,genotype\nP1,x\n")
    project_fixture.process_sources()
    project_fixture.write_sheet('plant_id,genotype\nP1,x\nP2,"y\n')
    write_scan(project_fixture.camera, SCAN_NAME)
    assert "plants.csv, line 3: unbalanced quotation mark" in project_fixture.process_sources().failures[0]
    assert project_fixture.fetch_rows("SELECT genotype, status FROM captures") == [("x", "done")]


@pytest.mark.parametrize("start", ["", "202{}-05-01"])
def test_plan_sheet_update_keeps_earlier_plants_without_experiment(project_fixture, run_ingest_command, start):
    for year, options in ((5, []), (6, ["--experiment", "E"])):
        write_scan(directory := project_fixture.camera / str(year), f"P1_202{year}-05-04_09-30-00", seed=year)
        rows = f"plant_id,genotype,treatment_start\nP1,g{year},{start.format(year)}\n"
        output = run_ingest_command(*write_sheet_option(project_fixture, rows), *options, path=directory)
    assert "P1 are treated as distinct" in output
    assert project_fixture.fetch_rows("SELECT experiment, genotype FROM captures ORDER BY 2") == [
        ("default", "g5"),
        ("E", "g6"),
    ]


def test_ingest_keeps_mask_and_deleted_references_across_moves(project_fixture, run_ingest_command):
    write_scan(project_fixture.camera / "a", SCAN_NAME)
    Image.new("1", (96, 128), 1).save(project_fixture.directory / f"{SCAN_NAME}.png")
    run_ingest_command("--masks", project_fixture.directory)
    project_fixture.process_sources()
    for path in project_fixture.camera.glob("a/DARKREF*"):
        path.unlink()
    for old_name, new_name in ("ab", "ba"):
        (project_fixture.camera / old_name).rename(project_fixture.camera / new_name)
        (project_fixture.directory / f"{SCAN_NAME}.png").unlink(missing_ok=True)
        assert get_computed_counts(project_fixture.process_sources()) == {"moved": 1}
        assert project_fixture.fetch_rows("SELECT parse_path(source)[-2], flags FROM captures") == [
            (new_name, "cut_by_frame,mask_supplied")
        ]
    assert project_fixture.get_value("area_px") == 96 * 128


def test_plan_sheet_update_corrects_trays_from_moved_sheet(project_fixture, run_ingest_command):
    rows = "plant_id,tray_id,position\nP1,T,1\nP3,T,3\n{},T,2\n"
    run_ingest_command(*write_sheet_option(project_fixture, rows.format("P22")), path=None)
    (moved_path := project_fixture.camera / "plants.csv").write_text(rows.format("P2"))
    run_ingest_command("--plants", moved_path, path=None)
    assert project_fixture.fetch_rows("SELECT plant_id FROM plants WHERE position = '2'") == [("P2",)]


def test_plan_sheet_update_corrects_genotype_while_assigning_experiment(project_fixture, run_ingest_command):
    for column, cell, first_genotype in (("", "", "B37"), ("experiment,", "E,", "B73")):
        rows = "".join(f"{cell}P{number},{'B73' if number else first_genotype}\n" for number in range(5))
        run_ingest_command(*write_sheet_option(project_fixture, f"{column}plant_id,genotype\n{rows}"), path=None)
    assert project_fixture.fetch_rows("SELECT experiment, genotype, count(*) FROM plants GROUP BY ALL") == [
        ("E", "B73", 5)
    ]
