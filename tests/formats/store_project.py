"""Store a small simulated project in the current format, as a test fixture. Run it before raising the format."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

from phenomill import flows
from phenomill.app.main import run_cli
from phenomill.engine import Project
from phenomill.engine.simulate import trials
from phenomill.engine.simulate.cameras import RawCube, simulate_hyperspectral_scan
from phenomill.engine.simulate.physiology import Plant
from phenomill.engine.simulate.scene import draw_side_view
from phenomill.schemas.records import FORMAT_VERSION

SETTINGS = """plants = "plants.csv"
traits.indices = ["ndvi", "pri"]
drought = { steps = 100, fine_tune_steps = 100, layers = [8] }
fusion.method = "linear"
night.keep_hours = 0
[[sources]]
path = "camera"
[[overrides]]
experiment = "trays"
tray.grid = [1, 2]
"""
COLUMNS_BY_VIEW = {
    "traits": "capture_id, region, plant_id, genotype, organ, trait, model, value, label",
    "captures": "capture_id, plant_id, experiment, epoch(captured_at), status",
    "spectra": "capture_id, region, organ, sum(value)",
    "kinetics": "capture_id, organ, sum(value)",
    "models": "name, version, active",
    "calibrations": "reference_id, captures, retired",
}

with tempfile.TemporaryDirectory() as temporary_directory:
    project = Project.create(directory := Path(temporary_directory, "project"), SETTINGS)
    visits = [
        visit
        for visit in trials.plan_stress_type_trial(2026, 0, replicate_count=6)
        if visit.row.treatment in ("control", "copper")
    ]
    for visit in visits:
        trials.write_capture_files(visit, directory, (56, 40), 10)
    trials.write_sheets(visits, directory)
    rng = np.random.default_rng(0)
    pot = simulate_hyperspectral_scan(
        draw_side_view(Plant(1), (56, 40), rng), rng, wavelengths=np.linspace(400, 1000, 10)
    )
    tray = RawCube(*(np.tile(cube, 2) for cube in (pot.counts, pot.white, pot.dark)), pot.wavelengths)
    tray.write_envi(directory / "camera/tray/T1.hdr")
    for path in (directory / "camera/tray").glob("WHITEREF_*"):
        path.rename(path.with_stem("white"))
    (directory / "trays.csv").write_text("plant_id,experiment,tray_id,position\nleft,trays,T1,1\nright,trays,T1,2\n")
    assert not run_cli(["ingest", "--plants", str(directory / "trays.csv"), "--project", str(directory)])
    flows.nightly(directory)
    flows.train_drought(directory)
    flows.train_fusion(directory, data=flows.FusionData(sources=("plant_spectrum", "plant_kinetics")))
    assert not run_cli(["exclude", f"{visits[0].name}.tif", "--reason", "an example", "--project", str(directory)])

    snapshot, queries = (
        project.snapshot(),
        [f"SELECT {columns} FROM {view} GROUP BY ALL ORDER BY ALL" for view, columns in COLUMNS_BY_VIEW.items()],
    )
    (directory / "answers.json").write_text(json.dumps({query: snapshot.fetch_rows(query) for query in queries}))
    for unused_directory in (directory / "camera", directory / "truth", directory / "store/reports"):
        shutil.rmtree(unused_directory)
    for report in directory.glob("store/models/*/report.html"):
        report.unlink()
    shutil.make_archive(
        str(Path(__file__).with_name(f"format-{FORMAT_VERSION}")), "xztar", directory, owner="root", group="root"
    )
