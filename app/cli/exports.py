"""Commands that write results to files."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from ...schemas.errors import PhenomillError
from .options import CURRENT_DIRECTORY, NO_SELECTION, ProjectDirectory, SelectionOptions, Switch, TextList, open_project
from .queries import DEFAULT_SHAPE_OPTIONS, DEFAULT_TRAIT_OPTIONS, ShapeOptions, TraitOptions, log_notes

if TYPE_CHECKING:
    from ...engine.query.trait_query import TraitQuery

logger = logging.getLogger(__name__)

export_app = App(name="export", help="Write results to files.")
ProvenanceOption = Annotated[
    bool, Parameter(negative="", help="Also write FILE.provenance.json: program, settings, models and sources.")
]


def _export_to_file(query: TraitQuery, file: Path, provenance: bool, project: Path) -> None:
    from ...engine.export.query_results import export_query

    log_notes(export_query(open_project(project).snapshot(), query, file, provenance))
    logger.info("Wrote %s.", f"{file} and {file.name}.provenance.json" if provenance else file)


@export_app.command(name="traits")
def export_traits(
    file: Path,
    /,
    *,
    provenance: ProvenanceOption = False,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    trait_options: TraitOptions = DEFAULT_TRAIT_OPTIONS,
    selection: SelectionOptions = NO_SELECTION,
    shape_options: ShapeOptions = DEFAULT_SHAPE_OPTIONS,
) -> None:
    """Write what `phenomill traits` shows to a .csv, .parquet, .xlsx or .json file."""
    _export_to_file(shape_options.build_query(selection, trait_options), file, provenance, project)


@export_app.command(name="statgen")
def export_statgen(
    file: Path,
    /,
    *,
    provenance: ProvenanceOption = False,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    trait_options: TraitOptions = DEFAULT_TRAIT_OPTIONS,
    selection: SelectionOptions = NO_SELECTION,
) -> None:
    """Write a row for each plant and imaging round, in statgenHTP's input format."""
    _export_to_file(
        replace(DEFAULT_SHAPE_OPTIONS.build_query(selection, trait_options), shape="rounds"), file, provenance, project
    )


@export_app.command(name="spectra")
def export_spectra(
    file: Path,
    /,
    *,
    organ: TextList = None,
    provenance: ProvenanceOption = False,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    selection: SelectionOptions = NO_SELECTION,
) -> None:
    """Write organs' mean spectra, a row for each wavelength."""
    _export_to_file(
        replace(DEFAULT_SHAPE_OPTIONS.build_query(selection, TraitOptions(organ=organ)), shape="spectra"),
        file,
        provenance,
        project,
    )


@export_app.command(name="kinetics")
def export_kinetics(
    file: Path,
    /,
    *,
    organ: TextList = None,
    provenance: ProvenanceOption = False,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    selection: SelectionOptions = NO_SELECTION,
) -> None:
    """Write organs' mean fluorescence curves, a row for each frame."""
    _export_to_file(
        replace(DEFAULT_SHAPE_OPTIONS.build_query(selection, TraitOptions(organ=organ)), shape="kinetics"),
        file,
        provenance,
        project,
    )


@export_app.command(name="masks")
def export_mask_files(
    directory: Path,
    /,
    *,
    uncertain: Switch = False,
    limit: int | None = None,
    project: ProjectDirectory = CURRENT_DIRECTORY,
    selection: SelectionOptions = NO_SELECTION,
) -> int:
    """Write each capture's mask as DIRECTORY/<capture_id>.png, with plant pixels non-zero.

    Args:
        uncertain: Write only the masks that are most worth correcting, with images to paint on and index.csv.
        limit: The maximum number of uncertain masks; by default 20.
    """
    from ...engine.export.image_files import export_masks

    files = list(export_masks(open_project(project).snapshot(), directory, selection.get_filters(), uncertain, limit))
    exit_status = _log_export_summary(files, "mask", directory)
    if uncertain and files:
        logger.info("Correct them, delete those that you do not check, and run: phenomill ingest --masks %s", directory)
    return exit_status


@export_app.command(name="maps")
def export_map_files(
    directory: Path,
    /,
    *,
    trait: Annotated[list[str], Parameter(negative="")],
    project: ProjectDirectory = CURRENT_DIRECTORY,
    selection: SelectionOptions = NO_SELECTION,
) -> int:
    """Write per-pixel maps as DIRECTORY/<capture_id>_<trait>.tif, with NaN outside the plant.

    Args:
        trait: An index or a fluorescence parameter, such as ndvi, fv_fm or npq_l2.
    """
    from ...engine.export.image_files import export_maps

    map_names = [name.removesuffix("_mean") for name in trait]
    return _log_export_summary(
        export_maps(open_project(project).snapshot(), directory, map_names, selection.get_filters()), "map", directory
    )


def _log_export_summary(files: Iterable[Path | PhenomillError], noun: str, directory: Path) -> int:
    """Consume `files`, log the errors and the number of written files, and return the exit status."""
    from ...engine.common.formatting import format_count

    results = list(files)
    errors = [result for result in results if not isinstance(result, Path)]
    for error in errors:
        logger.error("failed: %s", error)
    logger.info("Wrote %s to %s.", format_count(len(results) - len(errors), noun), directory)
    return int(bool(errors))
