import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from skimage import measure
from support.scans import simulate_scan

from phenomill.engine.imaging.bands import compute_band_weights
from phenomill.engine.imaging.label_mask import LabelMask
from phenomill.engine.simulate import optics, physiology
from phenomill.engine.traits.fluorescence import FrameProtocol
from phenomill.engine.traits.indices import IndexSet
from phenomill.engine.traits.interface import Quantity
from phenomill.engine.traits.pixels import compute_statistics, summarize_quantities
from phenomill.engine.traits.shape import measure_outline
from phenomill.schemas.formulas import evaluate_formula, validate_formula
from phenomill.schemas.indices import INDICES
from phenomill.schemas.measuring import TraitSettings

WAVELENGTHS = np.arange(400.0, 1701)


def simulate_leaf_spectrum(wavelengths):
    return optics.compute_reflectance(physiology.HEALTHY_LEAF, np.ones(1), np.full(1, 0.2), wavelengths)


@given(arrays(np.float32, st.integers(1, 60), elements=st.floats(-9, 9, width=32) | st.sampled_from([np.nan, np.inf])))
def test_compute_statistics_matches_numpy_on_finite_values(values):
    finite_values = values[np.isfinite(values)].astype(float)
    expected = (
        (len(finite_values), finite_values.mean(), np.median(finite_values), finite_values.std())
        if len(finite_values)
        else (0, None, None, None)
    )
    assert compute_statistics(values)[:4] == pytest.approx(expected, abs=1e-6)


def test_of_spectra_matches_published_formulas():
    (spectrum,) = simulate_leaf_spectrum(WAVELENGTHS)
    reflectance = dict(zip(WAVELENGTHS, spectrum, strict=True))
    actual = IndexSet(WAVELENGTHS).of_spectra(spectrum[None])
    assert set(actual) == set(INDICES)
    assert actual["ndvi"] == pytest.approx(
        (reflectance[800] - reflectance[670]) / (reflectance[800] + reflectance[670])
    )
    assert actual["pri"] == pytest.approx((reflectance[531] - reflectance[570]) / (reflectance[531] + reflectance[570]))
    assert actual["ari"] == pytest.approx(1 / reflectance[550] - 1 / reflectance[700])
    assert 700 < actual["rep"] < 730


def test_of_spectra_omits_exactly_the_brightness_dependent_indices_if_uncalibrated():
    bright_indices, dim_indices = (
        IndexSet(WAVELENGTHS).of_spectra(simulate_leaf_spectrum(WAVELENGTHS) * gain) for gain in (1, 0.5)
    )
    dependent_names = {name for name in INDICES if not np.allclose(bright_indices[name], dim_indices[name])}
    assert dependent_names == set(INDICES) - set(
        IndexSet(WAVELENGTHS, is_calibrated=False).of_spectra(simulate_leaf_spectrum(WAVELENGTHS))
    )


def test_compute_band_weights_returns_nan_for_uncovered_wavelengths():
    weights = compute_band_weights(np.array([546.0, 551, 600, 900, 905]), np.array([531, 540, 550, 670, 902, 930]))
    assert np.isnan(weights[:, 0]).tolist() == [True, False, False, True, False, True]
    assert weights[2] == pytest.approx([0.2, 0.8, 0, 0, 0])


def test_of_spectra_is_independent_of_band_order():
    wavelengths = np.linspace(400, 1000, 108)
    ascending_indices, descending_indices = (
        IndexSet(bands).of_spectra(simulate_leaf_spectrum(bands)) for bands in (wavelengths, wavelengths[::-1])
    )
    np.testing.assert_allclose(list(ascending_indices.values()), list(descending_indices.values()), atol=1e-4)


def test_summarize_quantities_skips_undefined_pixels_and_flags_many():
    label_mask = LabelMask.from_single_plant(np.ones((10, 10), np.uint8))
    green = np.full(100, 0.1, np.float32)
    for zero_count, flags in ((1, ""), (20, "invalid_pixels")):
        green[:zero_count] = 0
        ari = evaluate_formula(INDICES["ari"].formula, {"R550": green, "R700": np.full(100, 0.2, np.float32)})
        mean = next(summarize_quantities([Quantity("ari", ari)], label_mask))
        assert (mean.value, mean.flags) == (pytest.approx(5), flags)


