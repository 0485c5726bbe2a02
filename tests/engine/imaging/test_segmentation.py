import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from support.scans import VNIR, compute_dice, read_false_color_image, simulate_scan

from phenomill.engine.imaging.calibrate import calibrate
from phenomill.engine.imaging.colours import read_colours
from phenomill.engine.imaging.organs import split_organs
from phenomill.engine.imaging.segment import segment
from phenomill.engine.imaging.trays import label_grid_cells
from phenomill.engine.readers.formats import discover, open_scan
from phenomill.engine.readers.wavelengths import read_wavelengths
from phenomill.engine.simulate import cameras, optics, physiology
from phenomill.schemas.catalog import STEM
from phenomill.schemas.errors import InputError
from phenomill.schemas.measuring import SegmentationSettings

WALL_AND_POT_MATERIALS = [
    ("white", "grey"),
    ("black", "blue"),
    ("white", "terracotta"),
    ("soil", "grey"),
    ("peat", "black"),
]
WALL_AND_POT_MATERIALS += [("sand", "blue"), ("blue", "white")]


def segment_counts(counts, wavelengths, scale=None):
    return segment(read_colours(counts, calibrate(counts.shape, scale=scale), np.array(wavelengths, float))).mask


def render_reflectance(dead_fraction, background="black"):
    """Return noisy reflectance (band, y, x). `dead_fraction` (y, x) is 0 to 1 on tissue, and NaN on `background`."""
    cube = np.empty((len(VNIR), *dead_fraction.shape), np.float32)
    cube[:] = optics.interpolate_spectrum(optics.BACKGROUND_SPECTRA[background], VNIR)[:, None, None]
    tissue_mask = np.isfinite(dead_fraction)
    cube[:, tissue_mask] = optics.compute_reflectance(
        physiology.HEALTHY_LEAF, np.ones(tissue_mask.sum()), dead_fraction[tissue_mask], VNIR
    ).T
    return cube + np.random.default_rng(0).normal(0, 0.004, cube.shape).astype(np.float32)


@pytest.mark.parametrize(("wall", "pot"), WALL_AND_POT_MATERIALS)
@pytest.mark.parametrize("stress", [0, 0.6, 1])
def test_segment_includes_brown_leaf_tips(wall, pot, stress):
    scene, cube = simulate_scan(seed=11, stress=stress, wall=wall, pot=pot)
    mask = segment(read_false_color_image(cube)).mask
    assert compute_dice(mask, scene.organs > 0) >= 0.95
    assert mask[scene.dead_mask].sum() >= 0.8 * scene.dead_mask.sum() - 5


@pytest.mark.parametrize(("wall", "pot"), WALL_AND_POT_MATERIALS)
@pytest.mark.parametrize("is_calibrated", [True, False])
def test_segment_returns_an_empty_mask_for_an_empty_pot(wall, pot, is_calibrated):
    assert not segment(
        read_false_color_image(simulate_scan(leaf_count=0, wall=wall, pot=pot)[1], is_calibrated)
    ).mask.any()


@pytest.mark.parametrize("wall", ["white", "black"])
@pytest.mark.parametrize(
    "wavelengths", [np.linspace(546, 1700, 80), np.linspace(400, 760, 40), np.array([475.0, 560, 668, 717, 842])]
)
def test_segment_accepts_any_camera_with_red_and_infrared(wall, wavelengths):
    scene, cube = simulate_scan(seed=4, stress=0.6, wall=wall, wavelengths=wavelengths)
    assert compute_dice(segment(read_false_color_image(cube)).mask, scene.organs > 0) >= 0.95


def test_segment_uses_water_absorption_for_a_short_wave_camera():
    scene, cube = simulate_scan(seed=4, stress=0.2, wavelengths=np.linspace(950, 1700, 60))
    assert compute_dice(segment(read_false_color_image(cube)).mask, scene.organs > 0) >= 0.93


def test_segment_rejects_bands_without_plant_contrast():
    with pytest.raises(InputError, match="cannot separate plant from background"):
        segment(read_false_color_image(simulate_scan(wavelengths=np.linspace(400, 500, 10))[1]))


@pytest.mark.parametrize("wall", ["white", "black"])
def test_segment_accepts_uncalibrated_counts(wall):
    scene, cube = simulate_scan(seed=5, stress=0.8, wall=wall)
    assert compute_dice(segment(read_false_color_image(cube, is_calibrated=False)).mask, scene.organs > 0) >= 0.95


@pytest.mark.parametrize("wall", ["white", "black", "soil"])
def test_segment_finds_a_seedling_of_300_pixels(wall):
    scene, cube = simulate_scan(seed=6, shape=(76, 60), leaf_count=4, wall=wall)
    assert 230 < np.count_nonzero(scene.organs) < 370
    cube = cameras.RawCube(np.pad(cube.counts, ((0, 0), (400, 0), (0, 0)), "edge"), *list(vars(cube).values())[1:])
    assert compute_dice(segment(read_false_color_image(cube)).mask[400:], scene.organs > 0) >= 0.93


