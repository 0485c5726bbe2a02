"""Train segmenters on a few supplied masks with the `phenomill` command, and score them on the other images.

Usage: PHENOMILL_SAMPLES=DIRECTORY python benchmarks/trained_masks.py [SET ...]

The sets are those in `MASK_COUNTS`, and `standard`, which only times the measuring of the standard capture.
"""

import os
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from nights import time_command
from PIL import Image
from standard import draw_standard_scene, simulate_standard_cube

from phenomill.engine import Project
from phenomill.engine.ledger.recipe import Recipe
from phenomill.engine.models.segmentation.evaluation import compute_dice
from phenomill.engine.pipeline.measurement import measure_capture
from phenomill.engine.pipeline.planner import plan_measurement

MASK_COUNTS = {"ews-wheat": 5, "greenotyper-clover": 5, "aberystwyth-trays": 1, "phenoarch-maize": 1}


def create_project(directory):
    for name in ("camera", "masks"):
        (directory / name).mkdir()
    return Project.create(directory, "[[sources]]\npath = 'camera'\nmasks = 'masks'\n")


def train_segmenter(project, *options):
    """Ingest and train. Return the training's seconds, and the jobs that measure one capture by default and trained."""
    time_command(project.directory, "ingest", "camera")
    default_jobs = plan_measurement(project.snapshot()).jobs
    seconds = time_command(project.directory, "train", "segmentation", *options)
    if not project.snapshot().list_active_models():
        print("The model was not activated, and is promoted for this benchmark.", file=sys.stderr)
        time_command(project.directory, "models", "promote", "segmentation")
    recipes = project.sql("SELECT capture_id, recipe FROM provenance WHERE stage = 'mask' AND model NOTNULL")
    capture_id, recipe = recipes.sort_values("capture_id").iloc[0]
    (default_job,) = (job for job in default_jobs if job.capture.capture_id == capture_id)
    segmenter = Recipe.from_text(recipe).segmenter
    tasks = [
        replace(task, recipe=str(Recipe.from_text(task.recipe)._replace(segmenter=segmenter)))
        for task in default_job.tasks
    ]
    return seconds, (default_job, replace(default_job, tasks=tasks))


def time_jobs(project, jobs):
    """Return the lowest CPU seconds of each of `jobs` in this process, over alternating runs."""
    seconds = np.empty((4, len(jobs)))
    for run_index, job_index in np.ndindex(seconds.shape):
        start_time = time.process_time()
        measure_capture(project.store, jobs[job_index])
        seconds[run_index, job_index] = time.process_time() - start_time
    return seconds.min(axis=0)


def score_masks(project, mask_directory):
    """Return the Dice and the confidence of each mask that the model computed."""
    rows = project.sql("""
        SELECT capture_id, source, value FROM provenance JOIN traits USING (capture_id)
        WHERE stage = 'mask' AND provenance.model NOTNULL AND trait = 'mask_confidence'
    """)
    dice = [
        compute_dice(
            project.capture(capture_id)["mask"].values > 0,
            np.asarray(Image.open(mask_directory / f"{Path(source).stem}.png").convert("RGB")).any(axis=2),
        )
        for capture_id, source in zip(rows["capture_id"], rows["source"], strict=True)
    ]
    return np.array(dice), rows["value"].to_numpy()


def benchmark_set(name, project):
    set_directory = Path(os.environ["PHENOMILL_SAMPLES"], "segmentation", name)
    paths, mask_count = sorted((set_directory / "images").iterdir()), MASK_COUNTS[name]
    for path in paths:
        shutil.copy(path, project.directory / "camera")
    for index in range(mask_count):  # Evenly spaced in name order.
        shutil.copy(
            set_directory / "masks" / f"{paths[index * len(paths) // mask_count].stem}.png", project.directory / "masks"
        )
    training_seconds, jobs = train_segmenter(project)
    dice, confidences = score_masks(project, set_directory / "masks")
    quality = f"{mask_count} | {len(dice)} | {dice.mean():.3f} | {dice.min():.3f} | {confidences.mean():.3f}"
    print_row(name, quality, training_seconds, time_jobs(project, jobs))


def benchmark_standard_capture(project):
    cube = simulate_standard_cube()
    cube.write_envi(project.directory / "camera/labeled.hdr")
    Image.fromarray(draw_standard_scene().organs > 0).save(project.directory / "masks/labeled.png")
    replace(cube, counts=cube.counts[:, ::-1]).write_envi(project.directory / "camera/mirrored.hdr")
    training_seconds, jobs = train_segmenter(project)
    print_row("The standard capture (simulated)", "1 | | | |", training_seconds, time_jobs(project, jobs))


def print_row(label, quality, training_seconds, measuring_seconds):
    default_seconds, trained_seconds = measuring_seconds
    measuring = f"{trained_seconds:.2f} s | {trained_seconds / default_seconds:.1f}×"
    print(f"| {label} | {quality} | {training_seconds:.0f} s | {measuring} |", flush=True)


if __name__ == "__main__":
    names = sys.argv[1:] or [*MASK_COUNTS, "standard"]
    if unknown_names := set(names) - {*MASK_COUNTS, "standard"}:
        sys.exit(f"unknown sets {sorted(unknown_names)}; expected standard or one of {list(MASK_COUNTS)}")
    print(
        "| Set | Masks | Test images | Mean Dice | Worst Dice | Mean confidence | `train segmentation` "
        f"| Measuring one capture | Against the default |\n{'|---' * 9}|"
    )
    for set_name in names:
        with tempfile.TemporaryDirectory() as temporary_directory:
            set_project = create_project(Path(temporary_directory))
            if set_name == "standard":
                benchmark_standard_capture(set_project)
            else:
                benchmark_set(set_name, set_project)
