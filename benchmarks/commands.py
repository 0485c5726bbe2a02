"""Time every command and public Python call on 10 and 1,000 small simulated captures and on a ledger of 100,000.

The largest project has results but no pixels and no models, so calls that need those are skipped there.
Usage: commands.py [DIRECTORY], where DIRECTORY keeps the largest project for another run.
"""

import shlex
import subprocess
import sys
import tempfile
import warnings
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import queries
from standard import SOURCE_SETTINGS, get_cpu_model, measure_seconds

from phenomill.engine import Project
from phenomill.engine.models.estimators import DroughtScorer
from phenomill.engine.simulate import trials

# Executed in this order; * marks the commands that need pixels.
COMMANDS = """
* ingest camera --plants plants.csv --dry-run
* ingest camera --plants plants.csv
run --dry-run
* run
run
* train drought
* train drought --seed 1
* models compare drought
* models promote drought
* models rollback drought
* models extend drought --experiment {experiment}
* train fusion --label treatment
* train fusion --label treatment --name table --table spectrum=table.csv
* train compare --label treatment --table spectrum=table.csv
* predict --name table --table spectrum=table.csv
models list
* models show drought
status
traits --trait ndvi_mean --format csv
traits --trait ndvi_mean --wide --format csv
traits --trait ndvi_mean --summary
traits --trait ndvi_mean --against-control
sql "SELECT count(*) FROM captures"
export traits out.parquet --trait ndvi_mean --provenance
export traits out.xlsx --trait ndvi_mean --organ plant
export statgen out.csv --trait ndvi_mean
export spectra out.parquet --organ plant
* export kinetics out.parquet --organ plant
* export masks masks
* export maps maps --trait ndvi
trace {capture}
exclude {capture} --reason test
include {capture}
references list
* references retire {white} --reason test
* references restore {white}
backfill
* verify
upkeep
"""
CALLS = """
Project.open()
project.traits(trait="ndvi_mean")
project.traits(trait="ndvi_mean", wide=True)
project.summary(trait="ndvi_mean")
project.against_control(trait="ndvi_mean")
project.arrow(trait="ndvi_mean").read_all()
project.spectra(organ="plant")
* project.kinetics(organ="plant")
project.sql("SELECT count(*) FROM captures")
project.export("out.csv", trait="ndvi_mean")
* project.capture(capture).load()
* project.maps(capture)
* DroughtScorer(wavelengths).fit(spectra).predict(spectra)
"""


def simulate_project(directory, capture_count):
    """Create a project with plants of two treatments, each with a cube and a fluorescence stack.

    Returns:
        The `wavelengths` (band,) in nm and `spectra` (row, band) that are also written to table.csv.
    """
    Project.create(directory, SOURCE_SETTINGS)
    capture_specs = trials.plan_stress_type_trial(2026, 0, replicate_count=capture_count)
    control_specs, copper_specs = (
        [capture_spec for capture_spec in capture_specs if capture_spec.row.treatment == name]
        for name in ("control", "copper")
    )
    capture_specs = [capture_spec for pair in zip(control_specs, copper_specs, strict=True) for capture_spec in pair][
        : capture_count // 2
    ]
    for capture_spec in capture_specs:
        trials.write_capture_files(capture_spec, directory, (128, 96), 48)
    trials.write_sheets(capture_specs, directory)
    rng, wavelengths = np.random.default_rng(0), np.linspace(400, 1000, 48)
    red_edges = rng.normal(710 + 10 * (np.arange(10 * capture_count) % 2), 8)[:, None]
    spectra = 0.05 + 0.45 / (1 + np.exp((red_edges - wavelengths) / 12)) + rng.normal(0, 0.005, (len(red_edges), 48))
    table = pd.DataFrame(spectra, columns=wavelengths).assign(treatment=["control", "copper"] * 5 * capture_count)
    table.to_csv(directory / "table.csv", index=False)
    return {"wavelengths": wavelengths, "spectra": spectra}


def fetch_placeholders(project):
    """Return the values of the commands' placeholders: the first capture, its experiment, and a white reference."""
    snapshot = project.snapshot()
    first_capture_query = (
        "SELECT capture_id, experiment FROM captures WHERE modality = 'hyperspectral' ORDER BY source LIMIT 1"
    )
    white_ids = snapshot.fetch_column("SELECT min(reference_id) FROM calibrations WHERE role = 'white'")
    return dict(
        zip(("capture", "experiment", "white"), (*snapshot.fetch_rows(first_capture_query)[0], *white_ids), strict=True)
    )


def time_command(line):
    arguments = shlex.split(line.format(**fetch_placeholders(Project.open())) if "{" in line else line)
    processes = []
    seconds = measure_seconds(
        lambda: processes.append(subprocess.run([queries.EXECUTABLE, *arguments], capture_output=True, text=True))
    )
    if processes[0].returncode == 2 and "train" in line:  # Five plants are too few for a classifier.
        return "refused"
    assert processes[0].returncode < 2, processes[0].stderr
    return f"{seconds:.1f}"


def time_python_call(line, arrays):
    namespace = {"Project": Project, "DroughtScorer": DroughtScorer, "project": (project := Project.open())}
    namespace |= arrays | fetch_placeholders(project)
    return f"{min(measure_seconds(eval, line, namespace) for _ in range(2)):.2f}"


def main(temporary_directory, large_project_directory):
    if not large_project_directory.exists():
        queries.build_project(large_project_directory, range(2023, 2027), 25)
    projects = {
        temporary_directory / str(capture_count): simulate_project(
            temporary_directory / str(capture_count), capture_count
        )
        for capture_count in (10, 1000)
    }
    print(f"{get_cpu_model()}\n| Seconds | 10 captures | 1,000 | 100,000 |")
    for lines in (COMMANDS, CALLS):
        for marked_line in lines.strip().splitlines():
            line, cells = marked_line.removeprefix("* "), []
            for directory, arrays in (
                projects | ({large_project_directory: {}} if line == marked_line else {})
            ).items():
                with chdir(directory):
                    cells.append(time_command(line) if lines is COMMANDS else time_python_call(line, arrays))
            print(f"| `{line}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory), Path(sys.argv[1] if sys.argv[1:] else directory, "large"))
