"""Notify a webhook of a nightly run that failed completely or partially."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ...schemas.errors import SettingsError, format_error
from ..common.formatting import format_count

if TYPE_CHECKING:  # The `run` command imports this module before it starts the Prefect server.
    from ..pipeline.run import Run

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 15


@contextmanager
def notify_on_failure(project_directory: Path, run: Run | None = None) -> Iterator[None]:
    """Post to the configured webhook if the block raises an exception, or if `run` has failures after it.

    Args:
        project_directory: The project directory.
        run: The nightly run, or None if the block is the setup that precedes it.
    """
    try:
        yield
    except BaseException as error:
        _post_notification(
            project_directory, run, format_error(error) if isinstance(error, Exception) else "the run was interrupted"
        )
        raise
    if run and run.result.failures:
        _post_notification(project_directory, run)


def _get_webhook_url(project_directory: Path, run: Run | None) -> str | None:
    from ...schemas.section import SETTINGS_FILE_NAME
    from ...schemas.settings import Settings

    if url := os.environ.get("PHENOMILL_WEBHOOK"):
        return url
    with suppress(SettingsError, OSError):  # Invalid settings may be the failure to report.
        settings = run.context.config.settings if run else Settings.load(project_directory / SETTINGS_FILE_NAME)
        return settings.night.webhook
    return None


def _post_notification(project_directory: Path, run: Run | None, fatal_error: str | None = None) -> None:
    if not (url := _get_webhook_url(project_directory, run)):
        return
    project_name = project_directory.resolve().name
    causes = [*([fatal_error] if fatal_error else []), *(run.result.failures if run else [])]
    outcome_text = "failed" if fatal_error else f"had {format_count(len(causes), 'failure')}"
    text = f"phenomill: the nightly run of {project_name} {outcome_text}. {causes[0][:300]}"
    payload = {
        # Chat services show `text`, and would interpret a <!channel> in a file name as a mention.
        "text": text.replace("<", "‹").replace("@", "＠"),
        "project": project_name,
        "run_id": run and run.run_id,
        "outcome": "failed" if fatal_error else "partial",
        "counts": run.get_summary().counts if run else {},
        "failures": causes[:50],
        "report": str(report) if (report := run and run.get_summary().report) else None,
    }
    import httpx

    try:
        # A redirect is an error here: it would be followed without the payload, and appear as a success.
        httpx.post(url, json=payload, timeout=_TIMEOUT_SECONDS).raise_for_status()
    except Exception as error:  # The URL is a secret, and may be in the error's text.
        cause = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else type(error).__name__
        logger.warning("note: the webhook could not be notified (%s)", cause)
