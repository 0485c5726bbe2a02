"""The wavelengths that a set of captures has in common."""

import numpy as np

from ...schemas.errors import ModelError
from ..imaging.bands import compute_band_weights
from ..ledger.snapshot import Snapshot
from ..query.training_data import list_camera_bands

MIN_VALID_FRACTION = 0.8  # A band is used if it is valid in this fraction of the spectra.


def find_shared_wavelengths(snapshot: Snapshot, attempt_ids: list[int]) -> np.ndarray:
    """Return the valid wavelengths in nm of the most frequent camera that all other cameras cover.

    Args:
        snapshot: The project state to query.
        attempt_ids: The attempts of the captures' features.
    """
    cameras = [
        (instrument, np.round(bands, 3))
        for instrument, bands in list_camera_bands(snapshot, attempt_ids, MIN_VALID_FRACTION)
    ]
    wavelengths = cameras[0][1] if cameras else np.empty(0)
    for _, bands in cameras[1:]:
        wavelengths = wavelengths[np.isfinite(compute_band_weights(bands, wavelengths)[:, 0])]
    if len(wavelengths) < 3 or (
        len(cameras) > 1 and np.ptp(wavelengths) < 0.25 * min(np.ptp(bands) for _, bands in cameras)
    ):
        ranges = "; ".join(dict.fromkeys(f"{name}, {bands[0]:.0f}–{bands[-1]:.0f} nm" for name, bands in cameras))
        raise ModelError(
            f"the cameras share too few wavelengths ({ranges}): train on one, with --instrument or --experiment"
        )
    return wavelengths
