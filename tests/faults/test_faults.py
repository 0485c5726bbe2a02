"""Fault injection into real processes. After each fault, the results must equal those of a fault-free run.

PHENOMILL_KILLS sets how many times the driver is killed; the full suite uses 50.
"""

import os
import random
import shutil
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager

import pytest
from conftest import ProjectFixture
from support.processes import BIN, start_process, wait_until
from support.scans import simulate_scan, write_scan

from phenomill.engine import Project
from phenomill.engine.ingest.stage import ingest_configured_sources
from phenomill.engine.ledger.table_checks import REFERENCED_ATTEMPTS
from phenomill.engine.pipeline.run import Run
from phenomill.engine.pipeline.stages import measure_pending_captures

pytestmark = pytest.mark.faults
KILL_COUNT, CAPTURE_COUNT, COMMIT_BATCH_SIZE = int(os.environ.get("PHENOMILL_KILLS", 4)), 24, 3
IN_PLACE = "in_place = true"
RESULTS_QUERY = "SELECT plant_id, organ, trait, model, value, flags FROM traits WHERE plant_id LIKE 'P%' ORDER BY ALL"
DUPLICATES_QUERY = "SELECT 1 FROM traits GROUP BY capture_id, region, organ, trait, model HAVING count(*) > 1"
PARTIAL_CAPTURES_QUERY = """
    SELECT 1 FROM traits WHERE model IS NULL GROUP BY capture_id HAVING count(*) <> (
        SELECT max(n) FROM (SELECT count(*) AS n FROM traits WHERE model IS NULL GROUP BY capture_id))
"""


class FaultProject:
    """A project with a trained model and camera files that are not yet ingested."""

    def __init__(self, directory, env):
        self.directory, self.env = directory, env
        self.log_path, self.store_directory = directory / "log", directory / "store"

    def write_settings(self, cluster="", source=""):
        settings = f"[cluster]\nworkers = 2\ncommit_every = {COMMIT_BATCH_SIZE}\n{cluster}\n"
        settings += f"[[sources]]\npath = 'camera'\n{source}\n"
        (self.directory / "phenomill.toml").write_text(settings)

    def start_run(self, **env):
        return start_process([BIN / "phenomill", "run", "--project", self.directory], self.log_path, self.env | env)

    def run_to_completion(self, **env):
        with self.start_run(**env) as driver:
            return driver.wait(300)

    def fetch_rows(self, query):
        return Project.open(self.directory).snapshot().fetch_rows(query)

    def count_paths(self, pattern):
        return len(list(self.store_directory.glob(pattern)))

    def count_orphaned_groups(self):
        """Count the Zarr groups that no ledger commit references, by top-level store directory."""
        committed_attempt_ids = {attempt_id for (attempt_id,) in self.fetch_rows(REFERENCED_ATTEMPTS)}
        return Counter(
            path.parts[-3]
            for path in self.store_directory.glob("*/*/*.zarr*")
            if int(path.name[:16], 16) not in committed_attempt_ids
        )


@pytest.fixture(scope="module")
def template(tmp_path_factory, scheduler):
    from phenomill.flows import train_drought

    project_fixture = ProjectFixture(tmp_path_factory.mktemp("template"), scheduler)
    for seed in range(3):
        write_scan(project_fixture.camera, f"first{seed}", seed=100 + seed, stress=seed / 2)
    project_fixture.process_sources()
    train_drought(project_fixture.directory, settings={"steps": 100, "fine_tune_steps": 100})
    shutil.rmtree(project_fixture.camera)
    for seed in range(CAPTURE_COUNT):
        write_scan(project_fixture.camera, f"P{seed}_2026-05-04_22-00-00", seed=seed, stress=seed / CAPTURE_COUNT)
    expected_rows = {}  # By source options: a file in place is read in other blocks, which changes the rounding.
    for source in ("", IN_PLACE):
        directory = shutil.copytree(project_fixture.directory, tmp_path_factory.mktemp("baseline") / "p")
        (baseline := ProjectFixture(directory, scheduler)).write_settings(source=source)
        baseline.process_sources()
        score_rows = baseline.fetch_rows("FROM traits WHERE trait = 'drought_score' AND value NOTNULL")
        assert len(score_rows) == CAPTURE_COUNT + 3
        expected_rows[source] = baseline.fetch_rows(RESULTS_QUERY)
    return project_fixture.directory, expected_rows


@pytest.fixture
def create_project(template, tmp_path, prefect_environment):
    def copy_template(name="night"):
        (project := FaultProject(shutil.copytree(template[0], tmp_path / name), prefect_environment)).write_settings()
        return project

    return copy_template


@pytest.fixture
def assert_recovery(template, scheduler):
    def assert_next_run_matches_baseline(project, source=""):
        (project_fixture := ProjectFixture(project.directory, scheduler)).write_settings(source=source)
        project_fixture.process_sources()
        assert project.fetch_rows(RESULTS_QUERY) == template[1][source]

    return assert_next_run_matches_baseline


