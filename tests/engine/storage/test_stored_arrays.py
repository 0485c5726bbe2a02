"""Stored arrays, compared with zarr-python as an independent implementation of the specification."""

import json

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from zarr.codecs import BloscCodec, Crc32cCodec

from phenomill.engine.storage.arrays import StoredArray
from phenomill.engine.storage.groups import Group, GroupWriter
from phenomill.engine.storage.local_store import LocalStore
from phenomill.schemas.errors import StorageError

SHAPES = st.tuples(*[st.integers(1, 9)] * 3)
CHUNK_SHAPES = st.tuples(st.integers(1, 4), st.integers(2, 9), st.integers(3, 9))
BOXES = st.tuples(*[st.builds(slice, st.none() | st.integers(-3, 10), st.none() | st.integers(-3, 10))] * 3)
DTYPES = st.sampled_from(["u1", "u2", "i2", "i4", "u8", "f4", "f8"]).map(np.dtype)


def generate_counts(shape, dtype):
    return np.random.default_rng(0).integers(1, 120, shape).astype(dtype)


def write_group(directory, values, shard_shape, chunk_shape):
    group = GroupWriter(store := LocalStore(str(directory)), "group")
    array = group.create_array("cube", ("band", "y", "x"), values.shape, values.dtype, shard_shape, chunk_shape)
    for position in np.ndindex(*-(-np.array(values.shape) // shard_shape)):
        origin = (np.array(position) * shard_shape).tolist()
        block = values[tuple(slice(start, start + size) for start, size in zip(origin, shard_shape, strict=True))]
        array.write_shard(origin, np.split(block, range(chunk_shape[0], len(block), chunk_shape[0])))
    group.write_array("whole", ("band", "y", "x"), values)
    group.close()
    return Group(store, "group")


@given(shape=SHAPES, chunk_shape=CHUNK_SHAPES, chunks_per_axis=st.integers(1, 3), dtype=DTYPES, box=BOXES)
def test_write_shard_round_trips_and_is_readable_by_zarr_python(
    tmp_path_factory, shape, chunk_shape, chunks_per_axis, dtype, box
):
    directory, values = tmp_path_factory.mktemp("arrays"), generate_counts(shape, dtype)
    group = write_group(directory, values, tuple(chunks_per_axis * size for size in chunk_shape), chunk_shape)
    for name in ("cube", "whole"):
        np.testing.assert_array_equal(group[name][box], values[box], strict=True)
        np.testing.assert_array_equal(zarr.open_array(directory / "group" / name, mode="r")[...], values, strict=True)


@given(shape=SHAPES, chunk_shape=CHUNK_SHAPES, dtype=DTYPES, box=BOXES)
def test_getitem_reads_shards_written_by_zarr_python(tmp_path_factory, shape, chunk_shape, dtype, box):
    directory, values = tmp_path_factory.mktemp("arrays"), generate_counts(shape, dtype)
    zarr.create_array(
        directory / "cube",
        data=values,
        chunks=chunk_shape,
        shards=tuple(2 * size for size in chunk_shape),
        compressors=[BloscCodec(cname="lz4"), Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
    )
    array = StoredArray(LocalStore(str(directory)), "cube", json.loads((directory / "cube/zarr.json").read_text()))
    np.testing.assert_array_equal(array[box], values[box], strict=True)


@given(shape=st.tuples(st.integers(1, 4), st.integers(50, 260), st.integers(100, 700)), dtype=DTYPES)
def test_decode_chunk_round_trips_multiple_blosc_blocks_and_odd_lengths(tmp_path_factory, shape, dtype):
    values = generate_counts(shape, dtype)
    group = write_group(tmp_path_factory.mktemp("arrays"), values, shape, shape)
    for name in ("cube", "whole"):
        np.testing.assert_array_equal(group[name][...], values, strict=True)


@pytest.mark.parametrize("name", ["cube", "whole"])
@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_getitem_names_file_with_changed_byte_or_truncation(tmp_path, name, dtype):
    group = write_group(tmp_path, generate_counts((3, 4, 5), dtype), (4, 4, 5), (2, 2, 5))
    original_bytes = (path := tmp_path / "group" / name / "c.0.0.0").read_bytes()
    altered_contents = [
        original_bytes[:index] + bytes([byte ^ 16]) + original_bytes[index + 1 :]
        for index, byte in enumerate(original_bytes)
    ]
    for content in [
        *altered_contents,
        *(original_bytes[:length] for length in range(len(original_bytes))),
        bytes(len(original_bytes)),
        bytes(4),
    ]:
        path.write_bytes(content)
        with pytest.raises(StorageError, match=f"{path} is corrupt"):
            group[name][...]


def test_getitem_rejects_edge_shard_in_position_of_full_shard(tmp_path):
    group = write_group(tmp_path, generate_counts((6, 2, 5), "u2"), (4, 2, 5), (2, 2, 5))
    (tmp_path / "group/cube/c.1.0.0").replace(tmp_path / "group/cube/c.0.0.0")
    with pytest.raises(StorageError, match=r"c\.0\.0\.0 is corrupt"):
        group["cube"][:4]
