"""Helpers that start, monitor and terminate real processes."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_seconds=120, description="the condition"):
    """Poll `condition` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waiting for {description} timed out after {timeout_seconds} s"
        time.sleep(0.02)
    return result


def is_reachable(url):
    """Return whether a GET of `url` succeeds with status 200."""
    with suppress(OSError):
        return urllib.request.urlopen(url, timeout=2).status == 200


def list_test_processes(marker):
    """Return the running processes whose PHENOMILL_TEST_MARK is `marker`, which are those that one test started."""
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("PHENOMILL_TEST_MARK") == marker and process.status() != psutil.STATUS_ZOMBIE:
                processes.append(process)
    return processes


@contextmanager
def start_process(command, log_path, env=None, **options):
    """Start `command` and yield its `Popen`. On exit, kill it and its descendants, which `list_processes()` returns."""
    marker = os.urandom(8).hex()
    with Path(log_path).open("ab") as log_file:
        environment = dict(os.environ) | (env or {}) | {"PHENOMILL_TEST_MARK": marker}
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=log_file,
            stderr=log_file,
            env=environment,
            start_new_session=True,
            **options,
        )
    process.list_processes = lambda: list_test_processes(marker)
    try:
        yield process
    finally:
        for descendant in list_test_processes(marker):
            with suppress(psutil.Error):
                descendant.kill()
        process.wait()


@contextmanager
def run_prefect_server(home_directory):
    """Run `prefect server` on loopback, and yield the environment variables that select it."""
    port = find_free_port()
    env = {"PREFECT_HOME": str(home_directory), "DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
    env |= {"PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false", "PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
    command = [BIN / "prefect", "server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui"]
    with start_process(command, home_directory / "server.log", env):
        wait_until(lambda: is_reachable(f"{env['PREFECT_API_URL']}/health"), description="the Prefect server")
        yield env
