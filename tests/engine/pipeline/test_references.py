"""Pairing of scans with white and dark references, and the flags for suspect references."""

import shutil

import numpy as np
import pytest
from conftest import ProjectFixture, get_computed_counts
from support.scans import compute_cube_reflectance, simulate_scan, write_envi, write_scan

SCENE, CUBE = simulate_scan()
SCAN_NAME = "P1_2026-05-04_22-00-00"


def write_cube(project_fixture, name, counts, header_fields=""):
    (path := project_fixture.camera / f"{name}.hdr").parent.mkdir(parents=True, exist_ok=True)
    write_envi(path, counts, CUBE.wavelengths, extra=header_fields)


def simulate_white(gain):
    return np.rint((CUBE.white - CUBE.dark.mean(axis=1, keepdims=True)) * gain + CUBE.dark).astype("u2")


def fetch_flags(project_fixture):
    return dict(project_fixture.fetch_rows("SELECT plant_id, flags FROM captures"))


def fetch_white_names(project_fixture):
    query = "SELECT plant_id, parse_filename(c.source, true) FROM _captures JOIN _pairings USING (capture_id)"
    return dict(project_fixture.fetch_rows(f"{query} JOIN calibrations c ON reference_id = white"))


def fetch_nir_reflectance(project_fixture, plant="P1"):
    query = f"SELECT value FROM spectra WHERE organ = 'plant' AND plant_id = '{plant}' AND wavelength > 800"
    return np.mean(project_fixture.fetch_rows(query))


@pytest.fixture
def expected_reflectance():
    """The plant's mean reflectance above 800 nm, within 2%."""
    white_signal = (CUBE.white - CUBE.dark.astype(float)).mean(axis=1, keepdims=True)
    calibrated_cube = (CUBE.counts - CUBE.dark.mean(axis=1, keepdims=True)) / white_signal
    return pytest.approx(calibrated_cube[CUBE.wavelengths > 800][:, SCENE.organs > 0].mean(), rel=0.02)


def test_pairing_prefers_per_scan_references_and_does_not_measure_references(project_fixture):
    for name, counts in (("a", CUBE.counts), ("white_clover", CUBE.counts + 1), ("darkReference", CUBE.dark)):
        write_cube(project_fixture, name, counts)
    for name, gain in (("WHITEREF_a", 1), ("whiteReference", 0.9), ("WHITEREF_gone", 0.8)):
        write_cube(project_fixture, name, simulate_white(gain))
    assert (
        "WHITEREF_gone.hdr is the white reference of a scan that is not" in project_fixture.process_sources().notes[0]
    )
    assert fetch_white_names(project_fixture) == {"a": "WHITEREF_a", "white_clover": "whiteReference"}


def test_pairing_selects_nearest_white_in_same_cabinet_when_it_arrives_late(project_fixture):
    for seed, name in enumerate(["A_2026-05-04_21-00-00", "B_2026-05-05_03-00-00", "C_2026-05-09_03-00-00"]):
        write_cube(project_fixture, f"one/night/{name}", CUBE.counts + seed)
    write_cube(project_fixture, "one/references/white_2026-05-04_20-00-00", simulate_white(1))
    write_cube(project_fixture, "two/references/white_2026-05-04_21-00-00", simulate_white(0.9))
    project_fixture.process_sources()
    assert fetch_white_names(project_fixture) == dict.fromkeys("AB", "white_2026-05-04_20-00-00")
    write_cube(project_fixture, "one/references/WHITEREF_2026-05-05_05-00-00", simulate_white(0.95))
    assert get_computed_counts(project_fixture.process_sources()) == {
        "references": 1,
        "mask": 1,
        "features": 1,
        "traits": 1,
    }
    assert fetch_white_names(project_fixture) == {"A": "white_2026-05-04_20-00-00", "B": "WHITEREF_2026-05-05_05-00-00"}
    assert fetch_flags(project_fixture) == {"A": "no_dark", "B": "no_dark", "C": "uncalibrated"}


