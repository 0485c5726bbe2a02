import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from scipy import ndimage
from support.scans import compute_dice, simulate_scan

from phenomill.engine.imaging.confidence import MIN_CONFIDENCE, compute_confidences
from phenomill.engine.imaging.fluorescence_mask import segment_fluorescence
from phenomill.engine.imaging.label_mask import LabelMask
from phenomill.engine.imaging.trays import assign_pots, label_grid_cells
from phenomill.engine.simulate import cameras

Y, X = np.mgrid[-70:70, -70:70]
RADIUS = np.hypot(Y, X)
HEALTHY, ALGAE = (2000, 0.8), (450, 0.55)  # Fm and Fv/Fm.


def draw_ellipse(distance, direction, length, width, tilt=0):
    points = ((X + 1j * Y) * np.exp(-1j * direction) - distance) * np.exp(-1j * tilt)
    return np.hypot(points.real / length, points.imag / width) <= 1


LEAVES = [draw_ellipse(26, 0.3 + index * np.pi / 3, 26, 8) for index in range(6)]
ROSETTE, OVAL = np.any(LEAVES, axis=0), draw_ellipse(0, 0.5, 52, 24)


def segment_layers(*layers, blur=0):
    """Segment a scene of (mask, (Fm, Fv/Fm)) layers, the lowest first."""
    frames = np.zeros((2, *RADIUS.shape))
    for mask, (fm, fv_fm) in layers:
        frames[:, mask] = [[fm * (1 - fv_fm)], [fm]]
    return segment_fluorescence(*np.random.default_rng(0).normal(ndimage.gaussian_filter(frames, (0, blur, blur)), 6))


def compute_confidence(segmentation):
    label_mask = LabelMask.from_single_plant(segmentation.mask.astype(np.uint8))
    return compute_confidences(segmentation.probability, label_mask, None, 20)[0]


@pytest.mark.parametrize("blur", [0, 0.7])
@pytest.mark.parametrize(
    "substrate",
    [
        (draw_ellipse(40, 0.6, 20, 13, 1), ALGAE),
        (draw_ellipse(60, 0.8, 12, 7, 1.5), ALGAE),
        (RADIUS < 40, ALGAE),
        (RADIUS < 64, ALGAE),
        (RADIUS < 999, ALGAE),
        (RADIUS < 64, (250, 0)),
    ],
    ids=["touching", "detached", "between leaves", "whole pot", "whole frame", "autofluorescent pot"],
)
def test_segment_fluorescence_excludes_algae_and_pots(substrate, blur):
    assert compute_dice(segment_layers(substrate, (ROSETTE, HEALTHY), blur=blur).mask, ROSETTE) > 0.985


@pytest.mark.parametrize("blur", [0, 0.7])
@pytest.mark.parametrize("damage", [(450, 0.2), (150, 0.1)])
@pytest.mark.parametrize(
    ("plant", "healthy_part"),
    [
        (ROSETTE, RADIUS < 30),
        (ROSETTE, X < 3),
        (ROSETTE, np.any(LEAVES[1:], axis=0)),
        (OVAL, draw_ellipse(0, 0.5, 32, 15)),
        (OVAL, ~draw_ellipse(20, 2, 14, 14) & ~draw_ellipse(30, 0.5, 7, 7)),
    ],
    ids=["tips", "side", "leaf", "rim", "lesions"],
)
def test_segment_fluorescence_includes_damaged_tissue(plant, healthy_part, damage, blur):
    segmentation = segment_layers((plant, damage), (plant & healthy_part, HEALTHY), blur=blur)
    assert compute_dice(segmentation.mask, plant) > 0.98
    assert compute_confidence(segmentation) > MIN_CONFIDENCE


def test_segment_fluorescence_separates_equal_signals_by_shape():
    layers = (draw_ellipse(40, 0.6, 20, 13, 1), ALGAE), (ROSETTE, ALGAE), (ROSETTE & (X > -32), HEALTHY)
    assert compute_dice(segment_layers(*layers).mask, ROSETTE) > 0.995


