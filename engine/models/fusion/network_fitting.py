"""Train and apply the fusion networks."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from ....schemas.training import FusionSettings
from ..devices import use_training_device, wrap_in_cuda_graph
from .networks import LEVELS, FusionLevel, FusionNet
from .splits import Split, compute_class_weights

_TARGET_STEP_COUNT = 500


@dataclass(frozen=True)
class Network:
    """A trained network, stored as arrays."""

    STORED_TYPE: ClassVar[str] = "Network"

    layout: np.ndarray  # The level's index in LEVELS, the number of classes, and each source's length.
    state: np.ndarray  # safetensors bytes

    def compute_scores(self, inputs: np.ndarray) -> np.ndarray:
        """Return the class scores (sample, class) of standardized `inputs` (sample, feature), on the CPU."""
        level_index, class_count, *source_lengths = self.layout.tolist()
        with torch.device("meta"):  # Skips the random initialization of weights that are replaced below.
            network = FusionNet(source_lengths, class_count, LEVELS[level_index])
        network.load_stored_state(safetensors.torch.load(self.state.tobytes()))
        with torch.no_grad():
            return torch.cat([network.eval()(batch)[0] for batch in torch.from_numpy(inputs).split(256)]).numpy()

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by their stored keys."""
        return {"layout": self.layout, "state": self.state}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        """Restore an instance from the result of `to_arrays`."""
        return cls(arrays["layout"], arrays["state"])


def train_network(
    inputs: np.ndarray,
    source_lengths: Sequence[int],
    labels: np.ndarray,
    split: Split,
    level: FusionLevel,
    settings: FusionSettings,
) -> Network:
    """Train a network, and return its state at the epoch with the lowest validation loss.

    Args:
        inputs: The standardized features (sample, feature) of all sources, concatenated.
        source_lengths: Each source's feature count.
        labels: The class indices (sample,).
        split: The training and validation sets.
        level: The fusion method.
        settings: The device, seed, epoch count, batch size and learning rate schedule.
    """
    class_count = int(labels.max()) + 1
    with use_training_device(settings.device, settings.seed) as device:
        input_tensor, label_tensor = torch.from_numpy(inputs).to(device), torch.from_numpy(labels).to(device)

        def fit_new_network(source_inputs: Tensor, source_lengths: Sequence[int], level: FusionLevel) -> FusionNet:
            return _fit_network(
                FusionNet(source_lengths, class_count, level).to(device), source_inputs, label_tensor, split, settings
            )

        if level in ("features", "decisions"):
            network, inputs_by_source = (
                FusionNet(source_lengths, class_count, level),
                input_tensor.split(list(source_lengths), 1),
            )
            network.branches = nn.ModuleList(
                fit_new_network(source_inputs, [source_inputs.shape[1]], "low").branches[0]
                for source_inputs in inputs_by_source
            )
            if level == "features":
                with torch.no_grad():
                    features = torch.cat(network.extract_features(input_tensor), 1)
                network.second_stage = fit_new_network(features, [features.shape[1]], "low")
        else:
            network = fit_new_network(input_tensor, source_lengths, level)
    state = safetensors.torch.save(network.cpu().get_stored_state())
    return Network(np.array([LEVELS.index(level), class_count, *source_lengths]), np.frombuffer(state, np.uint8))


def _fit_network(
    network: FusionNet, input_tensor: Tensor, label_tensor: Tensor, split: Split, settings: FusionSettings
) -> FusionNet:
    train_indices, validation_indices = (
        torch.from_numpy(row_indices).to(input_tensor.device) for row_indices in (split.train, split.validation)
    )
    class_weights = (
        torch.from_numpy(
            compute_class_weights(label_tensor[train_indices].numpy(force=True), int(label_tensor.max()) + 1)
        )
        .float()
        .to(input_tensor.device)
    )
    batch_count = max(min(-(-len(train_indices) // settings.batch), len(train_indices) // 2), 1)
    epoch_count = settings.epochs or min(max(_TARGET_STEP_COUNT // batch_count, 10), 60)
    step_count, has_step_schedule = epoch_count * batch_count, settings.schedule == "steps"
    parameters = list(network.parameters())
    optimizer = torch.optim.AdamW(
        parameters, settings.learning_rate, weight_decay=0 if has_step_schedule else 0.05, fused=True
    )
    scheduler = (
        torch.optim.lr_scheduler.StepLR(optimizer, 100 * batch_count, 0.1)
        if has_step_schedule
        else torch.optim.lr_scheduler.OneCycleLR(optimizer, settings.learning_rate, total_steps=max(step_count, 10))
    )

    @wrap_in_cuda_graph
    def compute_gradients(row_indices: Tensor) -> list[Tensor | None]:
        optimizer.zero_grad()
        torch.stack(
            [
                nn.functional.cross_entropy(scores, label_tensor[row_indices], class_weights)
                for scores in network(input_tensor[row_indices])
            ]
        ).sum().backward()
        return [parameter.grad for parameter in parameters]

    @wrap_in_cuda_graph
    @torch.no_grad()
    def compute_validation_loss(row_indices: Tensor) -> Tensor:
        return nn.functional.cross_entropy(
            network.eval()(input_tensor[row_indices])[0], label_tensor[row_indices], class_weights
        )

    min_loss, best_state = np.inf, copy.deepcopy(network.state_dict())
    for _ in range(epoch_count):
        network.train()
        for row_indices in train_indices[torch.randperm(len(train_indices)).to(input_tensor.device)].tensor_split(
            batch_count
        ):
            for parameter, gradient in zip(parameters, compute_gradients(row_indices), strict=True):
                parameter.grad = gradient
            optimizer.step()
            scheduler.step()
        if (loss := compute_validation_loss(validation_indices).item()) < min_loss:
            min_loss, best_state = loss, copy.deepcopy(network.state_dict())
    network.load_state_dict(best_state)
    return network.eval()