@contextmanager
def run_concurrent_queries(project):
    """Query the project during the block, and assert that no result has partial captures or duplicate rows."""
    stop_event, errors, query_results = threading.Event(), [], []

    def poll_queries():
        while not stop_event.wait(0.3):
            try:
                snapshot = Project.open(project.directory).snapshot()
                query_results.append(
                    snapshot.fetch_rows(DUPLICATES_QUERY) + snapshot.fetch_rows(PARTIAL_CAPTURES_QUERY)
                )
            except Exception as error:
                errors.append(error)

    (reader := threading.Thread(target=poll_queries)).start()
    try:
        yield
    finally:
        stop_event.set()
        reader.join()
    assert (errors, any(query_results), len(query_results) > 0) == ([], False, True)


def wait_for_new_paths(project, driver, pattern, new_path_count):
    """Wait until `new_path_count` additional store paths match `pattern`, or `driver` exits."""
    expected_count = project.count_paths(pattern) + new_path_count
    wait_until(lambda: project.count_paths(pattern) >= expected_count or driver.poll() is not None)


# For each phase: a glob for the store paths that it creates, and their number in a complete run.
PHASES = {
    "ingest": ("archive/*/*", CAPTURE_COUNT),
    "measure": ("masks/*/*", CAPTURE_COUNT),
    "commit": ("tables/curves/*.parquet", CAPTURE_COUNT // COMMIT_BATCH_SIZE),
    "score": ("tables/traits/*.parquet", CAPTURE_COUNT // COMMIT_BATCH_SIZE),
}
MODES = ("one_pass", "in_place", "archived")


@pytest.mark.parametrize("kill_index", range(KILL_COUNT))
def test_run_recovers_from_sigkill_of_driver(create_project, assert_recovery, scheduler, kill_index):
    """Twelve consecutive kills cover each phase in each mode."""
    project, rng = create_project(), random.Random(kill_index)
    phase, mode = list(PHASES)[kill_index % len(PHASES)], MODES[kill_index % len(MODES)]
    if mode == "archived":
        with Run.create(Project.open(project.directory), "ingest", scheduler=scheduler) as run:
            run.execute_stage("ingest", ingest_configured_sources)
            if phase == "score":
                run.execute_stage("measure", measure_pending_captures)
        phase = "measure" if phase == "ingest" else phase
    source = IN_PLACE if mode == "in_place" else ""
    project.write_settings(source=source)
    pattern, path_count = PHASES[phase]
    # In every fourth cycle of phases, two drivers start an embedded Prefect server, which must exit too.
    server_environment = {"PREFECT_API_URL": ""} if kill_index // 4 % 4 == 0 and kill_index % 2 == 0 else {}
    with run_concurrent_queries(project), project.start_run(**server_environment) as driver:
        wait_for_new_paths(project, driver, pattern, rng.randint(1, path_count - 1))
        time.sleep(rng.uniform(0, 0.01 if phase == "commit" else 0.05))
        assert len(driver.list_processes()) > 3
        driver.kill()
        assert driver.wait() == -signal.SIGKILL
        wait_until(lambda: not driver.list_processes(), 30, "all workers and servers to exit")
    # At most one commit batch, plus the running and queued jobs of two workers, at 4 small captures per job batch.
    assert max(project.count_orphaned_groups().values(), default=0) <= COMMIT_BATCH_SIZE + 2 * 2 * 4
    committed_heads = set(project.fetch_rows("SELECT attempt FROM _heads"))
    if mode != "archived":  # A capture and its results are committed together.
        assert project.fetch_rows("FROM captures WHERE status <> 'done'") == []
    assert_recovery(project, source)
    assert committed_heads <= set(project.fetch_rows("SELECT attempt FROM _heads"))


def test_run_commits_later_captures_while_one_hangs(create_project, assert_recovery):
    project = create_project()
    os.mkfifo(fifo_path := project.directory / "camera/A_hang.hdr")
    with project.start_run() as driver:
        # The first worker blocks with a third of the captures; the second processes the rest.
        wait_until(lambda: len(project.fetch_rows("FROM captures WHERE plant_id LIKE 'P%'")) >= CAPTURE_COUNT // 2, 60)
        driver.kill()
        wait_until(lambda: not driver.list_processes(), 30, "all workers and servers to exit")
    fifo_path.unlink()
    assert_recovery(project)


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_run_exits_cleanly_on_sigint_and_sigterm(create_project, assert_recovery, stop_signal):
    project = create_project()
    with project.start_run(PREFECT_API_URL="") as driver:
        wait_for_new_paths(project, driver, "masks/*/*", 4)
        # A terminal sends Ctrl-C to the workers too.
        os.killpg(driver.pid, stop_signal) if stop_signal == signal.SIGINT else driver.send_signal(stop_signal)
        assert driver.wait(60) == 130
        wait_until(lambda: not driver.list_processes(), 30, "all workers and servers to exit")
    assert "Traceback" not in project.log_path.read_text()
    assert project.fetch_rows("FROM captures WHERE status = 'failed'") == []
    assert_recovery(project)


def test_run_survives_killed_worker_and_concurrent_run(create_project, template):
    project = create_project()
    with run_concurrent_queries(project), project.start_run() as first_driver, project.start_run() as second_driver:
        wait_for_new_paths(project, first_driver, "masks/*/*", 2)
        max(
            first_driver.list_processes() + second_driver.list_processes(),
            key=lambda process: ("forkserver" in " ".join(process.cmdline()), process.num_threads()),
        ).kill()
        assert (first_driver.wait(200), second_driver.wait(200)) == (0, 0)
    assert project.fetch_rows(RESULTS_QUERY) == template[1][""]
    assert "waiting for it to end" in project.log_path.read_text()


FAULT_INJECTION_SCRIPT = """
import ctypes, time
import phenomill.engine.pipeline.measurement as stage

def measure_with_faults(store, job, buffer=None, measure_capture=stage.measure_capture):
    if job.capture.attributes.subject == "crash":
        ctypes.string_at(0)
    allocations = []
    while job.capture.attributes.subject == "hog":
        allocations.append(b"x" * (20 << 20))
        time.sleep(0.01)
    return measure_capture(store, job, buffer)

stage.measure_capture = measure_with_faults
"""


def test_run_isolates_captures_that_crash_hang_or_exhaust_memory(create_project, template):
    project = create_project()
    for seed, name in enumerate(["crash", "hog"], 200):
        write_scan(project.directory / "camera", f"{name}_2026-05-04_22-00-00", seed=seed)
    os.mkfifo(project.directory / "camera/hang.hdr")
    (preload_path := project.directory / "inject_faults.py").write_text(FAULT_INJECTION_SCRIPT)
    project.write_settings("memory_gb = 0.9\ntimeout_s = 15")
    assert project.run_to_completion(DASK_DISTRIBUTED__WORKER__PRELOAD=repr([str(preload_path)])) == 1
    failure_reasons = dict(project.fetch_rows("SELECT plant_id, reason FROM captures WHERE status = 'failed'"))
    assert failure_reasons.keys() == {"crash", "hang", "hog"}
    assert len(project.fetch_rows("FROM _captures WHERE plant_id IN ('crash', 'hog')")) == 2  # They are archived.
    assert ("stopped after 15 s" in failure_reasons["hang"], "more memory" in failure_reasons["hog"]) == (True, True)
    assert project.fetch_rows(RESULTS_QUERY) == template[1][""]


@pytest.mark.parametrize("free_space_mb", [8, 20])
def test_run_recovers_from_full_disk(create_project, assert_recovery, free_space_mb):
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", "/mnt"], capture_output=True).returncode:
        pytest.skip("a tmpfs cannot be mounted in a user namespace on this machine")
    project = create_project()
    project.store_directory.rename(project.directory / "outside")
    project.store_directory.mkdir()
    script = f"""
        mount -t tmpfs -o size=$(($(du -sk outside | cut -f1) + {free_space_mb * 1024}))k none store &&
            cp -a outside/. store
        "$0" run; status=$?
        rm -r outside && cp -a store outside && exit $status
    """
    with start_process(
        ["unshare", "-rm", "sh", "-c", script, BIN / "phenomill"], project.log_path, project.env, cwd=project.directory
    ) as driver:
        assert driver.wait(200) == 2
    project.store_directory.rmdir()
    (project.directory / "outside").rename(project.store_directory)
    log = project.log_path.read_text()
    assert ("No space left" in log, "Traceback" in log) == (True, False)
    assert (
        project.fetch_rows("FROM captures WHERE status = 'failed'")
        == project.fetch_rows(DUPLICATES_QUERY)
        == project.fetch_rows(PARTIAL_CAPTURES_QUERY)
        == []
    )
    assert_recovery(project)


def test_run_leaves_capture_pending_if_source_is_deleted_during_read(create_project, assert_recovery, scheduler):
    project, (_, cube) = create_project(), simulate_scan()
    cube.write_envi(header := project.directory / "camera/A_long.hdr")
    header.write_text(header.read_text().replace("lines = 128", "lines = 64000"))
    os.truncate(binary_path := header.with_suffix(".raw"), 500 * binary_path.stat().st_size)
    with project.start_run() as driver:
        wait_until(lambda: project.count_paths("archive/*/*/counts/c.0.1.0"))
        binary_path.unlink()
        assert driver.wait(200) == 0
    assert project.fetch_rows(
        "SELECT status, reason LIKE '%changed while%' FROM captures WHERE plant_id = 'A_long'"
    ) == [("pending", True)]
    assert not project.count_orphaned_groups()
    assert_recovery(project)
