"""Per-pixel maps of indices and fluorescence parameters, computed on demand within the stored mask."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...schemas.errors import SettingsError
from ..ledger.repositories.captures import CaptureInputs, CaptureRepository
from ..ledger.repositories.results import ResultRepository
from ..ledger.snapshot import Snapshot
from ..plugins.registries import TRAIT_FAMILIES
from ..storage import features
from ..storage.captures import StoredCapture
from ..storage.store import Store
from ..traits.plan import TraitPlan
from .modalities import create_modality_processor


@dataclass(frozen=True)
class MapGenerator:
    """Computes one capture's maps with the built-in trait families. It executes no plugin."""

    store: Store
    inputs: CaptureInputs
    mask_attempt_id: int | None

    def iter_maps(self, names: list[str] | None = None) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the name and the map (y, x) of each of `names` that the capture has, or by default of all its maps.

        NaN marks background and invalid pixels.
        """
        record, pairing, settings, _ = self.inputs
        if self.mask_attempt_id is None:
            raise SettingsError(f"capture {record.capture_id} has no current mask: `phenomill run` computes it")
        capture = StoredCapture(self.store, record, pairing)
        processor = create_modality_processor(capture, settings)
        label_mask = features.read_mask(self.store, self.mask_attempt_id).label_mask
        plan = TraitPlan(processor.trait_context, TRAIT_FAMILIES.load_builtins().values())
        pixel_indices, plants = label_mask.pixel_indices, label_mask.get_plant_parts()
        reduction = processor.reduce_pixels(pixel_indices, None, plan.weights)
        for quantity in plan.compute_quantities(reduction.planes, plants):
            if quantity.values is not None and (names is None or quantity.name in names):
                image = np.full(label_mask.image.shape, np.nan, np.float32)
                image.ravel()[pixel_indices] = np.where(np.isfinite(quantity.values), quantity.values, np.nan)
                for region in quantity.region_reasons:
                    image.ravel()[pixel_indices[plants[region - 1].span]] = np.nan
                yield quantity.name, image


def create_map_generators(snapshot: Snapshot, capture_ids: list[str]) -> list[MapGenerator]:
    """Return a generator for each of `capture_ids`, the latest captures first."""
    inputs_by_id = CaptureRepository(snapshot).get_inputs(capture_ids)
    heads = ResultRepository(snapshot).get_heads("mask", capture_ids, include_stale=False)
    attempt_ids = {capture_id: head.attempt_id for capture_id, head in heads.items()}
    return [
        MapGenerator(snapshot.store, inputs, attempt_ids.get(capture_id)) for capture_id, inputs in inputs_by_id.items()
    ]


def compute_trait_maps(snapshot: Snapshot, capture_id: str, names: list[str] | None = None) -> dict[str, np.ndarray]:
    """Return a capture's maps (y, x) by name: those of `names`, or by default all."""
    (generator,) = create_map_generators(snapshot, [capture_id])
    return dict(generator.iter_maps(names))
