"""Fluorescence file formats, from frame roles to parameters."""

import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image
from support.scans import compute_dice, simulate_scan

from phenomill.engine.readers.formats import discover, open_scan
from phenomill.engine.readers.scan import NotACaptureError
from phenomill.engine.simulate import cameras
from phenomill.engine.traits.fluorescence import FrameProtocol
from phenomill.schemas.errors import InputError


def compute_parameters(roles, levels, par=None, times=()):
    protocol = FrameProtocol(roles, par, times)
    planes = protocol.weights @ np.array(levels, np.float32).reshape(len(roles), -1)
    return {quantity.name: quantity.values for quantity in protocol.compute_quantities(planes)}


def open_only_scan(path):
    (candidate,) = discover(path)
    return open_scan(candidate)


@pytest.fixture
def stack():
    scene, _ = simulate_scan()
    return scene, cameras.simulate_fluorescence_stack(scene, np.random.default_rng(0))


def test_frame_protocol_computes_known_parameter_values():
    actual = compute_parameters(
        ["dark", "fo", "fm", "fp", "f_light", "fm_light"], [10, 210, 1010, 910, 310, 510], par=200
    )
    fo_light = 200 / (0.8 + 200 / 500)
    expected = {"fv_fm": 0.8, "phi_psii": 0.4, "npq": 1, "fv_fm_light": 1 - fo_light / 500, "rfd": 2, "etr": 33.6}
    expected |= {"qp": (qp := 200 / (500 - fo_light)), "ql": qp * fo_light / 300, "qn": 500 / (1000 - fo_light)}
    assert {name: actual[name].item() for name in expected} == pytest.approx(expected)


def test_frame_protocol_subtracts_each_background_and_uses_measured_fo():
    roles = ["dark", "fo", "fm", "flash_dark", "dark", "f_light", "fm_light", "flash_dark", "fo_light"]
    actual = compute_parameters(roles, [10, 210, 1050, 50, 30, 330, 570, 70, 130])
    assert [actual[name].item() for name in ("fv_fm", "phi_psii", "fv_fm_light")] == pytest.approx([0.8, 0.4, 0.8])


def test_frame_protocol_groups_flash_frames_and_handles_kautsky_curve():
    flash = ["f_light", "fm_light", "fm_light"]
    actual = compute_parameters(
        ["fo", "fm", *flash, *flash],
        [200, 1000, 300, 790, 810, 300, 490, 510],
        times=[0, 1, 20, 20.5, 21, 40, 40.5, 41],
    )
    assert [actual[name].item() for name in ("npq_l1", "npq_l2", "phi_psii")] == pytest.approx([0.25, 1, 0.4])
    assert "npq_l3" not in actual
    assert (
        compute_parameters(["fo", "fm", *flash], [200, 1000, 300, 800, 500], times=[0, 1, 9, 10, 30])["npq_l2"].item()
        == 1
    )
    assert compute_parameters(["fo", "fm", "fp", "f_light", "f_light"], [200, 1000, 900, 450, 300])["rfd"].item() == 2


def test_frame_protocol_reproduces_fluorcam7_exports(samples_directory):
    comparison_count = 0
    for path in (samples_directory / "fluorescence/fluorcam7-numeric-txt").glob("*.TXT"):
        rows = (line.split("\t") for line in path.read_text().splitlines() if "\t" in line)
        export = {name: np.array(cells, float) for name, *cells in rows if name}
        roles, levels = ["fo", "fm"], [export["Fo"], export["Fm"]]
        pulses = [name[3:] for name in export if name.startswith(("Fm_L", "Fm_D"))]
        for pulse in pulses:
            roles += ["f_light", "fm_light"] if pulse[0] == "L" else ["f_dark", "fm_dark"]
            levels += [export[f"Ft_{pulse}"], export[f"Fm_{pulse}"]]
        actual = compute_parameters(roles, levels)
        trait_names = {"QY_max": "fv_fm", "NPQ_L9": "npq"} | {
            f"{export_name}_{pulse}": f"{trait_name}_{pulse.lower()}"
            for export_name, trait_name in (("QY", "phi_psii"), ("NPQ", "npq"), ("Qp", "qp"))
            for pulse in pulses
        }
        for export_name in trait_names.keys() & export.keys():
            np.testing.assert_allclose(
                actual[trait_names[export_name]], export[export_name], atol=0.0055, err_msg=export_name
            )
            comparison_count += 1
    assert comparison_count >= 4 * 23


