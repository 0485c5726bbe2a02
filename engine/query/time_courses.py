"""Queries for the explorer's time course page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..ledger.snapshot import Snapshot
from .filters import build_filter_condition

MENU_FILTERS = ("experiment", "season", "genotype", "treatment")


class Panel(NamedTuple):
    """The group that one panel of a chart shows."""

    genotype: str | None
    experiment: str


@dataclass(frozen=True)
class PlantListing:
    """A selected plant. `total_plant_count` includes the plants beyond the listing's limit."""

    experiment: str
    plant_id: str
    genotype: str | None
    treatment: str | None
    capture_count: int
    total_plant_count: int


@dataclass(frozen=True)
class TraitListing:
    """An entry of the trait catalog."""

    name: str
    unit: str
    description: str


def _build_plant_condition(snapshot: Snapshot, filters: Mapping[str, Sequence[str]]) -> tuple[str, list]:
    return build_filter_condition(snapshot, {name: filters.get(name) for name in (*MENU_FILTERS, "plant")})


def select_default_trait(snapshot: Snapshot, filters: Mapping[str, Sequence[str]]) -> str:
    """Return the first of drought_score, ndvi_mean, fv_fm_mean and area_px that the plants in `filters` have."""
    condition, parameters = _build_plant_condition(snapshot, filters)
    query = f"""
        SELECT bool_or(stage IN (SELECT stage FROM _models WHERE kind = 'drought')), list(DISTINCT modality)
        FROM _current WHERE {condition}
    """
    ((has_drought_scores, modalities),) = snapshot.fetch_rows(query, parameters)
    if has_drought_scores:
        return "drought_score"
    return (
        "ndvi_mean" if "hyperspectral" in (modalities or ()) else "area_px" if modalities == ["rgb"] else "fv_fm_mean"
    )


def list_panels_and_plants(
    snapshot: Snapshot, filters: Mapping[str, Sequence[str]], max_plants: int
) -> tuple[list[Panel], list[PlantListing]]:
    """List what the page shows for `filters`.

    Returns:
        The panels that have a value, ordered by genotype, the latest experiment first; and up to `max_plants`
        selected plants, those of experiments with a value first.
    """
    condition, parameters = build_filter_condition(snapshot, filters)
    value_query = f"SELECT DISTINCT experiment, plant_id, genotype FROM _values WHERE {condition} AND value NOTNULL"
    snapshot.register_table("_plants_with_values", snapshot.fetch_table(value_query, parameters))
    panel_query = """
        SELECT genotype, experiment FROM _regions SEMI JOIN _plants_with_values USING (experiment, plant_id)
        GROUP BY ALL ORDER BY genotype, max(captured_at) DESC
    """
    condition, parameters = _build_plant_condition(snapshot, filters)
    plant_query = f"""
        SELECT experiment, plant_id, genotype, treatment, count(DISTINCT capture_id) AS capture_count,
            count(*) OVER () AS total_plant_count
        FROM _regions WHERE {condition} GROUP BY 1, 2, 3, 4
        ORDER BY experiment NOT IN (SELECT experiment FROM _plants_with_values), max(captured_at)::DATE DESC, 1, 3, 4, 2
        LIMIT {max_plants}
    """
    panels = [Panel(*row) for row in snapshot.fetch_rows(panel_query)]
    return panels, [PlantListing(**row) for row in snapshot.fetch_dicts(plant_query, parameters)]


def list_filter_values(snapshot: Snapshot) -> dict[str, list[str]]:
    """Return the sorted values that occur for each of `MENU_FILTERS`."""
    return {
        name: snapshot.fetch_column(f"SELECT DISTINCT {name} FROM _regions WHERE {name} NOTNULL ORDER BY 1")
        for name in MENU_FILTERS
    }


def list_menu_traits(snapshot: Snapshot, selected_trait: str) -> list[TraitListing]:
    """Return `selected_trait` and the main numeric traits, without deviations, medians and per-pulse values."""
    query = r"""
        SELECT trait, unit, meaning FROM trait_catalog
        WHERE trait = ? OR NOT regexp_matches(trait, '_(std|median|[ld]\d+_mean)$|^stress_class')
    """
    return [TraitListing(*row) for row in snapshot.fetch_rows(query, [selected_trait])]
