"""Simulated trials: the imaging schedule, the plant sheet and the ground truth."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from datetime import date, datetime, timedelta
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from . import cameras
from .physiology import STRESS_RESPONSES, Plant, compute_dose_stress, compute_drought_stress
from .scene import draw_side_view

STRESS_TYPES = tuple(cause for cause in STRESS_RESPONSES if cause != "drought")


@dataclass(frozen=True)
class SheetRow:
    """One row of `plants.csv`."""

    experiment: str
    plant_id: str
    season: str
    genotype: str
    treatment: str
    treatment_start: date
    replicate: int


@dataclass(frozen=True)
class CaptureSpec:
    """The parameters for imaging one plant on one day. `drift` is the lamp's output relative to the white reference."""

    row: SheetRow
    plant: Plant
    day: int
    drift: float
    has_fluorescence: bool = False

    @property
    def name(self) -> str:
        """The file stem: the plant id and the capture time."""
        night_start = datetime.combine(self.row.treatment_start, datetime.min.time()) + timedelta(self.day, hours=21)
        return f"{self.row.plant_id}_{night_start + timedelta(seconds=self.plant.seed % 7200):%Y-%m-%d_%H-%M-%S}"


def plan_drought_trial(
    year: int,
    seed: int,
    *,
    treatments: Sequence[str] = ("control", "reduced", "drought"),
    replicate_count: int = 6,
    days: Sequence[int] = (2, 4, 6, 8, 10),
    drift: float = 0.05,
) -> list[CaptureSpec]:
    """Return the captures of a trial with a tolerant and a sensitive genotype under each treatment.

    Args:
        year: The season.
        seed: The random seed.
        treatments: The watering treatments, keys of `WATER_DEFICIT`.
        replicate_count: The number of plants per genotype and treatment.
        days: The imaging days, counted from the start of the treatment.
        drift: The maximum relative deviation of the lamp's output on a day.
    """
    rng = np.random.default_rng([seed, year])
    drift_by_day = dict(zip(days, 1 + rng.uniform(-drift, drift, len(days)), strict=True))
    capture_specs = []
    design = product(("tolerant", "sensitive"), treatments, range(1, replicate_count + 1))
    for plant_number, (genotype, treatment, replicate) in enumerate(design, 1):
        plant_id, start_date, plant_seed = (
            f"D{year % 100}-{plant_number:03}",
            date(year, 5, 4),
            int(rng.integers(2**31)),
        )
        row = SheetRow(f"drought-{year}", plant_id, str(year), genotype, treatment, start_date, replicate)
        for day in days:
            stress = compute_drought_stress(plant_seed, genotype, treatment, day)
            size = 0.85 + 0.015 * day * (1 - 0.6 * stress)
            capture_specs.append(
                CaptureSpec(row, Plant(plant_seed, stress, "drought", size), day, float(drift_by_day[day]))
            )
    return capture_specs


def plan_stress_type_trial(year: int, seed: int, *, replicate_count: int = 36) -> list[CaptureSpec]:
    """Return the captures of a trial of controls, two metals and two herbicides, of `replicate_count` plants each.

    The treatments have three doses. Each plant is imaged once by both cameras.
    """
    rng = np.random.default_rng([seed, year, 1])
    capture_specs = []
    for plant_number, (replicate, cause) in enumerate(product(range(1, replicate_count + 1), STRESS_TYPES), 1):
        plant_id, start_date, plant_seed = (
            f"S{year % 100}-{plant_number:03}",
            date(year, 7, 6),
            int(rng.integers(2**31)),
        )
        row = SheetRow(f"stress-types-{year}", plant_id, str(year), "reference", cause, start_date, replicate)
        stress = compute_dose_stress(plant_seed, 0 if cause == "control" else 1 + replicate % 3)
        capture_specs.append(
            CaptureSpec(row, Plant(plant_seed, stress, cause), 7, rng.uniform(0.95, 1.05), has_fluorescence=True)
        )
    return capture_specs


def write_capture_files(
    capture_spec: CaptureSpec, output_directory: Path, shape: tuple[int, int] = (128, 96), band_count: int = 48
) -> tuple[np.ndarray, np.ndarray]:
    """Write the camera files to `camera/` and the organ labels (1 leaf, 2 stem) to `truth/`.

    Args:
        capture_spec: The plant and day to simulate.
        output_directory: The parent of both directories.
        shape: The frame's (height, width) in pixels.
        band_count: The number of bands from 400 to 1000 nm.

    Returns:
        The organ labels (y, x), and the mask (y, x) of dead pixels.
    """
    rng = np.random.default_rng([capture_spec.plant.seed, capture_spec.day, 4])
    scene = draw_side_view(capture_spec.plant, shape, rng)
    day_directory = output_directory / "camera" / capture_spec.row.experiment / f"day-{capture_spec.day:02}"
    wavelengths = np.linspace(400, 1000, band_count)
    cube = cameras.simulate_hyperspectral_scan(scene, rng, wavelengths=wavelengths, drift=capture_spec.drift)
    cube.write_envi(day_directory / f"{capture_spec.name}.hdr")
    if capture_spec.has_fluorescence:
        cameras.write_stack(
            day_directory / f"{capture_spec.name}.tif", cameras.simulate_fluorescence_stack(scene, rng, frame_count=24)
        )
    (output_directory / "truth").mkdir(exist_ok=True)
    Image.fromarray(scene.organs).save(output_directory / "truth" / f"{capture_spec.name}.png")
    return scene.organs, scene.dead_mask


def write_sheets(capture_specs: Sequence[CaptureSpec], output_directory: Path) -> None:
    """Write `plants.csv`, and each capture's ground-truth stress as `truth/stress.csv`, to `output_directory`."""
    _write_csv(
        output_directory / "plants.csv", map(asdict, dict.fromkeys(capture_spec.row for capture_spec in capture_specs))
    )
    stress_rows = (
        {"plant_id": spec.row.plant_id, "day": spec.day, "stress": round(spec.plant.stress, 4)}
        for spec in capture_specs
    )
    _write_csv(output_directory / "truth" / "stress.csv", stress_rows)


def _write_csv(path: Path, rows: Iterable[dict]) -> None:
    rows = list(rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
