"""Local workers, which are forked from a server that has loaded their modules."""

import os
import sys
from contextlib import closing

from support.processes import wait_until

from phenomill.engine.execution.fork_server import start_fork_server
from phenomill.engine.execution.memory_limit import get_memory_limit
from phenomill.engine.execution.worker_pool import WorkerPool
from phenomill.schemas.settings import ClusterSettings


def test_request_workers_starts_no_more_local_workers_than_jobs():
    with closing(WorkerPool(ClusterSettings(workers=3))) as pool:
        pool.request_workers(1)
        assert (pool.count_workers(), pool.get_memory_limit()) == (1, get_memory_limit() // 3)
        pool.request_workers(100)
        assert pool.get_parallelism() == 3
        wait_until(lambda: pool.count_workers() == 3)


def test_client_forks_preloaded_worker_with_current_environment_and_all_memory(monkeypatch):
    start_fork_server()
    monkeypatch.setenv("PHENOMILL_TEST_VALUE", "set after the server started")
    with closing(WorkerPool(ClusterSettings(workers=1))) as pool:
        (state,) = pool.client.run(
            lambda: (os.environ["PHENOMILL_TEST_VALUE"], "phenomill.engine.pipeline.measurement" in sys.modules)
        ).values()
        assert state == ("set after the server started", True)
        assert pool.get_memory_limit() == get_memory_limit()
