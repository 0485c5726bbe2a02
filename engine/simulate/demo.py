"""The demo: two seasons of a drought trial, and a trial of stress types."""

from dataclasses import dataclass
from pathlib import Path

from ...schemas.errors import SettingsError, StorageError
from ...schemas.section import SETTINGS_FILE_NAME
from ..execution.executor import Executor
from ..project import Project
from . import trials

SETTINGS = """\
# The phenomill demo. Every plant here is simulated; truth/ holds what was planted.
plants = "plants.csv"

[[sources]]
path = "camera"

[traits]
pixel_size_mm = 5.0
"""
DROUGHT_EXPERIMENTS = ["drought-2025", "drought-2026"]
STRESS_EXPERIMENT = "stress-types-2026"


@dataclass(frozen=True)
class _SimulationJob:
    capture_spec: trials.CaptureSpec
    project_directory: Path
    size: int = 0


def _run_simulation_job(job: _SimulationJob) -> None:
    trials.write_capture_files(job.capture_spec, job.project_directory)


def create_demo_project(project_directory: Path) -> Project:
    """Create the demo project in `project_directory`, or open the one from an earlier demo.

    Raises:
        SettingsError: If `project_directory` has any other contents.
    """
    settings_path = project_directory / SETTINGS_FILE_NAME
    if settings_path.is_file() and settings_path.read_bytes().startswith(SETTINGS.splitlines()[0].encode()):
        return Project.open(project_directory)
    if project_directory.exists() and any(project_directory.iterdir()):
        raise SettingsError(f"{project_directory} is not empty; the demo requires a new or empty directory")
    return Project.create(project_directory, SETTINGS)


def write_demo_files(project_directory: Path, executor: Executor) -> None:
    """Write the camera files and then the plant sheet to `project_directory`, unless the sheet exists."""
    if not (project_directory / "plants.csv").exists():
        capture_specs = plan_demo_captures()
        for _, error in executor.map(
            _run_simulation_job,
            [_SimulationJob(capture_spec, project_directory) for capture_spec in capture_specs],
            "Simulating",
        ):
            if error:
                raise StorageError(f"the demo's files cannot be written: {error}")
        trials.write_sheets(capture_specs, project_directory)


def plan_demo_captures() -> list[trials.CaptureSpec]:
    """Return the captures of the demo: two drought seasons and one stress-type trial."""
    seasons = (
        trials.plan_drought_trial(year, 0, treatments=("control", "drought"), replicate_count=5)
        for year in (2025, 2026)
    )
    return [*(capture_spec for season in seasons for capture_spec in season), *trials.plan_stress_type_trial(2026, 0)]
