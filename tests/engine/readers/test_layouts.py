"""Vendor directory layouts: each scan is ingested once, with its references, plant and time."""

import shutil

import numpy as np
import pytest
import tifffile
from conftest import get_computed_counts
from PIL import Image
from support.scans import compute_cube_reflectance, interpolate_spectra, simulate_scan, write_envi

SCENE, CUBE = simulate_scan()
REFLECTANCE = compute_cube_reflectance(CUBE).astype("f4")
CAPTURES_QUERY = "SELECT plant_id, strftime(captured_at, '%Y-%m-%d %H:%M:%S'), status, flags FROM captures ORDER BY ALL"


def write_cube(directory, name, counts, extra_fields="", binary_extension=".raw"):
    directory.mkdir(parents=True, exist_ok=True)
    header = write_envi(directory / f"{name}.hdr", counts, CUBE.wavelengths, extra=extra_fields)
    header.with_suffix(".raw").rename(directory / f"{name}{binary_extension}")


def write_specim_capture(directory, name, extra_fields):
    for prefix, counts in (("", CUBE.counts), ("WHITEREF_", CUBE.white), ("DARKREF_", CUBE.dark)):
        write_cube(directory / name / "capture", prefix + name, counts, extra_fields)


def write_specim_iq_layout(camera_directory):
    write_specim_capture(
        camera_directory, "P1", extra_fields := "sensor type = SPECIM IQ\nacquisition date = 21-07-2022\ntint = 12"
    )
    write_cube(camera_directory / "P1/results", "REFLECTANCE_P1", REFLECTANCE, extra_fields, ".dat")
    for preview in ("P1/P1.png", "P1/results/RGBSCENE_P1.png"):
        Image.new("RGB", (8, 8)).save(camera_directory / preview)
    return "2022-07-21 00:00:00", "time_of_day_unknown"


def write_lumo_layout(camera_directory):
    write_specim_capture(
        camera_directory, "P1", "acquisition date = DATE(yyyy-mm-dd): 2019-01-29\nStart Time = UTC TIME: 14:45:28"
    )
    write_cube(camera_directory / "P1/calibrations/bpr", "badpixels", CUBE.dark[:, :1])
    return "2019-01-29 15:45:28", ""


def write_headwall_layout(camera_directory):
    directory = camera_directory / "P1_2017_03_28_22_23_51"
    for name, counts in zip(
        ("raw", "data", "whiteReference", "darkReference"),
        (CUBE.counts, REFLECTANCE, CUBE.white, CUBE.dark),
        strict=True,
    ):
        write_cube(directory, name, counts, binary_extension="")
    Image.new("RGB", (8, 8)).save(directory / "image.png")
    return "2017-03-28 22:23:51", ""


def write_plantscreen_layout(camera_directory):
    for name, counts in (("_Data", CUBE.counts), ("-WhiteCalibration", CUBE.white), ("_DarkCalibration", CUBE.dark)):
        counts.transpose(1, 0, 2).tofile(camera_directory / f"P1_2021-03-04_05-06-07{name}.bil")
        wavelength_text = "\r\n".join(map(str, CUBE.wavelengths))
        (camera_directory / f"P1_2021-03-04_05-06-07{name}.hdr").write_text(
            f"BYTEORDER I\r\nLAYOUT BIL\r\nNROWS {counts.shape[1]}\r\nNCOLS 96\r\nNBANDS 48\r\nNBITS 12\r\n"
            f"INTEGRATIONTIME 1000\r\nWAVELENGTHS\r\n{wavelength_text}\r\nWAVELENGTHS_END\r\n"
        )
    return "2021-03-04 05:06:07", ""


def write_resonon_layout(camera_directory):
    name = "P1_20180628_16h56m"
    write_cube(camera_directory, f"{name}.bil", CUBE.counts, binary_extension="")
    write_cube(camera_directory, f"{name}-Radiance Conversion.bil", CUBE.counts.astype("f4"), binary_extension="")
    write_cube(
        camera_directory,
        f"{name}-Radiance Conversion-Convert Radiance Cube to Reflectance.bil",
        REFLECTANCE,
        binary_extension="",
    )
    write_cube(camera_directory, f"{name}-cube-to-spec-mean.spec", REFLECTANCE[:, :1, :1], binary_extension="")
    return "2018-06-28 16:56:00", ""


