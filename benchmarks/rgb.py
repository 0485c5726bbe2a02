"""Time a 5-megapixel color image from its file to stored traits, through `phenomill run`, beside PlantCV.

Usage: rgb.py PLANTCV_PYTHON [IMAGE_COUNT]
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from nights import CORE_COUNT, create_nights, measure_capture_seconds, measure_peer, write_captures
from PIL import Image

from phenomill.engine.simulate.physiology import Plant
from phenomill.engine.simulate.scene import draw_side_view

SHAPE = (2056, 2454)
BACKGROUND_COLORS = [(228, 230, 226), (150, 152, 156), (40, 40, 44), (62, 48, 38)]  # Wall, lift, pot and soil.
SAVE_OPTIONS = {"png": {"compress_level": 3}, "jpg": {"quality": 92}}


def simulate_image():
    """Return a side view (y, x, 3) of a cereal with brown leaf tips, with sensor noise."""
    rng, scene_shape = np.random.default_rng(0), (SHAPE[0] // 2, SHAPE[1] // 2)
    scene = draw_side_view(Plant(1, 0.4, "drought", 1.2), scene_shape, rng, leaf_count=10, leaf_width=0.023)
    dead_fractions = scene.dead_fractions[:, None]
    colors = (1 - dead_fractions) * (72, 122, 48) + dead_fractions * (150, 120, 62)
    colors[: len(BACKGROUND_COLORS)] = BACKGROUND_COLORS
    image = Image.fromarray((scene.coverage @ colors).clip(0, 255).astype(np.uint8).reshape(*scene_shape, 3))
    pixels = np.asarray(image.resize(SHAPE[::-1], Image.Resampling.BILINEAR)) + rng.normal(0, 1.5, (*SHAPE, 3))
    return pixels.clip(0, 255).round().astype(np.uint8)


def write_images(directory, pixels, extension, image_count):
    """Write `image_count` distinct, shifted copies of `pixels`, and return their directories."""

    def save_image(path, shift):
        Image.fromarray(np.roll(pixels, shift, axis=1)).save(path, **SAVE_OPTIONS[extension])

    with ThreadPoolExecutor(CORE_COUNT) as pool:
        futures = []
        directories = write_captures(
            directory,
            lambda parent, index: futures.append(
                pool.submit(save_image, parent / f"P{index}_2026-05-04_09-30-00.{extension}", index)
            ),
            image_count,
        )
    for future in futures:
        future.result()
    return directories


def main(peer_python, image_count=34):
    pixels, peer_script = simulate_image(), Path(__file__).with_name("peer_plantcv_rgb.py")
    print(f"| 5-megapixel image → archive → stored traits, {CORE_COUNT} cores | phenomill | PlantCV | Ratio |")
    print("|---|---|---|---|")
    for extension in SAVE_OPTIONS:
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            image_directories = write_images(directory / "images", pixels, extension, int(image_count))
            nights = create_nights(directory, image_directories)
            seconds = measure_capture_seconds(nights)
            peer_seconds, _ = measure_peer([peer_python, peer_script, next(image_directories[0].iterdir())])
        label = {"png": "PNG", "jpg": "JPEG"}[extension]
        print(
            f"| {label} | {seconds * 1000:.0f} ms | {peer_seconds * 1000:.0f} ms | {peer_seconds / seconds:.1f}× |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
