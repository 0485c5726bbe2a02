"""Connect a Dask client to a new local cluster or to the user's scheduler."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security

from ...schemas.errors import ClusterError
from .fork_server import START_METHOD, WORKER_ENVIRONMENT
from .memory_limit import get_memory_limit

# Suppress the CancelledError traceback that a client logs if it is closed while reconnecting.
logging.getLogger("distributed.client").addFilter(
    lambda record: not (record.exc_info and record.exc_info[0] is asyncio.CancelledError)
)

_LOCAL_CLUSTER_CONFIG = {
    # The driver retries jobs, not the scheduler, because only the driver can attribute a failure to a capture.
    "distributed.scheduler.allowed-failures": 0,
    "distributed.worker.multiprocessing-method": START_METHOD,
    # Workers have no results to spill, so a paused one would never resume. Above `memory_limit`, a worker restarts.
    **{f"distributed.worker.memory.{threshold}": False for threshold in ("target", "spill", "pause")},
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",  # The default of 50 ticks per second uses 5% of a core.
    "distributed.nanny.pre-spawn-environ": WORKER_ENVIRONMENT,
    # Nothing reads the status pages, whose ports are random.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


@contextmanager
def connect_client(
    workers: int | None = None,
    scheduler: str | None = None,
    memory_gb: float | None = None,
    tls: Sequence[str] | None = None,
    job_count: int | None = None,
) -> Iterator[Client]:
    """Yield a client of the Dask `scheduler`, or of a new local cluster that listens on loopback only.

    Args:
        workers: The number of single-threaded local workers; by default one per core.
        scheduler: The address of a running scheduler.
        memory_gb: The memory limit of each local worker, in gigabytes; by default an equal share of the memory.
        tls: The paths of the CA file, the client certificate and the client key for `scheduler`.
        job_count: If given, at most this many of the local workers start. `client.cluster.scale` starts the others.
    """
    if scheduler:
        try:
            tls_options = dict(zip(("tls_ca_file", "tls_client_cert", "tls_client_key"), tls or (), strict=False))
            security = Security(require_encryption=True, **tls_options) if tls else None
            client = Client(scheduler, timeout=15, set_as_default=False, security=security)
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise ClusterError(f"no Dask scheduler responds at {scheduler}: {error}") from None
        with client:
            yield client
        return
    logging.getLogger("distributed").setLevel(logging.WARNING)  # Prefect's handler would print every INFO record.
    workers = workers or CPU_COUNT
    with (
        dask.config.set(_LOCAL_CLUSTER_CONFIG),
        LocalCluster(
            n_workers=min(workers, job_count or workers),
            threads_per_worker=1,
            memory_limit=int(memory_gb * 1e9) if memory_gb else get_memory_limit() // workers,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
