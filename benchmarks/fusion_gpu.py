"""Time the paper's 4,500 steps on a GPU, as CUDA graphs and in eager PyTorch, on the trial of `fusion_simulated`."""

import time
from unittest import mock

import numpy as np
import torch
from fusion_simulated import SOURCE_CARDS, simulate_trial
from standard import print_result_row

from phenomill.engine.models.fusion import network_fitting
from phenomill.engine.models.fusion.fitting import LabeledDataset, fit_classifier
from phenomill.engine.models.fusion.splits import split_groups
from phenomill.engine.simulate import trials
from phenomill.schemas.training import FusionSettings


def main():
    (labels, values), (test_labels, test_values) = simulate_trial(0, 1586), simulate_trial(1, 3000)
    plant_ids = np.arange(len(labels))
    dataset = LabeledDataset(
        SOURCE_CARDS, values[:4], labels, plant_ids, split_groups(labels, list(trials.STRESS_TYPES), plant_ids, 0)
    )

    def measure_training(name, **settings):
        start_time = time.perf_counter()
        fit = fit_classifier(dataset, FusionSettings(preset="paper", device="cuda", **settings))
        seconds = time.perf_counter() - start_time
        accuracy = np.mean(fit.classifier.predict(test_values[:4])[0].argmax(axis=1) == test_labels)
        print(f"{name:<18}{accuracy:>7.1%}{seconds:>7.1f} s", flush=True)
        return seconds

    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    measure_training("start-up", epochs=2)
    graph_seconds = measure_training("CUDA graphs")
    with mock.patch.object(network_fitting, "wrap_in_cuda_graph", lambda step: step):
        eager_seconds = measure_training("eager")
    print_result_row(
        "The paper's schedule on a GPU against eager PyTorch",
        f"{eager_seconds / graph_seconds:.1f}×",
        "4×",
        eager_seconds >= 4 * graph_seconds,
    )


if __name__ == "__main__":
    main() if torch.cuda.is_available() else print("Fusion on a GPU: not measured, as torch finds none")
