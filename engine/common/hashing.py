"""Digests for capture identity and recipes. They are stored, so their algorithms must not change."""

import json
from typing import Any

import numpy as np
import xxhash


def compute_json_digest(*parts: Any) -> str:
    """Return the digest of the JSON-serializable `parts`, as 16 hexadecimal digits. Key order is ignored."""
    return xxhash.xxh3_64_hexdigest(json.dumps(parts, sort_keys=True).encode())


class CubeDigest:
    """An incremental digest of a (band, y, x) cube, independent of its interleave and block size."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._band_hashers = [xxhash.xxh3_128() for _ in range(shape[0])]
        self._layout = f"{dtype.name}{list(shape)}".encode()

    def add_block(self, block: np.ndarray, first_band: int) -> None:
        """Hash the next lines of the bands from `first_band` on. `block` is C-contiguous and shaped (band, y, x)."""
        for hasher, band in zip(self._band_hashers[first_band : first_band + len(block)], block, strict=True):
            hasher.update(band.data)

    def hexdigest(self) -> str:
        """Return the digest as 32 hexadecimal digits."""
        return xxhash.xxh3_128_hexdigest(self._layout + b"".join(hasher.digest() for hasher in self._band_hashers))
