"""The trait family of a plant's size and shape."""

from collections.abc import Iterator

import numpy as np

from ...schemas.catalog import SHAPE_TRAITS, Trait
from ...schemas.tables import TraitValue
from ..imaging.cube import Planes
from ..imaging.label_mask import LabelMask
from .interface import TraitContext

VERSION = 1
MODALITIES = ("hyperspectral", "fluorescence", "rgb")


def declare_traits() -> tuple[Trait, ...]:
    """Return the shape traits."""
    return SHAPE_TRAITS


def select_bands(context: TraitContext) -> np.ndarray:
    """Return weights (0, band): shape needs only the mask."""
    return np.zeros((0, context.band_count), np.float32)


def compute_traits(context: TraitContext, planes: Planes, label_mask: LabelMask) -> Iterator[TraitValue]:
    """Yield the areas of every organ, and the outline traits of each whole plant."""
    pixel_size_mm = context.settings.pixel_size_mm
    for part in label_mask:
        area = part.area
        values = {"area_px": area, "area_mm2": pixel_size_mm and area * pixel_size_mm**2}
        if part.organ == "plant":
            values |= dict.fromkeys(trait.trait for trait in SHAPE_TRAITS if trait.trait not in values)
            values |= measure_outline(label_mask.get_part_mask(part)) if area else {}
        for trait, value in values.items():
            reason = part.absence_reason or ("traits.pixel_size_mm is not set" if value is None else None)
            yield TraitValue(part.region, part.organ, trait, None if reason else value, reason)


def measure_outline(mask: np.ndarray) -> dict[str, float]:
    """Return the outline traits of a non-empty boolean `mask` (y, x) by name, with each pixel as a unit square."""
    from ..imaging.mask_operations import compute_hull_area, find_occupied_indices

    rows, columns = find_occupied_indices(mask)
    area, convex_area = np.count_nonzero(mask), compute_hull_area(mask)
    inner_edge_count = np.count_nonzero(mask[1:] & mask[:-1]) + np.count_nonzero(mask[:, 1:] & mask[:, :-1])
    return {
        "width_px": float(columns[-1] - columns[0] + 1),
        "height_px": float(rows[-1] - rows[0] + 1),
        "perimeter_px": float((4 * area - 2 * inner_edge_count) * np.pi / 4),
        "hull_area_px": convex_area,
        "solidity": float(area / convex_area),
    }
