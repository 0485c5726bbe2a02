"""Options that several commands share."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from ...schemas.errors import SettingsError

if TYPE_CHECKING:
    from ...engine import Project

ProjectDirectory = Annotated[Path, Parameter(help="The project directory.")]
Format = Literal["table", "csv", "json", "parquet", "xlsx"]
Switch = Annotated[bool, Parameter(negative="")]
DryRunSwitch = Annotated[
    bool, Parameter(negative="", help="Show the pending work and its reasons, and change nothing.")
]
TextList = Annotated[list[str] | None, Parameter(negative="")]
CURRENT_DIRECTORY = Path()


def import_flows():  # noqa: ANN201  A module has no specific type.
    """Start the Prefect server if none is configured, and return the `flows` package."""
    from ... import flows

    with flows.start_prefect_server():
        return flows


def prepare_flow(directory: Path, cluster: ClusterOptions) -> Project:
    """Open the project in `directory`, while the Prefect server starts and the workers' modules load."""
    from ... import flows

    with flows.start_prefect_server():
        from ...engine.execution.worker_pool import preload_workers

        config = open_project(directory)
        preload_workers(config.settings.cluster, cluster.workers, cluster.scheduler)
    return config


def open_project(directory: Path) -> Project:
    """Open the project in `directory`."""
    from ...engine import Project

    return Project.open(directory)


@Parameter(name="*", group="Cluster")
@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    workers: int | None = None
    """Local worker processes; by default one per core."""
    scheduler: str | None = None
    """The address of a running Dask scheduler."""


@Parameter(name="*", group="Selection (repeat an option for several values)")
@dataclass(frozen=True, kw_only=True)
class SelectionOptions:
    experiment: TextList = None
    season: TextList = None
    last_seasons: int | None = None
    """Only this many of the latest seasons."""
    genotype: TextList = None
    treatment: TextList = None
    plant: TextList = None
    instrument: TextList = None
    view: TextList = None
    zoom: TextList = None
    where: TextList = None
    """COLUMN=VALUE, for any column of the sheet."""
    since: str | None = None
    """The first day, such as 2026-05-04."""
    until: str | None = None
    """The last day."""

    def get_filters(self) -> Any:
        """Return the options that are set as capture filters, with `where` as lists of values by column."""
        values_by_column = {}
        for option in self.where or ():
            for column, value in parse_pairs([option], "COLUMN=VALUE").items():
                values_by_column.setdefault(column, []).append(value)
        filters = asdict(self) | {"where": values_by_column or None}
        return {name: value for name, value in filters.items() if value is not None}


DEFAULT_CLUSTER, NO_SELECTION = ClusterOptions(), SelectionOptions()


def parse_pairs(options: list[str] | None, expected_format: str) -> dict[str, str]:
    """Parse NAME=VALUE `options` into values by name. `expected_format` describes the syntax in the error."""
    values_by_name = {}
    for option in options or ():
        name, separator, value = option.partition("=")
        if not (name and separator and value) or name in values_by_name:
            raise SettingsError(f"expected {expected_format}, each name once, but got {option!r}")
        values_by_name[name] = value
    return values_by_name
