"""Find and decode the masks that users supply, in the forms in which image editors save them."""

from collections.abc import Collection, Sequence

import numpy as np

from ...schemas.errors import InputError
from ..common.paths import get_file_state, read_bytes
from .images import apply_orientation, decode_image, get_orientation, open_image, read_exif
from .listing import Listing

MASK_EXTENSIONS = (".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg")
_MAX_LABEL = 63  # An image without a brighter value holds label numbers, and has no antialiasing.
_MAX_BORDER_FRACTION = 0.9


class MaskError(InputError):
    """A mask file is unusable. Its capture is not at fault."""


def find_mask_files(
    listing: Listing, capture_id: str | None, stems: Sequence[str], camera_files: Collection[str] = ()
) -> dict[str, str]:
    """Return the paths of a capture's plant `mask` and `stem` mask in `listing`, by role.

    Args:
        listing: The mask directory.
        capture_id: The capture's id, if it has one. A file with this name takes precedence.
        stems: The names of its camera file, without extension.
        camera_files: Paths that are not masks.
    """
    id_names = [capture_id] if capture_id else []
    # Only a PNG may have the camera file's own name: another image of that name is a preview.
    patterns = {
        "mask": [(f"{name}{suffix}", MASK_EXTENSIONS) for name in id_names for suffix in ("_mask", "")]
        + [pattern for stem in stems for pattern in ((f"{stem}_mask", MASK_EXTENSIONS), (stem, (".png",)))],
        "stem": [(f"{name}_stem", MASK_EXTENSIONS) for name in (*id_names, *stems)],
    }
    paths_by_role = {}
    for role, role_patterns in patterns.items():
        for name, extensions in role_patterns:
            paths = [path for suffix in extensions if (path := listing.find_file(name + suffix))]
            if paths := [path for path in paths if path not in camera_files]:
                # An editor may save its result in another format, beside the exported file.
                paths_by_role[role] = max(paths, key=lambda path: get_file_state(path)[1]) if paths[1:] else paths[0]
                break
    return paths_by_role


def read_mask(path: str, shape: tuple[int, ...], capture_orientation: int = 1) -> np.ndarray:
    """Read a mask image as uint8 (y, x), with 1 on the plant.

    The plant is what is not black or, if it is painted on a transparent layer, what is opaque. A soft edge is divided
    at half its brightness. A mask is taken as a viewer displays it. If it fits only the capture's stored pixels, the
    EXIF `capture_orientation` is applied to it.

    Raises:
        MaskError: The image does not have the capture's `shape`, is a photograph, or is inverted.
    """
    pixels, alpha = decode_image(path, content := read_bytes(path))
    with open_image(path, content) as image:
        orientation = get_orientation(read_exif(image))
    mask = apply_orientation(_binarize_pixels(path, pixels, alpha), orientation)
    if mask.shape != shape and capture_orientation > 4 and mask.shape == shape[::-1]:
        mask = apply_orientation(mask, capture_orientation)
    if mask.shape != shape:
        actual_size = f"{mask.shape[1]} × {mask.shape[0]}"
        raise MaskError(f"the mask {path} is {actual_size} pixels, but its capture is {shape[1]} × {shape[0]}")
    return np.ascontiguousarray(mask, np.uint8)


def _binarize_pixels(path: str, pixels: np.ndarray, alpha: np.ndarray | None) -> np.ndarray:
    """Return the plant pixels (y, x) of an image's `pixels` (y, x, channel) and its `alpha` (y, x)."""
    brightness = np.maximum.reduce(list(pixels.transpose(2, 0, 1)))
    if alpha is not None and not (is_opaque := alpha > alpha.max() / 2).all():
        # An eraser leaves transparent holes in a mask whose background is still opaque black.
        if not 0.05 < np.mean(brightness[is_opaque] == 0 if is_opaque.any() else 0) < 1:
            return is_opaque
        brightness = brightness * is_opaque
    mask = _binarize_brightness(path, brightness)
    border_fraction = np.append(mask[[0, -1]], mask[:, [0, -1]]).mean()
    if border_fraction > _MAX_BORDER_FRACTION and not mask.all():
        raise MaskError(
            f"the mask {path} seems inverted: {border_fraction:.0%} of its border is not black. Paint the plant white "
            "on black or, if the plant does fill the frame, make the background transparent"
        )
    return mask


def _binarize_brightness(path: str, brightness: np.ndarray) -> np.ndarray:
    """Return the plant pixels (y, x), without the dim ones that antialiasing and JPEG compression create."""
    from scipy import ndimage  # Imported lazily, since planning needs only the file names.

    if brightness.max() <= _MAX_LABEL or brightness.min() == brightness.max():
        return brightness > 0
    if brightness.dtype != np.uint8:
        brightness = np.ceil(np.nan_to_num(brightness / np.nanmax(brightness)).clip(0) * 255).astype(np.uint8)
    counts, corner = np.bincount(brightness.ravel(), minlength=256), brightness[:-1, :-1]
    values, darkest, brightest = np.arange(256), int(brightness.min()), int(brightness.max())
    # A painted value fills areas, whereas the values of an edge or of noise differ from their neighbors.
    is_flat = (corner == brightness[1:, :-1]) & (corner == brightness[:-1, 1:])
    is_painted = np.bincount(corner[is_flat], minlength=256) > np.maximum(counts / 2, 8)
    background = darkest if is_painted[darkest] else 0
    is_painted[background] = False
    levels = (values - background) / (brightest - background)
    if counts[is_painted | (values <= background + 2) | (values >= brightest - 2)].sum() < 0.3 * brightness.size:
        raise MaskError(f"the mask {path} is a photograph; expected a white plant on a black background")
    # A plant that was cut out of a photograph has large areas of varying, intermediate values.
    is_intermediate = ((levels > 0.15) & (levels < 0.75) & ~is_painted)[brightness]
    if np.count_nonzero(ndimage.minimum_filter(is_intermediate, 5)) < 0.15 * counts[levels > 0.15].sum():
        foreground = (counts * (levels > 0.5)).argmax()
        return (is_painted | (values > (background + foreground) / 2))[brightness]
    return brightness > background
