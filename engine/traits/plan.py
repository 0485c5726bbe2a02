"""Compute all trait families of a capture in one pass over its pixels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...schemas.tables import TraitValue
from ..imaging.cube import Planes
from ..imaging.label_mask import LabelMask, PlantPart
from .interface import Quantity, TraitContext, TraitFamily


@dataclass(frozen=True)
class _PlaneSubset:
    """One family's planes. They are read-only, because other families share them."""

    planes: Planes
    indices: list[int]

    def __getitem__(self, index: int) -> np.ndarray:
        plane = self.planes[self.indices[index]].view()
        plane.flags.writeable = False
        return plane


class TraitPlan:
    """The `families` that apply to a capture. `weights` (plane, band) contains their planes, deduplicated."""

    def __init__(self, context: TraitContext, families: Iterable[TraitFamily]) -> None:
        self._context = context
        self._families: list[tuple[TraitFamily, list[int]]] = []
        plane_indices: dict[bytes, int] = {}
        for family in families:
            if context.description.modality in family.MODALITIES:
                weights = np.asarray(family.select_bands(context), np.float32)
                indices = [plane_indices.setdefault(row.tobytes(), len(plane_indices)) for row in weights]
                self._families.append((family, indices))
        self.weights = np.frombuffer(bytearray().join(plane_indices), np.float32).reshape(-1, context.band_count)

    def compute_traits(self, planes: Planes, label_mask: LabelMask) -> Iterator[TraitValue]:
        """Yield every family's values from `planes` (plane, pixel), which are the pixels combined by `weights`."""
        for family, indices in self._families:
            yield from family.compute_traits(self._context, _PlaneSubset(planes, indices), label_mask)

    def compute_quantities(self, planes: Planes, plants: Sequence[PlantPart]) -> Iterator[Quantity]:
        """Yield the per-pixel quantities of the families that have them."""
        for family, indices in self._families:
            if compute_quantities := getattr(family, "compute_quantities", None):
                yield from compute_quantities(self._context, _PlaneSubset(planes, indices), plants)
