"""The standard capture, and helpers for timing, memory measurement and output."""

import ctypes
import platform
import time
from pathlib import Path

import numpy as np

from phenomill.engine import Project
from phenomill.engine.ingest.stage import ingest_configured_sources
from phenomill.engine.pipeline import stages
from phenomill.engine.pipeline.run import Run
from phenomill.engine.simulate import cameras
from phenomill.engine.simulate.physiology import Plant
from phenomill.engine.simulate.scene import draw_side_view

SOURCE_SETTINGS = '[[sources]]\npath = "camera"\n'
STAGES = {
    "ingest": ingest_configured_sources,
    "measure": stages.measure_pending_captures,
    "score": stages.score_pending_captures,
}


def draw_standard_scene(rng=None):
    rng = rng or np.random.default_rng(0)
    return draw_side_view(Plant(1, 0.4, "drought", 1.2), (1024, 640), rng, leaf_count=14, leaf_width=0.023)


def simulate_standard_cube():
    """Return 1024 lines × 640 samples × 224 bands of 12-bit counts: 50-line references, 13% plant in thin leaves."""
    scene = draw_standard_scene(rng := np.random.default_rng(0))
    return cameras.simulate_hyperspectral_scan(scene, rng, wavelengths=np.linspace(400, 1000, 224), reference_lines=50)


def repeat_scan_lines(header, repeat_count):
    """Extend the 1024-line ENVI scan at `header` in place to `repeat_count` copies of its lines."""
    header.write_text(header.read_text().replace("lines = 1024", f"lines = {1024 * repeat_count}"))
    content = header.with_suffix(".raw").read_bytes()
    with header.with_suffix(".raw").open("ab") as file:
        file.writelines([content] * (repeat_count - 1))


def link_scans(header, directory, names):
    """Hard-link the scan at `header` into `directory` once per plant id in `names`, each as a separate capture."""
    directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        for prefix in ("", "WHITEREF_", "DARKREF_"):
            for extension in (".hdr", ".raw"):
                (directory / f"{prefix}{name}{extension}").hardlink_to(
                    header.with_name(prefix + header.stem + extension)
                )


def measure_seconds(function, *arguments):
    """Return the wall-clock seconds of one call of `function`."""
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def measure_stage_seconds(directory, scheduler, *stage_names, warm_cache=False):
    """Return the wall-clock seconds of each of `stage_names` in one run, commits included.

    With `warm_cache`, the archive is read into the page cache before the measure stage.
    """
    seconds = []
    with Run.create(Project.open(directory), "nightly", scheduler=scheduler) as run:
        run.context.executor.client  # noqa: B018  Connect before timing.
        for stage in stage_names:
            for shard in (
                run.context.config.store.root.glob("archive/*/*/counts/c*") if warm_cache and stage == "measure" else ()
            ):
                shard.read_bytes()  # A virtual machine may evict written pages within seconds.
            seconds.append(measure_seconds(run.execute_stage, stage, STAGES[stage]))
    assert not run.result.failures, run.result.failures
    return seconds


def get_cpu_model():
    cpuinfo_path = Path("/proc/cpuinfo")
    lines = cpuinfo_path.read_text().splitlines() if cpuinfo_path.exists() else []
    return next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.processor())


def print_result_row(label, measurement, target, is_target_met):
    print(
        f"{label:<58}{measurement:>12}   {target:<16}{'' if not target else 'met' if is_target_met else 'MISSED'}",
        flush=True,
    )


def read_memory_mb(field):
    """Return `field` of /proc/self/status, such as VmRSS, in MB."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1024


def reset_peak_memory():
    """Release freed heap memory, reset the peak RSS, and return the idle RSS in MB."""
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return read_memory_mb("VmRSS")
