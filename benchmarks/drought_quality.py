"""Measure how well the drought method recovers the simulated stress, over five seeds of the paper's design.

2 genotypes × 3 waterings × 6 replicates × 5 days at 108 bands, through camera files, ingest and measurement.
"""

import shutil
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from standard import SOURCE_SETTINGS, measure_stage_seconds

from phenomill.engine import Project
from phenomill.engine.execution.connection import connect_client
from phenomill.engine.models.drought.analysis import AUTOENCODER_METHOD, analyze_drought_fit
from phenomill.engine.models.drought.block_operations import build_rows
from phenomill.engine.models.drought.fitting import fit_drought
from phenomill.engine.models.drought.rows import MemoryRows
from phenomill.engine.reporting.findings import describe_drought_response
from phenomill.engine.simulate import trials
from phenomill.engine.simulate.physiology import compute_drought_stress
from phenomill.engine.storage import features
from phenomill.schemas.training import DroughtSettings

SHAPE, BAND_COUNT, SEEDS = (192, 144), 108, range(5)


def measure_trial(capture_specs, client, directory):
    """Simulate, ingest and measure `capture_specs` in `directory`, which is then deleted.

    Returns:
        For each capture: its spec, its superpixels, which of them are outliers (mostly outside the true mask),
        and the dead fraction of the plant's area.
    """
    project = Project.create(directory, SOURCE_SETTINGS)
    scenes = client.gather(
        client.map(
            partial(trials.write_capture_files, output_directory=directory, shape=SHAPE, band_count=BAND_COUNT),
            capture_specs,
        )
    )
    measure_stage_seconds(directory, client.scheduler_info()["address"], "ingest", "measure")
    attempt_ids = {
        Path(source).stem: attempt_id
        for source, attempt_id in project.snapshot().fetch_rows("SELECT source, attempt FROM _features")
    }
    captures = []
    for capture_spec, (organs, dead_mask) in zip(capture_specs, scenes, strict=True):
        labels = features.read_superpixel_image(project.store, attempt_ids[capture_spec.name]).ravel()
        plant_fractions = np.bincount(labels, organs.ravel() > 0)[1:] / np.bincount(labels)[1:]
        superpixels = features.read_superpixels(project.store, attempt_ids[capture_spec.name])
        captures.append((capture_spec, superpixels, plant_fractions < 0.5, dead_mask.sum() / np.count_nonzero(organs)))
    shutil.rmtree(directory)
    return captures


def corrupt_superpixels(captures, rng):
    """Replace 2% of the superpixels by the lift, hot bands, noise, a glint or a dropout."""
    for _, superpixels, is_outlier, _ in captures:
        for index in np.flatnonzero(rng.random(len(is_outlier)) < 0.02):
            spectrum, bands, is_outlier[index] = superpixels.spectra[index], np.arange(BAND_COUNT), True
            spectrum[:] = (
                rng.normal(0.11, 0.003, BAND_COUNT),
                spectrum + np.isin(bands, rng.integers(BAND_COUNT, size=3)),
                rng.random(BAND_COUNT),
                np.minimum(6 * spectrum, 1),
                spectrum * (abs(bands - rng.integers(BAND_COUNT)) > 7),
            )[rng.integers(5)]
    return captures


def fit_and_analyze(captures, seed):
    settings, wavelengths = DroughtSettings(seed=seed), captures[0][1].wavelengths
    rows = [
        build_rows(capture[1], group, wavelengths, [seed, group], settings) for group, capture in enumerate(captures)
    ]
    groups = pd.DataFrame(
        vars(capture_spec.row)
        | {
            "plant": capture_spec.row.plant_id,
            "day": capture_spec.day,
            "round": capture_spec.day,
            "stress": capture_spec.plant.stress,
        }
        for capture_spec, *_ in captures
    )
    sizes, plants = np.array([len(block) for block in rows]), groups["plant"].to_numpy()
    fit = fit_drought(MemoryRows(np.concatenate(rows)), sizes, plants, wavelengths, settings)
    return fit, analyze_drought_fit(fit, groups, settings)


def compute_oracle_scores(captures):
    """Return each capture's stress, fitted linearly from the true pigments, water and dead area fraction."""
    names = ("chlorophyll", "carotenoids", "water")
    true_variables = np.array(
        [
            [1, dead_fraction, *(getattr(capture_spec.plant.get_tissue("leaf"), name) for name in names)]
            for capture_spec, _, _, dead_fraction in captures
        ]
    )
    return (
        true_variables
        @ np.linalg.lstsq(true_variables, [capture_spec.plant.stress for capture_spec, *_ in captures])[0]
    )


