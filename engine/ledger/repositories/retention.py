"""Which masks and features must be kept, and which are superseded."""

from dataclasses import dataclass

from .base import Repository

_INTACT_RESULTS = "(FROM _result_history ANTI JOIN _latest_loss USING (attempt))"

# Every reason to keep a result is one SELECT here. The results that it was computed from are kept with it.
_RETAINED_RESULTS = f"""
    -- Heads, even stale or hidden ones. An inactive model version is rescored from the current features.
    SELECT attempt FROM _latest_result WHERE stage NOT IN (SELECT stage FROM _models WHERE NOT active)
    -- Earlier results that the next run will make heads again.
    UNION SELECT attempt FROM {_INTACT_RESULTS} SEMI JOIN _requested_tasks USING (capture_id, stage, recipe)
"""


@dataclass(frozen=True)
class SupersededResult:
    """A mask or a set of features on which no retained result depends."""

    capture_id: str
    attempt_id: int
    is_lost: bool  # Whether the ledger already records that it cannot be reused.
    # Whether it belongs to the current revision of a capture that is not excluded, and whose heads are up to date.
    is_replaced: bool


class RetentionRepository(Repository):
    def list_superseded_results(self) -> list[SupersededResult]:
        """Return the masks and features that are not retained, including those whose arrays are already deleted."""
        query = f"""
            WITH RECURSIVE retained AS (
                SELECT attempt FROM ({_RETAINED_RESULTS}) WHERE attempt NOTNULL
                UNION SELECT unnest(upstream) FROM _result_history JOIN retained USING (attempt)
            ), current_revisions AS (
                SELECT t.capture_id, any_value(_recipe_content(t.recipe)) AS content
                FROM _requested_tasks t LEFT JOIN (FROM _latest_result ANTI JOIN _latest_loss USING (attempt)) h
                USING (capture_id, stage, recipe)
                GROUP BY t.capture_id HAVING count(h.attempt) = count(*)
            )
            SELECT DISTINCT capture_id, attempt, attempt IN (SELECT attempt FROM _latest_loss),
                coalesce(_recipe_content(recipe) = content, false)
            FROM _result_history ANTI JOIN retained USING (attempt) LEFT JOIN current_revisions USING (capture_id)
            WHERE stage IN ('mask', 'features') ORDER BY ALL
        """
        return [SupersededResult(*row) for row in self.snapshot.fetch_rows(query)]
