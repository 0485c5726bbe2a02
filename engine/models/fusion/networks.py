"""CNN-S, and its end-to-end fusions (Zhang et al. 2022, sections 2.5 and 2.6)."""

from collections.abc import Mapping, Sequence
from typing import Literal

import torch
from torch import Tensor, nn

FusionLevel = Literal["low", "middle", "high", "features", "decisions"]
# A network's level is stored as an index into this tuple, so only append to it.
LEVELS: tuple[FusionLevel, ...] = ("low", "middle", "high", "features", "decisions")
_CHANNELS = (8, 16, 16)
_ATTENTION_UNITS = 32
FEATURE_COUNT = 128
# The stored name of each attribute that occurs in a state dict. When renaming an attribute, change only the key.
_STORED_NAMES = {
    "attention": "attention",
    "body": "body",
    "head": "head",
    "branches": "branches",
    "branch_weights": "weights",
    "fusion_layer": "fuse",
    "second_stage": "second",
    # The attributes of torch's layers.
    "weight": "weight",
    "bias": "bias",
    "running_mean": "running_mean",
    "running_var": "running_var",
    "num_batches_tracked": "num_batches_tracked",
}


def _translate_keys(state: Mapping[str, Tensor], names: Mapping[str, str]) -> dict[str, Tensor]:
    """Translate each dotted key by `names`, except for layer indices. An undeclared name raises a KeyError."""
    return {
        ".".join(name if name.isdigit() else names[name] for name in key.split(".")): tensor
        for key, tensor in state.items()
    }


class CnnS(nn.Module):
    """Attention, three convolutions and two dense layers extract 128 features; `head` maps them to class scores."""

    def __init__(self, input_length: int, class_count: int) -> None:
        super().__init__()
        attention_output = nn.Linear(_ATTENTION_UNITS, input_length)
        # Initialize the attention to the identity: a weight that ReLU clamps to 0 would get no gradient.
        nn.init.zeros_(attention_output.weight)
        nn.init.ones_(attention_output.bias)
        self.attention = nn.Sequential(
            nn.Linear(input_length, _ATTENTION_UNITS), nn.ReLU(), attention_output, nn.ReLU()
        )
        # The paper pools by 2, which for much longer inputs would make the first dense layer too large.
        pool_size = 2 if input_length <= 1400 else -(-input_length // 256)
        self.body = nn.Sequential()
        for input_channels, output_channels in zip((1, *_CHANNELS), _CHANNELS, strict=False):
            self.body.extend(
                [nn.BatchNorm1d(input_channels), nn.Conv1d(input_channels, output_channels, 3, padding=1), nn.ReLU()]
            )
            if input_channels == 1:
                self.body.append(nn.MaxPool1d(pool_size, ceil_mode=True))
        flattened_size = _CHANNELS[-1] * -(-input_length // pool_size)
        self.body.extend(
            [
                nn.Flatten(),
                *_create_dense_layers(flattened_size, 512),
                nn.ReLU(),
                *_create_dense_layers(512, FEATURE_COUNT),
                nn.ReLU(),
            ]
        )
        self.head = nn.Sequential(*_create_dense_layers(FEATURE_COUNT, class_count))

    def extract_features(self, inputs: Tensor) -> Tensor:
        """Return the features (sample, 128) of one source's `inputs` (sample, feature)."""
        return self.body((inputs * self.attention(inputs)).unsqueeze(1))


def _create_dense_layers(input_size: int, output_size: int) -> list[nn.Module]:
    return [nn.BatchNorm1d(input_size), nn.Linear(input_size, output_size)]


class FusionNet(nn.Module):
    """Fuses concatenated sources (sample, feature), whose feature counts are `source_lengths`.

    Low-level fusion of a single source is CNN-S itself. The levels `features` and `decisions` are the two-stage
    methods, whose branches are trained separately.
    """

    def __init__(self, source_lengths: Sequence[int], class_count: int, level: FusionLevel) -> None:
        super().__init__()
        self.level, self.source_lengths = level, [sum(source_lengths)] if level == "low" else list(source_lengths)
        self.branches = nn.ModuleList(CnnS(input_length, class_count) for input_length in self.source_lengths)
        branch_count = len(self.source_lengths)
        if level == "middle":
            self.branch_weights = nn.Parameter(torch.ones(branch_count))
            self.fusion_layer = nn.Linear(branch_count * FEATURE_COUNT, class_count)
        elif level == "high":
            self.fusion_layer = nn.Linear(branch_count * class_count, class_count)
            with torch.no_grad():  # Initialize the layer to average the branches.
                self.fusion_layer.weight.copy_(torch.eye(class_count).repeat(1, branch_count) / branch_count)
                self.fusion_layer.bias.zero_()
        elif level == "features":
            self.second_stage = FusionNet([branch_count * FEATURE_COUNT], class_count, "low")

    def get_stored_state(self) -> dict[str, Tensor]:
        """Return the state dict with the keys of the stored format."""
        return _translate_keys(self.state_dict(), _STORED_NAMES)

    def load_stored_state(self, state: Mapping[str, Tensor]) -> None:
        """Replace all parameters and buffers with the tensors of `state`, a result of `get_stored_state`."""
        attribute_names = {stored_name: attribute for attribute, stored_name in _STORED_NAMES.items()}
        self.load_state_dict(_translate_keys(state, attribute_names), assign=True)

    def _get_branches(self) -> list[CnnS]:
        return [branch for branch in self.branches if isinstance(branch, CnnS)]

    def extract_features(self, inputs: Tensor) -> list[Tensor]:
        """Return each branch's features (sample, 128) of the concatenated `inputs` (sample, feature)."""
        return [
            branch.extract_features(source_inputs)
            for branch, source_inputs in zip(self._get_branches(), inputs.split(self.source_lengths, 1), strict=True)
        ]

    def forward(self, inputs: Tensor) -> Tensor:
        """Return class scores (output, sample, class): the fused scores, then at level "high" those of each branch."""
        features = self.extract_features(inputs)
        if self.level == "middle":
            return self.fusion_layer(
                torch.cat(
                    [
                        weight * branch_features
                        for weight, branch_features in zip(self.branch_weights, features, strict=True)
                    ],
                    1,
                )
            )[None]
        if self.level == "features":
            return self.second_stage(torch.cat(features, 1))
        scores = [
            branch.head(branch_features) for branch, branch_features in zip(self._get_branches(), features, strict=True)
        ]
        if self.level == "decisions":
            return torch.stack(scores).log_softmax(dim=2).logsumexp(dim=0, keepdim=True)
        return torch.stack([self.fusion_layer(torch.cat(scores, 1)), *scores] if self.level == "high" else scores)
