"""Write to the archive: each capture's counts and references, losslessly, as one Zarr group."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from ...schemas.capture import REFERENCE_MODALITIES, Description, Locator
from ...schemas.enums import Modality
from ..common.hashing import CubeDigest, compute_json_digest
from ..imaging.cube import CHUNK_BANDS, Cube, split_into_slices
from ..imaging.reference import Reference
from ..imaging.saturation import is_clipped_at, is_full_scale
from ..readers.scan import Scan
from . import keys
from .checksums import ChecksumRecorder
from .groups import GroupWriter
from .store import Store

_CHUNK_BYTES = 1 << 20
# Smaller tiles skip more background, but the overhead per chunk cancels the gain.
_TILE_LINES, _TILE_PIXELS = 64, 64 * 128
SHARD_BYTES = 40 << 20
_MAX_ZIPPED_BYTES = 4 << 20  # References, summaries and masks up to this uncompressed size share one ZIP file.


class CubeSummary(NamedTuple):
    """The digest and the maximum of a cube's counts."""

    digest: str
    peak: float  # The highest count.
    peak_is_plateau: bool  # Whether the counts are clipped at `peak`.


@dataclass(frozen=True)
class ArchivedScan:
    """The locator, digests and levels of a scan that was written to the archive."""

    locator: Locator
    content_digest: str
    digests: dict[str, str]
    white_level: list[float] | None = None
    peak: float = 1


def write_scan(store: Store, attempt_id: int, scan: Scan, locator: Locator | None = None) -> ArchivedScan:
    """Write a scan to the archive like `write_scan_and_flush`, and return when it is durable."""
    with write_scan_and_flush(store, attempt_id, scan, locator) as archived_scan:
        return archived_scan


@contextmanager
def write_scan_and_flush(
    store: Store, attempt_id: int, scan: Scan, locator: Locator | None = None
) -> Iterator[ArchivedScan]:
    """Write a scan to the archive, and flush it to disk during the `with` block, in which it is already readable.

    It is durable at the end of the block. This matters because source files are often deleted after an ingest.

    Args:
        store: The project's store.
        attempt_id: Identifies the new archive group.
        scan: The counts, references, masks and description.
        locator: If provided, the counts remain at that location, and are only read for their digest.

    Yields:
        The values for the capture's record.
    """
    key = keys.get_group_key(keys.ARCHIVE, attempt_id)
    with store.flush_directory(key) as flush:
        archived_scan = _write_group(store, key, scan, locator, flush)  # Its arrays are freed before the block runs.
        flush()
        yield archived_scan


def _write_group(
    store: Store, key: str, scan: Scan, locator: Locator | None, flush: Callable[[], None]
) -> ArchivedScan:
    description = scan.description
    is_shared = description.modality in REFERENCE_MODALITIES
    locator = None if is_shared else locator
    band_dimension = description.band_dimension
    group, digests, noise, white_level = GroupWriter(store, key), {}, {}, None
    copy_cube = partial(_write_cube, group, flush, description.ignore)
    if recorder := locator and ChecksumRecorder(scan.counts):
        digests["counts"], peak, peak_is_plateau = compute_digest_and_peak(
            scan.counts, scan.is_band_major, description.ignore, recorder.add_shard
        )
    else:
        digests["counts"], peak, peak_is_plateau = copy_cube(
            "counts", (band_dimension, "y", "x"), scan.counts, scan.is_band_major
        )
    for name, cube in ({description.modality: scan.counts} if is_shared else scan.references).items():
        if prod(cube.shape) * cube.dtype.itemsize <= SHARD_BYTES:
            cube = cube[:, :]  # One read serves both the copy and the summary.
        if not is_shared:
            digests[name] = copy_cube(name, (band_dimension, f"{name}_line", "x"), cube).digest
        # Calibration needs only this summary, which is much smaller than the reference.
        reference = Reference.of(cube)
        summary = np.stack([reference.mean, reference.maximum])
        _select_writer(group, summary).write_array(f"{name}_summary", ("mean_and_max", band_dimension, "x"), summary)
        noise[name] = reference.noise
        if name == Modality.WHITE:
            # If the white target covers only some lines, the maximum gives its level.
            is_partial = np.nansum(reference.maximum) > 1.2 * np.nansum(reference.mean)
            signal = description.get_packing(name).unpack_counts(reference.maximum if is_partial else reference.mean)
            signal = np.nan_to_num(signal) / np.reshape(description.exposures.get(name, 1), (-1, 1))
            white_level = [float(half.mean()) for half in np.array_split(signal, 2) if half.size]
    for name, mask in scan.masks.items():
        digests[name] = copy_cube(f"given_{name}", ("layer", "y", "x"), mask[None]).digest
    if description.wavelengths:
        group.write_array("wavelength", (band_dimension,), np.array(description.wavelengths))
    attributes = {
        "peak": peak,
        "peak_is_plateau": peak_is_plateau,
        "noise": noise,
        "description": description.model_dump(mode="json"),
        "digests": digests,
        "chunks": scan.chunk_keys if locator else (),
    }
    if recorder:
        attributes["registration"] = recorder.write_checksums(group)
    group.close(**attributes)
    return ArchivedScan(
        locator or Locator(key), compute_content_digest(digests, description), digests, white_level, peak
    )


def compute_content_digest(digests: dict[str, str], description: Description) -> str:
    """Return the digest that identifies a revision in recipes, from the `digests` of its arrays by name."""
    return compute_json_digest(digests, description.get_digest_input())