def write_tiff_layout(camera_directory):
    np.savetxt(camera_directory.parent / "nm.txt", CUBE.wavelengths)
    tiff_options = {"photometric": "minisblack", "metadata": None}
    tifffile.imwrite(
        camera_directory / "P1_2020-01-02_03-04-05.tif", CUBE.counts, planarconfig="separate", **tiff_options
    )
    tifffile.imwrite(
        camera_directory / "WHITEREF_P1_2020-01-02_03-04-05.tif", CUBE.white, compression="zlib", **tiff_options
    )
    tifffile.imwrite(camera_directory / "dark.tif", CUBE.dark, **tiff_options)
    return "2020-01-02 03:04:05", ""


def compute_expected_ndvi(project_fixture):
    (capture_id,) = project_fixture.fetch_rows("SELECT capture_id FROM captures")[0]
    pixels = REFLECTANCE[:, project_fixture.project.capture(capture_id)["mask"].values]
    red, infrared = (interpolate_spectra(pixels, CUBE.wavelengths, wavelength) for wavelength in (670, 800))
    return np.mean((infrared - red) / (infrared + red))


@pytest.mark.parametrize(
    "write_layout",
    [
        write_specim_iq_layout,
        write_lumo_layout,
        write_headwall_layout,
        write_plantscreen_layout,
        write_resonon_layout,
        write_tiff_layout,
    ],
)
def test_process_ingests_vendor_layout_as_one_calibrated_capture(project_fixture, write_layout):
    time, flags = write_layout(project_fixture.camera)
    project_fixture.write_settings(
        "timezone = 'Europe/Berlin'", "wavelengths = 'nm.txt'" * (write_layout is write_tiff_layout)
    )
    assert project_fixture.process_sources().failures == []
    assert project_fixture.fetch_rows(CAPTURES_QUERY) == [("P1", time, "done", flags)]
    assert project_fixture.get_value("ndvi_mean") == pytest.approx(compute_expected_ndvi(project_fixture), abs=1e-4)
    assert get_computed_counts(project_fixture.process_sources()) == {}


def test_process_keeps_capture_id_when_variants_change(project_fixture):
    write_specim_iq_layout(project_fixture.camera)
    moved_directory = shutil.move(project_fixture.camera / "P1/capture", project_fixture.directory)
    project_fixture.process_sources()
    ((capture_id, source),) = project_fixture.fetch_rows("SELECT capture_id, source FROM captures")
    assert "REFLECTANCE" in source
    shutil.move(moved_directory, project_fixture.camera / "P1")
    assert project_fixture.process_sources().counts["revised"] == 1
    project_fixture.process_sources()
    shutil.rmtree(project_fixture.camera / "P1/capture")
    assert get_computed_counts(project_fixture.process_sources()) == {}
    assert project_fixture.fetch_rows("SELECT capture_id, source FROM captures") == [
        (capture_id, f"{project_fixture.camera}/P1/capture/P1.hdr")
    ]


