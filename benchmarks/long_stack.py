"""Compare measuring with decoding alone, on a stack of the rice paper's size: 286 frames of 1392 × 1040."""

import tempfile
from pathlib import Path

import numpy as np
import plain
from standard import (
    SOURCE_SETTINGS,
    measure_seconds,
    measure_stage_seconds,
    print_result_row,
    read_memory_mb,
    reset_peak_memory,
)

from phenomill.engine import Project
from phenomill.engine.execution.connection import connect_client
from phenomill.engine.simulate import cameras
from phenomill.engine.simulate.physiology import Plant
from phenomill.engine.simulate.scene import draw_side_view

CAPTURE_COUNT = 4

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory, connect_client(1) as client:
        project, scheduler = Project.create(temporary_directory, SOURCE_SETTINGS), client.scheduler_info()["address"]
        rng, stack_path = np.random.default_rng(0), Path(temporary_directory, "camera", "first.tif")
        scene = draw_side_view(Plant(1, 0.4, "drought", 1.2), (1040, 1392), rng, leaf_count=14, leaf_width=0.035)
        cameras.write_stack(stack_path, cameras.simulate_fluorescence_stack(scene, rng, frame_count=286))
        measure_stage_seconds(project.directory, scheduler, "ingest", "measure")
        for index in range(CAPTURE_COUNT):
            stack_path.with_stem(f"P{index}").hardlink_to(stack_path)
        (idle_mb,) = client.run(reset_peak_memory).values()
        ingest_seconds, measurement_seconds = (
            np.array(measure_stage_seconds(project.directory, scheduler, "ingest", "measure")) / CAPTURE_COUNT
        )
        (peak_mb,) = client.run(read_memory_mb, "VmHWM").values()
        decode_chunks = plain.create_decoder(next((project.store.root / "archive").glob("*/*.zarr")))
        decode_seconds = min(measure_seconds(decode_chunks) for _ in range(4))
    print(f"\nA simulated stack, {np.mean(scene.organs > 0):.0%} plant, on one core: ", end="")
    print(f"ingest {ingest_seconds:.2f} s, measure {measurement_seconds:.2f} s, limit {decode_seconds:.2f} s.")
    print_result_row(
        "Measuring against the limit",
        f"{measurement_seconds / decode_seconds:.1f}×",
        "3× or less",
        measurement_seconds <= 3 * decode_seconds,
    )
    print_result_row("A worker's memory above idle", f"{peak_mb - idle_mb:.0f} MB", "200 MB", peak_mb - idle_mb <= 200)
