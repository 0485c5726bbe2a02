"""A trained stress classifier, which maps several sources to class probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

import numpy as np
from scipy.special import softmax

from ....schemas.cards import SourceCard
from .learners import LinearDiscriminant, Svm
from .preprocessing import preprocess_source

_MAX_COMPONENTS = 10


class EnsembleMember(Protocol):
    """A classifier within the ensemble."""

    STORED_TYPE: ClassVar[str]  # Identifies the class in weight keys.

    def compute_scores(self, inputs: np.ndarray) -> np.ndarray:
        """Return the class scores (sample, class) of standardized `inputs` (sample, feature)."""
        ...

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by their stored keys."""
        ...


@dataclass(frozen=True)
class InputScaler:
    """Standardizes the concatenated features, and detects samples outside the training distribution."""

    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray  # The principal components (component, feature) of the training data.
    limits: np.ndarray  # The maximum distances from the mean and from the principal subspace.

    @classmethod
    def from_features(cls, features: np.ndarray, train_indices: np.ndarray) -> Self:
        """Fit a scaler to the rows `train_indices` of `features` (sample, feature), ignoring NaN."""
        train_features = np.ma.masked_invalid(features[train_indices])
        mean, standard_deviation = train_features.mean(axis=0).filled(0), train_features.std(axis=0).filled(0)
        scale = np.where(standard_deviation > 1e-9 * (1 + abs(mean)), standard_deviation, 1)
        standardized_inputs = np.nan_to_num((features - mean) / scale)
        # The axes are fitted on half of the samples, since in-sample residuals would underestimate the limits.
        axes = np.linalg.svd(standardized_inputs[train_indices[::2]], full_matrices=False).Vh[
            : min(_MAX_COMPONENTS, len(mean) // 2)
        ]
        return cls(
            mean,
            scale,
            axes,
            2 * np.quantile(_compute_distances(standardized_inputs[train_indices], axes), 0.99, axis=0),
        )

    def standardize_features(self, features: np.ndarray) -> np.ndarray:
        """Return `features` (sample, feature) standardized, as float32. NaN is imputed with the training mean."""
        return np.nan_to_num((features - self.mean) / self.scale).astype(np.float32)

    def is_out_of_distribution(self, standardized_inputs: np.ndarray) -> np.ndarray:
        """Return whether each sample exceeds twice the 99th percentile of either distance in the training data."""
        return (_compute_distances(standardized_inputs, self.axes) > self.limits).sum(axis=1) > 0

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by their stored keys."""
        return {"mean": self.mean, "scale": self.scale, "axes": self.axes, "limits": self.limits}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        """Restore an instance from the result of `to_arrays`."""
        return cls(arrays["mean"], arrays["scale"], arrays["axes"], arrays["limits"])


def concatenate_features(sources: Sequence[SourceCard], values: Sequence[np.ndarray]) -> np.ndarray:
    """Preprocess each source's `values` (sample, feature), and concatenate them along the feature axis."""
    return np.hstack(
        [preprocess_source(source_values, source) for source, source_values in zip(sources, values, strict=True)]
    )


@dataclass(frozen=True)
class Classifier:
    """A weighted ensemble. Its probabilities assume equal class priors, regardless of the training frequencies."""

    sources: Sequence[SourceCard]
    scaler: InputScaler
    members: Sequence[EnsembleMember]
    weights: np.ndarray

    def predict_probabilities(self, standardized_inputs: np.ndarray) -> np.ndarray:
        """Return the probabilities (sample, class) of `standardized_inputs` (sample, feature)."""
        return softmax(
            np.tensordot(self.weights, [member.compute_scores(standardized_inputs) for member in self.members], 1),
            axis=1,
        )

    def predict(self, values: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Classify samples from one array (sample, feature) per source.

        Returns:
            The probabilities (sample, class), and whether each sample is out of distribution.
        """
        standardized_inputs = self.scaler.standardize_features(concatenate_features(self.sources, values))
        return self.predict_probabilities(standardized_inputs), self.scaler.is_out_of_distribution(standardized_inputs)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the classifier as arrays. The keys are the stored format of weights.safetensors."""
        arrays = {"weights": self.weights} | {f"inputs/{key}": array for key, array in self.scaler.to_arrays().items()}
        for index, member in enumerate(self.members):
            arrays |= {f"{index}/{member.STORED_TYPE}/{key}": array for key, array in member.to_arrays().items()}
        return arrays

    @classmethod
    def from_arrays(cls, sources: Sequence[SourceCard], arrays: dict[str, np.ndarray]) -> Self:
        """Restore a classifier from the `sources` of its card and the result of `to_arrays`."""
        members = [_load_member(_select_arrays(arrays, f"{index}/")) for index in range(len(arrays["weights"]))]
        return cls(sources, InputScaler.from_arrays(_select_arrays(arrays, "inputs/")), members, arrays["weights"])


def _select_arrays(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """Return the arrays whose keys start with `prefix`, with the prefix removed."""
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}


def _load_member(arrays: dict[str, np.ndarray]) -> EnsembleMember:
    """Restore a member from arrays with the keys `<STORED_TYPE>/<name>`."""
    stored_type = next(iter(arrays)).partition("/")[0]
    member_classes = {LinearDiscriminant.STORED_TYPE: LinearDiscriminant, Svm.STORED_TYPE: Svm}
    if stored_type in member_classes:
        return member_classes[stored_type].from_arrays(_select_arrays(arrays, f"{stored_type}/"))
    from .network_fitting import Network  # Imports torch, which the other members do not need.

    return Network.from_arrays(_select_arrays(arrays, f"{Network.STORED_TYPE}/"))


def _compute_distances(standardized_inputs: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return the distances (sample, 2) from the mean and from the subspace of `axes`."""
    return np.linalg.norm([standardized_inputs, standardized_inputs - standardized_inputs @ axes.T @ axes], axis=2).T
