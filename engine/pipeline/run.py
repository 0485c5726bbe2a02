"""One run: its lock, its context, and the sum of its stages' results."""

import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Self

from ...schemas import records
from ...schemas.cards import ComparisonResult
from ...schemas.records import generate_attempt_id
from ..common.paths import is_url, resolve_location
from ..config import ProjectConfig
from ..execution.dask_executor import DaskExecutor
from ..execution.dry_run import DryRunExecutor
from ..execution.worker_pool import override_cluster
from ..ledger.writer import InMemoryLedger, StoredLedger
from ..recipes.declarations import load_plugins
from ..storage.read_only_store import ReadOnlyStore
from .context import RunContext, Stage, StageResult

logger = logging.getLogger(__name__)

LOCK_POLL_SECONDS = 1

# Takes a stage's name and function, and calls the function. A flow's runner wraps each stage in a Prefect task.
type StageRunner = Callable[[str, Callable[[], StageResult]], StageResult]


@dataclass(frozen=True)
class Summary:
    """The result of a flow. `counts` contains only nonzero counts, such as `{"new": 12, "mask": 12}`."""

    counts: dict[str, int]
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    report: Path | str | None = None  # A URL, if the store is in a bucket.
    model: records.Model | None = None
    compared: list[ComparisonResult] = field(default_factory=list)


def _call_stage(name: str, stage: Callable[[], StageResult]) -> StageResult:
    return stage()


def _generate_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{generate_attempt_id() >> 47:04x}"


class Run:
    """Executes stages in one context. Its `with` block holds the project's lock, and records the run at the end."""

    def __init__(self, context: RunContext, flow_name: str, stage_runner: StageRunner = _call_stage) -> None:
        self.context, self.flow_name = context, flow_name
        self.started_at = datetime.now(UTC)
        self.result = StageResult()  # The sum of the results of the completed stages.
        self._stage_runner = stage_runner
        self._lock = ExitStack()

    @classmethod
    def create(
        cls,
        config: ProjectConfig,
        flow_name: str,
        workers: int | None = None,
        scheduler: str | None = None,
        stage_runner: StageRunner = _call_stage,
    ) -> Self:
        """Return a run whose Dask cluster starts with the first job.

        Args:
            config: The project's configuration.
            flow_name: Names the run in the ledger.
            workers: The number of local workers, instead of the cluster in the settings.
            scheduler: The address of a Dask scheduler, instead of the cluster in the settings.
            stage_runner: Calls each stage.
        """
        settings = override_cluster(config.settings.cluster, workers, scheduler)
        tls_paths = settings.tls and tuple(resolve_location(config.directory, path) for path in settings.tls)
        executor = DaskExecutor(settings.model_copy(update={"tls": tls_paths}))
        return cls(RunContext(config, StoredLedger(config, _generate_run_id()), executor), flow_name, stage_runner)

    @classmethod
    def create_dry_run(cls, config: ProjectConfig, flow_name: str) -> Self:
        """Return a run that takes the same steps, but computes and stores nothing."""
        config = replace(config, store=ReadOnlyStore(config.store))
        executor = DryRunExecutor(config.settings.cluster)
        return cls(RunContext(config, InMemoryLedger(config, _generate_run_id()), executor), flow_name)

    @property
    def run_id(self) -> str:
        return self.context.ledger.run_id

    def __enter__(self) -> Self:
        self._acquire_lock()
        try:
            self.context.ledger.plugins = self.context.executor.plugins = load_plugins(self.context.config)
        except BaseException:
            self._lock.close()
            raise
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        with self._lock, closing(self.context.executor):
            if error_type is None:
                if self.context.ledger.has_changes:
                    self.commit_run_record()
                self.context.executor.close()
                self.context.ledger.store_view_cache()

    @contextmanager
    def open_for_reading(self) -> Iterator[Self]:
        """Open a run that only reads. It takes the lock only on Kubernetes, where two runs would share workers."""
        with self._lock, closing(self.context.executor):
            if self.context.executor.settings.kubernetes:
                self._acquire_lock()
            yield self

    def execute_stage[**P](self, name: str, stage: Stage[P], *arguments: P.args, **options: P.kwargs) -> StageResult:
        """Call `stage` with the context, `arguments` and `options`. Add its result to `self.result`, and return it."""
        stage_with_plugins = self.context.executor.plugins.bind_function(stage)
        result = self._stage_runner(name, lambda: stage_with_plugins(self.context, *arguments, **options))
        self.result += result
        return result

    def _acquire_lock(self) -> None:
        for attempt_index in count():
            if self._lock.enter_context(self.context.config.store.try_acquire_lock()):
                self._lock.callback(self.context.ledger.stop_cache_updates)
                return
            self._lock.close()
            if not attempt_index:
                logger.warning("Another run holds this project's lock; waiting for it to end.")
            time.sleep(LOCK_POLL_SECONDS)

    def yield_lock(self) -> None:
        """Release the project's lock and reacquire it, so that a waiting run can execute first."""
        self.context.executor.close()
        self._lock.close()
        time.sleep(2 * LOCK_POLL_SECONDS)
        self._acquire_lock()
        self.context.ledger.invalidate_snapshot()

    def commit_run_record(self) -> None:
        """Record this run in the ledger, with its current counts and report."""
        counts, now = json.dumps(+self.result.counts), datetime.now(UTC)
        record = records.RunRecord(self.run_id, self.flow_name, self.started_at, now, counts, self.result.report)
        self.context.ledger.commit([record])

    def get_summary(self) -> Summary:
        """Return the summary of the completed stages."""
        result = self.result
        report = result.report and self.context.config.store.get_location(result.report)
        report = Path(report) if report and not is_url(report) else report
        notes = result.warnings + self.context.ledger.warnings
        return Summary(dict(+result.counts), result.failures, notes, report, result.model, result.comparison)
