"""The flow that ingests files outside the nightly run."""

from pathlib import Path
from typing import Any

from ..engine.common.paths import resolve_location
from ..engine.ingest.plan import IngestPlan, check_captures_found
from ..engine.ingest.stage import ingest_sources
from ..engine.pipeline.run import Summary
from ..schemas.errors import SettingsError
from ..schemas.settings import SourceSettings
from .steps import create_run, flow, publish_summary


@flow(name="phenomill-ingest")
def ingest(
    project: str | Path,
    paths: list[str | Path],
    in_place: bool | None = None,
    options: dict[str, Any] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Summary:
    """Find the captures in files and directories, and archive them or register them in place.

    Args:
        project: The project directory. Relative paths, also in `options`, are resolved against it.
        paths: Camera files, Zarr stores, or directories to search; as paths or s3:// URLs.
        in_place: Whether the counts stay in the camera files; by default as their source specifies, or else False.
        options: The other settings of a source, such as `{"experiment": "drought-2026"}`. Without `paths`, its `masks`
            are applied to the captures that are already ingested.
        workers: The number of local worker processes.
        scheduler: The address of a running Dask scheduler.

    Returns:
        The run's counts, failures and notes.
    """
    masks = (options or {}).get("masks")
    if not (paths or masks):
        raise SettingsError("paths must contain at least one file or directory, unless options contains masks")
    mask_directory = None if paths else resolve_location(Path(project), str(masks))
    locations = [resolve_location(Path(project), str(path)) for path in paths]
    sources = [
        SourceSettings(path=path).merge_options(**{"in_place": in_place, **(options or {})}) for path in locations
    ]
    with create_run(project, "ingest", workers, scheduler) as run:
        plans: list[IngestPlan] = []
        result = run.execute_stage(
            "ingest", ingest_sources, None, None, sources, inspect_plan=plans.append, mask_directory=mask_directory
        )
        check_captures_found(locations, plans[0], result.counts)
    return publish_summary(run)
