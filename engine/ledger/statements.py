"""The SQL that creates each table, view and macro: the .sql files here, and one table for each record kind."""

import re
from collections.abc import Iterator
from pathlib import Path

from ...schemas.tables import RECORD_KINDS
from .recipe import Recipe

# Format 1 stored the color images of LemnaTec snapshots as hyperspectral captures with three bands.
_CAPTURE_MODALITY = "if(stated.instrument = 'lemnatec-vis' AND shape[1] = 3, 'rgb', modality)"


def _iter_statements() -> Iterator[tuple[str, str]]:
    """Yield the name and the CREATE statement of each table, view and macro."""
    for script_name in ("identity", "regions", "references", "segmenters", "views", "history", "ingest"):
        text = re.sub(r"--.*", "", Path(__file__).with_name(f"{script_name}.sql").read_text("utf-8"))
        yield from ((match[1], match[0]) for match in re.finditer(r"CREATE \w+ (\w+)[^;]*", text))
    yield from Recipe.iter_sql_macros()
    for kind in RECORD_KINDS.values():
        run_id_column = "" if kind == "run" else ", arg_max(run_id, seq) AS run_id"  # A run record has this field.
        latest_query = f"SELECT arg_max({kind}, seq) AS record, key, max(seq) AS seq{run_id_column} FROM _ledger"
        query = f"SELECT unnest(record), * EXCLUDE (record) FROM ({latest_query} WHERE kind = '{kind}' GROUP BY key)"
        if kind == "capture":
            query += " ANTI JOIN _retracted ON _retracted.capture_id = key"
            query = f"SELECT * REPLACE ({_CAPTURE_MODALITY} AS modality) FROM ({query})"
        yield f"_latest_{kind}", f"CREATE TABLE _latest_{kind} AS {query}"


STATEMENTS = dict(_iter_statements())
PUBLIC_VIEWS = ["plants", "trait_catalog", *(name for name in STATEMENTS if not name.startswith("_"))]
# The views that a statement may depend on: the name after FROM or JOIN, and every name that begins with _.
VIEW_NAME_PATTERN = re.compile(r"(?:(?<=FROM )|(?<=JOIN )|\b(?=_))\w+")
