"""Commands that list, compare and promote models."""

from typing import Annotated

from cyclopts import App, Parameter

from ...schemas.errors import SettingsError
from .options import (
    CURRENT_DIRECTORY,
    DEFAULT_CLUSTER,
    ClusterOptions,
    DryRunSwitch,
    Format,
    ProjectDirectory,
    Switch,
    import_flows,
    open_project,
)
from .runs import run_command

models_app = App(name="models", help="List, inspect and promote models.")


@models_app.command(name="list")
def list_models(*, format: Format = "table", project: ProjectDirectory = CURRENT_DIRECTORY) -> None:
    """List every version of every model."""
    from ...engine.query import listings
    from .output import write_result

    write_result(listings.list_models(open_project(project).snapshot()), format)


@models_app.command(name="show")
def show_model(
    name: str, version: int | None = None, *, json: Switch = False, project: ProjectDirectory = CURRENT_DIRECTORY
) -> None:
    """Show a model's card; by default that of its active version, or else of its latest.

    Args:
        json: Print the whole card as JSON.
    """
    from ...engine.storage import keys
    from ...engine.training.versions import get_active_version, get_latest_version
    from .printing import print_card_json, print_model

    config = open_project(project)
    snapshot = config.snapshot()
    model = snapshot.get_model(
        name, version or get_active_version(snapshot, name) or get_latest_version(snapshot, name)
    )
    if json:
        print_card_json(config, model)
        return
    print_model(config, model)
    if config.store.exists(report_key := keys.get_model_report_key(model.attempt_id)):
        print(f"Report: {config.store.get_location(report_key)}")


@models_app.command(name="promote")
def promote_model(
    name: str,
    version: int | None = None,
    *,
    dry_run: DryRunSwitch = False,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> int:
    """Score with a version, by default the latest, and then activate it."""
    from ...engine.training import versions
    from .printing import print_summary

    if dry_run:
        return run_command(
            "promote", lambda context: versions.promote_version(context, name, version), project, dry_run
        )
    config = open_project(project)
    flows = import_flows()
    summary = flows.promote(config.directory, name, version, cluster.workers, cluster.scheduler)
    assert summary.model is not None
    print(f"Version {summary.model.version} of {name} is active.")
    return print_summary(summary)


@models_app.command(name="rollback")
def roll_back_model(
    name: str,
    *,
    dry_run: DryRunSwitch = False,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> int:
    """Reactivate the version that was active before this one. Before a segmentation model, that is the default."""
    from ...engine.training import versions

    exit_status = run_command(
        "promote", lambda context: versions.roll_back_version(context, name), project, dry_run, cluster
    )
    if not dry_run:
        version = versions.get_active_version(open_project(project).snapshot(), name)
        print(f"Version {version} of {name} is active." if version else f"No version of {name} is active.")
    return exit_status


@models_app.command(name="compare")
def compare_models(
    name: str,
    version: int | None = None,
    *,
    against: int | None = None,
    format: Format = "table",
    dry_run: DryRunSwitch = False,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> int:
    """Score the archive with a version, by default the latest, and compare its scores with the active version's.

    Versions of a segmentation model are compared by the held-out Dice on their cards.

    Args:
        against: The version to compare with, instead of the active one.
    """
    from ...engine.query.model_versions import compare_versions
    from ...engine.training.activation import is_segmenter_kind
    from ...engine.training.segmentation.card import compare_cards
    from ...engine.training.versions import get_latest_version, score_with_versions
    from .output import write_result
    from .printing import print_summary

    config = open_project(project)
    snapshot = config.snapshot()
    requested_versions = (against, version or get_latest_version(snapshot, name))
    models = [snapshot.get_model(name, number) for number in requested_versions]
    versions = [model.version for model in models]
    if is_segmenter_kind(models[0].kind):
        write_result(compare_cards(config.store, models), format)
        return 0
    if versions[0] == versions[1]:
        raise SettingsError(f"version {versions[0]} of {name} would be compared with itself: train or specify another")
    if dry_run:
        return run_command("score", lambda context: score_with_versions(context, name, versions), project, dry_run)
    flows = import_flows()
    exit_status = print_summary(
        flows.score_versions(config.directory, name, versions, cluster.workers, cluster.scheduler)
    )
    write_result(compare_versions(config.snapshot(), name, *versions), format)
    return exit_status


@models_app.command(name="extend")
def extend_model_scope(
    name: str,
    *,
    experiment: Annotated[list[str], Parameter(negative="")],
    dry_run: DryRunSwitch = False,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    cluster: ClusterOptions = DEFAULT_CLUSTER,
) -> int:
    """Add experiments to a model's scope, and score them.

    Args:
        experiment: An experiment whose plants are comparable to the training data.
    """
    from ...engine.training import versions
    from .printing import print_summary

    if dry_run:
        return run_command(
            "extend scope", lambda context: versions.extend_scope(context, name, experiment), project, dry_run
        )
    config = open_project(project)
    flows = import_flows()
    return print_summary(flows.extend_scope(config.directory, name, experiment, cluster.workers, cluster.scheduler))
