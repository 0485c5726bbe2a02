"""Reads of the tiles that contain plant pixels, compared with NumPy arrays."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from phenomill.engine.imaging.calibrate import calibrate
from phenomill.engine.imaging.cube import Block
from phenomill.engine.imaging.reduce import reduce_cube
from phenomill.engine.readers.scan import Scan
from phenomill.engine.storage import byte_ranges, codecs
from phenomill.engine.storage.archive import write_scan
from phenomill.engine.storage.groups import Group, GroupWriter
from phenomill.engine.storage.local_store import LocalStore
from phenomill.schemas.capture import Attributes, Description
from phenomill.schemas.errors import CorruptDataError


def archive_counts(directory, counts, is_band_major=False):
    description = Description(modality="hyperspectral", wavelengths=tuple(range(500, 500 + len(counts))))
    scan = Scan(counts, description, Attributes("P1", "camera"), is_band_major)
    key = write_scan(store := LocalStore(str(directory)), 1, scan).locator.url
    return Group(store, key)["counts"], directory / key


@settings(max_examples=30)
@given(
    seed=st.integers(0, 99),
    chunk_shape=st.tuples(st.integers(1, 5), st.integers(2, 9), st.integers(3, 14)),
    chunks_per_shard=st.tuples(*[st.integers(1, 4)] * 3),
    block=st.builds(Block, st.integers(1, 12), st.integers(1, 12)),
    has_segments=st.booleans(),
)
def test_reduce_cube_gives_same_result_from_tiles_as_from_array(
    tmp_path_factory, seed, chunk_shape, chunks_per_shard, block, has_segments
):
    rng, shard_shape = np.random.default_rng(seed), tuple(np.multiply(chunk_shape, chunks_per_shard).tolist())
    counts = rng.integers(1, 4096, (11, 10, 13), dtype=np.uint16)
    writer = GroupWriter(store := LocalStore(str(tmp_path_factory.mktemp("tiles"))), "group")
    array = writer.create_array("counts", ("band", "y", "x"), counts.shape, counts.dtype, shard_shape, chunk_shape)
    for position in np.ndindex(*-(-np.array(counts.shape) // shard_shape)):
        shard = counts[*map(slice, origin := np.multiply(position, shard_shape), origin + shard_shape, strict=True)]
        array.write_shard(origin.tolist(), np.split(shard, range(chunk_shape[0], len(shard), chunk_shape[0])))
    writer.close()
    (stored_counts := Group(store, "group")["counts"])[3:4, :5]  # This fills the cache.
    pixel_indices = np.flatnonzero(rng.random(130) < rng.random())
    pixel_indices = pixel_indices[np.argsort(rng.random(len(pixel_indices)) < 0.2, kind="stable")]
    segments = rng.integers(0, 5, len(pixel_indices), np.int32) if has_segments else None
    arguments = calibrate(counts.shape, ceiling=4000), pixel_indices, segments, np.eye(11)[[1, 3, 9]] / 3, block
    actual, expected = reduce_cube(stored_counts, *arguments), reduce_cube(counts, *arguments)
    np.testing.assert_array_equal(actual.planes, expected.planes)
    np.testing.assert_array_equal(actual.is_saturated[1], expected.is_saturated[1])
    if has_segments:
        np.testing.assert_allclose(actual.sums, expected.sums, rtol=1e-6)
        np.testing.assert_array_equal(actual.missing, expected.missing)


@pytest.mark.parametrize(("shape", "is_band_major"), [((5, 100, 301), False), ((9, 65, 1030), True)])
def test_write_scan_stores_wide_frame_in_tiles_that_xarray_reads(tmp_path, shape, is_band_major):
    counts = np.random.default_rng(0).integers(1, 4096, shape, dtype=np.uint16)
    stored_counts, path = archive_counts(tmp_path, counts, is_band_major)
    assert stored_counts.chunk[2] < 0.6 * shape[2]
    np.testing.assert_array_equal(stored_counts[...], counts, strict=True)
    np.testing.assert_array_equal(xr.open_zarr(path, chunks=None)["counts"], counts, strict=True)


def test_reduce_cube_decodes_each_plant_tile_once_and_no_other(tmp_path, monkeypatch):
    decoded_shapes, decode_chunk = [], codecs._decode_chunk
    monkeypatch.setattr(
        codecs, "_decode_chunk", lambda *args: (decoded_shapes.append(args[2].shape), decode_chunk(*args))
    )
    counts = np.random.default_rng(0).integers(1, 4096, (12, 128, 384), dtype=np.uint16)
    stored_counts, path = archive_counts(tmp_path, counts)
    stored_counts[5:6]  # Segmentation reads one band of all 6 tiles.
    arguments = calibrate(counts.shape), np.array([130, 70 * 384]), np.zeros(2, np.int32), np.eye(12)[:1]
    sums = reduce_cube(stored_counts, *arguments).sums[0]
    np.testing.assert_array_equal(sums, counts[:, 0, 130] + counts[:, 70, 0])
    assert decoded_shapes.count((4, 64, 128)) == 6 + 2 * 2

    content = bytearray((shard_path := path / "counts/c.0.0.0").read_bytes())
    content[len(content) // 12] ^= 1  # In the second of 18 chunks.
    shard_path.write_bytes(content)
    with pytest.raises(CorruptDataError, match=r"c\.0\.0\.0 is corrupt"):
        reduce_cube(stored_counts, *arguments)


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 200), st.integers(1, 50)), max_size=12))
def test_iter_ranges_yields_requested_bytes_in_order(tmp_path_factory, specifications):
    store = LocalStore(str(tmp_path_factory.mktemp("ranges")))
    contents = {"a": bytes(range(230)), "b": bytes(range(255, 25, -1))}
    for key, content in contents.items():
        store.write_bytes(key, content, durable=False)
    ranges = [(key, start, start + length) for key, start, length in specifications]
    expected = [contents[key][start:stop] for key, start, stop in ranges]
    assert list(store.iter_ranges(ranges)) == expected
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(byte_ranges, "_MAX_GAP_BYTES", 10)
        patch.setattr(byte_ranges, "_MAX_PENDING_BYTES", 60)
        assert list(byte_ranges.iter_remote_ranges(store.read_bytes, ranges)) == expected