def test_pairing_breaks_timestamp_tie_independently_of_ingest_order(scheduler, tmp_path):
    gains_by_name, selected_whites = {"white_2026-05-04_21-00-00": 1, "WHITEREF_2026-05-04_21-00-00": 0.9}, []
    for order in (list(gains_by_name), list(gains_by_name)[::-1]):
        write_cube(project_fixture := ProjectFixture(tmp_path / order[0], scheduler), SCAN_NAME, CUBE.counts)
        for name in order:
            write_cube(project_fixture, name, simulate_white(gains_by_name[name]))
            project_fixture.process_sources()
        selected_whites.append(fetch_white_names(project_fixture)["P1"])
    assert selected_whites[0] == selected_whites[1]


@pytest.mark.parametrize(
    ("names", "counts", "cause"),
    [
        (["white_ref_1", "white_ref_2"], CUBE.white, "no times to choose by"),
        (["white"], CUBE.white[..., :80], "80 samples"),
    ],
)
def test_pairing_fails_scans_with_ambiguous_or_incompatible_white(project_fixture, names, counts, cause):
    write_cube(project_fixture, "P1", CUBE.counts)
    for index, name in enumerate(names):
        write_cube(project_fixture, name, counts + index)
    assert cause in project_fixture.process_sources().failures[0]
    assert project_fixture.fetch_rows("FROM traits") == []


def test_calibration_accepts_white_with_more_lines_than_scan(project_fixture):
    white_counts = np.random.default_rng(0).integers(3000, 3500, (48, 100, 96)).astype("u2")
    write_cube(project_fixture, "P1", CUBE.counts[:, 60:67])
    write_cube(project_fixture, "WHITEREF_P1", white_counts)
    project_fixture.process_sources()
    actual = project_fixture.project.capture(project_fixture.fetch_rows("SELECT capture_id FROM captures")[0][0])[
        "reflectance"
    ]
    np.testing.assert_allclose(actual, CUBE.counts[:, 60:67] / white_counts.mean(axis=1, keepdims=True), rtol=1e-5)


def test_calibration_invalidates_only_bands_with_weak_white(project_fixture):
    write_scan(project_fixture.camera, "P0")
    cube = write_scan(project_fixture.camera, "P1")[1]
    weak_bands = np.flatnonzero(abs(cube.wavelengths - 531) < 13)
    cube.white[weak_bands] = cube.dark[weak_bands] + 1
    cube.write_envi(project_fixture.camera / "P1.hdr")
    project_fixture.process_sources()
    assert len(weak_bands) == 2
    assert project_fixture.get_value("ndvi_mean", plant="P1") == pytest.approx(
        project_fixture.get_value("ndvi_mean", plant="P0"), abs=2e-3
    )
    assert np.isnan(project_fixture.get_value("pri_mean", plant="P1"))
    assert project_fixture.fetch_rows(
        "SELECT count(*) FILTER (value IS NULL), max(value) < 1 FROM spectra WHERE organ = 'plant'"
    ) == [(2, True)]


@pytest.mark.parametrize(
    ("scan_fields", "white_fields", "dark_fields", "gain", "expected_flags"),
    [
        ("tint = 20", "tint = 10.0", "tint = 20.00", 0.5, "exposure_scaled"),
        ("tint = 20", "tint = 20", "tint = 5", 1, "exposure_differs"),
        ("gain = 1", "gain = 2", "", 1, "exposure_differs"),
    ],
)
def test_calibration_scales_or_flags_exposure_mismatch(
    project_fixture, expected_reflectance, scan_fields, white_fields, dark_fields, gain, expected_flags
):
    write_cube(project_fixture, SCAN_NAME, CUBE.counts, scan_fields)
    write_cube(project_fixture, "white", simulate_white(gain), white_fields)
    write_cube(project_fixture, f"DARKREF_{SCAN_NAME}", CUBE.dark, dark_fields)
    project_fixture.process_sources()
    assert (fetch_nir_reflectance(project_fixture), fetch_flags(project_fixture)["P1"]) == (
        expected_reflectance,
        expected_flags,
    )


