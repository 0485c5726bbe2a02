"""Export of a query's result to a file."""

import hashlib
import json
from pathlib import Path

from ...schemas.errors import SettingsError
from ...schemas.records import generate_attempt_id
from ..ledger.snapshot import Snapshot
from ..query.provenance import get_query_provenance
from ..query.trait_query import TraitQuery
from .writers import WRITERS


def export_query(snapshot: Snapshot, query: TraitQuery, path: Path, with_provenance: bool = False) -> list[str]:
    """Write the result of `query` atomically, and return its notes.

    Args:
        snapshot: The project state to query.
        query: The rows to export.
        path: The output file; its extension selects the format.
        with_provenance: Whether to also write `<path>.provenance.json`.
    """
    if (file_format := path.suffix[1:].lower()) not in WRITERS:
        raise SettingsError(f"{path}: the extension must be one of .{', .'.join(WRITERS)}, got {path.suffix!r}")
    provenance = get_query_provenance(snapshot, query) if with_provenance else {}
    result, temporary_path = query.execute(snapshot), path.with_name(f".{generate_attempt_id():x}.draft")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with temporary_path.open("wb") as file:
            WRITERS[file_format](result.rows, file)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    provenance_path = path.with_name(f"{path.name}.provenance.json")
    provenance_path.unlink(missing_ok=True)  # An earlier export's provenance does not describe this file.
    if with_provenance:
        with path.open("rb") as file:
            provenance |= {"notes": result.notes, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}
        provenance_path.write_text(json.dumps(provenance, indent=1, default=str, ensure_ascii=False), "utf-8")
    return result.notes
