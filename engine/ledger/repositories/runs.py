"""Queries on finished runs, and on the ledger rows that maintenance reads."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from .base import Repository


class RunRepository(Repository):
    def get_last_report(self, excluded_key: str) -> tuple[int, str | None]:
        """Return the sequence number and key of the last nightly report except `excluded_key`, or 0 and None."""
        rows = self.snapshot.fetch_rows("FROM _reports WHERE report <> ? LIMIT 1", [excluded_key])
        return rows[0] if rows else (0, None)

    def read_rows_after(self, sequence: int, kinds: Collection[str], common_columns: Sequence[str]) -> pa.Table:
        """Return the ledger's rows of `kinds` after the sequence number `sequence`, grouped by capture.

        Rows of models, promotions and exclusions are returned regardless of `sequence`. Each row has
        `common_columns` and its record.
        """
        column_list = ", ".join(f'"{name}"' for name in (*common_columns, *kinds))
        query = f"""
            SELECT {column_list} FROM _ledger WHERE seq > ? AND kind IN ? OR kind IN ('model', 'promotion', 'exclusion')
            ORDER BY coalesce(capture.capture_id, source.capture_id, pairing.capture_id), seq
        """
        return self.snapshot.fetch_table(query, [sequence, list(kinds)])
