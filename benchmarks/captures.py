"""Write many distinct, simulated captures of one kind, each into its own directory."""

import os
from dataclasses import replace

import numpy as np
from nights import write_captures
from PIL import Image

from phenomill.engine.simulate import cameras
from phenomill.engine.simulate.physiology import Plant
from phenomill.engine.simulate.scene import draw_side_view

_MAX_WRITTEN_BYTES = 1e9


def get_capture_name(index):
    return f"P{index}_2026-05-04_09-30-00"


def simulate_cube(shape, band_count, stress=0.2):
    """Return a side view of `shape` (y, x) with `band_count` bands from 400 to 1000 nm."""
    rng = np.random.default_rng(1)
    scene = draw_side_view(Plant(2, stress, "drought"), shape, rng)
    return cameras.simulate_hyperspectral_scan(scene, rng, wavelengths=np.linspace(400, 1000, band_count))


def simulate_tray(grid, pot_shape, band_count):
    """Return a cube with a `grid` (rows, columns) of equal pots, each of `pot_shape` (y, x)."""
    pot = simulate_cube(pot_shape, band_count)
    return cameras.RawCube(
        np.tile(pot.counts, grid), np.tile(pot.white, grid[1]), np.tile(pot.dark, grid[1]), pot.wavelengths
    )


def mark_pixels(counts, index):
    """Return a copy of `counts` whose first values encode `index`, so that it is no duplicate."""
    counts = counts.copy()
    counts.flat[:2] = divmod(index, 256)
    return counts


def write_cubes(cube, directory, capture_count):
    """Write `capture_count` variants of `cube` as ENVI files with their references, and return their directories."""
    if cube.counts.nbytes * capture_count > _MAX_WRITTEN_BYTES:
        return write_overlapping_cubes(cube, directory, capture_count)

    def write_cube(capture_directory, index):
        replace(cube, counts=mark_pixels(cube.counts, index)).write_envi(
            capture_directory / f"{get_capture_name(index)}.hdr"
        )

    return write_captures(directory, write_cube, capture_count)


def write_overlapping_cubes(cube, directory, capture_count):
    """As `write_cubes`, but all captures share one data file, so that any number of them fit in the page cache.

    Each header skips another number of lines. The mean number of lines is that of `cube`.
    """
    extra_count = capture_count // 2
    counts = np.concatenate([cube.counts[:, :extra_count], cube.counts], axis=1)
    replace(cube, counts=counts).write_envi(header := directory / "shared/P.hdr")
    skipped_counts = sorted(range(capture_count), key=lambda count: abs(count - extra_count))

    def link_cube(capture_directory, index):
        name, skipped_count = get_capture_name(index), skipped_counts[index]
        for path in set(header.parent.iterdir()) - {header}:
            os.link(path, capture_directory / path.name.replace("P.", f"{name}."))
        text = header.read_text().replace(f"lines = {counts.shape[1]}", f"lines = {counts.shape[1] - skipped_count}")
        text = text.replace("header offset = 0", f"header offset = {skipped_count * counts[:, 0].nbytes}")
        (capture_directory / f"{name}.hdr").write_text(text)

    return write_captures(directory, link_cube, capture_count)


def write_stacks(shape, frame_count, directory, capture_count):
    """Write fluorescence stacks of `frame_count` frames of `shape` (y, x), and return their directories."""
    rng = np.random.default_rng(1)
    scene = draw_side_view(Plant(1, 0.4, "drought", 1.2), shape, rng, leaf_count=14, leaf_width=0.035)
    counts = cameras.simulate_fluorescence_stack(scene, rng, frame_count=frame_count)

    def write_stack(capture_directory, index):
        cameras.write_stack(capture_directory / f"{get_capture_name(index)}.tif", mark_pixels(counts, index))
        if index:  # All stacks share the frame table of the first.
            (capture_directory / "frames.csv").unlink()

    return write_captures(directory, write_stack, capture_count)


def write_color_images(shape, directory, capture_count):
    """Write PNG images of `shape` (y, x), made of three visible bands, and return their directories."""
    cube = simulate_cube(shape, 61)
    bands = [np.abs(cube.wavelengths - wavelength_nm).argmin() for wavelength_nm in (630, 550, 460)]
    white, dark = (reference[bands].mean(axis=1, keepdims=True) for reference in (cube.white, cube.dark))
    reflectance = ((cube.counts[bands] - dark) / (white - dark)).clip(0, 1)
    pixels = (255 * reflectance ** (1 / 2.2)).astype(np.uint8).transpose(1, 2, 0)

    def write_image(capture_directory, index):
        image = Image.fromarray(mark_pixels(pixels, index))
        image.save(capture_directory / f"{get_capture_name(index)}.png", compress_level=1)

    return write_captures(directory, write_image, capture_count)
