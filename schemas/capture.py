"""A capture's metadata."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ConfigDict

from .enums import Modality

REFERENCE_MODALITIES = (Modality.WHITE.value, Modality.DARK.value)
READER_PREFIX = "reader:"  # Stored in locators.
UNSCALED_FLAG, RADIANCE_FLAG = "reflectance_unscaled", "radiance"
RGB_CHANNELS = ("red", "green", "blue")
FRAME_ROLES = ("dark", "flash_dark", "fo", "fm", "fp", "f_light", "fm_light", "fo_light", "f_dark", "fm_dark")

# The stored key of each field. The keys are part of content digests, so changing one makes every capture stale.
_PACKING_KEYS = {"gain": "gain", "offset": "offset"}
_DESCRIPTION_KEYS = {
    "modality": "modality",
    "wavelengths": "wavelengths",
    "bad_bands": "bad_bands",
    "times": "times",
    "roles": "roles",
    "scale": "scale",
    "ignore": "ignore",
    "ceiling": "ceiling",
    "dark_corrected": "dark_corrected",
    "packing": "packing",
    "exposures": "exposures",
    "gains": "gains",
    "flags": "flags",
}


def _create_model_config(stored_keys: dict[str, str]) -> ConfigDict:
    return ConfigDict(
        frozen=True, alias_generator=stored_keys.__getitem__, serialize_by_alias=True, validate_by_name=True
    )


@dataclass(frozen=True, slots=True)
class Attributes:
    """The subject, time and instrument of a capture. They can be corrected, so no pixel recipe depends on them."""

    subject: str
    instrument: str
    experiment: str | None = None
    view: str | None = None
    organ: str | None = None
    zoom: str | None = None
    clock: str | None = None  # ISO date and time, in the camera clock's time zone.
    timezone: str | None = None  # From the file or its source settings. None means the project's time zone.
    flags: str = ""


@dataclass(frozen=True, slots=True)
class Locator:
    """The location of a capture's counts. A relative `url` is a key in the project's store."""

    url: str
    array: str = "counts"  # For a camera file that is processed in place, READER_PREFIX and its format.
    index: list[int] | None = None  # Indices on the axes not in `axes`, for an array of several captures.
    axes: str = "band,y,x"

    @property
    def is_archived(self) -> bool:
        """Whether the counts are in the archive, and not in a registered Zarr store or camera file."""
        return self.url.startswith("archive/")

    @property
    def reader(self) -> str | None:
        """The format of the camera file at `url`, or None if the counts are a Zarr array."""
        return self.array.removeprefix(READER_PREFIX) if self.array.startswith(READER_PREFIX) else None


class Packing(BaseModel):
    """A linear encoding: value = count × gain + offset. `gain` and `offset` have one element, or one per band."""

    model_config = _create_model_config(_PACKING_KEYS)

    gain: tuple[float, ...] = (1.0,)
    offset: tuple[float, ...] = (0.0,)

    def get_coefficients(self, bands: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Return the gain and the offset of `bands`, each shaped (band, 1) or (1, 1)."""
        gain, offset = (
            np.array(coefficients, np.float32)[bands if len(coefficients) > 1 else slice(None), None]
            for coefficients in (self.gain, self.offset)
        )
        return gain, offset

    def unpack_counts(self, counts: np.ndarray, bands: slice = slice(None)) -> np.ndarray:
        """Return the values of `counts`, whose first axis corresponds to `bands`."""
        gain, offset = (array.reshape(-1, *[1] * (counts.ndim - 1)) for array in self.get_coefficients(bands))
        return counts * gain + offset


NO_PACKING = Packing()


class Description(BaseModel):
    """How to interpret a capture's counts. It is stored with them, and is part of the content digest."""

    model_config = _create_model_config(_DESCRIPTION_KEYS)

    modality: str  # A Modality.
    wavelengths: tuple[float, ...] = ()  # nm, one per band
    bad_bands: tuple[int, ...] = ()
    times: tuple[float, ...] = ()  # s, one per frame, if known
    roles: tuple[str, ...] = ()  # One of FRAME_ROLES, or "", per frame.
    scale: float | None = None  # The unpacked counts are reflectance × scale.
    ignore: float | None = None  # The count that marks missing data.
    ceiling: float | None = None  # The count at which the sensor clips, if the file specifies it.
    dark_corrected: bool = False  # The instrument has subtracted the dark frames that are stored with the counts.
    packing: dict[str, Packing] = {}  # By role (scan, white, dark), for packed arrays only.
    exposures: dict[str, tuple[float, ...]] = {}  # Exposure times by role: one element, or one per band.
    gains: dict[str, str] = {}  # The camera's gain setting by role.
    flags: tuple[str, ...] = ()

    def get_packing(self, role: str = "scan") -> Packing:
        """Return the packing of the `scan`, or of its `white` or `dark` reference."""
        return self.packing.get(role, NO_PACKING)

    def get_usable_wavelengths(self) -> np.ndarray:
        """Return the wavelength of each band in nm, with NaN for bad bands."""
        wavelengths = np.array(self.wavelengths)
        wavelengths[list(self.bad_bands)] = np.nan
        return wavelengths

    def get_digest_input(self) -> dict:
        """Return the fields that enter the content digest. A color image has the same digest in every format."""
        return (FORMAT_1_RGB_DESCRIPTION if self == RGB_DESCRIPTION else self).model_dump(exclude_defaults=True)

    @property
    def band_dimension(self) -> str:
        """The name of the first dimension of the counts."""
        return {"fluorescence": "frame", "rgb": "channel"}.get(self.modality, "wavelength")

    @property
    def is_raw(self) -> bool:
        """Whether the counts are uncalibrated hyperspectral data, to which references apply."""
        is_processed = self.scale or {UNSCALED_FLAG, RADIANCE_FLAG} & set(self.flags)
        return self.modality == Modality.HYPERSPECTRAL and not is_processed


RGB_DESCRIPTION = Description(modality=Modality.RGB.value)
FORMAT_1_RGB_DESCRIPTION = Description(
    modality=Modality.HYPERSPECTRAL.value, wavelengths=(620.0, 540.0, 460.0), flags=("colour_picture",)
)
