"""The drought method on NumPy arrays."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from support.scans import VNIR

from phenomill.engine.models.drought.block_operations import build_rows
from phenomill.engine.models.drought.fitting import allocate_sample_quota, fit_drought
from phenomill.engine.models.drought.rows import MemoryRows
from phenomill.engine.models.drought.simplex import compute_simplex_coefficients
from phenomill.engine.models.estimators import DroughtScorer, SiVM, StackedAutoencoder
from phenomill.engine.models.spectra import Superpixels, resample_spectra
from phenomill.engine.simulate import optics, physiology
from phenomill.schemas.errors import ModelError
from phenomill.schemas.training import DroughtSettings

FAST_SETTINGS = DroughtSettings(steps=300, fine_tune_steps=300)


def simulate_leaf_spectra(dead_fraction, rng):
    spectra = optics.compute_reflectance(
        physiology.HEALTHY_LEAF, rng.lognormal(0, 0.07, len(dead_fraction)), dead_fraction, VNIR
    )
    return (spectra * rng.uniform(0.6, 1.2, (len(dead_fraction), 1)) + rng.normal(0, 0.001, spectra.shape)).astype(
        np.float32
    )


def fit_simulated_season(stressed_count, settings=FAST_SETTINGS, corrupt_spectra=lambda spectra, rng: None):
    """Fit 30 plants of 80 superpixels. In the first `stressed_count` plants, half are senescent or dead."""
    rng = np.random.default_rng(0)
    rows = []
    for plant in range(30):
        spectra = simulate_leaf_spectra(np.clip(rng.uniform(-1.5, 1.5, 80), 0, 1) * (plant < stressed_count), rng)
        corrupt_spectra(spectra, rng)
        rows.append(build_rows(Superpixels.from_spectra(spectra, VNIR), plant, VNIR, [plant], settings))
    return fit_drought(MemoryRows(np.concatenate(rows)), np.full(30, 80), np.arange(30), VNIR, settings)


@given(st.integers(0, 10_000), st.integers(2, 10), st.integers(1, 14))
def test_compute_simplex_coefficients_matches_nnls(seed, vertex_count, dimension_count):
    rng = np.random.default_rng(seed)
    vertices = rng.normal(size=(vertex_count, dimension_count))
    points = np.vstack(
        [rng.normal(0, 2, (15, dimension_count)), rng.dirichlet(np.ones(vertex_count), 5) @ vertices, vertices]
    )
    actual = compute_simplex_coefficients(points, vertices)
    system = np.vstack([vertices.T, np.full(vertex_count, 1e5)])
    expected = np.array([nnls(system, np.append(point, 1e5))[0] for point in points])
    assert actual.min() >= 0
    np.testing.assert_allclose(actual.sum(axis=1), 1)
    np.testing.assert_allclose(actual @ vertices, expected @ vertices, atol=1e-5)


@pytest.mark.parametrize("volume", ["exact", "thurau"])
def test_sivm_fit_recovers_true_vertices(volume):
    rng = np.random.default_rng(0)
    vertices, mixtures = np.eye(5, 12) * 3, rng.dirichlet(np.ones(5), 500)
    model = SiVM(5, volume).fit(np.vstack([mixtures @ vertices, vertices]))
    assert sorted(model.indices_) == list(range(500, 505))
    np.testing.assert_allclose(model.transform(mixtures @ vertices), mixtures[:, model.indices_ - 500], atol=1e-5)


def test_sivm_fit_exact_rule_maximizes_volume_at_each_step():
    points = np.random.default_rng(1).normal(size=(60, 6)) * [5, 3, 1, 1, 0.5, 0.1]
    selected_indices = SiVM(5).fit(points).indices_.tolist()
    for step in range(1, 5):
        edges = [points[[*selected_indices[1:step], row]] - points[selected_indices[0]] for row in range(60)]
        assert selected_indices[step] == np.argmax(
            [np.linalg.det(edge_matrix @ edge_matrix.T) for edge_matrix in edges]
        )


def test_sivm_fit_thurau_rule_matches_published_score():
    points = np.random.default_rng(2).normal(size=(60, 6))
    selected_indices = SiVM(4, "thurau").fit(points).indices_.tolist()
    distances = ((points[:, None] - points[selected_indices[:3]]) ** 2).sum(axis=2)
    max_edge = distances[selected_indices[:3]].max()
    scores = [
        max_edge * row_distances.sum()
        + sum(left * right for left, right in itertools.combinations(row_distances, 2))
        - (row_distances**2).sum()
        for row_distances in distances
    ]
    assert selected_indices[3] == next(row for row in np.argsort(scores)[::-1] if row not in selected_indices[:3])


def test_sivm_fit_stops_at_data_rank():
    assert len(SiVM(5).fit(np.outer(np.arange(9), [1, 2, 3])).indices_) == 2


@pytest.mark.parametrize("layers", [(80, 30), (80,)])
def test_autoencoder_fit_reconstructs_held_out_spectra(layers):
    rng = np.random.default_rng(0)
    train_spectra, test_spectra = (simulate_leaf_spectra(rng.random(800), rng) for _ in range(2))
    model = StackedAutoencoder(layers, steps=400).fit(train_spectra)
    assert model.transform(test_spectra).shape == (800, layers[-1])
    assert model.compute_reconstruction_error(test_spectra).mean() < 0.03
    assert model.compute_reconstruction_error(test_spectra[:, ::-1]).mean() > 1


def test_autoencoder_fit_with_paper_preset_has_high_reconstruction_error():
    rng = np.random.default_rng(0)
    spectra = simulate_leaf_spectra(rng.random(500), rng)
    assert StackedAutoencoder(steps=200, preset="paper").fit(spectra).compute_reconstruction_error(spectra).mean() > 0.4


def test_fit_transform_is_deterministic_per_seed_in_cloned_pipeline():
    rng = np.random.default_rng(0)
    spectra, pipeline = (
        simulate_leaf_spectra(rng.random(200), rng),
        make_pipeline(StackedAutoencoder(steps=30), SiVM(3)),
    )
    first_result, second_result = pipeline.fit_transform(spectra), clone(pipeline).fit_transform(spectra)
    assert np.array_equal(first_result, second_result)
    assert not np.array_equal(
        first_result, clone(pipeline).set_params(stackedautoencoder__seed=1).fit_transform(spectra)
    )


def test_predict_increases_with_senescence_and_ignores_brightness():
    rng = np.random.default_rng(0)
    scorer = DroughtScorer(VNIR, FAST_SETTINGS).fit(simulate_leaf_spectra(rng.random(600), rng))
    graded_spectra = simulate_leaf_spectra(np.repeat([0, 0.4, 0.7, 1], 20), rng)
    scores = scorer.predict(graded_spectra)
    assert (np.diff(scores.reshape(4, 20).mean(axis=1)) > 0).all()
    assert scores[:20].mean() < 0.1 < 0.85 < scores[-20:].mean()
    np.testing.assert_allclose(scorer.predict(graded_spectra * 0.3), scores, atol=1e-4)
    np.testing.assert_allclose(
        scorer.predict(np.vstack([graded_spectra[:40] * 4, graded_spectra[40]]))[-1], scores[40], atol=1e-5
    )
    assert np.isnan(scorer.predict(np.vstack([graded_spectra, np.full(len(VNIR), np.nan)]))[-1])


def test_fit_drought_retains_archetype_of_stressed_minority():
    fit = fit_simulated_season(stressed_count=3)
    assert fit.model.spectra[-1, VNIR.searchsorted(670)] > 0.6  # Brown: bright in the red.
    assert fit.scores[:3].min() > fit.scores[3:].max() + 0.1


def test_summarize_plant_scores_dead_tips_above_pale_plant():
    model, rng = fit_simulated_season(stressed_count=10).model, np.random.default_rng(1)
    dead_tip_spectra = simulate_leaf_spectra(1.0 * (np.arange(100) < 3), rng)
    pale_spectra = optics.compute_reflectance(physiology.HEALTHY_LEAF, np.full(100, 0.75), np.zeros(100), VNIR)
    mixtures = [
        model.compute_coefficients(Superpixels.from_spectra(spectra, VNIR))
        for spectra in (dead_tip_spectra, pale_spectra)
    ]
    scores = [model.summarize_plant(*result, np.ones(100)).score for result in mixtures]
    assert scores == pytest.approx([np.linalg.norm(shares @ model.senescence) / 10 for shares, _ in mixtures])
    assert scores[0] > scores[1]


def test_compute_coefficients_removes_background_from_mixed_spectra():
    model, green_spectra = (
        fit_simulated_season(stressed_count=10).model,
        simulate_leaf_spectra(np.zeros(40), np.random.default_rng(1)),
    )
    mixed_superpixels = replace(
        Superpixels.from_spectra(0.85 * green_spectra + 0.15 * 0.8, VNIR), interior=np.zeros(40)
    )
    scores = [
        (model.compute_coefficients(superpixels)[0] @ model.senescence).mean()
        for superpixels in (Superpixels.from_spectra(green_spectra, VNIR), mixed_superpixels)
    ]
    assert scores[1] == pytest.approx(scores[0], abs=0.03)


def test_fit_drought_gives_nan_score_for_mostly_invalid_capture():
    def corrupt_spectra(spectra, rng):
        spectra[: next(invalid_counts)] = np.nan

    invalid_counts = iter([60, 20, *[0] * 28])
    assert np.flatnonzero(np.isnan(fit_simulated_season(10, corrupt_spectra=corrupt_spectra).scores)).tolist() == [0]


def test_fit_drought_mean_share_rule_selects_fewer_archetypes():
    assert (
        fit_simulated_season(4, FAST_SETTINGS.merge_options(keep="mean_share")).shares.shape[1]
        < fit_simulated_season(4).shares.shape[1]
    )


def test_fit_drought_selects_outliers_only_without_junk_filter():
    def corrupt_spectra(spectra, rng):
        spectra[0] = 0.1 + rng.normal(0, 0.002, len(VNIR))  # The lift.
        spectra[1, rng.integers(len(VNIR))] += 0.8  # A hot pixel.
        spectra[2] = 0.03 * spectra[2] + rng.normal(0, 0.002, len(VNIR))  # Deep shade.
        if rng.random() < 0.07:
            spectra[3] += 0.4 * np.exp(-(((VNIR - rng.uniform(450, 600)) / 50) ** 2))  # A colored label.

    filtered_fit, unfiltered_fit = (
        fit_simulated_season(10, FAST_SETTINGS.merge_options(junk_filter=is_enabled, archetypes=4), corrupt_spectra)
        for is_enabled in (True, False)
    )
    assert min(row % 80 for row in filtered_fit.archetype_rows) > 3
    assert min(row % 80 for row in unfiltered_fit.archetype_rows) <= 3


@given(st.lists(st.integers(1, 300), min_size=1, max_size=30), st.integers(1, 3000))
def test_allocate_sample_quota_balances_captures(group_sizes, sample_size):
    group_sizes = np.array(group_sizes)
    quota = allocate_sample_quota(group_sizes, sample_size, np.random.default_rng(0))
    assert quota.sum() == min(sample_size, group_sizes.sum())
    assert (quota <= group_sizes).all()
    assert (quota[quota < group_sizes] >= quota.max() - 1).all()


def test_resample_spectra_interpolates_only_short_gaps():
    spectra = np.tile(VNIR, (2, 1))
    spectra[0, 5:8] = spectra[1, 5:30] = np.nan
    resampled_spectra = resample_spectra(spectra, VNIR, np.array([470.0, 800]))
    np.testing.assert_allclose(resampled_spectra, [[470, 800], [np.nan, np.nan]], rtol=1e-6)


def test_drought_scorer_fit_rejects_insufficient_spectra_or_bands():
    rng = np.random.default_rng(0)
    with pytest.raises(ModelError, match=r"20 usable spectra.*select more"):
        DroughtScorer(VNIR).fit(simulate_leaf_spectra(rng.random(20), rng))
    with pytest.raises(ModelError, match="no pigment or water index"):
        DroughtScorer(VNIR[:8]).fit(simulate_leaf_spectra(rng.random(99), rng)[:, :8])
