"""Find algae and flowers in a false-color image with infrared, which single pixels cannot tell from leaves."""

import numpy as np
from scipy import ndimage

from .attached_objects import find_attached_objects
from .colours import FalseColorImage
from .filters import dilate_mask, erode_mask

_MIN_AREA = 20
_MAX_FILM_COVERAGE = 0.6


def find_algae(color_image: FalseColorImage, mask: np.ndarray, seed_mask: np.ndarray) -> np.ndarray:
    """Return the pixels of `mask` (y, x) that are a film of algae or moss. `seed_mask` is surely green.

    A film is darker in the infrared than the leaves and absorbs less red, and its spectrum is a mixture of theirs
    with the soil around it. A shaded leaf is only darker, and a senescent leaf only absorbs less.
    """
    algae_mask, planes = np.zeros(mask.shape, bool), color_image.planes
    spectra = planes.reshape(len(planes), -1)
    red_index, infrared_index = color_image.get_plane_index("red"), color_image.get_plane_index("infrared")
    seed_indices = np.flatnonzero(seed_mask)
    seed_spectra = spectra[:, seed_indices[:: len(seed_indices) // 2000 + 1]]
    contrasts = seed_spectra[infrared_index] - seed_spectra[red_index]
    if len(contrasts) < _MIN_AREA:
        return algae_mask
    leaf = np.nanmedian(seed_spectra[:, contrasts >= 0.75 * np.quantile(contrasts, 0.97)], axis=1)
    pixel_indices = np.flatnonzero(mask)
    red, infrared = spectra[red_index, pixel_indices], spectra[infrared_index, pixel_indices]
    is_weak = (infrared < 0.7 * leaf[infrared_index]) & (
        red > (leaf[red_index] / leaf[infrared_index] + 0.05) * infrared
    )
    weak_mask = np.zeros(mask.shape, bool)
    weak_mask.ravel()[pixel_indices[is_weak]] = True
    core_mask = erode_mask(weak_mask, 2)  # The mixed pixels along a leaf's edge are weak too.
    if not core_mask.any():
        return algae_mask
    labels = np.empty(mask.shape, np.int32)
    ndimage.label(dilate_mask(core_mask, 2), output=labels)
    for label, bounds in enumerate(ndimage.find_objects(labels), 1):
        box = tuple(slice(max(span.start - 6, 0), span.stop + 6) for span in bounds)
        patch_mask = labels[box] == label
        soil_mask = dilate_mask(patch_mask, 5) & ~dilate_mask(mask[box])
        if min(np.count_nonzero(patch_mask), np.count_nonzero(soil_mask)) >= _MIN_AREA:
            patch, soil = (np.median(planes[:, *box][:, region], axis=1) for region in (patch_mask, soil_mask))
            if _is_film(patch, leaf, soil, red_index):
                algae_mask[box] |= dilate_mask(patch_mask, 3) & weak_mask[box]
    if algae_mask.any():  # The strips of the same film between leaves are too narrow to be tested.
        film = np.median(planes[:, algae_mask], axis=1, keepdims=True)
        weak_mask[weak_mask] = np.linalg.norm(planes[:, weak_mask] - film, axis=0) < 0.15 * np.linalg.norm(film)
        algae_mask |= dilate_mask(erode_mask(weak_mask), 2) & weak_mask
    return algae_mask


def _is_film(spectrum: np.ndarray, leaf: np.ndarray, soil: np.ndarray, red_index: int) -> bool:
    """Return whether `spectrum` (plane) is a mixture of `leaf` and `soil` in which the leaf covers little."""
    coverage = (spectrum - soil) @ (leaf - soil) / max((leaf - soil) @ (leaf - soil), 1e-12)
    residual = spectrum - soil - coverage * (leaf - soil)
    is_mixture = (
        np.linalg.norm(residual) < 0.1 * np.linalg.norm(spectrum) and residual[red_index] < 0.2 * spectrum[red_index]
    )
    return bool(is_mixture and coverage < _MAX_FILM_COVERAGE)


def find_flowers(color_image: FalseColorImage, mask: np.ndarray, green_mask: np.ndarray) -> np.ndarray:
    """Return the white flowers (y, x) among the leaves of `green_mask`, which are missing from the plant's `mask`.

    Petals scatter infrared as leaves do. They are only found where nothing else next to the plant is as bright.
    """
    flower_mask, infrared = np.zeros(mask.shape, bool), color_image.planes[color_image.get_plane_index("infrared")]
    if not green_mask.any():
        return flower_mask
    bright_mask = (infrared > 0.9 * np.nanmedian(infrared[green_mask][::7])) & ~mask
    contact_area = np.count_nonzero(bright_mask & dilate_mask(mask, 2))
    if contact_area < _MIN_AREA / 2 or np.count_nonzero(bright_mask) > 3 * np.count_nonzero(mask):
        return flower_mask
    other_area = 0
    for candidate in find_attached_objects(bright_mask, green_mask, _MIN_AREA):
        if candidate.is_flower():
            flower_mask[candidate.box] |= candidate.mask
        else:
            other_area += candidate.area
    return flower_mask & (other_area <= np.count_nonzero(flower_mask))
