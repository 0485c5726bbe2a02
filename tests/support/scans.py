"""Small simulated scans, and NumPy reference implementations to compare the engine with."""

import numpy as np

from phenomill.engine.imaging.calibrate import Reference, calibrate
from phenomill.engine.imaging.colours import read_colours
from phenomill.engine.readers.tabular import sheet
from phenomill.engine.simulate import cameras
from phenomill.engine.simulate.physiology import Plant
from phenomill.engine.simulate.scene import draw_side_view

VNIR = np.linspace(400, 1000, 48)


def simulate_scan(seed=0, stress=0.3, shape=(128, 96), wavelengths=VNIR, leaf_count=6, **camera_options):
    """Return a simulated scene of `shape` (y, x) and its raw cube."""
    rng = np.random.default_rng(seed)
    scene = draw_side_view(Plant(seed, stress, "drought"), shape, rng, leaf_count=leaf_count)
    return scene, cameras.simulate_hyperspectral_scan(scene, rng, wavelengths=wavelengths, **camera_options)


def write_scan(directory, name, **options):
    """Write a simulated scan and its references as ENVI files, and return the scene and the cube."""
    scene, cube = simulate_scan(**options)
    cube.write_envi(directory / f"{name}.hdr")
    return scene, cube


def compute_cube_reflectance(cube):
    """Return the reflectance (band, y, x) of a raw cube."""
    white, dark = (reference.mean(axis=1, keepdims=True) for reference in (cube.white, cube.dark))
    return (cube.counts - dark) / (white - dark)


def interpolate_spectra(values, wavelengths, wavelength_nm):
    """Interpolate `values` (band, pixel) at `wavelength_nm`, and return one value per pixel."""
    return np.array([np.interp(wavelength_nm, wavelengths, spectrum) for spectrum in values.T])


def read_false_color_image(cube, is_calibrated=True):
    references = (Reference.of(cube.white), Reference.of(cube.dark)) if is_calibrated else ()
    return read_colours(cube.counts, calibrate(cube.counts.shape, *references), cube.wavelengths)


def compute_dice(first_mask, second_mask):
    return 2 * np.sum(first_mask & second_mask) / (np.sum(first_mask) + np.sum(second_mask))


def write_envi(header, counts, wavelengths=None, interleave="bil", byte_order=0, offset=0, extra=""):
    """Write `counts` (band, y, x) in any ENVI layout, independently of phenomill's writer, and return `header`."""
    data_type_codes = {"uint8": 1, "int16": 2, "int32": 3, "float32": 4, "float64": 5, "uint16": 12}
    axes = {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}[interleave]
    stored_counts = counts.transpose(axes).astype(counts.dtype.newbyteorder("<>"[byte_order]))
    header.with_suffix(".raw").write_bytes(b"\xff" * offset + stored_counts.tobytes())
    wavelength_field = "" if wavelengths is None else f"wavelength = {{{', '.join(map(str, wavelengths))}}}\n"
    band_count, line_count, sample_count = counts.shape
    header.write_text(
        f"ENVI\nsamples = {sample_count}\nlines = {line_count}\nbands = {band_count}\nheader offset = {offset}\n"
        f"data type = {data_type_codes[counts.dtype.name]}\ninterleave = {interleave}\n"
        f"byte order = {byte_order}\n{wavelength_field}{extra}"
    )
    return header


def read_sheet(path):
    return sheet.read_sheet(path).plants
