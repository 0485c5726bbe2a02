"""Compare the default classifier with a tuned SVM on real tables, as means over paired splits.

Needs PHENOMILL_SAMPLES. Usage: fusion_tables.py [SPLITS]
"""

import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from phenomill.engine.execution.connection import connect_client
from phenomill.engine.models.fusion import network_fitting
from phenomill.engine.models.fusion.fitting import fit_classifier
from phenomill.engine.training.fusion.tables import read_table_samples
from phenomill.engine.training.fusion.training import split_samples
from phenomill.schemas.training import FusionSettings


def iter_datasets(table_directory, temporary_directory):
    myrtle_path = next((table_directory / "myrtle-rust").glob("*.csv"))
    ranges = {"vnir": "505:995", "swir": f"1005:{pd.read_csv(myrtle_path, nrows=0).columns[-1]}"}
    yield "myrtle-rust", read_table_samples(dict.fromkeys(ranges, myrtle_path), "Type", None, None, ranges)

    salt_table = pd.read_csv(next((table_directory / "arabidopsis-salt-fluorcam").glob("*.csv")))
    salt_table[salt_table["DAY"] > 0].to_csv(path := temporary_directory / "salt.csv", index=False)
    ranges = {"fluorescence": "Fo:ETR4", "shape": "PERIMETER:SOL"}
    yield "arabidopsis-salt", read_table_samples(dict.fromkeys(ranges, path), "TREATMENT", "LINE", None, ranges)

    paths, ranges = {}, {}
    for organ in ("leaf", "root"):
        wheat_table = pd.read_csv(table_directory / f"wheat-osmotic-two-organs/n_p_{organ[0]}2.csv")
        wheat_table["Row_names"] = wheat_table["Row_names"].str.replace(r"_[LR]$", "", regex=True)
        wheat_table.to_csv(paths.setdefault(organ, temporary_directory / f"{organ}.csv"), index=False)
        metabolites = [name for name in wheat_table if "Cluster" in name]
        ranges[organ] = f"{metabolites[0]}:{metabolites[-1]}"
    yield "wheat-osmotic", read_table_samples(paths, "Treatment+Day", None, "Row_names", ranges)

    paths = {
        "leaf": table_directory / "bnl-drought/leaf_spectra.csv",
        "about": table_directory / "bnl-drought/metadata.csv",
    }
    bnl_samples = read_table_samples(paths, "Treatment", "Species+Plant", "uniquefield", {})
    yield "bnl-drought", bnl_samples
    yield "bnl-drought, permuted", bnl_samples


def permute_labels(samples, seed):
    labels_by_plant = dict(zip(samples.groups, samples.labels, strict=True))
    shuffled_labels = dict(
        zip(labels_by_plant, np.random.default_rng(seed).permutation(list(labels_by_plant.values())), strict=True)
    )
    return replace(samples, labels=[shuffled_labels[plant] for plant in samples.groups])


def score_tuned_svm(dataset):
    """Return the test accuracy of a scikit-learn SVM, tuned on the validation set, refitted on non-test rows."""
    raw_features, split, labels = np.hstack(dataset.values), dataset.split, dataset.labels
    squared_distances = (
        euclidean_distances(
            make_pipeline(SimpleImputer(), StandardScaler())
            .fit(raw_features[split.non_test_indices])
            .transform(raw_features)
        )
        ** 2
    )

    def compute_accuracy(cost, gamma, train_indices, test_indices):
        svm = SVC(C=cost, kernel="precomputed").fit(
            np.exp(-gamma * squared_distances[np.ix_(train_indices, train_indices)]), labels[train_indices]
        )
        return svm.score(np.exp(-gamma * squared_distances[np.ix_(test_indices, train_indices)]), labels[test_indices])

    grid = [
        (10.0**cost_exponent, 10.0**gamma_exponent) for cost_exponent in range(-1, 5) for gamma_exponent in range(-7, 0)
    ]
    return compute_accuracy(
        *max(grid, key=lambda pair: compute_accuracy(*pair, split.train, split.validation)),
        split.non_test_indices,
        split.test,
    )


def evaluate_split(seed, samples, shuffle):
    dataset, _ = split_samples(permute_labels(samples, seed) if shuffle else samples, seed)
    # The default method and method="high" fit the same network, so it is trained once.
    train_network, trained_networks = network_fitting.train_network, []

    def train_network_once(*arguments):
        trained_networks.append(trained_networks[0] if trained_networks else train_network(*arguments))
        return trained_networks[0]

    with patch.object(network_fitting, "train_network", train_network_once):
        default_fit = fit_classifier(dataset, FusionSettings(seed=seed))
        network_fit = fit_classifier(dataset, FusionSettings(seed=seed, method="high"))
    accuracies = {
        "tuned SVM": score_tuned_svm(dataset),
        "default": default_fit.test.accuracy,
        "high-level CNN": network_fit.test.accuracy,
    }
    if len(dataset.sources) > 1:
        for source, values in zip(dataset.sources, dataset.values, strict=True):
            source_dataset = replace(dataset, sources=[source], values=[values])
            accuracies[f"{source.name} alone"] = fit_classifier(
                source_dataset, FusionSettings(method="stacked")
            ).test.accuracy
    return accuracies


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 20)
    with tempfile.TemporaryDirectory() as temporary_directory, connect_client() as client:
        for name, samples in iter_datasets(Path(os.environ["PHENOMILL_SAMPLES"], "tables"), Path(temporary_directory)):
            samples_future = client.scatter([samples], broadcast=True, hash=False)[0]
            splits = pd.DataFrame(
                client.gather(client.map(evaluate_split, seeds, samples=samples_future, shuffle="permuted" in name))
            )
            gain = splits["default"] - splits["tuned SVM"]
            print(f"{name}: " + ", ".join(f"{method} {mean:.3f}" for method, mean in splits.mean().items()))
            print(f"  default less SVM: {gain.mean():+.3f} ± {gain.sem():.3f} over {len(seeds)} splits", flush=True)
