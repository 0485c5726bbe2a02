"""A 12-bit line-scan spectrometer and a fluorescence camera, and the files that they write."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile

from ...schemas.catalog import LEAF, STEM
from . import optics
from .scene import Scene

_FULL_SCALE = 4095
_DARK_LEVEL = 100
_ELECTRONS_PER_COUNT = 8
_READ_NOISE = 2.0
_ORGAN_CODES = {"leaf": LEAF, "stem": STEM}


@dataclass(frozen=True)
class RawCube:
    """A scan's counts and its references, each (band, y, x), with the `wavelengths` in nm."""

    counts: np.ndarray
    white: np.ndarray
    dark: np.ndarray
    wavelengths: np.ndarray

    def write_envi(self, header_path: Path) -> None:
        """Write the scan as BIL to `header_path`, with `WHITEREF_` and `DARKREF_` files in the same directory."""
        header_path.parent.mkdir(parents=True, exist_ok=True)
        wavelength_list = ", ".join(f"{wavelength:.2f}" for wavelength in self.wavelengths)
        for prefix, cube in (("", self.counts), ("WHITEREF_", self.white), ("DARKREF_", self.dark)):
            path = header_path.with_name(prefix + header_path.name)
            band_count, line_count, column_count = cube.shape
            np.ascontiguousarray(cube.transpose(1, 0, 2), "<u2").tofile(path.with_suffix(".raw"))
            path.write_text(
                f"ENVI\ndescription = {{Simulated by phenomill}}\nsensor type = simulated VNIR\n"
                f"samples = {column_count}\nlines = {line_count}\nbands = {band_count}\nheader offset = 0\n"
                f"data type = 12\ninterleave = bil\nbyte order = 0\n"
                f"wavelength units = nm\nwavelength = {{{wavelength_list}}}\n"
            )


def _simulate_counts(signal: np.ndarray, dark_level: np.ndarray | float, rng: np.random.Generator) -> np.ndarray:
    """Return 12-bit counts for a mean `signal`, with shot and read noise."""
    noise = np.sqrt(signal / _ELECTRONS_PER_COUNT + _READ_NOISE**2)
    noise *= rng.standard_normal(signal.shape, dtype=np.float32)
    return np.clip(np.rint(signal + noise + dark_level), 0, _FULL_SCALE).astype(np.uint16)


def simulate_hyperspectral_scan(
    scene: Scene,
    rng: np.random.Generator,
    *,
    wavelengths: np.ndarray,
    wall: str = "white",
    pot: str = "grey",
    drift: float = 1.0,
    reference_lines: int = 8,
) -> RawCube:
    """Simulate a line scan of `scene`, and its white and dark references.

    Args:
        scene: The scene to scan.
        rng: The source of noise.
        wavelengths: The band centers in nm.
        wall: The wall's material, a key of `optics.BACKGROUND_SPECTRA`.
        pot: The pot's material, a key of `optics.BACKGROUND_SPECTRA`.
        drift: The lamp's output during the scan, relative to the white reference.
        reference_lines: The number of lines in each reference.

    Returns:
        The uint16 counts (band, y, x) with their references.
    """
    band_wavelengths = np.round(wavelengths, 2)
    spectra = np.zeros((len(scene.patch_organs), len(band_wavelengths)), np.float32)
    spectra[:4] = [
        optics.interpolate_spectrum(optics.BACKGROUND_SPECTRA[name], band_wavelengths)
        for name in (wall, "steel", pot, "soil")
    ]
    for name, organ in _ORGAN_CODES.items():
        is_organ = scene.patch_organs == organ
        spectra[is_organ] = optics.compute_reflectance(
            scene.plant.get_tissue(name), scene.greenness[is_organ], scene.dead_fractions[is_organ], band_wavelengths
        )

    line_count, column_count = scene.organs.shape
    spectral_position = (band_wavelengths - band_wavelengths.min()) / max(np.ptp(band_wavelengths), 1)
    lamp_spectrum = 2900 * (0.12 + 0.88 * np.exp(-(((spectral_position - 0.5) / 0.33) ** 2)))
    vignette = 1 - 0.2 * np.linspace(-1, 1, column_count) ** 2
    white_signal = (
        lamp_spectrum[:, None] * vignette * rng.normal(1, 0.01, (len(band_wavelengths), column_count))
    ).astype(np.float32)[:, None]
    dark_level = rng.normal(_DARK_LEVEL, 2, white_signal.shape).astype(np.float32)
    # A dimmer halogen lamp is also redder.
    lamp_output = (drift ** (1.1 - 0.2 * spectral_position)).astype(np.float32)[:, None, None]

    counts = np.empty((len(band_wavelengths), line_count, column_count), np.uint16)
    for top in range(0, line_count, 32):
        pixel_spectra = scene.coverage[top * column_count : min(top + 32, line_count) * column_count] @ spectra
        counts[:, top : top + 32] = _simulate_counts(
            pixel_spectra.T.reshape(len(band_wavelengths), -1, column_count) * white_signal * lamp_output,
            dark_level,
            rng,
        )
    panel_signal = np.repeat(white_signal, reference_lines, axis=1)
    return RawCube(
        counts,
        _simulate_counts(panel_signal, dark_level, rng),
        _simulate_counts(0 * panel_signal, dark_level, rng),
        band_wavelengths,
    )


def simulate_fluorescence_stack(scene: Scene, rng: np.random.Generator, frame_count: int = 40) -> np.ndarray:
    """Return the counts (frame, y, x) of `scene` under the quenching protocol. The pot is weakly autofluorescent."""
    times, roles = optics.build_quenching_protocol(frame_count)
    curves = np.zeros((len(scene.patch_organs), frame_count), np.float32)
    curves[2] = 0.01 * (np.array(roles) != "dark")
    for name, organ in _ORGAN_CODES.items():
        is_organ = scene.patch_organs == organ
        curves[is_organ] = optics.compute_fluorescence(
            scene.plant.get_tissue(name), scene.dead_fractions[is_organ], times, roles
        )
    signal = 2400 * rng.lognormal(0, 0.05) * (scene.coverage @ curves).T.reshape(frame_count, *scene.organs.shape)
    return _simulate_counts(signal, _DARK_LEVEL, rng)


def write_stack(path: Path, counts: np.ndarray) -> None:
    """Write `counts` (frame, y, x) as a multi-page TIFF to `path`, and `frames.csv` to the same directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, counts, photometric="minisblack", metadata=None)
    times, roles = optics.build_quenching_protocol(len(counts))
    with path.with_name("frames.csv").open("w", newline="") as file:
        rows = zip(range(len(counts)), times, roles, strict=True)
        csv.writer(file).writerows([("frame", "time_s", "role"), *rows])
