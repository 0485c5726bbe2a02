import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenomill.engine.imaging.calibrate import Reference, calibrate
from phenomill.engine.imaging.cube import Block
from phenomill.engine.imaging.reduce import reduce_cube
from phenomill.engine.imaging.saturation import infer_ceiling
from phenomill.engine.readers.formats import discover, open_scan
from phenomill.engine.storage.archive import compute_digest_and_peak
from phenomill.schemas.errors import InputError


@given(
    st.integers(0, 10_000),
    st.tuples(st.integers(1, 20), st.integers(1, 30), st.integers(1, 40)),
    st.builds(Block, st.integers(1, 24), st.integers(1, 32), st.booleans()),
    st.sampled_from([np.uint16, np.float32]),
)
def test_reduce_cube_matches_numpy_for_any_block_size(seed, shape, block, dtype):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 4200, shape).clip(0, 4095).astype(dtype)
    white, dark = rng.normal(3000, 5, (shape[0], 7, shape[2])), rng.normal(100, 2, (shape[0], 3, shape[2]))
    pixel_indices = rng.permutation(np.flatnonzero(rng.random(shape[1:]) < 0.7))
    segment_labels, weights = rng.integers(0, 4, len(pixel_indices)).astype(np.int32), np.eye(shape[0])[:2]
    calibration = calibrate(shape, Reference.of(white), Reference.of(dark), ceiling=4095, ignore_value=7)

    reduction = reduce_cube(counts, calibration, pixel_indices, segment_labels, weights, block)

    offset = dark.mean(axis=1, keepdims=True)
    expected = np.where(
        (counts == 4095) | (counts == 7), np.nan, (counts - offset) / (white.mean(1, keepdims=True) - offset)
    )
    expected = expected.reshape(shape[0], -1)[:, pixel_indices]
    np.testing.assert_allclose(reduction.planes, expected[:2], atol=1e-5)
    for segment in set(segment_labels):
        segment_values = np.ma.masked_invalid(expected[:, segment_labels == segment])
        mean, invalid_fraction = reduction.compute_mean(np.arange(len(reduction.area)) == segment)
        np.testing.assert_allclose(mean, segment_values.mean(axis=1).filled(np.nan), atol=1e-5)
        np.testing.assert_allclose(invalid_fraction, np.ma.getmaskarray(segment_values).mean(axis=1))


def test_reduce_cube_reads_only_blocks_with_plant_pixels_and_required_bands():
    class ReadRecordingArray(np.ndarray):
        def __getitem__(self, key):
            read_keys.append(key)
            return np.asarray(self)[key]

    read_keys, cube = [], np.ones((64, 40, 10), np.uint16).view(ReadRecordingArray)
    reduce_cube(cube, calibrate(cube.shape), np.array([215]), None, np.eye(64)[[3, 50]], block=Block(32, 10))
    assert read_keys == [(slice(band, band + 1), slice(20, 30), slice(5, 6)) for band in (3, 50)]


def test_calibrate_invalidates_a_white_near_the_dark_level():
    dark, white = np.full((4, 5, 6), 100), np.full((4, 100, 6), 3000)
    white[1:3] = 101
    calibration = calibrate((4, 7, 6), Reference.of(white), Reference.of(dark), ceiling=4095)
    values = calibration.apply(np.full((4, 7, 6), 1550))
    assert np.isnan(values[1:3]).all()
    np.testing.assert_allclose(values[[0, 3]], 0.5)


def test_calibrate_rejects_swapped_references():
    with pytest.raises(InputError, match="no brighter than the dark"):
        calibrate((2, 2, 2), Reference.of(np.full((2, 2, 2), 100)), Reference.of(np.full((2, 2, 2), 3000)))


@pytest.mark.parametrize(
    ("dtype", "peak", "expected_ceiling"),
    [
        ("u2", 4095, 4095),
        ("u2", 4000, 65535),
        ("u1", 90, 255),
        ("u2", 65520, 65520),
        ("f4", 4095, 4095),
        ("f4", 4000, np.inf),
    ],
)
def test_infer_ceiling_uses_the_peak_count(dtype, peak, expected_ceiling):
    assert infer_ceiling(np.dtype(dtype), peak) == expected_ceiling


def test_calibrate_matches_numpy_on_a_real_scan(samples_directory):
    directory = samples_directory / "hyperspectral/plantcv-corn-kernel"
    scans = {candidate.modality: open_scan(candidate) for candidate in discover(directory)}
    scan, references = scans["hyperspectral"], (Reference.of(scans[role].counts) for role in ("white", "dark"))
    raw_counts, white, dark = (
        np.fromfile(header_path.with_suffix(".raw"), "<u2").reshape(31, 580, 43)
        for header_path in (next(directory.glob(f"{prefix}*.hdr")) for prefix in ("4-22", "white", "dark"))
    )
    with np.errstate(all="ignore"):
        expected = ((raw_counts - dark.mean(0)) / (white.mean(0) - dark.mean(0))).transpose(1, 0, 2)
    actual = calibrate(scan.counts.shape, *references).apply(scan.counts[:, :])
    is_valid = np.isfinite(actual)
    assert is_valid[50:-50].all()
    assert not is_valid[np.broadcast_to((white.mean(0) <= dark.mean(0))[:, None], is_valid.shape)].any()
    np.testing.assert_allclose(actual[is_valid], expected[is_valid], atol=1e-4)


@pytest.mark.parametrize(("full_scale", "ignore_value"), [(65472, None), (2047, None), (4095, 65535)])
def test_infer_ceiling_handles_any_bit_depth_and_an_ignore_value(full_scale, ignore_value):
    counts = np.full((1, 20, 20), full_scale // 4, "u2")
    counts[0, :10], counts[0, -1, -1] = full_scale, ignore_value or 1
    ceiling = infer_ceiling(counts.dtype, compute_digest_and_peak(counts, ignore_value=ignore_value)[1])
    calibration = calibrate(counts.shape, ceiling=ceiling, ignore_value=ignore_value)
    assert reduce_cube(counts, calibration, np.arange(400), None, np.ones((1, 1))).is_saturated[0].sum() == 200
