"""The same project on S3 with separate Dask processes, and on Kubernetes. Run by `make test-cluster`."""

import json
import os
import shutil
import subprocess
import threading
import time
import urllib.request
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from conftest import ProjectFixture
from support.processes import BIN, find_free_port, is_reachable, start_process, wait_until
from support.scans import simulate_scan, write_scan
from support.servers import (
    ACCESS_KEY_ID,
    AWS_ENVIRONMENT,
    BUCKET,
    SECRET_ACCESS_KEY,
    S3Server,
    emulate_kubelet,
    run_control_plane,
)
from support.zarr_stores import create_dataset

from phenomill.engine import Project
from phenomill.engine.common.paths import get_filesystem, read_bytes
from phenomill.engine.ledger.served_files import _download_verified_bytes
from phenomill.engine.simulate import cameras

pytestmark = [pytest.mark.cluster, pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")]
RESULTS_QUERY = "SELECT plant_id, genotype, modality, organ, trait, value, flags FROM traits ORDER BY ALL"
TRAINING_SETTINGS = "[drought]\nsteps = 100\nfine_tune_steps = 100\n"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    assert os.environ.get("PHENOMILL_ISOLATED"), "PHENOMILL_ISOLATED is not set; use `make test-cluster`"
    server = S3Server(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in AWS_ENVIRONMENT.items():
            patch.setenv(name, value)
        server.start()
        get_filesystem("s3://").mkdir(BUCKET)
        yield server
        server.stop()


@pytest.fixture(scope="module")
def local_project(tmp_path_factory, scheduler, s3):
    """A processed project on local disk, whose camera files and sheet are also uploaded to the bucket."""
    from phenomill.flows import train_drought

    project_fixture = ProjectFixture(tmp_path_factory.mktemp("local"), scheduler)
    for seed in range(24):
        scene, _ = write_scan(project_fixture.camera, f"P{seed}_2026-05-04_22-00-00", seed=10 + seed, stress=seed / 24)
    cameras.write_stack(
        project_fixture.camera / "pam/P0.tif", cameras.simulate_fluorescence_stack(scene, np.random.default_rng(0))
    )
    create_dataset(range(2)).to_zarr(project_fixture.camera / "external.zarr")
    project_fixture.write_sheet("plant_id,genotype\n" + "".join(f"P{seed},G{seed % 2}\n" for seed in range(24)))
    project_fixture.write_settings(f"plants = 'plants.csv'\n{TRAINING_SETTINGS}")
    project_fixture.process_sources()
    project_fixture.unscored_rows = project_fixture.fetch_rows(RESULTS_QUERY)
    train_drought(project_fixture.directory)
    get_filesystem("s3://").put(f"{project_fixture.camera}/", f"{BUCKET}/camera/", recursive=True)
    get_filesystem("s3://").put(str(project_fixture.directory / "plants.csv"), f"{BUCKET}/plants.csv")
    return project_fixture


def assert_rows_close(actual, expected):
    assert [row[:5] + row[6:] for row in actual] == [row[:5] + row[6:] for row in expected]
    np.testing.assert_allclose(*(np.array([row[5] for row in rows], float) for rows in (actual, expected)), atol=1e-5)


@pytest.fixture(scope="module")
def dask_cluster(tmp_path_factory, s3):
    """`dask scheduler` and two `dask worker`s over TLS. The workers cannot access the tests' directories."""
    directory, port = tmp_path_factory.mktemp("dask"), find_free_port()
    certificate_command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -keyout key.pem -out cert.pem"
    )
    subprocess.run(certificate_command.split(), cwd=directory, check=True, capture_output=True)
    tls_options = ["--tls-ca-file", "cert.pem", "--tls-cert", "cert.pem", "--tls-key", "key.pem", "--host", "127.0.0.1"]
    address = f"tls://127.0.0.1:{port}"
    mount_script = 'mount --bind . /mnt && cd /mnt && mount -t tmpfs none "$0" && exec "$@"'
    isolation_prefix = ["unshare", "--mount", "sh", "-c", mount_script, tmp_path_factory.getbasetemp()]
    commands = [
        [
            BIN / "dask",
            "scheduler",
            "--port",
            port,
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
            *tls_options,
        ],
        [
            *isolation_prefix,
            BIN / "dask",
            "worker",
            address,
            "--nworkers",
            2,
            "--nthreads",
            1,
            "--no-dashboard",
            *tls_options,
        ],
    ]
    with ExitStack() as stack:
        for command in commands:
            stack.enter_context(start_process(command, directory / "log", cwd=directory))
        tls_paths = [str(directory / name) for name in ("cert.pem", "cert.pem", "key.pem")]
        yield f"[cluster]\nscheduler = '{address}'\ntls = {tls_paths}\ncommit_every = 6\n", directory / "log"


def create_s3_project(directory, name, extra_settings):
    location_settings = f"storage = 's3://{BUCKET}/{name}'\nplants = 's3://{BUCKET}/plants.csv'\n"
    return Project.create(
        directory, f"{location_settings}{TRAINING_SETTINGS}[[sources]]\npath = 's3://{BUCKET}/camera'\n{extra_settings}"
    )


def test_run_on_s3_matches_local_traits_with_few_requests(s3, local_project, dask_cluster, tmp_path, phenomill):
    project, cli_output = create_s3_project(tmp_path, "store", dask_cluster[0]), ""
    s3.requests.clear()
    for command in (["run"], ["train", "drought"], ["run"], ["verify"], ["upkeep"], ["status"]):
        result = phenomill(*command, "--project", tmp_path)
        assert result.status == 0, result.err
        cli_output += result.out + result.err
        if command == ["run"] and "Training" not in cli_output:
            first_run_requests = list(s3.requests)
    snapshot = project.snapshot()
    ((capture_id, *attempt_ids),) = snapshot.fetch_rows(
        "SELECT capture_id, c.attempt, min(h.attempt), max(h.attempt) FROM _latest_capture c "
        "JOIN _heads h USING (capture_id) WHERE attributes.subject = 'P3' "
        "AND stage IN ('mask', 'features') GROUP BY ALL"
    )
    path_markers = ["P3_2026", *(f"{attempt_id:016x}" for attempt_id in attempt_ids)]
    capture_request_counts = Counter(
        method for method, path in first_run_requests if any(marker in path for marker in path_markers)
    )
    print("Requests for one capture:", capture_request_counts, "and for the run:", len(first_run_requests))
    assert 10 < capture_request_counts.total() <= 70
    assert_rows_close(project.snapshot().fetch_rows(RESULTS_QUERY), local_project.fetch_rows(RESULTS_QUERY))
    assert [path.name for path in tmp_path.iterdir()] == ["phenomill.toml"]
    assert np.array_equal(project.capture(capture_id)["counts"], simulate_scan(13, 3 / 24)[1].counts)

    stored_objects = get_filesystem("s3://").cat(get_filesystem("s3://").find(f"{BUCKET}/store")).values()
    prefect_databases = (path.read_bytes() for path in Path(os.environ["PREFECT_HOME"]).glob("phenomill/*.db*"))
    contents = [*stored_objects, *prefect_databases, cli_output.encode(), dask_cluster[1].read_bytes()]
    assert not any(SECRET_ACCESS_KEY.encode() in content for content in contents)


def test_run_in_place_reads_bucket_and_detects_changes(s3, dask_cluster, tmp_path, phenomill):
    filesystem, source_url = get_filesystem("s3://"), f"s3://{BUCKET}/in-place"
    scene, cube = write_scan(tmp_path / "camera", "P1")
    cameras.write_stack(
        tmp_path / "camera/P2.tif", cameras.simulate_fluorescence_stack(scene, np.random.default_rng(0))
    )
    filesystem.put(f"{tmp_path}/camera/", f"{source_url}/", recursive=True)
    source_settings = f"[[sources]]\npath = '{source_url}'\nin_place = true\n"
    project = Project.create(tmp_path, f"storage = 's3://{BUCKET}/registered'\n{source_settings}{dask_cluster[0]}")
    assert phenomill("run", "--project", tmp_path).status == 0
    assert not [key for key in filesystem.find(f"{BUCKET}/registered") if "/counts/" in key]
    expected, capture_id = project.snapshot().fetch_rows(RESULTS_QUERY), project.traits(plant="P1")["capture_id"][0]
    assert np.array_equal(project.capture(capture_id)["counts"], cube.counts)
    assert "in place" not in phenomill("status", "--project", tmp_path).out

    filesystem.pipe_file(f"{source_url}/P1.raw", (tmp_path / "camera/P1.raw").read_bytes()[::-1])
    filesystem.rm(f"{source_url}/P2.tif")
    for command, change in (("status", "P1.hdr was modified"), ("verify", "P1.raw is altered")):
        output = phenomill(command, "--project", tmp_path).out
        assert change in output and "P2.tif is missing" in output, output
    assert phenomill("run", "--project", tmp_path).status == 1
    assert project.snapshot().fetch_rows(RESULTS_QUERY) == expected

    filesystem.put(f"{tmp_path}/camera/", f"{source_url}/", recursive=True)
    result = phenomill("ingest", source_url, "--no-in-place", "--project", tmp_path)
    assert (result.status, "2 captures copied into the archive" in result.err) == (0, True), result.err
    assert project.snapshot().fetch_rows("SELECT DISTINCT status FROM captures") == [("done",)]


def test_run_survives_20_second_s3_outage(s3, local_project, dask_cluster, tmp_path, phenomill):
    def simulate_outage():
        wait_until(lambda: sum("/outage/masks/" in path for _, path in s3.requests) > 40)
        s3.stop()
        time.sleep(20)
        s3.start()

    project = create_s3_project(tmp_path, "outage", dask_cluster[0])
    (thread := threading.Thread(target=simulate_outage)).start()
    start_time, result = time.monotonic(), phenomill("run", "--project", tmp_path)
    end_time = time.monotonic()
    thread.join()
    assert (result.status, end_time - start_time > 20) == (0, True), result.err
    assert_rows_close(project.snapshot().fetch_rows(RESULTS_QUERY), local_project.unscored_rows)


def test_s3_store_distinguishes_missing_bucket_from_held_lock(s3, tmp_path):
    from phenomill.schemas.errors import StorageError

    with pytest.raises(StorageError, match="no such bucket"):
        Project.create(tmp_path / "a", "storage = 's3://absent/store'")
    store = create_s3_project(tmp_path / "b", "locked", "").store
    store.write_bytes("empty", b"")
    assert store.read_bytes("empty", 0, 8) == b""
    with pytest.raises(FileNotFoundError):
        read_bytes(store.get_location("orange"))
    with store.try_acquire_lock() as has_first_lock, store.try_acquire_lock() as has_second_lock:
        assert (has_first_lock, has_second_lock) == (True, False)
    with store.try_acquire_lock() as has_third_lock:
        assert has_third_lock


def test_repair_damage_in_bucket_separates_denied_reads_from_corruption(s3, dask_cluster, tmp_path, phenomill):
    filesystem = get_filesystem("s3://")
    write_scan(tmp_path / "camera", "P1")
    filesystem.put(f"{tmp_path}/camera/", f"{BUCKET}/one-scan/", recursive=True)
    settings = f"storage = 's3://{BUCKET}/repair'\n[[sources]]\npath = 's3://{BUCKET}/one-scan'\n{dask_cluster[0]}"
    project = Project.create(tmp_path, settings)
    assert phenomill("run", "--project", tmp_path).status == 0
    stored_keys = filesystem.find(f"{BUCKET}/repair")
    for pattern, code in (
        (r"traits/[^/]*\.parquet$", "InvalidObjectState"),
        (r"traits/_delta_log/\d*1\.json$", "AccessDenied"),
        (r"counts/c\.0", "ExpiredToken"),
    ):
        s3.error_codes_by_pattern = {pattern: code}
        _download_verified_bytes.cache_clear()  # Simulate a new process.
        try:
            query_result = phenomill("traits", "--project", tmp_path)
            repair_result = phenomill("verify", "--repair", "--project", tmp_path)
        finally:
            s3.error_codes_by_pattern = {}
        assert (repair_result.status, code in repair_result.out, "corrupt" in repair_result.out + query_result.err) == (
            1,
            True,
            False,
        )
        assert code in query_result.err or "counts" in pattern
        assert filesystem.find(f"{BUCKET}/repair") == stored_keys

    expected = project.snapshot().fetch_rows(RESULTS_QUERY)
    filesystem.rm(filesystem.glob(f"{BUCKET}/repair/tables/ledger/*.parquet") + filesystem.find(f"{BUCKET}/one-scan"))
    filesystem.pipe_file(max(filesystem.find(f"{BUCKET}/repair/tables/traits/_delta_log")), b"")
    assert phenomill("traits", "--project", tmp_path).status == 2
    repair_result = phenomill("verify", "--repair", "--project", tmp_path)
    assert (repair_result.status, "2 tables rebuilt" in repair_result.err) == (0, True), repair_result.err
    assert project.snapshot().fetch_rows(RESULTS_QUERY) == expected
    assert filesystem.glob(f"{BUCKET}/repair/quarantine/*/tables/ledger/_delta_log/*.json")


def post_prefect_api(path, body):
    request = urllib.request.Request(f"http://prefect:4200/api/{path}", json.dumps(body).encode())
    request.add_header("Content-Type", "application/json")
    return json.load(urllib.request.urlopen(request, timeout=30))


@pytest.fixture
def postgres(tmp_path):
    """A PostgreSQL process that replaces the StatefulSet, whose image needs a container runtime."""
    (tmp_path / "password").write_text("dummy-password")
    unprivileged_prefix = ["unshare", "--map-user=65534", "--map-group=65534"]
    initdb_command = ["initdb", "-D", "data", "-U", "prefect", "--pwfile", "password", "--auth", "password"]
    subprocess.run([*unprivileged_prefix, *initdb_command], cwd=tmp_path, check=True, capture_output=True)
    create_database_command = [*unprivileged_prefix, "postgres", "--single", "-D", "data", "postgres"]
    subprocess.run(
        create_database_command, input=b"CREATE DATABASE prefect\n", cwd=tmp_path, check=True, capture_output=True
    )
    with start_process(
        [*unprivileged_prefix, "postgres", "-D", "data", "-k", "", "-h", "127.0.0.1"],
        tmp_path / "postgres.log",
        cwd=tmp_path,
    ):
        yield


def test_kubernetes_manifests_scale_up_survive_pod_deletion_and_scale_down(local_project, postgres, tmp_path):
    manifest_directory = shutil.copytree(Path(__file__).parents[2] / "k8s", tmp_path / "k8s")
    overlay_path = manifest_directory / "example/kustomization.yaml"
    endpoint_literals = f"{AWS_ENVIRONMENT['AWS_ENDPOINT_URL']}\n      - AWS_EC2_METADATA_DISABLED=true"
    endpoint_literals += "\n      - PREFECT_RUNNER_POLL_FREQUENCY=1"
    overlay_path.write_text(overlay_path.read_text().replace("https://s3.example.org", endpoint_literals))
    settings_path = manifest_directory / "example/phenomill.toml"
    settings_path.write_text(
        settings_path.read_text().replace("/store", "/cluster").replace("Europe/Berlin", "UTC") + "commit_every = 3\n"
    )
    (directory := tmp_path / "cluster").mkdir()

    with run_control_plane(directory) as cluster:
        cluster.run_kubectl("apply", "-f", manifest_directory / "base/namespace.yaml")
        secrets = {
            "s3": {"AWS_ACCESS_KEY_ID": ACCESS_KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET_ACCESS_KEY},
            "database": {"password": "dummy-password"},
            "explorer": {"token": "a-dummy-token-of-some-length"},
        }
        for name, values in secrets.items():
            cluster.run_kubectl(
                "create",
                "secret",
                "generic",
                name,
                *(f"--from-literal={field}={value}" for field, value in values.items()),
            )
        cluster.run_kubectl("apply", "--dry-run=server", "--validate=strict", "-k", manifest_directory / "base")
        cluster.run_kubectl("apply", "--validate=strict", "-k", manifest_directory / "example")

        def list_pod_names(component="worker"):
            return [
                pod["metadata"]["name"]
                for pod in cluster.get_resource("pods", "-l", f"dask.org/component={component}")["items"]
            ]

        def poll_until(condition):
            return wait_until(lambda: condition() or time.sleep(0.5), 150)

        for verb, resource in (("get", "secrets"), ("create", "pods"), ("patch", "daskclusters/phenomill")):
            arguments = "auth", "can-i", verb, resource, "--as=system:serviceaccount:phenomill:runner"
            assert cluster.run_kubectl(*arguments, check=False).strip() == "no"

        with emulate_kubelet(cluster):
            # The namespace enforces the restricted level, so each Pod that exists has passed it.
            poll_until(lambda: len(cluster.get_resource("pods")["items"]) == 5)
            for health_url in (
                "prefect:4200/api/health",
                "localhost:8080/health",
                "localhost:8787/health",
                "localhost:8050/health",
            ):
                poll_until(lambda health_url=health_url: is_reachable(f"http://{health_url}"))
            (deployment,) = poll_until(lambda: post_prefect_api("deployments/filter", {}))
            assert list_pod_names() == []
            flow_run = post_prefect_api(
                f"deployments/{deployment['id']}/create_flow_run", {"state": {"type": "SCHEDULED"}}
            )
            poll_until(lambda: len(list_pod_names()) == 3)
            poll_until(lambda: get_filesystem("s3://").exists(f"{BUCKET}/cluster/archive"))
            cluster.run_kubectl("delete", "pod", deleted_pod := list_pod_names()[0])
            poll_until(lambda: len(set(list_pod_names()) - {deleted_pod}) == 3)
            terminal_state_filter = {
                "id": {"any_": [flow_run["id"]]},
                "state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}},
            }
            (run,) = poll_until(lambda: post_prefect_api("flow_runs/filter", {"flow_runs": terminal_state_filter}))
            assert run["state_type"] == "COMPLETED", run["state"]["message"]
            poll_until(lambda: not list_pod_names())
            poll_until(lambda: not cluster.run_kubectl("get", "daskworkergroup", "phenomill-run", "--ignore-not-found"))
            assert len(list_pod_names("scheduler")) == 1
    assert_rows_close(
        Project.open(manifest_directory / "example").snapshot().fetch_rows(RESULTS_QUERY), local_project.unscored_rows
    )
