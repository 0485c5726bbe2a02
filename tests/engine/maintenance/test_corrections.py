"""Corrections and repairs recompute only the affected results."""

import json
import shutil

import numpy as np
import pytest
from conftest import ALL_TRAITS_QUERY, get_computed_counts
from support.scans import compute_cube_reflectance, interpolate_spectra, simulate_scan, write_envi, write_scan

from phenomill.schemas.errors import StorageError


@pytest.fixture
def run_command(project_fixture, phenomill):
    """Return a function that runs a command in the project, checks its exit status, and returns its output."""

    def run_in_project(*arguments, expected_status=0):
        result = phenomill(*arguments, "--project", project_fixture.directory)
        assert result.status == expected_status, result.err
        return result.out + result.err

    return run_in_project


def test_retire_references_recomputes_only_affected_captures_and_is_reversible(project_fixture, run_command):
    _, cube = simulate_scan()
    for name, counts in (
        ("A_2026-05-04_20-10-00", cube.counts),
        ("B_2026-05-04_23-10-00", cube.counts + 1),
        ("white_2026-05-04_20-00-00", cube.white),
        ("white_2026-05-04_23-00-00", cube.white * 2 // 3),
    ):
        write_envi(project_fixture.camera / f"{name}.hdr", counts, cube.wavelengths)
    project_fixture.process_sources()
    expected_rows, retired_path = (
        project_fixture.fetch_rows(ALL_TRAITS_QUERY),
        project_fixture.camera / "white_2026-05-04_23-00-00.raw",
    )
    for path in project_fixture.camera.iterdir():
        path.unlink()

    dry_run_output = run_command("references", "retire", retired_path, "--reason", "dusty", "--dry-run")
    assert "mask: 1 capture, because its references changed" in dry_run_output
    assert project_fixture.fetch_rows(ALL_TRAITS_QUERY) == expected_rows
    assert "1 reference retired" in run_command("references", "retire", retired_path, "--reason", "dusty")
    assert project_fixture.fetch_rows("SELECT count(DISTINCT recipe) FROM trait_history") == [(3,)]
    assert project_fixture.get_value("savi_mean", plant="B") == pytest.approx(
        project_fixture.get_value("savi_mean", plant="A"), rel=5e-3
    )
    assert project_fixture.fetch_rows("SELECT captures, retired FROM calibrations ORDER BY taken_at") == [
        (2, None),
        (0, "dusty"),
    ]
    assert "3 earlier results reused" in run_command("references", "restore", retired_path.with_suffix(".hdr").name)
    assert project_fixture.fetch_rows(ALL_TRAITS_QUERY) == expected_rows


def test_retire_references_borrows_another_reference_or_fails_capture(project_fixture, run_command):
    for seed, name in enumerate(["A_2026-05-04_20-00-00", "B_2026-05-04_21-00-00", "C_2026-05-09_21-00-00"]):
        write_scan(project_fixture.camera, name, seed=seed)
    project_fixture.process_sources()
    white_paths = sorted(project_fixture.camera.glob("WHITEREF_[AC]*.hdr"))
    assert "is retired (smudged)" in run_command(
        "references", "retire", *white_paths, "--reason", "smudged", expected_status=1
    )
    assert project_fixture.fetch_rows(
        "SELECT DISTINCT plant_id, flags FROM traits WHERE organ = 'plant' ORDER BY 1"
    ) == [
        ("A", "borrowed_reference"),
        ("B", ""),
    ]
    assert project_fixture.fetch_rows("SELECT plant_id FROM captures WHERE status = 'failed'") == [("C",)]


def test_exclude_captures_removes_results_and_include_restores_them_without_recomputation(project_fixture, run_command):
    for seed in (1, 2):
        write_scan(project_fixture.camera / str(seed), "P1_2026-05-04_09-30-00", seed=seed)
    (corrupt_path := project_fixture.camera / "1/P1_2026-05-04_09-30-00.tif").write_bytes(b"II*\0broken")
    project_fixture.process_sources()
    assert "has not been ingested" in run_command("exclude", corrupt_path, "--reason", "x", expected_status=2)
    corrupt_path.unlink()
    expected_rows, excluded_path = (
        project_fixture.fetch_rows(ALL_TRAITS_QUERY),
        project_fixture.camera / "2/P1_2026-05-04_09-30-00.raw",
    )
    assert "more than one capture" in run_command(
        "exclude", excluded_path.with_suffix(".hdr").name, "--reason", "x", expected_status=2
    )
    assert "Due: 1 capture excluded" in run_command("exclude", excluded_path, "--reason", "fell over", "--dry-run")
    run_command("exclude", excluded_path, "--reason", "fell over")
    assert project_fixture.fetch_rows("SELECT count(*), any_value(flags) FROM traits WHERE trait = 'solidity'") == [
        (1, "")
    ]
    assert project_fixture.fetch_rows("SELECT count(DISTINCT capture_id) FROM spectra") == [(1,)]
    assert get_computed_counts(project_fixture.process_sources()) == {}
    (exclusion,) = json.loads(run_command("status", "--json"))["excluded"]
    assert exclusion["reason"] == "fell over"
    assert "Done: 1 capture included." in run_command("include", exclusion["capture_id"])
    assert project_fixture.fetch_rows(ALL_TRAITS_QUERY) == expected_rows
    assert project_fixture.fetch_rows('SELECT "before", "after" FROM corrections ORDER BY changed_at') == [
        (None, "fell over"),
        ("fell over", None),
    ]


def test_corrections_view_lists_sheet_and_pattern_changes(project_fixture, run_command):
    write_scan(project_fixture.camera, "x_P1")
    project_fixture.write_sheet("plant_id,genotype,pot\nP1,B37,a\n")
    project_fixture.write_settings("plants = 'plants.csv'")
    project_fixture.process_sources()
    project_fixture.write_sheet("plant_id,genotype,pot\nP1,B73,b\n")
    project_fixture.write_settings("plants = 'plants.csv'\npattern = 'x_{plant}'")
    assert "Due: 1 row of the sheet, 1 corrected capture.\n" in run_command("run", "--dry-run")
    project_fixture.process_sources()
    assert project_fixture.fetch_rows('SELECT kind, field, "before", "after" FROM corrections ORDER BY ALL') == [
        ("capture", "subject", "x_P1", "P1"),
        ("plant", "genotype", "B37", "B73"),
        ("plant", "pot", "a", "b"),
    ]


def test_run_computes_new_formula_without_new_segmentation(project_fixture, run_command):
    _, cube = write_scan(project_fixture.camera, "P1")
    project_fixture.process_sources()
    project_fixture.write_settings("traits.formulas = { custom = '-log(R531.5 / R700) ^ 2', gap = 'R800 - R700' }")
    assert "traits: 1 capture, because a setting changed" in run_command("run", "--dry-run")
    assert get_computed_counts(project_fixture.process_sources()) == {"traits": 1}
    pixels = compute_cube_reflectance(cube)[
        :, project_fixture.project.capture(project_fixture.fetch_rows("FROM captures")[0][0])["mask"].values
    ]
    expected_values = -(
        np.log(
            interpolate_spectra(pixels, cube.wavelengths, 531.5) / interpolate_spectra(pixels, cube.wavelengths, 700)
        )
        ** 2
    )
    assert project_fixture.get_value("custom_mean") == pytest.approx(expected_values.mean(), abs=1e-4)
    assert project_fixture.fetch_rows("SELECT formula FROM trait_catalog WHERE trait = 'gap_std'") == [("R800 - R700",)]
    assert [index.needs_reflectance for index in project_fixture.project.settings.traits.list_user_formulas()] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    "formula", ["a = '__import__(\"os\").getcwd()'", "a = 'R800.real'", "a = 'NIR / 2'", "a = '(R800'", "ndvi = 'R800'"]
)
def test_status_rejects_invalid_formula(project_fixture, run_command, formula):
    project_fixture.write_settings(f"[traits.formulas]\n{formula}")
    assert "traits.formulas" in run_command("status", expected_status=2)


