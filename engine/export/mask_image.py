"""The image file of a stored mask."""

from pathlib import Path

import numpy as np
from PIL import Image

from ..storage import features
from ..storage.store import Store


def write_mask_image(store: Store, attempt_id: int, path: Path) -> None:
    """Write the mask stored under `attempt_id` to `path` as a PNG, with 255 on the plant and 0 elsewhere."""
    plant_mask = features.read_mask(store, attempt_id).label_mask.image > 0
    Image.fromarray(plant_mask * np.uint8(255)).save(path, compress_level=1)
