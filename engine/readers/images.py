"""Decoding of single images: bands, color images and label images."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, ImageFile

from ...schemas.errors import InputError, PhenomillError
from ..common.paths import read_bytes
from .scan import IncompleteCaptureError

MAX_IMAGE_PIXELS = 80_000_000


@contextmanager
def open_image(path: str, content: bytes, formats: tuple[str, ...] | None = None) -> Iterator[ImageFile.ImageFile]:
    """Open `content`, the bytes of `path`, without decoding it. Pillow's errors in the block become `InputError`."""
    try:
        with Image.open(io.BytesIO(content), formats=formats) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except PhenomillError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{path} exceeds the limit of {MAX_IMAGE_PIXELS:,} pixels per image") from None
    except Image.UnidentifiedImageError:
        raise IncompleteCaptureError(
            f"{path} cannot be read as an image: it is empty, truncated or in an unknown format"
        ) from None
    except (OSError, SyntaxError, ValueError) as error:
        raise IncompleteCaptureError(f"{path} cannot be read as an image: {error}") from None


def read_exif(image: Image.Image) -> Image.Exif:
    """Return the EXIF tags in the header of `image`. The `getexif` of a PNG would decode it to find later ones."""
    return Image.Image.getexif(image)


def get_orientation(exif: Image.Exif) -> int:
    """Return the orientation in `exif`, from 1 to 8. It is 1 (upright) if the tag is missing or invalid."""
    return int(orientation) if (orientation := exif.get(ExifTags.Base.Orientation, 1)) in range(1, 9) else 1


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return an upright view of `pixels` (..., y, x), which are stored in the EXIF `orientation`."""
    pixels = pixels.swapaxes(-1, -2) if orientation > 4 else pixels
    return pixels[..., :: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def decode_image(path: str, content: bytes, apply_palette: bool = True) -> tuple[np.ndarray, np.ndarray | None]:
    """Decode an image file.

    Args:
        path: The file's path, for error messages.
        content: The file's bytes.
        apply_palette: Whether a palette image gives its colors instead of its indices.

    Returns:
        The pixels (y, x, 1 or 3), and the alpha channel (y, x) or None.
    """
    with open_image(path, content) as image:
        pixels = np.asarray(image.convert("RGBA") if apply_palette and image.mode in ("P", "PA") else image)
    pixels = np.atleast_3d(pixels)
    return (pixels, None) if pixels.shape[2] % 2 else (pixels[..., :-1], pixels[..., -1])


def extract_gray_channel(path: str, pixels: np.ndarray) -> np.ndarray:
    """Return `pixels` (y, x, channel) as (y, x). Raise `InputError`, naming `path`, if the channels differ."""
    if np.ptp(pixels[::4, ::4], axis=2).any():
        raise InputError(f"{path} is a color image, expected grayscale")
    return pixels[..., 0]


def read_gray_image(path: str) -> np.ndarray:
    """Read the grayscale image at `path` as (y, x), even if it is stored as RGB."""
    return extract_gray_channel(path, decode_image(path, read_bytes(path))[0])


def decode_label_image(path: str, content: bytes) -> np.ndarray:
    """Decode `content`, the bytes of `path`, into labels (y, x): its gray levels or palette indices."""
    return extract_gray_channel(path, decode_image(path, content, apply_palette=False)[0])
