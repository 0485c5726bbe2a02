"""Create the run or dry run of a command, and print its summary."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from .dry_runs import print_dry_run
from .options import DEFAULT_CLUSTER, ClusterOptions, open_project

if TYPE_CHECKING:
    from ...engine.pipeline.context import RunContext, StageResult
    from ...engine.pipeline.run import Run


def open_run(name: str, project: Path, dry_run: bool, cluster: ClusterOptions = DEFAULT_CLUSTER) -> Run:
    """Return a run or dry run called `name`, for the project in the directory `project`."""
    from ...engine.pipeline.run import Run

    config = open_project(project)
    return Run.create_dry_run(config, name) if dry_run else Run.create(config, name, cluster.workers, cluster.scheduler)


def run_command(
    name: str,
    stage: Callable[[RunContext], StageResult],
    project: Path,
    dry_run: bool,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> int:
    """Execute `stage` in a run or dry run called `name`, print the summary, and return the exit status."""
    from .printing import print_summary

    with open_run(name, project, dry_run, cluster) as run:
        run.execute_stage(name, stage)
    return print_dry_run(run) if dry_run else print_summary(run.get_summary())
