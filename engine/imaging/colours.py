"""Read the few bands that segmentation uses, as a false-color image."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from .calibrate import Calibration
from .cube import CHUNK_BANDS, Cube, split_into_slices

# Each color's (ideal, minimum, maximum) wavelength.
_COLOR_RANGES_NM = {
    "blue": (470, 430, 500),
    "green": (550, 510, 590),
    "red": (670, 600, 690),
    "edge": (750, 735, 775),
    "infrared": (850, 780, 1000),
}
# Water absorbs at 1450 nm as chlorophyll does in the red, so a short-wave camera shows the same contrast.
_SHORTWAVE_RANGES_NM = {"red": (1450, 1400, 1550), "infrared": (1100, 1000, 1300)}
_MAX_AVERAGING_DISTANCE_NM = 5


@dataclass(frozen=True)
class FalseColorImage:
    """A false-color image.

    Attributes:
        planes: The values (color, y, x), NaN where invalid.
        wavelengths: The wavelength in nm of each color, by name, in the order of `planes`.
        is_calibrated: Whether the values are reflectance rather than counts.
    """

    planes: np.ndarray
    wavelengths: dict[str, float]
    is_calibrated: bool

    def __contains__(self, name: str) -> bool:
        return name in self.wavelengths

    def get_plane_index(self, name: str) -> int:
        """Return the index in `planes` of the color `name`, or −1 if the image does not have it."""
        return list(self.wavelengths).index(name) if name in self else -1

    def get_display_plane_indices(self) -> list[int]:
        """Return the indices of the planes to display as red, green and blue. Without blue, green displays infrared."""
        names = ("red", "green", "blue") if "blue" in self else ("red", "infrared", "red")
        return [max(self.get_plane_index(name), 0) for name in names]


def read_colours(
    cube: Cube, calibration: Calibration, wavelengths: np.ndarray, block_line_count: int = 512
) -> FalseColorImage:
    """Read and calibrate the colors that the camera has. Each is the mean of up to two adjacent bands.

    Args:
        cube: The counts (band, y, x).
        calibration: The calibration of `cube`.
        wavelengths: The wavelength of each band in nm.
        block_line_count: The number of lines to read at once.

    Returns:
        The false-color image, with float32 planes (color, y, x).
    """
    color_bands = select_color_bands(wavelengths, calibration.valid_bands)
    planes = np.empty((len(color_bands), *cube.shape[1:]), np.float32)
    for lines in split_into_slices(cube.shape[1], block_line_count):
        for plane, bands in zip(planes, color_bands.values(), strict=True):
            counts = np.ascontiguousarray(cube[bands, lines])
            ignore_value = np.float32(calibration.ignore_value)
            _calibrate_and_average(counts, *calibration.get_coefficients(bands, lines), ignore_value, plane[lines])
    color_wavelengths = {name: float(wavelengths[bands].mean()) for name, bands in color_bands.items()}
    return FalseColorImage(planes, color_wavelengths, calibration.is_calibrated)


def select_color_bands(wavelengths: np.ndarray, valid_bands: np.ndarray | bool = True) -> dict[str, slice]:
    """Return the bands of each color that the camera has among `valid_bands`. `wavelengths` are in nm."""
    wavelengths = np.where(np.isfinite(wavelengths) & valid_bands, wavelengths, np.inf)

    def find_bands_in_ranges(ranges: dict[str, tuple[int, int, int]]) -> dict[str, slice]:
        bands_by_color = {}
        for name, (ideal_nm, min_nm, max_nm) in ranges.items():
            distance = np.where((wavelengths >= min_nm) & (wavelengths <= max_nm), abs(wavelengths - ideal_nm), np.inf)
            nearest_band, *other_bands = np.argsort(distance)[:2].tolist()
            if np.isfinite(distance[nearest_band]):
                adjacent_bands = [
                    band
                    for band in other_bands
                    if abs(band - nearest_band) == 1
                    and band // CHUNK_BANDS == nearest_band // CHUNK_BANDS
                    and distance[band] <= _MAX_AVERAGING_DISTANCE_NM
                ]
                bands_by_color[name] = slice(
                    min([nearest_band, *adjacent_bands]), max([nearest_band, *adjacent_bands]) + 1
                )
        return bands_by_color

    color_bands = find_bands_in_ranges(_COLOR_RANGES_NM)
    if "infrared" not in color_bands and "edge" in color_bands:
        color_bands["infrared"] = color_bands.pop("edge")
    if "red" in color_bands and ("infrared" in color_bands or "green" in color_bands):
        return color_bands
    shortwave_bands = find_bands_in_ranges(_SHORTWAVE_RANGES_NM)
    middle_band = len(wavelengths) // 2
    return shortwave_bands if len(shortwave_bands) == 2 else {"grey": slice(middle_band, middle_band + 1)}


@njit(cache=True, nogil=True, error_model="numpy")
def _calibrate_and_average(
    counts: np.ndarray, offset: np.ndarray, gain: np.ndarray, ignore_value: np.float32, out: np.ndarray
) -> None:
    """Write the mean valid value of the first and last band of `counts` to `out`. Saturated counts are included."""
    for y in range(counts.shape[1]):
        first_counts, last_counts, output_row = counts[0, y], counts[-1, y], out[y]
        line = y if gain.shape[1] > 1 else 0
        for x in range(len(output_row)):
            first_value = (np.float32(first_counts[x]) - offset[0, line, x]) * gain[0, line, x]
            last_value = (np.float32(last_counts[x]) - offset[-1, line, x]) * gain[-1, line, x]
            is_first_valid = (abs(first_value) < np.inf) & (np.float32(first_counts[x]) != ignore_value)
            is_last_valid = (abs(last_value) < np.inf) & (np.float32(last_counts[x]) != ignore_value)
            total = (first_value if is_first_valid else np.float32(0)) + (
                last_value if is_last_valid else np.float32(0)
            )
            output_row[x] = total / (np.float32(is_first_valid) + np.float32(is_last_valid))


def sample_pixels(planes: np.ndarray) -> np.ndarray:
    """Return about 12,000 evenly spaced pixels of `planes` (plane, y, x) as (plane, pixel), all of them finite."""
    step = max(int(np.sqrt(planes[0].size / 12_000)), 1)
    sample = planes[:, ::step, ::step].reshape(len(planes), -1)
    return sample[:, np.isfinite(sample).all(axis=0)]


def estimate_noise(planes: np.ndarray) -> np.ndarray:
    """Return the noise (standard deviation) of each of `planes` (plane, y, x), from differences of adjacent pixels."""
    step = max(int(np.sqrt(planes[0].size / 6000)), 1)
    differences = planes[:, ::step, 1::step] - planes[:, ::step, :-1:step]
    return np.median(np.abs(np.nan_to_num(differences)).reshape(len(planes), -1), axis=1) * np.float32(1.05)
