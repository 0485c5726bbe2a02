"""Fusion on a simulated trial of the rice paper's size: 1,586 plants, 5 classes, 396 and 286 features a source.

Organ means come directly from the simulator's optics. Accuracy is on 3,000 further plants, for narrow intervals.
"""

import time
from dataclasses import astuple

import numpy as np
from standard import print_result_row
from threadpoolctl import threadpool_limits

from phenomill.engine.models.fusion.fitting import LabeledDataset, fit_classifier
from phenomill.engine.models.fusion.splits import split_groups
from phenomill.engine.simulate import optics, trials
from phenomill.schemas.cards import SourceCard
from phenomill.schemas.training import FusionSettings

WAVELENGTHS, (TIMES, ROLES) = np.linspace(454, 957, 396), optics.build_quenching_protocol(286)
SOURCE_CARDS = [
    SourceCard(name=f"{organ}_{kind}", kind=kind, axis=list(axis))
    for kind, axis in (("spectrum", WAVELENGTHS), ("kinetics", TIMES))
    for organ in ("leaf", "stem")
]
ORACLE_SOURCE_CARD = SourceCard(name="planted", kind="features")


def simulate_trial(seed, plant_count):
    """Return the labels (plant,) and five arrays (plant, feature): four sources with 0.2% noise, and the truth."""
    rng, rows = np.random.default_rng(seed), []
    capture_specs = trials.plan_stress_type_trial(2026, seed, replicate_count=-(-plant_count // 5))[:plant_count]
    for capture_spec in capture_specs:
        leaf, stem = capture_spec.plant.get_tissue("leaf"), capture_spec.plant.get_tissue("stem")
        dead_length_fraction = capture_spec.plant.dead_length_fraction * rng.uniform(0.6, 1.4)
        dead_fractions_by_organ = {
            leaf: np.clip((np.linspace(0, 1, 24) - 1 + dead_length_fraction) / 0.16 + 0.5, 0, 1),
            stem: np.zeros(1),
        }
        spectra = [
            optics.compute_reflectance(organ, np.ones(len(dead_fractions)), dead_fractions, WAVELENGTHS).mean(axis=0)
            for organ, dead_fractions in dead_fractions_by_organ.items()
        ]
        curves = [
            optics.compute_fluorescence(organ, dead_fractions, TIMES, ROLES).mean(axis=0)
            for organ, dead_fractions in dead_fractions_by_organ.items()
        ]
        noisy_sources = [values + rng.normal(0, 0.002 * values.max(), len(values)) for values in spectra + curves]
        rows.append([*noisy_sources, [*astuple(leaf), *astuple(stem), dead_length_fraction]])
    labels = np.array([trials.STRESS_TYPES.index(capture_spec.row.treatment) for capture_spec in capture_specs])
    return labels, [np.array(source) for source in zip(*rows, strict=True)]


def main():
    (labels, values), (test_labels, test_values) = simulate_trial(0, 1586), simulate_trial(1, 3000)
    plant_ids = np.arange(len(labels))
    split = split_groups(labels, list(trials.STRESS_TYPES), plant_ids, 0)

    def measure_training(name, source_indices, **settings):
        dataset = LabeledDataset(
            [[*SOURCE_CARDS, ORACLE_SOURCE_CARD][i] for i in source_indices],
            [values[i] for i in source_indices],
            labels,
            plant_ids,
            split,
        )
        start_time = time.process_time()
        fit = fit_classifier(dataset, FusionSettings(**settings))
        seconds = time.process_time() - start_time
        accuracy = np.mean(
            fit.classifier.predict([test_values[i] for i in source_indices])[0].argmax(axis=1) == test_labels
        )
        print(f"{name:<18}{fit.method:<34}{accuracy:>7.1%}{seconds:>7.0f} CPU s", flush=True)
        return accuracy, seconds

    print("Simulated plants")
    single_source_accuracies = [
        measure_training(source.name, [i], method=method)[0]
        for i, source in enumerate(SOURCE_CARDS)
        for method in ("low", "svm")
    ]
    measure_training("oracle", [4], method="stacked")
    default_result = measure_training("all, the default", range(4))
    fused_accuracy, seconds = measure_training("all", range(4), method="high")
    paper_accuracy, paper_seconds = measure_training("all, paper preset", range(4), preset="paper")
    print_result_row(
        "High-level fusion less the best single source",
        f"{100 * (fused_accuracy - max(single_source_accuracies)):+.1f} points",
        "above 0",
        fused_accuracy > max(single_source_accuracies),
    )
    for name, (accuracy, training_seconds) in (
        ("The default training", default_result),
        ("The network alone", (fused_accuracy, seconds)),
    ):
        print_result_row(
            f"{name} against the paper's schedule",
            f"{paper_seconds / training_seconds:.1f}×",
            "5×",
            paper_seconds >= 5 * training_seconds,
        )
        print_result_row(
            "  its accuracy",
            f"{100 * (accuracy - paper_accuracy):+.1f} points",
            "-1 or more",
            accuracy >= paper_accuracy - 0.01,
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
