"""Find uniform squares in a color image, and the lattices that they form."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy import ndimage

_MAX_SEARCH_SIDE = 1100
_MIN_AREA = 16
_MAX_CHIP_COUNT = 400
MIN_LATTICE_SIZE = 6
_MAX_LATTICE_RADIUS = 5  # No two chips of a chart are more rows or columns apart.
_MAX_LATTICE_RESIDUAL = 0.22  # As a fraction of the pitch.


class Chips(NamedTuple):
    """Uniform squares: their `centers` (chip, 2) as x and y and `sides` (chip) in pixels, and `colors` (chip, 3)."""

    centers: np.ndarray
    sides: np.ndarray
    colors: np.ndarray


def iter_chip_sets(rgb: np.ndarray, gradient_limits: tuple[int, ...]) -> Iterator[Chips]:
    """Yield the squares in `rgb` (3, y, x) of uint8 within which the gradient is below each of `gradient_limits`."""
    step = -(-max(rgb.shape[1:]) // _MAX_SEARCH_SIDE)
    image = _downsample_image(rgb, step) if step > 1 else rgb
    gradient = _compute_gradient(image)
    labels = np.empty(gradient.shape, np.int32)
    for limit in gradient_limits:
        ndimage.label(gradient < limit, output=labels)
        sums = _sum_components(labels, int(labels.max()), image)
        sums = sums[sums[:, 0] >= _MIN_AREA]
        areas, (x, y, xx, yy, xy, *colors) = sums[:, 0], (sums[:, 1:] / sums[:, :1]).T
        variance_x, variance_y = xx - x * x + 1 / 12, yy - y * y + 1 / 12
        # A parallelogram with these moments has the area 12 × `spread`.
        spread = np.sqrt(variance_x * variance_y - (xy - x * y) ** 2)
        is_square = (areas > 0.85 * 12 * spread) & (variance_x + variance_y < 2.5 * spread)
        indices = np.flatnonzero(is_square)
        indices = indices[np.argsort(-areas[indices], kind="stable")[:_MAX_CHIP_COUNT]]
        # The gradient removes about one pixel from each side of a chip.
        sides = (np.sqrt(areas[indices]) + 2) * step
        yield Chips(np.c_[x, y][indices] * step + (step > 1) / 2, sides, np.transpose(colors)[indices])


def iter_lattices(chips: Chips) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the indices of the `chips` that form each square lattice, and their integer coordinates (chip, 2)."""
    offsets = chips.centers[None] - chips.centers[:, None]
    distances = np.hypot(offsets[..., 0], offsets[..., 1])
    is_similar = abs(np.log(chips.sides[None] / chips.sides[:, None])) < np.log(1.4)
    is_neighbor = is_similar & (distances > 0.9 * chips.sides) & (distances < 1.9 * chips.sides)
    is_used = np.zeros(len(distances), bool)
    for seed in np.argsort(-is_neighbor.sum(axis=1), kind="stable"):
        neighbors = np.flatnonzero(is_neighbor[seed])
        if len(neighbors) < 2 or is_used[seed]:
            continue
        first, *others = offsets[seed, neighbors[np.argsort(distances[seed, neighbors])]]
        perpendiculars = [other for other in others if abs(first @ other) < 0.35 * np.hypot(*first) * np.hypot(*other)]
        if not perpendiculars:
            continue
        indices = np.flatnonzero(is_similar[seed])
        is_member, coordinates = _grow_lattice(offsets[seed, indices], np.array([first, perpendiculars[0]]))
        if is_member.sum() >= MIN_LATTICE_SIZE:
            is_used[indices[is_member]] = True
            yield indices[is_member], coordinates[is_member]


def _grow_lattice(offsets: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return which `offsets` (chip, 2) from the seed lie on the lattice of `basis`, and their coordinates."""
    positions = offsets @ np.linalg.inv(basis)
    design = np.c_[offsets, np.ones(len(offsets))]
    is_member, coordinates = np.zeros(len(offsets), bool), positions
    for radius in range(1, _MAX_LATTICE_RADIUS + 1):
        coordinates = np.rint(positions)
        is_member = (abs(positions - coordinates).max(axis=1) < _MAX_LATTICE_RESIDUAL) & (
            abs(coordinates).max(axis=1) <= radius
        )
        if is_member.sum() < 3:
            break
        positions = design @ np.linalg.lstsq(design[is_member], coordinates[is_member])[0]
    return is_member, coordinates.astype(int)


@njit(cache=True, nogil=True)
def _downsample_image(rgb: np.ndarray, step: int) -> np.ndarray:
    """Return the mean of 2 × 2 pixels at every `step` pixels, which halves the noise."""
    image = np.empty((3, rgb.shape[1] // step, rgb.shape[2] // step), np.uint8)
    for channel in range(3):
        for y in range(image.shape[1]):
            upper_row, lower_row, output_row = rgb[channel, y * step], rgb[channel, y * step + 1], image[channel, y]
            for x in range(len(output_row)):
                left = np.uint64(x * step)
                right = left + np.uint64(1)
                output_row[x] = (2 + upper_row[left] + upper_row[right] + lower_row[left] + lower_row[right]) >> 2
    return image


def _compute_gradient(image: np.ndarray) -> np.ndarray:
    """Return the largest difference (y, x), in any channel, between the opposite neighbors of each pixel."""
    gradient = np.full(image.shape[1:], 255, np.uint8)
    pairs = (image[:, 1:-1, 2:], image[:, 1:-1, :-2]), (image[:, 2:, 1:-1], image[:, :-2, 1:-1])
    gradient[1:-1, 1:-1] = np.maximum(*((np.maximum(*pair) - np.minimum(*pair)).max(axis=0) for pair in pairs))
    return gradient


@njit(cache=True, nogil=True)
def _sum_components(labels: np.ndarray, label_count: int, image: np.ndarray) -> np.ndarray:
    """Return each component's sums (component, 9) of 1, x, y, x², y², xy and the three channels."""
    sums = np.zeros((label_count + 1, 9))
    for y in range(labels.shape[0]):
        x, row = 0, labels[y]
        while x < len(row):
            label, start, red, green, blue = row[x], x, 0, 0, 0
            while x < len(row) and row[x] == label:
                red, green, blue, x = red + image[0, y, x], green + image[1, y, x], blue + image[2, y, x], x + 1
            length, center = float(x - start), (start + x - 1) / 2
            moments = 1.0, center, float(y), center**2 + (length**2 - 1) / 12, float(y * y), center * y
            for index in range(6):
                sums[label, index] += length * moments[index]
            sums[label, 6] += red
            sums[label, 7] += green
            sums[label, 8] += blue
    return sums[1:]
