"""Packed values, declared scales, time offsets, and files that other software writes."""

import gzip

import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from support.scans import write_envi
from support.synthetic import (
    EXPECTED,
    HALOGEN,
    PLANT,
    SCENE,
    WAVELENGTHS,
    create_uniform_cube,
    read_traits,
    simulate_camera_counts,
    write_capture,
)
from zarr.storage import LocalStore

from phenomill.engine.readers.formats import discover, open_scan
from phenomill.engine.readers.scan import NotACaptureError
from phenomill.schemas.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning")
DIMENSIONS = ("wavelength", "y", "x")
COUNTS, WHITE, DARK = (
    simulate_camera_counts(reflectance, seed=seed)
    for seed, reflectance in enumerate((SCENE, create_uniform_cube(1), create_uniform_cube(0)))
)
SCALED_REFLECTANCE = simulate_camera_counts(SCENE, 10000, 0)
BAND_GAINS = np.linspace(1, 3, len(WAVELENGTHS))


def format_list(key, values):
    return f"{key} = {{{', '.join(map(str, np.broadcast_to(values, WAVELENGTHS.shape)))}}}\n"


def open_only_scan(path, wavelengths=None):
    (candidate,) = [candidate for candidate in discover(path) if candidate.modality not in ("white", "dark")]
    return open_scan(candidate, wavelengths)


def write_zarr(path, coordinates=None, encoding=None, **variables):
    """Write a Zarr store. `variables` are (values, attributes); references get a separate line axis."""
    dataset = xr.Dataset(
        {
            name: (DIMENSIONS if values.shape == SCENE.shape else ("wavelength", "line", "x"), values, attributes)
            for name, (values, attributes) in variables.items()
        },
        {"wavelength": WAVELENGTHS} | (coordinates or {}),
    )
    dataset.to_zarr(LocalStore(path), encoding=encoding, consolidated=False)


def assert_expected_indices(project_fixture, plant_ids):
    assert project_fixture.process_sources().failures == []
    assert {plant_id for (plant_id,) in project_fixture.fetch_rows("SELECT plant_id FROM captures")} == set(plant_ids)
    for plant_id in plant_ids:
        assert read_traits(project_fixture.project, plant_id)[0] == pytest.approx(EXPECTED, abs=0.003), plant_id


def test_process_applies_envi_gains_and_offsets(project_fixture):
    scale, offset = "reflectance scale factor = 10000\n", format_list("data offset values", -1000)
    divided_counts = (SCALED_REFLECTANCE / BAND_GAINS[:, None, None]).round().astype("u2")
    captures = {
        "offset": (SCALED_REFLECTANCE + 1000, scale + offset),
        "gains": (divided_counts, scale + format_list("data gain values", BAND_GAINS)),
        "unscaled": (SCALED_REFLECTANCE + 1000, "data gain values = {0.0001}\ndata offset values = {-0.1}"),
        "repeated": (SCALED_REFLECTANCE, scale + format_list("data gain values", 1e-4)),
        "direct": (
            divided_counts + 500,
            format_list("data reflectance gain values", BAND_GAINS / 1e4)
            + format_list("data reflectance offset values", -500 * BAND_GAINS / 1e4),
        ),
    }
    for name, (counts, extra_fields) in captures.items():
        write_capture(project_fixture.camera, name, counts, extra=extra_fields)
    write_capture(project_fixture.camera, "raw", 2 * COUNTS + 2000, WHITE, DARK, "data gain values = 0.5\n" + offset)
    (shared_directory := project_fixture.camera / "shared").mkdir()
    write_capture(shared_directory, "white", WHITE + 1000, extra=offset)
    write_capture(shared_directory, "dark", DARK)
    write_capture(shared_directory, "P1", COUNTS)
    assert_expected_indices(project_fixture, [*captures, "raw", "P1"])


@pytest.mark.parametrize("lamp", [HALOGEN, np.full_like(HALOGEN, 3000)], ids=["halogen", "flat"])
def test_process_uses_references_with_scale_factor_only_for_raw_counts(project_fixture, lamp):
    counts, white = simulate_camera_counts(SCENE, lamp), simulate_camera_counts(create_uniform_cube(1), lamp, seed=1)
    resonon_fields = "reflectance scale factor = 8190\nceiling = 8190\n"
    write_capture(project_fixture.camera, "counts", counts, white, DARK, "reflectance scale factor = 4095")
    write_capture(project_fixture.camera, "scaled", SCALED_REFLECTANCE, white, DARK, "reflectance scale factor = 10000")
    (shared_directory := project_fixture.camera / "shared").mkdir()
    for name, cube in (("resonon", counts + 1), ("white", white + 1), ("dark", DARK + 1)):
        write_capture(shared_directory, name, cube, extra=resonon_fields)
    write_capture(shared_directory, "processed", SCALED_REFLECTANCE + 1, extra="reflectance scale factor = 10000")
    assert_expected_indices(project_fixture, ["counts", "scaled", "resonon", "processed"])


