"""Users' Zarr stores, which are registered and read in place."""

import shutil

import numpy as np
import pytest
import xarray as xr
import zarr
from conftest import get_computed_counts
from support.scans import VNIR, compute_cube_reflectance
from support.zarr_stores import CUBES, create_dataset
from zarr.storage import LocalStore  # xarray truncates a plain path at "#".

from phenomill.engine.readers.zarr.cube import ZarrCube
from phenomill.schemas.capture import Locator

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning")
TRAITS_QUERY = "SELECT plant_id, captured_at, organ, trait, value FROM traits WHERE instrument {} 'zarr' ORDER BY ALL"


@pytest.mark.parametrize(
    ("zarr_format", "axis_order", "encoding"),
    [
        (2, ("time", "y", "x", "wavelength"), {"chunks": (1, 50, 40, 48)}),
        (3, ("x", "wavelength", "time", "y"), {"chunks": (96, 5, 1, 64), "shards": (96, 25, 2, 128)}),
    ],
)
def test_ingest_registers_store_without_copy_and_matches_envi_traits(
    project_fixture, zarr_format, axis_order, encoding
):
    create_dataset(range(2), axis_order).to_zarr(
        LocalStore(project_fixture.camera / "a.zarr"), zarr_format=zarr_format, encoding={"counts": encoding}
    )
    for i in range(2):
        CUBES[i].write_envi(project_fixture.camera / f"00{i}_2026-05-04_2{1 + i}-00-00.hdr")
    assert project_fixture.process_sources().failures == []
    assert (
        project_fixture.fetch_rows(TRAITS_QUERY.format("="))
        == project_fixture.fetch_rows(TRAITS_QUERY.format("<>"))
        != []
    )
    assert len(list(project_fixture.project.store.root.glob("archive/*/*/counts"))) == 2
    ((capture_id,),) = project_fixture.fetch_rows("SELECT capture_id FROM captures WHERE source LIKE '%#1'")
    assert np.array_equal(project_fixture.project.capture(capture_id)["counts"], CUBES[1].counts)


def test_ingest_keeps_results_when_store_is_appended_within_chunk(project_fixture):
    store = project_fixture.camera / "a.zarr"
    create_dataset([0]).to_zarr(
        LocalStore(store), encoding={"counts": {"chunks": (3, 64, 96, 48)}, "time": {"units": "hours since 2026-01-01"}}
    )
    project_fixture.process_sources()
    create_dataset([1, 2, 3]).to_zarr(LocalStore(store), append_dim="time")
    assert get_computed_counts(project_fixture.process_sources()) == dict.fromkeys(
        ("new", "mask", "features", "traits"), 3
    )
    assert get_computed_counts(project_fixture.process_sources()) == {}
    assert project_fixture.fetch_rows("SELECT hour(captured_at), flags FROM captures ORDER BY plant_id") == [
        (hour, "") for hour in (21, 22, 23, 0)
    ]


@pytest.mark.parametrize("corruption", ["deleted", "truncated"])
def test_ingest_treats_unwritten_chunk_as_fill_and_deleted_chunk_as_error(project_fixture, phenomill, corruption):
    values = compute_cube_reflectance(CUBES[0]).astype("f4")
    values[:, 120:] = np.nan
    zarr.create_array(project_fixture.camera / "P1.zarr", data=values, chunks=(48, 40, 96), fill_value=np.nan)
    assert not (project_fixture.camera / "P1.zarr/c/0/3").exists()
    assert "--axes" in project_fixture.process_sources().failures[0]
    np.savetxt(project_fixture.directory / "nm.txt", VNIR)
    project_fixture.write_settings(source=(source := "axes = 'band,y,x'\nwavelengths = 'nm.txt'"))
    project_fixture.process_sources()
    assert project_fixture.fetch_rows("SELECT plant_id, status FROM captures") == [("P1", "done")]
    assert project_fixture.get_value("ndvi_mean") > 0.5

    chunk = project_fixture.camera / "P1.zarr/c/0/1/0"
    chunk.unlink() if corruption == "deleted" else chunk.write_bytes(b"")
    project_fixture.write_settings("traits.pixel_size_mm = 1", source)
    failures = project_fixture.process_sources().failures
    assert len(failures) == 2
    assert all("c/0/1/0 is missing" in failure for failure in failures)
    assert np.isnan(project_fixture.get_value("area_mm2"))


