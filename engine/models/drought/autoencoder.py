"""A trained stacked autoencoder. Inference uses only NumPy, so workers do not import torch."""

from dataclasses import dataclass
from typing import Self

import numpy as np

Layer = tuple[np.ndarray, np.ndarray]  # Weights (inputs, outputs) and bias.


def _apply_sigmoid(values: np.ndarray) -> np.ndarray:
    # Computed in place with tanh, which NumPy vectorizes and which cannot overflow.
    values *= 0.5
    np.tanh(values, out=values)
    values += 1
    values *= 0.5
    return values


@dataclass(frozen=True)
class Autoencoder:
    """Standardizes and encodes spectra. `layers` are ordered from the first encoder to the last decoder."""

    mean: np.ndarray
    scale: np.ndarray
    layers: list[Layer]
    linear_output: bool = True

    def standardize_spectra(self, spectra: np.ndarray) -> np.ndarray:
        """Return `spectra` (sample, band) standardized with the training mean and scale."""
        return (spectra - self.mean) / self.scale

    def encode(self, spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the codes (sample, code) and mean squared reconstruction errors of `spectra` (sample, band)."""
        activations = codes = standardized_spectra = self.standardize_spectra(spectra)
        for layer_number, (weights, bias) in enumerate(self.layers, 1):
            activations = activations @ weights
            activations += bias
            if layer_number < len(self.layers) or not self.linear_output:
                _apply_sigmoid(activations)
            if 2 * layer_number == len(self.layers):
                codes = activations
        activations -= standardized_spectra
        return codes, np.einsum("ij,ij->i", activations, activations) / activations.shape[1]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the autoencoder as arrays. The keys are the stored format of weights.safetensors."""
        arrays = {"mean": self.mean, "scale": self.scale, "linear_output": np.array(self.linear_output)}
        for layer_index, (weights, bias) in enumerate(self.layers):
            arrays |= {f"weights_{layer_index}": weights, f"bias_{layer_index}": bias}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        """Restore an autoencoder from the result of `to_arrays`."""
        layer_indices = range(sum(key.startswith("weights_") for key in arrays))
        layers = [(arrays[f"weights_{layer_index}"], arrays[f"bias_{layer_index}"]) for layer_index in layer_indices]
        return cls(arrays["mean"], arrays["scale"], layers, bool(arrays["linear_output"]))
