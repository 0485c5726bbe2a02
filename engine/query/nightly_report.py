"""Queries for the report of a nightly run."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from ..ledger.snapshot import Snapshot

# The flags that suggest a bad mask. Flags that nearly every capture of some facilities has are omitted.
_SUSPECT_FLAG_PATTERN = "mask_uncertain|no_plant|no_green_tissue|unlike_training|conflict"
_CAPTURE_COLUMNS = """
    capture_id, source, plant_id, experiment, treatment, modality, time, status, flags, reason, mask_attempt_id
"""


@dataclass(frozen=True)
class ReportCapture:
    """A capture as the report lists it. `time` is formatted in the project's time zone."""

    capture_id: str
    source: str
    plant_id: str | None
    experiment: str | None
    treatment: str | None
    modality: str | None
    time: str | None
    status: str
    flags: str
    reason: str | None
    mask_attempt_id: int | None


@dataclass(frozen=True)
class ReportSelection:
    """The captures and experiments that a report shows.

    Attributes:
        captures: The captures to list, unfinished and recent ones first.
        thumbnail_captures: The captures whose masks are drawn: suspect masks first, then a sample of the others.
        experiments: The names of the most recently imaged experiments, sorted.
    """

    captures: list[ReportCapture]
    thumbnail_captures: list[ReportCapture]
    experiments: list[str]


@dataclass(frozen=True)
class ClassCount:
    """The number of regions of one treatment that a classifier assigned to the class `label`."""

    model: str
    treatment: str | None
    label: str
    region_count: int


def select_report_content(
    snapshot: Snapshot, since_sequence: int, *, max_captures: int, max_thumbnails: int, max_experiments: int
) -> ReportSelection:
    """Select what a report shows, preferring captures with a result after the ledger's `since_sequence`."""
    capture_query = """
        SELECT c.*, strftime(captured_at, '%Y-%m-%d %H:%M') AS time, coalesce(seq > $1, false) AS is_recent,
            mask_attempt_id
        FROM captures c LEFT JOIN (
            SELECT capture_id, max(seq) AS seq, any_value(attempt) FILTER (stage = 'mask') AS mask_attempt_id
            FROM _heads GROUP BY ALL
        ) USING (capture_id)
    """
    snapshot.register_table("_report_captures", snapshot.fetch_table(capture_query, [since_sequence]))
    listing_query = f"""
        SELECT {_CAPTURE_COLUMNS} FROM _report_captures
        ORDER BY status = 'done', NOT is_recent, experiment, plant_id, captured_at LIMIT {max_captures}
    """
    thumbnail_query = f"""
        SELECT {_CAPTURE_COLUMNS} FROM (
            SELECT *, regexp_matches(flags, '{_SUSPECT_FLAG_PATTERN}') AS is_suspect
            FROM _report_captures WHERE mask_attempt_id NOTNULL
            ORDER BY NOT is_recent, NOT is_suspect, capture_id LIMIT {max_thumbnails}
        ) ORDER BY NOT is_suspect, experiment, plant_id, captured_at
    """
    experiment_query = f"""
        SELECT experiment FROM _report_captures GROUP BY ALL
        ORDER BY bool_or(is_recent) DESC, max(captured_at) DESC LIMIT {max_experiments}
    """
    return ReportSelection(
        [ReportCapture(**row) for row in snapshot.fetch_dicts(listing_query)],
        [ReportCapture(**row) for row in snapshot.fetch_dicts(thumbnail_query)],
        sorted(snapshot.fetch_column(experiment_query)),
    )


def read_experiment_values(snapshot: Snapshot, experiment: str, traits: Sequence[str]) -> pa.Table:
    """Return the dated, non-null whole-plant values of `traits` in `experiment`.

    Returns:
        A table with the columns trait, genotype, treatment, plant, day, round, score (the value), is_treated (whether
        `day` counts from a treatment start) and origin.
    """
    query = """
        SELECT trait, genotype, treatment, plant_id AS plant, day, round, value AS score,
            treated_day NOTNULL AS is_treated, origin
        FROM _values
        WHERE experiment = ? AND organ = 'plant' AND list_contains(?, trait) AND value NOTNULL AND day NOTNULL
    """
    return snapshot.fetch_table(query, [experiment, list(traits)])


def count_predicted_classes(snapshot: Snapshot, experiment: str) -> list[ClassCount]:
    """Count the predicted classes in `experiment` by model and treatment, the most frequent class first."""
    query = """
        SELECT model, treatment, coalesce(label, 'not classified'), count(*) FROM traits
        WHERE experiment = ? AND trait = 'stress_class' GROUP BY ALL ORDER BY 1, 2, 4 DESC
    """
    return [ClassCount(*row) for row in snapshot.fetch_rows(query, [experiment])]