def test_process_calibrates_real_headwall_scan_with_one_line_references(project_fixture, samples_directory):
    sample_directory = samples_directory / "hyperspectral/headwall-capture/2017_03_28_22_23_51"
    directory = shutil.copytree(sample_directory, project_fixture.camera / "scan", copy_function=shutil.copyfile)
    directory.chmod(0o755)
    white, dark = (
        np.fromfile(sample_directory / f"{name}Reference", "<u2").reshape(148, 320) for name in ("white", "dark")
    )
    np.tile((white // 2 + dark // 2)[None], (390, 1, 1)).tofile(directory / "raw")
    project_fixture.process_sources()
    ((capture_id, time),) = project_fixture.fetch_rows(
        "SELECT capture_id, strftime(captured_at, '%H:%M:%S') FROM captures"
    )
    assert time == "22:23:51"
    assert np.nanmedian(project_fixture.project.capture(capture_id)["reflectance"][:, 0]) == pytest.approx(
        0.5, abs=1e-3
    )


def write_rgb_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    rgb = REFLECTANCE[[abs(CUBE.wavelengths - wavelength).argmin() for wavelength in (620, 540, 460)]].transpose(
        1, 2, 0
    )
    Image.fromarray((np.clip(rgb, 0, 1) ** 0.6 * 250).astype("u1")).save(path)


def test_process_reads_plants_from_snapshot_info_and_pixel_size_from_zoom(project_fixture):
    for name in (
        "snapshot8/VIS_SV_90_z2500_h2_g0_e82_4855_0",
        "snapshot8/NIR_SV_90_z1_0",
        "snapshot9/VIS_TV_z1_h1_7_0",
    ):
        write_rgb_image(project_fixture.camera / f"2015-04-07/{name}.png")
    header = "experiment,id,plant barcode,car tag,timestamp,tiles\n"
    rows = "E,8,007,1,2015-04-07 15:24:45.107,a;b;\nE,9,{},1,2015-04-07 15:30:00,c;\nE,10,007,1,2015-04-08 01:00:00,\n"
    (project_fixture.camera / "SnapshotInfo.csv").write_text(header + rows.format("O08"))
    project_fixture.write_settings("[[instruments]]\nname = 'lemnatec-vis'\npixel_size_mm = { z1 = 2, 2500 = 0.5 }")
    assert "single band" in project_fixture.process_sources().notes[0]
    (project_fixture.camera / "SnapshotInfo.csv").write_text(header + rows.format("008"))
    assert get_computed_counts(project_fixture.process_sources()) == {"corrected": 1}
    assert project_fixture.fetch_rows(
        "SELECT plant_id, experiment, view, minute(captured_at) FROM captures ORDER BY 1"
    ) == [
        ("007", "E", "SV_90", 24),
        ("008", "E", "TV", 30),
    ]
    area = project_fixture.get_value("area_px", plant="007")
    assert area == pytest.approx(np.count_nonzero(SCENE.organs), rel=0.2)
    assert (project_fixture.get_value("area_mm2", plant="007"), project_fixture.get_value("area_mm2", plant="008")) == (
        area / 4,
        area * 4,
    )


def test_process_rejects_only_conflicting_rows_of_real_snapshot_info(project_fixture, samples_directory):
    shutil.copyfile(
        samples_directory / "sheets/lemnatec-sheets/SnapshotInfo.csv", project_fixture.camera / "SnapshotInfo.csv"
    )
    for number in (57382, 57383):
        write_rgb_image(project_fixture.camera / f"snapshot{number}/VIS_SV_0_z1_h1_g0_e82_117770_0.png")
    (failure,) = project_fixture.process_sources().failures
    assert "SnapshotInfo.csv, line 5: snapshot 57382 is described differently in line 4" in failure
    assert project_fixture.fetch_rows(CAPTURES_QUERY)[0][:3] == ("Ca031AA010564", "2014-10-22 17:49:35", "done")


def test_process_does_not_treat_reused_name_as_variant(project_fixture):
    write_cube(project_fixture.camera, "T", CUBE.counts, "acquisition time = 2026-04-01T10:00:00")
    write_cube(project_fixture.camera, "WHITEREF_T", CUBE.white)
    write_cube(project_fixture.camera, "T_refl", REFLECTANCE, "acquisition time = 2026-04-01T10:00:00")
    assert project_fixture.process_sources().counts["twins"] == 1
    for day in (9, 10):
        write_cube(
            project_fixture.camera, "T_refl", REFLECTANCE * day / 11, f"acquisition time = 2026-04-{day:02}T10:00:00"
        )
        assert project_fixture.process_sources().counts["new"] == 1
        for path in project_fixture.camera.glob("*T.*"):
            path.unlink()
        assert get_computed_counts(project_fixture.process_sources()) == {}
    assert project_fixture.fetch_rows("SELECT day(captured_at) FROM captures ORDER BY 1") == [(1,), (9,), (10,)]


def test_process_matches_variants_when_only_one_has_timezone(project_fixture):
    write_cube(
        project_fixture.camera, "P1_2026-05-04_10-30-00_raw", CUBE.counts, "acquisition time = 2026-05-04T08:30:00Z"
    )
    write_cube(project_fixture.camera, "P1_2026-05-04_10-30-00_refl", REFLECTANCE)
    assert project_fixture.process_sources().counts["twins"] == 1
