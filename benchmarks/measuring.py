"""Time nights through the `phenomill` command, beside PlantCV and the disk's limit. All captures are simulated."""

import argparse
import compileall
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path

import captures
import numpy as np
from nights import (
    CORE_COUNT,
    Night,
    count_bytes,
    create_nights,
    measure_capture_seconds,
    measure_peer,
    time_command,
    time_process,
    write_captures,
)
from standard import SOURCE_SETTINGS, STAGES, get_cpu_model, measure_seconds, simulate_standard_cube

import phenomill.flows
from phenomill.engine import Project
from phenomill.engine.execution.connection import connect_client
from phenomill.engine.pipeline.run import Run
from phenomill.engine.training.versions import extend_scope

EMPTY_FLOW = "from prefect import flow\n\n@flow\ndef empty():\n    pass\n\nempty()\n"
# The grid must not apply to the captures on which the model was trained.
TRAY_SETTINGS = "zoom = 'tray'\n[[overrides]]\nzoom = 'tray'\n[overrides.tray]\ngrid = "
# The number of captures in each long night, which makes it at least five seconds longer than the short one.
IN_PLACE_COUNT, ARCHIVED_COUNT, CAMERA_COUNT = 96, 48, 20


def write_trays(grid, pot_shape, band_count, directory, capture_count):
    return captures.write_cubes(captures.simulate_tray(grid, pot_shape, band_count), directory, capture_count)


def write_cubes(shape, band_count, directory, capture_count):
    return captures.write_cubes(captures.simulate_cube(shape, band_count), directory, capture_count)


# By label: a function of a directory and a count that writes the captures, their count, and their settings.
KINDS = {
    "A cube of 160 × 120 × 80": (partial(write_cubes, (160, 120), 80), 200, ""),
    "A tray of 6 pots, 192 × 216 × 80": (partial(write_trays, (2, 3), (96, 72), 80), 100, TRAY_SETTINGS + "[2, 3]"),
    "A tray of 48 pots, 1024 × 636 × 224": (
        partial(write_trays, (8, 6), (128, 106), 224),
        12,
        TRAY_SETTINGS + "[8, 6]",
    ),
    "A stack of 16 frames of 160 × 120": (partial(captures.write_stacks, (160, 120), 16), 300, ""),
    "A stack of 29 frames of 1040 × 1392": (partial(captures.write_stacks, (1040, 1392), 29), 24, ""),
    "A color image of 480 × 640": (partial(captures.write_color_images, (480, 640)), 120, ""),
}


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_target_row(label, seconds, result, target, is_met):
    print_row(label, f"{seconds:.3f}", result, target, "met" if is_met else "**missed**")


def measure_durable_write(directory, byte_count, file_count=12):
    """Return the seconds per file to write and flush files of `byte_count` random bytes, with one writer per core."""
    content = np.random.default_rng(0).bytes(byte_count)

    def write_file(index):
        with (directory / str(index)).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())

    directory.mkdir()
    os.sync()
    with ThreadPoolExecutor(CORE_COUNT) as pool:
        seconds = measure_seconds(lambda: list(pool.map(write_file, range(file_count))))
    shutil.rmtree(directory)
    return seconds / file_count


def measure_rescoring(night, directory, scheduler):
    """Return the seconds to measure the archived captures of `night`, and then to score them, in a copy of it."""
    shutil.copytree(night.directory / "store", directory / "store", copy_function=os.link)
    # The model does not apply to this experiment, so measuring does not also score it.
    settings = SOURCE_SETTINGS.replace("camera", str(night.directory / "camera")) + "experiment = 'new'\n"
    (directory / "phenomill.toml").write_text(settings)
    with Run.create(Project.open(directory), "nightly", scheduler=scheduler) as run:
        run.execute_stage("ingest", STAGES["ingest"])
        measuring_seconds = measure_seconds(run.execute_stage, "measure", STAGES["measure"])
        assert (run.result.counts["mask"], run.result.counts["scores"]) == (night.capture_count, 0), run.result
        scoring_seconds = measure_seconds(run.execute_stage, "extend", extend_scope, "drought", ["new"])
        assert run.result.counts["scores"] == night.capture_count, run.result
    shutil.rmtree(directory)
    return np.array([measuring_seconds, scoring_seconds])


