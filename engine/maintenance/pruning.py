"""Delete the masks and features that newer ones have replaced, and that can be computed again."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from math import prod

from ...schemas.enums import PixelStage
from ...schemas.errors import SourceUnavailableError, StorageError
from ...schemas.records import Capture, CorruptionRecord
from ..common.formatting import format_count
from ..common.paths import list_files_recursively, location_exists
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.results import ResultRepository
from ..ledger.repositories.retention import RetentionRepository, SupersededResult
from ..ledger.snapshot import Snapshot
from ..pipeline.context import RunContext, StageResult
from ..storage import integrity, inventory, keys, zip_files
from ..storage.store import Store

_COUNT_KEYS_BY_AREA = {keys.MASKS: "pruned_masks", keys.FEATURES: "pruned_features"}
_THREAD_COUNT = 16  # The threads are I/O-bound.


@dataclass(frozen=True)
class _PruningJob:
    """The superseded groups of one capture, and the data that must be intact before they are deleted."""

    capture: Capture
    head_groups: list[tuple[str, int]]  # The area and attempt id of its current mask and features.
    results_by_key: dict[str, SupersededResult]

    @property
    def size(self) -> int:
        return 2 * prod(self.capture.shape)


def prune_results(context: RunContext) -> StageResult:
    """Delete the superseded masks and features of each capture whose counts and current arrays are read intact.

    The ledger records each as lost before it is deleted, so an earlier setting is recomputed if it is used again, and
    the next call finishes an interrupted one. Rows of traits and curves are kept. A dry run reads no counts.

    Returns:
        The counts `pruned_masks`, `pruned_features` and `pruned_bytes`, and warnings about the groups that are kept.
    """
    store = context.config.store
    jobs, result = _plan_pruning(context.ledger.get_snapshot())
    if not jobs:
        return result
    context.executor.request_workers(len(jobs))
    check_job, predict_outcome = partial(_check_job, store), partial(_predict_outcome, store)
    for batch in context.executor.stream(check_job, jobs, "Verifying before pruning", predict=predict_outcome):
        results_by_key = {}
        for job, outcome in batch:
            if isinstance(outcome, int):
                results_by_key |= job.results_by_key
                result.counts["pruned_bytes"] += outcome
            else:
                result.warnings.append(f"the earlier masks and features of {job.capture.source} are kept: {outcome}")
        context.ledger.commit(
            [CorruptionRecord(item.attempt_id, "it was pruned") for item in results_by_key.values() if not item.is_lost]
        )
        with ThreadPoolExecutor(_THREAD_COUNT) as pool:
            list(pool.map(partial(_delete_group, store), results_by_key))
        result.counts.update(_COUNT_KEYS_BY_AREA[key.partition("/")[0]] for key in results_by_key)
    return result


def _plan_pruning(snapshot: Snapshot) -> tuple[list[_PruningJob], StageResult]:
    keys_by_attempt = {attempt_id: key for key, attempt_id in inventory.list_attempts(snapshot.store)}
    results_by_capture, unreplaced_count, result = defaultdict(dict), 0, StageResult()
    for item in RetentionRepository(snapshot).list_superseded_results():
        if key := keys_by_attempt.get(item.attempt_id):
            if item.is_replaced:
                results_by_capture[item.capture_id][key] = item
            else:
                unreplaced_count += 1
    if unreplaced_count:
        result.warnings.append(
            f"kept {format_count(unreplaced_count, 'earlier result')} of captures that are excluded, retracted or "
            "revised, or that `phenomill backfill` has yet to bring up to date"
        )
    results = ResultRepository(snapshot)
    masks, features = (results.get_heads(stage, results_by_capture) for stage in (PixelStage.MASK, PixelStage.FEATURES))
    jobs = []
    for capture in CaptureRepository(snapshot).list_current_captures():
        if (capture_id := capture.capture_id) in results_by_capture:
            head_groups = [(keys.MASKS, masks[capture_id].attempt_id or 0)]
            if capture.modality == "hyperspectral" and sum(features[capture_id].sizes or ()):
                head_groups.append((keys.FEATURES, features[capture_id].attempt_id or 0))
            jobs.append(_PruningJob(capture, head_groups, results_by_capture[capture_id]))
    return jobs, result


def _check_job(store: Store, job: _PruningJob) -> int | StorageError:
    """Return the bytes in the superseded groups of `job`, or the error that forbids deleting them."""
    try:
        for area, attempt_id in job.head_groups:
            integrity.check_group(store, area, attempt_id)
        integrity.check_capture(store, job.capture)
        return _sum_sizes(store, job)
    except StorageError as error:
        return error


def _predict_outcome(store: Store, job: _PruningJob) -> int | StorageError:
    """Predict the result of `_check_job` without reading any array."""
    if not (job.capture.locator.is_archived or location_exists(job.capture.locator.url)):
        return SourceUnavailableError(f"{job.capture.locator.url} is missing")
    return _sum_sizes(store, job)


def _sum_sizes(store: Store, job: _PruningJob) -> int:
    return sum(
        store.get_size(key)
        if key.endswith(zip_files.SUFFIX)
        else sum(state.size for state in list_files_recursively(store.get_location(key)).values())
        for key in job.results_by_key
    )


def _delete_group(store: Store, key: str) -> None:
    store.delete_file(key) if key.endswith(zip_files.SUFFIX) else store.delete_tree(key)
