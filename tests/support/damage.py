"""Stored test projects, and functions that corrupt their files."""

import shutil
from pathlib import Path

from conftest import ProjectFixture

QUERIES = (
    "SELECT capture_id, region, plant_id, genotype, organ, trait, model, value, label FROM traits ORDER BY ALL",
    "SELECT capture_id, region, organ, wavelength, value FROM spectra ORDER BY ALL",
    "SELECT capture_id, plant_id, experiment, epoch(captured_at), source FROM captures ORDER BY ALL",
)


def read_results(project_fixture):
    return [project_fixture.fetch_rows(query) for query in QUERIES]


def unpack_released_project(directory, scheduler):
    """Unpack the project stored by phenomill 0.1.0 into `directory`. It has no camera files."""
    shutil.unpack_archive(Path(__file__).parents[1] / "formats" / "format-1.tar.xz", directory, filter="data")
    settings = (directory / "phenomill.toml").read_text()
    project_fixture = ProjectFixture(directory, scheduler)
    project_fixture.write_settings(settings)
    return project_fixture


def copy_project(project_fixture, directory):
    """Copy the project and its settings to `directory`, without the camera files."""
    shutil.copytree(project_fixture.directory, directory, ignore=shutil.ignore_patterns("camera"))
    project_copy = ProjectFixture(directory, project_fixture.scheduler)
    shutil.copy(project_fixture.directory / "phenomill.toml", directory)
    return project_copy


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.name != "lock"}


def list_log_entries(project_fixture, table):
    return sorted(project_fixture.project.store.root.glob(f"tables/{table}/_delta_log/*.json"))


def truncate_lines(path, line_count):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:line_count]))


def delete_files(paths):
    for path in paths:
        path.unlink()


def flip_bit(path, offset, mask=1):
    content = bytearray(path.read_bytes())
    content[offset] ^= mask
    path.write_bytes(content)


# Each function takes the sorted entry paths of a Delta log.
LOG_DAMAGE = {
    "empty": lambda entries: truncate_lines(entries[-1], 0),
    "cut_in_line": lambda entries: entries[-1].write_bytes(entries[-1].read_bytes()[:-20]),
    "cut_after_first_line": lambda entries: truncate_lines(entries[-1], 1),
    "cut_before_last_line": lambda entries: truncate_lines(entries[-1], -1),
    "last_lost": lambda entries: delete_files(entries[-1:]),
    "last_three_lost": lambda entries: delete_files(entries[-3:]),
    "first_lost": lambda entries: delete_files(entries[:1]),
    "log_lost": lambda entries: shutil.rmtree(entries[0].parent),
}
