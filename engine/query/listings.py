"""Listings that the command line prints."""

from typing import NamedTuple

import pyarrow as pa

from ..ledger.snapshot import Snapshot


class MeanScoreSeries(NamedTuple):
    """The mean drought score of one genotype and treatment on each day, formatted with two decimals."""

    genotype: str
    treatment: str
    mean_scores: list[str]
    days_after_treatment: list[int]


def list_references(snapshot: Snapshot) -> pa.RecordBatchReader:
    """Return the view `calibrations`, the latest reference first."""
    return snapshot.stream_rows("FROM calibrations ORDER BY taken_at DESC, source")


def list_models(snapshot: Snapshot) -> pa.RecordBatchReader:
    """Return one row per model version, ordered by name and version."""
    return snapshot.stream_rows("SELECT * EXCLUDE (model_id) FROM models ORDER BY name, version")


def list_mean_drought_scores(snapshot: Snapshot) -> list[MeanScoreSeries]:
    """Return the daily means of the model named "drought" for each genotype and treatment, as the demo prints them."""
    query = """
        SELECT genotype, treatment, list(mean ORDER BY day), list(day ORDER BY day) FROM (
            SELECT genotype, treatment, days_after_treatment AS day, printf('%.2f', avg(value)) AS mean FROM traits
            WHERE trait = 'drought_score' AND model = 'drought' GROUP BY ALL
        ) GROUP BY ALL ORDER BY 2 DESC, 1
    """
    return [MeanScoreSeries(*row) for row in snapshot.fetch_rows(query)]