def test_process_measures_real_psii_frames_with_default_settings(samples_directory, project_fixture, phenomill):
    directory = samples_directory / "fluorescence/lemnatec-psii-frames"
    assert phenomill("ingest", directory, "--project", project_fixture.directory).status == 0
    project_fixture.process_sources()
    # The dark frame's gradient is absent from the other frames, whose background is darker than it.
    assert project_fixture.get_value("fv_fm_median") == pytest.approx(0.710, abs=0.005)
    assert "dark_already_subtracted" in project_fixture.fetch_rows("SELECT flags FROM captures")[0][0]
    stem = project_fixture.project.traits(trait="fv_fm_mean", organ="stem").iloc[0]
    assert (stem.plant_id, stem.reason) == ("FLUO_TV", "no stem was found")
    fv_fm = project_fixture.project.maps(stem.capture_id)["fv_fm"].values
    assert (
        compute_dice(np.isfinite(fv_fm), np.asarray(Image.open(directory / "FLUO_TV_MASK.png").convert("L")) > 0)
        >= 0.94
    )
    assert (
        phenomill(
            "export", "maps", project_fixture.camera, "--trait", "fv_fm", "--project", project_fixture.directory
        ).status
        == 0
    )
    np.testing.assert_array_equal(
        np.asarray(Image.open(project_fixture.camera / f"{stem.capture_id}_fv_fm.tif")), fv_fm
    )
    assert np.nanmean(fv_fm) == pytest.approx(project_fixture.get_value("fv_fm_mean"), abs=1e-5)


def write_cropreporter_capture(samples_directory, directory, name, **frame_counts):
    """Write a real header, resized to 5 × 4 pixels, and DAT files whose values increase column by column."""
    text = (samples_directory / "fluorescence/cropreporter-headers" / name).read_text()
    for key, size in (("ImageCols", 5), ("ImageRows", 4)):
        text = text.replace(next(line for line in text.splitlines() if line.startswith(key)), f"{key}={size}")
    (directory / name).write_text(text)
    for code, frame_count in frame_counts.items():
        np.arange(20 * frame_count, dtype="<u2").tofile(directory / name.replace("HDR", code).replace(".INF", ".DAT"))
    return directory / name


@pytest.mark.parametrize(
    ("name", "frames", "roles"),
    [
        ("PSII_HDR_020321_WT_TOP_1.INF", {"PSD": 21, "PSL": 21}, {1: "fo", 6: "fm", 22: "f_light", 27: "fm_light"}),
        ("PSII_HDR_020321_WT_TOP_1.INF", {"NPQ": 6}, {1: "fo", 2: "fm", 4: "f_light", 5: "fm_light"}),
        ("HDR_dark_light.INF", {"PSD": 7}, {1: "fo", 4: "fm"}),
        ("HDR_dark_light.INF", {"PSD": 7, "PMD": 4, "PML": 4}, {1: "fo", 2: "fm", 5: "f_light", 6: "fm_light"}),
        ("HDR_DYSeed_20251222191634684.INF", {"PSD": 3}, {1: "fo", 2: "fm"}),
        (
            "HDR_E0001P0007N0001_GCU24100090_20260226.INF",
            {"PMT": 9},
            {1: "fo", 2: "fm", 5: "f_light", 6: "fm_light", 8: "fo_light"},
        ),
    ],
)
def test_open_scan_reads_cropreporter_roles_from_real_headers(samples_directory, tmp_path, name, frames, roles):
    opened_scan = open_only_scan(write_cropreporter_capture(samples_directory, tmp_path, name, **frames))
    assert {
        i: role for i, role in enumerate(opened_scan.description.roles) if role not in ("", "dark", "flash_dark")
    } == roles
    assert np.array_equal(opened_scan.counts[1:2, :][0], 20 + np.arange(20).reshape(4, 5, order="F"))


