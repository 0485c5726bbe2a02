"""Compare the CPU time of the store's shard codec with zarr-python's, on a quarter of the standard capture.

Both write the same shards, chunks and codecs from an array in memory, and read them from the page cache.
Run it as `python benchmarks/shard_codec.py`.
"""

import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from phenomill.engine.simulate import cameras
from phenomill.engine.simulate.physiology import Plant
from phenomill.engine.simulate.scene import draw_side_view
from phenomill.engine.storage.groups import Group, GroupWriter
from phenomill.engine.storage.local_store import LocalStore

REPEAT_COUNT = 7
# The layout in which the archive stores the standard capture.
SHARD_SHAPE, CHUNK_SHAPE = (224, 128, 640), (4, 128, 640)
PIPELINES = ("BatchedCodecPipeline", "FusedCodecPipeline")


def generate_counts():
    """Return 224 bands × 256 lines × 640 samples of 12-bit counts with shot noise."""
    rng = np.random.default_rng(0)
    scene = draw_side_view(Plant(1, 0.4, "drought", 1.2), (256, 640), rng, leaf_count=14, leaf_width=0.023)
    return np.ascontiguousarray(
        cameras.simulate_hyperspectral_scan(scene, rng, wavelengths=np.linspace(400, 1000, 224)).counts
    )


def write_with_phenomill(directory, counts):
    group = GroupWriter(LocalStore(directory), "phenomill")
    array = group.create_array("counts", ("band", "y", "x"), counts.shape, counts.dtype, SHARD_SHAPE, CHUNK_SHAPE)
    for y in range(0, counts.shape[1], SHARD_SHAPE[1]):
        array.write_shard((0, y, 0), np.split(counts[:, y : y + SHARD_SHAPE[1]], len(counts) // CHUNK_SHAPE[0]))
    group.close()


def write_with_zarr(directory, counts):
    zarr.create_array(
        Path(directory, "zarr"),
        data=counts,
        chunks=CHUNK_SHAPE,
        shards=SHARD_SHAPE,
        compressors=[BloscCodec(cname="lz4", clevel=5, shuffle="bitshuffle"), Crc32cCodec()],
        config={"write_empty_chunks": True},  # Skips a comparison with the fill value.
        overwrite=True,
    )


def measure_cpu_seconds(function):
    """Return the minimum CPU time of `function` over all threads, in seconds."""
    durations = []
    for _ in range(REPEAT_COUNT):
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return min(durations)


def measure_codec(write_array, open_array, counts):
    """Return the CPU seconds of each access pattern, by name."""
    line_count = CHUNK_SHAPE[1]
    origins = list(product(range(0, counts.shape[1], line_count), range(0, len(counts), 8)))

    def read_blocks():
        array = open_array()
        for y, band in origins:
            array[band : band + 8, y : y + line_count]

    def read_five_bands():
        array = open_array()
        for band in (26, 56, 100, 130, 167):
            array[band]

    seconds = {"write": measure_cpu_seconds(write_array)}
    np.testing.assert_array_equal(open_array()[...], counts)
    return seconds | {
        "read whole": measure_cpu_seconds(lambda: open_array()[...]),
        "read 8-band blocks": measure_cpu_seconds(read_blocks),
        "read 5 bands": measure_cpu_seconds(read_five_bands),
    }


def main():
    counts = generate_counts()
    print(f"{counts.nbytes / 1e6:.0f} MB, zarr-python {zarr.__version__}, minimum CPU time of {REPEAT_COUNT} repeats")
    with tempfile.TemporaryDirectory() as directory:
        baseline = measure_codec(
            lambda: write_with_phenomill(directory, counts),
            lambda: Group(LocalStore(directory), "phenomill")["counts"],
            counts,
        )
        results = {"phenomill": baseline}
        for pipeline in PIPELINES:
            with zarr.config.set({"codec_pipeline.path": f"zarr.core.codec_pipeline.{pipeline}"}):
                results[pipeline] = measure_codec(
                    lambda: write_with_zarr(directory, counts),
                    lambda: zarr.open_array(Path(directory, "zarr"), mode="r"),
                    counts,
                )
    for name, seconds in results.items():
        for pattern, duration in seconds.items():
            print(f"{name:<22}{pattern:<20}{duration * 1000:>7.1f} ms{duration / baseline[pattern]:>7.2f}×")


if __name__ == "__main__":
    main()
