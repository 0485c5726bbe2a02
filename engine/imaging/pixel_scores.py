"""Score each pixel from −1 (background) to 1 (plant): the data term of the graph cut for a camera with infrared.

Green tissue is detected by its red edge. Yellow and brown tissue has a much weaker red edge, so it must also be about
as bright as the green tissue and differ from the background.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit

from .background import suppress_background, suppress_soil_surface
from .colours import FalseColorImage, sample_pixels

_float32 = np.float32
# The minimum contrast of green tissue and of dead tissue.
_GREEN_THRESHOLD, _BROWN_THRESHOLD = _float32(0.22), _float32(0.12)
_LEAF_REFLECTANCE = 0.42


@dataclass(frozen=True)
class PixelScores:
    """The per-pixel input of the graph cut."""

    plant_score: np.ndarray  # (y, x), from −1 to 1
    seed_mask: np.ndarray  # (y, x): the pixels that are certainly green tissue
    green_mask: np.ndarray  # (y, x): the pixels that have the spectrum of green or yellow tissue


def compute_plant_scores(color_image: FalseColorImage, noise: np.ndarray, *, brown_only: bool = False) -> PixelScores:
    """Return the plant score of each pixel of `color_image`, and the seeds of green tissue.

    Args:
        color_image: The false-color image, with red and infrared.
        noise: The standard deviation of each plane's noise.
        brown_only: Whether to score only brown tissue, against a prior estimate of the leaf brightness.
    """
    sample = sample_pixels(color_image.planes)
    plane_indices = tuple(color_image.get_plane_index(name) for name in ("blue", "green", "red", "edge", "infrared"))
    red_index = color_image.get_plane_index("red")
    infrared_index = color_image.get_plane_index("infrared")
    gains = _compute_white_balance(color_image, sample, noise)
    wavelengths = color_image.wavelengths
    edge_position = (
        (wavelengths["edge"] - wavelengths["red"]) / (wavelengths["infrared"] - wavelengths["red"])
        if "edge" in color_image
        else 0
    )
    noise_floor = _float32(4 * np.hypot(*(noise * gains)[[infrared_index, red_index]]))

    def score_tissue(image: np.ndarray, leaf_brightness: float) -> tuple[np.ndarray, np.ndarray]:
        return _score_tissue(
            image, plane_indices, gains, _float32(edge_position), noise_floor, _float32(leaf_brightness)
        )

    def find_seeds(image: np.ndarray, green_score: np.ndarray) -> np.ndarray:
        """Return the seed mask. Seeds must exceed red by an absolute margin, as offset errors mimic a red edge."""
        seed_mask = green_score > 0.5
        infrared_values = image[infrared_index][seed_mask] * gains[infrared_index]
        red_values = image[red_index][seed_mask] * gains[red_index]
        seed_mask[seed_mask] = (infrared_values > min_brightness_ratio * prior_brightness) & (
            infrared_values - red_values > 0.27 * prior_brightness
        )
        return seed_mask

    # A first pass with `prior_brightness` finds the seeds from which `leaf_brightness` is measured.
    if color_image.is_calibrated:
        prior_brightness, min_brightness_ratio = _LEAF_REFLECTANCE, 0.25
    else:
        scene_brightness = float(np.percentile(sample[infrared_index], 97) * gains[infrared_index])
        prior_brightness, min_brightness_ratio = 0.7 * scene_brightness, 0.4
    if brown_only:
        empty_mask = np.zeros(color_image.planes.shape[1:], bool)
        return PixelScores(score_tissue(color_image.planes, prior_brightness)[1], empty_mask, empty_mask)
    step = 4 if color_image.planes[0].size > 1e5 else 1
    downsampled_planes = np.ascontiguousarray(color_image.planes[:, ::step, ::step])
    seed_mask = find_seeds(downsampled_planes, score_tissue(downsampled_planes, prior_brightness)[0])
    leaf_brightness = (
        float(np.median(downsampled_planes[infrared_index][seed_mask]) * gains[infrared_index])
        if np.count_nonzero(seed_mask) >= 3
        else prior_brightness
    )

    green_score, brown_score = score_tissue(color_image.planes, leaf_brightness)
    seed_mask = find_seeds(color_image.planes, green_score)
    suppress_background(brown_score, green_score, seed_mask, color_image.planes)
    suppress_soil_surface(brown_score, green_score)
    return PixelScores(np.maximum(green_score, brown_score, out=brown_score), seed_mask, green_score > 0)


def _compute_white_balance(color_image: FalseColorImage, sample: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return per-plane gains that make the background gray, which cancels the lamp's spectrum in raw counts."""
    gains = np.ones(len(sample), _float32)
    if color_image.is_calibrated:
        return gains
    red_index, infrared_index = color_image.get_plane_index("red"), color_image.get_plane_index("infrared")
    bright_pixels = sample[
        :, sample[red_index] > max(0.3 * np.percentile(sample[red_index], 99), 6 * noise[red_index], 0)
    ]
    if not bright_pixels.size:
        return gains
    ratios = bright_pixels / bright_pixels[red_index]
    neutral_ratios = ratios[:, ratios[infrared_index] <= np.median(ratios[infrared_index])]
    color_cast = np.median(neutral_ratios, axis=1)
    # If the plant fills the frame, the most neutral pixels are dead leaves and not a gray background.
    is_closed_canopy = np.mean(sample[infrared_index] > 3 * sample[red_index]) > 0.7
    return (
        gains
        if color_cast[infrared_index] > (1.3 if is_closed_canopy else 2.5) or color_cast.min() <= 0
        else (1 / color_cast).astype(_float32)
    )


