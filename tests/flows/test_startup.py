"""The processes that a command starts and stops."""

import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support.processes import BIN, start_process, wait_until
from support.scans import write_scan

from phenomill.engine import Project

pytestmark = pytest.mark.faults


def test_run_records_every_stage_in_prefect_and_leaves_no_process(tmp_path):
    write_scan(tmp_path / "camera", "P1", shape=(96, 72))
    Project.create(tmp_path, "[[sources]]\npath = 'camera'\n")
    command = [BIN / "phenomill", "run", "--project", tmp_path]
    with start_process(command, tmp_path / "log") as driver:
        assert driver.wait(300) == 0
        wait_until(lambda: not driver.list_processes(), 30, "all workers and servers to exit")
    (database_path,) = Path(os.environ["PREFECT_HOME"]).glob("phenomill/*.db")
    with closing(sqlite3.connect(database_path)) as connection:
        query = "SELECT id, state_name FROM flow_run WHERE instr(parameters, ?)"
        ((flow_run_id, flow_state),) = connection.execute(query, [tmp_path.name])
        query = "SELECT name, state_name FROM task_run WHERE flow_run_id = ? ORDER BY start_time"
        task_runs = connection.execute(query, [flow_run_id]).fetchall()
    assert flow_state == "Completed"
    assert [(name.rpartition("-")[0], state) for name, state in task_runs] == [
        (name, "Completed") for name in ("ingest", "measure", "score", "report", "upkeep")
    ]
    assert "Traceback" not in (log := (tmp_path / "log").read_text()) and "Warning" not in log


def test_connect_client_does_not_run_user_script_again_in_workers(tmp_path):
    (script_path := tmp_path / "script.py").write_text(
        "from phenomill.engine.execution.connection import connect_client\n"
        "print('started', flush=True)\n"
        "with connect_client(1) as client:\n"
        "    print(client.submit(lambda: 6 * 7).result())\n"
    )
    with start_process([sys.executable, script_path], tmp_path / "log") as process:
        assert process.wait(120) == 0
    assert (tmp_path / "log").read_text() == "started\n42\n"
