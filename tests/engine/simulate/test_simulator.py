import numpy as np
import pandas as pd
import pytest
from support.scans import compute_cube_reflectance, simulate_scan

from phenomill.engine.simulate import optics, physiology, trials


def test_compute_reflectance_matches_real_sorghum_leaves(samples_directory):
    directory = samples_directory / "tables/bnl-drought"
    leaf_table = pd.read_csv(directory / "leaf_spectra.csv").merge(pd.read_csv(directory / "metadata.csv"))
    sorghum_rows = leaf_table[(leaf_table.Species == "SOBI2") & (leaf_table.Treatment == "watered")]
    wavelengths = np.array([450, 550, 670, 705, 800])
    measured_spectra = sorghum_rows[wavelengths.astype(str)]
    (simulated_spectrum,) = optics.compute_reflectance(
        physiology.HEALTHY_LEAF, np.ones(1), np.zeros(1), wavelengths.astype(float)
    )
    assert (abs(simulated_spectrum - measured_spectra.mean()) < 2 * measured_spectra.std()).all()


def test_simulate_hyperspectral_scan_adds_shot_noise():
    _, cube = simulate_scan(reference_lines=200)
    signal, variance = cube.white.mean(axis=1) - 100, cube.white.var(axis=1)
    assert np.polyfit(signal.ravel(), variance.ravel(), 1)[0] == pytest.approx(1 / 8, rel=0.05)


def test_simulate_hyperspectral_scan_applies_drift_to_the_scan_only():
    nominal_mean, dimmed_mean = (compute_cube_reflectance(simulate_scan(drift=drift)[1]).mean() for drift in (1, 0.7))
    assert dimmed_mean / nominal_mean == pytest.approx(0.7, abs=0.02)


def test_draw_side_view_increases_dead_area_with_stress():
    healthy_scene, stressed_scene = (simulate_scan(stress=stress)[0] for stress in (0, 1))
    assert healthy_scene.dead_mask.sum() < 0.02 * np.count_nonzero(healthy_scene.organs)
    assert stressed_scene.dead_mask.sum() > 0.2 * np.count_nonzero(stressed_scene.organs)


def test_plan_drought_trial_varies_stress_by_genotype_and_plant():
    capture_specs = [
        spec for spec in trials.plan_drought_trial(2025, 0) if spec.day == 6 and spec.row.treatment == "drought"
    ]
    stress = pd.Series([spec.plant.stress for spec in capture_specs]).groupby(
        [spec.row.genotype for spec in capture_specs]
    )
    assert stress.mean()["sensitive"] > stress.mean()["tolerant"] + 0.3
    assert (stress.std() > 0.02).all()
