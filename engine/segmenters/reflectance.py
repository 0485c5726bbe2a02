"""The default segmenter of hyperspectral captures: a graph cut on a false-color image."""

from typing import Any

from ...schemas.measuring import SegmentationSettings

VERSION = 2
MODALITIES = ("hyperspectral",)
SETTINGS_TYPE = SegmentationSettings


def segment_image(image: Any, settings: SegmentationSettings) -> Any:
    """Return the `Segmentation` of `image`, a `SegmenterInput` with the additional attribute `false_color_image`."""
    from ..imaging.segment import segment

    return segment(image.false_color_image, settings, image.pot_labels)
