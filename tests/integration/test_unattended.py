"""Unattended nightly runs: priorities, retries, locking, status, webhooks and maintenance."""

import errno
import json
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from conftest import ALL_TRAITS_QUERY, get_computed_counts
from support.processes import wait_until
from support.scans import simulate_scan, write_scan

from phenomill import flows
from phenomill.engine.execution.dask_executor import DaskExecutor
from phenomill.engine.ingest.stage import ingest_configured_sources
from phenomill.engine.nightly import process_sources
from phenomill.engine.pipeline import stages
from phenomill.engine.pipeline.run import Run
from phenomill.engine.query.status import get_status
from phenomill.engine.storage import tables
from phenomill.schemas.errors import InputError, SettingsError, StorageError
from phenomill.schemas.settings import ClusterSettings


def test_nightly_prioritizes_new_captures_and_backfill_computes_deferred_ones(project_fixture, phenomill):
    for seed in range(3):
        write_scan(project_fixture.camera, f"P{seed}_2026-05-0{seed + 1}_22-00-00", seed=seed)
    project_fixture.process_sources()
    write_scan(project_fixture.camera, "P9_2026-05-09_22-00-00", seed=9)
    project_fixture.write_settings("traits.pixel_size_mm = 2\nnight.stale_minutes = 0")
    assert get_computed_counts(project_fixture.run_nightly()) == {
        "new": 1,
        "mask": 1,
        "features": 1,
        "traits": 1,
        "left": 3,
    }
    stale_query = "SELECT plant_id FROM captures WHERE flags = 'stale' ORDER BY 1"
    arguments = "backfill", "--since", "2026-05-02", "--project", project_fixture.directory
    assert "traits: 2 captures, because a setting changed" in phenomill(*arguments, "--dry-run").out
    assert phenomill(*arguments).status == 0
    assert project_fixture.fetch_rows(stale_query) == [("P0",)]

    write_scan(project_fixture.camera, "P8_2026-05-09_22-00-00", seed=8)
    project_fixture.write_settings("traits.pixel_size_mm = 2")
    report = project_fixture.run_nightly().report
    entries_query = (
        f"SELECT kind FROM _ledger WHERE run_id = '{report.stem}' AND (kind = 'run' OR result.stage = 'traits')"
    )
    assert [kind for (kind,) in project_fixture.fetch_rows(f"{entries_query} ORDER BY seq")][:4] == [
        "result",
        "run",
        "result",
        "run",
    ]
    assert project_fixture.fetch_rows(stale_query) == []


def test_process_sources_quarantines_repeated_failures_until_change_or_retry(project_fixture, phenomill):
    write_scan(project_fixture.camera, "P1")
    (project_fixture.camera / "P2.hdr").write_text("nonsense")
    project_fixture.write_settings("segmentation.roi = [500, 500, 600, 600]")
    assert [len(project_fixture.process_sources().failures) for _ in range(4)] == [2, 2, 2, 0]
    assert [row["set_aside"] for row in get_status(project_fixture.project.snapshot()).failed_captures] == [True, True]
    assert phenomill("run", "--retry", "--project", project_fixture.directory).err.count("failed:") == 2
    project_fixture.write_settings()
    assert get_computed_counts(project_fixture.process_sources()) == {
        "mask": 1,
        "features": 1,
        "traits": 1,
        "set_aside": 1,
    }
    write_scan(project_fixture.camera, "P2", seed=2)
    assert project_fixture.process_sources().counts["new"] == 1


def test_executor_map_retries_only_transient_errors_and_aborts_on_full_disk(scheduler, tmp_path):
    @dataclass
    class Job:
        error: Exception
        size: int = 0

    def fail_twice(job):
        with (tmp_path / type(job.error).__name__).open("a+") as call_log:
            print(time.monotonic(), file=call_log)
            call_log.seek(0)
            if len(call_log.readlines()) < 3:
                raise job.error
        return "done"

    executor = DaskExecutor(ClusterSettings(scheduler=scheduler))
    jobs = [Job(OSError(errno.ESTALE, "Stale file handle")), Job(InputError("wrong"))]
    assert [str(result) for _, result in executor.map(fail_twice, jobs, "Testing")] == ["done", "wrong"]
    first_time, second_time, third_time = map(float, (tmp_path / "OSError").read_text().split())
    assert (second_time - first_time >= 1, third_time - second_time >= 2) == (True, True)
    assert len((tmp_path / "InputError").read_text().split()) == 1
    with pytest.raises(StorageError, match="No space left"):
        executor.map(fail_twice, [Job(ValueError("RESOURCE_EXHAUSTED: No space left on device"))], "Testing")
    executor.close()


