"""Run jobs on a worker, with retries after transient errors and with a timeout."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...schemas.errors import SourceUnavailableError, format_error
from ..common.retry import call_with_retry, is_disk_full

EXCLUSIVE_BATCH_SIZE = 1 << 30  # In bytes. No job is added to a batch that has reached this size.


@dataclass(frozen=True)
class JobError:
    """The result of a failed job."""

    reason: str
    is_fatal: bool = False  # Whether the cause, such as a full disk, would fail the other jobs too.
    hung_worker_address: str | None = None
    is_source_unavailable: bool = False  # The job is not quarantined, so it runs as soon as its file is restored.

    def __str__(self) -> str:
        return self.reason


def run_job[R](function: Callable[[Any], R], job: Any, retries: int = 0) -> R | JobError:
    """Return `function(job)`, or a JobError if it raises. A transient error is retried up to `retries` times."""
    try:
        return call_with_retry(partial(function, job), retries)
    except MemoryError:
        return JobError("it needs more memory than its worker has")
    except Exception as error:
        return JobError(
            format_error(error), is_disk_full(error), is_source_unavailable=isinstance(error, SourceUnavailableError)
        )


def run_batch[R](function: Callable[[Any], R], jobs: list, retries: int, timeout_s: float) -> list[R | JobError]:
    """Call `run_job` on each of `jobs` in order, with a timeout of `timeout_s` seconds for each."""
    return [_call_with_timeout(timeout_s, partial(run_job, function, job, retries)) for job in jobs]


def run_in_thread[R](function: Callable[[], R]) -> Future[R]:
    """Call `function` in a daemon thread, so that the caller can time out on blocked I/O, and return its future."""
    future: Future[R] = Future()

    def set_future_result() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=set_future_result, daemon=True).start()
    return future


def _call_with_timeout[R](timeout_s: float, function: Callable[[], R]) -> R | JobError:
    try:
        return run_in_thread(function).result(timeout_s)
    except TimeoutError:
        from distributed import get_worker

        reason = f"it was stopped after {timeout_s:g} s, the limit set by cluster.timeout_s"
        return JobError(reason, hung_worker_address=get_worker().address)
