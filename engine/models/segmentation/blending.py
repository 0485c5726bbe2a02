"""Blend the network's logits with the default segmenter's, which adapts to each image and so makes other errors."""

import numpy as np

from .inference import CODES_PER_LOGIT, PLANT_CODE

# The candidates for the default segmenter's weight. With none of them can it override a saturated logit code.
DEFAULT_WEIGHTS = (0.0, 0.2, 0.4)
_PROBABILITY_OFFSET = 5  # In units of 1/255. It limits the default segmenter's logit to about ±4.


def blend_codes(codes: np.ndarray, default_probability: np.ndarray | None, default_weight: float) -> np.ndarray:
    """Return the logit codes (y, x) of the weighted mean of the network's logits and the default segmenter's.

    Args:
        codes: The network's uint8 logit codes (y, x).
        default_probability: The default segmenter's plant probability (y, x) as uint8, or None if its weight is 0.
        default_weight: The default segmenter's weight, from 0 to 1. If it is 0, `codes` itself is returned.
    """
    if not default_weight:
        return codes
    if default_probability is None:
        raise ValueError(f"default_probability is None, but default_weight is {default_weight}")
    levels = np.arange(256)
    default_logits = np.log((levels + _PROBABILITY_OFFSET) / (255 - levels + _PROBABILITY_OFFSET))
    default_codes = PLANT_CODE + CODES_PER_LOGIT * default_logits
    lookup_table = (1 - default_weight) * (levels[:, None] + 0.5) + default_weight * default_codes
    return lookup_table.astype(np.uint8).ravel()[codes.astype(np.uint16) << 8 | default_probability]
