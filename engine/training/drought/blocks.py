"""Read the superpixels of several captures as one block of training rows. This runs on the workers."""

from functools import lru_cache, partial

import numpy as np

from ....schemas.training import DroughtSettings
from ...imaging.label_mask import find_region_indices
from ...models.drought.block_operations import build_rows
from ...storage import features
from ...storage.store import Store


def read_rows(
    store: Store, regions: list[tuple[int, int, int, str]], wavelengths: np.ndarray, settings: DroughtSettings
) -> np.ndarray:
    """Return the training rows (superpixel, column) of `regions`.

    Args:
        store: The project's store.
        regions: Tuples of group index, features attempt id, region number and content digest. The digest seeds the
            sampling, so the same files give the same model in any project.
        wavelengths: The wavelengths in nm to which the spectra are resampled.
        settings: The training settings.
    """
    blocks, read_superpixels = [], lru_cache(1)(partial(features.read_superpixels, store))
    for group_index, attempt_id, region, content_digest in regions:
        superpixels = read_superpixels(attempt_id)
        region_superpixels = superpixels.take(find_region_indices(superpixels.part, region))
        seeds = [settings.seed, int(content_digest, 16) + region - 1]
        blocks.append(build_rows(region_superpixels, group_index, wavelengths, seeds, settings))
    return np.concatenate(blocks)
