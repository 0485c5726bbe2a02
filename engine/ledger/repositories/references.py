"""White and dark references, and their pairings with scans."""

from collections.abc import Collection
from dataclasses import dataclass

from ....schemas.capture import REFERENCE_MODALITIES
from ....schemas.records import Pairing
from .base import Repository


@dataclass(frozen=True, slots=True)
class ReferenceCandidate:
    """A reference that may be paired with scans. Its fields are columns of the view `_references`."""

    digest: str
    role: str
    attempt: int
    source: str
    is_shared: bool
    is_deleted: bool  # Whether its source file was deleted.
    retirement_reason: str | None
    instrument: str
    view: str | None
    frame_size: str  # Its width and band count, as text.
    epoch_seconds: float | None
    is_date_only: bool
    subject: str  # In a ReferenceIndex: the id of the plant in its file name, or "".


@dataclass(frozen=True, slots=True)
class ScanWithoutReference:
    """A scan that may need a shared reference. Its fields are columns of `_scans_without_reference`."""

    capture_id: str
    attempt: int
    source: str
    instrument: str
    view: str | None
    frame_size: str  # Its width and band count, as text.
    epoch_seconds: float | None
    is_date_only: bool
    subject: str
    file_instrument: str  # The instrument according to its file, before any option or pattern.
    white: str | None
    dark: str | None


class ReferenceRepository(Repository):
    def list_candidates(self) -> list[ReferenceCandidate]:
        """Return the references in order of time. Per-scan references are included only if one is retired."""
        # Sorting by source makes the order of equal times independent of the commit order.
        query = """
            FROM _references WHERE is_shared OR EXISTS (FROM _references WHERE retirement_reason NOTNULL)
            ORDER BY epoch_seconds, source, seq
        """
        return self.snapshot.fetch_records(ReferenceCandidate, query)

    def list_scans_without_reference(self) -> list[ScanWithoutReference]:
        """Return the raw scans that may need a shared reference."""
        return self.snapshot.fetch_records(ScanWithoutReference, "FROM _scans_without_reference")

    def get_outlier_white_digests(self) -> set[str]:
        """Return the digests of the white references whose brightness deviates from their instrument's recent ones."""
        return set(self.snapshot.fetch_column("FROM _unusual_whites"))

    def list_changeable_pairings(self) -> list[Pairing]:
        """Return the current pairings whose references or flags may have to change."""
        query = """
            FROM _pairings
            WHERE capture_id IN (SELECT capture_id FROM _scans_without_reference)
                OR flags <> '' OR white IN (FROM _unusual_whites)
        """
        return self.snapshot.fetch_records(Pairing, query)

    def list_last_pairings(self, attempt_ids: Collection[int]) -> list[Pairing]:
        """Return the last pairing of each capture revision in `attempt_ids` that has one."""
        query = """
            SELECT unnest(arg_max(pairing, seq)) FROM _ledger
            WHERE kind = 'pairing' AND pairing.attempt IN (SELECT unnest(?::BIGINT[])) GROUP BY pairing.attempt
        """
        return self.snapshot.fetch_records(Pairing, query, [list(attempt_ids)])

    def get_earlier_paths(self) -> dict[str, list[str]]:
        """Return the paths that each moved scan has had, in order, by capture id."""
        return dict(self.snapshot.fetch_rows("FROM _previous_paths"))

    def get_earlier_references(self) -> dict[str, dict[str, list[str]]]:
        """Return the digests of the references that each scan's pixels have had, by capture id and role."""
        rows = self.snapshot.fetch_rows("FROM _pairing_history")
        return {capture_id: dict(zip(REFERENCE_MODALITIES, digests, strict=True)) for capture_id, *digests in rows}

    def list_moved_scans_with_earlier_white(self, run_id: str) -> list[str]:
        """Return the scans that the run `run_id` moved to a directory whose shared whites exclude the paired one."""
        query = """
            SELECT c.source FROM _captures c SEMI JOIN _previous_paths USING (capture_id)
            JOIN _pairings p USING (capture_id)
            JOIN (
                SELECT parse_dirpath(source) AS directory, list(digest) AS whites FROM _references
                WHERE is_shared AND role = 'white' GROUP BY directory
            ) ON directory = parse_dirpath(c.source)
            WHERE c.run_id = ? AND white NOT IN whites AND white IN (SELECT digest FROM _references WHERE is_shared)
            ORDER BY 1
        """
        return self.snapshot.fetch_column(query, [run_id])

    def list_unmatched_references(self, run_id: str) -> list[tuple[str, str]]:
        """Return the path and role of up to ten references of the run `run_id` whose `frame_size` matches no scan."""
        query = """
            SELECT source, modality FROM _capture_metadata WHERE run_id = ? AND modality IN ('white', 'dark')
            AND frame_size NOT IN (SELECT frame_size FROM _capture_metadata WHERE modality = 'hyperspectral')
            ORDER BY 1 LIMIT 10
        """
        return self.snapshot.fetch_rows(query, [run_id])