class Benchmark:
    """Prints rows, and shares their inputs. With `is_tiny`, it uses a few small captures, only to check the script."""

    def __init__(self, directory, peer_python, is_tiny):
        self.directory, self.peer_python, self.is_tiny = directory, peer_python, is_tiny

    def limit_count(self, capture_count):
        return CORE_COUNT + 2 if self.is_tiny else capture_count

    @cached_property
    def template_directory(self):
        """A project with an active drought model. Its training is short, which does not affect the cost of scoring."""

        def write_cube(directory, index):
            captures.simulate_cube((160, 120), 224, index / 5).write_envi(directory / f"trained{index}.hdr")

        capture_directories = write_captures(self.directory / "training captures", write_cube, 4)
        settings = "[drought]\nsteps = 100\nfine_tune_steps = 100\n"
        night = Night.create(self.directory / "template", capture_directories, settings)
        time_command(night.directory, "run")
        time_command(night.directory, "train", "drought")
        return night.directory

    @cached_property
    def standard_cube(self):
        return captures.simulate_cube((96, 72), 224) if self.is_tiny else simulate_standard_cube()

    @cached_property
    def standard_captures(self):
        capture_count = self.limit_count(IN_PLACE_COUNT)
        return captures.write_overlapping_cubes(self.standard_cube, self.directory / "standard", capture_count)

    def create_standard_nights(self, name, capture_count, settings="", is_archived=False):
        capture_directories = self.standard_captures[:capture_count]
        return create_nights(self.directory / name, capture_directories, settings, self.template_directory, is_archived)

    @cached_property
    def peer_seconds(self):
        self.standard_cube.write_envi(header := self.directory / "peer/P.hdr")  # PlantCV ignores a header offset.
        script_path = Path(__file__).with_name("peer_plantcv.py")
        seconds, peak_mb = measure_peer([self.peer_python, "-W", "ignore", script_path, header.with_suffix(".raw")])
        print_row("PlantCV", f"{seconds:.3f}", f"peaks at {peak_mb:,.0f} MB a process", "", "")
        return seconds

    @cached_property
    def archived_nights(self):
        return self.create_standard_nights("archived", ARCHIVED_COUNT, is_archived=True)

    @cached_property
    def archived_seconds(self):
        return measure_capture_seconds(self.archived_nights)

    def print_peer_row(self, label, seconds):
        ratio = self.peer_seconds / seconds
        print_target_row(label, seconds, f"{ratio:.1f}× PlantCV", "8×", ratio >= 8)

    def print_in_place(self):
        nights = self.create_standard_nights("in place", IN_PLACE_COUNT, "in_place = true\n")
        self.print_peer_row("Camera file → traits, in place", measure_capture_seconds(nights))

    def print_archived(self):
        self.print_peer_row("Archived capture → traits", self.archived_seconds)

    def print_camera(self):
        nights = self.create_standard_nights("camera", CAMERA_COUNT)
        seconds, byte_count = measure_capture_seconds(nights), nights[1].archived_bytes
        disk_seconds = measure_durable_write(self.directory / "disk", byte_count)
        peer_ratio, disk_ratio = self.peer_seconds / seconds, seconds / disk_seconds
        print_row(
            f"The disk: a durable write of the archived {byte_count / 1e6:.0f} MB", f"{disk_seconds:.3f}", *[""] * 3
        )
        result = f"{peer_ratio:.1f}× PlantCV; {disk_ratio:.2f}× the disk's time"
        is_met = peer_ratio >= 3 or 0 < disk_ratio <= 1.25
        print_target_row("Camera file → archive → traits", seconds, result, "3×, or 1.25× the disk's time", is_met)

    def print_startup(self):
        capture_directories = write_cubes((96, 72), 32, self.directory / "small", 1)
        night = Night.create(self.directory / "startup", capture_directories, "", self.template_directory)
        (script_path := self.directory / "empty_flow.py").write_text(EMPTY_FLOW)
        # The first empty flow creates its database, so it is never the fastest.
        pairs = [
            (time_process([sys.executable, script_path]), night.measure_seconds()) for _ in range(3 - self.is_tiny)
        ]
        empty_seconds, seconds = np.min(pairs[1:], axis=0)
        print_row("An empty Prefect flow on its temporary server", f"{empty_seconds:.3f}", *[""] * 3)
        ratio = seconds / empty_seconds
        label = "A whole `run` with one small new capture"
        print_target_row(label, seconds, f"{ratio:.2f}× the empty flow's time", "0.7×", ratio <= 0.7)

    def print_workers(self):
        seconds = measure_capture_seconds(self.archived_nights, worker_count=1)
        ratio = seconds / self.archived_seconds
        label = "Archived capture → traits, on one worker"
        print_target_row(label, seconds, f"two are {ratio:.2f}× as fast", "1.8×", ratio >= 1.8)

    def print_rescoring(self):
        """Time the stages in this process, since scoring is too fast to be separated from a command's start-up."""
        short_night, long_night = self.archived_nights
        with connect_client(CORE_COUNT) as client:
            _, short_seconds, long_seconds = (  # The first run warms up the workers.
                measure_rescoring(night, self.directory / "rescoring", client.scheduler.address)
                for night in (short_night, short_night, long_night)
            )
        added_count = long_night.capture_count - short_night.capture_count
        measuring_seconds, seconds = (long_seconds - short_seconds) / added_count
        ratio = measuring_seconds / seconds
        result = f"{ratio:.1f}× as fast as measuring"
        print_target_row("Rescoring, as a stage of a run", seconds, result, "10×", ratio >= 10)

    def print_kinds(self):
        print("\n| Camera file → archive → traits | MB | Archived MB | Seconds | The disk's seconds |")
        print("|---|--:|--:|--:|--:|")
        for label, (write_kind, capture_count, settings) in KINDS.items():
            if self.is_tiny and capture_count < 100:
                continue
            directory = self.directory / "kind"
            capture_directories = write_kind(directory / "captures", self.limit_count(capture_count))
            is_cube = any(capture_directories[0].glob("*.hdr"))
            nights = create_nights(
                directory, capture_directories, settings, self.template_directory if is_cube else None
            )
            seconds, byte_count = measure_capture_seconds(nights), nights[1].archived_bytes
            disk_seconds = measure_durable_write(
                directory / "disk", byte_count, min(capture_count, 6 if byte_count > 1e8 else 24)
            )
            sizes = (f"{count / 1e6:.1f}" for count in (count_bytes(capture_directories[0]), byte_count))
            print_row(label, *sizes, f"{seconds:.3f}", f"{disk_seconds:.3f}")
            shutil.rmtree(directory)


