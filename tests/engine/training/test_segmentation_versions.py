"""A segmentation model in a project: its scope, recipes, versions and provenance."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import ProjectFixture, get_computed_counts
from PIL import Image
from scipy import ndimage
from support.damage import copy_project
from support.discs import draw_discs
from support.scans import write_scan

from phenomill.engine.ledger.repositories.models import ModelRepository
from phenomill.engine.pipeline.run import Run
from phenomill.engine.query.provenance import get_capture_provenance
from phenomill.engine.query.supplied_masks import MaskedCapture
from phenomill.engine.simulate import cameras
from phenomill.engine.training import stage, versions
from phenomill.engine.training.interface import TrainingData
from phenomill.engine.training.segmentation import planning, training
from phenomill.schemas.errors import ModelError, SettingsError

STEP_COUNT = 50
# The images are named for their seed. Only D1 has a mask, and only D2 is in its experiment, instrument and view.
SOURCE_OPTIONS = {
    "D1": "experiment = 'A'\nview = 'top'\nmasks = 'masks'",
    "D2": "experiment = 'A'\nview = 'top'",
    "D3": "experiment = 'A'\nview = 'side'",
    "D4": "experiment = 'B'\nview = 'top'",
    "D5": "experiment = 'A'\nview = 'top'\ninstrument = 'other'",
}


def run_stage(project_fixture, function, *arguments):
    with Run.create(project_fixture.project, "test") as run:
        run.execute_stage("test", function, *arguments)
    return run.get_summary()


def train_segmenter(project_fixture, name="segmentation", **settings):
    settings = {"steps": STEP_COUNT} | settings
    return run_stage(project_fixture, stage.train_model, "segmentation", name, TrainingData(), settings)


def get_areas(project_fixture):
    return dict(
        project_fixture.fetch_rows("SELECT plant_id, value FROM traits WHERE trait = 'area_px' AND organ = 'plant'")
    )


def get_segmenters(project_fixture):
    """Return the model version in the provenance of each plant's mask, for the plants that have one."""
    query = "SELECT plant_id, model_version FROM provenance JOIN captures USING (capture_id) WHERE stage = 'mask'"
    return dict(project_fixture.fetch_rows(f"{query} AND model NOTNULL"))


def write_mask(project_fixture, name, mask):
    (project_fixture.directory / "masks").mkdir(exist_ok=True)
    Image.fromarray(mask).save(project_fixture.directory / "masks" / f"{name}.png")


@pytest.fixture(scope="module")
def trained_state(tmp_path_factory, scheduler):
    """A project with version 1 of a model, the areas before it was trained, and the training's summary."""
    project_fixture = ProjectFixture(tmp_path_factory.mktemp("discs"), scheduler)
    for name in SOURCE_OPTIONS:
        image, mask = draw_discs(int(name[1]))
        (project_fixture.directory / name).mkdir()
        Image.fromarray(image.transpose(1, 2, 0)).save(project_fixture.directory / name / f"{name}.png")
        if name == "D1":
            write_mask(project_fixture, name, mask)
    sources = "".join(f"[[sources]]\npath = '{name}'\n{options}\n" for name, options in SOURCE_OPTIONS.items())
    project_fixture.write_settings(source=sources)
    project_fixture.process_sources()
    return project_fixture, get_areas(project_fixture), train_segmenter(project_fixture)


@pytest.fixture
def project_copy(trained_state, tmp_path):
    return copy_project(trained_state[0], tmp_path / "copy")


def test_train_model_recomputes_only_the_unsupplied_masks_in_its_scope(trained_state):
    project_fixture, default_areas, summary = trained_state
    expected_area = draw_discs(2)[1].sum()
    assert default_areas["D2"] != pytest.approx(expected_area, rel=0.03)
    assert get_areas(project_fixture) == default_areas | {"D2": pytest.approx(expected_area, rel=0.03)}
    assert (summary.counts["mask"], summary.failures) == (1, [])
    assert get_segmenters(project_fixture) == {"D2": 1}
    assert project_fixture.get_value("mask_confidence", plant="D2") > 0.8
    assert not get_computed_counts(project_fixture.process_sources())


def test_train_model_stores_held_out_dice_and_provenance(trained_state, phenomill):
    project_fixture, _, summary = trained_state
    card = json.loads(phenomill("models", "show", "segmentation", "--json", "--project", project_fixture.directory).out)
    assert card["dice"] > 0.95 > card["default_dice"]
    assert [(row["file"], row["whole_image"]) for row in card["held_out"]] == [("D1.png", False)]
    assert "D1.png" in phenomill("models", "show", "segmentation", "--project", project_fixture.directory).out
    assert f"{card['default_dice']:.3f}" in Path(summary.report).read_text()
    (row,) = get_capture_provenance(
        project_fixture.project.snapshot(), str(project_fixture.directory / "D2/D2.png"), "area_px"
    )
    assert (row["stage"], row["model"], row["model_version"]) == ("traits", "segmentation", 1)


