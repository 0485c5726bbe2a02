"""A preview of how ingest interprets each source file."""

import pyarrow as pa

from ..ledger.snapshot import Snapshot

_PREVIEW_QUERY = """
    WITH region_counts AS (
        SELECT capture_id, count(*) AS pot_count, count(sheet_key) AS sheet_row_count
        FROM _regions GROUP BY capture_id
    )
    SELECT path AS source, coalesce(c.plant_id, s.subject) AS plant_id,
        coalesce(c.experiment, s.experiment) AS experiment,
        strftime(_get_capture_time(record.attributes), '%Y-%m-%dT%H:%M:%S%z') AS time,
        record.attributes.instrument AS instrument, "view", organ, coalesce(record.modality, s.modality) AS modality,
        nullif(concat_ws(' × ', shape[2], shape[3], shape[1]), '') AS size,
        if(pot_count NOTNULL,
            concat_ws(', ', if(p.white NOTNULL, 'white', NULL), if(p.dark NOTNULL, 'dark', NULL)), NULL)
            AS "references",
        CASE WHEN pot_count > 1 THEN sheet_row_count || ' of ' || pot_count WHEN sheet_row_count = 1 THEN 'yes'
            WHEN pot_count = 1 THEN 'no' END AS in_sheet,
        coalesce(s.reason, p.problem, nullif(c.flags, '')) AS remark
    FROM _latest_source s LEFT JOIN _latest_capture record USING (capture_id) LEFT JOIN _captures c USING (capture_id)
    LEFT JOIN _pairings p USING (capture_id) LEFT JOIN region_counts USING (capture_id)
    WHERE path IN (SELECT unnest($1::TEXT[])) ORDER BY path
"""


def get_ingest_preview(snapshot: Snapshot, paths: list[str]) -> pa.RecordBatchReader:
    """Return one row per file in `paths`, with the metadata from its name, its header, the settings and the sheet."""
    return snapshot.stream_rows(_PREVIEW_QUERY, [paths])


def list_unlisted_plants(snapshot: Snapshot, paths: list[str]) -> list[str]:
    """Return the sorted ids of the plants in the files `paths` that the sheet does not list."""
    query = (
        "SELECT DISTINCT plant_id FROM _unlisted_captures WHERE source IN (SELECT unnest(?::TEXT[])) ORDER BY plant_id"
    )
    return snapshot.fetch_column(query, [paths])
