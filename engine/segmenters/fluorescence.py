"""The default segmenter of fluorescence captures: a graph cut on the Fo and Fm images."""

from typing import Any

from ...schemas.measuring import SegmentationSettings
from .interface import SegmenterInput

VERSION = 2
MODALITIES = ("fluorescence",)
SETTINGS_TYPE = SegmentationSettings


def segment_image(image: SegmenterInput, settings: SegmentationSettings) -> Any:
    """Return the `Segmentation` of the tissue that responds to the saturating pulse."""
    from ..imaging.fluorescence_mask import segment_fluorescence

    fo, fm = image.read_bands(("Fo", "Fm"))
    return segment_fluorescence(fo, fm, settings, image.pot_labels)
