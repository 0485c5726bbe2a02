"""Greedy layer-wise training of a sparse stacked autoencoder (Bhugra et al. 2017, section 3.2)."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from ....schemas.training import DroughtSettings
from ..devices import use_training_device, wrap_in_cuda_graph
from .autoencoder import Autoencoder

_BATCH_SIZE = 256
_WEIGHT_PENALTY = 0.01
_SPARSITY_PENALTY = 0.5
_TARGET_ACTIVATION = 0.5


def train_autoencoder(
    spectra: np.ndarray, mean: np.ndarray, scale: np.ndarray, settings: DroughtSettings
) -> Autoencoder:
    """Train an autoencoder on `spectra` (sample, band), standardized with `mean` and `scale` (band,)."""
    linear_output = settings.decoder == "linear"
    with use_training_device(settings.device, settings.seed) as device:
        inputs = standardized_spectra = torch.from_numpy(((spectra - mean) / scale).astype(np.float32)).to(device)
        encoders, decoders = nn.Sequential(), nn.Sequential()
        for unit_count in settings.layers:
            encoder = nn.Sequential(nn.Linear(inputs.shape[1], unit_count), nn.Sigmoid()).to(device)
            activation = nn.Identity() if linear_output and not len(decoders) else nn.Sigmoid()
            decoder = nn.Sequential(nn.Linear(unit_count, inputs.shape[1]), activation).to(device)
            _fit_layers(encoder, decoder, inputs, settings.steps, settings)
            encoders.append(encoder)
            decoders.insert(0, decoder)
            with torch.no_grad():
                inputs = encoder(inputs)
        if len(encoders) > 1:
            _fit_layers(encoders, decoders, standardized_spectra, settings.fine_tune_steps, settings)
    dense_layers = [layer for layer in (*encoders.modules(), *decoders.modules()) if isinstance(layer, nn.Linear)]
    layers = [
        (np.ascontiguousarray(layer.weight.numpy(force=True).T), layer.bias.numpy(force=True)) for layer in dense_layers
    ]
    return Autoencoder(mean, scale, layers, linear_output)


def _fit_layers(
    encoder: nn.Module, decoder: nn.Module, inputs: Tensor, step_count: int, settings: DroughtSettings
) -> None:
    parameters: list[Tensor] = [*encoder.parameters(), *decoder.parameters()]
    penalized_indices = [index for index, parameter in enumerate(encoder.parameters()) if parameter.ndim == 2]
    update_parameters, target_activation = (
        _create_optimizer_step(parameters, settings),
        torch.full((), _TARGET_ACTIVATION, device=inputs.device),
    )

    @wrap_in_cuda_graph
    def compute_gradients(row_indices: Tensor) -> list[Tensor]:
        batch = inputs.index_select(0, row_indices)
        codes = encoder(batch)
        mean_activation = codes.mean(dim=0).clamp(1e-6, 1 - 1e-6)
        # The Kullback-Leibler divergence, without its constant term.
        sparsity_loss = nn.functional.binary_cross_entropy(
            mean_activation, target_activation.expand_as(mean_activation), reduction="sum"
        )
        reconstruction_loss = nn.functional.mse_loss(decoder(codes), batch, reduction="sum") / _BATCH_SIZE
        gradients = list(
            torch.autograd.grad(reconstruction_loss.add(sparsity_loss, alpha=_SPARSITY_PENALTY), parameters)
        )
        for index in penalized_indices:
            gradients[index].add_(parameters[index].detach(), alpha=2 * _WEIGHT_PENALTY)
        return gradients

    for step, row_indices in enumerate(torch.randint(len(inputs), (step_count, _BATCH_SIZE)).to(inputs.device)):
        update_parameters(compute_gradients(row_indices), step / step_count)


def _create_optimizer_step(
    parameters: list[Tensor], settings: DroughtSettings
) -> Callable[[list[Tensor], float], None]:
    """Return a function that updates `parameters` from their gradients and the fraction of steps completed.

    torch's optimizer classes are avoided because they take seconds to import.
    """
    first_moments, second_moments = ([torch.zeros_like(parameter) for parameter in parameters] for _ in range(2))
    step_counts = [parameter.new_zeros(()) for parameter in parameters]
    adam_options = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0, "amsgrad": False, "maximize": False}

    @torch.no_grad()
    def update_parameters(gradients: list[Tensor], progress: float) -> None:
        if settings.optimiser == "adam":
            learning_rate = settings.learning_rate * min(1, 2 * (1 - progress))
            adam(
                parameters,
                gradients,
                first_moments,
                second_moments,
                [],
                step_counts,
                fused=True,
                lr=learning_rate,
                **adam_options,
            )
        else:
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.sub_(gradient, alpha=settings.learning_rate)

    return update_parameters
