"""Masks of simple plants and objects in a frame of `SHAPE`, for painting scenes."""

import numpy as np

SHAPE = (180, 200)
Y, X = np.mgrid[: SHAPE[0], : SHAPE[1]]


def draw_ellipse(center_y, center_x, half_length, half_width, angle=0.0):
    offsets = ((X - center_x) + 1j * (Y - center_y)) * np.exp(-1j * angle)
    return np.hypot(offsets.real / half_length, offsets.imag / half_width) <= 1


def draw_bar(center_y, center_x, half_length, half_width, angle=0.0):
    offsets = ((X - center_x) + 1j * (Y - center_y)) * np.exp(-1j * angle)
    return (abs(offsets.real) < half_length) & (abs(offsets.imag) < half_width)


LEAF_MASKS = [
    draw_ellipse(90 + 28 * np.sin(angle), 95 + 28 * np.cos(angle), 29, 9, angle) for angle in np.arange(6) * np.pi / 3
]
ROSETTE_MASK = np.any(LEAF_MASKS, axis=0)
SOIL_MASK = draw_ellipse(90, 95, 75, 75)


def paint_layers(background, *layers):
    """Return an image (channel, y, x) of the color or spectrum `background` under `layers` of (mask, color)."""
    image = np.ones(SHAPE) * np.array(background, float)[:, None, None]
    for mask, color in layers:
        image[:, mask] = np.array(color)[:, None]
    return image
