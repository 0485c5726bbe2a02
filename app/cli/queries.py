"""Read-only commands. None of them starts Prefect or Dask."""

import logging
from dataclasses import dataclass
from json import dumps, loads
from typing import TYPE_CHECKING

from cyclopts import Parameter

from ...schemas.errors import SettingsError
from .options import (
    CURRENT_DIRECTORY,
    NO_SELECTION,
    Format,
    ProjectDirectory,
    SelectionOptions,
    Switch,
    TextList,
    open_project,
)

if TYPE_CHECKING:
    from ...engine.query.trait_query import TraitQuery

logger = logging.getLogger(__name__)

_TABLE_COLUMNS = (
    "experiment",
    "plant_id",
    "captured_at",
    "organ",
    "trait",
    "value",
    "label",
    "unit",
    "flags",
    "reason",
)


def show_status(*, json: Switch = False, project: ProjectDirectory = CURRENT_DIRECTORY) -> None:
    """Show what is done, flagged, failed and stale, and why.

    Args:
        json: Print it as JSON.
    """
    from ...engine.query.status import get_status
    from .status import print_status

    project_status = get_status(open_project(project).snapshot())
    if json:
        print(dumps(project_status.to_dict(), indent=1))
    else:
        print_status(project_status)


@Parameter(name="*", group="Traits")
@dataclass(frozen=True, kw_only=True)
class TraitOptions:
    trait: TextList = None
    """Such as ndvi_mean; the view trait_catalog lists them all."""
    organ: TextList = None
    """plant, leaf or stem."""
    model: TextList = None
    """Only the scores of this model."""


@Parameter(name="*", group="Shape")
@dataclass(frozen=True, kw_only=True)
class ShapeOptions:
    wide: Switch = False
    """A column for each trait."""
    summary: Switch = False
    """The plant count, mean and 95% interval for each season, genotype, treatment and day of treatment."""
    by: TextList = None
    """Summarize by these instead: a column of the sheet, days_after_treatment, date, plant, instrument, view, zoom."""
    against_control: Switch = False
    """Each treatment minus the controls of the same experiment, genotype and day."""
    control: str | None = None
    """The control treatment, if it is not called control, watered or the like."""

    def build_query(self, selection: SelectionOptions, trait_options: TraitOptions) -> TraitQuery:
        """Return the query of this shape for the captures in `selection` and the traits in `trait_options`."""
        from ...engine.query.summaries import DEFAULT_GROUP_BY
        from ...engine.query.trait_query import TraitQuery

        is_comparison, is_summary = self.against_control or self.control, self.summary or self.by
        if self.wide and (is_comparison or is_summary):
            raise SettingsError("--wide lists values, and cannot be combined with a summary")
        shape = "against_control" if is_comparison else "summary" if is_summary else "wide" if self.wide else "long"
        group_by = [name for option in self.by for name in option.split(",")] if self.by else DEFAULT_GROUP_BY
        trait_filters = {"trait": trait_options.trait, "organ": trait_options.organ, "model": trait_options.model}
        return TraitQuery(shape, selection.get_filters() | trait_filters, group_by, self.control)


DEFAULT_TRAIT_OPTIONS, DEFAULT_SHAPE_OPTIONS = TraitOptions(), ShapeOptions()


def log_notes(notes: list[str]) -> None:
    """Log the notes of a query result as warnings."""
    for note in notes:
        logger.warning("note: %s", note)


def show_traits(
    *,
    format: Format = "table",
    project: ProjectDirectory = CURRENT_DIRECTORY,
    trait_options: TraitOptions = DEFAULT_TRAIT_OPTIONS,
    selection: SelectionOptions = NO_SELECTION,
    shape_options: ShapeOptions = DEFAULT_SHAPE_OPTIONS,
) -> None:
    """List or summarize current trait values.

    Args:
        format: A table shows the main columns; the other formats give all.
    """
    from ...engine.query.trait_values import query_long
    from .output import drop_constant_columns, write_result

    snapshot, query = open_project(project).snapshot(), shape_options.build_query(selection, trait_options)
    is_long_table = format == "table" and query.shape == "long"
    result = query_long(snapshot, query.filters, _TABLE_COLUMNS) if is_long_table else query.execute(snapshot)
    is_summary = format == "table" and query.shape in ("summary", "against_control")
    write_result(drop_constant_columns(result.rows) if is_summary else result.rows, format)
    log_notes(result.notes)


def run_sql(
    query: str,
    /,
    *,
    format: Format = "table",
    seconds: float | None = None,
    memory_gb: float | None = None,
    project: ProjectDirectory = CURRENT_DIRECTORY,
) -> None:
    """Run a read-only SQL query.

    Args:
        query: One SELECT over traits, captures, spectra, kinetics, plants, trait_catalog, models, runs or another view.
        seconds: The timeout; by default 60.
        memory_gb: The memory limit in GB; by default 4.
    """
    from ...engine.query.user_sql import execute_select
    from .output import write_result

    write_result(execute_select(open_project(project), query, seconds, memory_gb), format)


def serve_explorer(*, host: str = "127.0.0.1", port: int = 8050, project: ProjectDirectory = CURRENT_DIRECTORY) -> None:
    """Serve the explorer: nightly runs, time courses, plants and models, read-only.

    Args:
        host: An address other than loopback requires a token in PHENOMILL_TOKEN.
    """
    from ..explorer.server import run_server

    run_server(open_project(project), host, port)


def show_provenance(
    capture: str, /, *, trait: str | None = None, json: Switch = False, project: ProjectDirectory = CURRENT_DIRECTORY
) -> None:
    """Show the provenance of a capture's values: source file, references, settings, model and program version.

    Args:
        capture: A capture's id, or its file.
        trait: Only the provenance of this trait.
        json: Print it as JSON.
    """
    from ...engine.query.provenance import get_capture_provenance
    from .output import print_table

    rows = get_capture_provenance(open_project(project).snapshot(), capture, trait)
    if json:
        print(dumps([row | {"settings": loads(row["settings"])} for row in rows], indent=1, default=str))
        return
    for row in rows:
        print(f"\n{row.pop('stage')}")
        print_table(["", ""], ([name, str(value)] for name, value in row.items() if value), "  ")
