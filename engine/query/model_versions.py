"""Comparison of two versions of a model on the captures that both have scored."""

import pyarrow as pa

from ..ledger.snapshot import Snapshot
from ..plugins.registries import MODEL_KINDS


def compare_versions(snapshot: Snapshot, name: str, first_version: int, second_version: int) -> pa.RecordBatchReader:
    """Return the agreement between two versions of the model `name`, with one row per experiment and treatment."""
    kind = snapshot.plugins.bind_function(MODEL_KINDS.get)(snapshot.get_model(name, first_version).kind)
    if not getattr(kind, "IS_CLASSIFIER", False):
        statistics = f"""
            avg(a.value) AS mean_{first_version}, avg(b.value) AS mean_{second_version},
            corr(a.value, b.value) AS correlation, max(abs(a.value - b.value)) AS largest_change
        """
    else:
        statistics = f"""
            avg((a.label = b.label)::INT) AS same_class,
            mode(a.label) AS commonest_{first_version}, mode(b.label) AS commonest_{second_version}
        """
    subquery = "(FROM model_scores WHERE model = $1 AND trait = $2 AND model_version = {} AND value NOTNULL)"
    query = f"""
        SELECT a.experiment, a.treatment, count(*) AS scores, {statistics}
        FROM {subquery.format(first_version)} a JOIN {subquery.format(second_version)} b USING (capture_id, region)
        GROUP BY ALL ORDER BY ALL
    """
    return snapshot.stream_rows(query, [name, kind.TRAIT])