def _choose_layout(shape: tuple[int, ...], itemsize: int, by_band: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return a shard shape that matches one read of the source, and a chunk shape for fast reads of few bands."""
    band_count, line_count, sample_count = shape
    line_bytes = sample_count * itemsize
    chunk_bands = min(CHUNK_BANDS, band_count)
    max_lines = _CHUNK_BYTES // (chunk_bands * line_bytes)
    if not by_band:
        max_lines = min(max_lines, SHARD_BYTES // (band_count * line_bytes))
    chunk_lines = min(line_count, 1 << max(max_lines.bit_length() - 1, 0))
    chunks_along_y, chunks_along_bands = -(-line_count // chunk_lines), -(-band_count // chunk_bands)
    max_chunk_count = SHARD_BYTES // (chunk_bands * chunk_lines * line_bytes)
    if by_band:
        chunks_along_bands = min(chunks_along_bands, max(max_chunk_count // chunks_along_y, 1))
    else:
        chunks_along_y = min(chunks_along_y, max(max_chunk_count // chunks_along_bands, 1))
    shard_shape = chunks_along_bands * chunk_bands, chunks_along_y * chunk_lines, sample_count
    return shard_shape, (chunk_bands, chunk_lines, sample_count)


def _divide_into_tiles(shard_shape: tuple[int, ...], chunk_shape: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    """Return the shapes from `_choose_layout` with narrower chunks, so that measuring can skip the background."""
    (shard_bands, shard_lines, sample_count), (chunk_bands, chunk_lines, _) = shard_shape, chunk_shape
    tile_lines = min(chunk_lines, _TILE_LINES)
    tile_count = sample_count * tile_lines // _TILE_PIXELS
    if tile_count < 2 or chunk_bands < CHUNK_BANDS:  # Segmentation reads all chunks of a cube with so few bands.
        return shard_shape, chunk_shape
    tile_samples = 8 * -(-sample_count // (8 * tile_count))  # Blosc shuffles the bits of multiples of 8 values only.
    tiled_shard_shape = shard_bands, tile_lines * -(-shard_lines // tile_lines), tile_samples * tile_count
    return tiled_shard_shape, (chunk_bands, tile_lines, tile_samples)


def _select_writer(group: GroupWriter, cube: Cube) -> GroupWriter:
    """Return the writer for an array other than the counts. Outside the ZIP file, it takes three directory entries."""
    return group.get_zipped_group() if prod(cube.shape) * cube.dtype.itemsize <= _MAX_ZIPPED_BYTES else group


def _write_cube(
    group: GroupWriter,
    flush: Callable[[], None],
    ignore_value: float | None,
    name: str,
    dimensions: tuple[str, ...],
    cube: Cube,
    by_band: bool = False,
) -> CubeSummary:
    layout = _choose_layout(cube.shape, cube.dtype.itemsize, by_band)
    if name == "counts":
        array = group.create_array(name, dimensions, cube.shape, cube.dtype, *_divide_into_tiles(*layout))
    else:
        array = _select_writer(group, cube).create_array(name, dimensions, cube.shape, cube.dtype, *layout)

    def write_and_flush(origin: tuple[int, ...], slabs: Iterator[np.ndarray]) -> None:
        array.write_shard(origin, slabs)
        flush()

    return compute_digest_and_peak(cube, by_band, ignore_value, write_and_flush)


def compute_digest_and_peak(
    cube: Cube,
    by_band: bool = False,
    ignore_value: float | None = None,
    consume_shard: Callable[..., object] = lambda _, slabs: deque(slabs, 0),
) -> CubeSummary:
    """Read a cube shard by shard, and compute its digest and maximum.

    Args:
        cube: The counts, shaped (band, y, x).
        by_band: Whether the source stores one band after another.
        ignore_value: A count that is excluded from the maximum.
        consume_shard: Receives each shard's origin and an iterator over its slabs, which it must exhaust.

    Returns:
        The digest and the maximum.
    """
    shard_shape, chunk_shape = _choose_layout(cube.shape, cube.dtype.itemsize, by_band)
    cube_digest, max_count, is_plateau = CubeDigest(cube.shape, cube.dtype), 0.0, False

    def iter_slabs(shard_bands: slice, shard_lines: slice) -> Iterator[np.ndarray]:
        nonlocal max_count, is_plateau
        # Each slab is copied, hashed and compressed while it is in the CPU cache.
        block = cube[shard_bands, shard_lines]
        for band_slice in split_into_slices(len(block), chunk_shape[0]):
            cube_digest.add_block(slab := np.ascontiguousarray(block[band_slice]), shard_bands.start + band_slice.start)
            if (peak := np.fmax.reduce(slab, axis=None)) == ignore_value:
                peak = np.fmax.reduce(slab, axis=None, where=slab != ignore_value, initial=0)
            if peak > max_count or (peak == max_count and not is_plateau):
                max_count, is_plateau = float(peak), is_full_scale(float(peak)) or is_clipped_at(slab, peak)
            yield slab

    for shard_lines in split_into_slices(cube.shape[1], shard_shape[1]):
        for shard_bands in split_into_slices(cube.shape[0], shard_shape[0]):
            consume_shard((shard_bands.start, shard_lines.start, 0), iter_slabs(shard_bands, shard_lines))
    return CubeSummary(cube_digest.hexdigest(), min(max_count, 1e38), bool(is_plateau))