def compute_adjusted_rand(values, groups, per_plant):
    """Compare three k-means clusters with the control, tolerant and sensitive groups of the last three days."""
    late_groups = groups[(groups["day"] >= 6) & (groups["treatment"] != "reduced")]
    true_labels = late_groups["genotype"].where(late_groups["treatment"] == "drought", "control")
    points = pd.DataFrame(values[late_groups.index], late_groups.index)
    if per_plant:
        points, true_labels = (
            points.groupby(late_groups["plant"]).mean(),
            true_labels.groupby(late_groups["plant"]).first(),
        )
    return adjusted_rand_score(true_labels, KMeans(3, n_init=10, random_state=0).fit_predict(points))


def compute_recovery_metrics(captures, seed):
    fit, results = fit_and_analyze(captures, seed)
    oracle_scores, groups = compute_oracle_scores(captures), results.scores
    metrics = {
        f"Spearman, {name}": spearmanr(histograms.scores, groups["stress"])[0]
        for name, histograms in results.histograms.items()
    }
    metrics["Spearman, oracle"] = spearmanr(oracle_scores, groups["stress"])[0]
    metrics[f"Pearson, {AUTOENCODER_METHOD}"] = np.corrcoef(fit.scores, groups["stress"])[0, 1]
    metrics["Junk archetypes"] = np.concatenate([capture[2] for capture in captures])[fit.archetype_rows].sum()
    for unit, per_plant in (("plants", True), ("captures", False)):
        metrics[f"Three groups of {unit}, adjusted Rand"] = compute_adjusted_rand(
            results.histograms[AUTOENCODER_METHOD].points, groups, per_plant
        )
        metrics[f"Three groups of {unit}, oracle"] = compute_adjusted_rand(oracle_scores, groups, per_plant)
    ranking = [contrast.genotype for contrast in results.contrasts if contrast.treatment == "drought"]
    return metrics | {"Tolerant ranked first": ranking == ["tolerant", "sensitive"]}


def remove_stress(capture_spec):
    stress = compute_drought_stress(capture_spec.plant.seed, capture_spec.row.genotype, "control", capture_spec.day)
    return replace(
        capture_spec,
        plant=replace(capture_spec.plant, stress=stress, size=0.85 + 0.015 * capture_spec.day * (1 - 0.6 * stress)),
    )


def evaluate_seed(seed, measure_captures):
    capture_specs = trials.plan_drought_trial(2025, seed)
    steady_captures, unstressed_captures = (
        measure_captures(capture_specs),
        measure_captures([remove_stress(capture_spec) for capture_spec in capture_specs]),
    )
    yield "Steady lamp", compute_recovery_metrics(steady_captures, seed)
    corrupted_captures = corrupt_superpixels(
        measure_captures(trials.plan_drought_trial(2025, seed, drift=0.3)), np.random.default_rng(seed)
    )
    yield "Lamp drift of ±30%, and 2% of superpixels corrupted", compute_recovery_metrics(corrupted_captures, seed)
    yield (
        "No stress planted",
        {
            "None reported": describe_drought_response(
                fit_and_analyze(unstressed_captures, seed)[1].contrasts
            ).startswith("No drought")
        },
    )

    # The last four plants, of 36, are sensitive and unwatered.
    fit, _ = fit_and_analyze(unstressed_captures[:-20] + steady_captures[-20:], seed)
    senescent_reflectance = fit.model.spectra[-1, fit.model.wavelengths.searchsorted([670, 800])]
    is_separated = fit.scores[-20:].reshape(4, 5).mean(axis=1).min() > fit.scores[:-20].max()
    yield (
        "A ninth of the plants stressed",
        {"Stressed archetype kept": senescent_reflectance[0] > 0.4 * senescent_reflectance[1] and is_separated},
    )


if __name__ == "__main__":
    metrics_by_case = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as temporary_directory, connect_client() as client:
        for seed in map(int, sys.argv[1:]) if sys.argv[1:] else SEEDS:
            for case, metrics in evaluate_seed(
                seed, partial(measure_trial, client=client, directory=Path(temporary_directory, "trial"))
            ):
                for name, value in metrics.items():
                    metrics_by_case[case][name].append(float(value))
    for case, metrics in metrics_by_case.items():
        print(f"\n{case} (simulated): mean, then each seed")
        for name, values in metrics.items():
            print(f"  {name:<46}{np.mean(values):6.3f}   {' '.join(f'{value:.2f}' for value in values)}")
