"""Synthetic color images and color charts."""

import struct
import zlib

import numpy as np
from PIL import Image
from scipy import ndimage

GREEN = (70, 120, 45)
# The published sRGB values of the ColorChecker Classic.
CHIP_COLORS = np.array(
    list(
        bytes.fromhex(
            "735244 c29682 627a9d 576c43 8580b1 67bdaa d67e2c 505ba6 c15a63 5e3c6c 9dbc40 e0a32e"
            "383d96 469449 af363c e7c71f bb5695 0885a1 f3f3f2 c8c8c8 a0a0a0 7a7a79 555555 343434"
        )
    )
).reshape(4, 6, 3)


def draw_ellipse(shape, center, radii):
    y, x = np.ogrid[: shape[0], : shape[1]]
    return ((y - center[0]) / radii[0]) ** 2 + ((x - center[1]) / radii[1]) ** 2 <= 1


def draw_chart(pixels, center, pitch=18, angle=0.0, colors=CHIP_COLORS):
    """Paint a chart at `center` (y, x) into `pixels` (y, x, 3), and return the mask of its chips."""
    y, x = (np.indices(pixels.shape[:2]) - np.reshape(center, (2, 1, 1))) / pitch
    column, row = x * np.cos(angle) + y * np.sin(angle) + 3, y * np.cos(angle) - x * np.sin(angle) + 2
    pixels[(abs(column - 3) < 3.3) & (abs(row - 2) < 2.3)] = 25
    is_chip = (abs(column - 3) < 3) & (abs(row - 2) < 2) & (abs(column % 1 - 0.5) < 0.4) & (abs(row % 1 - 0.5) < 0.4)
    pixels[is_chip] = colors[row[is_chip].astype(int), column[is_chip].astype(int)]
    return is_chip


def add_camera_noise(pixels, seed=0, noise=1.5):
    """Return `pixels` (y, x, 3) slightly blurred and noisy, as uint8."""
    blurred = ndimage.gaussian_filter(pixels.astype(float), (0.4, 0.4, 0))
    return np.clip(blurred + np.random.default_rng(seed).normal(0, noise, pixels.shape), 0, 255).round().astype("u1")


def write_image(path, pixels, **options):
    """Write `pixels` (y, x, channel) with Pillow or, for a 16-bit PNG, which Pillow cannot write, by hand."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if pixels.dtype == np.uint8:
        Image.fromarray(pixels).save(path, **options)
        return path
    header = struct.pack(">IIBBBBB", *pixels.shape[1::-1], 16, {3: 2, 4: 6}[pixels.shape[2]], 0, 0, 0)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in pixels)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(lines), b"IEND")
    encoded_chunks = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(encoded_chunks))
    return path