def test_segment_fluorescence_gives_a_seedling_in_algae_low_confidence():
    seedling = draw_ellipse(0, 1, 14, 5)
    segmentation = segment_layers((RADIUS < 60, ALGAE), (seedling, HEALTHY))
    assert compute_dice(segmentation.mask, seedling) > 0.98
    assert compute_confidence(segmentation) < MIN_CONFIDENCE


def test_segment_fluorescence_finds_a_plant_near_the_noise():
    assert compute_dice(segment_layers((ROSETTE, (90, 0.8))).mask, ROSETTE) > 0.98


def test_segment_fluorescence_finds_a_dim_plant_in_a_tray():
    fo, fm = (np.hstack([ROSETTE * level for level in levels]) for levels in ((400, 250, 0), (2000, 500, 0)))
    noise, pot_labels = np.random.default_rng(0).normal(0, 3, (2, *fm.shape)), label_grid_cells(fm.shape, (1, 3), None)
    segmentation = segment_fluorescence(fo + noise[0], fm + noise[1], pot_labels=pot_labels)
    assert (compute_dice(segmentation.mask, fm > 0) > 0.99, segmentation.dim_pots) == (True, {2})


def test_segment_fluorescence_finds_a_plant_with_low_variable_fluorescence():
    noise = np.random.default_rng(0).normal(0, 2, (2, *ROSETTE.shape))
    assert compute_dice(segment_fluorescence(850 * ROSETTE + noise[0], 1000 * ROSETTE + noise[1]).mask, ROSETTE) > 0.99


@pytest.mark.parametrize("leaf_count", [6, 0])
def test_segment_fluorescence_excludes_an_autofluorescent_pot(leaf_count):
    scene, _ = simulate_scan(stress=0.7, leaf_count=leaf_count)
    dark, fo, fm = cameras.simulate_fluorescence_stack(scene, np.random.default_rng(0))[:3].astype(np.float32)
    mask = segment_fluorescence(fo - dark, fm - dark).mask
    assert compute_dice(mask, scene.organs > 0) >= 0.95 if leaf_count else not mask.any()


def test_segment_fluorescence_excludes_the_halo_of_the_pulse():
    radius = np.hypot(*np.mgrid[-30:30, -30:30])
    noise = np.random.default_rng(0).normal(0, 2, (2, 60, 60))
    fo, fm = 200 * (radius < 15) + noise[0], 1000 * (radius < 16) + noise[1]
    assert np.array_equal(segment_fluorescence(fo, fm).mask, radius < 15)


def test_segment_fluorescence_matches_the_mask_of_real_frames(samples_directory):
    dark, fo, fm, expected_mask = (
        np.asarray(Image.open(samples_directory / f"fluorescence/lemnatec-psii-frames/FLUO_TV_{name}.png").convert("F"))
        for name in ("dark", "min", "max", "MASK")
    )
    assert compute_dice(segment_fluorescence(fo - dark, fm - dark).mask, expected_mask > 0) > 0.96


def test_segment_fluorescence_matches_published_areas_of_real_trays(samples_directory):
    directory = samples_directory / "fluorescence/walz-trays"
    results = pd.read_csv(directory / "published_results.csv").query("frame == 'Fm'")
    pot_labels, outliers = label_grid_cells((480, 640), (3, 3), (80, 0, 560, 480)), []
    for (treatment, date, tray), rows in results.groupby(["treatment", "jobdate", "sampleid"]):
        name = f"{treatment}-{date.replace('-', '')}-{tray}"
        fo, fm = tifffile.imread(directory / f"{name}.tif", key=[0, 1]).astype(float)
        regions, _ = assign_pots(segment_fluorescence(fo, fm, pot_labels=pot_labels).mask, pot_labels)
        for row in rows.itertuples():
            if (mask := regions == row.roi + 1).any():
                assert np.mean(1 - fo[mask] / fm[mask]) == pytest.approx(row.yii_avg, abs=0.015)
            if mask.sum() * 0.35**2 != pytest.approx(row.plantarea, rel=0.1):
                outliers.append((name, row.roi))
    # These two published areas are smaller than the plants' bright tissue.
    assert outliers == [("fluc-20190801-tray2", 0), ("fluc-20190801-tray2", 8)]