def test_evaluate_formula_rejects_unknown_functions():
    with pytest.raises(ValueError, match="only wavelengths"):
        evaluate_formula("print(R800)", {})


def test_measure_outline_matches_scikit_image():
    mask = simulate_scan(shape=(300, 220))[0].organs > 0
    (region,) = measure.regionprops(mask.astype(int))
    actual = measure_outline(mask)
    assert (actual["height_px"], actual["width_px"]) == region.image.shape
    assert actual["perimeter_px"] == pytest.approx(measure.perimeter_crofton(mask, directions=2))
    assert actual["solidity"] == pytest.approx(region.solidity, rel=0.02)
    assert measure_outline(np.ones((4, 7), bool))["hull_area_px"] == 28


def test_compute_quantities_recovers_simulated_quenching():
    times, roles = optics.build_quenching_protocol()
    frames = 100 + 1000 * optics.compute_fluorescence(physiology.HEALTHY_LEAF, np.zeros(1), times, roles).T
    protocol = FrameProtocol(roles, par=100)
    actual = {quantity.name: quantity.values[0] for quantity in protocol.compute_quantities(protocol.weights @ frames)}
    assert actual["fv_fm"] == pytest.approx(physiology.HEALTHY_LEAF.fv_fm, abs=1e-4)
    assert actual["npq"] == pytest.approx(physiology.HEALTHY_LEAF.npq, abs=0.02)
    assert actual["qp"] == pytest.approx(physiology.HEALTHY_LEAF.qp, abs=0.02)


def test_summarize_quantities_flags_outliers_but_not_bimodal_values():
    rng, label_mask = np.random.default_rng(0), LabelMask.from_single_plant(np.ones((50, 100), np.uint8))
    ratio, bimodal_values = (
        0.5 / rng.normal(0.03, 0.01, 5000),
        rng.normal(np.where(np.arange(5000) < 4700, 0.8, 0.2), 0.02),
    )
    values = summarize_quantities([Quantity("sr", ratio), Quantity("ndvi", bimodal_values)], label_mask)
    assert {value.trait for value in values if value.flags == "extreme_pixels"} == {"sr_mean", "sr_std"}


def test_compute_quantities_nulls_an_index_whose_wavelengths_share_a_band():
    (vog1,) = IndexSet(np.array([450.0, 560, 650, 730, 840]), ["vog1"]).compute_quantities(np.ones((1, 1)))
    assert (vog1.values, vog1.reason) == (None, "two of its wavelengths fall on the same band")


@pytest.mark.parametrize(
    ("levels", "expected"),
    [((100, 500, 200, 400), 0.4), ((100, 500, 700, 400), "ΦPSII is outside"), ((100, 500), "has no f_light frame")],
)
def test_compute_quantities_applies_physical_checks_to_user_formulas(levels, expected):
    protocol = FrameProtocol(("fo", "fm", "f_light", "fm_light")[: len(levels)])
    planes = protocol.weights @ np.repeat(np.array(levels, np.float32)[:, None], 9, axis=1)
    formulas = TraitSettings(formulas={"y_no": "F / Fm"}).list_fluorescence_formulas()
    quantities = protocol.compute_quantities(
        planes, LabelMask.from_single_plant(np.ones((3, 3), np.uint8)).get_plant_parts(), formulas
    )
    (y_no,) = (quantity for quantity in quantities if quantity.name == "y_no")
    if isinstance(expected, str):
        assert expected in (y_no.reason or y_no.region_reasons[1])
    else:
        assert (y_no.values[0], y_no.region_reasons) == (pytest.approx(expected), {})


@pytest.mark.parametrize("formula", ["Fm / R800", "PAR * 2", "Fv / Fm"])
def test_validate_formula_rejects_mixed_or_unknown_variables(formula):
    with pytest.raises(ValueError, match="must name either reflectances"):
        validate_formula(formula)
