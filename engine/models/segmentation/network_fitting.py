"""Fit the network with torch. All random numbers come from NumPy, so that two networks can be fitted in threads."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .architecture import CONVOLUTIONS, INPUT_LAYERS, PROJECTIONS, run_coarse_network, run_fine_network
from .features import CELL_SIZE
from .sampling import BATCH_SIZE, Batch, TrainingImage, draw_batch, draw_centers

_FINE_MARGIN = 20  # The fine network is trained on the center of each crop, without a border of this many pixels.
_NORMALIZATION_EPSILON = 1e-5
_MUON_RATE, _ADAM_RATE, _WEIGHT_DECAY = 0.03, 0.01, 0.1


class Network:
    """The trainable tensors. Implements `architecture.Operations` on batches (crop, channel, y, x)."""

    def __init__(self, band_count: int, rng: np.random.Generator) -> None:
        self.momentum = 1.0  # The weight of the next batch in the normalizations' running statistics.
        self.weights: dict[str, Tensor] = {}
        for name, (input_count, output_count) in (CONVOLUTIONS | PROJECTIONS).items():
            side = 3 if name in CONVOLUTIONS else 1
            input_count += band_count * (name in INPUT_LAYERS)
            weight = rng.uniform(-1, 1, (output_count, input_count, side, side)) / np.sqrt(input_count * side**2)
            self.weights[name] = _to_tensor(weight).requires_grad_()
        self.biases = {name: torch.zeros(len(weight), requires_grad=True) for name, weight in self.weights.items()}
        self.scales = {name: torch.ones(size, requires_grad=True) for name, (_, size) in CONVOLUTIONS.items()}
        self._statistics = {name: (torch.zeros(size), torch.ones(size)) for name, (_, size) in CONVOLUTIONS.items()}

    def convolve(self, name: str, values: Tensor) -> Tensor:
        values = functional.conv2d(values, self.weights[name], padding=1)
        scale, bias = self.scales[name], self.biases[name]
        return functional.batch_norm(
            values, *self._statistics[name], scale, bias, True, self.momentum, _NORMALIZATION_EPSILON
        ).relu_()

    def project(self, name: str, values: Tensor) -> Tensor:
        return functional.linear(values.movedim(1, 3), self.weights[name].flatten(1), self.biases[name]).movedim(3, 1)

    def downsample(self, values: Tensor) -> Tensor:
        return functional.avg_pool2d(values, 2)

    def add_upsampled(self, values: Tensor, coarser_values: Tensor) -> Tensor:
        return values + functional.interpolate(coarser_values, scale_factor=2)

    @torch.no_grad()
    def export_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays for `kernels.ArrayOperations`, with each batch normalization folded into its layer."""
        arrays = {}
        for name, weight in self.weights.items():
            bias = self.biases[name]
            if name in CONVOLUTIONS:
                mean, variance = self._statistics[name]
                factor = self.scales[name] / (variance + _NORMALIZATION_EPSILON).sqrt()
                weight, bias = weight * factor[:, None, None, None], bias - mean * factor
            arrays[f"{name}.weight"] = np.array(weight.detach().numpy(), order="C")
            arrays[f"{name}.bias"] = np.array(bias.detach().numpy())
        return arrays