def test_open_scan_reads_cropreporter_time_and_reports_missing_frames(samples_directory, tmp_path):
    name = "PSII_HDR_020321_WT_TOP_1.INF"
    with pytest.raises(InputError, match="DAT file"):
        open_only_scan(write_cropreporter_capture(samples_directory, tmp_path, name))
    with pytest.raises(InputError, match=r"PSII_PSD.*truncated"):
        open_only_scan(write_cropreporter_capture(samples_directory, tmp_path, name, PSD=4))
    attributes = open_only_scan(write_cropreporter_capture(samples_directory, tmp_path, name, PSD=21)).attributes
    assert (attributes.subject, attributes.clock) == ("PSII_020321_WT_TOP_1", "2021-02-03T08:26:33")
    with pytest.raises(NotACaptureError):
        open_only_scan(write_cropreporter_capture(samples_directory, tmp_path, "HDR_DYSeed_20251222191634684.INF"))


def test_open_scan_orders_fluorcam_frames_numerically(tmp_path, stack):
    _, counts = stack
    cameras.write_stack(tmp_path / "unused.tif", counts)
    (directory := tmp_path / "P1_2026-05-04_09-30-00").mkdir()
    for number, frame in enumerate(counts):
        (directory / f"frame{number}.dumm").write_bytes(np.array([96, 128, 12, 2], "<i4").tobytes() + frame.tobytes())
    opened_scan = open_only_scan(directory)
    assert np.array_equal(opened_scan.counts[:, :], counts)
    assert (opened_scan.attributes.subject, opened_scan.description.roles[:3]) == ("P1", ("dark", "fo", "fm"))
    (directory / "frame7.dumm").write_bytes(b"\0" * 99)
    with pytest.raises(InputError, match=r"frame7\.dumm is truncated"):
        open_only_scan(directory).counts[:, :]


def test_process_agrees_across_role_sources_and_flags_only_inferred_roles(project_fixture, phenomill, stack):
    _, counts = stack
    cameras.write_stack(project_fixture.camera / "table/table.tif", counts)
    shutil.copy(project_fixture.camera / "table/frames.csv", project_fixture.directory / "quenching.csv")
    for name in ("named", "curve"):
        tifffile.imwrite(project_fixture.camera / f"{name}.tif", counts)
    project_fixture.write_settings("protocols.quenching = 'quenching.csv'")
    ingest_arguments = (
        "ingest",
        project_fixture.camera / "named.tif",
        "--project",
        project_fixture.directory,
        "--protocol",
    )
    assert "the protocols are walz, quenching" in phenomill(*ingest_arguments, "other").err
    assert phenomill(*ingest_arguments, "quenching").status == 0
    project_fixture.process_sources()
    traits = project_fixture.project.traits(trait="fv_fm_mean", organ="plant").set_index("plant_id")
    assert traits["value"].nunique() == 1
    assert traits.index[traits["flags"].str.contains("roles_from_curve")].tolist() == ["curve"]
    assert np.isnan(project_fixture.get_value("npq_mean", plant="curve"))
    npq_values = [project_fixture.get_value(f"npq_l{pulse}_mean", plant="named") for pulse in range(1, 6)]
    assert npq_values == sorted(npq_values)
    assert npq_values[-1] == project_fixture.get_value("npq_mean", plant="table")


def test_ingest_assigns_organs_from_option_or_stem_mask(project_fixture, phenomill, stack):
    scene, counts = stack
    for name in ("cut", "marked"):
        cameras.write_stack(project_fixture.camera / f"{name}.tif", counts)
    upper_mask = np.broadcast_to(np.arange(128)[:, None] < 50, (128, 96))
    Image.fromarray(upper_mask).save(project_fixture.directory / "marked_stem.png")
    phenomill("ingest", project_fixture.camera / "cut.tif", "--organ", "stem", "--project", project_fixture.directory)
    phenomill(
        "ingest",
        project_fixture.camera / "marked.tif",
        "--masks",
        project_fixture.directory,
        "--project",
        project_fixture.directory,
    )
    project_fixture.process_sources()
    assert project_fixture.fetch_rows("SELECT DISTINCT organ FROM traits WHERE plant_id = 'cut'") == [("stem",)]
    assert project_fixture.fetch_rows("SELECT DISTINCT organ FROM kinetics WHERE plant_id = 'cut'") == [("stem",)]
    assert project_fixture.get_value("area_px", plant="cut", organ="stem") == project_fixture.get_value(
        "area_px", plant="marked"
    )
    stem_area = project_fixture.get_value("area_px", plant="marked", organ="stem")
    assert stem_area == pytest.approx(np.count_nonzero(scene.organs[:50]), rel=0.03)
