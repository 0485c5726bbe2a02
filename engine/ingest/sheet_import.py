"""Import a plant sheet into the ledger."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...schemas.errors import InputError
from ...schemas.records import Plant
from ..common.formatting import format_truncated_list
from ..common.paths import split_location
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.plants import PlantRepository
from ..ledger.snapshot import Snapshot
from ..readers.tabular.sheet import SHEET_LABEL_COLUMNS, Sheet, read_sheet
from ..readers.tabular.summary_rows import is_summary_label

MAX_TREATMENT_OFFSET_DAYS = 3 * 365


@dataclass(frozen=True)
class SheetUpdate:
    """The records to commit, and the notes for the run's summary."""

    changes: list[Plant]
    notes: list[str]


def plan_sheet_update(snapshot: Snapshot, path: str, experiment: str | None = None) -> SheetUpdate:
    """Compare a sheet with the stored plants. Sheets are cumulative: omitted plants and columns are kept.

    Args:
        snapshot: The project's current state.
        path: The sheet's absolute path or URL.
        experiment: The experiment of the rows that have none.

    Returns:
        The rows that are new, changed or removed, and notes on how the sheet was interpreted.
    """
    sheet = read_sheet(path, experiment)
    plants_by_id = defaultdict(list)
    for plant in PlantRepository(snapshot).list_current_plants():
        plants_by_id[plant.plant_id].append(plant)
    sheet_paths = _find_sheet_paths(path, sheet.plants, plants_by_id)
    summaries = _find_stored_summaries(snapshot, sheet, sheet_paths, plants_by_id)
    for plant in summaries:
        plants_by_id[plant.plant_id].remove(plant)
    changes = _compute_changes(snapshot, path, sheet, sheet_paths, plants_by_id)
    notes = [*sheet.warnings, *_describe_changes(snapshot, changes)]
    for name, header in sheet.headers.items() if changes else ():
        if header.replace("_", "").replace(".", "") != name.replace("_", ""):
            notes.append(f"{path}: the column {header!r} is used as {name}")
    if summaries:
        notes.append(
            "removed from the plants, as summary or footer rows: "
            f"{format_truncated_list([plant.plant_id for plant in summaries])}"
        )
    return SheetUpdate([*changes, *(replace(plant, is_removed=True) for plant in summaries)], notes)


def check_treatment_starts(snapshot: Snapshot) -> Iterator[str]:
    """Compare each plant's `treatment_start` with the times of its captures.

    Args:
        snapshot: The project's state after ingest.

    Yields:
        A note for each `treatment_start` more than `MAX_TREATMENT_OFFSET_DAYS` from all captures of a plant.
    """
    for start, plant_ids, offset_days in PlantRepository(snapshot).list_distant_treatment_starts(
        MAX_TREATMENT_OFFSET_DAYS
    ):
        yield (
            f"treatment_start {start} of {format_truncated_list(plant_ids)} is {offset_days:,} days "
            "from the nearest capture; check the sheet and the camera's clock"
        )


def _find_stored_summaries(
    snapshot: Snapshot, sheet: Sheet, sheet_paths: set[str], plants_by_id: dict[str, list[Plant]]
) -> list[Plant]:
    """Return the stored plants that were summary rows of this or an earlier version of `sheet`, and have no capture."""
    keys, plant_ids = {plant.key for plant in sheet.plants}, {plant.plant_id for plant in sheet.plants}
    candidates = [
        plant
        for plant_id, plants in plants_by_id.items()
        for plant in plants
        if plant.key not in keys and (plant_id not in plant_ids or is_summary_label(plant.experiment or ""))
        if plant.sheet in sheet_paths and (plant_id in sheet.skipped_ids or _is_summary_record(plant))
    ]
    imaged_keys = PlantRepository(snapshot).get_imaged_keys() if candidates else set()
    return [plant for plant in candidates if plant.key not in imaged_keys]


def _is_summary_record(plant: Plant) -> bool:
    labels = f"{plant.genotype or ''}{plant.treatment or ''}"
    return is_summary_label(plant.plant_id) and not any(map(str.isalpha, labels))


def _compute_changes(
    snapshot: Snapshot, path: str, sheet: Sheet, sheet_paths: set[str], plants_by_id: dict[str, list[Plant]]
) -> list[Plant]:
    sheet_plants, sheet_keys = sheet.plants, {plant.key for plant in sheet.plants}
    missing_columns = [
        name for name in (*SHEET_LABEL_COLUMNS, "treatment_start") if name not in sheet.headers and name != "experiment"
    ]
    movable_experiments = {plant.experiment for plant in sheet_plants} | _find_renamed_experiments(
        snapshot, sheet_plants, plants_by_id
    )
    if _is_experiment_assignment(sheet_plants, plants_by_id, missing_columns):
        movable_experiments.add(None)

    changes = []
    for plant in sheet_plants:
        stored_plants = plants_by_id[plant.plant_id]
        old_plant = next((stored_plant for stored_plant in stored_plants if stored_plant.key == plant.key), None)
        if not old_plant and not plant.experiment and stored_plants:
            if len(stored_plants) > 1:
                experiments = " and ".join(sorted(str(stored_plant.experiment) for stored_plant in stored_plants))
                raise InputError(f"{path}: plant {plant.plant_id!r} is in {experiments}; add an experiment column")
            old_plant, plant = stored_plants[0], replace(plant, experiment=stored_plants[0].experiment)
        elif not old_plant:
            move_candidates = (
                stored_plant
                for stored_plant in stored_plants
                if stored_plant.key not in sheet_keys and stored_plant.sheet in sheet_paths
            )
            if old_plant := next(
                (stored_plant for stored_plant in move_candidates if stored_plant.experiment in movable_experiments),
                None,
            ):
                changes.append(replace(old_plant, is_removed=True))
        if old_plant and _is_later_season(old_plant, plant, missing_columns):
            raise InputError(
                f"{path}: {plant.plant_id!r} is a plant of season {old_plant.season} already. If this is another one, "
                "assign this season's sheet and captures to a separate experiment; "
                "otherwise correct only the season first"
            )
        if old_plant:
            extra_columns = json.dumps(json.loads(old_plant.extra) | json.loads(plant.extra))
            plant = replace(plant, extra=extra_columns, **{name: getattr(old_plant, name) for name in missing_columns})
        if not old_plant or replace(old_plant, sheet=plant.sheet) != plant:
            changes.append(plant)
    # A plant loses its position if the sheet assigns it to another plant or marks it as empty.
    assigned_positions = {plant.tray_position for plant in changes if not plant.is_removed} | sheet.empty_positions
    processed_keys = sheet_keys | {plant.key for plant in changes}
    for plant in (plant for stored_plants in plants_by_id.values() for plant in stored_plants):
        if plant.tray_position and plant.tray_position in assigned_positions and plant.key not in processed_keys:
            if plant.sheet not in sheet_paths and plant.tray_position not in sheet.empty_positions:
                raise InputError(
                    f"{path}: position {plant.position} of tray {plant.tray_id!r} is assigned to "
                    f"{plant.plant_id!r} in {plant.sheet}. Use another experiment for a reused tray, "
                    "or list that plant with its new position"
                )
            changes.append(replace(plant, position=None))
    return changes


