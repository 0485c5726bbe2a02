"""Captures, their revisions and their exclusions."""

from collections.abc import Collection
from typing import NamedTuple

from ....schemas.capture import Attributes
from ....schemas.errors import SettingsError
from ....schemas.measuring import MeasureSettings
from ....schemas.records import Capture, Pairing
from ...recipes.layouts import Layout
from ...storage import keys
from .base import IN_TEXT_LIST, Repository


class CaptureInputs(NamedTuple):
    """The records and settings that are needed to read a capture's pixels."""

    capture: Capture
    pairing: Pairing
    settings: MeasureSettings
    layout: Layout | None


class Overwrite(NamedTuple):
    """A revision that replaced different pixels at the same path."""

    attempt_id: int  # The attempt id of the earlier revision.
    earlier_fingerprint: str
    later_fingerprint: str
    exclusion_reason: str | None  # The reason of the exclusion that was active at the overwrite, if any.


class CaptureRepository(Repository):
    def list_current_captures(self) -> list[Capture]:
        """Return the latest revision of each capture and shared reference, in the ledger's order."""
        return self.snapshot.fetch_records(Capture, "FROM _latest_capture ORDER BY seq")

    def list_captures_by_source(self, paths: Collection[str]) -> list[Capture]:
        """Return the captures whose files are at `paths`."""
        return self.snapshot.fetch_records(Capture, f"FROM _latest_capture WHERE source {IN_TEXT_LIST}", [list(paths)])

    def list_retracted_captures(self) -> list[Capture]:
        """Return the captures that ingest has removed from all results."""
        has_retractions = self.snapshot.fetch_rows("FROM _retracted LIMIT 1")
        return self.snapshot.fetch_records(Capture, "FROM _retracted_captures") if has_retractions else []

    def list_duplicates(self) -> list[Capture]:
        """Return the captures whose pixel digest duplicates another capture's, the latest first."""
        return self.snapshot.fetch_records(Capture, "FROM _duplicate_captures ORDER BY seq DESC")

    def list_undated_captures_in_reused_paths(self) -> list[Capture]:
        """Return the captures that have no timestamp and share their path with another capture."""
        return self.snapshot.fetch_records(Capture, "FROM _undated_in_reused_paths ORDER BY seq")

    def list_overwritten_revisions(self) -> list[Capture]:
        """Return the undated revisions that were overwritten by different pixels at the same path, earliest first."""
        return self.snapshot.fetch_records(Capture, "FROM _overwritten ORDER BY overwritten_seq")

    def list_overwrites(self) -> list[Overwrite]:
        """Return the fingerprints before and after each of `list_overwritten_revisions`, and its exclusion reason."""
        query = """
            WITH overwrites AS (
                SELECT o.capture_id, attempt, overwritten_seq, a.fingerprint, a.seq
                FROM _overwritten o ASOF JOIN _archivals a ON a.capture_id = o.capture_id AND a.seq < overwritten_seq
            )
            SELECT attempt, earlier.fingerprint, o.fingerprint, e.reason FROM overwrites o
            ASOF JOIN _archivals earlier ON earlier.capture_id = o.capture_id AND earlier.seq < o.seq
            ASOF LEFT JOIN (SELECT key, exclusion.reason AS reason, seq FROM _ledger WHERE kind = 'exclusion') e
                ON e.key = o.capture_id AND e.seq < overwritten_seq
        """
        return list(map(Overwrite._make, self.snapshot.fetch_rows(query)))

    def get_used_ids(self) -> set[str]:
        """Return every capture id that the ledger has ever recorded."""
        return set(self.snapshot.fetch_column("SELECT DISTINCT key FROM _ledger WHERE kind = 'capture'"))

    def get_retracted_ids(self) -> set[str]:
        """Return the ids of the retracted captures."""
        return set(self.snapshot.fetch_column("SELECT capture_id FROM _retracted"))

    def get_first_sequences_of_duplicates(self) -> dict[str, int]:
        """Return the sequence number of the first record of each of `list_duplicates`, by capture id."""
        query = """
            SELECT key, min(seq) FROM _ledger
            WHERE kind = 'capture' AND key IN (SELECT capture_id FROM _duplicate_captures) GROUP BY key
        """
        return dict(self.snapshot.fetch_rows(query))

    def get_attempt_ids(self, capture_ids: Collection[str] | None = None) -> dict[str, int]:
        """Return the attempt id of the archive group of each of `capture_ids`, or of every capture."""
        query = "SELECT capture_id, attempt FROM _latest_capture"
        if capture_ids is None:
            return dict(self.snapshot.fetch_rows(query))
        return dict(self.snapshot.fetch_rows(f"{query} WHERE capture_id {IN_TEXT_LIST}", [list(capture_ids)]))

    def get_source_paths(self) -> dict[str, str]:
        """Return each capture's source path, by capture id."""
        return dict(self.snapshot.fetch_rows("SELECT capture_id, source FROM _captures"))

    def get_registered_paths(self) -> set[str]:
        """Return the paths of the captures whose pixels are in a user's Zarr store, not in the archive."""
        query = f"SELECT source FROM _latest_capture WHERE NOT starts_with(locator.url, '{keys.ARCHIVE}/')"
        return set(self.snapshot.fetch_column(query))

    def list_corrupt_paths(self) -> list[str]:
        """Return the files of the captures whose archive groups were found corrupt."""
        return self.snapshot.fetch_column("SELECT source FROM _latest_capture SEMI JOIN _latest_loss USING (attempt)")

    def get_attributes_with_wavelength_lists(self) -> dict[str, Attributes]:
        """Return the file attributes of each capture whose wavelengths come from a user's list, by capture id."""
        query = """
            FROM _latest_capture WHERE capture_id IN (SELECT capture_id FROM _latest_source WHERE wavelengths NOTNULL)
        """
        return {capture.capture_id: capture.file_attributes for capture in self.snapshot.fetch_records(Capture, query)}

    def get_named_experiments(self) -> set[str | None]:
        """Return the experiments that are set in the captures' attributes."""
        return set(self.snapshot.fetch_column("SELECT DISTINCT attributes.experiment FROM _latest_capture"))

    def list_instruments(self) -> list[str]:
        """Return the names of the captures' instruments, sorted."""
        return self.snapshot.fetch_column("SELECT DISTINCT instrument FROM _captures ORDER BY 1")

    def get_input_keys(self) -> dict[str, str]:
        """Return each capture's recipe prefix, which identifies its content and references, by capture id."""
        return dict(self.snapshot.fetch_rows("SELECT capture_id, inputs FROM _captures"))

    def get_exclusion_reasons(self) -> dict[str, str]:
        """Return the reason of each active exclusion, by capture id or reference digest."""
        return dict(self.snapshot.fetch_rows("SELECT target, reason FROM _excluded"))

    def list_ids_of_same_plants(self, capture_ids: Collection[str]) -> list[str]:
        """Return the ids of all captures that share a plant with any of `capture_ids`."""
        region_query = f"FROM _regions WHERE capture_id {IN_TEXT_LIST}"
        query = f"SELECT capture_id FROM _regions SEMI JOIN ({region_query}) USING (experiment, plant_id)"
        return self.snapshot.fetch_column(query, [list(capture_ids)])

    def list_ids_in_experiments(self, capture_ids: Collection[str], experiments: Collection[str]) -> list[str]:
        """Return those of `capture_ids` that belong to one of `experiments`."""
        query = f"SELECT capture_id FROM _captures WHERE list_contains(?, experiment) AND capture_id {IN_TEXT_LIST}"
        return self.snapshot.fetch_column(query, [list(experiments), list(capture_ids)])

    def get_public_row(self, capture_id: str) -> dict[str, object]:
        """Return a capture's row of the view `captures`."""
        return self.snapshot.fetch_dicts("FROM captures WHERE capture_id = ? ORDER BY status", [capture_id])[0]

    def get_inputs(self, capture_ids: Collection[str]) -> dict[str, CaptureInputs]:
        """Return the inputs of `capture_ids` by id, latest first. Raise a SettingsError for an unknown id."""
        snapshot, parameters, condition = self.snapshot, [list(capture_ids)], f"WHERE capture_id {IN_TEXT_LIST}"
        override_keys = dict(snapshot.fetch_rows(f"SELECT capture_id, scope FROM _captures {condition}", parameters))
        if unknown_ids := [capture_id for capture_id in capture_ids if capture_id not in override_keys]:
            raise SettingsError(f"no capture {unknown_ids[0]!r} is in the archive; the view `captures` lists them")
        pairings = {
            row.capture_id: row for row in snapshot.fetch_records(Pairing, f"FROM _pairings {condition}", parameters)
        }
        query = f"FROM _latest_capture {condition} ORDER BY attributes.clock DESC, source"
        return {
            capture.capture_id: CaptureInputs(
                capture, pairings[capture.capture_id], *snapshot.scopes[override_keys[capture.capture_id]]
            )
            for capture in snapshot.fetch_records(Capture, query, parameters)
        }

    def get_plants_by_flag(self, flags: Collection[str]) -> dict[str, list[str]]:
        """Return the sorted plant ids by flag, for each of `flags` that is set on at least one capture."""
        query = """
            SELECT flag, list_sort(list(DISTINCT plant_id))
            FROM (SELECT plant_id, unnest(string_split(flags, ',')) AS flag FROM _captures)
            WHERE flag IN ? GROUP BY flag
        """
        return dict(self.snapshot.fetch_rows(query, [list(flags)]))

    def list_conflicts(self, run_id: str) -> list[str]:
        """Return a description of each conflict among the captures that the run `run_id` committed."""
        query = "SELECT DISTINCT conflict FROM _captures WHERE run_id = ? AND conflict NOTNULL"
        return self.snapshot.fetch_column(query, [run_id])

    def list_revised_exclusions(self, run_id: str) -> list[tuple[str, str]]:
        """Return the source path and reason of each excluded capture whose pixels changed in the run `run_id`."""
        query = """
            SELECT source, excluded FROM _captures c WHERE run_id = ? AND excluded NOTNULL
            AND EXISTS (FROM _ledger WHERE kind = 'capture' AND key = c.capture_id AND capture.pixels <> c.pixels)
        """
        return self.snapshot.fetch_rows(query, [run_id])

    def list_moved_exclusions(self, run_id: str) -> list[tuple[str, str]]:
        """Return the source path and reason of each excluded capture that the run `run_id` moved."""
        query = """
            SELECT source, excluded FROM _captures SEMI JOIN _previous_paths USING (capture_id)
            WHERE run_id = ? AND excluded NOTNULL
        """
        return self.snapshot.fetch_rows(query, [run_id])
