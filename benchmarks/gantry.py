"""Ingest and measure a simulated 20 GB capture, a mosaic of 68 standard captures. Requires 30 GB of disk."""

import tempfile
import threading
from pathlib import Path

import numpy as np
import psutil
from standard import SOURCE_SETTINGS, get_cpu_model, measure_stage_seconds, repeat_scan_lines, simulate_standard_cube

from phenomill.engine import Project
from phenomill.engine.execution.connection import connect_client
from phenomill.engine.simulate.cameras import RawCube

TILE_ROW_COUNT, TILE_COLUMN_COUNT = 17, 4


def write_mosaic(directory):
    cube = simulate_standard_cube()
    cube.write_envi(directory / "camera/tile.hdr")
    wide_cube = RawCube(
        *(np.tile(counts, TILE_COLUMN_COUNT) for counts in (cube.counts, cube.white, cube.dark)), cube.wavelengths
    )
    wide_cube.write_envi(header := directory / "camera/gantry.hdr")
    repeat_scan_lines(header, TILE_ROW_COUNT)
    return header.with_suffix(".raw").stat().st_size


if __name__ == "__main__":
    print(get_cpu_model())
    with tempfile.TemporaryDirectory() as temporary_directory, connect_client() as client:
        project, rss_samples, stop_event = (
            Project.create(directory := Path(temporary_directory), SOURCE_SETTINGS),
            [0],
            threading.Event(),
        )
        size_bytes, workers = (
            write_mosaic(directory),
            [psutil.Process(pid) for pid in client.run(lambda: psutil.Process().pid).values()],
        )

        def sample_memory():
            while not stop_event.wait(0.05):
                rss_samples.append(max(worker.memory_info().rss for worker in workers))

        threading.Thread(target=sample_memory, daemon=True).start()
        ingest_seconds, measurement_seconds = measure_stage_seconds(
            directory, client.scheduler.address, "ingest", "measure"
        )
        stop_event.set()
        print(
            f"{size_bytes / 1e9:.1f} GB, {1024 * TILE_ROW_COUNT} × {640 * TILE_COLUMN_COUNT} × 224: "
            f"ingest {ingest_seconds:.0f} s, measure {measurement_seconds:.0f} s"
        )
        print(f"A worker's peak memory: {max(rss_samples) / 1e9:.2f} GB")
        print(
            project.traits(trait=["area_px", "ndvi_mean"], organ="plant", wide=True)[
                ["plant_id", "area_px", "ndvi_mean"]
            ]
        )
