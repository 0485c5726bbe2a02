"""Decoding of a color image, in its full bit depth and upright."""

from datetime import datetime
from functools import cached_property

import numpy as np
from PIL import ExifTags, Image

from ...schemas.capture import RGB_DESCRIPTION, Attributes
from ...schemas.errors import InputError
from ..common.paths import read_bytes
from .images import apply_orientation, get_orientation, open_image, read_exif
from .scan import NotACaptureError, Scan

IMAGE_EXTENSIONS = (".png", ".jpg", ".jpeg")
_GRAY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_COLOR_MODES = ("RGB", "RGBA", "P", "PA")
_LOW_BYTE_ORDERS = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}


class ColorImage:
    """A PNG, JPEG or TIFF file as a lazy cube (channel, y, x) of uint8 or uint16.

    The channels are red, green and blue, followed by alpha if the image is partly transparent.

    Args:
        path: The file's path or URL.
        is_known_color: Whether to accept an image whose three channels are equal, which is otherwise taken as a mask
            or as the image of a monochrome camera.

    Attributes:
        orientation: The EXIF orientation, from 1 to 8, which is applied to the pixels.
        is_srgb: Whether the file has no color profile other than sRGB.
        time: The EXIF time of the exposure, if any.
    """

    def __init__(self, path: str, is_known_color: bool = False) -> None:
        self._path, self._content, self._is_known_color = path, read_bytes(path), is_known_color
        with open_image(path, self._content, ("PNG", "JPEG", "TIFF")) as image:
            raw_mode = _get_raw_mode(image.tile[0].args) if image.tile else ""
            if image.mode in _GRAY_MODES or raw_mode.startswith("LA"):
                raise NotACaptureError(f"{path} is not a color image: it has 1 channel, expected 3")
            if image.mode not in _COLOR_MODES:
                raise InputError(f"{path} has the color mode {image.mode}, expected RGB: export it as RGB")
            exif = read_exif(image)
            self.orientation, self.time = get_orientation(exif), _parse_exif_time(exif)
            self.dtype = np.dtype(np.uint16 if ";16" in raw_mode else np.uint8)
            profile = image.info.get("icc_profile") or b"sRGB"
            self.is_srgb = any("sRGB".encode(encoding) in profile for encoding in ("ascii", "utf-16-be"))
            self._has_alpha = image.has_transparency_data
            # Pillow applies the orientation of a TIFF file itself.
            self._pending_orientation = 1 if image.format == "TIFF" else self.orientation
            self._frame_shape = image.size if self._pending_orientation > 4 else image.size[::-1]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._pixels.shape if self._has_alpha else (3, *self._frame_shape)

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        return self._pixels[key]

    @cached_property
    def _pixels(self) -> np.ndarray:
        pixels = self._decode_bytes(is_low_byte=False)
        if self.dtype == np.uint16:
            pixels = pixels.astype(np.uint16) << 8 | self._decode_bytes(is_low_byte=True)
        if len(pixels) == 4 and pixels[3].min() == pixels[3].max():
            pixels = pixels[:3]
        if not self._is_known_color and _is_gray(pixels[:, ::16, ::16]) and _is_gray(pixels):
            raise NotACaptureError(f"{self._path} is not a color image: its red, green and blue channels are equal")
        return np.ascontiguousarray(apply_orientation(pixels, self._pending_orientation))

    def _decode_bytes(self, is_low_byte: bool) -> np.ndarray:
        """Return one byte of each sample (channel, y, x).

        Pillow keeps only the high byte of a 16-bit color sample. With the byte order reversed, it keeps the low byte.
        """
        with open_image(self._path, self._content) as image:
            if is_low_byte:
                image.tile = [tile._replace(args=_reverse_byte_order(tile.args)) for tile in image.tile]
            mode = "RGBA" if self._has_alpha else "RGB"
            decoded_image = image if image.mode == mode else image.convert(mode)
            return np.stack([np.asarray(channel) for channel in decoded_image.split()])


def open_counts(files: tuple[str, ...], modality: str) -> ColorImage:
    """Return the counts (channel, y, x) of the image `files[0]`, without decoding them."""
    return ColorImage(files[0], is_known_color=True)


def create_scan(image: ColorImage, attributes: Attributes) -> Scan:
    """Return the `rgb` scan of `image`."""
    description = RGB_DESCRIPTION.model_copy(update={"flags": () if image.is_srgb else ("color_profile_ignored",)})
    return Scan(image, description, attributes, is_band_major=True, orientation=image.orientation)


def _get_raw_mode(decoder_arguments: tuple | str | None) -> str:
    return str(decoder_arguments[0] if isinstance(decoder_arguments, tuple) else decoder_arguments)


def _reverse_byte_order(decoder_arguments: tuple | str | None) -> tuple | str:
    raw_mode = _get_raw_mode(decoder_arguments)
    raw_mode = raw_mode[:-1] + _LOW_BYTE_ORDERS[raw_mode[-1]]
    return (raw_mode, *decoder_arguments[1:]) if isinstance(decoder_arguments, tuple) else raw_mode


def _is_gray(pixels: np.ndarray) -> bool:
    return np.array_equal(pixels[0], pixels[1]) and np.array_equal(pixels[1], pixels[2])


def _parse_exif_time(exif: Image.Exif) -> datetime | None:
    tags = exif.get_ifd(ExifTags.IFD.Exif)
    clock, offset = (
        str(tags.get(tag, "")).strip(" :\0")
        for tag in (ExifTags.Base.DateTimeOriginal, ExifTags.Base.OffsetTimeOriginal)
    )
    try:
        return datetime.strptime(clock + offset, "%Y:%m:%d %H:%M:%S%z" if offset else "%Y:%m:%d %H:%M:%S")
    except ValueError:  # A camera whose clock was never set writes zeros or blanks.
        return None
