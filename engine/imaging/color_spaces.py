"""Conversions from sRGB to linear light, CIELAB and HSV."""

import numpy as np
from numba import njit

_float32 = np.float32
_TABLE_SIZE = 4096
# From linear sRGB to CIE XYZ, with each row divided by the white point D65.
_RGB_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
) / np.array([[0.95047], [1], [1.08883]])


def decode_srgb(values: np.ndarray) -> np.ndarray:
    """Return the linear light of sRGB `values`, both from 0 to 1."""
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def encode_srgb(light: np.ndarray) -> np.ndarray:
    """Return the sRGB values of linear `light`, which is clipped to the range from 0 to 1."""
    light = np.clip(light, 0, 1)
    return np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)


# Interpolation in these tables replaces a power and a cube root per channel, with an error below 0.01 in CIELAB.
_GRID = np.arange(_TABLE_SIZE + 2) / _TABLE_SIZE
_LIGHT_TABLE = decode_srgb(_GRID).astype(_float32)
_LAB_TABLE = np.where(_GRID > 0.008856, np.cbrt(_GRID), 7.787 * _GRID + 16 / 116).astype(_float32)


def convert_to_lab(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> np.ndarray:
    """Return L*, a* and b* (3, pixel) as float32, for sRGB channels (pixel) from 0 to 1."""
    red, green, blue = (np.ascontiguousarray(channel, _float32) for channel in (red, green, blue))
    return _convert_to_lab(red, green, blue, _RGB_TO_XYZ.astype(_float32), _LIGHT_TABLE, _LAB_TABLE)


@njit(cache=True, nogil=True, inline="always")
def _interpolate_table(table: np.ndarray, value: np.float32) -> np.float32:
    position = value * _float32(_TABLE_SIZE)
    index = min(np.uint32(position), np.uint32(_TABLE_SIZE))
    return table[index] + (position - _float32(index)) * (table[index + np.uint32(1)] - table[index])


@njit(cache=True, nogil=True, fastmath={"contract"})
def _convert_to_lab(
    red: np.ndarray,
    green: np.ndarray,
    blue: np.ndarray,
    matrix: np.ndarray,
    light_table: np.ndarray,
    lab_table: np.ndarray,
) -> np.ndarray:
    lab = np.empty((3, len(red)), _float32)
    for i in range(len(red)):
        r, g, b = (
            _interpolate_table(light_table, red[i]),
            _interpolate_table(light_table, green[i]),
            _interpolate_table(light_table, blue[i]),
        )
        x = _interpolate_table(lab_table, matrix[0, 0] * r + matrix[0, 1] * g + matrix[0, 2] * b)
        y = _interpolate_table(lab_table, matrix[1, 0] * r + matrix[1, 1] * g + matrix[1, 2] * b)
        z = _interpolate_table(lab_table, matrix[2, 0] * r + matrix[2, 1] * g + matrix[2, 2] * b)
        lab[0, i], lab[1, i], lab[2, i] = 116 * y - 16, 500 * (x - y), 200 * (y - z)
    return lab


@njit(cache=True, nogil=True, error_model="numpy")
def compute_hue_and_saturation(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the HSV hue in degrees, NaN for gray, and the saturation (pixel) of float32 sRGB channels (pixel)."""
    hues, saturations = np.empty(len(red), _float32), np.empty(len(red), _float32)
    for i in range(len(red)):
        r, g, b = red[i], green[i], blue[i]
        maximum = max(r, g, b)
        chroma = maximum - min(r, g, b)
        difference = g - b if maximum == r else b - r if maximum == g else r - g
        offset = (360 if g < b else 0) if maximum == r else 120 if maximum == g else 240
        hues[i] = _float32(offset) + _float32(60) * difference / chroma
        saturations[i] = chroma / max(maximum, _float32(1e-9))
    return hues, saturations