def test_ingest_registers_plant_by_day_array_with_shared_white_and_unwritten_slices(project_fixture):
    group = zarr.open_group(project_fixture.camera / "season", attributes={"experiment": "E"})
    names = ("plant", "day", "band", "row", "col")
    cube = group.create_array(
        "cube", shape=(2, 2, 48, 128, 96), chunks=(1, 1, 8, 128, 96), dtype=">u2", dimension_names=names
    )
    cube[0, 0], cube[1, 0] = CUBES[0].counts, CUBES[0].counts + 1
    for name, values, dimensions in (
        ("white", CUBES[0].white.mean(axis=1), ("band", "col")),
        ("wavelength", VNIR / 1000, ("band",)),
        ("plant", np.array([7, 9]), ("plant",)),
        ("time", np.array(["2026-05-04", "2026-05-05"], "M8[s]"), ("day",)),
    ):
        group.create_array(name, data=values, dimension_names=dimensions)
    group["wavelength"].attrs["units"] = "µm"
    assert [project_fixture.process_sources().failures for _ in range(2)] == [[], []]
    assert project_fixture.fetch_rows(
        "SELECT plant_id, experiment, day(captured_at), status, flags FROM captures ORDER BY 1, 4"
    ) == [row for plant in "79" for row in ((plant, "E", 4, "done", "no_dark"), (plant, "E", None, "pending", ""))]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_ingest_excludes_fill_value_and_reports_missing_store(project_fixture, zarr_format):
    values = compute_cube_reflectance(CUBES[0]).astype("f4")
    values[:, ::9] = np.nan
    dataset = xr.Dataset({"reflectance": (("wavelength", "y", "x"), values)}, {"wavelength": VNIR})
    dataset.to_zarr(
        LocalStore(project_fixture.camera / "P1.zarr"),
        zarr_format=zarr_format,
        encoding={"reflectance": {"_FillValue": -9999.0}},
    )
    project_fixture.process_sources()
    assert project_fixture.fetch_rows("SELECT min(value) > 0 FROM spectra") == [(True,)]
    shutil.rmtree(project_fixture.camera / "P1.zarr")
    assert "was the only copy" in project_fixture.process_sources().failures[0]
    assert (project_fixture.process_sources().failures, project_fixture.fetch_rows("SELECT status FROM captures")) == (
        [],
        [("failed",)],
    )


def test_ingest_rejects_white_with_axis_missing_from_scans(project_fixture):
    dataset = create_dataset(range(2))
    dataset.assign(white=dataset["white"].mean("line").rename(time="night").drop_vars(["night", "plant_id"])).to_zarr(
        LocalStore(project_fixture.camera / "a.zarr")
    )
    assert "white has the axis 'night'" in project_fixture.process_sources().failures[0]


