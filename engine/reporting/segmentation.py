"""The report on a segmentation model."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from ...schemas.cards import SegmentationCard
from .rendering import encode_data_url, render_template

_LONG_SIDE_PIXELS = 480
_MAX_IMAGE_COUNT = 8
_EXTRA_COLOR, _MISSED_COLOR = (255, 0, 200), (0, 190, 255)


class MaskComparison(NamedTuple):
    """One training image as a uint8 `thumbnail` (y, x, 3), with its masks (y, x) at full resolution."""

    thumbnail: np.ndarray
    supplied_mask: np.ndarray
    trained_mask: np.ndarray
    default_mask: np.ndarray
    held_out_mask: np.ndarray


def render_segmentation_report(
    name: str, card: SegmentationCard, comparisons: Sequence[MaskComparison], rejection_reason: str | None
) -> str:
    """Render the HTML report on the model `name`. `comparisons` are in the order of `card.held_out`."""
    pairs = sorted(zip(card.held_out, comparisons, strict=True), key=lambda pair: pair[0].dice)[:_MAX_IMAGE_COUNT]
    figures = [
        (row, _draw_errors(comparison, comparison.trained_mask), _draw_errors(comparison, comparison.default_mask))
        for row, comparison in pairs
    ]
    return render_template(
        "segmentation.html", name=name, card=card, figures=figures, rejection_reason=rejection_reason
    )


def _draw_errors(comparison: MaskComparison, mask: np.ndarray) -> str:
    """Return a data URL of the image with the errors of `mask`, darkened where it was not held out."""
    scale = _LONG_SIDE_PIXELS / max(mask.shape)
    height, width = (max(round(side * scale), 1) for side in mask.shape)
    image = Image.fromarray(comparison.thumbnail).resize((width, height), Image.Resampling.BICUBIC)
    layers = (
        (_EXTRA_COLOR, 255, mask & ~comparison.supplied_mask),
        (_MISSED_COLOR, 255, comparison.supplied_mask & ~mask),
        ((0, 0, 0), 150, ~comparison.held_out_mask),
    )
    for color, opacity, layer_mask in layers:
        image.paste(color, Image.fromarray(layer_mask * np.uint8(opacity)).resize(image.size, Image.Resampling.BOX))
    image.save(buffer := io.BytesIO(), "JPEG", quality=85, subsampling=0)
    return encode_data_url(buffer.getvalue(), "image/jpeg")
