"""Prefect wrappers for flows and their stages. A flow has one task per stage, never one per capture."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import httpx
from prefect import Flow, get_client, task
from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from ..engine import Project
from ..engine.common.progress import progress_callback
from ..engine.pipeline.run import Run, Summary
from ..engine.reporting.run_counts import describe_counts
from ..schemas.errors import SettingsError
from .server import get_prefect_server

_PROGRESS_INTERVAL_SECONDS = 5


@contextmanager
def connect_prefect_api(port: int | None = None) -> Iterator[str]:
    """Connect to the configured Prefect API, or else to a local server that exits with this process.

    Args:
        port: The port of the local server, which then also serves the UI. By default a free port, without the UI.

    Yields:
        The URL of the API.
    """
    if url := get_current_settings().api.url:
        with get_client(sync_client=True) as client:
            if isinstance(client.api_healthcheck(), httpx.TransportError):
                raise SettingsError(
                    f"no Prefect server responds at {httpx.URL(url).netloc.decode()}, the address in PREFECT_API_URL"
                )
        yield url
        return
    with temporary_settings({PREFECT_API_URL: (url := get_prefect_server(port).url)}):
        yield url


class _ConnectedFlow(Flow):
    """A flow that connects to a Prefect API before it runs."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        with connect_prefect_api():
            return super().__call__(*arguments, **options)


def flow[**P, T](name: str) -> Callable[[Callable[P, T]], Flow[P, T]]:
    """Return a decorator like `prefect.flow`, whose flow starts a local server if none is configured."""
    return lambda function: cast(Flow[P, T], _ConnectedFlow(function, name=name))


def create_run(project: str | Path, flow_name: str, workers: int | None = None, scheduler: str | None = None) -> Run:
    """Open `project`, and return a run whose stages are Prefect tasks."""
    return Run.create(Project.open(project), flow_name, workers, scheduler, run_task)


def run_task[T](name: str, function: Callable[..., T], *arguments: Any) -> T:
    """Call `function(*arguments)` as the Prefect task `name`, and return its result.

    Recipes determine what is recomputed, so Prefect neither caches the task nor inspects its arguments.
    """

    def call_with_progress() -> T:
        token = progress_callback.set(_ProgressArtifacts().update_progress)
        try:
            return function(*arguments)
        finally:
            progress_callback.reset(token)

    return task(name=name, cache_policy=NO_CACHE, persist_result=False)(call_with_progress)()


class _ProgressArtifacts:
    """Mirrors a task's progress bars as Prefect artifacts."""

    def __init__(self) -> None:
        self._artifact_ids: dict[str, Any] = {}
        self._last_update_time = 0.0

    def update_progress(self, label: str, fraction: float) -> None:
        if fraction < 1 and time.monotonic() - self._last_update_time < _PROGRESS_INTERVAL_SECONDS:
            return
        self._last_update_time = time.monotonic()
        with suppress(Exception):  # A failed progress update must not fail the task.
            if label in self._artifact_ids:
                update_progress_artifact(self._artifact_ids[label], 100 * fraction)
            else:
                self._artifact_ids[label] = create_progress_artifact(100 * fraction, description=label)


def publish_summary(run: Run) -> Summary:
    """Attach the summary of `run` to the current flow run as a Markdown artifact, and return it."""
    summary = run.get_summary()
    lines = [f"# {_escape_markdown(describe_counts(summary.counts) or 'Nothing to do')}", ""]
    if summary.report:
        lines += [f"Report: {_escape_markdown(str(summary.report))}", ""]
    for title, messages in (("Failed", summary.failures), ("Notes", summary.notes)):
        if messages:
            lines += [f"## {title}", "", *(f"- {_escape_markdown(text)}" for text in messages[:100]), ""]
    with suppress(Exception):
        create_markdown_artifact("\n".join(lines), key="phenomill-summary", description=f"Run {run.run_id}")
    return summary


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&#|~!:@]", r"\\\g<0>", " ".join(text.split()))
