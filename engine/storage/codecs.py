"""The codecs of stored Zarr v3 arrays: Blosc, then a CRC32C checksum on each chunk, with cubes in shards.

The Blosc libraries are imported on first use, since they would add 0.2 s to every query command.
"""

import struct
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import google_crc32c
import numpy as np

_BYTES_CODEC = {"name": "bytes", "configuration": {"endian": "little"}}
_CHECKSUM_CODEC = {"name": "crc32c"}
CHECKSUM_BYTES = 4
_CHECKSUM_RESIDUE = 0x48674BC7  # The CRC32C of any bytes followed by their own CRC32C.
_BLOSC_SIZE_FIELD = struct.Struct("<4xI")  # The uncompressed size in a Blosc header.


def select_codecs(dtype: np.dtype, chunk_shape: tuple[int, ...] | None) -> list[dict]:
    """Return the `codecs` of an array's metadata. With a `chunk_shape`, each file is a shard of such chunks."""
    shuffle = "shuffle" if dtype.kind == "f" or not chunk_shape else "bitshuffle"
    blosc_config = {"cname": "lz4", "clevel": 5, "shuffle": shuffle, "typesize": dtype.itemsize, "blocksize": 0}
    # Unsharded float arrays are not compressed, because their low-order bits are noise.
    compression = [{"name": "blosc", "configuration": blosc_config}] if chunk_shape or dtype.kind != "f" else []
    codecs = [_BYTES_CODEC, *compression, _CHECKSUM_CODEC]
    if not chunk_shape:
        return codecs
    sharding = {"chunk_shape": list(chunk_shape), "codecs": codecs, "index_codecs": [_BYTES_CODEC, _CHECKSUM_CODEC]}
    return [{"name": "sharding_indexed", "configuration": sharding}]


def get_codec_config(codecs: list[dict], name: str) -> dict[str, Any]:
    """Return the configuration of the codec `name`, or an empty dict if it is not in `codecs`."""
    return next((codec["configuration"] for codec in codecs if codec["name"] == name), {})


def create_encoder(codecs: list[dict]) -> Callable[[np.ndarray], tuple[bytes, bytes]]:
    """Return a function that encodes one chunk's values with `codecs`, and returns the result and its checksum."""
    compress = _view_bytes
    if compression := get_codec_config(codecs, "blosc"):
        from numcodecs import blosc  # pyright: ignore[reportAttributeAccessIssue]

        blosc.use_threads = False  # Dask runs one task per core, so more threads would only contend.
        shuffle = blosc.BITSHUFFLE if compression["shuffle"] == "bitshuffle" else blosc.SHUFFLE
        compress = partial(
            blosc.compress, cname=compression["cname"].encode(), clevel=compression["clevel"], shuffle=shuffle
        )

    def encode_chunk(values: np.ndarray) -> tuple[bytes, bytes]:
        body = compress(np.ascontiguousarray(values, values.dtype.newbyteorder("<")))
        return body, google_crc32c.value(body).to_bytes(CHECKSUM_BYTES, "little")

    return encode_chunk


def _view_bytes(values: np.ndarray) -> Any:
    return values.reshape(-1).view(np.uint8)


def create_decoder(codecs: list[dict]) -> Callable[[np.ndarray, np.ndarray], None]:
    """Return a function `decode(content, output)` that verifies and decodes one chunk that `codecs` encoded.

    `content` has the stored bytes as uint8, and `output` is a contiguous little-endian array of the chunk's size.
    The function raises a ValueError if the checksum or the size does not match.
    """
    return partial(_decode_chunk, bool(get_codec_config(codecs, "blosc")))


def _decode_chunk(is_compressed: bool, content: np.ndarray, output: np.ndarray) -> None:
    min_length = CHECKSUM_BYTES + (_BLOSC_SIZE_FIELD.size if is_compressed else 1)
    if len(content) < min_length or google_crc32c.value(content) != _CHECKSUM_RESIDUE:
        raise ValueError("it does not match its checksum")
    body = content[:-CHECKSUM_BYTES]
    size = _BLOSC_SIZE_FIELD.unpack_from(body.data)[0] if is_compressed else len(body)
    if size != output.nbytes:
        raise ValueError(f"a chunk has {size:,} bytes, expected {output.nbytes:,}")
    if is_compressed:
        _load_decompressor()(body, output)
    else:
        output.reshape(-1).view(np.uint8)[:] = body


@cache
def _load_decompressor() -> Callable[[np.ndarray, np.ndarray], object]:
    import blosc2

    # Blosc 2 decodes Blosc 1 chunks in half the time. Zarr readers cannot decode the Blosc 2 format.
    return partial(blosc2.decompress2, dparams={"nthreads": 1})
