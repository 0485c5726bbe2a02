"""Scenes with exactly known reflectance, and simulated cameras with configurable defects."""

import numpy as np
from support.scans import write_envi

WAVELENGTHS = np.arange(420.0, 961, 10)
FRAME = (90, 120)
ROWS, COLUMNS = np.indices(FRAME)
PLANT = (abs(ROWS - 45) < 6) & (abs(COLUMNS - 60) < 42) | (abs(COLUMNS - 60) < 6) & (abs(ROWS - 45) < 34)
LEAF = np.interp(WAVELENGTHS, [420, 500, 550, 600, 680, 700, 760, 960], [0.04, 0.05, 0.12, 0.07, 0.04, 0.1, 0.5, 0.5])
SCENE = np.where(PLANT, LEAF[:, None, None], 0.08)
RED, GREEN, INFRARED = np.interp([670, 550, 800], WAVELENGTHS, LEAF)
EXPECTED = {"ndvi_mean": (INFRARED - RED) / (INFRARED + RED), "gdvi_mean": INFRARED - GREEN}
HALOGEN = (500 + 2800 * np.exp(-(((WAVELENGTHS - 700) / 170) ** 2)))[:, None, None]


def simulate_camera_counts(reflectance, lamp=HALOGEN, dark_level=100, ceiling=65535, seed=0):
    """Return noisy uint16 counts (band, y, x)."""
    signal = dark_level + lamp * reflectance
    return np.clip(np.random.default_rng(seed).normal(signal, 3), 0, ceiling).round().astype("u2")


def create_uniform_cube(reflectance, line_count=6):
    """Return a cube (band, y, x) of constant `reflectance`."""
    return np.full((len(WAVELENGTHS), line_count, FRAME[1]), float(reflectance))


def write_capture(directory, name, counts, white=None, dark=None, extra="", reference_extra=""):
    """Write an ENVI scan, and its per-scan `white` and `dark` references if provided."""
    for prefix, cube in (("WHITEREF_", white), ("DARKREF_", dark)):
        if cube is not None:
            write_envi(directory / f"{prefix}{name}.hdr", cube, WAVELENGTHS, extra=reference_extra)
    return write_envi(directory / f"{name}.hdr", counts, WAVELENGTHS, extra=extra)


def read_traits(project, plant_id, traits=tuple(EXPECTED)):
    """Return a whole plant's values, flags and reasons, each by trait."""
    rows = project.traits(plant=plant_id, trait=list(traits), organ="plant").set_index("trait")
    return tuple(rows[column].to_dict() for column in ("value", "flags", "reason"))
