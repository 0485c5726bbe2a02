"""References and frames are checked before they are used, and results against physical limits."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from support.synthetic import (
    COLUMNS,
    EXPECTED,
    FRAME,
    HALOGEN,
    LEAF,
    PLANT,
    ROWS,
    SCENE,
    WAVELENGTHS,
    create_uniform_cube,
    read_traits,
    simulate_camera_counts,
    write_capture,
)

from phenomill.engine.imaging.calibrate import Reference, calibrate
from phenomill.engine.imaging.cube import Block
from phenomill.engine.imaging.dark_level import is_dark_subtracted
from phenomill.engine.imaging.label_mask import LabelMask
from phenomill.engine.imaging.reduce import reduce_cube
from phenomill.engine.imaging.saturation import has_plateau_at_peak, is_clipped_at
from phenomill.engine.readers.formats import discover, open_scan
from phenomill.engine.traits.fluorescence import FrameProtocol
from phenomill.schemas.errors import InputError

DARK = simulate_camera_counts(create_uniform_cube(0), seed=1)
VIGNETTE = 1 - 0.25 * ((ROWS / 45 - 1) ** 2 + (COLUMNS / 60 - 1) ** 2)
PULSE_ROLES = ["fo", "fm", "f_light", "fm_light"]


def calibrate_scene(white, lamp=HALOGEN, dark=DARK):
    counts = simulate_camera_counts(SCENE, lamp, seed=2)
    calibration = calibrate(counts.shape, Reference.of(white), Reference.of(dark))
    return calibration, calibration.apply(counts)


@pytest.mark.parametrize(
    ("target_mask", "expected_flags"),
    [
        (abs(ROWS - 45) < 15, ()),
        (ROWS < 3, ()),
        (abs(ROWS - 20 - COLUMNS / 3) < 15, ()),
        ((abs(ROWS - 20) < 12) & (abs(COLUMNS - 30) < 15), ("partial_white",)),
        (np.hypot(ROWS - 45, COLUMNS - 80) < 25, ("partial_white",)),
        (abs(abs(COLUMNS - 60) - 40) < 15, ("partial_white",)),
    ],
    ids=["a third of the lines", "three lines", "slanted", "small tile", "disk", "two tiles"],
)
@pytest.mark.parametrize("background_reflectance", [0.03, 0.6])
def test_calibrate_averages_only_the_white_target(target_mask, expected_flags, background_reflectance):
    calibration, reflectance = calibrate_scene(simulate_camera_counts(np.where(target_mask, 1, background_reflectance)))
    np.testing.assert_allclose(reflectance[:, PLANT].mean(axis=1), SCENE[:, PLANT].mean(axis=1), atol=0.002)
    assert calibration.flags == expected_flags


def test_calibrate_finds_the_target_above_a_large_dark_level():
    lamp = HALOGEN / 3
    counts, white, dark = (
        simulate_camera_counts(reflectance, lamp, 9000, seed=seed)
        for seed, reflectance in enumerate((SCENE, np.where(abs(ROWS - 45) < 15, 1, 0.05), create_uniform_cube(0)))
    )
    reflectance = calibrate(counts.shape, Reference.of(white), Reference.of(dark)).apply(counts)
    np.testing.assert_allclose(reflectance[:, PLANT].mean(axis=1), SCENE[:, PLANT].mean(axis=1), atol=0.004)


@pytest.mark.parametrize("illumination", [np.ones(FRAME), VIGNETTE], ids=["uniform", "flat field"])
def test_calibrate_skips_nan_in_references(illumination):
    lamp = HALOGEN * illumination
    white, dark = simulate_camera_counts(1, lamp).astype("f4"), DARK.astype("f4")
    white[np.random.default_rng(0).random(white.shape) < 0.01] = np.nan
    white[len(white) // 2] = dark[:, 2] = np.nan
    calibration, reflectance = calibrate_scene(white, lamp, dark)
    assert (calibration.flags, np.isnan(reflectance).mean() < 0.03) == ((), True)
    np.testing.assert_allclose(np.nanmean(reflectance - SCENE, axis=0), 0, atol=0.004)


def test_calibrate_accepts_a_white_of_one_repeated_line():
    calibration, reflectance = calibrate_scene(simulate_camera_counts(create_uniform_cube(1, 1)).repeat(6, axis=1))
    assert calibration.flags == ()
    np.testing.assert_allclose(reflectance.mean(axis=0), SCENE.mean(axis=0), atol=0.004)


def test_calibrate_excludes_a_fixed_pattern_from_the_dark_noise():
    dark_level = np.random.default_rng(9).normal(6000, 500, SCENE.shape)
    counts, white, dark = (
        simulate_camera_counts(reflectance, HALOGEN * VIGNETTE, dark_level, seed=seed)
        for seed, reflectance in enumerate((SCENE, 1, 0))
    )
    calibration = calibrate(counts.shape, Reference.of(white), Reference.of(dark))
    assert calibration.flags == ()
    np.testing.assert_allclose(calibration.apply(counts).mean(axis=0), SCENE.mean(axis=0), atol=0.004)


def test_calibrate_keeps_vignetting_and_dust_of_a_line_scanner():
    profile = np.exp(-((COLUMNS[0] / 60 - 1) ** 2)) * np.where(abs(COLUMNS[0] - 30) < 4, 0.5, 1)
    calibration, reflectance = calibrate_scene(
        simulate_camera_counts(create_uniform_cube(1), HALOGEN * profile), HALOGEN * profile
    )
    np.testing.assert_allclose(reflectance.mean(axis=0), SCENE.mean(axis=0), atol=0.01)
    assert (calibration.flags, calibration.flat_field) == ((), None)


@pytest.mark.parametrize("dark_line_count", [6, FRAME[0]])
def test_calibrate_applies_a_flat_field_per_pixel(dark_line_count):
    lamp = HALOGEN * VIGNETTE
    _, reflectance = calibrate_scene(
        simulate_camera_counts(1, lamp), lamp, simulate_camera_counts(create_uniform_cube(0, dark_line_count), seed=1)
    )
    np.testing.assert_allclose(reflectance.mean(axis=0), SCENE.mean(axis=0), atol=0.004)


@given(st.builds(Block, st.integers(1, 24), st.integers(1, 64), st.booleans()))
def test_reduce_cube_with_a_flat_field_matches_numpy_for_any_block(block):
    counts, white = (
        simulate_camera_counts(SCENE[:8], HALOGEN[:8] * VIGNETTE),
        simulate_camera_counts(1, HALOGEN[:8] * VIGNETTE, seed=1),
    )
    dark = simulate_camera_counts(0 * SCENE[:8], 0, seed=2)
    calibration = calibrate(counts.shape, Reference.of(white), Reference.of(dark))
    planes = reduce_cube(counts, calibration, np.flatnonzero(PLANT), None, np.eye(8), block).planes
    np.testing.assert_allclose(planes, ((counts - dark.astype(float)) / (white - dark))[:, PLANT], atol=1e-5)


@pytest.mark.parametrize("line_count", [1, 6])
@pytest.mark.parametrize("has_stuck_pixel", [False, True])
def test_calibrate_invalidates_a_white_clipped_at_any_level(line_count, has_stuck_pixel):
    white = simulate_camera_counts(create_uniform_cube(1, line_count), ceiling=2917)
    white[3, :, 7] = 16383 if has_stuck_pixel else white[3, :, 7]
    calibration, _ = calibrate_scene(white)
    np.testing.assert_array_equal(calibration.valid_bands, HALOGEN.ravel() + 100 < 2917)


def test_calibrate_invalidates_a_white_whose_sensors_have_different_ceilings():
    ceilings = np.where(WAVELENGTHS < 700, 2500, 60000)[:, None, None]
    calibration, _ = calibrate_scene(simulate_camera_counts(create_uniform_cube(1), ceiling=ceilings))
    np.testing.assert_array_equal(calibration.valid_bands, (ceilings > HALOGEN + 100).ravel())


def test_calibrate_rejects_a_fully_clipped_white():
    with pytest.raises(InputError, match="saturated"):
        calibrate_scene(simulate_camera_counts(create_uniform_cube(1), ceiling=417))


@given(st.integers(0, 1000), st.floats(0, 30), st.integers(1, 60), st.sampled_from([1, 8]), st.floats(0, 0.5))
def test_calibrate_accepts_a_valid_white(seed, noise, line_count, count_step, vignetting):
    rng = np.random.default_rng(seed)
    level = HALOGEN[::4] * (1 - vignetting * np.linspace(-1, 1, 64) ** 2) * np.ones((1, line_count, 1))
    white, dark = ((rng.normal(100 + signal, noise) // count_step * count_step) for signal in (level, 0 * level))
    calibration = calibrate(white.shape, Reference.of(white), Reference.of(dark))
    np.testing.assert_allclose(calibration.gain, 1 / (white.mean(axis=1) - dark.mean(axis=1)), rtol=0.03)


def test_is_clipped_at_requires_a_plateau_in_noisy_counts():
    clipped_counts, unclipped_counts = simulate_camera_counts(SCENE, ceiling=1403), simulate_camera_counts(SCENE)
    assert has_plateau_at_peak(clipped_counts, 1403)
    assert not has_plateau_at_peak(unclipped_counts, unclipped_counts.max())
    noise_free_counts = (1000 * SCENE).astype("u2")
    assert not is_clipped_at(noise_free_counts, noise_free_counts.max())


@pytest.mark.parametrize("dark_level", [30, 100, 1000])
@pytest.mark.parametrize(
    "lamp", [HALOGEN, 0.1 * HALOGEN + 50, np.full_like(HALOGEN, 30 * 100)], ids=["halogen", "dim", "flat"]
)
@pytest.mark.parametrize("is_padded", [False, True])
def test_is_dark_subtracted_is_false_for_raw_counts(dark_level, lamp, is_padded):
    counts, white, dark = (
        simulate_camera_counts(reflectance, lamp, dark_level, seed=seed)
        for seed, reflectance in enumerate((SCENE, create_uniform_cube(1), create_uniform_cube(0, 1)))
    )
    counts[:, :22] *= not is_padded
    calibration = calibrate(counts.shape, Reference.of(white), Reference.of(dark))
    assert not is_dark_subtracted(counts, calibration, WAVELENGTHS, 0.15)


def test_is_dark_subtracted_is_false_for_a_masked_background():
    calibration, _ = calibrate_scene(simulate_camera_counts(create_uniform_cube(1)))
    leaf_mask = np.sin(ROWS / 2) * np.sin(COLUMNS / 2) + np.sin((ROWS + COLUMNS) / 1.3) > 0
    counts = simulate_camera_counts(np.broadcast_to(LEAF[:, None, None], SCENE.shape)) * leaf_mask
    assert not is_dark_subtracted(counts, calibration, WAVELENGTHS, 0.15)


def test_is_dark_subtracted_is_false_for_a_real_raw_scan(samples_directory):
    scans = {
        candidate.modality: open_scan(candidate)
        for candidate in discover(samples_directory / "hyperspectral/plantcv-corn-kernel")
    }
    scan = scans["hyperspectral"]
    calibration = calibrate(scan.counts.shape, *(Reference.of(scans[role].counts) for role in ("white", "dark")))
    wavelengths = scan.description.get_usable_wavelengths()
    assert not is_dark_subtracted(scan.counts, calibration, wavelengths, 0.15)
    subtracted_counts = (scan.counts[...].astype(int) - scans["dark"].counts[...]).clip(0)
    assert is_dark_subtracted(subtracted_counts, calibration, wavelengths, 0.15)


def test_measure_returns_true_indices_despite_faulty_references(project_fixture):
    flat_lamp, vignetted_lamp = np.full_like(HALOGEN, 2600), HALOGEN * VIGNETTE
    captures = {
        "tile": (simulate_camera_counts(SCENE), simulate_camera_counts(np.where(abs(ROWS - 45) < 15, 1, 0.05))),
        "frame": (simulate_camera_counts(SCENE, vignetted_lamp), simulate_camera_counts(1, vignetted_lamp)),
        "subtracted": (
            simulate_camera_counts(SCENE, dark_level=0),
            simulate_camera_counts(create_uniform_cube(1), dark_level=0),
        ),
        # No pixel is below the dark level here; only the leaves' red reflectance is impossible.
        "subtracted_flat": (
            simulate_camera_counts(SCENE, flat_lamp, 0),
            simulate_camera_counts(create_uniform_cube(1), flat_lamp, 0),
        ),
    }
    for name, (counts, white) in captures.items():
        write_capture(project_fixture.camera, name, counts, white, DARK)
    assert project_fixture.process_sources().failures == []
    for name in captures:
        values, flags, _ = read_traits(project_fixture.project, name)
        assert values == pytest.approx(EXPECTED, abs=0.003), name
        assert ("dark_already_subtracted" in flags["ndvi_mean"]) == name.startswith("subtracted")
    ((capture_id,),) = project_fixture.fetch_rows("SELECT capture_id FROM captures WHERE plant_id = 'frame'")
    reflectance = project_fixture.project.capture(capture_id)["reflectance"]
    np.testing.assert_allclose(reflectance.mean("wavelength"), SCENE.mean(axis=0), atol=0.004)


def test_measure_returns_null_for_clipping_or_an_invalid_white(project_fixture):
    white = simulate_camera_counts(create_uniform_cube(1))
    write_capture(
        project_fixture.camera,
        "clipped_reference",
        simulate_camera_counts(SCENE),
        simulate_camera_counts(create_uniform_cube(1), ceiling=2411),
        DARK,
    )
    write_capture(project_fixture.camera, "clipped_scan", simulate_camera_counts(SCENE, 5 * HALOGEN, ceiling=5003))
    write_capture(
        project_fixture.camera, "stated", simulate_camera_counts(SCENE), white.clip(max=3394), DARK, "ceiling = 3300"
    )
    write_capture(
        project_fixture.camera,
        "gray",
        simulate_camera_counts(SCENE, seed=3),
        simulate_camera_counts(create_uniform_cube(0.2)),
        DARK,
    )
    assert project_fixture.process_sources().failures == []

    values, _, reasons = read_traits(project_fixture.project, "clipped_reference", ["ndvi_mean", "pri_mean", "area_px"])
    assert reasons["ndvi_mean"] == "the white reference is saturated or too dim at 670 nm"
    assert (np.isnan(values["ndvi_mean"]), values["area_px"]) == (True, PLANT.sum())
    assert values["pri_mean"] == pytest.approx(project_fixture.get_value("pri_mean", plant="gray"), abs=0.01)
    assert "saturated" in read_traits(project_fixture.project, "clipped_scan")[2]["ndvi_mean"]
    assert "saturated or too dim at 670" in read_traits(project_fixture.project, "stated")[2]["ndvi_mean"]
    values, _, reasons = read_traits(project_fixture.project, "gray")
    assert values["ndvi_mean"] == pytest.approx(EXPECTED["ndvi_mean"], abs=0.003)
    assert reasons["gdvi_mean"].startswith("R800 is above 1.5 over most of the plant")


def compute_parameters(roles, levels):
    """Return each parameter of one uniform plant, or its reason."""
    protocol = FrameProtocol(roles)
    planes = protocol.weights @ np.repeat(np.array(levels, np.float32)[:, None], 9, axis=1)
    return {
        quantity.name: quantity.reason or quantity.region_reasons.get(1) or float(quantity.values[0])
        for quantity in protocol.compute_quantities(
            planes, LabelMask.from_single_plant(np.ones((3, 3), np.uint8)).get_plant_parts()
        )
    }


@pytest.mark.parametrize(
    ("levels", "expected_rejections", "expected_reason"),
    [
        ([600, 3000, 900, 1500], set(), ""),
        ([600, 3000, 580, 3020], set(), ""),
        ([600, 3000, 100, 1500], {"phi_psii", "npq", "qp"}, "ΦPSII is above Fv/Fm"),
        ([900, 1500, 600, 3000], {"fv_fm", "phi_psii", "npq", "qp"}, "Fm"),
        ([600, 3000, 1500, 900], {"phi_psii", "npq", "qp"}, "ΦPSII is outside"),
        ([600, 3000, -20, 1500], {"phi_psii", "npq", "qp"}, "ΦPSII is outside"),
        ([3000, 600, 300, 500], {"fv_fm", "npq", "qp"}, "Fv/Fm is outside"),
        ([600, 3000, 3000, 5000], {"npq", "qp"}, "Fm′ is far above Fm"),
    ],
)
def test_frame_protocol_rejects_parameters_outside_physical_limits(levels, expected_rejections, expected_reason):
    parameters = compute_parameters(PULSE_ROLES, levels)
    reasons = {
        name: parameters[name] for name in ("fv_fm", "phi_psii", "npq", "qp") if isinstance(parameters[name], str)
    }
    assert reasons.keys() == expected_rejections
    assert all(expected_reason in reason for reason in reasons.values())


def test_frame_protocol_takes_rfd_from_the_last_steady_state_frame():
    parameters = compute_parameters(
        ["fo", "fm", "fp", "f_light", "fm_light", "f_light"], [200, 1000, 900, 600, 800, 300]
    )
    assert (parameters["rfd"], parameters["phi_psii"]) == (2, 0.25)


def write_stack(path, roles, frames, ceiling=65535):
    counts = np.random.default_rng(0).normal(np.array(frames, float), 8).clip(0, ceiling).astype("u2")
    tifffile.imwrite(path, counts, photometric="minisblack")
    path.with_suffix(".frames.csv").write_text("role\n" + "\n".join(roles))


def test_measure_checks_fluorescence_frames(project_fixture):
    signals, dark_frame = [level * PLANT for level in (600, 3000, 900, 1500)], np.full(FRAME, 250)
    write_stack(
        project_fixture.camera / "raw.tif",
        ["dark", *PULSE_ROLES],
        [dark_frame, *(signal + dark_frame for signal in signals)],
    )
    write_stack(project_fixture.camera / "subtracted.tif", ["dark", *PULSE_ROLES], [dark_frame, *signals])
    write_stack(project_fixture.camera / "clipped.tif", PULSE_ROLES, [signal + 30 for signal in signals], ceiling=2500)
    faulty_pot_mask = COLUMNS > 60
    write_stack(
        project_fixture.camera / "tray.tif",
        PULSE_ROLES,
        [*signals[:2], np.where(faulty_pot_mask, 100, 900) * PLANT, signals[3]],
    )
    project_fixture.write_settings(
        "[[overrides]]\nview = 'pots'\ntray.grid = [1, 2]", "[[sources]]\npath = 'camera/tray.tif'\nview = 'pots'"
    )
    assert project_fixture.process_sources().failures == []

    expected = {"fv_fm_mean": 0.8, "phi_psii_mean": 0.4, "npq_mean": 1}
    for name in ("raw", "subtracted", "tray/1"):
        values, flags, _ = read_traits(project_fixture.project, name, expected)
        assert values == pytest.approx(expected, abs=0.005), name
        assert ("dark_already_subtracted" in flags["npq_mean"]) == (name == "subtracted")
    assert "saturated" in read_traits(project_fixture.project, "clipped", expected)[2]["fv_fm_mean"]
    values, flags, reasons = read_traits(project_fixture.project, "tray/2", expected)
    assert reasons["phi_psii_mean"].startswith("ΦPSII is above Fv/Fm over most of the plant")
    assert (values["fv_fm_mean"], "inconsistent_yields" in flags["fv_fm_mean"]) == (pytest.approx(0.8, abs=0.005), True)
    ((capture_id,),) = project_fixture.fetch_rows("SELECT capture_id FROM captures WHERE plant_id = 'tray'")
    phi_psii = project_fixture.project.maps(capture_id)["phi_psii"].values
    assert np.nanmin(phi_psii) > 0.3 and np.isnan(phi_psii[:, 75:]).all()


def test_measure_matches_reference_values_of_real_cropreporter_captures(project_fixture, samples_directory):
    project_fixture.write_settings(source=f"[[sources]]\npath = '{samples_directory}/fluorescence/cropreporter-crops'")
    assert project_fixture.process_sources().failures == []
    for plant_id, expected in {
        "PSII_020321_WT_TOP_1": {"phi_psii_mean": 0.49, "npq_mean": 0.66},
        "dark_light": {"fv_fm_mean": 0.75, "phi_psii_mean": 0.50},
    }.items():
        values, flags, _ = read_traits(project_fixture.project, plant_id, expected)
        assert (values, set(flags.values())) == (pytest.approx(expected, abs=0.005), {""})


@pytest.mark.parametrize("trailer_size", [0, 4])
def test_measure_does_not_subtract_a_cropreporter_background(project_fixture, trailer_size):
    (project_fixture.camera / "HDR_P1.INF").write_text(
        f"ImageRows={FRAME[0]}\nImageCols={FRAME[1]}\nTimeStamp=46000.25\n"
    )
    # The fourth frame of each file shows the leaf as brightly as the flash does.
    for code, levels in (("PMD", (200, 600, 3000, 3100)), ("PML", (700, 900, 1500, 1600))):
        frames = np.random.default_rng(0).normal([40 + level * PLANT.T for level in levels], 8).reshape(4, -1) - 40
        np.pad(frames.clip(0), ((0, 0), (0, trailer_size))).astype("<u2").tofile(
            project_fixture.camera / f"{code}_P1.DAT"
        )
    project_fixture.process_sources()
    expected = {"fv_fm_mean": 0.8, "phi_psii_mean": 0.4, "npq_mean": 1, "area_px": PLANT.sum()}
    assert read_traits(project_fixture.project, "P1", expected)[0] == pytest.approx(expected, abs=0.005)


def test_measure_matches_published_values_of_real_walz_trays(project_fixture, samples_directory):
    directory = samples_directory / "fluorescence/walz-trays"
    project_fixture.write_settings(
        "tray = { grid = [3, 3], box = [80, 0, 560, 480] }", f"[[sources]]\npath = '{directory}'"
    )
    assert project_fixture.process_sources().failures == []
    published_results = pd.read_csv(directory / "published_results.csv").query("frame in ('Fm', 'Fmp')")
    published_results["plant_id"] = [
        f"{row.treatment}-{row.jobdate.replace('-', '')}-{row.sampleid}/{row.roi + 1}"
        for row in published_results.itertuples()
    ]
    measured_traits = project_fixture.project.traits(wide=True, organ="plant").set_index("plant_id")
    first_pulse, last_pulse = (
        published_results[published_results["imageid"] == page].set_index("plant_id") for page in (2, 34)
    )
    assert first_pulse["yii_avg"].count() == 32
    np.testing.assert_allclose(measured_traits.loc[first_pulse.index, "fv_fm_mean"], first_pulse["yii_avg"], atol=0.02)
    # The authors set negative pixels to zero, which raises a ΦPSII near zero by 0.03.
    np.testing.assert_allclose(
        measured_traits.loc[last_pulse.index, "phi_psii_mean"], last_pulse["yii_avg"], atol=0.035
    )
    # The authors' masks hold some soil pixels, whose Fm′ is near zero and raises their NPQ.
    np.testing.assert_allclose(measured_traits.loc[last_pulse.index, "npq_mean"], last_pulse["npq_avg"], rtol=0.16)
    for plant_id, row in last_pulse.dropna(subset="npq_avg").iterrows():
        top, left = 160 * (row["roi"] // 3), 80 + 160 * (row["roi"] % 3)
        pot_frames = tifffile.imread(directory / f"{plant_id.partition('/')[0]}.tif")[
            :, top : top + 160, left : left + 160
        ]
        leaf_mask = pot_frames[1] >= np.sort(pot_frames[1].ravel())[-round(row["plantarea"] / 0.35**2)]
        expected = np.median(pot_frames[1][leaf_mask] / pot_frames[33][leaf_mask]) - 1
        assert measured_traits.loc[plant_id, "npq_median"] == pytest.approx(expected, abs=0.08), plant_id
