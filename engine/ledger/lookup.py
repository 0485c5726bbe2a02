"""Resolve a user's id or path to a capture or a reference."""

from pathlib import Path
from typing import Literal

from ...schemas.errors import SettingsError
from ..common.paths import resolve_location
from ..readers.envi.layouts import BINARY_EXTENSIONS
from .snapshot import Snapshot


def resolve_id(snapshot: Snapshot, id_or_path: str, kind: Literal["capture", "reference"] = "capture") -> str:
    """Return the id of the capture or reference that `id_or_path` identifies.

    Args:
        snapshot: The ledger.
        id_or_path: An id, the path of the header or binary file, or the trailing components of the source path.
        kind: Whether to search the captures or the references.

    Raises:
        SettingsError: If there is no match, or more than one.
    """
    view = "capture_id AS id, source FROM _captures" if kind == "capture" else "digest AS id, source FROM _references"
    path = resolve_location(Path(), id_or_path)
    stem, _, extension = path.rpartition(".")
    paths = [path, f"{path}.hdr", *([f"{stem}.hdr"] if f".{extension.lower()}" in BINARY_EXTENSIONS else [])]
    condition = "id = $1 OR list_contains($2, source) OR ends_with(source, '/' || $1)"
    query = f"SELECT DISTINCT id FROM (SELECT {view}) WHERE {condition}"
    if len(matching_ids := snapshot.fetch_column(query, [id_or_path, paths])) == 1:
        return matching_ids[0]
    unread_query = f"FROM (SELECT capture_id AS id, path AS source FROM _unread_sources) WHERE {condition}"
    if not matching_ids and snapshot.fetch_rows(unread_query, [id_or_path, paths]):
        raise SettingsError(f"{id_or_path} has not been ingested, so it cannot be excluded: repair or remove the file")
    listing = "the view `captures`" if kind == "capture" else "`phenomill references list`"
    if matching_ids:
        problem = f"matches more than one {kind} ({', '.join(sorted(matching_ids)[:5])})"
    else:
        problem = f"matches no {kind} in the archive"
    raise SettingsError(f"{id_or_path} {problem}; {listing} lists their ids")
