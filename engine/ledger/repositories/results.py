"""Results, their heads, and pending tasks."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import pyarrow as pa

from ....schemas.records import MAX_FAILURE_COUNT, Failure, Result
from ....schemas.tables import build_table
from ..tasks import StageTask
from .base import IN_TEXT_LIST, Repository

_USING_TASK_COLUMNS = "USING (capture_id, region, stage, recipe)"


@dataclass(frozen=True)
class CaptureSelection:
    """The captures that a stage processes: by default all except those quarantined after repeated failures."""

    capture_ids: Collection[str] | None = None
    retry: bool = False  # Whether to include quarantined captures.
    new_first: bool = True  # Whether new tasks run regardless of the deadline.


@dataclass(frozen=True)
class Reconciliation:
    """The requested tasks that no head fulfills, grouped by the action that they need."""

    head_moves: list[Result] = field(default_factory=list)  # Earlier results that only have to be recorded again.
    pending_tasks: list[StageTask] = field(default_factory=list)
    quarantined_tasks: list[StageTask] = field(default_factory=list)


class ResultRepository(Repository):
    def reconcile_pixel_stages(self, selection: CaptureSelection) -> Reconciliation:
        """Compare the recipes that the settings request for the captures in `selection` with their heads."""
        return self._reconcile_tasks("_requested_tasks", selection)

    def reconcile_scores(self, stage: str, tasks: Collection[StageTask], selection: CaptureSelection) -> Reconciliation:
        """Compare `tasks`, the complete set of scoring tasks for the model of `stage`, with that stage's heads.

        A head that has no task is withdrawn by a record with `attempt_id=None`.
        """
        self.snapshot.register_table("_requested_scores", build_table(StageTask, tasks))
        reconciliation = self._reconcile_tasks("_requested_scores", selection)
        query = """
            FROM _latest_result ANTI JOIN _requested_scores USING (capture_id, region)
            WHERE stage = ? AND attempt NOTNULL
        """
        withdrawals = [replace(head, attempt_id=None) for head in self.snapshot.fetch_records(Result, query, [stage])]
        return replace(reconciliation, head_moves=reconciliation.head_moves + withdrawals)

    def _reconcile_tasks(self, task_view: str, selection: CaptureSelection) -> Reconciliation:
        snapshot = self.snapshot
        query = f"""
            SELECT t.capture_id, t.region, t.stage, t.recipe, _get_stale_reason(r.recipe, t.recipe) AS reason,
                r.recipe IS NULL OR r.recipe = t.recipe OR _is_revised(r.recipe, t.recipe) AS is_new
            FROM {task_view} t LEFT JOIN (FROM _latest_result WHERE attempt NOTNULL) r USING (capture_id, region, stage)
            WHERE (r.recipe IS DISTINCT FROM t.recipe OR r.attempt IN (SELECT attempt FROM _latest_loss))
            AND ($1::TEXT[] IS NULL OR capture_id IN (SELECT unnest($1::TEXT[])))
        """
        capture_ids = None if selection.capture_ids is None else list(selection.capture_ids)
        unfulfilled_tasks = snapshot.fetch_table(query, [capture_ids])
        if not len(unfulfilled_tasks):
            return Reconciliation()
        snapshot.register_table("_unfulfilled_tasks", unfulfilled_tasks)
        intact_results = "(FROM _result_history ANTI JOIN _latest_loss USING (attempt))"
        latest_filter = "QUALIFY seq = max(seq) OVER (PARTITION BY capture_id, region, stage)"
        uncomputed_query = f"FROM _unfulfilled_tasks ANTI JOIN {intact_results} {_USING_TASK_COLUMNS}"
        quarantined_failures = f"(FROM _failures WHERE tries >= {MAX_FAILURE_COUNT} AND NOT {selection.retry})"
        return Reconciliation(
            snapshot.fetch_records(
                Result, f"FROM {intact_results} SEMI JOIN _unfulfilled_tasks {_USING_TASK_COLUMNS} {latest_filter}"
            ),
            snapshot.fetch_records(
                StageTask, f"{uncomputed_query} ANTI JOIN {quarantined_failures} {_USING_TASK_COLUMNS}"
            ),
            snapshot.fetch_records(
                StageTask, f"{uncomputed_query} SEMI JOIN {quarantined_failures} {_USING_TASK_COLUMNS}"
            ),
        )

    def get_latest_mask_attempts(self, capture_ids: Collection[str]) -> dict[str, int | None]:
        """Return the attempt of the last recorded mask of each of `capture_ids`, even if it is hidden."""
        query = f"SELECT capture_id, attempt FROM _latest_result WHERE stage = 'mask' AND capture_id {IN_TEXT_LIST}"
        return dict(self.snapshot.fetch_rows(query, [list(capture_ids)]))

    def get_heads(self, stage: str, capture_ids: Collection[str], include_stale: bool = True) -> dict[str, Result]:
        """Return the current result of `stage` for those of `capture_ids` that have one."""
        query = f"FROM _heads WHERE stage = ? AND (? OR NOT stale) AND capture_id {IN_TEXT_LIST}"
        heads = self.snapshot.fetch_records(Result, query, [stage, include_stale, list(capture_ids)])
        return {head.capture_id: head for head in heads}

    def get_feature_recipes(self, modality: str, experiments: Collection[str]) -> dict[str, str]:
        """Return the recipe of the current features of each capture of `modality` in `experiments`."""
        query = "SELECT DISTINCT capture_id, recipe FROM _features WHERE modality = ? AND list_contains(?, experiment)"
        return dict(self.snapshot.fetch_rows(query, [modality, list(experiments)]))

    def read_curves(self, attempt_ids: Collection[int]) -> pa.Table:
        """Return the rows of the `curves` table that belong to `attempt_ids`."""
        return self.snapshot.fetch_table(
            "FROM _curves WHERE attempt IN (SELECT unnest(?::BIGINT[]))", [list(attempt_ids)]
        )

    def get_settings_keys(self) -> set[str]:
        """Return the keys of the stored `Method` records."""
        return set(self.snapshot.fetch_column("SELECT method FROM _latest_method"))

    def list_failures(self) -> list[Failure]:
        """Return the failures of recipes that are still requested, and have not succeeded since."""
        return self.snapshot.fetch_records(Failure, "FROM _failures")

    def get_failed_tasks(self, run_id: str) -> set[StageTask]:
        """Return the tasks that have failed in the run `run_id`."""
        query = "SELECT capture_id, region, stage, recipe FROM _latest_failure WHERE run_id = ?"
        return {StageTask(*row) for row in self.snapshot.fetch_rows(query, [run_id])}

    def get_measured_capture_ids(self, run_id: str) -> set[str]:
        """Return the ids of the captures whose features the run `run_id` computed, excluding reused results."""
        query = """
            SELECT capture_id FROM _result_history WHERE stage = 'features'
            GROUP BY capture_id, attempt HAVING bool_and(run_id = ?)
        """
        return set(self.snapshot.fetch_column(query, [run_id]))

    def get_corrupt_attempt_ids(self) -> set[int]:
        """Return the attempts whose stored data was found corrupt."""
        return set(self.snapshot.fetch_column("SELECT attempt FROM _latest_loss"))

    def list_captures_with_corrupt_heads(self) -> list[str]:
        """Return the ids of the captures with a head whose stored data was found corrupt."""
        query = "SELECT DISTINCT capture_id FROM _latest_result SEMI JOIN _latest_loss USING (attempt)"
        return self.snapshot.fetch_column(query)

    def list_derived_groups(self) -> list[tuple[str, str, int]]:
        """Return the key prefix, source path and attempt id of each intact group of masks or features.

        Earlier results are included, since reverting a setting makes them current again.
        """
        query = """
            SELECT DISTINCT if(stage = 'mask', 'masks', stage), source, r.attempt
            FROM _result_history r JOIN _latest_capture USING (capture_id)
            WHERE (stage = 'mask' OR stage = 'features' AND modality = 'hyperspectral' AND list_sum(sizes) > 0)
            AND r.attempt NOT IN (SELECT attempt FROM _latest_loss) ORDER BY ALL
        """
        return self.snapshot.fetch_rows(query)
