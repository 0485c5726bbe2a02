"""Serve the nightly flow on a cron schedule."""

import logging
import re
from pathlib import Path

from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from ..engine import Project
from ..engine.common.hashing import compute_json_digest
from ..schemas.errors import SettingsError
from .nightly_flows import nightly
from .steps import connect_prefect_api

logger = logging.getLogger(__name__)


def schedule(
    project: str | Path = ".",
    cron: str | None = None,
    timezone: str | None = None,
    name: str | None = None,
    port: int = 4200,
    workers: int | None = None,
    scheduler: str | None = None,
) -> None:
    """Serve the nightly flow until interrupted. Each run is a separate process that reloads the settings.

    Args:
        project: The project directory.
        cron: A cron expression; by default `night.cron` in the settings.
        timezone: The time zone of `cron`; by default the project's.
        name: The deployment name; by default the directory's name and a digest of its path.
        port: The port of the local Prefect server, which starts only if no API is configured.
        workers: The number of local worker processes.
        scheduler: The address of a running Dask scheduler.
    """
    config = Project.open(project)
    cron, timezone = cron or config.settings.night.cron, config.settings.merge_options(timezone=timezone).timezone
    try:
        cron_schedule = Cron(cron, timezone=timezone)
    except ValueError:
        raise SettingsError(f"{cron!r} is not a cron expression; for example, '30 2 * * *' is daily at 02:30") from None
    with connect_prefect_api(port) as url:
        ui_url = re.sub("//.*@", "//", url).removesuffix("/api")  # Remove credentials from the URL.
        logger.info("The nightly flow runs at '%s' in %s. Prefect is at %s", cron, timezone, ui_url)
        try:
            # No server-side concurrency limit: a killed run would never release its slot. The project has a lock.
            nightly.serve(
                name=name or _build_deployment_name(config.directory),
                schedule=cron_schedule,
                parameters={"project": str(config.directory), "workers": workers, "scheduler": scheduler},
                limit=1,
                pause_on_shutdown=False,
                print_starting_message=False,
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
        except RuntimeError as error:
            raise SettingsError(str(error)) from None


def _build_deployment_name(project_directory: Path) -> str:
    """Return a name with a digest of the path, so that projects with the same name get separate deployments."""
    return re.sub(r"[^\w.-]+", "-", f"{project_directory.name}-{compute_json_digest(str(project_directory))[:6]}")
