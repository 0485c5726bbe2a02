"""Counts that are read where they are: from ENVI files and from Zarr arrays with any chunks and codecs."""

from pathlib import Path

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numcodecs import Blosc, Delta, Zlib
from support.scans import write_envi
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec

from phenomill.engine.imaging.cube import TileRequest
from phenomill.engine.readers.formats import CaptureFinder, discover, open_scan
from phenomill.engine.readers.zarr.cube import ZarrCube
from phenomill.engine.storage.archive import write_scan
from phenomill.engine.storage.captures import StoredCapture
from phenomill.engine.storage.local_store import LocalStore
from phenomill.schemas.capture import Locator
from phenomill.schemas.errors import CorruptDataError, SourceUnavailableError
from phenomill.schemas.records import Capture, Pairing

COUNTS = np.random.default_rng(0).integers(1, 4000, (12, 150, 300), dtype="u2")
WAVELENGTHS = tuple(np.linspace(400, 1000, len(COUNTS)).tolist())
ZARR_OPTIONS = {
    "zstd": {},
    "gzip": {"compressors": [GzipCodec(level=1), Crc32cCodec()], "serializer": BytesCodec(endian="big")},
    "sharded": {"shards": (10, 100, 280), "compressors": BloscCodec(blocksize=2048)},
    "transposed": {"filters": [TransposeCodec(order=(2, 0, 1))]},
    "blosc": {"zarr_format": 2, "compressors": Blosc("zstd", 1, blocksize=2048)},
    "zlib": {"zarr_format": 2, "compressors": Zlib(), "dtype": ">u2"},
    "raw": {"zarr_format": 2, "compressors": None},
    "delta": {"zarr_format": 2, "filters": [Delta("u2")]},
}


def write_zarr(path, name, counts=COUNTS):
    array = zarr.create_array(path, shape=counts.shape, chunks=(5, 50, 70), **{"dtype": "u2"} | ZARR_OPTIONS[name])
    array[:] = counts
    return array


def register_counts(directory, candidate, locator):
    """Register `candidate` in a new store, and return a function that opens its counts."""
    store, scan = LocalStore(str(directory / "store")), open_scan(candidate, WAVELENGTHS)
    write_scan(store, 1, scan, locator)
    attributes, shape = scan.attributes, list(COUNTS.shape)
    capture = Capture("id", candidate.path, "hyperspectral", attributes, attributes, 1, locator, shape, "", "")
    return lambda: StoredCapture(store, capture, Pairing("id", 1)).counts


def assert_reads_match(cube):
    np.testing.assert_array_equal(cube[3:11, 60:149, 5:], COUNTS[3:11, 60:149, 5:])
    np.testing.assert_array_equal(cube.read_bands([0, 6, 8]), COUNTS[[0, 6, 8]])
    last_index = [(size - 1) // chunk_size for size, chunk_size in zip(cube.shape, cube.chunk, strict=True)]
    (tiles,) = cube.iter_tiles([TileRequest(range(last_index[0], last_index[0] + 1), [tuple(last_index[1:])])])
    expected = COUNTS[tuple(slice(index * size, None) for index, size in zip(last_index, cube.chunk, strict=True))]
    np.testing.assert_array_equal(tiles[0][tuple(map(slice, expected.shape))], expected)


@pytest.mark.parametrize(("interleave", "byte_order"), [("bil", 0), ("bip", 1), ("bsq", 0)])
def test_registered_cube_returns_ingested_counts_or_raises(tmp_path, interleave, byte_order):
    def write_counts(counts):
        return write_envi(tmp_path / "P1.hdr", counts, WAVELENGTHS, interleave, byte_order, offset=7)

    (candidate,) = discover(write_counts(COUNTS))
    open_counts = register_counts(tmp_path, candidate, Locator(candidate.files[1], "reader:envi"))
    assert_reads_match(cube := open_counts())
    altered_counts = COUNTS.copy()
    altered_counts[7, 130, 299] ^= 1
    write_counts(altered_counts)  # The cube is open, so this happens during a measurement.
    np.testing.assert_array_equal(cube[:, :128], COUNTS[:, :128])
    with pytest.raises(SourceUnavailableError, match="lines 128 to 149 of band 7 are not those that were ingested"):
        cube[:, :]
    Path(candidate.files[1]).write_bytes(b"\0" * 5000)
    with pytest.raises(SourceUnavailableError, match="became shorter"):
        cube[:, 64:]
    write_counts(COUNTS[:, :100])
    with pytest.raises(SourceUnavailableError, match=r"\(12, 100, 300\), expected uint16 \(12, 150, 300\)"):
        open_counts()[:1, :1]


@pytest.mark.parametrize("name", ["sharded", "delta"])
def test_registered_cube_detects_overwritten_zarr_chunk(tmp_path, name):
    array = write_zarr(tmp_path / "P1.zarr", name)
    (candidate,) = CaptureFinder().find_captures(str(tmp_path / "P1.zarr"), "band,y,x")
    open_counts = register_counts(tmp_path, candidate, candidate.locator)
    assert_reads_match(open_counts())
    array[11, 149, 299] = 0
    with pytest.raises(CorruptDataError, match="is altered: lines 100 to 149 of band 11"):
        open_counts()[:, :]


@pytest.fixture(scope="module")
def sparse_cubes(tmp_path_factory):
    """The counts, of which some chunks have only the fill value, and their cube for each of `ZARR_OPTIONS`."""
    directory, counts = tmp_path_factory.mktemp("zarr"), COUNTS[:, :120, :150].copy()
    counts[5:10, :50] = 0
    for name in ZARR_OPTIONS:
        write_zarr(directory / name, name, counts)
    return counts, [ZarrCube(Locator(str(directory), name)) for name in ZARR_OPTIONS]


@settings(max_examples=15)
@given(st.tuples(*(st.lists(st.integers(0, size), min_size=2, max_size=2).map(sorted) for size in (12, 120, 150))))
def test_zarr_cube_matches_numpy_for_any_codecs(sparse_cubes, bounds):
    counts, cubes = sparse_cubes
    key = tuple(slice(*pair) for pair in bounds)
    for cube in cubes:
        np.testing.assert_array_equal(cube[key], counts[key])


@pytest.mark.parametrize("name", ["zstd", "gzip", "sharded", "blosc", "zlib", "raw"])
def test_zarr_cube_rejects_truncated_chunk(tmp_path, name):
    write_zarr(tmp_path / "counts", name, COUNTS[:5, :50, :70])
    (path,) = (path for path in tmp_path.rglob("*0") if path.is_file())
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(CorruptDataError, match="is corrupt or truncated"):
        ZarrCube(Locator(str(tmp_path)))[:1, :]
