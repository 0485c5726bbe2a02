"""The default segmenter of color images."""

from typing import Any

from ...schemas.measuring import SegmentationSettings

VERSION = 1
MODALITIES = ("rgb",)
SETTINGS_TYPE = SegmentationSettings


def segment_image(image: Any, settings: SegmentationSettings) -> Any:
    """Return the `Segmentation` of `image`, a `SegmenterInput` that also has `rgb_image` and `excluded_mask`."""
    from ..imaging.rgb_mask import segment_rgb

    return segment_rgb(image.rgb_image, settings, image.pot_labels, image.excluded_mask)