class _Optimizer:
    """Muon (Jordan et al. 2024) for the convolutions, and Adam for the other tensors.

    Muon orthogonalizes each layer's update, and needs several times fewer steps than Adam here. torch's own accepts
    only matrices, and orthogonalizes them one at a time in bfloat16, which most CPUs emulate.
    """

    def __init__(self, network: Network) -> None:
        self._weights = [network.weights[name] for name in CONVOLUTIONS]
        shape = max(len(weight) for weight in self._weights), max(weight[0].numel() for weight in self._weights)
        self._momentum = torch.zeros(len(self._weights), *shape)
        self._other_tensors = [network.weights[name] for name in PROJECTIONS]
        self._other_tensors += [*network.biases.values(), *network.scales.values()]
        self._moments = torch.zeros(2, sum(tensor.numel() for tensor in self._other_tensors))
        self._step_count = 0

    def apply_step(self, loss: Tensor, rate_factor: float) -> None:
        """Update the network's tensors to reduce `loss`, at `rate_factor` times the maximum learning rates."""
        gradients = torch.autograd.grad(loss, [*self._weights, *self._other_tensors])
        with torch.no_grad():
            self._apply_muon(gradients[: len(self._weights)], _MUON_RATE * rate_factor)
            self._apply_adam(gradients[len(self._weights) :], _ADAM_RATE * rate_factor)

    def _apply_muon(self, gradients: Sequence[Tensor], rate: float) -> None:
        updates = torch.zeros_like(self._momentum)  # The zero padding does not affect the iteration.
        for update, gradient in zip(updates, gradients, strict=True):
            update[: len(gradient), : gradient[0].numel()] = gradient.flatten(1)
        updates.lerp_(self._momentum.lerp_(updates, 0.1), 0.9)
        updates /= updates.norm(dim=(1, 2), keepdim=True) + 1e-7
        for _ in range(5):  # The Newton-Schulz iteration.
            gram = updates @ updates.mT
            updates = updates.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), updates, beta=3.4445)
        for weight, update in zip(self._weights, updates, strict=True):
            weight.mul_(1 - _WEIGHT_DECAY * rate).sub_(
                update[: len(weight), : weight[0].numel()].view(weight.shape), alpha=rate
            )

    def _apply_adam(self, gradients: Sequence[Tensor], rate: float) -> None:
        self._step_count += 1
        gradient = torch.cat([gradient.flatten() for gradient in gradients])
        mean = self._moments[0].lerp_(gradient, 0.1) / (1 - 0.9**self._step_count)
        square = self._moments[1].lerp_(gradient.square(), 0.02) / (1 - 0.98**self._step_count)
        updates = (rate * mean / (square.sqrt() + 1e-8)).split([tensor.numel() for tensor in self._other_tensors])
        for tensor, update in zip(self._other_tensors, updates, strict=True):
            tensor.sub_(update.view(tensor.shape))


def fit_network(
    images: Sequence[TrainingImage],
    cells: Sequence[np.ndarray],
    gain: float,
    step_count: int,
    seed: int,
    on_step: Callable[[], None],
) -> dict[str, np.ndarray]:
    """Fit a network, and return its arrays by name.

    Args:
        images: The training images. Each contributes equally many crops.
        cells: The cell features of each image.
        gain: The factor that scales the images.
        step_count: The number of batches, which determines the time.
        seed: Determines the initial weights and the crops.
        on_step: Called after each step.
    """
    rng = np.random.default_rng(seed)
    # The augmentation reads the masks, and must not see labels that are held out.
    images = [replace(image, mask=image.mask & image.labeled_mask) for image in images]
    network = Network(len(images[0].planes), rng)
    optimizer = _Optimizer(network)
    center_count = -(-step_count * BATCH_SIZE // len(images))
    centers = [draw_centers(*pair, center_count, rng) for pair in zip(images, cells, strict=True)]
    for step in range(step_count):
        crops = [divmod(step * BATCH_SIZE + offset, len(images)) for offset in range(BATCH_SIZE)]
        batch_centers = [centers[image_index][center_index] for center_index, image_index in crops]
        batch = draw_batch([images[image_index] for _, image_index in crops], batch_centers, gain, rng)
        rate_factor = min((step + 1) / 20, 1, (step_count - step) / (0.7 * step_count))
        network.momentum = max(5 / (step + 5), 0.02)
        optimizer.apply_step(_compute_loss(network, batch), rate_factor)
        on_step()
    return network.export_arrays()


def _compute_loss(network: Network, batch: Batch) -> Tensor:
    """Return the cross-entropy of the cells and of the pixels, plus the soft Dice loss of each crop."""
    context, cell_logits = run_coarse_network(network, _to_tensor(batch.cells))
    plant_fractions, cell_weights = (functional.avg_pool2d(torch.from_numpy(array), CELL_SIZE) for array in batch[2:])
    cell_targets = torch.cat([plant_fractions > 0.03, plant_fractions < 0.97], dim=1).float()
    cell_loss = functional.binary_cross_entropy_with_logits(cell_logits, cell_targets, cell_weights.floor())

    pixel_box, cell_box = (slice(margin, -margin) for margin in (_FINE_MARGIN, _FINE_MARGIN // CELL_SIZE))
    pixels, targets, weights = (
        _to_tensor(array[..., pixel_box, pixel_box]) for array in (batch.pixels, batch.targets, batch.weights)
    )
    logits = run_fine_network(network, pixels, context[..., cell_box, cell_box])
    probabilities = logits.sigmoid() * weights
    overlaps, totals = (probabilities * targets).sum((1, 2, 3)), (probabilities + targets * weights).sum((1, 2, 3))
    dice_loss = 1 - ((2 * overlaps + 50) / (totals + 50)).mean()
    return functional.binary_cross_entropy_with_logits(logits, targets, weights) + 0.5 * dice_loss + 0.5 * cell_loss


def _to_tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array).to(torch.float32).contiguous(memory_format=torch.channels_last)