@pytest.mark.parametrize(("box", "has_white"), [([0, 0, 96, 4], False), ([4, 0, 14, 4], True)])
def test_calibration_corrects_lamp_drift_with_in_frame_panel(project_fixture, expected_reflectance, box, has_white):
    counts = CUBE.counts.copy()
    counts[:, :4, box[0] : box[2]] = simulate_white(0.5)[:, :4, box[0] : box[2]]
    write_cube(project_fixture, SCAN_NAME, counts)
    write_cube(project_fixture, "dark", CUBE.dark)
    if has_white:
        write_cube(project_fixture, "white", simulate_white(0.7))
    project_fixture.write_settings(f"[[instruments]]\nname = 'envi'\npanel = {box}\npanel_reflectance = 0.5")
    project_fixture.process_sources()
    assert (fetch_nir_reflectance(project_fixture), fetch_flags(project_fixture)["P1"]) == (expected_reflectance, "")
    project_fixture.write_settings("calibration.panel = [10, 100, 50, 128]")
    project_fixture.process_sources()
    assert "uneven_panel" in fetch_flags(project_fixture)["P1"]


def test_calibration_flags_weak_and_unusual_whites(project_fixture):
    for day, gain in enumerate([1, 1.02, 0.97, 1.01, 0.7, 0.99, 0.04], 1):
        for prefix, counts in (("", CUBE.counts + day), ("WHITEREF_", simulate_white(gain)), ("DARKREF_", CUBE.dark)):
            write_cube(project_fixture, f"{prefix}P{day}_2026-05-0{day}_22-00-00", counts)
    project_fixture.process_sources()
    flags_by_plant = {plant: plant_flags for plant, plant_flags in fetch_flags(project_fixture).items() if plant_flags}
    assert flags_by_plant == {"P5": "unusual_white", "P7": "weak_white,unusual_white"}


def test_pairing_keeps_version_of_overwritten_white_when_late_or_restored(
    project_fixture, phenomill, expected_reflectance
):
    write_cube(project_fixture, "P1", CUBE.counts)
    write_cube(project_fixture, "white", simulate_white(1))
    write_cube(project_fixture, "dark", CUBE.dark)
    project_fixture.process_sources()
    ((first_reference_id,),) = project_fixture.fetch_rows("SELECT reference_id FROM calibrations WHERE role = 'white'")
    write_cube(
        project_fixture,
        "P2",
        np.rint((CUBE.counts - CUBE.dark.mean(1)[:, None]) / 2 + CUBE.dark.mean(1)[:, None]).astype("u2"),
    )
    (project_fixture.camera / "white.raw").write_bytes(b"short")
    assert "still being copied" in project_fixture.process_sources().failures[0]
    write_cube(project_fixture, "white", simulate_white(0.5))
    project_fixture.process_sources()
    assert (fetch_nir_reflectance(project_fixture, "P1"), fetch_nir_reflectance(project_fixture, "P2")) == (
        expected_reflectance,
        expected_reflectance,
    )
    phenomill("references", "retire", first_reference_id, "--reason", "doubt", "--project", project_fixture.directory)
    assert "borrowed_reference" in fetch_flags(project_fixture)["P1"]
    phenomill("references", "restore", first_reference_id, "--project", project_fixture.directory)
    assert (fetch_nir_reflectance(project_fixture, "P1"), fetch_flags(project_fixture)["P1"]) == (
        expected_reflectance,
        "time_unknown",
    )


def test_reingest_keeps_references_whose_files_were_deleted(project_fixture, phenomill, expected_reflectance):
    write_scan(project_fixture.camera, SCAN_NAME)
    project_fixture.process_sources()
    for path in project_fixture.camera.glob("*REF_*"):
        path.unlink()
    (project_fixture.camera / f"{SCAN_NAME}.hdr").touch()
    assert get_computed_counts(project_fixture.process_sources()) == {}
    next(project_fixture.project.store.root.glob("archive/*/*/counts/c*")).unlink()
    assert phenomill("verify", "--repair", "--project", project_fixture.directory).status == 0
    assert (fetch_nir_reflectance(project_fixture), fetch_flags(project_fixture)["P1"]) == (expected_reflectance, "")


