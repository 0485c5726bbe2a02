"""Commands that ingest and process captures."""

import logging
from pathlib import Path
from typing import Literal

from ...schemas.errors import SettingsError
from .dry_runs import print_dry_run, print_ingest_preview
from .options import (
    CURRENT_DIRECTORY,
    DEFAULT_CLUSTER,
    NO_SELECTION,
    ClusterOptions,
    DryRunSwitch,
    Format,
    ProjectDirectory,
    SelectionOptions,
    Switch,
    import_flows,
    open_project,
    prepare_flow,
)
from .runs import open_run

logger = logging.getLogger(__name__)


def run_demo(directory: Path = Path("phenomill-demo"), /, *, workers: int | None = None) -> int:
    """Simulate an experiment and run every stage on it.

    Args:
        directory: A new directory for the demo project.
        workers: Local worker processes; by default one per core.
    """
    from ...engine.simulate.demo import create_demo_project
    from .printing import print_demo, print_summary

    project = create_demo_project(directory)
    flows = import_flows()
    summary = flows.demo(project.directory, workers)
    print_demo(project)
    return print_summary(summary)


def create_project(directory: Path | None = None, /, *, project: ProjectDirectory = CURRENT_DIRECTORY) -> None:
    """Create a project: write a minimal phenomill.toml that works without changes.

    Args:
        directory: The project directory; by default the current directory.
    """
    from ...engine import Project
    from ...schemas.section import SETTINGS_FILE_NAME

    settings_path = Project.create(directory or project).directory / SETTINGS_FILE_NAME
    logger.info("Wrote %s. Next: phenomill ingest PATH", settings_path)


def ingest_files(
    *paths: str,
    plants: str | None = None,
    wavelengths: str | None = None,
    experiment: str | None = None,
    instrument: str | None = None,
    view: str | None = None,
    zoom: str | None = None,
    organ: Literal["leaf", "stem"] | None = None,
    protocol: str | None = None,
    masks: str | None = None,
    pattern: str | None = None,
    timezone: str | None = None,
    axes: str | None = None,
    in_place: bool | None = None,
    dry_run: Switch = False,
    format: Format = "table",
    project: ProjectDirectory = CURRENT_DIRECTORY,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> int:
    """Find the captures in files and directories, and archive them.

    Args:
        paths: Camera files, Zarr stores, or directories to search; as paths or s3:// URLs.
        plants: The plant sheet. With no path, only the sheet is updated.
        wavelengths: A file that lists the wavelengths in nm, for captures whose files have none.
        experiment: The experiment that these captures and plants belong to.
        instrument: A name for the camera, by which settings and queries distinguish it from others.
        view: The view, such as side or top.
        zoom: The zoom, where the size of a pixel depends on it.
        organ: The organ, if these captures show only cut leaves or only stems.
        protocol: The fluorescence protocol: walz, or a name from the settings' [protocols].
        masks: A directory of user-provided masks, NAME.png or NAME_mask.png, used instead of segmentation.
            With no path, they are applied to the captures that are already ingested.
        pattern: The fields of a file name, such as {plant}_{view}_{time}.
        timezone: The time zone of this camera's clock, if it is not the project's.
        axes: For a Zarr array that does not name its axes, their order, such as capture,y,x,band.
        in_place: Process ENVI files, TIFF files and color images where they are, without an archive copy. To archive
            them later, ingest them again without this option, or with --no-in-place if their source sets it.
        dry_run: Show the parsed metadata, and store nothing.
        format: The format of the dry run's table.
    """
    from ...engine.common.paths import resolve_location
    from ...engine.ingest.plan import IngestPlan, check_captures_found
    from ...engine.ingest.stage import ingest_sources
    from ...engine.nightly import process_captures
    from ...schemas.settings import SourceSettings
    from .printing import print_summary

    if not (paths or plants or masks):
        raise SettingsError("specify camera files or directories, a sheet with --plants, or a directory with --masks")
    sheet_path, wavelengths, masks = (
        path and resolve_location(CURRENT_DIRECTORY, path) for path in (plants, wavelengths, masks)
    )
    options = {"experiment": experiment, "instrument": instrument, "view": view, "organ": organ, "protocol": protocol}
    options |= {"wavelengths": wavelengths, "masks": masks, "pattern": pattern, "timezone": timezone, "axes": axes}
    sources = [
        SourceSettings(path=resolve_location(CURRENT_DIRECTORY, path)).merge_options(
            zoom=zoom, in_place=in_place, **options
        )
        for path in paths
    ]
    with open_run("ingest", project, dry_run, cluster) as run:
        plans: list[IngestPlan] = []
        run.execute_stage(
            "ingest",
            ingest_sources,
            sheet_path,
            experiment,
            sources,
            inspect_plan=plans.append,
            mask_directory=None if paths else masks,
        )
        (plan,) = plans
        check_captures_found(paths, plan, run.result.counts)
        if dry_run:
            print_ingest_preview(run, plan.discovered_paths, format)
            process_captures(run)
            return print_dry_run(run)
    if plants and not run.context.config.settings.plants:
        run.result.warnings.append("after a correction, ingest the sheet again; or set it as `plants` in the settings")
    return print_summary(run.get_summary())


def run_nightly_flow(
    *,
    retry: Switch = False,
    dry_run: DryRunSwitch = False,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> int:
    """Run the nightly flow: ingest the configured sources, compute missing and stale results, and write the report.

    Args:
        retry: Also retry the files and jobs that were quarantined after failing in three runs.
    """
    if dry_run:
        from ...engine.nightly import process_sources

        with open_run("nightly", project, dry_run) as run:
            process_sources(run, retry)
        return print_dry_run(run)
    from ... import flows
    from ...engine.maintenance.webhook import notify_on_failure

    with notify_on_failure(project):
        config = prepare_flow(project, cluster)
    from .printing import print_summary

    return print_summary(flows.nightly(config.directory, cluster.workers, cluster.scheduler, retry))


def run_backfill_flow(
    *,
    hours: float | None = None,
    retry: Switch = False,
    dry_run: DryRunSwitch = False,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    selection: SelectionOptions = NO_SELECTION,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> int:
    """Recompute the stale results of a selection, the latest captures first.

    Args:
        hours: The time limit in hours.
        retry: Also retry the files and jobs that were quarantined after failing in three runs.
    """
    if dry_run:
        from ...engine.nightly import run_backfill

        with open_run("backfill", project, dry_run) as run:
            run_backfill(run, selection.get_filters(), None, retry)
        return print_dry_run(run)
    from ... import flows
    from .printing import print_summary

    config = prepare_flow(project, cluster)
    return print_summary(
        flows.backfill(config.directory, selection.get_filters(), hours, retry, cluster.workers, cluster.scheduler)
    )


def schedule_nightly_flow(
    *,
    cron: str | None = None,
    timezone: str | None = None,
    name: str | None = None,
    port: int = 4200,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> None:
    """Run the nightly flow on a schedule, until stopped.

    Args:
        cron: A cron expression; by default night.cron in the settings, which is 02:00.
        timezone: The schedule's time zone; by default the project's.
        name: The deployment's name in Prefect; by default the project directory's name and a digest of its path.
        port: The port of the Prefect server that starts on loopback, unless PREFECT_API_URL is set.
    """
    config = open_project(project)
    from ... import flows

    flows.schedule(config.directory, cron, timezone, name, port, cluster.workers, cluster.scheduler)
