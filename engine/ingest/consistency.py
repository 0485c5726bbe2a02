"""Warnings about inconsistencies between the camera files, the plant sheet and the settings."""

from collections.abc import Iterator

from ...schemas.settings import parse_override_indices
from ..common.formatting import format_truncated_list
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.plants import PlantRepository
from ..ledger.repositories.references import ReferenceRepository
from ..ledger.snapshot import Snapshot
from ..recipes.scopes import build_trait_catalog

_WARNINGS_BY_FLAG = {
    "ambiguous_plant": "may be more than one plant, so no sheet row was joined: "
    "set their captures' experiment with `phenomill ingest PATH --experiment NAME`",
    "tray_not_split": "is a tray in the sheet, but was measured as one plant: set tray.grid or tray.labels",
    "name_unmatched": "did not match the name pattern",
}


def collect_warnings(snapshot: Snapshot, run_id: str, has_moves: bool) -> Iterator[str]:
    """Yield a warning for each inconsistency in the project.

    Args:
        snapshot: The project after ingest.
        run_id: The current run. Warnings about individual captures are limited to those that it changed.
        has_moves: Whether the run moved any capture to another path.
    """
    capture_repository, reference_repository, plant_repository = (
        CaptureRepository(snapshot),
        ReferenceRepository(snapshot),
        PlantRepository(snapshot),
    )
    plants_by_flag = capture_repository.get_plants_by_flag([*_WARNINGS_BY_FLAG, "conflict", "excluded"])
    for conflict in capture_repository.list_conflicts(run_id) if "conflict" in plants_by_flag else ():
        yield f"conflict: {conflict}; both are kept, and flagged"
    for source, reason in capture_repository.list_revised_exclusions(run_id) if "excluded" in plants_by_flag else ():
        yield f"{source} is still excluded ({reason}), although its pixels changed: check that this is intended"
    for source, reason in (
        capture_repository.list_moved_exclusions(run_id) if has_moves and "excluded" in plants_by_flag else ()
    ):
        yield f"{source} has moved and is still excluded ({reason}); `phenomill include` removes the exclusion"
    if has_moves and (scans := reference_repository.list_moved_scans_with_earlier_white(run_id)):
        yield (
            f"{format_truncated_list(scans)} moved, and keep their previous white reference; "
            "to use another, add WHITEREF_<stem> to their directory"
        )
    for source, role in reference_repository.list_unmatched_references(run_id):
        is_tiff = source.lower().endswith((".tif", ".tiff"))
        hint = ": if it is a plant's fluorescence stack, add a frame table to its directory" if is_tiff else ""
        yield f"{source} is classified as a {role} reference, but no scan has its width and bands{hint}"
    for flag, warning in _WARNINGS_BY_FLAG.items():
        if plants := plants_by_flag.get(flag):
            yield f"{format_truncated_list(plants)} {warning}"
    for tray, position in plant_repository.list_invalid_positions():
        yield f"the sheet puts a plant at position {position} of tray {tray}, which has no such position"
    # Similar labels are not merged, since case distinguishes a mutant from its wild type.
    for name in ("genotype", "treatment"):
        for spellings in plant_repository.list_similar_labels(name):
            yield f"the sheet's {name}s {' and '.join(map(repr, spellings))} are treated as different values"
    settings = snapshot.settings
    used_indices = {index for scope in snapshot.scopes for index in parse_override_indices(scope)}
    for index in range(len(settings.overrides)):
        if settings.first_user_override_index + index not in used_indices:
            yield f"override {index + 1} in the settings matches no capture"
    if any(
        scope_settings.tray.box and not (scope_settings.tray.grid or scope_settings.tray.labels)
        for scope_settings, _ in snapshot.scopes.values()
    ):
        yield "tray.box has no effect without tray.grid; to segment one plant in a box, set segmentation.roi"
    for name in sorted(
        settings.night.jumps.keys() - {trait.trait for trait in build_trait_catalog(settings, snapshot.plugins)}
    ):
        yield f"night.jumps names {name!r}, which is not a trait"
    instrument_names = capture_repository.list_instruments()
    for name in (
        sorted({instrument.name for instrument in settings.instruments} - set(instrument_names))
        if instrument_names
        else ()
    ):
        yield f"no capture has the configured instrument {name!r}; the captures have {', '.join(instrument_names)}"
