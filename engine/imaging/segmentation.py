"""The result of a segmenter, and cropping to its region of interest."""

from dataclasses import dataclass

import numpy as np

from ...schemas.errors import InputError
from .colours import sample_pixels
from .filters import repeat_cells


@dataclass(frozen=True)
class Segmentation:
    """A plant `mask` (y, x), with the numbers (from 1) of the pots that need a flag."""

    mask: np.ndarray
    dead_pots: frozenset[int] = frozenset()  # Pots whose plant has almost no green tissue.
    dim_pots: frozenset[int] = frozenset()  # Pots whose plant fluoresces far less than the others.
    # The plant probability (y, x) as uint8, where 255 is certain, or None if the segmenter gives no confidence.
    probability: np.ndarray | None = None
    flags: str = ""  # The flags of every region, separated by commas.


def crop_to_roi(planes: np.ndarray, roi: tuple[int, int, int, int] | None) -> np.ndarray:
    """Return the part of `planes` (plane, y, x) in `roi` (left, top, right, bottom), which must have valid pixels."""
    left, top, right, bottom = roi or (0, 0, None, None)
    cropped_planes = np.ascontiguousarray(planes[:, top:bottom, left:right])
    if min(cropped_planes.shape[1:]) < 2 or not sample_pixels(cropped_planes).size:
        area_description = f"the region of interest {list(roi)}" if roi else "the image"
        raise InputError(
            f"{area_description} has too few valid pixels; the frame is {planes.shape[2]} × {planes.shape[1]}"
        )
    return cropped_planes


def pad_to_frame(mask: np.ndarray, roi: tuple[int, int, int, int] | None, frame_shape: tuple[int, ...]) -> np.ndarray:
    """Return `mask` (y, x), which covers `roi`, padded with zeros to `frame_shape`."""
    if roi is None:
        return mask
    left, top = roi[:2]
    return np.pad(mask, ((top, frame_shape[0] - top - mask.shape[0]), (left, frame_shape[1] - left - mask.shape[1])))


def encode_probability(mask: np.ndarray, doubt: np.ndarray, cell_width: int = 1) -> np.ndarray:
    """Return `Segmentation.probability` for `mask` (y, x), from the probability `doubt` that each label is wrong.

    Each element of `doubt` (y, x) covers `cell_width` × `cell_width` pixels.
    """
    encoded_doubt = repeat_cells((doubt * np.float32(255)).astype(np.uint8), cell_width, mask.shape)
    return encoded_doubt ^ -mask.view(np.uint8)  # For uint8, x ^ 255 is 255 − x.
