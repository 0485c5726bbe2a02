"""Time ingest and measurement of the standard capture in many formats and variants, as stages on one warm worker.

Command-line arguments select kinds by substring. With SeaweedFS's `weed` on the PATH, it also measures S3.
"""

import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import xarray as xr
from PIL import Image
from standard import (
    SOURCE_SETTINGS,
    draw_standard_scene,
    get_cpu_model,
    measure_stage_seconds,
    repeat_scan_lines,
    simulate_standard_cube,
)

from phenomill.engine import Project
from phenomill.engine.common.paths import get_filesystem
from phenomill.engine.execution.connection import connect_client

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import servers
from support.scans import write_envi

RNG = np.random.default_rng(1)
get_standard_cube = cache(simulate_standard_cube)


def write_long_scan(repeat_count, directory):
    get_standard_cube().write_envi(directory / "P.hdr")
    repeat_scan_lines(directory / "P.hdr", repeat_count)


def write_scan_with_coverage(plant_fraction, directory):
    """Write the standard plant, cropped or repeated at random offsets to cover `plant_fraction` of the frame."""
    plant_mask = draw_standard_scene().organs > 0
    source_indices = pixel_indices = np.arange(plant_mask.size).reshape(plant_mask.shape)
    if plant_fraction < plant_mask.mean():
        source_indices = np.where(
            np.cumsum(plant_mask.sum(axis=1))[:, None] > plant_fraction * plant_mask.size,
            pixel_indices[0],
            pixel_indices,
        )
    while plant_mask.ravel()[source_indices].mean() < 0.98 * plant_fraction:
        shifted_indices = np.roll(pixel_indices, RNG.integers(1000, size=2), (0, 1))
        source_indices = np.where(plant_mask.ravel()[shifted_indices], shifted_indices, source_indices)
    replace(get_standard_cube(), counts=get_standard_cube().counts.reshape(224, -1)[:, source_indices]).write_envi(
        directory / "P.hdr"
    )


def write_scan_with_layout(interleave, dtype, directory):
    cube = get_standard_cube()
    for prefix, counts in (("", cube.counts), ("WHITEREF_", cube.white), ("DARKREF_", cube.dark)):
        converted_counts = (counts >> 4 if dtype == "u1" else counts).astype(dtype)
        write_envi(directory / f"{prefix}P.hdr", converted_counts, cube.wavelengths, interleave)


def write_band_images(directory):
    (band_directory := directory / "P/Hyp_SV_90").mkdir(parents=True)
    for index, band in enumerate(get_standard_cube().counts, 2):
        Image.fromarray(band).save(band_directory / f"{index}_0_0.png", compress_level=1)
    np.savetxt(wavelength_path := directory.parent / "nm.txt", get_standard_cube().wavelengths)
    return f"wavelengths = '{wavelength_path}'\n"


def write_zarr_store(directory):
    cube = get_standard_cube()
    scaled_reflectance = ((cube.counts - cube.dark[:, :1].astype("f4")) / (cube.white - cube.dark)[:, :1] * 1e4).clip(0)
    array = xr.DataArray(scaled_reflectance.astype("u2"), {"wavelength": cube.wavelengths}, ("wavelength", "y", "x"))
    dataset = array.transpose("y", "x", "wavelength").to_dataset(name="counts")
    dataset.to_zarr(directory / "P.zarr", encoding={"counts": {"chunks": (256, 256, 32)}}, consolidated=False)


CAPTURE_WRITERS = {
    "The standard capture": partial(write_long_scan, 1),
    "3 GB": partial(write_long_scan, 10),
    **{
        f"{plant_fraction:.0%} plant": partial(write_scan_with_coverage, plant_fraction)
        for plant_fraction in (0.01, 0.9)
    },
    **{interleave.upper(): partial(write_scan_with_layout, interleave, "u2") for interleave in ("bip", "bsq")},
    "uint8": partial(write_scan_with_layout, "bil", "u1"),
    "float32": partial(write_scan_with_layout, "bil", "f4"),
    "Band PNGs": write_band_images,
    "A Zarr store, where it lies": write_zarr_store,
    "From S3 into S3": partial(write_long_scan, 1),
}


def link_captures(template_directory, directory, names):
    """Hard-link the capture `P` into `directory` once per plant id in `names`."""
    for path in (path for path in template_directory.rglob("*") if path.is_file()):
        first_part, *remaining_parts = path.relative_to(template_directory).parts
        for link_path in {directory.joinpath(first_part.replace("P", name), *remaining_parts) for name in names}:
            link_path.parent.mkdir(parents=True, exist_ok=True)
            link_path.hardlink_to(path)


def measure_capture_kind(name, client, temporary_directory):
    """Print the minimum stage times of two runs on the kind `name`. The first run also warms up the worker."""
    (template_directory := temporary_directory / "original").mkdir(parents=True)
    settings = SOURCE_SETTINGS + (CAPTURE_WRITERS[name](template_directory) or "")
    size_bytes = sum(path.stat().st_size for path in template_directory.rglob("*") if path.is_file())
    capture_count, seconds = int(np.clip(1.5e9 / size_bytes, 1, 100)), []
    for run_index in range(2):
        link_captures(
            template_directory,
            (directory := temporary_directory / str(run_index)) / "camera",
            [f"Q{index}" for index in range(capture_count)],
        )
        if "S3" in name:
            get_filesystem("s3://").put(
                str(directory / "camera"), f"{(url := f's3://{servers.BUCKET}/{run_index}')}/camera", True
            )
            settings = f"storage = '{url}/store'\n[[sources]]\npath = '{url}/camera'\n"
        project = Project.create(directory, settings)
        seconds.append(measure_stage_seconds(directory, client.scheduler.address, "ingest", "measure"))
        (area,) = project.snapshot().fetch_column(
            "SELECT sum(value) FROM traits WHERE trait = 'area_px' AND organ = 'plant'"
        )
        shutil.rmtree(directory)
    shutil.rmtree(temporary_directory)
    ingest_seconds, measurement_seconds = np.min(seconds, axis=0) / capture_count
    cells = f"{size_bytes / 1e6:,.1f} | {area / capture_count:,.0f} | "
    cells += f"{ingest_seconds:.3f} | {measurement_seconds:.3f}"
    print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    selected_kinds = [name for name in CAPTURE_WRITERS if any(keyword in name for keyword in sys.argv[1:] or [""])]
    selected_kinds = [name for name in selected_kinds if "S3" not in name or shutil.which("weed")]
    with ExitStack() as exit_stack:
        temporary_directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()))
        if any("S3" in name for name in selected_kinds):
            os.environ |= servers.AWS_ENVIRONMENT | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{servers.S3_PORT}"}
            exit_stack.callback((s3 := servers.S3Server(temporary_directory)).stop)
            s3.start()
            get_filesystem("s3://").mkdir(servers.BUCKET)
        client = exit_stack.enter_context(connect_client(1))
        print(f"{get_cpu_model()}\n| Capture | MB | Plant pixels | Ingest, s | Measure, s |")
        for name in selected_kinds:
            measure_capture_kind(name, client, temporary_directory / "kind")
