"""Time queries and the explorer on 100 million synthetic trait rows: ten seasons of 1,000 plants, in nightly commits.

Usage: queries.py [DIRECTORY], where DIRECTORY keeps the project for another run.
"""

import subprocess
import sys
import tempfile
import time
import urllib.request
import warnings
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
from standard import get_cpu_model, measure_seconds, print_result_row

from phenomill.engine import Project
from phenomill.engine.ledger.snapshot import Snapshot
from phenomill.engine.pipeline.run import Run
from phenomill.engine.recipes.methods import compute_pixel_methods
from phenomill.engine.storage import tables
from phenomill.schemas.capture import Attributes, Locator
from phenomill.schemas.catalog import CATALOG, ORGANS
from phenomill.schemas.records import Capture, Plant, Result, generate_attempt_id
from phenomill.schemas.tables import SCHEMAS

PLANT_COUNT, TRAITS, BAND_COUNT = 1000, [trait.trait for trait in CATALOG[:120]], 48
EXECUTABLE = Path(sys.executable).with_name("phenomill")


def build_table(table, attempt_ids, capture_ids, **columns):
    row_count = len(next(iter(columns.values())))
    capture_indices = np.tile(np.arange(len(capture_ids)), row_count // len(capture_ids))
    columns |= {
        "attempt": np.array(attempt_ids)[capture_indices],
        "capture_id": pa.array(capture_ids).take(capture_indices),
        "region": np.ones(row_count, int),
    }
    columns["flags"] = pa.repeat("", row_count)
    return pa.table(
        [columns.get(field.name, pa.nulls(row_count, field.type)) for field in SCHEMAS[table]], schema=SCHEMAS[table]
    )


def write_nightly_results(run, season, night_index, rng):
    methods, records, attempt_ids = compute_pixel_methods(run.context.config.settings, "hyperspectral"), [], {}
    capture_ids = [f"{generate_attempt_id():016x}" for _ in range(PLANT_COUNT)]
    for plant_index, capture_id in enumerate(capture_ids):
        clock = f"{date(season, 5, 1) + timedelta(night_index)}T21:{plant_index // 20:02}:00"
        attributes = Attributes(f"P{plant_index}", "vnir", f"trial-{season}", clock=clock)
        source = f"/camera/{season}/{night_index}/P{plant_index}.hdr"
        records.append(
            Capture(
                capture_id,
                source,
                "hyperspectral",
                attributes,
                attributes,
                generate_attempt_id(),
                Locator(""),
                [1] * 3,
                capture_id,
                capture_id,
            )
        )
        for stage, method in methods.items():
            attempt_ids.setdefault(stage, []).append(attempt_id := generate_attempt_id())
            records.append(
                Result(
                    capture_id,
                    stage,
                    f"{capture_id}.{capture_id}....{method}",
                    attempt_id,
                    sizes=[9],
                    region_flags=[""],
                )
            )
    trait_indices, organ_indices = np.divmod(np.arange(3 * len(TRAITS)).repeat(PLANT_COUNT), 3)
    labels = {"trait": pa.array(sorted(TRAITS)).take(trait_indices), "organ": pa.array(ORGANS).take(organ_indices)}
    traits = build_table("traits", attempt_ids["traits"], capture_ids, value=rng.random(len(trait_indices)), **labels)
    axis, values = (
        np.tile(np.linspace(400, 1000, BAND_COUNT, dtype="f4"), 3 * PLANT_COUNT),
        rng.random(3 * PLANT_COUNT * BAND_COUNT, "f4"),
    )
    list_columns = {
        name: pa.ListArray.from_arrays(np.arange(3 * PLANT_COUNT + 1) * BAND_COUNT, array)
        for name, array in (("axis", axis), ("values", values))
    }
    curve_labels = {"organ": labels["organ"][: 3 * PLANT_COUNT], "protocol": pa.repeat("reflectance", 3 * PLANT_COUNT)}
    for table, rows in (
        ("traits", traits),
        ("curves", build_table("curves", attempt_ids["features"], capture_ids, **list_columns, **curve_labels)),
    ):
        tables.append_rows(run.context.config.store, table, rows, run.run_id)
    run.context.ledger.commit(records)


def build_project(directory, seasons=range(2017, 2027), night_count=28):
    rng = np.random.default_rng(0)
    with Run.create(Project.create(directory), "nightly") as run:
        for season in seasons:
            season_fields = {
                "experiment": f"trial-{season}",
                "season": str(season),
                "treatment_start": date(season, 5, 8),
            }
            design = (
                {"genotype": f"G{plant_index % 100}", "treatment": ("control", "drought")[plant_index // 500]}
                for plant_index in range(PLANT_COUNT)
            )
            run.context.ledger.commit(
                [
                    Plant(f"P{plant_index}", "sheet", **season_fields, **plant_fields)
                    for plant_index, plant_fields in enumerate(design)
                ]
            )
            for night_index in range(night_count):
                write_nightly_results(run, season, night_index, rng)
                for table in SCHEMAS:
                    tables.compact_table(run.context.config.store, table)


def measure_min_seconds(function, *arguments):
    return min(measure_seconds(function, *arguments) for _ in range(3))


def run_command(*arguments):
    subprocess.run([EXECUTABLE, *arguments], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def print_duration(label, seconds, target=None):
    print_result_row(label, f"{seconds:.2f} s", f"{target} s" if target else "", target and seconds <= target)


def measure_explorer(directory):
    server = subprocess.Popen(
        [EXECUTABLE, "serve", "--port", "0", "--project", directory], stderr=subprocess.PIPE, text=True
    )
    try:
        start_time, address = time.perf_counter(), server.stderr.readline().split()[-1]
        print_duration("The explorer's start", time.perf_counter() - start_time)
        pages = ["", "traits?experiment=trial-2026", "traits?genotype=G7", "traits?genotype=G8&against=1", "traits"]
        for page in (*pages, "plant?experiment=trial-2020&plant=P7", "models"):
            print_duration(
                f"Its page /{page}, first asked",
                measure_seconds(lambda url: urllib.request.urlopen(url).read(), address + page),
                1,
            )
    finally:
        server.terminate()


def measure_queries(directory):
    project = Project.open(directory)
    print(f"{project.snapshot().fetch_column('SELECT count(*) FROM _traits')[0]:,} rows")
    filters = {"trait": "ndvi_mean", "organ": "plant", "genotype": "G7"}
    options = [argument for name, value in filters.items() for argument in (f"--{name}", value)]
    query = "SELECT season, treatment, days_after_treatment, avg(value) FROM traits WHERE "
    query += " AND ".join(f"{name} = '{value}'" for name, value in filters.items()) + " GROUP BY ALL"
    print_duration("A filtered aggregate: Project.sql", measure_min_seconds(project.sql, query), 0.3)
    print_duration("  Project.summary", measure_min_seconds(lambda: project.summary(**filters)), 0.3)
    print_duration("  phenomill sql", measure_min_seconds(run_command, "sql", query, "--project", directory), 1.2)
    print_duration(
        "  phenomill traits --summary",
        measure_min_seconds(run_command, "traits", *options, "--summary", "--project", directory),
        1.2,
    )
    print_duration(
        "  the same of all genotypes",
        measure_min_seconds(
            run_command, "traits", *options[:4], "--summary", "--format", "csv", "--project", directory
        ),
    )
    print_duration("phenomill --help", measure_min_seconds(run_command, "--help"), 0.3)
    season_options = "--season", "2020", "--format", "parquet", "--project", directory
    print_duration("One season's 10 million rows as Parquet", measure_seconds(run_command, "traits", *season_options))
    print_duration("phenomill status", measure_seconds(run_command, "status", "--project", directory))
    measure_explorer(directory)
    measure_during_run(project, query)


def measure_during_run(project, query):
    """Time `query` after an open run has committed a night of 1,000 captures to the last season."""
    season, night_index = project.snapshot().fetch_rows("SELECT max(season)::INT, max(day) + 8 FROM _current")[0]
    with Run.create(project, "nightly") as run:
        run.context.ledger.get_snapshot()
        write_nightly_results(run, season, night_index, np.random.default_rng(1))
        start_time = time.perf_counter()
        while not list(project.store.root.glob("prepared/*-patch/index.json")):
            assert time.perf_counter() - start_time < 120, "the view cache was not updated"
            time.sleep(0.05)
        print_duration("From a run's commit until its views are cached", time.perf_counter() - start_time)
        print_duration("The aggregate while a run is writing", measure_min_seconds(project.sql, query), 0.3)
        seconds = measure_min_seconds(run_command, "sql", query, "--project", project.directory)
        print_duration("  phenomill sql", seconds, 1.2)
        seconds = measure_seconds(Snapshot(project, use_view_cache=False).fetch_rows, query)
        print_duration("  the aggregate before they are cached", seconds)


if __name__ == "__main__":
    print(get_cpu_model())
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(sys.argv[1] if sys.argv[1:] else temporary_directory) / "project"
        if not directory.exists():
            build_project(directory)
        measure_queries(directory)
