"""The command line, end to end."""

import json
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest
from conftest import ProjectFixture
from PIL import Image
from support.scans import compute_dice, write_scan

from phenomill.engine import Project
from phenomill.engine.storage import tables
from phenomill.schemas import records
from phenomill.schemas.errors import SettingsError
from phenomill.schemas.tables import SCHEMAS

EXECUTABLE_PATH = Path(sys.executable).with_name("phenomill")
INJECTION_TEXT = "<script>alert(1)</script> $x_{$ [red]"


@pytest.fixture(scope="module")
def measured_project(tmp_path_factory, scheduler):
    fixture = ProjectFixture(tmp_path_factory.mktemp("measured"), scheduler)
    fixture.scenes = [write_scan(fixture.camera, f"P{i}_2026-05-0{i + 4}_09-30-00", seed=i)[0] for i in range(2)]
    sheet = f'plant_id,genotype,treatment,"it\'s ""odd"""\nP0,=1+1,{INJECTION_TEXT},a\nP1,{INJECTION_TEXT},_control,b\n'
    (fixture.directory / "plants.csv").write_text(sheet)
    fixture.write_settings("plants = 'plants.csv'")
    fixture.report = fixture.run_nightly().report
    return fixture


def test_project_create_rejects_invalid_settings(tmp_path):
    with pytest.raises(SettingsError, match="unknown setting"):
        Project.create(tmp_path, "colour = 1")
    assert Project.create(tmp_path).settings.timezone == "UTC"


def test_init_writes_valid_settings_and_never_overwrites(tmp_path, phenomill, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "phenomill init" in phenomill("status").err
    assert phenomill("init").status == 0
    assert phenomill("init").status == 2
    assert phenomill("status").out.startswith("0 captures")
    assert phenomill("traits", "--format", "json").out == "[]\n"
    assert phenomill("traits", "--format", "csv").out.startswith('"capture_id"')
    assert "Nothing to do" in phenomill("run").err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("[segmentation]\nsmothness = 1", "segmentation.smothness: unknown setting"),
        ("timezone = 'Berlin'", "not a time zone"),
        ("[traits]\nindices = ['ndiv']", "unknown index 'ndiv'"),
        ("[superpixels]\nsize = 0", "superpixels.size"),
        ("plants = ", "line 1"),
        ("[sources]\npath = 'camera'", "write [[sources]]"),
        ("storage = 'a[1]'", "'['"),
        ("[[sources]]\npath = 'nowhere'", "nowhere does not exist"),
    ],
)
def test_run_reports_invalid_settings(tmp_path, phenomill, settings, message):
    (tmp_path / "phenomill.toml").write_text(settings + "\n")
    result = phenomill("--project", tmp_path, "run")
    assert result.status == 2
    assert message in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["traits", "--trait", "ndvi_men"], "try ndvi_mean"),
        (["traits", "--plant", "x' OR '1'='1"], "there is no plant"),
        (["traits", "--since", "May"], "2026-05-04"),
        (["sql", "SELECT nothing FROM traits"], "nothing"),
        (["sql", "SELECT plant_id::INT FROM traits"], "Conversion"),
        (["ingest"], "specify camera files"),
        (["ingest", Path(__file__)], "found no"),
        (["run", "--workers", "0"], "workers"),
        (["models", "show", "drought"], "no model 'drought'"),
        (["train", "drought", "--name", "../up"], "cannot name a model"),
        (["train", "fusion", "--label", "colour", "--dry-run"], "no column of the sheet 'colour'"),
        (["train", "fusion", "--label", "treatment", "--group", "pot", "--dry-run"], "but not by 'pot'"),
        (["train", "fusion", "--label", "treatment", "--source", "root", "--dry-run"], "'root' is not a valid source"),
        (["train", "drought", "--control", "wet", "--dry-run"], "no plant has the control treatment"),
        (["train", "drought", "--table", "absent.csv", "--dry-run"], "absent.csv"),
        (["schedule", "--port", "99999"], "port 99999 cannot be used"),
        (["train", "fusion", "--label", "colour"], "no column of the sheet 'colour'"),
    ],
)
def test_run_cli_exits_with_status_2_and_cause_on_invalid_usage(measured_project, phenomill, arguments, message):
    result = phenomill(*arguments, "--project", measured_project.directory)
    assert result.status == 2
    assert message in result.err


