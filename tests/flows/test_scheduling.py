"""Scheduled nightly runs, against real Prefect servers."""

import json
import signal
import subprocess
import urllib.request
from pathlib import Path

import pytest
from support.processes import BIN, find_free_port, is_reachable, start_process, wait_until
from support.scans import write_scan

from phenomill.engine.common.hashing import compute_json_digest

pytestmark = pytest.mark.faults
CRON_EVERY_5_SECONDS = "* * * * * */5"


def post_json(api_url, path, body=None):
    request = urllib.request.Request(
        f"{api_url}/{path}", json.dumps(body or {}).encode(), {"Content-Type": "application/json"}
    )
    return json.load(urllib.request.urlopen(request, timeout=30))


def list_flow_runs(api_url, deployment, state):
    filters = {"deployments": {"name": {"any_": [deployment]}}, "flow_runs": {"state": {"type": {"any_": [state]}}}}
    return post_json(api_url, "flow_runs/filter", filters)


def test_schedule_resumes_on_configured_server_after_kill(project_fixture, prefect_environment):
    api_url, env = prefect_environment["PREFECT_API_URL"], prefect_environment | {"PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    write_scan(project_fixture.camera, "P1")
    (project_fixture.camera / "[x](javascript:x) <b>.hdr").write_text("nonsense")
    command = [
        BIN / "phenomill",
        "schedule",
        "--cron",
        CRON_EVERY_5_SECONDS,
        "--timezone",
        "Asia/Tokyo",
        "--name",
        "trial",
    ]
    with start_process(command, project_fixture.directory / "log", env, cwd=project_fixture.directory):
        wait_until(lambda: list(project_fixture.directory.glob("store/archive/*")), description="the first run")
    assert list_flow_runs(api_url, "trial", "RUNNING")
    with start_process(command, project_fixture.directory / "log", env, cwd=project_fixture.directory) as process:
        (completed_run, *_) = wait_until(
            lambda: list_flow_runs(api_url, "trial", "COMPLETED"), description="the second run"
        )
        process.send_signal(signal.SIGTERM)
        process.wait(60)
    assert project_fixture.fetch_rows("SELECT status FROM captures WHERE plant_id = 'P1'") == [("done",)]
    (deployment,) = post_json(api_url, "deployments/filter", {"deployments": {"name": {"any_": ["trial"]}}})
    ((schedule, is_active),) = ((entry["schedule"], entry["active"]) for entry in deployment["schedules"])
    assert (schedule["cron"], schedule["timezone"], is_active, deployment["paused"]) == (
        CRON_EVERY_5_SECONDS,
        "Asia/Tokyo",
        True,
        False,
    )
    artifacts = post_json(api_url, "artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [completed_run["id"]]}}})
    assert ("Ingesting", 100) in [
        (artifact["description"], artifact["data"]) for artifact in artifacts if artifact["type"] == "progress"
    ]
    (summary,) = (artifact["data"] for artifact in artifacts if artifact["type"] == "markdown")
    assert ("1 mask" in summary, r"\[x\](javascript\:x) \<b\>" in summary) == (True, True)


def test_schedule_starts_local_server_with_ui_and_stops_it_on_exit(project_fixture):
    write_scan(project_fixture.camera, "P1")
    port, env = find_free_port(), {"PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    command = [
        BIN / "phenomill",
        "schedule",
        "--cron",
        CRON_EVERY_5_SECONDS,
        "--port",
        port,
        "--project",
        project_fixture.directory,
    ]
    with start_process(command, project_fixture.directory / "log", env) as process:
        wait_until(lambda: is_reachable(f"http://127.0.0.1:{port}/"), description="the UI")
        name = f"it-s-a-projéct-1-{compute_json_digest(str(project_fixture.directory))[:6]}"
        wait_until(
            lambda: list_flow_runs(f"http://127.0.0.1:{port}/api", name, "COMPLETED"), description="a completed run"
        )
        process.send_signal(signal.SIGTERM)
        wait_until(lambda: not process.list_processes(), 60, "the server's exit")
    assert project_fixture.fetch_rows("SELECT status FROM captures") == [("done",)]


def test_prefect_yaml_deploys_nightly_flow_to_work_pool(project_fixture, prefect_environment, monkeypatch):
    write_scan(project_fixture.camera, "P1")
    api_url = prefect_environment["PREFECT_API_URL"]
    from prefect.workers.process import ProcessWorker

    template = ProcessWorker.get_default_base_job_template()
    post_json(api_url, "work_pools/", {"name": "imaging", "type": "process", "base_job_template": template})
    (project_fixture.directory / "prefect.yaml").write_text((Path(__file__).parents[2] / "prefect.yaml").read_text())
    for name, value in (
        prefect_environment | {"PHENOMILL_PROJECT": str(project_fixture.directory), "PHENOMILL_POOL": "imaging"}
    ).items():
        monkeypatch.setenv(name, value)
    subprocess.run([BIN / "prefect", "--no-prompt", "deploy", "--all"], cwd=project_fixture.directory, check=True)
    deployment_ids = {deployment["name"]: deployment["id"] for deployment in post_json(api_url, "deployments/filter")}
    assert deployment_ids.keys() >= {"nightly", "backfill"}
    post_json(api_url, f"deployments/{deployment_ids['nightly']}/create_flow_run", {"state": {"type": "SCHEDULED"}})
    with start_process(
        [BIN / "prefect", "worker", "start", "--pool", "imaging", "--type", "process"],
        project_fixture.directory / "log",
    ):
        wait_until(lambda: list_flow_runs(api_url, "nightly", "COMPLETED"), description="the work pool's run")
    assert project_fixture.fetch_rows("SELECT status FROM captures") == [("done",)]
