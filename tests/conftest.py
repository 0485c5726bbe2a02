"""Shared fixtures. All tests use one real Dask cluster and one real Prefect server."""

import csv
import gc
import io
import os
import signal
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from support.processes import run_prefect_server
from support.scans import write_envi, write_scan

from phenomill.app import main
from phenomill.engine import Project
from phenomill.engine.execution.connection import connect_client
from phenomill.engine.nightly import process_sources
from phenomill.engine.pipeline.run import Run
from phenomill.engine.simulate import cameras

GENOTYPES = ("<script>document.title='owned'</script>", "=1+1")
ALL_TRAITS_QUERY = "SELECT plant_id, organ, trait, value, flags FROM traits ORDER BY ALL"

gc.set_threshold(100_000)  # The same as in the CLI.
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell ignores it, and children would too.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assign tests that share a slow fixture to one xdist group: one per file, and one for all users of `seasons`.

    Groups that need no cluster come first, so that each kernel is compiled once and not by every worker at once.
    """
    seasons_test_paths, groups = {item.path for item in items if "seasons" in item.fixturenames}, defaultdict(list)
    for item in items:
        item.add_marker(
            pytest.mark.xdist_group(name := "seasons" if item.path in seasons_test_paths else item.path.stem)
        )
        groups[name].append(item)
    ordered_groups = sorted(
        groups.values(), key=lambda group: (any("client" in item.fixturenames for item in group), -len(group))
    )
    items[:] = chain.from_iterable(ordered_groups)


@pytest.fixture(scope="session", autouse=True)
def prefect_home(tmp_path_factory):
    """Isolate the tests from the user's Prefect state, webhook and AWS profile."""
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect"))
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    for name in ("PREFECT_API_URL", "PHENOMILL_WEBHOOK", "AWS_PROFILE"):
        os.environ.pop(name, None)


@pytest.fixture(scope="session")
def prefect_environment(tmp_path_factory):
    """The environment variables that select a running Prefect server."""
    with run_prefect_server(tmp_path_factory.mktemp("named-prefect")) as environment:
        yield environment


@pytest.fixture(scope="session")
def samples_directory():
    if not os.environ.get("PHENOMILL_SAMPLES"):
        pytest.skip("PHENOMILL_SAMPLES is not set to the directory of real sample files")
    return Path(os.environ["PHENOMILL_SAMPLES"]).resolve()


@pytest.fixture(scope="session")
def client():
    with connect_client(2) as client:
        yield client


@pytest.fixture(scope="session")
def scheduler(client):
    return client.scheduler_info()["address"]


@dataclass
class ProjectFixture:
    """A project that ingests its `camera` directory on the shared cluster."""

    directory: Path
    scheduler: str

    def __post_init__(self):
        self.camera = self.directory / "camera"
        self.camera.mkdir(parents=True, exist_ok=True)
        self.write_settings()

    def write_settings(self, settings="", source="", cluster=""):
        """Write phenomill.toml with extra TOML for the top level, the source and the `[cluster]` table."""
        fixture_settings = (
            f'[cluster]\nscheduler = "{self.scheduler}"\n{cluster}\n[[sources]]\npath = "camera"\n{source}\n'
        )
        (self.directory / "phenomill.toml").write_text(f"{settings}\n{fixture_settings}")

    @property
    def project(self):
        return Project.open(self.directory)

    def run_nightly(self):
        from phenomill.flows import nightly

        return nightly(self.directory)

    def process_sources(self):
        """Ingest, measure and score, and return the summary. Faster than `run_nightly`: no flow and no report."""
        with Run.create(self.project, "nightly") as run:
            process_sources(run)
        return run.get_summary()

    def write_sheet(self, text):
        (self.directory / "plants.csv").write_text(text)

    def fetch_rows(self, query):
        return self.project.snapshot().fetch_rows(query)

    def get_value(self, trait, **filters):
        """Return the single value of `trait` that matches `filters`. The organ defaults to the whole plant."""
        (value,) = self.project.traits(trait=trait, **{"organ": "plant"} | filters)["value"]
        return value


@pytest.fixture
def project_fixture(tmp_path, scheduler):
    return ProjectFixture(tmp_path / "it's a projéct #1", scheduler)


@pytest.fixture(scope="session")
def seasons(tmp_path_factory, scheduler):
    """A project with two drought models and three seasons that reuse plant ids. 2026 has a second, raw camera."""
    from phenomill.flows import train_drought

    project_fixture, rows = ProjectFixture(tmp_path_factory.mktemp("seasons"), scheduler), []
    sources = ""
    for year in (2024, 2025, 2026):
        sources += f"[[sources]]\npath = 'camera/{year}'\nexperiment = 'E{year}'\n"
        for plant_index, (genotype, treatment, pot_size) in enumerate(product(GENOTYPES, ("control", "drought"), "ab")):
            treatment_start = f"{year}-05-01" * (treatment == "drought")  # Empty for controls, as in many sheets.
            rows.append(
                f'P{plant_index},E{year},{year},"{genotype}",{treatment},{treatment_start},{pot_size},{plant_index},1\n'
            )
            # One plant is imaged twice a night, and one across midnight.
            for day, time_of_day in ((3, "22-00"), (6, "22-00"), *[(6, "23-00")] * (plant_index == 2)):
                timestamp = f"0{day + 1}_00-30" if plant_index == 7 and year == 2024 else f"0{day}_{time_of_day}"
                options = {
                    "seed": year + 10 * plant_index + day + int(time_of_day[1]),
                    "stress": day / 8 * bool(treatment_start),
                    "shape": (96, 72),
                }
                scene, cube = write_scan(
                    project_fixture.camera / str(year), f"P{plant_index}_{year}-05-{timestamp}-00", **options
                )
    write_envi(project_fixture.camera / "2026/P0_2026-05-03_22-10-00.hdr", cube.counts + 1, cube.wavelengths)
    stack = cameras.simulate_fluorescence_stack(scene, np.random.default_rng(0), 16)
    cameras.write_stack(project_fixture.camera / "2026/P0_2026-05-03_22-20-00.tif", stack)
    (project_fixture.camera / "2026/<b>broken.hdr").write_text("nonsense")
    project_fixture.write_sheet(
        "plant_id,experiment,season,genotype,treatment,treatment_start,Pot size,row,column\n" + "".join(rows)
    )
    project_fixture.write_settings("plants = 'plants.csv'", sources)
    project_fixture.run_nightly()
    for seed, name in enumerate(("drought", "other")):
        train_drought(project_fixture.directory, name, settings={"steps": 100, "fine_tune_steps": 100, "seed": seed})
    return project_fixture


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def csv(self):
        return list(csv.DictReader(io.StringIO(self.out)))


@pytest.fixture
def phenomill(capfd):
    """A function that runs the CLI in this process and returns a `CommandResult`."""

    def run_command(*arguments):
        capfd.readouterr()
        status = main.run_cli([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        assert "Traceback" not in err
        return CommandResult(status, out, err)

    return run_command


def get_computed_counts(summary):
    """Return `summary.counts` without the keys that involve no computation."""
    return {name: count for name, count in summary.counts.items() if name not in ("unchanged", "merged")}