def test_traits_matches_python_api_in_every_format(measured_project, phenomill, tmp_path):
    expected = measured_project.project.traits(trait=["ndvi_mean", "area_px"], since="2026-05-05")["value"].tolist()
    assert len(expected) == 6
    arguments = [
        "traits",
        "--trait",
        "ndvi_mean",
        "--trait",
        "area_px",
        "--since",
        "2026-05-05",
        "--project",
        measured_project.directory,
    ]
    assert [float(row["value"]) for row in phenomill(*arguments, "--format", "csv").csv] == expected
    assert [row["value"] for row in json.loads(phenomill(*arguments, "--format", "json").out)] == expected
    assert len(phenomill(*arguments).out.splitlines()) == 7
    with (tmp_path / "out.parquet").open("wb") as file:
        subprocess.run([EXECUTABLE_PATH, *arguments, "--format", "parquet"], stdout=file, check=True)
    assert pd.read_parquet(tmp_path / "out.parquet")["value"].tolist() == expected


@pytest.mark.parametrize(
    "view", ["traits", "captures", "spectra", "kinetics", "plants", "trait_catalog", "trait_history", "runs", "models"]
)
@pytest.mark.parametrize("output_format", ["table", "csv", "json"])
def test_sql_prints_every_view(measured_project, phenomill, view, output_format):
    result = phenomill(
        "sql", f"FROM {view} LIMIT 3", "--format", output_format, "--project", measured_project.directory
    )
    assert (result.status, result.err) == (0, "")
    assert result.out


def test_trait_catalog_contains_every_trait(measured_project):
    assert not measured_project.fetch_rows("FROM traits WHERE unit IS NULL")


def test_sql_and_report_escape_user_text(measured_project, phenomill):
    rows = phenomill(
        "sql", "FROM plants ORDER BY plant_id", "--format", "csv", "--project", measured_project.directory
    ).csv
    assert [(row["genotype"], row['it\'s_"odd"']) for row in rows] == [("'=1+1", "a"), (INJECTION_TEXT, "b")]
    assert set(measured_project.project.traits(genotype=INJECTION_TEXT)["plant_id"]) == {"P1"}
    report = measured_project.report.read_text()
    assert "<script" not in report
    assert "&lt;script&gt;" in report


def test_write_report_lists_every_capture_and_embeds_all_images(measured_project):
    report = measured_project.report.read_text()
    assert all(capture_id in report for (capture_id,) in measured_project.fetch_rows("SELECT capture_id FROM captures"))
    assert report.count("data:image/jpeg") == 2
    assert report.count("src=") == report.count('src="data:') > 2


def test_sql_rejects_writes_and_external_reads(measured_project, phenomill, tmp_path):
    modification_times = {path: path.stat().st_mtime_ns for path in measured_project.directory.rglob("*")}
    for query in (
        f"COPY traits TO '{tmp_path}/out.csv'",
        f"WITH a AS (COPY (SELECT 1) TO '{tmp_path}/out.csv') SELECT 1",
        "WITH a AS (COPY (SELECT 1) TO 'snapshot://traits/0.parquet') SELECT 1",
        f"FROM read_csv('{measured_project.directory}/plants.csv')",
        "FROM read_blob('snapshot://../../plants.csv') WHERE size > 0 UNION ALL FROM read_parquet('snapshot://../x')",
        "SELECT 1; DROP VIEW traits",
        "SET enable_external_access = true",
    ):
        assert phenomill("sql", query, "--project", measured_project.directory).status == 2, query
    assert not list(tmp_path.iterdir())
    assert modification_times == {path: path.stat().st_mtime_ns for path in measured_project.directory.rglob("*")}


def test_export_masks_matches_ground_truth(measured_project, phenomill, tmp_path):
    assert phenomill("export", "masks", tmp_path, "--project", measured_project.directory).status == 0
    for (capture_id,), scene in zip(
        measured_project.fetch_rows("SELECT capture_id FROM captures ORDER BY plant_id"),
        measured_project.scenes,
        strict=True,
    ):
        assert compute_dice(np.asarray(Image.open(tmp_path / f"{capture_id}.png")) > 0, scene.organs > 0) >= 0.95


@pytest.mark.parametrize("component", ["store", "ledger", "group"])
def test_run_rejects_newer_format_version(project_fixture, phenomill, monkeypatch, component):
    write_scan(project_fixture.camera, "P1")
    phenomill("ingest", project_fixture.camera, "--project", project_fixture.directory)
    store = project_fixture.project.store
    if component == "ledger":
        monkeypatch.setattr(tables, "FORMAT_VERSION", 99)
        tables.commit_ledger_rows(store, tables.build_ledger_rows([records.Promotion("x", 1)], "later", 0), "later")
    else:
        (path,) = store.root.glob("*.json" if component == "store" else "archive/*/*/zarr.json")
        path.write_text(path.read_text().replace(f'format": {records.FORMAT_VERSION}', 'format": 99'))
    result = phenomill("run", "--project", project_fixture.directory)
    assert result.status
    assert "is in format 99" in result.err


