"""Time nights through the `phenomill` command, and a peer on as many cores.

A night's time is start-up plus a time per capture. The difference between a long and a short night leaves the latter.
"""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from standard import SOURCE_SETTINGS

from phenomill.engine import Project

EXECUTABLE = Path(sys.executable).with_name("phenomill")
CORE_COUNT = 2


def time_process(command, **options):
    """Return the wall-clock seconds of `command`, which must succeed."""
    start_time = time.perf_counter()
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return time.perf_counter() - start_time


def time_command(project_directory, *arguments):
    """Return the wall-clock seconds of `phenomill *arguments` in `project_directory`."""
    return time_process([EXECUTABLE, *arguments], cwd=project_directory)


def write_captures(directory, write_capture, capture_count):
    """Call `write_capture(capture_directory, index)` for each capture, and return the capture directories.

    Each call must write other pixels under another plant id, since duplicates take another path through ingest.
    """
    capture_directories = [directory / f"{index:05}" for index in range(capture_count)]
    for index, capture_directory in enumerate(capture_directories):
        capture_directory.mkdir(parents=True)
        write_capture(capture_directory, index)
    return capture_directories


def link_captures(capture_directories, project_directory):
    """Hard-link the files of `capture_directories` into the source of the project in `project_directory`."""
    for directory in capture_directories:
        shutil.copytree(directory, project_directory / "camera", copy_function=os.link, dirs_exist_ok=True)


def count_processed_captures(project_directory):
    """Return the number of captures that have traits, and the number that have a drought score."""
    query = "SELECT count(DISTINCT capture_id), count(DISTINCT capture_id) FILTER (model = 'drought') FROM traits"
    return np.array(Project.open(project_directory).snapshot().fetch_rows(query)[0])


def count_bytes(directory):
    """Return the total size of the files below `directory`."""
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


@dataclass
class Night:
    """A project in `directory` whose source has captures that wait for `phenomill run`."""

    directory: Path
    capture_count: int
    archived_bytes: int = 0  # What the last timed run added to the archive, per capture.

    @classmethod
    def create(cls, directory, capture_directories, settings="", template_directory=None, is_archived=False):
        """Return a night with the captures in `capture_directories`.

        Args:
            directory: A new directory for the project.
            capture_directories: The result of `write_captures`.
            settings: TOML that follows the source's `path`, such as `in_place = true`.
            template_directory: A project whose store, with its active drought model, is copied.
            is_archived: Whether `phenomill ingest` archives the captures before the night.
        """
        if template_directory:
            shutil.copytree(template_directory / "store", directory / "store", copy_function=os.link)
        link_captures(capture_directories, directory)
        (directory / "phenomill.toml").write_text(SOURCE_SETTINGS + settings)
        if is_archived:
            time_command(directory, "ingest", "camera")
        return cls(directory, len(capture_directories))

    def measure_seconds(self, worker_count=CORE_COUNT):
        """Return the seconds of `phenomill run`, check that it processed every capture, and restore the store."""
        store_directory, backup_directory = self.directory / "store", self.directory / "backup"
        store_directory.mkdir(exist_ok=True)
        shutil.copytree(store_directory, backup_directory, copy_function=os.link)
        for path in filter(Path.is_file, store_directory.glob("archive/**/*")):
            path.read_bytes()  # The peer also reads from the page cache.
        previous_counts = count_processed_captures(self.directory)
        os.sync()
        seconds = time_command(self.directory, "run", "--workers", worker_count)
        counts = count_processed_captures(self.directory) - previous_counts
        assert list(counts) == [self.capture_count, self.capture_count if previous_counts[1] else 0], counts
        added_bytes = count_bytes(store_directory / "archive") - count_bytes(backup_directory / "archive")
        self.archived_bytes = added_bytes // self.capture_count
        shutil.rmtree(store_directory)
        backup_directory.rename(store_directory)
        return seconds


def create_nights(directory, capture_directories, *options, **named_options):
    """Return a night with one capture per core, and one with all. The options are those of `Night.create`."""
    return [
        Night.create(directory / name, capture_directories[:capture_count], *options, **named_options)
        for name, capture_count in (("short", CORE_COUNT), ("long", None))
    ]


def measure_capture_seconds(nights, worker_count=CORE_COUNT, repeat_count=1):
    """Return the wall-clock seconds per additional capture, from the best of `repeat_count` runs of both `nights`."""
    short_night, long_night = nights
    first_seconds = short_night.measure_seconds(worker_count)  # This run may compile kernels.
    long_seconds, short_seconds = np.min(
        [[night.measure_seconds(worker_count) for night in (long_night, short_night)] for _ in range(repeat_count)],
        axis=0,
    )
    return (long_seconds - min(first_seconds, short_seconds)) / (long_night.capture_count - short_night.capture_count)


def measure_peer(command, process_count=CORE_COUNT, pass_count=4):
    """Return the peer's seconds per capture on `process_count` cores, and one process's peak memory in MB.

    `command` must print `ready` after a warm-up, and then the seconds and peak memory of one pass per line of stdin.
    """
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    peers = [subprocess.Popen(command, env=environment, **options) for _ in range(process_count)]
    assert all(peer.stdout.readline() == "ready\n" for peer in peers)
    for peer in peers:
        peer.stdin.write("\n" * pass_count)
    passes = np.array([[line.split() for line in peer.communicate()[0].splitlines()] for peer in peers], float)
    return passes[..., 0].mean(axis=0).min() / process_count, passes[..., 1].max()
