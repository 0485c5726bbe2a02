"""Color images from their files to their traits."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import ProjectFixture
from PIL import ExifTags, Image
from skimage.color import rgb2lab
from support.color_images import GREEN, add_camera_noise, draw_chart, draw_ellipse, write_image
from support.ingest import get_capture_ids, run_ingest, write_small_scan

from phenomill.engine.query.training_data import list_experiment_regions

SHAPE = (120, 260)
PLANT_MASK = draw_ellipse(SHAPE, (60, 60), (40, 22))
PLUGIN_SOURCE = """
from phenomill.engine.plugins import register_segmenter, register_trait

register_trait("mean_green", unit="1", bands=["blue", "green"])(lambda pixels: pixels[1].mean())


@register_segmenter("green", modality="rgb")
def segment_image(image, settings):
    green, blue = image.read_bands(["green", "blue"])
    return green > 1.8 * blue + 0.03
"""
SETTINGS = """plugins = ["lab.py"]
segmentation.segmenter = "green"
traits.formulas = { exg = "R550 / R670" }
[[overrides]]
experiment = "tray"
tray.grid = [1, 2]
[[overrides]]
experiment = "builtin"
segmentation.segmenter = "rgb"
[[sources]]
path = "camera/builtin"
experiment = "builtin"
[[sources]]
path = "in_place"
experiment = "tray"
in_place = true
"""


def draw_image(seed, has_plant=True, has_chart=False, gains=(1, 1, 1)):
    pixels = np.full((*SHAPE, 3), 230.0)
    pixels[PLANT_MASK & has_plant] = GREEN
    if has_chart:
        draw_chart(pixels, (60, 185))
    return add_camera_noise(pixels * gains, seed, noise=1)


@pytest.fixture(scope="module")
def images(tmp_path_factory, scheduler):
    """A processed project with one color image of each kind."""
    project_fixture = ProjectFixture(tmp_path_factory.mktemp("rgb"), scheduler)
    camera, exif = project_fixture.camera, Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    write_image(camera / "builtin/plain.png", draw_image(0))
    write_image(camera / "cast.png", draw_image(1, has_chart=True, gains=(0.8, 0.9, 0.6)))
    write_image(camera / "builtin/chart.tif", draw_image(2, has_plant=False, has_chart=True))
    write_image(camera / "deep.png", draw_image(3).astype("u2") * 257)
    write_image(camera / "twelve.png", draw_image(4).astype("u2") * 16)
    write_image(camera / "clear.png", np.dstack([draw_image(5), 255 * (np.indices(SHAPE)[0] >= 60).astype("u1")]))
    write_image(camera / "rotated.jpg", draw_image(6), exif=exif, quality=95)
    write_image(camera / "painted/rotated.png", (PLANT_MASK[..., None] * (255, 0, 0)).astype("u1"))
    write_image(
        project_fixture.directory / "in_place/T1.png", np.hstack([draw_image(7), draw_image(8, has_chart=True)])
    )
    (project_fixture.directory / "lab.py").write_text(PLUGIN_SOURCE)
    project_fixture.write_settings(SETTINGS, "masks = 'camera/painted'")
    assert project_fixture.process_sources().failures == []
    return project_fixture


@pytest.fixture(scope="module")
def traits(images):
    """The whole-plant values and flags, by plant and trait."""
    rows = images.fetch_rows("SELECT plant_id, trait, value, flags FROM traits WHERE organ = 'plant'")
    return {(plant, trait): (value, flags.split(",")) for plant, trait, value, flags in rows}


@pytest.mark.parametrize("plant", ["plain", "cast", "deep", "twelve"])
def test_process_measures_same_plant_at_any_bit_depth_and_under_color_cast(traits, plant):
    assert traits[plant, "area_px"][0] == pytest.approx(PLANT_MASK.sum(), rel=0.03)
    lab = [traits[plant, f"lab_{axis}_median"][0] for axis in "lab"]
    assert lab == pytest.approx(rgb2lab(np.array(GREEN) / 255), abs=1)
    mean_green, flags = traits[plant, "mean_green"]
    assert mean_green == pytest.approx(GREEN[1] / 255, abs=0.015)
    assert ("color_corrected" in flags, "bit_depth_assumed" in flags) == (plant == "cast", plant == "twelve")
    assert (traits[plant, "chart_delta_e"][0] is None) == (plant != "cast")
    assert traits[plant, "exg_median"][0] == pytest.approx(125 / 235, abs=0.02)


def test_process_finds_no_plant_in_chart_or_transparent_pixels(traits):
    assert "no_plant" in traits["chart", "area_px"][1]
    assert traits["clear", "area_px"][0] == pytest.approx(PLANT_MASK[60:].sum(), rel=0.04)


def test_process_rotates_supplied_mask_with_its_image(images):
    ((capture_id,),) = images.fetch_rows("SELECT capture_id FROM captures WHERE plant_id = 'rotated'")
    dataset = images.project.capture(capture_id)
    np.testing.assert_array_equal(dataset["mask"], np.rot90(PLANT_MASK, -1))
    assert np.median(dataset["counts"].sel(channel="green").values[dataset["mask"]]) == pytest.approx(GREEN[1], abs=2)


def test_process_splits_tray_in_place(images):
    areas = images.project.traits(trait="area_px", organ="plant", experiment="tray")["value"]
    assert list(areas) == pytest.approx([PLANT_MASK.sum()] * 2, rel=0.02)


def test_list_experiment_regions_gives_classifiers_no_color_image(images):
    assert images.fetch_rows("SELECT DISTINCT modality, status FROM captures") == [("rgb", "done")]
    assert list_experiment_regions(images.project.snapshot(), ["default", "tray"]) == []


def test_ingest_skips_exported_image_and_preview_of_deleted_cube(project_fixture):
    write_small_scan(project_fixture.camera, "P1")
    preview_path = write_image(project_fixture.camera / "P1.png", draw_image(0))
    run_ingest(project_fixture)
    for path in set(project_fixture.camera.iterdir()) - {preview_path}:
        path.unlink()
    write_image(project_fixture.camera / f"review/images/{get_capture_ids(project_fixture)['P1']}.png", draw_image(1))
    assert "2 .png" in run_ingest(project_fixture).notes[0]
    assert project_fixture.fetch_rows("SELECT modality FROM captures") == [("hyperspectral",)]


def test_process_keeps_ids_and_history_of_format_1_color_images(tmp_path, scheduler):
    # phenomill 0.1.0 stored four LemnaTec images as hyperspectral captures, and excluded P3.
    shutil.unpack_archive(Path(__file__).parents[2] / "formats/format-1-rgb.tar.xz", tmp_path, filter="data")
    shutil.rmtree(tmp_path / "camera/snapshot2")
    shutil.rmtree(tmp_path / "camera/snapshot4")
    project_fixture = ProjectFixture(tmp_path, scheduler)
    capture_ids, old_area = get_capture_ids(project_fixture), project_fixture.get_value("area_px", plant="P2")
    assert capture_ids["P1"] == "cdd6c3829a4871d6"
    assert project_fixture.fetch_rows("SELECT DISTINCT modality FROM captures") == [("rgb",)]
    assert project_fixture.fetch_rows("FROM spectra") == []

    summary = project_fixture.process_sources()
    assert (summary.failures, summary.counts.get("new", 0), summary.counts["traits"]) == ([], 0, 3)
    assert get_capture_ids(project_fixture) == capture_ids
    hues = project_fixture.project.traits(trait="hue_median", organ="plant")
    assert dict(zip(hues["plant_id"], hues["value"], strict=True)) == pytest.approx(
        dict.fromkeys(["P1", "P2", "P4"], 100), abs=0.1
    )
    history_query = "SELECT capture_id, value FROM trait_history WHERE trait = 'area_px' AND NOT is_current"
    assert (capture_ids["P2"], old_area) in project_fixture.fetch_rows(history_query)