def test_run_cli_imports_no_heavy_modules_for_queries(measured_project):
    script = (
        "import sys; from phenomill.app.main import run_cli\n"
        "for command in (['status'], ['traits'], ['sql', 'FROM captures']): assert run_cli(command) == 0\n"
        "assert not {'prefect', 'torch', 'distributed', 'numba', 'blosc2'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", script], cwd=measured_project.directory, check=True, stdout=subprocess.DEVNULL
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ["status"],
        ["traits", "--wide"],
        ["traits", "--trait", "ndvi_mean", "--summary", "--format", "json"],
        ["sql", "FROM captures", "--format", "csv"],
    ],
)
def test_main_prints_same_output_without_pandas(measured_project, phenomill, arguments):
    arguments = [*arguments, "--project", measured_project.directory]
    result = subprocess.run([EXECUTABLE_PATH, *arguments], capture_output=True, check=True)
    assert result.stdout.decode().split() == phenomill(*arguments).out.split() != []


def test_project_sql_leaves_no_non_daemon_thread(measured_project):
    for _ in range(10):
        initial_threads = set(threading.enumerate())
        measured_project.project.sql("SELECT 1 FROM runs")
        assert not [thread for thread in set(threading.enumerate()) - initial_threads if not thread.daemon]


@pytest.mark.faults
def test_nightly_binds_servers_to_loopback_and_leaves_no_process(tmp_path):
    write_scan(tmp_path / "camera", "P1")
    (tmp_path / "phenomill.toml").write_text("[[sources]]\npath = 'camera'")
    (tmp_path / "run_nightly.py").write_text("from phenomill.flows import nightly\nprint(nightly().counts['traits'])")
    script = psutil.Popen([sys.executable, "run_nightly.py"], cwd=tmp_path, stdout=subprocess.PIPE, text=True)
    processes, addresses = {script}, set()
    while script.poll() is None:
        with suppress(psutil.Error):
            processes |= set(script.children(recursive=True))
        for process in processes:
            with suppress(psutil.Error):
                for connection in process.net_connections("tcp"):
                    addresses |= {address for address in (connection.laddr, connection.raddr) if address}
        time.sleep(0.2)
    assert (script.returncode, script.communicate()[0]) == (0, "1\n")
    assert len(processes) >= 3
    assert {address.ip for address in addresses} == {"127.0.0.1"}
    assert all(process.status() == "zombie" for process in psutil.wait_procs(processes, timeout=10)[1])


def test_run_cli_computes_drought_scores_from_real_cubes(
    samples_directory, tmp_path, phenomill, scheduler, monkeypatch
):
    sample_directory = samples_directory / "hyperspectral/unl-lemnatec"
    monkeypatch.chdir(tmp_path)
    assert phenomill("init").status == 0
    for command in (
        ["ingest", sample_directory, "--wavelengths", sample_directory / "wavelength_foldid.txt"],
        ["run"],
        ["train", "drought"],
        ["run"],
    ):
        assert phenomill(*command, "--scheduler", scheduler).status == 0
    rows = phenomill("traits", "--trait", "drought_score", "--format", "csv").csv
    assert [(row["plant_id"], row["captured_at"]) for row in rows] == [
        ("49-281-JS39-65", "2018-04-11T00:09:35+00:00"),
        ("49-635-js87-124", "2018-05-13T13:15:35+00:00"),
    ]
    assert all("uncalibrated" in row["flags"] and 0 <= float(row["value"]) <= 1 for row in rows)
    card = json.loads(phenomill("models", "show", "drought", "--json").out)
    assert card["held_out_error"] < 0.03
    assert "unvalidated" in card["finding"]


def test_fetch_rows_reads_large_file_consistently_across_threads(project_fixture):
    values = np.random.default_rng(0).integers(0, 2**40, 1_000_000)
    rows = SCHEMAS["traits"].empty_table().take(pa.nulls(len(values), pa.int64()))
    tables.commit_ledger_rows(
        project_fixture.project.store, tables.build_ledger_rows([records.Plant("P1", "sheet")], "test", 0), "test"
    )
    tables.append_rows(project_fixture.project.store, "traits", rows.set_column(0, "attempt", pa.array(values)), "test")
    for _ in range(40):
        assert project_fixture.fetch_rows("SELECT sum(attempt)::BIGINT FROM _traits") == [(values.sum(),)]
