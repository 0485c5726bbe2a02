"""The interface through which stages run their jobs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from ...schemas.settings import ClusterSettings
from ..plugins.selection import PluginSet
from .job_runner import JobError


class SizedJob(Protocol):
    @property
    def size(self) -> int:
        """The approximate number of bytes that the job reads. Small jobs are batched."""
        ...


type CompletedJobs[J, R] = list[tuple[J, R | JobError]]


class Executor(Protocol):
    """Runs jobs in isolation: the result of a failed job is a JobError, and the other jobs continue."""

    settings: ClusterSettings
    plugins: PluginSet  # The plugins that are active in every job.

    def stream[J: SizedJob, R](
        self,
        function: Callable[[J], R],
        jobs: Sequence[J],
        label: str,
        deadline: float | None = None,
        predict: Callable[[J], R] | None = None,
    ) -> Iterator[CompletedJobs[J, R]]:
        """Yield the jobs with their results, one batch per commit, each batch in the order of `jobs`.

        Args:
            function: Computes a job's result.
            jobs: The jobs.
            label: Names the progress bar.
            deadline: The time on the monotonic clock after which no job is started.
            predict: Returns a job's expected result cheaply, for a dry run.
        """
        ...

    def map[J: SizedJob, R](self, function: Callable[[J], R], jobs: Sequence[J], label: str) -> CompletedJobs[J, R]:
        """Return each of `jobs` with the result of `function`, in order. `label` names the progress bar."""
        ...

    def request_workers(self, job_count: int) -> None:
        """Scale up, if the cluster supports it, for a backlog of `job_count` jobs."""
        ...

    def get_parallelism(self) -> int:
        """Return the number of jobs that can run at once, counting the workers that have been requested."""
        ...

    def get_memory_limit(self) -> float:
        """Return the memory of the smallest worker, in bytes."""
        ...

    def close(self) -> None:
        """Release the workers. They are started again for the next job."""
        ...
