"""Measure a worker's memory above idle, and the files and directories that a small capture takes.

Neither depends on the machine's load. Command-line arguments select rows by substring.
"""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import captures
import nights
from shapes import write_long_scan, write_scan_with_coverage
from standard import SOURCE_SETTINGS, read_memory_mb, reset_peak_memory

from phenomill.engine import Project
from phenomill.engine.execution.connection import connect_client
from phenomill.engine.nightly import process_sources
from phenomill.engine.pipeline.run import Run

# Each capture's writer, and the target in MB.
MEMORY_CASES = {
    "The standard capture": (partial(write_long_scan, 1), 200),
    "90% plant": (partial(write_scan_with_coverage, 0.9), 200),
    "Ten times as large": (partial(write_long_scan, 10), 1000),
}
CHANGED_SETTINGS = f"segmentation.min_area = 21\n{SOURCE_SETTINGS}"  # It makes every stage stale.
SMALL_CAPTURE_COUNT = 100
MAX_ENTRY_COUNT = 12


def process_project(directory, client):
    """Ingest and measure the project in `directory`, as a night does."""
    with Run.create(Project.open(directory), "nightly", scheduler=client.scheduler.address) as run:
        process_sources(run)
    assert run.result.counts["mask"] and not run.result.failures, run.result


def measure_idle_mb(client, directory):
    """Return the worker's resident memory after small captures have loaded the modules and kernels of every path."""
    cube = captures.simulate_cube((128, 256), 20)
    nights.link_captures(captures.write_cubes(cube, directory / "captures", 1), directory)
    measure_peaks_mb(client, directory)
    return max(client.run(reset_peak_memory).values())


def measure_peaks_mb(client, directory):
    """Return the worker's peak resident memory from the archive, in one pass and in place. Delete `directory`."""
    peaks_mb = []
    for settings in (f"{SOURCE_SETTINGS}in_place = true", SOURCE_SETTINGS, CHANGED_SETTINGS):
        (directory / "phenomill.toml").write_text(settings)
        client.run(reset_peak_memory)
        process_project(directory, client)
        peaks_mb.insert(0, max(client.run(read_memory_mb, "VmHWM").values()))
        if "in_place" in settings:
            shutil.rmtree(directory / "store")
    shutil.rmtree(directory)
    return peaks_mb


def print_memory_row(name, client, directory, idle_mb):
    """Print the peaks of the case `name`. They include any memory that the worker kept from earlier captures."""
    write_capture, max_mb = MEMORY_CASES[name]
    (directory / "camera").mkdir(parents=True)
    write_capture(directory / "camera")
    peaks_mb = [peak_mb - idle_mb for peak_mb in measure_peaks_mb(client, directory)]
    cells = " | ".join(f"{peak_mb:.0f}" for peak_mb in peaks_mb)
    print(f"| {name} | {cells} | {max_mb:,} | {'met' if max(peaks_mb) <= max_mb else '**missed**'} |", flush=True)


def print_file_rows(client, directory):
    cube = captures.simulate_cube((48, 32), 40)
    nights.link_captures(captures.write_cubes(cube, directory / "captures", SMALL_CAPTURE_COUNT), directory)
    size_kb = nights.count_bytes(directory / "camera") / SMALL_CAPTURE_COUNT / 1e3
    print(f"\n| Files and directories per capture of {size_kb:.0f} KB | Measured | Target | |\n|---|--:|--:|---|")
    entry_counts = [0]
    for settings in (SOURCE_SETTINGS, CHANGED_SETTINGS):
        (directory / "phenomill.toml").write_text(settings)
        process_project(directory, client)
        entry_counts.append(sum(1 for _ in (directory / "store").rglob("*")) / SMALL_CAPTURE_COUNT)
    verdict = "met" if entry_counts[1] <= MAX_ENTRY_COUNT else "**missed**"
    label = f"After a night of {SMALL_CAPTURE_COUNT}, with the tables"
    print(f"| {label} | {entry_counts[1]:.1f} | {MAX_ENTRY_COUNT} | {verdict} |")
    print(f"| Added by a change of a setting | {entry_counts[2] - entry_counts[1]:.1f} | | |", flush=True)


def is_selected(name):
    return any(keyword in name for keyword in sys.argv[1:] or [""])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory, connect_client(1) as client:
        directory = Path(temporary_directory, "project")
        idle_mb = measure_idle_mb(client, directory)
        print("| A worker's memory above idle, MB | From the archive | In one pass | In place | Target | |")
        print("|---|--:|--:|--:|--:|---|")
        for name in filter(is_selected, MEMORY_CASES):
            print_memory_row(name, client, directory, idle_mb)
        if is_selected("Files"):
            print_file_rows(client, directory)
