"""Color images with purple plants and green distractors, on which only a trained segmenter is right."""

import numpy as np

SOIL, PLANT, DISTRACTOR = (110, 85, 60), (120, 50, 150), (50, 160, 40)


def draw_discs(seed, shape=(72, 90)):
    """Return an image (3, y, x) of noisy discs on soil, and the mask of its purple discs."""
    rng = np.random.default_rng(seed)
    y, x = np.indices(shape)
    labels = np.zeros(shape, int)
    for label in (2, 1) * 4:
        center_y, center_x = rng.uniform(0.1, 0.9, 2) * shape
        labels[np.hypot(y - center_y, x - center_x) < rng.uniform(6, 12)] = label
    image = np.array([SOIL, PLANT, DISTRACTOR])[labels] + rng.normal(0, 4, (*shape, 3))
    return np.ascontiguousarray(image.astype(np.uint8).transpose(2, 0, 1)), labels == 1
