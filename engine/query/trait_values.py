"""Trait values in long and wide form, with notes on their comparability."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import pyarrow as pa

from ..ledger.database import quote_sql
from ..ledger.snapshot import Snapshot
from .filters import Filters, build_filter_condition

_MAX_SORTED_ROWS = 2_000_000
FLAGS_AGGREGATE = "_deduplicate_flags(string_agg(DISTINCT nullif(flags, ''), ','))"


@dataclass(frozen=True)
class QueryResult:
    """A stream of rows, and the warnings that apply to them."""

    rows: pa.RecordBatchReader
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ValueOrigin:
    """The conditions under which values of a trait were measured and computed. Fields are named as SQL columns."""

    trait: str
    organ: str
    model: str | None
    modality: str
    instrument: str
    view: str | None
    zoom: str | None
    calibrated: bool
    settings: str
    stale: bool
    value_count: int


def list_value_origins(snapshot: Snapshot, condition: str, parameters: list) -> list[ValueOrigin]:
    """Return the distinct origins of the values that match the SQL `condition`."""
    columns = 'trait, organ, model, modality, instrument, "view", zoom, calibrated, settings, stale'
    query = f"SELECT {columns}, count(*) AS value_count FROM _values WHERE {condition} GROUP BY ALL ORDER BY ALL"
    return snapshot.fetch_records(ValueOrigin, query, parameters)


def check_comparability(origins: Iterable[ValueOrigin], consequence: str = "cannot be compared") -> list[str]:
    """Return a note for each attribute in which values of one trait differ.

    Args:
        origins: The origins of the selected values.
        consequence: The end of the note on values that must not be pooled.
    """
    if not (origins := list(origins)):
        return ["no value matches; `phenomill status` shows what is not yet measured or scored"]
    origins_by_trait: dict[str, list[ValueOrigin]] = defaultdict(list)
    origins_by_modality: dict[tuple[str, str], list[ValueOrigin]] = defaultdict(list)
    for origin in origins:
        origins_by_trait[origin.trait].append(origin)
        origins_by_modality[origin.trait, origin.modality].append(origin)

    def list_varying_values(attribute: str, groups: Iterable[Sequence[ValueOrigin]]) -> list[str]:
        value_sets = ({_format_attribute(getattr(origin, attribute)) for origin in group} for group in groups)
        return sorted(set().union(*(values for values in value_sets if len(values) > 1)))

    notes = []
    if names := list_varying_values("instrument", origins_by_trait.values()):
        notes.append(f"these values span the cameras {', '.join(names)}")
    for attribute in ("view", "zoom"):
        if names := list_varying_values(attribute, origins_by_modality.values()):
            notes.append(f"these values span the {attribute}s {', '.join(names)}")
    if list_varying_values("calibrated", origins_by_modality.values()):
        notes.append(f"these values span calibrated and uncalibrated captures, which {consequence}")
    if list_varying_values("settings", origins_by_modality.values()):
        notes.append("these values were computed under different settings; `phenomill trace` shows each one's")
    if names := list_varying_values("model", origins_by_modality.values()):
        notes.append(f"these scores are of the models {', '.join(names)}, which {consequence}")
    if any(origin.stale for origin in origins):
        notes.append("some of these values are stale; the next run recomputes them")
    return notes


def _format_attribute(value: str | bool | None) -> str:
    return {None: "unnamed", False: "uncalibrated", True: "calibrated"}.get(value, str(value))


def query_long(snapshot: Snapshot, filters: Filters, columns: Sequence[str] | None = None) -> QueryResult:
    """Return one row per value, with the specified `columns` of the view `traits`, by default all."""
    condition, parameters = build_filter_condition(snapshot, filters)
    origins = list_value_origins(snapshot, condition, parameters)
    query = f"SELECT {', '.join(quote_identifiers(columns)) if columns else '*'} FROM traits WHERE {condition}"
    notes = check_comparability(origins)
    # Sorting buffers all rows in memory, so a result above `_MAX_SORTED_ROWS` is not sorted.
    if sum(origin.value_count for origin in origins) <= _MAX_SORTED_ROWS:
        query += (
            " ORDER BY experiment, plant_id, captured_at, capture_id, region, organ <> 'plant', organ, trait, model"
        )
    else:
        notes.append("the rows are not sorted, since the result is too large")
    return QueryResult(snapshot.stream_rows(query, parameters), notes)


def quote_identifiers(names: Iterable[str]) -> list[str]:
    """Return `names` as quoted SQL identifiers."""
    return [quote_sql(name, '"') for name in names]


def build_pivot_columns(origins: Sequence[ValueOrigin], split_attributes: Sequence[str], aggregate: str) -> str:
    """Build the items of a SELECT list that pivot traits to columns.

    Args:
        origins: The origins of the selected values.
        split_attributes: A trait whose values differ in one of these gets several columns, named `trait@value`.
        aggregate: The SQL aggregate that computes a numeric cell.

    Returns:
        The items, each with a leading comma.
    """
    origins_by_trait = defaultdict(list)
    for origin in origins:
        origins_by_trait[origin.trait].append(origin)
    columns = {}
    for trait, trait_origins in origins_by_trait.items():
        varying_attributes = [
            name for name in split_attributes if len({getattr(origin, name) for origin in trait_origins}) > 1
        ]
        for origin in trait_origins:
            attributes: dict[str, Any] = {name: getattr(origin, name) for name in varying_attributes}
            suffixes = (_format_attribute(value) for value in attributes.values() if value != "plant")
            clauses = (
                f'"{name}" IS NOT DISTINCT FROM {"NULL" if value is None else quote_sql(str(value))}'
                for name, value in attributes.items()
            )
            expression = "mode(label)" if trait == "stress_class" else aggregate
            condition = " AND ".join([f"trait = {quote_sql(trait)}", *clauses])
            columns["@".join([trait, *suffixes])] = f"{expression} FILTER ({condition})"
    return "".join(f", {expression} AS " + quote_sql(name, '"') for name, expression in columns.items())


def query_wide(snapshot: Snapshot, filters: Filters) -> QueryResult:
    """Return one row per capture, region and organ, with one column per trait and model."""
    condition, parameters = build_filter_condition(snapshot, filters)
    key_columns = (
        "capture_id, region, plant_id, experiment, season, genotype, treatment, captured_at, days_after_treatment"
    )
    key_columns += ", modality, instrument, view, zoom, organ"
    origins = list_value_origins(snapshot, condition, parameters)
    columns = build_pivot_columns(origins, ["model"], "any_value(value)")
    query = f"SELECT {key_columns}{columns}, {FLAGS_AGGREGATE} AS flags FROM traits WHERE {condition}"
    order_clause = "ORDER BY experiment, plant_id, captured_at, capture_id, region, organ <> 'plant', organ"
    # Partition by plant, so that memory use does not grow with the result.
    partition_count = sum(origin.value_count for origin in origins) // (4 * _MAX_SORTED_ROWS) + 1
    readers = (
        snapshot.stream_rows(
            f"{query} AND hash(experiment, plant_id) % {partition_count} = {i} GROUP BY {key_columns} {order_clause}",
            parameters,
        )
        for i in range(partition_count)
    )
    first_reader = next(readers)
    batches = chain(first_reader, chain.from_iterable(readers))
    return QueryResult(pa.RecordBatchReader.from_batches(first_reader.schema, batches), check_comparability(origins))