def test_pairing_matches_white_by_view_from_pattern(project_fixture):
    for index, view in enumerate(("top", "side")):
        write_cube(project_fixture, f"{view[0]}_{view}_2026-05-04_22-00-00", CUBE.counts + index)
        write_cube(project_fixture, f"white_{view}_2026-05-04_2{index}-00-00", simulate_white(1 - index / 10))
    project_fixture.write_settings("pattern = '{plant}_{view}_{time}'")
    project_fixture.process_sources()
    assert fetch_white_names(project_fixture) == {
        "t": "white_top_2026-05-04_20-00-00",
        "s": "white_side_2026-05-04_21-00-00",
    }


def test_calibration_skips_integer_cube_named_reflectance(project_fixture):
    _, cube = write_scan(project_fixture.camera, "raw")
    write_envi(project_fixture.camera / "white.hdr", cube.white, cube.wavelengths)
    values = (compute_cube_reflectance(cube).clip(0) * 1000).astype("u2")
    write_envi(project_fixture.camera / "P1_reflectance.hdr", values, cube.wavelengths)
    assert project_fixture.process_sources().failures == []
    ((value, trait_flags),) = project_fixture.fetch_rows(
        "SELECT value, flags FROM traits WHERE plant_id LIKE 'P1%' AND trait = 'ndvi_mean' AND organ = 'plant'"
    )
    assert value == pytest.approx(project_fixture.get_value("ndvi_mean", plant="raw"), abs=0.03)
    assert "reflectance_unscaled" in trait_flags


def fetch_plants_with_borrowed_reference(project_fixture):
    return {plant for plant, plant_flags in fetch_flags(project_fixture).items() if "borrowed_reference" in plant_flags}


@pytest.mark.parametrize("subdirectory", ["", "references/"])
def test_pairing_flags_plant_specific_white_used_for_another_plant(project_fixture, subdirectory):
    for index in (1, 2, 3):
        write_cube(project_fixture, f"P{index}_2026-03-04_10-0{index}-00", CUBE.counts + index)
    first_white, second_white = "white_ref_P1_2026-03-04_09-50-00", "white_ref_P2_2026-03-04_10-01-00"
    write_cube(project_fixture, subdirectory + first_white, simulate_white(1))
    write_cube(project_fixture, subdirectory + second_white, simulate_white(0.9))
    project_fixture.process_sources()
    assert (fetch_white_names(project_fixture), fetch_plants_with_borrowed_reference(project_fixture)) == (
        {"P1": first_white, "P2": second_white, "P3": second_white},
        {"P3"},
    )


def test_pairing_does_not_treat_sequence_number_as_plant_id(project_fixture):
    for index in (1, 2):
        write_cube(project_fixture, f"{index}_2026-03-04_10-0{index}-00", CUBE.counts + index)
    write_cube(project_fixture, "white_ref_1_2026-03-04_08-00-00", simulate_white(1))
    write_cube(project_fixture, nearest_white := "white_ref_3_2026-03-04_10-00-00", simulate_white(0.9))
    project_fixture.process_sources()
    assert (fetch_white_names(project_fixture), fetch_plants_with_borrowed_reference(project_fixture)) == (
        dict.fromkeys("12", nearest_white),
        set(),
    )


def test_pairing_flags_date_only_white_after_midnight(project_fixture):
    for seed, name in enumerate(["A_2026-02-04_23-00-00", "B_2026-02-05_01-00-00", "C_2026-02-05_09-00-00"]):
        write_cube(project_fixture, name, CUBE.counts + seed)
    for day in (4, 5):
        write_cube(project_fixture, f"white_2026-02-0{day}", simulate_white(1 - day / 100))
    project_fixture.process_sources()
    assert fetch_flags(project_fixture) == {"A": "no_dark", "B": "no_dark,reference_time_assumed", "C": "no_dark"}


