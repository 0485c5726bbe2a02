"""The ledger's description of the masks that users supplied."""

import json
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ....schemas.records import Capture, Method, Source
from .base import Repository

_CURRENT_SOURCES = (
    "(FROM _latest_source s SEMI JOIN _latest_capture c ON c.capture_id = s.capture_id AND source = path)"
)


class MaskFile(NamedTuple):
    """The origin of an archived mask."""

    path: str
    digest: str  # The digest of its pixels.
    state: list[int] | None = None  # The file's size and modification time, if it was compared with `digest`.


def create_mask_record(capture: Capture, files: Mapping[str, MaskFile]) -> Method:
    """Return the record of the mask `files`, by role, in one revision of a `capture`. `_supplied_masks` reads it."""
    document = {role: {"file": file.path, "digest": file.digest, "state": file.state} for role, file in files.items()}
    return Method(f"masks/{capture.capture_id}/{capture.content_digest}", json.dumps(document))


class MaskRepository(Repository):
    def get_current_files(self) -> dict[str, dict[str, MaskFile]]:
        """Return the mask files of the captures' current revisions, by capture id and role."""
        query = "SELECT capture_id, document FROM _supplied_masks SEMI JOIN _latest_capture USING (capture_id, content)"
        return {
            capture_id: {
                role: MaskFile(file["file"], file["digest"], file["state"]) for role, file in json.loads(text).items()
            }
            for capture_id, text in self.snapshot.fetch_rows(query)
        }

    def get_current_paths(self) -> set[str]:
        """Return the paths of the mask files of the captures' current revisions."""
        return {file.path for files in self.get_current_files().values() for file in files.values()}

    def get_requested_paths(self) -> dict[str, dict[str, str]]:
        """Return the mask files with which camera files were archived, by capture id and role."""
        query = f"SELECT capture_id, masks FROM {_CURRENT_SOURCES} WHERE masks <> '{{}}' AND outcome = 'archived'"
        return {capture_id: json.loads(text) for capture_id, text in self.snapshot.fetch_rows(query)}

    def list_source_mask_paths(self) -> list[str]:
        """Return the mask files of all camera files, including those that failed."""
        return self.snapshot.fetch_column("SELECT unnest(masks ->> '$.*') FROM _latest_source WHERE masks <> '{}'")

    def list_source_names(self, with_masks_only: bool) -> list[tuple[str, str, str | None]]:
        """Return each scan's id, source path and source name. The name is None if a later capture has that path."""
        query = f"""
            SELECT capture_id, source, name FROM _latest_capture c
            LEFT JOIN (SELECT capture_id, name FROM {_CURRENT_SOURCES}) USING (capture_id)
            WHERE modality NOT IN ('white', 'dark')
            AND (NOT ? OR capture_id IN (SELECT capture_id FROM _supplied_masks))
        """
        return self.snapshot.fetch_rows(query, [with_masks_only])

    def list_captures(self, capture_ids: Collection[str]) -> list[Capture]:
        """Return the current revisions of `capture_ids`."""
        query = "FROM _latest_capture WHERE capture_id IN (SELECT unnest(?::TEXT[])) ORDER BY source"
        return self.snapshot.fetch_records(Capture, query, [list(capture_ids)])

    def list_sources(self, capture_ids: Collection[str]) -> list[Source]:
        """Return the records of the camera files that `capture_ids` currently have."""
        query = f"FROM {_CURRENT_SOURCES} WHERE capture_id IN (SELECT unnest(?::TEXT[]))"
        return self.snapshot.fetch_records(Source, query, [list(capture_ids)])

    def list_changes(self, run_id: str) -> list[tuple[str | None, str | None]]:
        """Return the previous and the new path of each mask that the run `run_id` supplied, replaced or withdrew."""
        query = """
            WITH states AS (
                SELECT *, {'path': coalesce(mask, stem), 'digests': concat(mask_digest, '/', stem_digest)} AS state
                FROM _mask_history
            ), changes AS (
                SELECT arg_max(state, seq) FILTER (run_id <> $1) AS old_state, arg_max(state, seq) AS new_state
                FROM states GROUP BY capture_id
            )
            SELECT old_state.path, new_state.path FROM changes
            WHERE new_state.digests <> coalesce(old_state.digests, '/') ORDER BY ALL
        """
        return self.snapshot.fetch_rows(query, [run_id])