def test_run_waits_for_lock_of_concurrent_run(project_fixture, capsys):
    write_scan(project_fixture.camera, "P1")
    with ThreadPoolExecutor(1) as pool:
        with Run.create(project_fixture.project, "nightly") as first_run:
            second_run = pool.submit(project_fixture.process_sources)
            wait_until(lambda: "waiting for it to end" in capsys.readouterr().err, description="the lock message")
            assert not second_run.done()
            process_sources(first_run)
        assert get_computed_counts(second_run.result()) == {}


def test_status_and_report_list_failures_missing_plants_and_abrupt_changes(project_fixture, phenomill):
    project_fixture.write_sheet("plant_id,experiment\nsteady,E\nwilted,E\nskipped,E\nnever,E\nold,last year\n")
    project_fixture.write_settings("plants = 'plants.csv'")
    for seed, name in enumerate(["steady", "wilted", "skipped"]):
        write_scan(project_fixture.camera, f"{name}_2026-05-04_22-00-00", seed=seed, stress=0)
    write_scan(project_fixture.camera, "old_2025-05-04_22-00-00", seed=7)
    project_fixture.run_nightly()
    write_scan(project_fixture.camera, "steady_2026-05-05_22-00-00", seed=0, stress=0.05)
    write_scan(project_fixture.camera, "wilted_2026-05-05_22-00-00", seed=1, stress=1)
    write_scan(project_fixture.camera, "copying_2026-05-05_22-00-00", seed=5)
    os.truncate(project_fixture.camera / "copying_2026-05-05_22-00-00.raw", 99)
    (project_fixture.camera / "broken.hdr").write_text("nonsense")
    report = project_fixture.run_nightly().report.read_text()
    status = json.loads(phenomill("status", "--json", "--project", project_fixture.directory).out)
    assert (status["new"], status["captures"]) == (2, {"done": 6, "pending": 1, "failed": 1})
    assert [len(status[name]) for name in ("failed", "waiting")] == [1, 1]
    assert [(row["plant_id"], row["last_imaged"]) for row in status["not_imaged"]] == [
        ("never", None),
        ("skipped", "2026-05-04 22:00"),
    ]
    assert [(row["plant_id"], row["trait"]) for row in status["jumps"]] == [("wilted", "ndvi_mean")]
    for text in ("not imaged since 2026-05-04", "went from 0.", "still being copied", "broken.hdr"):
        assert text in report


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.payloads.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.response_status)
            self.send_header("Location", "/moved")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.payloads, server.response_status = [], 200
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_webhook_is_notified_only_of_partial_and_failed_runs(project_fixture, phenomill, webhook, monkeypatch):
    webhook_setting = f"night.webhook = 'http://127.0.0.1:{webhook.server_port}/s3cret'"
    project_fixture.write_settings(webhook_setting)
    write_scan(project_fixture.camera, "P1")
    project_fixture.run_nightly()
    shutil.rmtree(project_fixture.camera)
    assert "does not exist" in project_fixture.run_nightly().report.read_text()
    project_fixture.write_settings(webhook_setting, "wavelengths = 'absent.csv'")
    webhook.response_status = 301
    result = phenomill("run", "--project", project_fixture.directory)
    assert [message["outcome"] for message in webhook.payloads] == ["partial", "failed"]
    assert "absent.csv" in webhook.payloads[1]["text"]
    assert (result.status, "(301)" in result.err, "s3cret" in result.err) == (2, True, False)
    monkeypatch.setenv("PHENOMILL_WEBHOOK", f"http://127.0.0.1:{webhook.server_port}")
    project_fixture.write_settings("timezoen = 'UTC'")
    webhook.response_status = 500
    result = phenomill("run", "--project", project_fixture.directory)
    assert (result.status, "(500)" in result.err) == (2, True)
    assert (len(webhook.payloads), "timezoen" in webhook.payloads[2]["text"]) == (3, True)


