"""Commands that correct, verify and maintain a project."""

import logging

from cyclopts import App

from .options import (
    CURRENT_DIRECTORY,
    DEFAULT_CLUSTER,
    ClusterOptions,
    DryRunSwitch,
    Format,
    ProjectDirectory,
    Switch,
    open_project,
)
from .runs import run_command

logger = logging.getLogger(__name__)

references_app = App(name="references", help="List white and dark references, and retire bad ones.")


def exclude_captures(
    capture: str,
    /,
    *other_captures: str,
    reason: str,
    dry_run: DryRunSwitch = False,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> int:
    """Exclude captures from all results and training. No stored data is deleted.

    Args:
        capture: A capture's id, or its file.
        other_captures: Additional captures.
        reason: The reason, which is stored in the ledger.
    """
    from ...engine.maintenance import corrections

    return run_command(
        "exclude",
        lambda context: corrections.exclude_captures(context, [capture, *other_captures], reason),
        project,
        dry_run,
        cluster,
    )


def include_captures(
    capture: str,
    /,
    *other_captures: str,
    dry_run: DryRunSwitch = False,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> int:
    """Include excluded captures again."""
    from ...engine.maintenance import corrections

    return run_command(
        "include",
        lambda context: corrections.exclude_captures(context, [capture, *other_captures], None),
        project,
        dry_run,
        cluster,
    )


@references_app.command(name="list")
def list_references(*, format: Format = "table", project: ProjectDirectory = CURRENT_DIRECTORY) -> None:
    """List the references, the latest first, with the number of captures that use each."""
    from ...engine.query import listings
    from .output import write_result

    write_result(listings.list_references(open_project(project).snapshot()), format)


@references_app.command(name="retire")
def retire_references(
    reference: str,
    /,
    *other_references: str,
    reason: str,
    dry_run: DryRunSwitch = False,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> int:
    """Stop using a reference, and recompute its captures with the nearest other one.

    Args:
        reference: A reference's id, or its file.
        other_references: Additional references.
        reason: The reason, which is stored in the ledger.
    """
    from ...engine.maintenance import corrections

    return run_command(
        "retire",
        lambda context: corrections.retire_references(context, [reference, *other_references], reason),
        project,
        dry_run,
        cluster,
    )


@references_app.command(name="restore")
def restore_references(
    reference: str,
    /,
    *other_references: str,
    dry_run: DryRunSwitch = False,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> int:
    """Use a retired reference again."""
    from ...engine.maintenance import corrections

    return run_command(
        "restore",
        lambda context: corrections.retire_references(context, [reference, *other_references], None),
        project,
        dry_run,
        cluster,
    )


def verify_project(
    *,
    repair: Switch = False,
    dry_run: DryRunSwitch = False,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> int:
    """Read all stored data, and list the corrupt or missing items.

    Args:
        repair: Rebuild corrupt tables, archive corrupt captures again from their sources, and recompute derived data.
    """
    from ...engine.common.formatting import format_count
    from ...engine.maintenance.repair import preview_repair, repair_damage
    from ...engine.maintenance.verification import describe_corruption, verify_store
    from ...engine.pipeline.run import Run

    with Run.create(open_project(project), "verify", cluster.workers, cluster.scheduler).open_for_reading() as run:
        verification = verify_store(run.context)
    corrupt_items, result = verification.corrupt_items, verification.result
    for item, cause in corrupt_items.items():
        print(describe_corruption(item, cause))
    for line in (*result.failures, *result.warnings):
        print(line)
    total_text = format_count(result.counts["verified"], "stored item")
    repair_hint = "; --repair restores those that are recoverable" if corrupt_items and not repair else ""
    unreadable_count = len(result.failures) - verification.unavailable_count
    unreadable_text = f", and {unreadable_count:,} could not be checked" if unreadable_count else ""
    logger.info(
        "%s of %s corrupt or missing%s%s.", len(corrupt_items) or "None", total_text, unreadable_text, repair_hint
    )
    if verification.unavailable_count:
        file_text = format_count(verification.unavailable_count, "camera file")
        logger.info("Missing, unreadable or altered: %s without an archive copy.", file_text)
    if corrupt_items and (repair or dry_run):
        repair_stage = preview_repair if dry_run else repair_damage
        exit_status = run_command(
            "repair", lambda context: repair_stage(context, corrupt_items), project, dry_run, cluster
        )
        return exit_status or int(dry_run or bool(result.failures))
    return int(bool(corrupt_items or result.failures))


def maintain_project(
    *,
    prune: Switch = False,
    dry_run: DryRunSwitch = False,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> int:
    """Compact the tables, and delete the orphaned objects of unfinished runs. The nightly flow also does this.

    Args:
        prune: Also delete the masks and features that newer ones have replaced. Trait values are kept.
    """
    from ...engine.maintenance.cleanup import create_upkeep_stage

    return run_command("upkeep", create_upkeep_stage(prune, dry_run), project, dry_run, cluster)
