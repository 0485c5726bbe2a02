"""Score the default segmenter against published masks, and its confidence against its errors.

Usage: PHENOMILL_SAMPLES=DIRECTORY python benchmarks/masks.py
"""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from phenomill.engine.imaging.chart_mask import compute_chart_mask
from phenomill.engine.imaging.color_chart import find_color_charts
from phenomill.engine.imaging.confidence import MIN_CONFIDENCE, compute_confidences
from phenomill.engine.imaging.label_mask import LabelMask
from phenomill.engine.imaging.rgb_mask import segment_rgb
from phenomill.engine.models.segmentation.evaluation import compute_dice
from phenomill.schemas.measuring import SegmentationSettings

TARGET_DICE = {"ews-wheat": 0.80, "greenotyper-clover": 0.88, "aberystwyth-trays": 0.96, "phenoarch-maize": 0.95}


def score_image(path):
    """Return the Dice and the confidence of the default mask of the image at `path`."""
    rgb = np.ascontiguousarray(np.asarray(Image.open(path).convert("RGB")).transpose(2, 0, 1))
    expected_mask = np.asarray(Image.open(path.parents[1] / "masks" / f"{path.stem}.png")) > 0
    settings = SegmentationSettings()
    segmentation = segment_rgb(rgb, settings, None, compute_chart_mask(rgb, find_color_charts(rgb)))
    label_mask = LabelMask.from_single_plant(segmentation.mask.astype(np.uint8))
    (confidence,) = compute_confidences(segmentation.probability, label_mask, None, settings.min_area)
    return compute_dice(segmentation.mask, expected_mask), confidence


def main():
    directory, all_scores = Path(os.environ["PHENOMILL_SAMPLES"], "segmentation"), []
    print("| Set | Images | Mean Dice | Target | Worst Dice | Flagged |\n|---|---|---|---|---|---|")
    for name, target in TARGET_DICE.items():
        scores = [score_image(path) for path in sorted((directory / name / "images").iterdir())]
        dice, confidence = np.transpose(scores)
        all_scores += scores
        flagged_count = np.count_nonzero(confidence < MIN_CONFIDENCE)
        print(f"| {name} | {len(dice)} | {dice.mean():.3f} | {target:.2f} | {dice.min():.3f} | {flagged_count} |")
    dice, confidence = np.transpose(all_scores)
    for label, is_selected in (("under 0.75", dice < 0.75), ("over 0.93", dice > 0.93)):
        is_flagged = confidence[is_selected] < MIN_CONFIDENCE
        print(f"Flagged among the masks {label} Dice: {np.count_nonzero(is_flagged)} of {len(is_flagged)}")


if __name__ == "__main__":
    main()
