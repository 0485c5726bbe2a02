"""A trained segmenter, and its masks and probabilities."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage, special

from .blending import blend_codes
from .features import CELL_SIZE
from .inference import CODES_PER_LOGIT, PLANT_CODE, predict_codes
from .novelty import compute_novel_fraction

# Between these fractions of novel cells, the probability moves from the network's to 0.5.
_NOVEL_PLANT_RANGE, _NOVEL_IMAGE_RANGE = (0.1, 0.6), (0.3, 0.8)
_MIN_COMPONENT_PROBABILITY = 0.7  # A component with a lower mean is more often a stone or noise than a leaf.
_METADATA_KEYS = ("gain", "temperature", "plant_colors", "image_colors", "default_weight")


@dataclass(frozen=True)
class SegmentationModel:
    """A network with the values that scale its input and calibrate its output.

    Attributes:
        weights: The network's arrays by name.
        gain: The factor that scales an image for the network.
        temperature: The divisor of the logits that makes the expected Dice match the held-out Dice.
        plant_colors: The color prototypes of the training plants.
        image_colors: The color prototypes of the whole training images.
        default_weight: The weight of the default segmenter's logits, from 0 to 1. The network's have the remainder.
    """

    weights: dict[str, np.ndarray]
    gain: float
    temperature: float
    plant_colors: np.ndarray
    image_colors: np.ndarray
    default_weight: float

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to store, by name."""
        values = self.gain, self.temperature, self.plant_colors, self.image_colors, self.default_weight
        return self.weights | dict(zip(_METADATA_KEYS, map(np.asarray, values), strict=True))

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        """Return the model whose `to_arrays` are `arrays`."""
        gain, temperature, plant_colors, image_colors, default_weight = (arrays[key] for key in _METADATA_KEYS)
        weights = {name: array for name, array in arrays.items() if name not in _METADATA_KEYS}
        return cls(weights, gain.item(), temperature.item(), plant_colors, image_colors, default_weight.item())

    def segment(
        self,
        planes: np.ndarray,
        min_area: int,
        invalid_mask: np.ndarray | None = None,
        default_probability: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find the plants in an image.

        Args:
            planes: The image (band, y, x), encoded like the training images.
            min_area: Connected components with fewer pixels are removed from the mask.
            invalid_mask: The pixels (y, x) that cannot be plant.
            default_probability: The default segmenter's probability (y, x) as uint8, unless `default_weight` is 0.

        Returns:
            The boolean mask (y, x), and the plant probability (y, x) as uint8, where 255 is certain.
        """
        codes, cells = predict_codes(self.weights, planes, self.gain)
        codes = blend_codes(codes, default_probability, self.default_weight)
        is_plant_cell = codes[2::CELL_SIZE, 2::CELL_SIZE][: cells.shape[1], : cells.shape[2]] >= PLANT_CODE
        plant_novelty = compute_novel_fraction(cells, is_plant_cell, self.plant_colors)
        image_novelty = compute_novel_fraction(cells, np.ones_like(is_plant_cell), self.image_colors)
        probabilities = compute_code_probabilities(self.temperature)
        probabilities[PLANT_CODE:] += (0.5 - probabilities[PLANT_CODE:]) * np.interp(
            plant_novelty, _NOVEL_PLANT_RANGE, (0, 1)
        )
        probabilities += (0.5 - probabilities) * np.interp(image_novelty, _NOVEL_IMAGE_RANGE, (0, 1))
        lookup_table = np.rint(255 * probabilities).astype(np.uint8)
        probability = np.frombuffer(bytearray(codes).translate(lookup_table), np.uint8).reshape(codes.shape)
        if invalid_mask is not None:
            codes[invalid_mask] = probability[invalid_mask] = 0
        return select_plant_pixels(codes, min_area), probability


def compute_code_probabilities(temperature: float) -> np.ndarray:
    """Return the plant probability of each of the 256 logit codes."""
    probabilities = special.expit((np.arange(256) + 0.5 - PLANT_CODE) / CODES_PER_LOGIT / temperature)
    # The tails are cut, or the large background of a small plant would sum to more probability than the plant.
    return np.clip((probabilities - 0.03) / 0.94, 0, 1)


def select_plant_pixels(codes: np.ndarray, min_area: int) -> np.ndarray:
    """Return the mask of the logit `codes` (y, x), without components that are under `min_area` pixels or doubtful."""
    mask = codes >= PLANT_CODE
    labels = np.empty(mask.shape, np.int32)
    ndimage.label(mask, np.ones((3, 3)), labels)
    pixel_labels = labels[mask]
    areas = np.bincount(pixel_labels)
    probability_sums = np.bincount(pixel_labels, compute_code_probabilities(1)[codes[mask]])
    mask[mask] = ((areas >= min_area) & (probability_sums > _MIN_COMPONENT_PROBABILITY * areas))[pixel_labels]
    return mask
