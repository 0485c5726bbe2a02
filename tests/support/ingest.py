"""Helpers for the tests of ingest."""

import os
from datetime import UTC, datetime

import pytest
from support.scans import write_scan

from phenomill.engine.execution.dask_executor import DaskExecutor
from phenomill.engine.execution.job_runner import run_job
from phenomill.engine.ingest.stage import ingest_configured_sources, ingest_sources
from phenomill.engine.pipeline.run import Run
from phenomill.schemas.settings import SourceSettings


@pytest.fixture
def in_process_ingest(monkeypatch):
    """Run ingest jobs in this process, so that they see its patches, and commit each result separately."""
    original_stream = DaskExecutor.stream

    def stream_in_process(executor, function, jobs, label, deadline=None, predict=None):
        if label != "Ingesting":
            return original_stream(executor, function, jobs, label, deadline)
        return ([(job, run_job(function, job))] for job in jobs)

    monkeypatch.setattr(DaskExecutor, "stream", stream_in_process)


def run_ingest(project_fixture, *paths, **options):
    """Ingest `paths`, or else the configured sources, and measure nothing."""
    with Run.create(project_fixture.project, "ingest") as run:
        if paths:
            run.execute_stage(
                "ingest", ingest_sources, None, None, [SourceSettings(path=str(path), **options) for path in paths]
            )
        else:
            run.execute_stage("ingest", ingest_configured_sources)
    return run.get_summary()


def write_small_scan(directory, name, seed=0):
    return write_scan(directory, name, seed=seed, stress=seed / 4, shape=(64, 48))[1]


def rename_files(directory, old_name, new_name, pattern="*"):
    for path in list(directory.glob(pattern)):
        if old_name in path.name:
            path.rename(path.with_name(path.name.replace(old_name, new_name)))


def set_modification_day(directory, day, pattern="*"):
    seconds = datetime(2026, 5, day, 22, tzinfo=UTC).timestamp()
    for path in directory.glob(pattern):
        os.utime(path, (seconds, seconds))


def get_capture_ids(project_fixture):
    return dict(project_fixture.fetch_rows("SELECT plant_id, capture_id FROM captures"))


def list_archive_groups(project_fixture):
    return sorted(project_fixture.project.store.root.glob("archive/*/*.zarr"))
