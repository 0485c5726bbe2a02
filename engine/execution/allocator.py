"""Tune a worker's memory allocator."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def configure_allocator() -> None:
    """Make glibc reuse freed blocks up to a shard's size. With Dask's trim threshold, measuring is 3 times slower."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_TRIM_THRESHOLD, 256 << 20)
        libc.mallopt(_MMAP_THRESHOLD, 48 << 20)