def test_open_scan_treats_sensor_range_scale_as_raw(tmp_path):
    header = write_capture(tmp_path, "P1", COUNTS, extra="reflectance scale factor = 8190\nceiling = 8190\n")
    description = open_only_scan(header).description
    assert (description.scale, description.ceiling, description.is_raw) == (None, 8190, True)


def test_process_unpacks_zarr_values_before_applying_units(project_fixture):
    def create_encoding(scale_factor, add_offset=0):
        return {"dtype": "u2", "scale_factor": scale_factor, "add_offset": add_offset, "_FillValue": 65535}

    camera_directory, references = project_fixture.camera, {"white": (WHITE, {}), "black": (DARK, {})}
    write_zarr(
        camera_directory / "fraction.zarr",
        encoding={"cube": create_encoding(1e-4, -0.1)},
        cube=(SCALED_REFLECTANCE / 1e4, {"units": "1"}),
    )
    write_zarr(
        camera_directory / "percent.zarr",
        encoding={"cube": create_encoding(0.01)},
        cube=(SCALED_REFLECTANCE / 100, {"units": "%"}),
    )
    write_zarr(
        camera_directory / "text.zarr", cube=(SCALED_REFLECTANCE, {"scale_factor": "0.0001", "add_offset": "0.0"})
    )
    write_zarr(
        camera_directory / "counts.zarr",
        encoding={"cube": create_encoding(0.5, -8)},
        cube=(1.0 * COUNTS, {}),
        **references,
    )
    write_zarr(camera_directory / "tagged.zarr", cube=(COUNTS, {"scale_factor": 1 / 4095}), **references)
    write_zarr(camera_directory / "divided.zarr", cube=(SCALED_REFLECTANCE, {"scale_factor": 1e-4}), **references)
    meter_coordinates = {"wavelength": ("wavelength", (WAVELENGTHS * 1e-9).astype("f4"), {"units": "meter"})}
    write_zarr(camera_directory / "meters.zarr", meter_coordinates, reflectance=(SCENE.astype("f4"), {}))
    assert_expected_indices(project_fixture, ["fraction", "percent", "text", "counts", "tagged", "divided", "meters"])
    assert project_fixture.fetch_rows("SELECT plant_id FROM captures WHERE contains(flags, 'no_dark')") == []


@pytest.mark.parametrize(
    ("name", "attributes", "flags"),
    [
        ("radiance", {}, ("radiance",)),
        ("cube", {"units": "W m-2 sr-1 nm-1"}, ("radiance",)),
        ("cube", {"units": "counts"}, ()),
    ],
)
def test_open_scan_does_not_treat_packed_radiance_or_counts_as_reflectance(tmp_path, name, attributes, flags):
    write_zarr(tmp_path / "P1.zarr", **{name: (COUNTS, attributes | {"scale_factor": 1e-4})})
    description = open_only_scan(tmp_path).description
    assert (description.scale, description.flags) == (None, flags)


def test_process_applies_zarr_fluorescence_offset(project_fixture):
    frames = np.random.default_rng(0).normal([1000 + level * PLANT for level in (600, 3000)], 5).astype("u2")
    dataset = xr.Dataset({"f": (("frame", "y", "x"), frames, {"add_offset": -1000})}, {"role": ("frame", ["fo", "fm"])})
    dataset.to_zarr(LocalStore(project_fixture.camera / "P1.zarr"))
    project_fixture.process_sources()
    assert project_fixture.get_value("fv_fm_mean") == pytest.approx(0.8, abs=0.002)


def create_candidate_with_time_units(directory, units):
    write_zarr(directory / "P1.zarr", {"time": ((), 90, {"units": units})}, reflectance=(SCENE[:], {}))
    (candidate,) = discover(directory)
    return candidate


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [
        *((f" 08:00:00{offset}", "07:30:00Z") for offset in (" +2:00", " +0200", "+02", " +02:00", " 2:00", " UTC+2")),
        (" 08:00:00 -6:00", "15:30:00Z"),
        ("T08:00:00.0+05:30", "04:00:00Z"),
        (" 08:00 UTC", "09:30:00Z"),
        ("T08:00:00Z", "09:30:00Z"),
        (" -02:00", "03:30:00Z"),
        (" 08:00:00", "09:30:00"),
        ("", "01:30:00"),
    ],
)
def test_discover_converts_zarr_time_offsets_to_utc(tmp_path, suffix, expected):
    assert (
        create_candidate_with_time_units(tmp_path, f"minutes since 2026-05-04{suffix}").labels["clock"]
        == f"2026-05-04T{expected}"
    )