HEADLINE_ROWS = ("in_place", "archived", "camera", "startup", "workers", "rescoring")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python", help="an interpreter that has PlantCV")
    parser.add_argument("rows", nargs="*", choices=("headline", *HEADLINE_ROWS, "kinds"), help="by default, all")
    parser.add_argument("--tiny", action="store_true", help="use a few small captures, only to check this script")
    arguments = parser.parse_args()
    requested_rows = set(arguments.rows or ("headline", "kinds"))
    rows = [row for row in HEADLINE_ROWS if requested_rows & {row, "headline"}]
    for package in ("app", "engine", "flows", "schemas"):  # As pip has done for Prefect.
        compileall.compile_dir(Path(phenomill.flows.__file__).resolve().parents[1] / package, quiet=1)
    with tempfile.TemporaryDirectory() as directory:
        os.environ.pop("PREFECT_API_URL", None)
        os.environ["PREFECT_HOME"] = f"{directory}/prefect"
        os.environ["PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS"] = "300"
        benchmark = Benchmark(Path(directory), arguments.peer_python, arguments.tiny)
        print(f"{get_cpu_model()}, {CORE_COUNT} cores; wall-clock seconds per additional capture.")
        if rows:
            print("\n| | Seconds | Result | Target | |\n|---|--:|---|---|---|")
        for row in (*rows, *requested_rows & {"kinds"}):
            getattr(benchmark, f"print_{row}")()


if __name__ == "__main__":
    main()
