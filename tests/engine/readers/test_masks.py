import os

import numpy as np
import pytest
from PIL import Image, ImageFilter

from phenomill.engine.readers.listing import Listing
from phenomill.engine.readers.masks import MaskError, find_mask_files, read_mask

Y, X = np.mgrid[:96, :128]
PLANT = (np.hypot((Y - 40) / 14, (X - 50) / 30) < 1) | ((abs(X - 70) < 3) & (Y > 40))
GRAY = Image.fromarray(PLANT * np.uint8(255))
PHOTOGRAPH = (np.random.default_rng(0).integers(0, 40, (96, 128, 3)) + 2 * X[..., None] // 3 + 20).astype(np.uint8)


def compose_image(*channels):
    return Image.fromarray(np.dstack([np.broadcast_to(channel, PLANT.shape) for channel in channels]).astype(np.uint8))


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("bilevel.png", GRAY.convert("1")),
        ("opaque.png", GRAY.convert("RGBA")),
        ("palette.png", compose_image(0, 128 * PLANT, 0).quantize(2)),
        ("labels.png", Image.fromarray((PLANT * (1 + X // 20)).astype(np.uint8))),
        ("colored_leaves.png", compose_image(PLANT * np.where(X < 50, 60, 255), 0, 0)),
        ("16_bit.png", Image.fromarray(PLANT * np.uint16(65535))),
        ("float.tif", Image.fromarray(PLANT.astype(np.float32))),
        ("gray_background.bmp", Image.fromarray(np.where(PLANT, 255, 20).astype(np.uint8))),
        ("black_on_transparent.png", compose_image(0, 0, 0, 255 * PLANT)),
        ("translucent_layer.png", compose_image(255, 0, 0, 100 * PLANT)),
        ("erased.png", compose_image(*[255 * (PLANT | (X > 110))] * 3, 255 * (X <= 110))),
        ("cutout.png", Image.fromarray(PHOTOGRAPH * PLANT[..., None])),
        ("transparent_cutout.png", compose_image(*PHOTOGRAPH.transpose(2, 0, 1), 255 * PLANT)),
        ("gray.jpg", GRAY),
        ("color.jpg", GRAY.convert("RGB")),
        ("antialiased.png", GRAY.filter(ImageFilter.GaussianBlur(0.5))),
        ("soft_brush.png", GRAY.filter(ImageFilter.GaussianBlur(1.5))),
        ("soft_brush.jpg", GRAY.filter(ImageFilter.GaussianBlur(1.5))),
    ],
)
def test_read_mask_accepts_the_output_of_image_editors(tmp_path, name, image):
    image.save(tmp_path / name)
    error_count = np.count_nonzero(read_mask(str(tmp_path / name), PLANT.shape) != PLANT)
    assert error_count <= (0.015 * PLANT.sum() if "soft" in name else 0)


@pytest.mark.parametrize("value", [0, 255])
@pytest.mark.parametrize("name", ["uniform.png", "uniform.jpg"])
def test_read_mask_accepts_an_empty_or_full_frame(tmp_path, name, value):
    Image.new("RGB", (128, 96), (value,) * 3).save(tmp_path / name)
    assert (read_mask(str(tmp_path / name), PLANT.shape) == bool(value)).all()


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (GRAY.resize((64, 48)), "is 64 × 48 pixels, but its capture is 128 × 96"),
        (Image.fromarray(~PLANT), "seems inverted"),
        (Image.fromarray(np.where(PLANT[..., None], np.uint8(255), PHOTOGRAPH)), "is a photograph"),
    ],
)
def test_read_mask_rejects_unusable_images(tmp_path, image, message):
    image.save(path := tmp_path / "mask.png")
    with pytest.raises(MaskError, match=f"{path} {message}"):
        read_mask(str(path), PLANT.shape)


def test_find_mask_files_prefers_the_capture_id_and_the_newest_format(tmp_path):
    for modified_seconds, name in enumerate(["ab12.png", "ab12.JPG", "P1_mask.png", "P1_stem.tif", "P2.jpg"]):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (modified_seconds, modified_seconds))
    listing = Listing(str(tmp_path))
    assert find_mask_files(listing, "ab12", ["P1"]) == {
        "mask": f"{tmp_path}/ab12.JPG",
        "stem": f"{tmp_path}/P1_stem.tif",
    }
    assert find_mask_files(listing, None, ["P2"]) == {}