def test_discover_rejects_zarr_time_units_with_zone_name(tmp_path):
    assert "08:00 CEST" in str(create_candidate_with_time_units(tmp_path, "minutes since 2026-05-04 08:00 CEST").error)


@pytest.mark.parametrize("offset", ["+2:00", "+0200", "+02", " +02:00"])
def test_open_scan_converts_envi_time_offsets_to_utc(tmp_path, offset):
    header = write_capture(tmp_path, "P1", COUNTS, extra=f"acquisition time = 2026-05-04T09:30:00{offset}")
    attributes = open_only_scan(header).attributes
    assert (attributes.clock, attributes.timezone) == ("2026-05-04T07:30:00", "UTC")


@pytest.mark.parametrize(
    "text",
    [
        "wavelengths = {500, 600, 700}",
        "wavelength = [  500   600\n 700]",
        "Wavelength = (500; 600; 700)",
        "wavelength = {[500, 600, 700]}",
    ],
)
def test_open_scan_accepts_envi_wavelength_spellings(tmp_path, text):
    header = write_envi(tmp_path / "P1.hdr", COUNTS[:3], extra=text)
    assert open_only_scan(header).description.wavelengths == (500, 600, 700)


@pytest.mark.parametrize("name", ["P1.raw", "P1.raw.gz", "P1.gz"])
def test_open_scan_reports_gzip_compression(tmp_path, name):
    header = write_capture(tmp_path, "P1", COUNTS)
    content = (tmp_path / "P1.raw").read_bytes()
    (tmp_path / "P1.raw").unlink()
    (tmp_path / name).write_bytes(gzip.compress(content))
    with pytest.raises(InputError, match=f"{name} is gzip-compressed"):
        open_only_scan(header)


@pytest.mark.parametrize(
    "counts", [COUNTS, DARK, COUNTS.astype("f4"), SCENE.astype("f4"), SCALED_REFLECTANCE.astype("i2")]
)
@pytest.mark.parametrize("order", [0, 1])
def test_open_scan_accepts_undeclared_byte_order_only_if_little_endian(tmp_path, counts, order):
    header = write_envi(tmp_path / "P1.hdr", counts, WAVELENGTHS, byte_order=order)
    header.write_text(header.read_text().replace(f"byte order = {order}\n", ""))
    if order:
        with pytest.raises(InputError, match=r"P1\.hdr has no 'byte order', and its values look big-endian"):
            open_only_scan(header)
    else:
        np.testing.assert_array_equal(open_only_scan(header).counts[...], counts)


def test_discover_treats_black_references_as_dark(tmp_path):
    for name in ("blackReference", "BLACKREF_P1", "P1", "black"):
        write_capture(tmp_path, name, DARK)
    actual = {candidate.stem: (candidate.modality, list(candidate.companions)) for candidate in discover(tmp_path)}
    assert actual == {"P1": ("hyperspectral", ["dark"]), "black": ("hyperspectral", []), "blackReference": ("dark", [])}


def test_open_scan_reads_rgb_tagged_tiff_only_with_frame_table(tmp_path):
    frames = np.array([level * PLANT for level in (600, 3000, 900, 1500)], "u2")
    tifffile.imwrite(path := tmp_path / "P1.tif", frames, photometric="rgb", planarconfig="separate")
    with pytest.raises(NotACaptureError, match="tagged as a color image"):
        open_only_scan(path)
    (tmp_path / "frames.csv").write_text("role\nfo\nfm\nf_light\nfm_light\n")
    np.testing.assert_array_equal(open_only_scan(path).counts[...], frames)
    tifffile.imwrite(path, np.full((9, 9, 4), (70, 120, 45, 255), "u1"))
    assert open_only_scan(path).description.modality == "rgb"


