"""Training on a GPU, compared with training on a CPU. The GPU tests are skipped if none is available."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from test_drought import simulate_leaf_spectra
from test_fusion import create_dataset, simulate_complementary_sources

from phenomill.engine.models.drought.autoencoder_fitting import train_autoencoder
from phenomill.engine.models.fusion import network_fitting
from phenomill.engine.models.fusion.networks import LEVELS
from phenomill.schemas.errors import SettingsError
from phenomill.schemas.training import DroughtSettings, FusionSettings

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU")


def train_and_encode(**settings):
    rng = np.random.default_rng(0)
    spectra = simulate_leaf_spectra(rng.random(800), rng)
    settings = DroughtSettings(steps=100, fine_tune_steps=100, **settings)
    return train_autoencoder(spectra, spectra.mean(axis=0), spectra.std(axis=0), settings).encode(spectra)[0]


def count_gpu_allocations():
    return torch.cuda.memory_stats().get("allocation.all.allocated", 0)


def test_train_autoencoder_rejects_cuda_without_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SettingsError, match="finds no GPU"):
        train_and_encode(device="cuda")


@requires_gpu
def test_train_autoencoder_defaults_to_gpu_and_matches_cpu():
    initial_count = count_gpu_allocations()
    cpu_codes = train_and_encode(device="cpu")
    assert count_gpu_allocations() == initial_count
    gpu_codes = train_and_encode()
    assert count_gpu_allocations() > initial_count
    np.testing.assert_allclose(gpu_codes, cpu_codes, atol=1e-3)
    np.testing.assert_array_equal(gpu_codes, train_and_encode())


@requires_gpu
@pytest.mark.parametrize("level", LEVELS)
def test_train_network_with_cuda_graphs_matches_eager_mode_and_scores_on_cpu(level, monkeypatch):
    dataset = create_dataset(*simulate_complementary_sources(241))
    inputs = np.hstack(dataset.values).astype(np.float32)
    inputs = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
    assert len(dataset.split.train) % 4, "two batch sizes are required, so that two graphs are captured"

    def train_network(**settings):
        settings = FusionSettings(epochs=25, batch=40, **settings)
        return network_fitting.train_network(inputs, [20, 20], dataset.labels, dataset.split, level, settings)

    def compute_accuracy(network):
        return np.mean(network.compute_scores(inputs).argmax(axis=1) == dataset.labels)

    network, initial_count = train_network(), count_gpu_allocations()
    assert compute_accuracy(network) > compute_accuracy(train_network(device="cpu")) - 0.1
    assert count_gpu_allocations() == initial_count
    monkeypatch.setattr(network_fitting, "wrap_in_cuda_graph", lambda step: step)
    np.testing.assert_array_equal(network.state, train_network().state)
    assert count_gpu_allocations() > initial_count


@pytest.mark.faults
def test_main_exits_without_stderr_after_creating_optimizer():
    script = "import torch; torch.optim.AdamW([torch.zeros(1)]); from phenomill.app.main import main; main()"
    result = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
