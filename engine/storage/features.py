"""Masks and superpixels, which models and reports read instead of a cube."""

from dataclasses import dataclass

import numpy as np

from ..imaging.label_mask import LabelMask
from ..models.superpixels import Superpixels
from . import keys
from .groups import GroupWriter, open_result_group
from .store import Store

MAX_THUMBNAIL_SIDE = 360  # In pixels.


@dataclass(frozen=True)
class StoredMask:
    """A capture's label mask and the flags of its regions."""

    label_mask: LabelMask
    flags: list[str]  # One element per region.
    confidences: list[float] | None = None  # One element per region, if the segmenter gave a probability.


def write_mask(store: Store, attempt_id: int, mask: StoredMask, thumbnail: np.ndarray) -> None:
    """Write `mask` and its `thumbnail`, shaped (y, x, 3), under `attempt_id`."""
    group = GroupWriter(store, keys.get_group_key(keys.MASKS, attempt_id))
    group.write_array("parts", ("y", "x"), mask.label_mask.image)
    group.write_array("picture", ("picture_y", "picture_x", "rgb"), thumbnail)
    group.close(regions=mask.label_mask.region_count, flags=mask.flags, confidences=mask.confidences)


def read_mask(store: Store, attempt_id: int) -> StoredMask:
    """Return the mask that was written under `attempt_id`."""
    group = open_result_group(store, keys.MASKS, attempt_id)
    label_mask = LabelMask(group["parts"][...], group.attributes["regions"])
    return StoredMask(label_mask, group.attributes["flags"], group.attributes.get("confidences"))


def read_thumbnail(store: Store, attempt_id: int) -> np.ndarray:
    """Return the RGB thumbnail, shaped (y, x, 3), that is stored with a mask."""
    return open_result_group(store, keys.MASKS, attempt_id)["picture"][...]


def write_superpixels(store: Store, attempt_id: int, superpixels: Superpixels, labels: np.ndarray) -> None:
    """Write `superpixels` and their `labels` image, shaped (y, x), under `attempt_id`."""
    group = GroupWriter(store, keys.get_group_key(keys.FEATURES, attempt_id))
    properties = {
        "part": superpixels.part,
        "area": superpixels.area,
        "interior": superpixels.interior,
        "invalid": superpixels.invalid,
    }
    group.write_array("labels", ("y", "x"), labels.astype(np.min_scalar_type(len(superpixels.area))))
    group.write_array("spectra", ("superpixel", "band"), superpixels.spectra)
    group.write_array("properties", ("property", "superpixel"), np.stack(list(properties.values())).astype(np.float32))
    group.close(wavelengths=superpixels.wavelengths.tolist(), properties=list(properties))


def read_superpixels(store: Store, attempt_id: int) -> Superpixels:
    """Return the superpixels that were written under `attempt_id`."""
    group = open_result_group(store, keys.FEATURES, attempt_id)
    properties = dict(zip(group.attributes["properties"], group["properties"][...], strict=True))
    return Superpixels(
        group["spectra"][...],
        np.array(group.attributes["wavelengths"]),
        part=properties["part"],
        area=properties["area"],
        interior=properties["interior"],
        invalid=properties["invalid"],
    )


def read_superpixel_image(store: Store, attempt_id: int) -> np.ndarray:
    """Return each pixel's superpixel number, shaped (y, x). Numbers start at 1, and 0 is background."""
    return open_result_group(store, keys.FEATURES, attempt_id)["labels"][...]
