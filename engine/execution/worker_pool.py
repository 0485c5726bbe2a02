"""Connect to a run's workers, request more, and validate their package versions."""

import time
from contextlib import ExitStack
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from ...schemas.errors import ClusterError
from ...schemas.settings import ClusterSettings
from .allocator import configure_allocator
from .fork_server import start_fork_server

if TYPE_CHECKING:
    from distributed import Client

    from .kubernetes import WorkerGroup

_DEFAULT_MAX_PODS = 8
_MAX_RECONNECTIONS = 2


def override_cluster(settings: ClusterSettings, workers: int | None, scheduler: str | None) -> ClusterSettings:
    """Return `settings` with a command's `workers` or `scheduler`, either of which replaces the configured cluster."""
    settings = settings.merge_options(workers=workers, scheduler=scheduler)
    is_overridden = scheduler or (workers and not settings.kubernetes)
    return settings.model_copy(update={"scheduler": scheduler, "kubernetes": None}) if is_overridden else settings


def is_local_cluster(settings: ClusterSettings) -> bool:
    """Return whether a run with `settings` starts its own workers on this machine."""
    return not (settings.scheduler or settings.kubernetes)


def preload_workers(settings: ClusterSettings, workers: int | None, scheduler: str | None) -> None:
    """If a command's workers will be local, start loading their modules. The parameters are `override_cluster`'s."""
    if is_local_cluster(override_cluster(settings, workers, scheduler)):
        start_fork_server()


class WorkerPool:
    """The workers of a Dask cluster. It connects on the first use of `client`."""

    def __init__(self, settings: ClusterSettings) -> None:
        self.settings = settings
        self.requested_count = 0
        self._exit_stack = ExitStack()
        self._validated_addresses: set[str] = set()
        self._empty_start_time: float | None = None
        self._reconnection_count = 0

    @cached_property
    def _worker_group(self) -> WorkerGroup | None:
        if not self.settings.kubernetes:
            return None
        from .kubernetes import WorkerGroup

        return self._exit_stack.enter_context(WorkerGroup(self.settings.kubernetes, self.settings.namespace))

    @cached_property
    def client(self) -> Client:
        """The Dask client. The first access connects, and blocks until there is a worker."""
        from .connection import connect_client

        settings = self.settings
        address = settings.scheduler or (self._worker_group and self._worker_group.scheduler_address)
        client = self._exit_stack.enter_context(
            connect_client(settings.workers, address, settings.memory_gb, settings.tls, self.requested_count)
        )
        self.request_workers(1)
        while not self._poll_workers(client):
            time.sleep(0.2)
        return client

    def reconnect(self) -> None:
        """Close the client after a dropped connection. Its id is not reused: the scheduler may still remove it."""
        self._reconnection_count += 1
        if self.client.cluster or self._reconnection_count > _MAX_RECONNECTIONS:
            raise ClusterError("the Dask scheduler was lost; the next run resumes the pending jobs") from None
        vars(self).pop("client").close()

    def request_workers(self, job_count: int) -> None:
        """Scale up for `job_count` jobs. Dask's adaptive scaling would count only submitted batches."""
        if is_local_cluster(self.settings):  # `_poll_workers` starts them.
            start_fork_server()  # It loads its modules while this process imports Dask.
            from dask.system import CPU_COUNT

            self.requested_count = max(self.requested_count, min(job_count, self.settings.workers or CPU_COUNT))
            return
        target_count = min(
            -(-job_count // self.settings.captures_per_worker), self.settings.workers or _DEFAULT_MAX_PODS
        )
        if self._worker_group and target_count > self.requested_count:
            self._worker_group.set_replica_count(target_count)
            self.requested_count = target_count

    def count_workers(self) -> int:
        """Return the worker count. Raise a ClusterError on a version mismatch, or after `wait_s` with no worker."""
        return self._poll_workers(self.client)

    def get_parallelism(self) -> int:
        """Return the number of workers, counting those that have been requested."""
        return max(self.count_workers(), self.requested_count, 1)

    def _poll_workers(self, client: Any) -> int:
        try:
            addresses = set(client.nthreads())
            if new_addresses := sorted(addresses - self._validated_addresses):
                self._validate_worker_versions(client, new_addresses)
            if cluster := client.cluster:
                # This also replaces a local worker that died while it was being restarted, which Dask does not.
                target_count = max(len(cluster.worker_spec), self.requested_count)
                if len(cluster.workers) < target_count:
                    cluster.scale(target_count)
        except (OSError, RuntimeError) as error:
            raise ClusterError(
                f"the Dask scheduler was lost ({error}); the next run resumes the pending jobs"
            ) from None
        self._empty_start_time = None if addresses else self._empty_start_time or time.monotonic()
        if self._empty_start_time and time.monotonic() - self._empty_start_time > self.settings.wait_s:
            hint = "see `kubectl get pods`" if self._worker_group else "start some, or raise cluster.wait_s"
            raise ClusterError(f"the Dask cluster has had no worker for {self.settings.wait_s:g} s: {hint}")
        return len(addresses)

    def _validate_worker_versions(self, client: Any, addresses: list[str]) -> None:
        # `version` is in the standard library, so a worker can run it with any version of phenomill, or none.
        for address, actual_version in client.run(version, "phenomill", workers=addresses, on_error="return").items():
            if isinstance(actual_version, OSError):  # The worker has disconnected.
                continue
            if actual_version != (expected_version := version("phenomill")):
                name = client.scheduler_info(n_workers=-1)["workers"].get(address, {}).get("name", address)
                installed_package = f"phenomill {actual_version}" if isinstance(actual_version, str) else "no phenomill"
                raise ClusterError(
                    f"the worker {name} at {address} has {installed_package}, but this run has {expected_version}"
                )
            self._validated_addresses.add(address)
        client.run(
            configure_allocator, workers=list(self._validated_addresses.intersection(addresses)), on_error="ignore"
        )

    def get_memory_limit(self) -> float:
        """Return the memory limit of the smallest worker, in bytes."""
        client: Any = self.client
        limits = (worker["memory_limit"] for worker in client.scheduler_info(n_workers=-1)["workers"].values())
        return min(filter(None, limits), default=float("inf"))

    def close(self) -> None:
        """Disconnect, and stop the workers that this pool started. The next use of `client` connects again."""
        self._exit_stack.close()
        self.requested_count, self._empty_start_time = 0, None
        for name in ("client", "_worker_group"):
            vars(self).pop(name, None)
