"""Measure the driver's overhead on 1,000 and 100,000 captures: discovery, planning, and no-op jobs."""

import sys
import tempfile
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path

from standard import SOURCE_SETTINGS, get_cpu_model, measure_seconds, print_result_row

from phenomill.engine import Project
from phenomill.engine.execution.connection import connect_client
from phenomill.engine.ingest.planner import plan_ingest
from phenomill.engine.ledger.tasks import JobResult
from phenomill.engine.maintenance.cleanup import run_maintenance_if_changed
from phenomill.engine.nightly import process_sources
from phenomill.engine.pipeline import stages
from phenomill.engine.pipeline.planner import plan_measurement
from phenomill.engine.pipeline.run import Run
from phenomill.engine.readers.file_names import parse_name_attributes
from phenomill.engine.readers.formats import discover
from phenomill.schemas.capture import Locator
from phenomill.schemas.records import Capture, generate_attempt_id
from phenomill.schemas.tables import TraitValue, build_result_rows

CAPTURES_PER_NIGHT = 1000


def write_empty_scans(camera_directory, capture_count):
    """Write empty ENVI file pairs, 1,000 per nightly directory. Opening one would fail."""
    for index in range(capture_count):
        night_index, plant_index = divmod(index, CAPTURES_PER_NIGHT)
        (directory := camera_directory / f"night-{night_index}").mkdir(parents=True, exist_ok=True)
        for extension in (".hdr", ".raw"):
            (
                directory
                / f"P{plant_index}_2026-{1 + night_index // 28:02}-{1 + night_index % 28:02}_22-00-00{extension}"
            ).touch()


def commit_fake_captures(run):
    def iter_records():
        for index, job in enumerate(plan_ingest(run.context.config, run.context.ledger.get_snapshot()).jobs):
            capture_id, attributes = f"{index:016x}", parse_name_attributes(job.candidate.stem, "envi")
            capture = Capture(
                capture_id,
                job.candidate.path,
                "hyperspectral",
                attributes,
                attributes,
                index,
                Locator(""),
                [1] * 3,
                capture_id,
                capture_id,
            )
            capture = replace(capture, is_raw=True, white=capture_id, dark=capture_id[::-1], white_level=[1.0, 1.0])
            yield from (replace(job.source, outcome="archived", capture_id=capture_id), capture)

    for batch in batched(iter_records(), 2 * run.context.executor.settings.commit_every, strict=False):
        run.context.ledger.commit(batch)


def create_fake_result(job):
    """Return as many records and trait rows as measuring a real capture would."""
    results = [task.create_result(generate_attempt_id(), []) for task in job.tasks]
    values = [
        TraitValue(1, organ, f"trait_{index}", 0.5) for organ in ("plant", "leaf", "stem") for index in range(120)
    ]
    return JobResult(results, build_result_rows("traits", results[-1].attempt_id, job.capture.capture_id, values))


def run_without_changes(project):
    with Run.create(project, "nightly") as run:
        process_sources(run)
    assert not run.context.ledger.has_changes


def measure_driver(directory, capture_count, scheduler):
    project = Project.create(directory, SOURCE_SETTINGS)
    write_empty_scans(directory / "camera", capture_count)
    seconds = measure_seconds(discover, directory / "camera")
    print_result_row(
        f"Finding {capture_count:,} captures in {2 * capture_count:,} files", f"{seconds:.2f} s", "10 s", seconds < 10
    )
    with Run.create(project, "nightly", scheduler=scheduler) as run:
        commit_fake_captures(run)
        seconds = measure_seconds(
            lambda: stages.execute_jobs(
                run.context,
                partial(run.context.executor.stream, create_fake_result),
                plan_measurement(run.context.ledger.get_snapshot()).jobs,
                "No work",
            )
        )
        print_result_row(
            f"Driver and store, {capture_count:,} captures",
            f"{capture_count / seconds:.0f}/s",
            "200/s",
            capture_count / seconds >= 200,
        )
        run.execute_stage("upkeep", run_maintenance_if_changed)
    seconds = min(measure_seconds(run_without_changes, project) for _ in range(2))
    print_result_row(f"A night with nothing new, {capture_count:,} captures", f"{seconds:.2f} s", "5 s", seconds < 5)


if __name__ == "__main__":
    print(get_cpu_model())
    with tempfile.TemporaryDirectory() as temporary_directory, connect_client() as client:
        for capture_count in (1000, 100_000):
            measure_driver(
                Path(sys.argv[1] if sys.argv[1:] else temporary_directory, str(capture_count)),
                capture_count,
                client.scheduler.address,
            )
