"""Lazy access to an ENVI binary file with any interleave, byte order and header offset."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np

from ....schemas.errors import InputError
from ...common.paths import get_file_state, is_url, open_binary_file, read_bytes, split_location
from ...imaging.cube import copy_block, split_into_slices
from ..scan import IncompleteCaptureError, check_size
from .header import GZIP_SIGNATURE, Header

_DTYPES_BY_CODE = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
_BUFFER_BYTES = 1 << 20  # Small enough to be transposed within the CPU cache.
_REQUEST_BYTES = 4 << 20

type _RangeReader = Callable[[np.ndarray, int], None]


class EnviCube:
    """Counts of shape (band, y, x) in native byte order."""

    def __init__(self, header: Header, path: str) -> None:
        self.shape = (header.parse_integer("bands"), header.parse_integer("lines"), header.parse_integer("samples"))
        check_size(header.path, *self.shape)
        type_code, byte_order = header.parse_integer("data type"), header.parse_integer("byte order", 0)
        self.interleave = header.get_text("interleave").lower()
        if type_code not in _DTYPES_BY_CODE:
            raise InputError(
                f"{header.path}: data type {type_code} is not one of {', '.join(map(str, _DTYPES_BY_CODE))}"
            )
        if byte_order > 1:
            raise InputError(f"{header.path}: 'byte order' is {byte_order}, not 0 or 1")
        if self.interleave not in ("bil", "bip", "bsq"):
            raise InputError(f"{header.path}: 'interleave' is {self.interleave[:40]!r}, not bil, bip or bsq")
        if any(header.get_text(f"{offset_type} frame offsets").strip("0, ") for offset_type in ("major", "minor")):
            raise InputError(f"{header.path}: bytes between frames ('frame offsets') are not supported")
        self.dtype = np.dtype(_DTYPES_BY_CODE[type_code])
        self._stored_dtype = self.dtype.newbyteorder(">" if byte_order else "<")
        self._path, self._offset = path, header.parse_integer("header offset", 0)
        self._check_length(header)
        if "byte order" not in header.fields and self.dtype.itemsize > 1:
            self._check_default_byte_order(header)

    def _check_default_byte_order(self, header: Header) -> None:
        """Raise `InputError` if the values are more plausible in big-endian order."""
        middle_line = self.shape[1] // 2
        values = self[:, middle_line : middle_line + 1].ravel()
        values = values[values != header.parse_number("data ignore value")]
        if values.size and _score_byte_order_error(values.byteswap()) < 0.5 * _score_byte_order_error(values):
            raise InputError(
                f"{header.path} has no 'byte order', and its values look big-endian: "
                "add 'byte order = 1', or 'byte order = 0' if they are little-endian"
            )

    def _check_length(self, header: Header) -> None:
        band_count, line_count, sample_count = self.shape
        expected_size, actual_size = (
            self._offset + band_count * line_count * sample_count * self.dtype.itemsize,
            get_file_state(self._path).size,
        )
        size_message = (
            f"{split_location(header.path)[1]} describes {expected_size:,} "
            f"({line_count} lines × {sample_count} samples × {band_count} bands)"
        )
        if actual_size != expected_size and read_bytes(self._path, stop=len(GZIP_SIGNATURE)) == GZIP_SIGNATURE:
            raise InputError(
                f"{self._path} is gzip-compressed: decompress it, and remove any 'file compression' from its header"
            )
        if actual_size < expected_size:
            raise IncompleteCaptureError(
                f"{self._path} is truncated or still being copied: it has {actual_size:,} bytes, but {size_message}"
            )
        # A trailer shorter than one line is accepted. A longer one means that the header does not match the file.
        if actual_size >= expected_size + band_count * sample_count * self.dtype.itemsize:
            raise InputError(
                f"{self._path} does not match its header: it has {actual_size:,} bytes, but {size_message}"
            )

    @property
    def chunk(self) -> tuple[int, int, int]:
        """The smallest unit (band, y, x) that is read efficiently. In a bucket, each read is a request."""
        band_count, line_count, sample_count = self.shape
        if self.interleave == "bsq":
            remote_line_count = min(line_count, _REQUEST_BYTES // (sample_count * self.dtype.itemsize) + 1)
            return 1, remote_line_count if is_url(self._path) else 1, sample_count
        return band_count if self.interleave == "bip" or is_url(self._path) else 1, 1, sample_count

    def __getitem__(self, key: tuple[slice, slice]) -> np.ndarray:
        band_count, line_count, sample_count = self.shape
        bands, lines = range(band_count)[key[0]], range(line_count)[key[1]]
        with _open_range_reader(self._path, self._offset) as read_into:
            if self.interleave == "bip":
                return self._read_pixel_interleaved(read_into, key[0], lines)
            row_bytes = sample_count * self.dtype.itemsize
            if self.interleave == "bsq":
                block = np.empty((len(bands), len(lines), sample_count), self._stored_dtype)
                for plane, band in zip(block, bands, strict=True):
                    read_into(plane, (band * line_count + lines.start) * row_bytes)
            elif len(bands) == band_count or is_url(self._path):
                block = np.empty((len(lines), band_count, sample_count), self._stored_dtype)
                read_into(block, lines.start * band_count * row_bytes)
                block = block.transpose(1, 0, 2)[key[0]]
            else:
                block = np.empty((len(lines), len(bands), sample_count), self._stored_dtype)
                for frame, line in zip(block, lines, strict=True):
                    read_into(frame, (line * band_count + bands.start) * row_bytes)
                block = block.transpose(1, 0, 2)
        return block.astype(self.dtype, copy=False)

    def _read_pixel_interleaved(self, read_into: _RangeReader, bands: slice, lines: range) -> np.ndarray:
        band_count, _, sample_count = self.shape
        line_bytes = band_count * sample_count * self.dtype.itemsize
        lines_per_read = max(len(lines), 1) if is_url(self._path) else _BUFFER_BYTES // line_bytes + 1
        buffer = np.empty((lines_per_read, sample_count, band_count), self._stored_dtype)
        block = np.empty((len(range(band_count)[bands]), len(lines), sample_count), self.dtype)
        for span in split_into_slices(len(lines), lines_per_read):
            read_into(pixels := buffer[: span.stop - span.start], lines[span.start] * line_bytes)
            copy_block(pixels.transpose(2, 0, 1)[bands], block[:, span])
        return block


@contextmanager
def _open_range_reader(path: str, header_offset: int) -> Iterator[_RangeReader]:
    """Yield a function that fills a contiguous array with the bytes of `path` at an offset after `header_offset`.

    The file is not memory-mapped, because its truncation would then kill the process.
    """
    with nullcontext() if is_url(path) else open_binary_file(path) as file:
        read_range = partial(_read_remote_range, path) if file is None else partial(os.preadv, file.fileno())

        def read_into(buffer: np.ndarray, offset: int) -> None:
            position, byte_count = header_offset + offset, 0
            while byte_count < buffer.nbytes:  # One call returns at most 2 GB.
                remaining_buffer = _view_bytes(buffer)[byte_count:] if byte_count else buffer
                if not (added_count := read_range([remaining_buffer], position + byte_count)):  # pyright: ignore[reportArgumentType]
                    raise IncompleteCaptureError(f"{path} became shorter while it was being read")
                byte_count += added_count

        yield read_into


def _read_remote_range(url: str, buffers: list[np.ndarray], position: int) -> int:
    """Like `os.preadv` with one buffer, for the object at `url`."""
    (buffer,) = buffers
    content = read_bytes(url, position, position + buffer.nbytes)
    _view_bytes(buffer)[: len(content)] = np.frombuffer(content, np.uint8)
    return len(content)


def _view_bytes(buffer: np.ndarray) -> np.ndarray:
    return buffer.reshape(-1).view(np.uint8)


def _score_byte_order_error(values: np.ndarray) -> float:
    """Return a measure that is far larger for `values` in the wrong byte order than in the right one."""
    if values.dtype.kind == "f":  # Swapped bytes give random exponents.
        with np.errstate(invalid="ignore"):
            magnitude = np.abs(values)
            return float(np.mean((magnitude > 0) & ((magnitude < 1e-12) | (magnitude > 1e12))))
    return float(np.abs(np.diff(values.astype(float).ravel())).mean()) if values.size > 1 else 0.0
