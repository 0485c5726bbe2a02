"""Reading color images, and telling them from previews and masks."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps
from support.color_images import write_image

from phenomill.engine.readers.formats import CaptureFinder, discover, open_scan
from phenomill.engine.readers.masks import read_mask
from phenomill.engine.readers.previews import PreviewFilter
from phenomill.engine.readers.scan import IncompleteCaptureError, NotACaptureError
from phenomill.schemas.errors import InputError

PIXELS_16 = np.random.default_rng(0).integers(0, 2**16, (24, 32, 3), "u2")
PIXELS = (PIXELS_16 >> 8).astype("u1")


def open_image_scan(path):
    (candidate,) = discover(path)
    return open_scan(candidate)


def read_pixels(path):
    scan = open_image_scan(path)
    shape, counts = scan.counts.shape, scan.counts[...]
    assert (scan.description.modality, shape, scan.counts.dtype) == ("rgb", counts.shape, counts.dtype)
    return counts.transpose(1, 2, 0)


def create_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


@pytest.mark.parametrize("pixels", [PIXELS, PIXELS_16], ids=["8", "16"])
@pytest.mark.parametrize("options", [None, {}, {"byteorder": ">"}, {"compression": "zlib"}, {"tile": (16, 16)}])
def test_open_scan_keeps_every_bit_of_png_and_tiff(tmp_path, pixels, options):
    if options is None:
        write_image(tmp_path / "a.png", pixels)
    else:
        tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", **options)
    np.testing.assert_array_equal(read_pixels(tmp_path), pixels, strict=True)


def test_open_scan_reads_lzw_planar_and_palette_images(tmp_path):
    np.testing.assert_array_equal(read_pixels(write_image(tmp_path / "a.tif", PIXELS, compression="tiff_lzw")), PIXELS)
    tifffile.imwrite(tmp_path / "b.tif", PIXELS.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(read_pixels(tmp_path / "b.tif"), PIXELS)
    palette_image = Image.fromarray(PIXELS).quantize()
    for name in ("c.png", "d.tif"):
        palette_image.save(tmp_path / name)
        np.testing.assert_array_equal(read_pixels(tmp_path / name), palette_image.convert("RGB"))


@pytest.mark.parametrize("pixels", [PIXELS, PIXELS_16], ids=["8", "16"])
def test_open_scan_keeps_alpha_only_if_it_varies(tmp_path, pixels):
    rgba = np.dstack([pixels, np.full_like(pixels[..., 0], np.iinfo(pixels.dtype).max)])
    np.testing.assert_array_equal(read_pixels(write_image(tmp_path / "a.png", rgba)), pixels)
    rgba[:5, :, 3] = 0
    np.testing.assert_array_equal(read_pixels(write_image(tmp_path / "a.png", rgba)), rgba)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("extension", ["jpg", "png", "tif"])
def test_open_scan_applies_exif_orientation(tmp_path, orientation, extension):
    path = write_image(tmp_path / f"a.{extension}", PIXELS, exif=create_exif(orientation))
    expected = Image.open(write_image(tmp_path / "reference" / path.name, PIXELS)).copy()
    expected.getexif()[ExifTags.Base.Orientation] = orientation
    np.testing.assert_array_equal(read_pixels(path), ImageOps.exif_transpose(expected))


def test_read_mask_gives_upright_mask_however_it_was_saved(tmp_path):
    stored_mask = PIXELS[..., 0] // 128
    upright_mask = np.rot90(stored_mask, -1)
    for mask, options in ((upright_mask, {}), (stored_mask, {}), (stored_mask, {"exif": create_exif(6)})):
        path = write_image(tmp_path / "mask.png", mask, **options)
        np.testing.assert_array_equal(read_mask(str(path), (32, 24), 6), upright_mask)
    with pytest.raises(InputError, match="is 32 × 24 pixels, but its capture is 24 × 32"):
        read_mask(str(write_image(path, stored_mask)), (32, 24))


def test_open_scan_takes_time_from_name_or_exif(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: "2026:05:04 09:30:00", 0x9011: "+02:00"}
    attributes = open_image_scan(write_image(tmp_path / "P1.JPG", PIXELS, exif=exif)).attributes
    assert (attributes.subject, attributes.clock, attributes.timezone) == ("P1", "2026-05-04T07:30:00", "UTC")
    attributes = open_image_scan(write_image(tmp_path / "P2_2026-06-01_10-00-00.jpg", PIXELS, exif=exif)).attributes
    assert (attributes.subject, attributes.clock) == ("P2", "2026-06-01T10:00:00")


def test_open_scan_reads_only_the_color_camera_of_lemnatec_directory(tmp_path):
    for camera in ("Vis_SV_90", "Fluo_SV_90", "IR_SV_90"):
        write_image(tmp_path / "M_P9" / camera / "0_0_0.png", PIXELS)
    (tmp_path / "M_P9/info.txt").write_text("IdTag: P9\nTimestamp: 04/11/2018 13:15:35\n")
    attributes = open_image_scan(tmp_path).attributes
    assert (attributes.subject, attributes.view, attributes.clock) == ("P9", "SV_90", "2018-04-11T13:15:35")


@pytest.mark.parametrize(
    ("name", "mode", "error_type", "message"),
    [
        ("a.jpg", "CMYK", InputError, "has the color mode CMYK"),
        ("a.tif", "CMYK", InputError, "has the color mode CMYK"),
        ("a.png", "L", NotACaptureError, "is not a color image"),
        ("a.png", "LA", NotACaptureError, "is not a color image"),
    ],
)
def test_open_scan_rejects_other_color_modes(tmp_path, name, mode, error_type, message):
    Image.fromarray(PIXELS).convert(mode).save(tmp_path / name)
    with pytest.raises(error_type, match=f"{name} {message}"):
        read_pixels(tmp_path)


def test_open_scan_rejects_gray_image_stored_as_rgb(tmp_path):
    with pytest.raises(NotACaptureError, match="channels are equal"):
        read_pixels(write_image(tmp_path / "a.png", PIXELS[..., [0, 0, 0]]))


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
@pytest.mark.parametrize("fraction", [0, 0.02, 0.5, 0.9])
def test_open_scan_reports_truncated_file_as_incomplete(tmp_path, name, fraction):
    content = (path := write_image(tmp_path / name, PIXELS)).read_bytes()
    path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(IncompleteCaptureError, match=name):
        read_pixels(path)


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_open_scan_rejects_huge_image_from_its_header(tmp_path, side):
    content = (path := write_image(tmp_path / "a.jpg", PIXELS)).read_bytes()
    size_offset = content.index(b"\xff\xc0") + 5
    path.write_bytes(content[:size_offset] + 2 * side.to_bytes(2) + content[size_offset + 4 :])
    with pytest.raises(InputError, match="exceeds the limit of 80,000,000 pixels"):
        open_image_scan(path)


def test_discover_leaves_out_previews_and_masks(tmp_path):
    captures = [
        "cubes/P1_2026-05-04_11-00-00.jpg",
        "photos/P1.jpg",
        "photos/P10.png",
        "photos/P2_stem.jpg",
        "stacks/S10.png",
    ]
    scans = ["cubes/P1_2026-05-04_10-00-00.hdr", "cubes/P1_2026-05-04_10-00-00.raw", "P2/capture/P2.hdr"]
    previews = ["cubes/P1_2026-05-04_10-00-00_rgb.png", "cubes/image.png", "P2/P2.png", "P2/results/RGBSCENE_P2.png"]
    others = [
        "photos/P1_mask.png",
        "photos/masks/P1.png",
        "stacks/S1.tif",
        "stacks/S1_fv_fm.png",
        "z/Z.png",
        "z/Z.zarr/0",
    ]
    for name in (*captures, *scans, *previews, *others):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    images = [candidate for candidate in discover(tmp_path) if candidate.modality == "rgb"]
    assert sorted(str(Path(image.path).relative_to(tmp_path)) for image in images) == captures
    with pytest.raises(NotACaptureError, match="is a preview"):
        open_image_scan(write_image(tmp_path / "cubes/overview.tif", PIXELS))


def test_find_captures_separates_images_from_masks_in_one_directory(tmp_path):
    paths = [str(write_image(tmp_path / name, PIXELS)) for name in ("P1.jpg", "P1.png", "P2.png")]
    for roots in ([str(tmp_path)], paths):
        finder = CaptureFinder(preview_filter=PreviewFilter((), [str(tmp_path)], roots))
        assert [candidate.path for root in roots for candidate in finder.find_captures(root)] == paths[::2]


def test_discover_finds_no_color_image_beside_real_cubes(samples_directory):
    for name in ("fluorescence", "hyperspectral/plantcv-corn-kernel", "hyperspectral/headwall-capture"):
        assert "rgb" not in {candidate.modality for candidate in discover(samples_directory / name)}