def test_pairing_uses_white_of_other_view_last_and_flags_it(project_fixture):
    write_cube(project_fixture, "side/V_2026-08-04_10-00-00", CUBE.counts)
    write_cube(project_fixture, "top/white_2026-08-04_09-59-00", simulate_white(1))
    for settings in ("", "pattern = '{view}/{plant}_{time}'"):
        project_fixture.write_settings(settings)
        project_fixture.process_sources()
        assert fetch_plants_with_borrowed_reference(project_fixture) == {"V"}
    write_cube(project_fixture, "references/side/white_2026-08-04_08-00-00", simulate_white(0.9))
    project_fixture.process_sources()
    assert (fetch_white_names(project_fixture), fetch_plants_with_borrowed_reference(project_fixture)) == (
        {"V": "white_2026-08-04_08-00-00"},
        set(),
    )


def test_pairing_rejects_white_of_other_instrument_and_accepts_unspecified_one(project_fixture):
    write_cube(project_fixture, SCAN_NAME, CUBE.counts, "sensor type = FX10")
    write_cube(project_fixture, "white", simulate_white(1), "sensor type = FX17")
    assert "is from FX17, but the scan is from FX10" in project_fixture.process_sources().failures[0]
    write_cube(project_fixture, "whiteReference", simulate_white(0.9))
    project_fixture.process_sources()
    assert fetch_white_names(project_fixture) == {"P1": "whiteReference"}


def test_pairing_assigns_white_to_radiance_and_to_counts_that_mention_reflectance(project_fixture):
    write_cube(project_fixture, "a/leaf_reflectance_P1", CUBE.counts)
    write_cube(project_fixture, "a/P2", CUBE.counts + 1, "description = {Reflectance scan of wheat}")
    write_cube(project_fixture, "a/white", simulate_white(1))
    write_cube(project_fixture, "b/P3_radiance", CUBE.counts.astype("f4"))
    write_cube(project_fixture, "b/white_ref_radiance", simulate_white(1).astype("f4"))
    project_fixture.process_sources()
    assert fetch_white_names(project_fixture) == {
        "leaf_reflectance_P1": "white",
        "P2": "white",
        "P3": "white_ref_radiance",
    }


@pytest.mark.parametrize(
    ("pattern", "scan_name", "reference_name"),
    [
        ("{instrument}_{plant}_{time}", "vnir_P1", "white_ref"),
        ("{view}/{plant}_{time}", "side/P1", "references/white"),
        ("{view}/{plant}_{time}", "side/P1", "white"),
    ],
)
def test_pairing_matches_white_whose_name_does_not_fit_scan_pattern(
    project_fixture, pattern, scan_name, reference_name
):
    write_cube(project_fixture, f"{scan_name}_2026-08-04_10-00-00", CUBE.counts)
    write_cube(project_fixture, f"{reference_name}_2026-08-04_09-59-00", simulate_white(1))
    project_fixture.write_settings(f"pattern = '{pattern}'")
    project_fixture.process_sources()
    assert fetch_flags(project_fixture) == {"P1": "no_dark"}


@pytest.mark.parametrize("is_project_moved", [True, False])
def test_pairing_keeps_original_white_of_moved_scan(
    project_fixture, scheduler, tmp_path, expected_reflectance, is_project_moved
):
    write_cube(project_fixture, SCAN_NAME, CUBE.counts)
    write_cube(project_fixture, "dark", CUBE.dark)
    for gain in (1, 0.5):
        write_cube(project_fixture, "white", simulate_white(gain))
        project_fixture.process_sources()
    if is_project_moved:
        project_fixture = ProjectFixture(shutil.move(project_fixture.directory, tmp_path / "other"), scheduler)
    else:
        (project_fixture.camera / "done").mkdir()
        for path in project_fixture.camera.glob("P1*"):
            shutil.move(path, project_fixture.camera / "done")
    summary = project_fixture.process_sources()
    assert "mask" not in summary.counts
    assert any("keep their previous white reference" in warning for warning in summary.notes) == is_project_moved
    assert (fetch_nir_reflectance(project_fixture), fetch_flags(project_fixture)["P1"]) == (expected_reflectance, "")


