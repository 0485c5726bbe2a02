"""Queries on the source file records that ingest writes."""

from collections.abc import Collection

from ....schemas.records import Source
from .base import Repository

# (ISO timestamp, flags, time zone)
type FileTime = tuple[str | None, str, str | None]


class SourceRepository(Repository):
    def list_camera_files(self) -> list[Source]:
        """Return the latest record of each file with a recognized format."""
        return self.snapshot.fetch_records(Source, "FROM _latest_source WHERE format <> 'unknown'")

    def list_duplicate_files(self) -> list[Source]:
        """Return the records of the files whose pixel digest duplicates another capture's."""
        return self.snapshot.fetch_records(
            Source, "FROM _latest_source WHERE path IN (SELECT source FROM _duplicate_captures)"
        )

    def get_unknown_file_counts(self) -> dict[str, str]:
        """Return the stored counts of files of unknown format as JSON, by directory."""
        return dict(self.snapshot.fetch_rows("SELECT name, fingerprint FROM _latest_source WHERE outcome = 'unknown'"))

    def get_original_paths(self) -> dict[str, str]:
        """Map each duplicate or former path of a capture to its current source path."""
        query = "SELECT path, source FROM _latest_source JOIN _latest_capture USING (capture_id) WHERE path <> source"
        return dict(self.snapshot.fetch_rows(query))

    def get_archived_fingerprints(self) -> dict[tuple[str, str], str]:
        """Return the fingerprint of each file's last successful ingest, by capture id and path."""
        query = "SELECT capture_id, path, arg_max(fingerprint, seq) FROM _archivals GROUP BY ALL"
        return {(capture_id, path): fingerprint for capture_id, path, fingerprint in self.snapshot.fetch_rows(query)}

    def get_first_fingerprints(self, capture_ids: Collection[str]) -> dict[tuple[str, str], str]:
        """Return the fingerprint of the first ingest of each revision of `capture_ids`, by (id, pixel digest)."""
        query = "FROM _first_fingerprints WHERE capture_id IN (SELECT unnest(?::TEXT[]))"
        rows = self.snapshot.fetch_rows(query, [list(capture_ids)])
        return {(capture_id, pixels): fingerprint for capture_id, pixels, fingerprint in rows}

    def get_archived_times(self) -> dict[str, list[FileTime]]:
        """Return the timestamps in the file attributes of archived captures, by source path or duplicate path."""
        times_clause = "list([stated.clock, stated.flags, stated.timezone]) FROM _latest_capture"
        copy_join = "JOIN (SELECT path, capture_id FROM _latest_source WHERE outcome = 'copy') USING (capture_id)"
        query = f"SELECT source, {times_clause} GROUP BY 1 UNION ALL SELECT path, {times_clause} {copy_join} GROUP BY 1"
        return {path: list(map(tuple, file_times)) for path, file_times in self.snapshot.fetch_rows(query)}

    def list_unread_references(self) -> list[tuple[str, str]]:
        """Return the role and the path of each shared reference that failed or is still being copied."""
        return self.snapshot.fetch_rows(
            "SELECT modality, path FROM _unread_sources WHERE modality IN ('white', 'dark')"
        )

    def list_outdated_capture_paths(self, missing_paths: Collection[str], upgraded_paths: Collection[str]) -> list[str]:
        """Return the path of each capture that a newer reader could not read again.

        Args:
            missing_paths: Files of an older reader version that are missing or incomplete.
            upgraded_paths: Files that were read again. Earlier captures at a reused path remain outdated.
        """
        query = """
            SELECT source FROM _latest_capture c JOIN _latest_source s ON path = source
            WHERE c.modality NOT IN ('white', 'dark') AND (
                source IN (SELECT unnest($1::TEXT[]))
                OR source IN (SELECT unnest($2::TEXT[])) AND c.capture_id <> s.capture_id
            ) ORDER BY source
        """
        return self.snapshot.fetch_column(query, [list(missing_paths), list(upgraded_paths)])
