"""The output of dry runs."""

import logging
from collections import defaultdict
from collections.abc import Collection
from typing import TYPE_CHECKING

from .options import Format

if TYPE_CHECKING:
    from ...engine import Project
    from ...engine.pipeline.run import Run
    from ...engine.training.interface import TrainingData
    from ...schemas.section import Section

logger = logging.getLogger(__name__)


def print_ingest_preview(run: Run, paths: list[str], format: Format) -> None:
    """Print how the source files `paths` would be ingested, and warn of plants that the sheet does not list."""
    from ...engine.common.formatting import format_truncated_list
    from ...engine.query.ingest_preview import get_ingest_preview, list_unlisted_plants
    from .output import write_result

    snapshot = run.context.ledger.get_snapshot()
    if paths:
        write_result(get_ingest_preview(snapshot, paths), format)
    if plant_ids := list_unlisted_plants(snapshot, paths):
        run.result.warnings.append(f"no plant of the sheet matches {format_truncated_list(plant_ids, 20)}")


def preview_training(project: Project, kind_name: str, name: str, data: TrainingData, settings: Section) -> int:
    """Print the data that the model `name` of a built-in kind would be trained on, and return the exit status."""
    from ...engine.pipeline.run import Run
    from ...engine.plugins.registries import load_builtin_model_kinds
    from ...engine.training.activation import is_segmenter_kind
    from ...engine.training.stage import measure_training_captures
    from ...engine.training.versions import get_active_version, get_latest_version, validate_model_name

    with Run.create_dry_run(project, "train") as run:
        validate_model_name(run.context.ledger.get_snapshot(), name, kind_name)
        run.execute_stage("measure", measure_training_captures, kind_name, data)
        snapshot = run.context.ledger.get_snapshot()
        inputs = load_builtin_model_kinds()[kind_name].preview_training(snapshot, data, settings)
        version = (get_latest_version(snapshot, name) or 0) + 1
        is_first = not get_active_version(snapshot, name)
    effect = "would be active at once" if is_first else "would score nothing until it is compared or promoted"
    if is_segmenter_kind(kind_name):
        effect = f"{effect}, unless it does worse than the default" if is_first else "would wait for its promotion"
    print(f"Version {version} of {name} {effect}.")
    if isinstance(inputs, set):
        return print_dry_run(run, inputs)
    print(f"Due: training on {inputs:,} rows.")
    return 0


def group_pending_captures(run: Run) -> dict[tuple[str, str], set[str]]:
    """Return the ids of the captures that the dry `run` would have computed, by stage and reason."""
    from ...engine.execution.dry_run import DryRunExecutor
    from ...engine.pipeline.jobs import Job

    assert isinstance(run.context.executor, DryRunExecutor)
    groups = defaultdict(set)
    for job in run.context.executor.predicted_jobs:
        for task in job.tasks if isinstance(job, Job) else ():
            groups[task.count_key, task.reason].add(task.capture_id)
    return groups


def print_dry_run(run: Run, training_capture_ids: Collection[str] = ()) -> int:
    """Print the number of pending captures by stage and reason, and return the exit status."""
    from ...engine.common.formatting import format_count
    from ...engine.reporting.run_counts import describe_counts
    from .printing import log_warnings

    log_warnings(summary := run.get_summary())
    pending_work, groups = describe_counts(summary.counts), group_pending_captures(run)
    if training_capture_ids:
        groups["training", "it is in the selection"] = set(training_capture_ids)
    # The standard output of `ingest` is a table, so its summary goes to the log.
    write_line = logger.info if run.flow_name == "ingest" else print
    if pending_work:
        write_line(f"Due: {pending_work}.")
    else:
        write_line("Due:" if groups else "Nothing to do: everything is up to date.")
    for (stage, reason), capture_ids in groups.items():
        write_line(f"  {stage}: {format_count(len(capture_ids), 'capture')}, because {reason}")
    return int(bool(summary.failures))