def test_trace_reports_inputs_and_settings_of_value(project_fixture, run_command):
    write_scan(project_fixture.camera, "P1")
    project_fixture.write_settings("segmentation.min_area = 33")
    project_fixture.process_sources()
    project_fixture.write_settings("segmentation.min_area = 44")
    (provenance,) = json.loads(
        run_command("trace", project_fixture.camera / "P1.hdr", "--trait", "ndvi_mean", "--json")
    )
    assert [provenance[name] for name in ("source", "white", "dark")] == [
        f"{project_fixture.camera}/{prefix}P1.hdr" for prefix in ("", "WHITEREF_", "DARKREF_")
    ]
    assert (provenance["settings"]["segmentation"]["min_area"], provenance["stale"]) == (33, True)
    assert provenance["program"] == run_command("--version").strip()
    assert provenance["run_id"] in run_command("trace", provenance["capture_id"])


CORRUPTION_FUNCTIONS = {
    "missing": lambda path, _: path.unlink(),
    "empty": lambda path, _: path.write_bytes(b""),
    "truncated": lambda path, content: path.write_bytes(content[: len(content) // 2]),
    "altered": lambda path, content: path.write_bytes(content[:90] + bytes([content[90] ^ 1]) + content[91:]),
}


@pytest.mark.parametrize("corruption", CORRUPTION_FUNCTIONS)
def test_verify_lists_all_corrupt_files_and_repair_restores_results(project_fixture, run_command, corruption):
    for seed in range(2):
        write_scan(project_fixture.camera, f"P{seed}", seed=seed)
    project_fixture.process_sources()
    expected_rows, store_root = (
        project_fixture.fetch_rows("FROM spectra ORDER BY ALL") + project_fixture.fetch_rows(ALL_TRAITS_QUERY),
        project_fixture.project.store.root,
    )
    assert "None of" in run_command("verify")
    first_group, second_group = sorted(store_root.glob("archive/*/*"))
    files = [first_group / "counts/c.0.0.0", second_group / "zarr.json"]
    files += [next(store_root.glob(pattern)) for pattern in ("masks/*/*.zip", "features/*/*.zip")]
    files += [next(store_root.glob(f"tables/{table}/*.parquet")) for table in ("traits", "curves")]
    for path in files:
        CORRUPTION_FUNCTIONS[corruption](path, path.read_bytes())
    assert "verify --repair" in run_command("traits", expected_status=2)
    verify_output = run_command("verify", expected_status=1)
    assert f"{len(files)} of" in verify_output
    assert all(str(path if path.suffix != ".0" else path.parent) in verify_output for path in files)
    assert "2 captures restored" in run_command("verify", "--repair")
    assert "None of" in run_command("verify")
    assert (
        project_fixture.fetch_rows("FROM spectra ORDER BY ALL") + project_fixture.fetch_rows(ALL_TRAITS_QUERY)
        == expected_rows
    )


def test_verify_detects_swapped_shard_and_repair_fails_without_source(project_fixture, run_command):
    for seed in range(2):
        write_scan(project_fixture.camera, f"P{seed}", seed=seed)
    project_fixture.process_sources()
    shutil.copy(*project_fixture.project.store.root.glob("archive/*/*/counts/c*"))
    shutil.rmtree(project_fixture.camera)
    assert "its source file is also missing" in run_command("verify", "--repair", expected_status=1)
    assert "are not those that were ingested" in run_command("verify", expected_status=1)


@pytest.mark.parametrize("table", ["traits", "curves"])
@pytest.mark.parametrize("lost_data", ["directory", "last commit"])
def test_verify_detects_lost_table_rows_and_repair_recomputes_them(project_fixture, run_command, table, lost_data):
    write_scan(project_fixture.camera, "P1")
    project_fixture.process_sources()
    expected_rows = project_fixture.fetch_rows("FROM spectra ORDER BY ALL") + project_fixture.fetch_rows(
        ALL_TRAITS_QUERY
    )
    table_directory = project_fixture.project.store.root / "tables" / table
    shutil.rmtree(table_directory) if lost_data == "directory" else max(
        table_directory.glob("_delta_log/*.json")
    ).write_bytes(b"")
    if lost_data == "directory":
        assert "verify --repair" in run_command("sql", "FROM traits, spectra LIMIT 1", expected_status=2)
        write_scan(project_fixture.camera, "P2", seed=2)
        with pytest.raises(StorageError, match="verify --repair"):
            project_fixture.process_sources()
    assert str(table_directory) in run_command("verify", expected_status=1)
    run_command("verify", "--repair")
    if lost_data == "directory":
        run_command("exclude", "P2.hdr", "--reason", "not compared below")
    assert "None of" in run_command("verify")
    assert (
        project_fixture.fetch_rows("FROM spectra ORDER BY ALL") + project_fixture.fetch_rows(ALL_TRAITS_QUERY)
        == expected_rows
    )


def test_exclude_captures_moves_day_zero_to_first_included_capture(project_fixture, run_command):
    for day in (1, 4):
        write_scan(project_fixture.camera, f"P1_2026-05-0{day}_09-30-00", seed=day)
    project_fixture.process_sources()
    run_command("exclude", project_fixture.camera / "P1_2026-05-01_09-30-00.hdr", "--reason", "a trial shot")
    assert project_fixture.fetch_rows("SELECT DISTINCT day FROM _values") == [(0,)]
