"""The executor of a dry run."""

import math
from collections.abc import Callable, Iterator, Sequence

from ...schemas.settings import ClusterSettings
from ..plugins.selection import NO_PLUGINS, PluginSet
from .executor import CompletedJobs, SizedJob
from .job_runner import run_job


class DryRunExecutor:
    """An executor without workers. It predicts job results in this process, and lists the jobs in `predicted_jobs`."""

    plugins: PluginSet = NO_PLUGINS

    def __init__(self, settings: ClusterSettings) -> None:
        self.settings = settings.model_copy(update={"split_gb": math.inf})
        self.predicted_jobs: list[SizedJob] = []

    def stream[J: SizedJob, R](
        self,
        function: Callable[[J], R],
        jobs: Sequence[J],
        label: str,
        deadline: float | None = None,
        predict: Callable[[J], R] | None = None,
    ) -> Iterator[CompletedJobs[J, R]]:
        """Yield `jobs` with the results of `predict`, or if it is None, of `function`, which must then be read-only."""
        self.predicted_jobs += jobs
        yield self.map(predict or function, jobs, label)

    def map[J: SizedJob, R](self, function: Callable[[J], R], jobs: Sequence[J], label: str) -> CompletedJobs[J, R]:
        """Run `function`, which must be read-only, on each of `jobs` in this process."""
        return [(job, run_job(function, job)) for job in jobs]

    def request_workers(self, job_count: int) -> None:
        """Do nothing, since a dry run has no workers."""

    def get_parallelism(self) -> int:
        """Return 1, since jobs run in this process."""
        return 1

    def get_memory_limit(self) -> float:
        """Return infinity, so that no job is rejected or split."""
        return math.inf

    def close(self) -> None:
        """Do nothing, since a dry run has no workers."""
