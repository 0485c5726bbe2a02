"""Time and memory of drought training at 160,000 and at 10 million superpixels of the standard capture."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

from standard import (
    SOURCE_SETTINGS,
    link_scans,
    measure_seconds,
    measure_stage_seconds,
    print_result_row,
    read_memory_mb,
    reset_peak_memory,
    simulate_standard_cube,
)

from phenomill.engine import Project
from phenomill.engine.execution.connection import connect_client
from phenomill.engine.pipeline.run import Run
from phenomill.engine.training.interface import TrainingData
from phenomill.engine.training.stage import train_version
from phenomill.schemas.records import Capture, Model, Result


def replicate_capture(project, superpixel_count):
    """Commit copies of the measured capture under new plant ids until the project has `superpixel_count`."""
    with Run.create(project, "benchmark") as run:
        snapshot = run.context.ledger.get_snapshot()
        captures = snapshot.fetch_records(Capture, "FROM _latest_capture")
        features_result, mask_result = (
            snapshot.fetch_records(Result, "FROM _heads WHERE stage = ?", [stage])[0] for stage in ("features", "mask")
        )
        for index in range(len(captures), -(-superpixel_count // features_result.sizes[0])):
            capture_id, first_capture = f"{index:016x}", captures[0]
            capture = replace(
                first_capture,
                capture_id=capture_id,
                content_digest=capture_id,
                attributes=replace(first_capture.attributes, subject=capture_id),
            )
            captures += [
                capture,
                replace(features_result, capture_id=capture_id),
                replace(mask_result, capture_id=capture_id),
            ]
        run.context.ledger.commit(captures)


def measure_training(project, client):
    """Return the seconds from selection to stored model and report, and the peak MB of the driver and a worker."""
    settings = project.settings.drought
    client.run(reset_peak_memory)
    reset_peak_memory()
    with Run.create(project, "train drought", scheduler=client.scheduler_info()["address"]) as run:
        # With an existing version 1, the new version is not promoted and does not score the archive.
        run.context.ledger.commit([Model(1, "drought", 1, "drought", [], run.started_at, "")])
        seconds = measure_seconds(lambda: train_version(run.context, "drought", "drought", TrainingData(), settings))
    return seconds, read_memory_mb("VmHWM"), max(client.run(read_memory_mb, "VmHWM").values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory, connect_client(2) as client:
        simulate_standard_cube().write_envi(header := Path(temporary_directory, "scan.hdr"))
        project = Project.create(Path(temporary_directory, "project"), SOURCE_SETTINGS)
        link_scans(header, project.directory / "camera", ["P"])
        measure_stage_seconds(project.directory, client.scheduler_info()["address"], "ingest", "measure")
        results = []
        for superpixel_count in (160_000, 10_000_000):
            replicate_capture(project, superpixel_count)
            results.append(measure_training(project, client))
    (seconds, *small_peaks_mb), (large_seconds, *large_peaks_mb) = results
    print(f"\nDrought training on simulated superpixels of 224 bands, on {os.cpu_count()} cores.")
    print_result_row("160,000 superpixels", f"{seconds:.1f} s", "30 s", seconds <= 30)
    print(f"10 million superpixels: {large_seconds:.0f} s")
    for name, small_peak_mb, large_peak_mb in zip(
        ("The driver's", "A worker's"), small_peaks_mb, large_peaks_mb, strict=True
    ):
        print_result_row(
            f"{name} peak memory, at 160,000 and 10 million",
            f"{small_peak_mb:.0f}, {large_peak_mb:.0f} MB",
            "flat",
            large_peak_mb < 1.25 * small_peak_mb,
        )