@pytest.mark.parametrize("scale", [1.0, None])
def test_segment_finds_a_canopy_that_fills_the_frame(scale):
    dead_fraction = np.zeros((80, 80))
    dead_fraction[20:40, 30:60] = 1
    assert segment_counts(render_reflectance(dead_fraction), VNIR, scale).mean() > 0.99


@pytest.mark.parametrize("background", ["black", "white", "soil", "sand"])
def test_segment_includes_the_dead_half_of_a_leaf(background):
    y, x = np.mgrid[-50:50, -50:50]
    leaf_mask = (x / 35) ** 2 + (y / 18) ** 2 < 1
    assert (
        compute_dice(
            segment_counts(render_reflectance(np.where(leaf_mask, x > 0, np.nan), background), VNIR, 1.0), leaf_mask
        )
        > 0.98
    )


def test_segment_finds_and_flags_a_dead_plant():
    plant_mask = simulate_scan()[0].organs > 0
    counts = render_reflectance(np.where(plant_mask, 1.0, np.nan), "white")
    segmentation = segment(read_colours(counts, calibrate(counts.shape, scale=1.0), VNIR))
    assert compute_dice(segmentation.mask, plant_mask) > 0.95
    assert segmentation.dead_pots == {1}


def create_rosette():
    y, x = np.mgrid[-60:60, -60:60]
    return np.hypot(y, x) < 8 + 44 * np.cos(2.5 * np.arctan2(y, x)) ** 4, np.hypot(y, x)


@pytest.mark.parametrize("dead_fraction", [0.62, 1])
def test_segment_finds_a_rosette_without_green_tissue(dead_fraction):
    plant_mask, _ = create_rosette()
    assert (
        compute_dice(
            segment_counts(render_reflectance(np.where(plant_mask, dead_fraction, np.nan)), VNIR, 1.0), plant_mask
        )
        > 0.98
    )


@pytest.mark.parametrize("background", ["black", "white"])
@pytest.mark.parametrize("green_radius", [14, 22, 34])
def test_segment_includes_dead_leaves_around_a_green_center(background, green_radius):
    plant_mask, radius = create_rosette()
    margin_mask = ndimage.distance_transform_edt(plant_mask) < 4
    dead_fraction = np.where(plant_mask, margin_mask | (radius > green_radius), np.nan)
    assert compute_dice(segment_counts(render_reflectance(dead_fraction, background), VNIR, 1.0), plant_mask) > 0.98


@pytest.mark.parametrize("rotation_count", range(4))
def test_segment_includes_a_dead_tip_in_any_orientation(rotation_count):
    y, x = np.mgrid[:200, :120]
    leaf_mask = ((y - 100) / 85) ** 2 + ((x - 60) / 22) ** 2 < 1
    dead_fraction = np.rot90(np.where(leaf_mask, abs(x - 60) >= (160 - y) * 0.45, np.nan), rotation_count)
    assert (
        compute_dice(segment_counts(render_reflectance(dead_fraction), VNIR, 1.0), np.rot90(leaf_mask, rotation_count))
        > 0.99
    )


def test_segment_finds_a_dead_plant_next_to_moss_or_green_plants():
    plant_mask, _ = create_rosette()
    dead_fraction_with_moss = np.where(plant_mask, 1.0, np.nan)
    dead_fraction_with_moss[2:10, 2:10] = 0
    assert segment_counts(render_reflectance(dead_fraction_with_moss), VNIR, 1.0)[plant_mask].mean() > 0.98
    counts = render_reflectance(
        np.hstack([np.where(plant_mask, dead_fraction, np.nan) for dead_fraction in (0, 1, np.nan, 1)])
    )
    color_image = read_colours(counts, calibrate(counts.shape, scale=1.0), VNIR)
    segmentation = segment(color_image, pot_labels=label_grid_cells(counts.shape[1:], (1, 4), None))
    assert compute_dice(segmentation.mask, np.hstack([plant_mask, plant_mask, plant_mask & False, plant_mask])) > 0.98
    assert segmentation.dead_pots == {2, 4}


@pytest.mark.parametrize("object_name", ["stake", "bench", "pot from the side"])
def test_segment_excludes_brown_objects_next_to_a_seedling(object_name):
    y, x = np.mgrid[-100:100, -100:100]
    plant_mask = np.hypot(y, x) < 4 + 16 * np.cos(2.5 * np.arctan2(y, x)) ** 4
    if object_name == "pot from the side":
        plant_mask |= (abs(x) < 3) & (y > 0) & (y < 55)
    object_mask = {
        "stake": (np.hypot(y, x) < 60) | ((abs(y - 10) < 4) & (x > 0) & (x < 95)),
        "bench": (x > 40) | (y > 40),
        "pot from the side": (x / 50) ** 2 + ((y - 55) / 22) ** 2 < 1,
    }[object_name]
    counts = render_reflectance(np.where(plant_mask, 0.0, np.nan))
    soil_spectrum = np.interp(VNIR, [470, 550, 670, 750, 850], [0.09, 0.15, 0.22, 0.28, 0.33])
    counts[:, object_mask & ~plant_mask] += (soil_spectrum - counts[:, 0, 0])[:, None].astype(np.float32)
    assert compute_dice(segment_counts(counts, VNIR, 1.0), plant_mask) > 0.95