@njit(cache=True, inline="always", error_model="numpy")
def _compute_margin(value: np.float32, threshold: np.float32, transition_width: np.float32) -> np.float32:
    return (value - threshold) / transition_width


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"arcp", "contract"})
def _score_tissue(
    image: np.ndarray,
    plane_indices: tuple[int, ...],
    gains: np.ndarray,
    edge_position: np.float32,
    noise_floor: np.float32,
    leaf_brightness: np.float32,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores (y, x) of green and of brown tissue. An index of −1 in `plane_indices` is a missing color."""
    blue_index, green_index, red_index, edge_index, infrared_index = plane_indices
    has_blue, has_red_edge = blue_index >= 0 and green_index >= 0, edge_index >= 0
    blue_gain, green_gain, red_gain, edge_gain, infrared_gain = (
        gains[blue_index],
        gains[green_index],
        gains[red_index],
        gains[edge_index],
        gains[infrared_index],
    )
    green_threshold, brown_threshold = _GREEN_THRESHOLD, _BROWN_THRESHOLD
    green_scores, brown_scores = np.empty(image.shape[1:], _float32), np.empty(image.shape[1:], _float32)
    epsilon, one = _float32(0.02) * leaf_brightness + _float32(1e-20), _float32(1)
    for y in range(image.shape[1]):
        blue_row, green_row, red_row, edge_row, infrared_row = (
            image[blue_index, y],
            image[green_index, y],
            image[red_index, y],
            image[edge_index, y],
            image[infrared_index, y],
        )
        for x in range(image.shape[2]):
            blue, green, red = blue_row[x] * blue_gain, green_row[x] * green_gain, red_row[x] * red_gain
            infrared = infrared_row[x] * infrared_gain
            contrast = (infrared - red) / (abs(infrared + red) + epsilon)
            # Peat and blue plastic are also bright in the infrared, but have no red edge.
            red_edge_height = (
                (edge_row[x] * edge_gain - red - edge_position * (infrared - red)) / (abs(infrared) + epsilon)
                if has_red_edge
                else one
            )
            non_blue_score = (
                _compute_margin(
                    green, _float32(0.7) * blue - _float32(0.05) * leaf_brightness, _float32(0.05) * leaf_brightness
                )
                if has_blue
                else one
            )
            green_score = min(
                min(
                    _compute_margin(contrast, green_threshold, _float32(0.4) * green_threshold),
                    _compute_margin(red_edge_height, _float32(0.09), _float32(0.05)),
                ),
                min(
                    _compute_margin(infrared, _float32(0.22) * leaf_brightness, _float32(0.06) * leaf_brightness),
                    non_blue_score,
                ),
            )
            green_score = min(
                green_score,
                _compute_margin(infrared - red, _float32(0.5) * noise_floor, _float32(0.5) * noise_floor + epsilon),
            )
            if has_blue:  # A yellow leaf has no red edge, but still absorbs blue.
                yellow_score = min(
                    _compute_margin(green, _float32(2.8) * blue, _float32(0.05) * leaf_brightness),
                    _compute_margin(green, _float32(0.7) * red, _float32(0.05) * leaf_brightness),
                )
                brightness_score = min(
                    _compute_margin(contrast, brown_threshold, _float32(0.4) * brown_threshold),
                    _compute_margin(infrared, _float32(0.56) * leaf_brightness, _float32(0.08) * leaf_brightness),
                )
                green_score = max(green_score, min(yellow_score, brightness_score))
            brown_score = min(
                min(
                    _compute_margin(contrast, brown_threshold, _float32(0.4) * brown_threshold),
                    _compute_margin(red_edge_height, _float32(-0.08), _float32(0.05)),
                ),
                min(
                    _compute_margin(infrared, _float32(0.56) * leaf_brightness, _float32(0.08) * leaf_brightness),
                    non_blue_score,
                ),
            )
            brown_score = min(
                brown_score,
                _compute_margin(contrast * (infrared + red), noise_floor, noise_floor + epsilon),
            )
            # An invalid pixel scores as weak background, so the cut includes it only between plant pixels.
            is_valid = abs(contrast) < np.inf
            green_scores[y, x] = min(max(green_score, -one), one) if is_valid else _float32(-0.3)
            brown_scores[y, x] = min(max(brown_score, -one), _float32(0.6)) if is_valid else _float32(-0.3)
    return green_scores, brown_scores
