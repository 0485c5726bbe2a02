"""Differences between cameras, and the `[[instruments]]` settings."""

import numpy as np
import pytest
from conftest import get_computed_counts
from PIL import Image
from support.scans import simulate_scan, write_envi, write_scan

from phenomill.engine.query.status import get_status
from phenomill.engine.simulate import optics, physiology


def write_leaf_cube(project_fixture, name, wavelengths, header_fields=""):
    """Write and return a cube (band, y, x) of a leaf square on a gray background, as reflectance × 10000."""
    cube = np.full((len(wavelengths), 32, 32), 6000, "u2")
    spectrum = optics.compute_reflectance(
        physiology.HEALTHY_LEAF, np.ones(1), np.zeros(1), np.asarray(wavelengths, float)
    )[0]
    cube[:, 8:24, 8:24] = np.rint(1e4 * spectrum)[:, None, None]
    write_envi(
        project_fixture.camera / f"{name}.hdr",
        cube,
        wavelengths,
        extra=f"reflectance scale factor = 10000\n{header_fields}",
    )
    return cube


def test_indices_are_independent_of_band_layout(project_fixture):
    wavelengths = np.linspace(400, 1000, 108).round(2)
    write_leaf_cube(project_fixture, "108", wavelengths)
    write_leaf_cube(project_fixture, "104", np.linspace(398, 1003, 104).round(2))
    write_leaf_cube(project_fixture, "descending", wavelengths[::-1])
    write_leaf_cube(project_fixture, "repeated", np.sort(np.r_[wavelengths, wavelengths[46:50], wavelengths[70:73]]))
    bad_band = abs(wavelengths - 800).argmin()
    cube = write_leaf_cube(project_fixture, "bad_band", wavelengths)
    cube[bad_band], cube[:, 10, 10] = 9, 7
    header_fields = (
        f"bbl = {{{', '.join('0' if band == bad_band else '1' for band in range(108))}}}\ndata ignore value = 7\n"
    )
    header_fields += "reflectance scale factor = 10000\nwavelength units = Micrometers"
    write_envi(project_fixture.camera / "bad_band.hdr", cube, wavelengths / 1000, extra=header_fields)
    project_fixture.process_sources()
    traits = project_fixture.project.traits(organ="plant").pivot(index="trait", columns="plant_id", values="value")
    means = traits[traits.index.str.endswith("_mean")].dropna(subset="108")
    assert len(means) > 30
    for plant in ("descending", "repeated", "bad_band"):
        np.testing.assert_allclose(means[plant], means["108"], rtol=2e-3, err_msg=plant)
    # Indices near zero need an absolute tolerance.
    np.testing.assert_allclose(means["104"], means["108"], rtol=0.01, atol=0.002)


def test_instrument_settings_apply_by_date_range(project_fixture):
    _, cube = simulate_scan()
    np.savetxt(project_fixture.directory / "old.txt", cube.wavelengths)
    np.savetxt(project_fixture.directory / "new.txt", cube.wavelengths + 3)
    for day in (3, 4, 5):
        write_envi(project_fixture.camera / f"P{day}_2026-05-0{day}_23-59-00.hdr", cube.counts + day)
    old_instrument = "[[instruments]]\nname = 'vnir'\nuntil = 2026-05-03\nwavelengths = 'old.txt'\npixel_size_mm = 1\n"
    new_instrument = "[[instruments]]\nname = 'vnir'\nsince = 2026-05-04\nuntil = 2026-05-04\nwavelengths = 'new.txt'\n"
    project_fixture.write_settings(
        old_instrument + new_instrument + "pixel_size_mm = 2\nsaturation = 1000", "instrument = 'vnir'"
    )
    assert "P5_2026-05-05_23-59-00.hdr specifies no wavelengths" in project_fixture.process_sources().failures[0]
    assert project_fixture.fetch_rows("SELECT plant_id, min(wavelength) FROM spectra GROUP BY 1 ORDER BY 1") == [
        ("P3", 400),
        ("P4", 403),
    ]
    assert [
        project_fixture.get_value("area_mm2", plant=plant_id) / project_fixture.get_value("area_px", plant=plant_id)
        for plant_id in ("P3", "P4")
    ] == [
        1,
        4,
    ]
    assert project_fixture.fetch_rows("SELECT plant_id FROM captures WHERE flags LIKE '%saturated%'") == [("P4",)]

    np.savetxt(project_fixture.directory / "new.txt", cube.wavelengths + 5)
    assert get_computed_counts(project_fixture.process_sources()) == {
        "revised": 1,
        "mask": 1,
        "features": 1,
        "traits": 1,
        "failed": 1,
    }