def test_upkeep_removes_only_expired_orphans_and_keeps_open_snapshots_valid(project_fixture, phenomill, monkeypatch):
    project_fixture.write_settings(cluster="commit_every = 1")
    for seed in range(10):
        simulate_scan(seed, shape=(64, 48))[1].write_envi(project_fixture.camera / f"P{seed}.hdr")
    project_fixture.process_sources()
    store, expected_rows, open_snapshot = (
        project_fixture.project.store,
        project_fixture.fetch_rows(ALL_TRAITS_QUERY),
        project_fixture.project.snapshot(),
    )
    open_snapshot.fetch_rows("FROM traits LIMIT 1")
    expected_groups = set(store.root.glob("*/*/*.zarr*"))
    write_scan(project_fixture.camera, "killed")
    with monkeypatch.context() as patch, Run.create(project_fixture.project, "nightly") as run:
        run.execute_stage("ingest", ingest_configured_sources)
        expected_groups |= set(store.root.glob("archive/*/*.zarr"))
        patch.setattr(tables, "commit_ledger_rows", lambda *_: None)
        run.execute_stage("measure", stages.measure_pending_captures)
    (store.root / "masks/notes.txt").write_text("user file")

    assert (
        "4 orphaned objects of unfinished runs are kept"
        in phenomill("upkeep", "--project", project_fixture.directory).err
    )
    assert [len(tables.list_table_files(store, name)) for name in ("ledger", "traits", "curves")] == [1, 1, 1]
    assert len(set(store.root.glob("*/*/*.zarr*")) - expected_groups) == 2
    project_fixture.write_settings("night.keep_hours = 0")
    assert (
        "Due: 4 orphaned objects removed"
        in phenomill("upkeep", "--dry-run", "--project", project_fixture.directory).out
    )
    assert flows.upkeep(project_fixture.directory).counts["removed"] == 4
    assert set(store.root.glob("*/*/*.zarr*")) == expected_groups
    assert project_fixture.fetch_rows("SELECT count(*) FROM _traits") == [(len(expected_rows),)]
    assert project_fixture.fetch_rows(ALL_TRAITS_QUERY) == open_snapshot.fetch_rows(ALL_TRAITS_QUERY) == expected_rows
    assert (store.root / "masks/notes.txt").exists()

    shutil.rmtree(store.root / "tables/ledger/_delta_log")
    assert "verify --repair" in phenomill("upkeep", "--project", project_fixture.directory).err
    assert set(store.root.glob("*/*/*.zarr*")) == expected_groups
    shutil.rmtree(store.root / "tables/ledger")
    assert "verify --repair" in phenomill("run", "--dry-run", "--project", project_fixture.directory).err


def test_upkeep_keeps_captures_missing_from_restored_older_ledger(project_fixture, phenomill, tmp_path):
    project_fixture.write_settings("night.keep_hours = 0")
    write_scan(project_fixture.camera, "old")
    project_fixture.process_sources()
    root = project_fixture.project.store.root
    backup = shutil.copytree(root / "tables", tmp_path / "backup")
    write_scan(project_fixture.camera, "new", seed=1)
    project_fixture.process_sources()
    archived_groups = set(root.glob("archive/*/*"))
    shutil.rmtree(root / "tables")
    shutil.copytree(backup, root / "tables")
    assert "the ledger is missing 1 of the stored" in phenomill("upkeep", "--project", project_fixture.directory).err
    assert set(root.glob("archive/*/*")) == archived_groups

    for metadata_path in (group / "zarr.json" for group in archived_groups):
        content = metadata_path.read_bytes()
        metadata_path.write_bytes(b"unreadable")
        phenomill("upkeep", "--project", project_fixture.directory)
        metadata_path.write_bytes(content)
    assert set(root.glob("archive/*/*")) == archived_groups

    project_fixture.process_sources()  # Archiving the capture again orphans its first copy.
    assert "1 orphaned object removed" in phenomill("upkeep", "--project", project_fixture.directory).err
    assert len(list(root.glob("archive/*/*"))) == 2


def test_process_sources_computes_no_traits_while_mask_is_quarantined(project_fixture):
    write_scan(project_fixture.camera, "P1")
    project_fixture.process_sources()
    project_fixture.write_settings(empty_roi_setting := "segmentation.roi = [500, 500, 600, 600]")
    for _ in range(3):
        project_fixture.process_sources()
    project_fixture.write_settings(f"{empty_roi_setting}\ntraits.pixel_size_mm = 2")
    assert project_fixture.process_sources().failures
    assert project_fixture.fetch_rows("SELECT bool_and(contains(flags, 'stale')) FROM traits") == [(True,)]


def test_backfill_and_train_apply_time_limit_and_filters_to_new_captures(project_fixture, phenomill):
    for seed in range(2):
        write_scan(project_fixture.camera, f"P{seed}", seed=seed)
    phenomill("ingest", project_fixture.camera, "--project", project_fixture.directory)
    assert get_computed_counts(flows.backfill(project_fixture.directory, hours=0)) == {"left": 2}
    dry_run_result = phenomill("train", "drought", "--plant", "P1", "--dry-run", "--project", project_fixture.directory)
    assert "mask: 1 capture" in dry_run_result.out
    with pytest.raises(SettingsError, match="no filter of captures 'organ'"):
        flows.backfill(project_fixture.directory, {"organ": "leaf"})