def _describe_changes(snapshot: Snapshot, changes: list[Plant]) -> Iterator[str]:
    """Yield a note for each consequence of `changes` where the sheet was ambiguous."""
    if displaced_ids := [
        plant.plant_id for plant in changes if plant.tray_id and not plant.position and not plant.is_removed
    ]:
        yield f"{format_truncated_list(displaced_ids)} have no position in their tray, and so no captures"
    if moved_ids := [plant.plant_id for plant in changes if plant.is_removed]:
        yield (
            f"the sheet moves {format_truncated_list(moved_ids)} to another experiment, "
            "with their captures that have no experiment"
        )
    ids_without_experiment = PlantRepository(snapshot).get_ids_without_experiment() - {*moved_ids} if changes else ()
    if distinct_ids := [
        plant.plant_id for plant in changes if plant.experiment and plant.plant_id in ids_without_experiment
    ]:
        yield (
            f"{format_truncated_list(distinct_ids)} are treated as distinct from the plants with the same ids "
            "and no experiment; if they are the same, "
            "set their captures' experiment with `phenomill ingest PATH --experiment NAME`"
        )


def _find_sheet_paths(path: str, sheet_plants: list[Plant], plants_by_id: dict[str, list[Plant]]) -> set[str]:
    """Return `path` and its former paths: sheets with the same file name and over half of `sheet_plants`."""
    plant_counts = Counter(
        old_plant.sheet
        for new_plant in sheet_plants
        for old_plant in plants_by_id[new_plant.plant_id]
        if new_plant.experiment in (None, old_plant.experiment)
    )
    return {path} | {
        sheet_path
        for sheet_path, count in plant_counts.items()
        if split_location(sheet_path)[1] == split_location(path)[1] and 2 * count > len(sheet_plants)
    }


def _find_changed_fields(old_plant: Plant, new_plant: Plant, missing_columns: list[str]) -> set[str]:
    names = ("season", "genotype", "treatment", "treatment_start")
    return {
        name
        for name in names
        if name not in missing_columns and getattr(old_plant, name) not in (None, getattr(new_plant, name))
    }


def _is_later_season(old_plant: Plant, new_plant: Plant, missing_columns: list[str]) -> bool:
    """Return whether `season` and another field both differ, which indicates a new plant with a reused id."""
    return {"season"} < _find_changed_fields(old_plant, new_plant, missing_columns)


def _is_experiment_assignment(
    sheet_plants: list[Plant], plants_by_id: dict[str, list[Plant]], missing_columns: list[str]
) -> bool:
    """Return whether `sheet_plants` are the stored plants without an experiment.

    At least 80% must have the same dates or, if none has a date, the same labels.
    """
    pairs = [
        (old_plant, plant)
        for plant in sheet_plants
        for old_plant in plants_by_id[plant.plant_id]
        if not old_plant.experiment
    ]
    date_fields = {"season", "treatment_start"} - set(missing_columns)
    date_differences = [
        _find_changed_fields(old_plant, new_plant, missing_columns) & date_fields
        for old_plant, new_plant in pairs
        if any(getattr(old_plant, name) for name in date_fields)
    ]
    differences = date_differences or [
        _find_changed_fields(old_plant, new_plant, missing_columns) for old_plant, new_plant in pairs
    ]
    return 5 * sum(map(bool, differences)) <= len(differences)


def _find_renamed_experiments(
    snapshot: Snapshot, sheet_plants: list[Plant], plants_by_id: dict[str, list[Plant]]
) -> set[str | None]:
    """Return the experiments that the sheet renames: no capture refers to them, and their dated rows are identical."""
    capture_experiments = CaptureRepository(snapshot).get_named_experiments()
    unused_experiments = (
        {stored_plant.experiment for stored_plants in plants_by_id.values() for stored_plant in stored_plants}
        - {plant.experiment for plant in sheet_plants}
        - capture_experiments
    )
    return {
        old_plant.experiment
        for plant in sheet_plants
        for old_plant in plants_by_id[plant.plant_id]
        if old_plant.experiment in unused_experiments
        and (old_plant.treatment_start or old_plant.season)
        and replace(old_plant, experiment=plant.experiment) == plant
    }