def test_process_unpacks_multichannel_tiff_by_gdal_tags(project_fixture):
    items = "".join(
        f'<Item name="{role.upper()}" sample="{band}" role="{role}">{value}</Item>'
        for band in range(len(WAVELENGTHS))
        for role, value in (("offset", -0.1), ("scale", 0.0001))
    )
    tifffile.imwrite(
        project_fixture.camera / "P1.tif",
        np.moveaxis(SCALED_REFLECTANCE + 1000, 0, 2),
        photometric="rgb",
        extrasamples=["unspecified"] * (len(WAVELENGTHS) - 3),
        extratags=[(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>", False)],
    )
    np.savetxt(project_fixture.directory / "bands.txt", WAVELENGTHS)
    project_fixture.write_settings(source="wavelengths = 'bands.txt'")
    assert_expected_indices(project_fixture, ["P1"])


@pytest.mark.parametrize(("zarr_format", "level_path"), [(2, "{}"), (3, "{}"), (3, "scale{}/image")])
def test_process_ingests_ome_zarr_pyramid_as_one_capture(project_fixture, zarr_format, level_path):
    group = zarr.open_group(LocalStore(project_fixture.camera / "P1.ome.zarr"), zarr_format=zarr_format)
    for level in range(3):
        group.create_array(level_path.format(level), data=SCENE[None, :, None, :: 2**level, :: 2**level].astype("f4"))
    group.create_array("labels/plant/0", data=PLANT[None, None, None].astype("u1"))
    multiscale = {
        "axes": [{"name": name} for name in "tczyx"],
        "datasets": [{"path": level_path.format(n)} for n in range(3)],
    }
    metadata = {"multiscales": [multiscale]}
    group.attrs.update(metadata if zarr_format == 2 else {"ome": metadata})
    np.savetxt(project_fixture.directory / "bands.txt", WAVELENGTHS)
    project_fixture.write_settings(source="wavelengths = 'bands.txt'")
    assert_expected_indices(project_fixture, ["P1"])
    assert project_fixture.get_value("area_px") == PLANT.sum()


@pytest.mark.parametrize("line_range", [slice(None), slice(42, 47)], ids=["sampled", "between_sampled_lines"])
@pytest.mark.parametrize(("name", "factor", "expected"), [("P1_refl", 100, 100), ("P1", 4000, None), ("P1", 1, 1)])
def test_open_scan_infers_scale_without_masked_background(tmp_path, line_range, name, factor, expected):
    counts = np.zeros(SCENE.shape, "f4")
    counts[:, line_range, 58:62] = factor * SCENE[:, line_range, 58:62]
    assert open_only_scan(write_capture(tmp_path, name, counts)).description.scale == expected


@pytest.mark.parametrize(("factor", "expected"), [(1, (1, ("reflectance_assumed",))), (10000, (10000, ()))])
def test_open_scan_ignores_scale_factor_that_was_already_applied(tmp_path, factor, expected):
    header = write_capture(tmp_path, "P1", (factor * SCENE).astype("f4"), extra="reflectance scale factor = 10000")
    description = open_only_scan(header).description
    assert (description.scale, description.flags) == expected


def test_open_scan_accepts_uniform_gain_list_of_another_length(tmp_path):
    header = write_envi(
        tmp_path / "P1.hdr", SCALED_REFLECTANCE[:3], WAVELENGTHS[:3], extra=format_list("data gain values", 1e-4)
    )
    assert open_only_scan(header).description.scale == pytest.approx(10000)


def test_open_scan_excludes_ignore_value_from_byte_order_check(tmp_path):
    counts = np.where(PLANT & (abs(np.arange(120) - 60) < 6), SCENE, np.finfo("f4").min).astype("f4")
    header = write_capture(tmp_path, "P1", counts, extra="data ignore value = -3.4028235e+38")
    header.write_text(header.read_text().replace("byte order = 0\n", ""))
    np.testing.assert_array_equal(open_only_scan(header).counts[...], counts)


@pytest.mark.parametrize("suffix", [" 123", " 100", "-123"])
def test_open_scan_does_not_parse_milliseconds_as_utc_offset(tmp_path, suffix):
    header = write_capture(
        tmp_path, "P1", COUNTS, extra=f"acquisition date = 2026-05-04\nstart time = 09:30:00{suffix}"
    )
    attributes = open_only_scan(header).attributes
    assert (attributes.clock, attributes.timezone) == ("2026-05-04T09:30:00", None)


def test_discover_finds_full_resolution_of_xarray_pyramid(tmp_path):
    for level in range(2):
        variables = {"reflectance": (DIMENSIONS, SCENE[:, :: 2**level, :: 2**level])}
        dataset = xr.Dataset(variables, {"wavelength": WAVELENGTHS})
        dataset.to_zarr(LocalStore(tmp_path / "P1.zarr"), group=str(level), consolidated=False)
    multiscale = {"datasets": [{"path": "0"}, {"path": "1"}]}
    zarr.open_group(LocalStore(tmp_path / "P1.zarr")).attrs["multiscales"] = [multiscale]
    (candidate,) = [candidate for candidate in discover(tmp_path) if not candidate.error]
    assert (candidate.stem, open_scan(candidate).counts.shape) == ("P1", SCENE.shape)