def test_pairing_clears_borrowed_flag_when_scan_moves_to_its_white(project_fixture):
    write_cube(project_fixture, f"stray/{SCAN_NAME}", CUBE.counts)
    write_cube(project_fixture, "top/white_2026-05-04_21-59-00", simulate_white(0.9))
    project_fixture.process_sources()
    assert fetch_plants_with_borrowed_reference(project_fixture) == {"P1"}
    (project_fixture.camera / "stray").rename(project_fixture.camera / "side")
    write_cube(project_fixture, "side/white_2026-05-04_21-00-00", simulate_white(1))
    project_fixture.process_sources()
    assert (fetch_white_names(project_fixture), fetch_plants_with_borrowed_reference(project_fixture)) == (
        {"P1": "white_2026-05-04_21-00-00"},
        set(),
    )


def test_pairing_uses_whites_of_new_directory_after_move(project_fixture, expected_reflectance):
    write_cube(project_fixture, f"inbox/{SCAN_NAME}", CUBE.counts)
    write_cube(project_fixture, "inbox/white_2026-05-04_21-00-00", simulate_white(0.7))
    write_cube(project_fixture, "dark_2026-05-04_21-00-00", CUBE.dark)
    project_fixture.process_sources()
    (project_fixture.camera / "inbox").rename(project_fixture.camera / "night")
    project_fixture.process_sources()
    write_cube(project_fixture, "night/white_2026-05-04_21-00-00", simulate_white(1))
    write_cube(project_fixture, "inbox/white_2026-05-04_22-01-00", simulate_white(0.5))
    project_fixture.process_sources()
    assert fetch_nir_reflectance(project_fixture) == expected_reflectance


def test_ingest_keeps_corrected_white_despite_stale_backup(project_fixture, expected_reflectance):
    for name, counts in (
        (SCAN_NAME, CUBE.counts),
        (f"WHITEREF_{SCAN_NAME}", simulate_white(0.5)),
        (f"DARKREF_{SCAN_NAME}", CUBE.dark),
    ):
        write_cube(project_fixture, f"a/{name}", counts)
    project_fixture.process_sources()
    shutil.copytree(project_fixture.camera / "a", project_fixture.camera / "backup")
    project_fixture.process_sources()
    write_cube(project_fixture, f"a/WHITEREF_{SCAN_NAME}", simulate_white(1))
    project_fixture.process_sources()
    shutil.rmtree(project_fixture.camera / "a")
    assert [get_computed_counts(project_fixture.process_sources()) for _ in range(2)] == [{"moved": 1}, {}]
    assert fetch_nir_reflectance(project_fixture) == expected_reflectance


def test_ingest_uses_white_corrected_during_move_and_keeps_deleted_dark(project_fixture, expected_reflectance):
    for name, counts in (
        (SCAN_NAME, CUBE.counts),
        (f"WHITEREF_{SCAN_NAME}", simulate_white(0.5)),
        (f"DARKREF_{SCAN_NAME}", CUBE.dark),
    ):
        write_cube(project_fixture, f"a/{name}", counts)
    project_fixture.process_sources()
    shutil.rmtree(project_fixture.camera / "a")
    for name, counts in ((SCAN_NAME, CUBE.counts), (f"WHITEREF_{SCAN_NAME}", simulate_white(1))):
        write_cube(project_fixture, f"b/{name}", counts)
    project_fixture.process_sources()
    assert (fetch_nir_reflectance(project_fixture), project_fixture.fetch_rows("SELECT flags FROM captures")) == (
        expected_reflectance,
        [("",)],
    )
