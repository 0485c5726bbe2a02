"""Random changes to the geometry and colors of training crops, for the variation that a few images do not show."""

from functools import cache

import numpy as np
from scipy import ndimage

_RESAMPLED_SHARE = 0.6  # The other crops only permute their pixels, which keeps them sharp.
_MAX_LOG_SCALE = 0.5
# The standard deviations of the logarithm of each factor. Hue separates plant from soil, so it is changed least.
_PLANT_BRIGHTNESS, _PLANT_COLOR, _SHADOW = 0.11, 0.04, 0.25
_SATURATION, _EXPOSURE, _WHITE_BALANCE = 0.3, 0.6, 0.025
_HAZE = 0.015  # The standard deviation of an offset.
_NOISE_SIDE = 256
_NOISE_LEVELS = {0.4: 0.045, 0.7: 0.036, 1.0: 0.024, 1.6: 0.015}  # The highest standard deviation by grain in pixels.


def draw_transform(rng: np.random.Generator) -> np.ndarray:
    """Return a 2 × 2 matrix that mirrors, rotates and scales."""
    angle, scale = rng.integers(4) * np.pi / 2, 1
    if rng.random() < _RESAMPLED_SHARE:
        angle, scale = rng.uniform(0, 2 * np.pi), np.exp(rng.uniform(-_MAX_LOG_SCALE, _MAX_LOG_SCALE))
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return scale * rotation * [1, rng.choice([-1, 1])]


def augment_crops(planes: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Vary the plant's color, and the lighting, focus and noise of each crop.

    Args:
        planes: The float32 crops (crop, band, y, x), which are changed in place and returned.
        targets: The plant fraction of each pixel (crop, 1, y, x).
        rng: The source of the changes.
    """
    crop_count, band_count, height, width = planes.shape
    strength = rng.random((crop_count, 1, 1, 1), np.float32)  # Scales every deviation, so some crops barely change.

    def draw_change(deviation: float, channel_count: int = 1) -> np.ndarray:
        return strength * deviation * rng.standard_normal((crop_count, channel_count, 1, 1), np.float32)

    planes *= 1 + targets * np.expm1(draw_change(_PLANT_BRIGHTNESS) + draw_change(_PLANT_COLOR, band_count))
    # A shadow in the shape of another crop's plant teaches that an outline alone is not a leaf.
    planes *= 1 + np.roll(targets, 1, axis=0) * np.expm1(draw_change(_SHADOW))
    planes += (planes - planes.mean(axis=1, keepdims=True)) * np.expm1(draw_change(_SATURATION))
    planes *= np.exp(draw_change(_EXPOSURE) + draw_change(_WHITE_BALANCE, band_count))
    planes += draw_change(_HAZE)
    blur = rng.uniform(-1 / 3, 1 / 3, (crop_count, 1, 1, 1)).clip(0).astype(np.float32)
    planes[:, :, 1:-1] += blur * (planes[:, :, :-2] + planes[:, :, 2:] - 2 * planes[:, :, 1:-1])
    planes[..., 1:-1] += blur * (planes[..., :-2] + planes[..., 2:] - 2 * planes[..., 1:-1])
    for index in rng.permutation(crop_count)[: crop_count // 3]:
        noise = _create_noise(band_count)[rng.integers(len(_NOISE_LEVELS))]
        top, left = rng.integers(_NOISE_SIDE - max(height, width), size=2)
        planes[index] += noise[:, top : top + height, left : left + width] * rng.random()
    return planes


@cache
def _create_noise(band_count: int) -> list[np.ndarray]:
    """Return an image (band, y, x) for each of `_NOISE_LEVELS`. Demosaicing makes a camera's noise grainy."""
    white_noise = np.random.default_rng(0).standard_normal((band_count, _NOISE_SIDE, _NOISE_SIDE), np.float32)
    images = {level: ndimage.gaussian_filter(white_noise, (0, grain, grain)) for grain, level in _NOISE_LEVELS.items()}
    return [level * image / image.std() for level, image in images.items()]
