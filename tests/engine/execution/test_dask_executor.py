import os
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pytest
from conftest import ALL_TRAITS_QUERY
from support.processes import BIN, find_free_port, start_process, wait_until
from support.scans import write_scan

from phenomill.engine.execution import dask_executor
from phenomill.engine.execution.dask_executor import DaskExecutor
from phenomill.engine.execution.dask_rows import DaskRows
from phenomill.engine.execution.job_runner import JobError
from phenomill.engine.simulate import cameras
from phenomill.engine.storage.features import read_superpixel_image, read_superpixels
from phenomill.schemas.errors import ClusterError, InputError
from phenomill.schemas.settings import ClusterSettings


@pytest.fixture
def jobs():
    @dataclass
    class Job:
        index: int
        size: int = 0

    return [Job(index) for index in range(24)]


def test_map_returns_results_in_order_and_isolates_errors(scheduler, jobs):
    def execute_job(job):
        time.sleep(0.2 * (job.index == 0))
        if job.index == 5:
            raise InputError("bad five")
        return job.index * 2

    executor = DaskExecutor(ClusterSettings(scheduler=scheduler))
    results = [result for _, result in executor.map(execute_job, jobs, "Testing")]
    executor.close()
    assert results == [JobError("bad five") if index == 5 else index * 2 for index in range(24)]


@pytest.mark.parametrize(("commit_every", "buffer_seconds"), [(5, 600), (500, 0)])
def test_stream_does_not_wait_for_slower_job(scheduler, jobs, tmp_path, monkeypatch, commit_every, buffer_seconds):
    def execute_job(job):
        while job.index == 0 and not (tmp_path / "resume").exists():
            time.sleep(0.01)
        return job.index

    monkeypatch.setattr(dask_executor, "_MAX_BUFFER_SECONDS", buffer_seconds)
    with closing(
        DaskExecutor(ClusterSettings(scheduler=scheduler, commit_every=commit_every, timeout_s=30))
    ) as executor:
        stream = executor.stream(execute_job, jobs, "Testing")
        batches = [next(stream)]
        (tmp_path / "resume").touch()
        batches = [[index for _, index in batch] for batch in (*batches, *stream)]
    assert 0 not in batches[0]
    assert sorted(chain(*batches)) == list(range(24))
    assert all(batch == sorted(batch) and len(batch) <= commit_every for batch in batches)


def test_map_fails_only_job_that_crashes_worker_twice(jobs, tmp_path):
    def execute_job(job):
        if job.index == 7:
            (tmp_path / str(os.getpid())).touch()
            os._exit(1)
        return job.index

    executor = DaskExecutor(ClusterSettings(workers=2))
    results = [result for _, result in executor.map(execute_job, jobs, "Testing")]
    executor.close()
    assert "crashed its worker twice" in results.pop(7).reason
    assert results == [index for index in range(24) if index != 7]
    assert len(list(tmp_path.iterdir())) == 3  # Once in its batch, and twice alone.


def test_map_reconnects_twice_without_losing_jobs(scheduler, jobs, tmp_path):
    def wrap_with_disconnect(name, function):
        """Wrap `function` so that its first calls block until the client's connection has been dropped."""
        start_marker, disconnect_marker = tmp_path / f"{name} start", tmp_path / f"{name} disconnect"
        client = executor.client

        def drop_connection():
            wait_until(start_marker.exists)
            client.loop.add_callback((stream := client.scheduler_comm.comm.stream).close)
            wait_until(stream.closed)
            disconnect_marker.touch()

        def call_after_disconnect(*arguments):
            start_marker.touch()
            while not disconnect_marker.exists():
                time.sleep(0.01)
            return function(*arguments)

        threading.Thread(target=drop_connection).start()
        return call_after_disconnect

    with closing(DaskExecutor(ClusterSettings(scheduler=scheduler))) as executor:
        results = executor.map(wrap_with_disconnect("jobs", lambda job: job.index), jobs, "Testing")
        assert [index for _, index in results] == list(range(24))
        rows = DaskRows.from_blocks(executor, None, "", [(lambda: np.zeros((1, 1), "f4"), 1)], 1)
        assert rows.map(wrap_with_disconnect("training", lambda block, _: len(block))) == [1]
        with pytest.raises(ClusterError, match="scheduler was lost"):
            executor.map(wrap_with_disconnect("again", lambda job: job.index), jobs, "Testing")


def test_client_rejects_invalid_scheduler_address():
    with pytest.raises(ClusterError, match="no Dask scheduler"):
        DaskExecutor(ClusterSettings(scheduler="nonsense://127.0.0.1:1")).client  # noqa: B018