def test_capture_outside_instrument_dates_is_flagged(project_fixture):
    write_scan(project_fixture.camera, "P1_2026-05-04_09-30-00")
    project_fixture.write_settings(
        "[[instruments]]\nname = 'simulated VNIR'\nuntil = 2025-12-31\n[[instruments]]\nname = 'fx10'"
    )
    assert "no capture has the configured instrument 'fx10'" in project_fixture.process_sources().notes[0]
    assert project_fixture.fetch_rows("SELECT flags FROM captures") == [("outside_instrument_dates",)]


@pytest.mark.parametrize("mask_size", [6, 16])
def test_indices_do_not_overflow_on_small_and_zero_counts(project_fixture, mask_size):
    wavelengths, counts = [550, 670, 700, 800], np.ones((4, 20, 20), "u2") * np.array([4, 2, 8, 1], "u2")[:, None, None]
    counts[0, 3, 3] = 0
    write_envi(project_fixture.camera / "P1.hdr", counts, wavelengths, extra="reflectance scale factor = 100")
    Image.fromarray(np.pad(np.ones((mask_size, mask_size), bool), (2, 18 - mask_size))).save(
        project_fixture.directory / "P1.png"
    )
    project_fixture.write_settings(source="masks = '.'")
    project_fixture.process_sources()
    assert project_fixture.get_value("ndvi_mean") == pytest.approx(-1 / 3)
    assert project_fixture.get_value("ari_mean") == pytest.approx(1 / 0.04 - 1 / 0.08)
    assert ("few_pixels" in project_fixture.fetch_rows("SELECT flags FROM captures")[0][0]) == (mask_size == 6)


def test_measurement_omits_stem_in_top_view_and_flags_cropped_plant(project_fixture):
    for view in ("side", "TV", "topside"):
        write_scan(project_fixture.camera, f"P1_{view}")
    roi_override = "[[overrides]]\nview = 'topside'\nsegmentation.roi = [0, 60, 96, 128]"
    project_fixture.write_settings(f"pattern = '{{plant}}_{{view}}'\n{roi_override}")
    project_fixture.process_sources()
    stem_query = (
        "SELECT view FROM traits WHERE trait = 'area_px' AND organ = 'stem' AND value > 0 AND view <> 'topside'"
    )
    assert project_fixture.fetch_rows(stem_query) == [("side",)]
    assert project_fixture.fetch_rows("SELECT view FROM captures WHERE contains(flags, 'cut_by_frame')") == [
        ("topside",)
    ]


def test_zoom_levels_are_separate_series_without_abrupt_changes(project_fixture):
    for day, zoom in ((1, 1), (2, 2)):
        write_scan(project_fixture.camera, f"P1_z{zoom}_2026-05-0{day}_22-00-00", shape=(64 * zoom, 48 * zoom))
    project_fixture.write_settings("pattern = '{plant}_{zoom}_{time}'")
    project_fixture.process_sources()
    assert get_status(project_fixture.project.snapshot()).abrupt_changes == []
    assert project_fixture.project.traits(wide=True, organ="plant")["zoom"].tolist() == ["1", "2"]
    assert project_fixture.get_value("area_px", zoom=2) > 3 * project_fixture.get_value("area_px", zoom=1)
    assert {"area_px@1", "area_px@2"} < set(project_fixture.project.arrow("rounds").schema.names)
