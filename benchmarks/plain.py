"""A baseline: decoding alone, which is the lower bound of measuring an archived capture."""

import blosc2
import google_crc32c
import numpy as np
import xarray as xr


def create_decoder(group):
    """Return a function that reads, verifies and decompresses every counts chunk, on one thread, into one buffer."""
    counts = xr.open_zarr(group, chunks=None)["counts"]
    chunk_shape, shard_shape = counts.encoding["chunks"], counts.encoding["shards"]
    output_buffer, chunk_count = np.empty(chunk_shape, counts.dtype), int(np.prod(np.array(shard_shape) // chunk_shape))

    def decode_chunks():
        for path in (group / "counts").glob("c.*"):
            with path.open("rb", buffering=0) as file:
                file.seek(-16 * chunk_count - 4, 2)
                for offset, length in np.frombuffer(file.read(16 * chunk_count), "<u8").reshape(-1, 2).tolist():
                    if offset == 2**64 - 1:  # The chunk is outside the array's bounds.
                        continue
                    file.seek(offset)
                    google_crc32c.value(content := file.read(length - 4))
                    blosc2.decompress2(content, output_buffer, nthreads=1)

    return decode_chunks
