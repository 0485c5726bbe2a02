"""The trait family of a plant's height above its pot, in a side view."""

from collections.abc import Iterator

import numpy as np

from ...schemas.catalog import HEIGHT_TRAITS, STEM, Trait
from ...schemas.tables import TraitValue
from ..imaging.cube import Planes
from ..imaging.label_mask import CODES_PER_REGION, LabelMask, PlantPart
from .interface import TraitContext
from .shape import select_bands as select_bands

VERSION = 1
MODALITIES = ("rgb",)
_NO_BASE_REASON = "it is a top view or segmentation.stems is false, and traits.pot_top_px is not set"
_SAMPLE_SIZE = 2000
_AXIS_HALF_WIDTH = 0.04  # As a fraction of the plant's width.


def declare_traits() -> tuple[Trait, ...]:
    """Return the height traits."""
    return HEIGHT_TRAITS


def compute_traits(context: TraitContext, planes: Planes, label_mask: LabelMask) -> Iterator[TraitValue]:
    """Yield each plant's height above `traits.pot_top_px` or, without that setting, above its own base."""
    pot_top, pixel_size_mm = context.settings.pot_top_px, context.settings.pixel_size_mm
    for plant in label_mask.get_plant_parts():
        height, reason = None, plant.absence_reason or (None if pot_top or context.has_stems else _NO_BASE_REASON)
        if not reason:
            top = int(label_mask.pixel_indices[plant.span].min()) // label_mask.image.shape[1]
            height = max((pot_top or _find_base_line(label_mask, plant) + 1) - top, 0)
        flags = "pot_top_assumed" if not (reason or pot_top) else ""
        yield TraitValue(plant.region, plant.organ, "height_above_pot_px", height, reason, flags)
        reason = reason or (None if pixel_size_mm else "traits.pixel_size_mm is not set")
        height_mm = None if height is None or pixel_size_mm is None else height * pixel_size_mm
        yield TraitValue(plant.region, plant.organ, "height_above_pot_mm", height_mm, reason, "" if reason else flags)


def _find_base_line(label_mask: LabelMask, plant: PlantPart) -> int:
    """Return the line of the foot of the stem or, without a stem, of the lowest pixel near the plant's vertical axis.

    The plant's lowest pixel may belong to a leaf that hangs below the rim of the pot.
    """
    pixel_indices, width = label_mask.pixel_indices[plant.span], label_mask.image.shape[1]
    if len(stem_indices := pixel_indices[label_mask.codes[plant.span] % CODES_PER_REGION == STEM]):
        return int(stem_indices.max()) // width
    columns = np.sort(pixel_indices[:: plant.area // _SAMPLE_SIZE + 1] % width)
    axis, half_width = columns[len(columns) // 2], int(_AXIS_HALF_WIDTH * (columns[-1] - columns[0]))
    codes = label_mask.image[:, max(axis - half_width, 0) : axis + half_width + 1]
    return int(np.flatnonzero((codes // CODES_PER_REGION == plant.region).any(axis=1))[-1])