@pytest.mark.parametrize("chunks", [(7, 5, 20), (30, 20, 40), (4, 20, 2)])
def test_zarr_cube_returns_source_values_for_random_slices(tmp_path, chunks):
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 4096, (40, 30, 20), np.uint16)
    zarr.create_array(tmp_path / "cube.zarr", name="counts", data=counts.transpose(1, 2, 0), chunks=chunks)
    cube = ZarrCube(Locator(str(tmp_path / "cube.zarr"), "counts", axes="y,x,band"))
    for _ in range(30):
        key = tuple(slice(*sorted(rng.choice(size + 1, 2, replace=False).tolist())) for size in counts.shape)
        key = key[: rng.integers(2, 4)]
        np.testing.assert_array_equal(cube[key], counts[key])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_ingest_fails_on_missing_coordinate_chunk_and_keeps_labels(project_fixture, tmp_path, zarr_format):
    create_dataset(range(2)).to_zarr(LocalStore(store := project_fixture.camera / "a.zarr"), zarr_format=zarr_format)
    project_fixture.process_sources()
    original_rows, chunk = (
        project_fixture.fetch_rows(TRAITS_QUERY.format("=")),
        store / "time" / ("0" if zarr_format == 2 else "c/0"),
    )
    chunk.rename(tmp_path / "chunk")
    assert [
        "missing chunk for coordinate time" in failure for failure in project_fixture.process_sources().failures
    ] == [True] * 2
    assert (
        project_fixture.process_sources().failures,
        project_fixture.fetch_rows("SELECT DISTINCT status FROM captures"),
    ) == (
        [],
        [("failed",)],
    )
    assert project_fixture.fetch_rows(TRAITS_QUERY.format("=")) == original_rows
    (tmp_path / "chunk").rename(chunk)
    assert (
        get_computed_counts(project_fixture.process_sources()),
        project_fixture.fetch_rows("SELECT DISTINCT status FROM captures"),
    ) == (
        {},
        [("done",)],
    )


def test_ingest_distinguishes_deleted_store_from_moved_store(project_fixture):
    for index, name in enumerate("ab"):
        create_dataset([index]).to_zarr(LocalStore(project_fixture.camera / f"{name}.zarr"))
    project_fixture.process_sources()
    shutil.rmtree(project_fixture.camera / "a.zarr")
    (project_fixture.camera / "later").mkdir()
    (project_fixture.camera / "b.zarr").rename(project_fixture.camera / "later/b.zarr")
    (failure,) = project_fixture.process_sources().failures
    assert "a.zarr/counts#0 is missing" in failure
    assert project_fixture.fetch_rows("SELECT plant_id, status FROM captures ORDER BY 1") == [
        ("000", "failed"),
        ("001", "done"),
    ]


def test_ingest_detects_changed_wavelengths_and_revised_excluded_capture(project_fixture, phenomill):
    create_dataset([0]).to_zarr(store := LocalStore(project_fixture.camera / "a.zarr"))
    project_fixture.process_sources()
    zarr.open_array(store, path="wavelength")[:] = VNIR + 20
    assert get_computed_counts(project_fixture.process_sources())["traits"] == 1
    assert project_fixture.fetch_rows("SELECT min(wavelength) FROM spectra") == [(420,)]
    phenomill(
        "exclude",
        f"{project_fixture.camera}/a.zarr/counts#0",
        "--reason",
        "blurred",
        "--project",
        project_fixture.directory,
    )
    create_dataset([1]).to_zarr(store, mode="w")
    assert any("still excluded (blurred)" in note for note in project_fixture.process_sources().notes)


def test_process_sources_measures_float16_like_float32(project_fixture):
    for name, dtype in (("half", "f2"), ("single", "f4")):
        values = ("wavelength", "y", "x"), compute_cube_reflectance(CUBES[0]).astype(dtype)
        xr.Dataset({"reflectance": values}, {"wavelength": VNIR}).to_zarr(
            LocalStore(project_fixture.camera / f"{name}.zarr")
        )
    assert project_fixture.process_sources().failures == []
    float16_ndvi, float32_ndvi = project_fixture.project.traits(trait="ndvi_mean", organ="plant")["value"]
    assert float16_ndvi == pytest.approx(float32_ndvi, abs=1e-3)


def test_ingest_keeps_white_reference_when_scale_factor_is_one(project_fixture):
    create_dataset([0]).to_zarr(store := LocalStore(project_fixture.camera / "a.zarr"), consolidated=False)
    zarr.open_group(store)["counts"].attrs["scale_factor"] = 1.0
    CUBES[0].write_envi(project_fixture.camera / "000_2026-05-04_21-00-00.hdr")
    project_fixture.process_sources()
    assert (
        project_fixture.fetch_rows(TRAITS_QUERY.format("="))
        == project_fixture.fetch_rows(TRAITS_QUERY.format("<>"))
        != []
    )