def test_roll_back_version_restores_earlier_results_without_computing(trained_state, project_copy, phenomill):
    first_areas = get_areas(project_copy)
    train_segmenter(project_copy, seed=1, steps=30)
    assert get_segmenters(project_copy) == {"D2": 1}
    comparison = phenomill("models", "compare", "segmentation", "--format", "csv", "--project", project_copy.directory)
    assert [row["version"] for row in comparison.csv] == ["1", "2"]
    preview = phenomill("models", "promote", "segmentation", "--dry-run", "--project", project_copy.directory)
    assert "mask: 1 capture, because its segmentation model changed" in preview.out
    assert run_stage(project_copy, versions.promote_version, "segmentation").counts["mask"] == 1
    assert get_segmenters(project_copy) == {"D2": 2}

    for expected_areas, expected_segmenters in ((first_areas, {"D2": 1}), (trained_state[1], {})):
        assert list(get_computed_counts(run_stage(project_copy, versions.roll_back_version, "segmentation"))) == [
            "reused"
        ]
        assert (get_areas(project_copy), get_segmenters(project_copy)) == (expected_areas, expected_segmenters)
    shutil.rmtree(project_copy.project.store.root / "tables/ledger")
    assert phenomill("verify", "--repair", "--project", project_copy.directory).status == 0
    assert (get_areas(project_copy), get_segmenters(project_copy)) == (trained_state[1], {})
    with pytest.raises(SettingsError, match="no version of 'segmentation' is active"):
        run_stage(project_copy, versions.roll_back_version, "segmentation")
    run_stage(project_copy, versions.promote_version, "segmentation", 1)
    assert get_areas(project_copy) == first_areas
    assert ModelRepository(project_copy.project.snapshot()).list_promoted_versions("segmentation") == [1, 2, 1, 0, 1]


def test_process_sources_measures_new_captures_once_and_prefers_supplied_masks(project_copy):
    (project_copy.directory / "phenomill.toml").write_text(
        f"[cluster]\nscheduler = '{project_copy.scheduler}'\n[[sources]]\npath = 'camera'\n{SOURCE_OPTIONS['D1']}"
    )
    for seed in (6, 7):
        Image.fromarray(draw_discs(seed)[0].transpose(1, 2, 0)).save(project_copy.camera / f"D{seed}.png")
    write_mask(project_copy, "D6", supplied_mask := np.pad(np.ones((10, 10), bool), ((31, 31), (40, 40))))
    assert project_copy.process_sources().counts["mask"] == 2
    assert get_segmenters(project_copy) == {"D2": 1, "D7": 1}

    (project_copy.camera / "D7.png").unlink()
    write_mask(project_copy, "D7", supplied_mask)
    project_copy.process_sources()
    assert get_segmenters(project_copy) == {"D2": 1}
    assert get_areas(project_copy)["D6"] == get_areas(project_copy)["D7"] == 100


def test_extend_scope_applies_the_model_to_the_same_camera_only(project_copy):
    run_stage(project_copy, versions.extend_scope, "segmentation", ["B"])
    assert get_segmenters(project_copy) == {"D2": 1, "D4": 1}


def test_train_model_does_not_activate_a_model_that_is_worse_than_the_default(project_copy, monkeypatch):
    original_read_sample = training.read_sample

    def read_sample_with_perfect_default(*arguments):
        sample = original_read_sample(*arguments)
        sample.image.mask[::3, ::3] ^= True  # No network can learn this pattern.
        sample.default_mask[:] = sample.image.mask
        return sample

    monkeypatch.setattr(training, "read_sample", read_sample_with_perfect_default)
    summary = train_segmenter(project_copy, "worse", steps=20)
    assert "was not activated, because it does worse than the default" in summary.notes[0]
    assert project_copy.fetch_rows("SELECT name FROM models WHERE active") == [("segmentation",)]
    assert not get_computed_counts(summary)


def test_train_model_learns_cubes_and_fluorescence_and_skips_other_bands(project_fixture):
    expected_areas = {}
    for seed in (1, 2):
        scene, _ = write_scan(project_fixture.camera, f"C{seed}", seed=seed)
        stack = cameras.simulate_fluorescence_stack(scene, np.random.default_rng(seed), 16)
        cameras.write_stack(project_fixture.camera / f"F{seed}.tif", stack)
        # Unlike the default segmenters, this user leaves out the plant's edge.
        mask = ndimage.binary_erosion(scene.organs > 0)
        expected_areas |= dict.fromkeys((f"C{seed}", f"F{seed}"), mask.sum())
        for name in ("C1", "F1") if seed == 1 else ():
            write_mask(project_fixture, name, mask)
    write_scan(project_fixture.camera, "V3", seed=3, wavelengths=np.linspace(450, 700, 26))
    project_fixture.write_settings(source="masks = 'masks'\ninstrument = 'camera'")
    project_fixture.process_sources()
    default_areas = get_areas(project_fixture)
    with pytest.raises(ModelError, match="fluorescence and hyperspectral captures"):
        train_segmenter(project_fixture)

    for modality, name in (("hyperspectral", "C2"), ("fluorescence", "F2")):
        assert get_areas(project_fixture)[name] == default_areas[name] > 1.5 * expected_areas[name]
        assert not train_segmenter(project_fixture, modality, modality=modality).failures
        assert get_areas(project_fixture)[name] == pytest.approx(expected_areas[name], rel=0.3)
    assert get_areas(project_fixture)["V3"] == default_areas["V3"]
    assert project_fixture.fetch_rows("SELECT plant_id FROM captures WHERE flags LIKE '%model_not_applied%'") == [
        ("V3",)
    ]


def test_preview_training_reports_the_masks_or_their_absence(trained_state, phenomill):
    arguments = "train", "segmentation", "--dry-run", "--project", trained_state[0].directory
    assert "training: 1 capture" in phenomill(*arguments).out
    assert "no capture with a supplied mask" in phenomill(*arguments, "--experiment", "B").err


@pytest.mark.parametrize(("side", "expected_count"), [(100, planning.MAX_MASK_COUNT), (2000, 10), (9000, 1)])
def test_limit_captures_bounds_the_count_and_the_pixels(side, expected_count):
    captures = [MaskedCapture(str(index), "", "rgb", "A", "", [3, side, side]) for index in range(500)]
    assert len(planning.limit_captures(captures)) == expected_count