@pytest.fixture
def empty_scheduler(tmp_path):
    """The address of a real `dask scheduler` without workers, and a function that starts a worker for it."""
    address = f"tcp://127.0.0.1:{find_free_port()}"
    with ExitStack() as stack:

        def start_worker(name, **env):
            options = "--name", name, "--nthreads", 1, "--host", "127.0.0.1", "--no-dashboard", "--no-nanny"
            return stack.enter_context(
                start_process([BIN / "dask", "worker", address, *options], tmp_path / "log", env)
            )

        command = [BIN / "dask", "scheduler", "--host", address, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        stack.enter_context(start_process(command, tmp_path / "log"))
        yield address, start_worker


@pytest.mark.faults
def test_stream_tolerates_worker_changes_and_rejects_missing_or_mismatched_workers(empty_scheduler, jobs, tmp_path):
    def execute_job(_):
        time.sleep(0.1)
        return os.getpid()

    address, start_worker = empty_scheduler
    with (
        closing(DaskExecutor(ClusterSettings(scheduler=address, wait_s=0.5))) as executor,
        pytest.raises(ClusterError, match="no worker"),
    ):
        executor.map(execute_job, jobs, "Testing")

    first_worker, pids = start_worker("first"), []
    with closing(DaskExecutor(ClusterSettings(scheduler=address, commit_every=1))) as executor:
        for ((_, pid),) in executor.stream(execute_job, jobs * 2, "Testing"):
            pids.append(pid)
            if len(pids) == 1:
                first_worker.kill()
                second_worker = start_worker("second")
        assert (len(pids), set(pids)) == (48, {first_worker.pid, second_worker.pid})

        (metadata_directory := tmp_path / "phenomill-0.0.1.dist-info").mkdir()
        (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: phenomill\nVersion: 0.0.1\n")
        start_worker("old", PYTHONPATH=str(tmp_path))
        with pytest.raises(ClusterError, match=r"the worker old at .* has phenomill 0\.0\.1"):
            executor.map(execute_job, jobs * 20, "Testing")


def test_measure_in_strips_matches_whole_capture(project_fixture):
    scene, _ = write_scan(project_fixture.camera, "P1", shape=(700, 600), wavelengths=np.linspace(400, 1000, 24))
    cameras.write_stack(
        project_fixture.camera / "P1.tif", cameras.simulate_fluorescence_stack(scene, np.random.default_rng(0), 16)
    )
    results = []
    for name, split_gb in (("whole", 2), ("strips", 0.005)):
        project_fixture.write_settings(f"storage = '{name}'", cluster=f"split_gb = {split_gb}")
        assert project_fixture.process_sources().failures == []
        ((attempt,),) = project_fixture.fetch_rows("SELECT attempt FROM _features WHERE modality = 'hyperspectral'")
        store = project_fixture.project.store
        curves = project_fixture.fetch_rows("SELECT value FROM _curve_points ORDER BY modality, organ, point_index")
        results.append(
            (
                project_fixture.fetch_rows(ALL_TRAITS_QUERY),
                read_superpixel_image(store, attempt),
                read_superpixels(store, attempt).spectra,
                curves,
            )
        )
    (traits, labels, *float_arrays), (strip_traits, strip_labels, *strip_float_arrays) = results
    assert (traits == strip_traits, np.array_equal(labels, strip_labels)) == (True, True)
    for expected, actual in zip(float_arrays, strip_float_arrays, strict=True):
        np.testing.assert_allclose(np.array(actual, float), np.array(expected, float), rtol=1e-5, atol=1e-6)
    assert (store.exists("scratch"), store.list_names("scratch")) == (True, [])


def test_dispatcher_rejects_capture_that_exceeds_worker_memory(project_fixture, monkeypatch):
    write_scan(project_fixture.camera, "small", shape=(64, 48))
    write_scan(project_fixture.camera, "large", shape=(256, 192))
    monkeypatch.setattr(DaskExecutor, "get_memory_limit", lambda _: 353e6)
    (failure,) = project_fixture.process_sources().failures
    assert "large.hdr: its 256 × 192 pixels may need about" in failure
    assert len(list(project_fixture.project.store.root.glob("masks/*/*"))) == 1


@pytest.mark.faults
def test_stream_uses_new_workers_and_dask_rows_times_out_without_workers(empty_scheduler, jobs):
    def execute_job(_):
        time.sleep(0.1)
        return os.getpid()

    address, start_worker = empty_scheduler
    workers = [start_worker("first")]
    with closing(DaskExecutor(ClusterSettings(scheduler=address, commit_every=1))) as executor:
        results = executor.stream(execute_job, jobs * 4, "Testing")
        next(results)  # The first batch of 32 has completed, and the second has started.
        workers += [start_worker("second"), start_worker("third")]
        wait_until(lambda: executor.count_workers() == 3)
        new_pids = {worker.pid for worker in workers[1:]}
        assert new_pids <= {pid for ((_, pid),) in results}

        rows = DaskRows.from_blocks(executor, None, "", [(lambda: np.zeros((1, 1), "f4"), 1)], 1)
        assert rows.map(lambda block, _: len(block)) == [1]
        executor.settings = ClusterSettings(wait_s=0.5)
        for worker in workers:
            worker.kill()
        with pytest.raises(ClusterError, match="no worker"):
            rows.map(lambda block, _: len(block))
