"""A label mask of regions (plants) and their organs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ...schemas.catalog import ORGANS

CODES_PER_REGION = 4


def find_region_indices(codes: np.ndarray, region: int) -> np.ndarray:
    """Return the indices of the label `codes` that belong to `region`."""
    return np.flatnonzero(codes // CODES_PER_REGION == region)


@dataclass(frozen=True)
class PlantPart:
    """One organ of one region. Its pixels are `LabelMask.pixel_indices[span]`, and its label codes are `codes`."""

    region: int
    organ: str
    codes: range
    span: slice
    absence_reason: str | None  # The reason why the part has no pixels, or None if it is not empty.

    @property
    def area(self) -> int:
        return self.span.stop - self.span.start


@dataclass(frozen=True)
class LabelMask:
    """A label `image` (y, x): 4 × region + organ on the plant, and 0 elsewhere. Regions are numbered from 1."""

    image: np.ndarray
    region_count: int = 1

    @classmethod
    def from_single_plant(cls, organ_labels: np.ndarray) -> Self:
        """Return the mask of one plant from its `organ_labels` (y, x)."""
        return cls((organ_labels + np.uint8(CODES_PER_REGION)) * (organ_labels > 0).astype(np.uint16))

    @classmethod
    def from_regions(cls, organ_labels: np.ndarray, region_labels: np.ndarray, region_count: int) -> Self:
        """Return the mask of `region_count` plants from their `organ_labels` and `region_labels`, both (y, x)."""
        return cls(
            (region_labels.astype(np.uint16) * np.uint16(CODES_PER_REGION) + organ_labels) * (region_labels > 0),
            region_count,
        )

    @cached_property
    def pixel_indices(self) -> np.ndarray:
        """The flat indices of the plant pixels, sorted by label code so that every part is one slice of them."""
        indices = np.flatnonzero(self.image > 0)
        return indices[np.argsort(self.image.ravel()[indices], kind="stable")]

    @cached_property
    def codes(self) -> np.ndarray:
        """The label code of each of `pixel_indices`."""
        return self.image.ravel()[self.pixel_indices]

    def __iter__(self) -> Iterator[PlantPart]:
        start_offsets = np.searchsorted(self.codes, np.arange(CODES_PER_REGION * (self.region_count + 1) + 1)).tolist()
        for region in range(1, self.region_count + 1):
            first_code = CODES_PER_REGION * region
            is_empty = start_offsets[first_code] == start_offsets[first_code + CODES_PER_REGION]
            for organ_index, organ in enumerate(ORGANS):
                codes = (
                    range(first_code + organ_index, first_code + organ_index + 1)
                    if organ_index
                    else range(first_code, first_code + CODES_PER_REGION)
                )
                span = slice(start_offsets[codes.start], start_offsets[codes.stop])
                absence_reason = f"no {'plant' if is_empty else organ} was found" if span.start == span.stop else None
                yield PlantPart(region, organ, codes, span, absence_reason)

    def get_plant_parts(self) -> list[PlantPart]:
        """Return the whole-plant part of each region."""
        return [part for part in self if part.organ == "plant"]

    def get_region_areas(self) -> list[int]:
        """Return each region's area in pixels."""
        return [plant.area for plant in self.get_plant_parts()]

    def get_part_mask(self, part: PlantPart) -> np.ndarray:
        """Return the mask (y, x) of a non-empty `part`, cropped to the lines that it spans."""
        first_line, last_line = (
            reduce_function(self.pixel_indices[part.span]) // self.image.shape[1]
            for reduce_function in (np.min, np.max)
        )
        lines = self.image[first_line : last_line + 1]
        return (lines >= part.codes.start) & (lines < part.codes.stop)

    def find_border_regions(self, roi: tuple[int, int, int, int] | None = None) -> set[int]:
        """Return the regions that touch the image's border, or the top or a side of `roi` (left, top, right, bottom).

        The bottom of `roi` is ignored, since it serves to crop the pot.
        """
        left, top, right, _ = roi or (0, 0, self.image.shape[1], 0)
        cropped_image = self.image[top:, left:right]
        border_codes = np.append(cropped_image[[0, -1]], cropped_image[:, [0, -1]]) if cropped_image.size else []
        return set(np.unique(np.floor_divide(border_codes, CODES_PER_REGION)).tolist()) - {0}