@pytest.mark.parametrize("pot_radius", [32, 45, 56])
def test_segment_excludes_bright_soil_under_a_rosette(pot_radius):
    plant_mask, radius = create_rosette()
    counts = render_reflectance(np.where(plant_mask, 0.0, np.nan))
    counts[:, (radius < pot_radius) & ~plant_mask] += optics.interpolate_spectrum(
        optics.BACKGROUND_SPECTRA["sand"], VNIR
    )[:, None].astype(np.float32)
    assert compute_dice(segment_counts(counts, VNIR, 1.0), plant_mask) > 0.98


def test_segment_excludes_a_nan_background():
    plant_mask, _ = create_rosette()
    assert (
        compute_dice(
            segment_counts(np.where(plant_mask, render_reflectance(np.zeros(plant_mask.shape)), np.nan), VNIR, 1.0),
            plant_mask,
        )
        > 0.99
    )


def test_segment_tolerates_a_dead_sensor_column():
    scene, cube = simulate_scan(seed=2)
    cube.white[:, :, 30] = cube.dark[:, :, 30]
    assert compute_dice(segment(read_false_color_image(cube)).mask, scene.organs > 0) >= 0.97


def test_segment_excludes_pixels_outside_the_roi():
    scene, cube = simulate_scan()
    roi_mask = np.zeros(scene.organs.shape, bool)
    roi_mask[10:70, 20:90] = True
    mask = segment(read_false_color_image(cube), SegmentationSettings(roi=(20, 10, 90, 70))).mask
    assert not mask[~roi_mask].any()
    assert compute_dice(mask, (scene.organs > 0) & roi_mask) > 0.95
    with pytest.raises(InputError, match="region of interest"):
        segment(read_false_color_image(cube), SegmentationSettings(roi=(200, 0, 300, 70)))


@pytest.mark.parametrize("name", ["tray032_2015-12-21_plant0", "tray032_2016-01-05_plant0"])
def test_segment_finds_real_rosettes_in_three_visible_bands(samples_directory, name):
    image, expected_mask = (
        np.asarray(Image.open(samples_directory / f"hyperspectral/aberystwyth/{name}{suffix}.png").convert("RGB"))
        for suffix in ("", "_gt")
    )
    mask = segment_counts(image.transpose(2, 0, 1), [640, 550, 460])
    assert compute_dice(mask, expected_mask.any(axis=2)) >= 0.94
    assert STEM not in split_organs(mask)


@pytest.fixture(scope="module")
def real_cube(samples_directory):
    directory = samples_directory / "hyperspectral/unl-lemnatec"
    wavelengths = read_wavelengths(directory / "wavelength_foldid.txt")
    return open_scan(discover(directory)[0], wavelengths).counts[:, :], np.array(wavelengths)


def test_segment_excludes_pot_lift_and_wall_in_a_real_scan(real_cube):
    counts, wavelengths = real_cube
    mask = segment_counts(counts, wavelengths)
    assert 4500 <= mask.sum() <= 5500
    assert not mask[350:].any()
    assert mask[334:350].sum(axis=1).max() <= 14  # At the pot's rim there is only the stem.
    assert not segment_counts(counts[:, 346:], wavelengths).any()


@pytest.mark.parametrize(("gain", "spectral_slope", "zoom"), [(0.3, 1, 1), (1, 0.5, 1), (1, 1.8, 1), (8, 1, 2)])
def test_segment_is_invariant_to_lamp_and_zoom_in_a_real_scan(real_cube, gain, spectral_slope, zoom):
    counts, wavelengths = real_cube
    lamp_spectrum = gain * spectral_slope ** ((wavelengths - 670) / 180).clip(-1, 1)
    transformed_counts = (
        (counts * lamp_spectrum[:, None, None].astype(np.float32)).astype(np.uint16).repeat(zoom, 1).repeat(zoom, 2)
    )
    assert (
        compute_dice(
            segment_counts(transformed_counts, wavelengths)[::zoom, ::zoom], segment_counts(counts, wavelengths)
        )
        > 0.95
    )


@pytest.mark.parametrize("seed", range(6))
def test_split_organs_separates_stem_from_leaves(seed):
    scene, cube = simulate_scan(seed=seed, stress=seed / 5)
    assert compute_dice(split_organs(segment(read_false_color_image(cube)).mask) == STEM, scene.organs == STEM) >= 0.8
