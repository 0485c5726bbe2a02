"""Read the parts of a cube that contain plant pixels, in blocks that fit the CPU cache."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numba import njit

from .cube import Block, Cube, TiledCube, TileRequest, split_into_slices


class BlockPixels(NamedTuple):
    """The plant pixels in one block of lines, in raster order."""

    lines: slice
    label_range: slice  # The segments that they belong to.
    segment_order: np.ndarray  # The indices that sort them by segment.
    segment_bounds: np.ndarray  # The offsets in `segment_order` that delimit the segments of `label_range`.
    # Rows of (y in the block, x, length, offset in the planes, offset in the first band of the flattened counts).
    # A run is contiguous in the image, the planes and the counts.
    runs: np.ndarray


class PlantBlock(NamedTuple):
    """The counts of some bands of `pixels`."""

    pixels: BlockPixels
    bands: slice
    counts: np.ndarray  # (tile, band, y, x), C-contiguous. The next block may overwrite it.
    band_offset: int  # The index in `counts` of `bands.start`.


def iter_plant_blocks(
    cube: Cube, pixel_indices: np.ndarray, labels: np.ndarray, is_required: np.ndarray, block: Block
) -> Iterator[PlantBlock]:
    """Yield the counts at `pixel_indices`. Each pixel gets its bands, and each band its lines, in ascending order.

    Args:
        cube: The counts (band, y, x). Of a `TiledCube`, only the tiles that contain a pixel are read.
        pixel_indices: The flat indices of the pixels, y × width + x.
        labels: Each pixel's segment.
        is_required: Whether each band is needed.
        block: The size of one read. For a `TiledCube` it is rounded up to whole chunks.
    """
    if isinstance(cube, TiledCube):
        return _iter_tiled_blocks(cube, pixel_indices, labels, is_required, block)
    return _iter_sliced_blocks(cube, pixel_indices, labels, is_required, block)


def _iter_sliced_blocks(
    cube: Cube, pixel_indices: np.ndarray, labels: np.ndarray, is_required: np.ndarray, block: Block
) -> Iterator[PlantBlock]:
    band_slices = _get_band_slices(is_required, slice(0, len(is_required)), block.band_count)
    for pixels in _iter_block_pixels(cube.shape, pixel_indices, labels, block.line_count, cube.shape[2]):
        y, x, length = pixels.runs[:, :3].T
        columns = slice(int(x.min()), int((x + length).max())) if block.is_cropped else slice(0, cube.shape[2])
        pixels.runs[:, 4] = y * (columns.stop - columns.start) + x - columns.start
        for bands in band_slices:
            yield PlantBlock(pixels, bands, np.ascontiguousarray(cube[bands, pixels.lines, columns])[None], 0)


def _iter_tiled_blocks(
    cube: TiledCube, pixel_indices: np.ndarray, labels: np.ndarray, is_required: np.ndarray, block: Block
) -> Iterator[PlantBlock]:
    chunk_bands, tile_lines, tile_width = cube.chunk
    band_count, line_count = (size * -(-count // size) for count, size in zip(block[:2], cube.chunk, strict=False))
    tiled_pixels = []
    for pixels in _iter_block_pixels(cube.shape, pixel_indices, labels, line_count, tile_width):
        y, x = pixels.runs[:, :2].T.astype(np.int64)
        tile_numbers, tile_indices = np.unique(y // tile_lines << 32 | x // tile_width, return_inverse=True)
        first_row = pixels.lines.start // tile_lines
        tiles = [(first_row + (number >> 32), number & 0xFFFFFFFF) for number in tile_numbers.tolist()]
        tiled_pixels.append((pixels, tiles, tile_indices, y % tile_lines * tile_width + x % tile_width))
    reads = [  # One shard is finished before the next, which makes the reads of a file nearly sequential.
        (bands, range(bands.start // chunk_bands, -(-bands.stop // chunk_bands)), *item)
        for shard_bands in split_into_slices(len(is_required), cube.shard_shape[0])
        for band_slices in [_get_band_slices(is_required, shard_bands, band_count)]
        for item in tiled_pixels
        for bands in band_slices
    ]
    blocks = cube.iter_tiles([TileRequest(band_indices, tiles) for _, band_indices, _, tiles, _, _ in reads])
    previous_layout = None
    for (bands, _, pixels, _, tile_indices, offsets), counts in zip(reads, blocks, strict=True):
        if (layout := (pixels.lines, counts.shape)) != previous_layout:
            pixels.runs[:, 4], previous_layout = tile_indices * counts[0].size + offsets, layout
        yield PlantBlock(pixels, bands, counts, bands.start % chunk_bands)


def _iter_block_pixels(
    shape: tuple[int, ...], pixel_indices: np.ndarray, labels: np.ndarray, line_count: int, tile_width: int
) -> Iterator[BlockPixels]:
    """Yield each block of `line_count` lines that has pixels. The caller fills in the last column of `runs`."""
    sort_order, width = np.argsort(pixel_indices, kind="stable"), shape[2]
    sorted_indices = pixel_indices[sort_order]
    for lines in split_into_slices(shape[1], line_count):
        span = slice(*np.searchsorted(sorted_indices, [lines.start * width, lines.stop * width]))
        if len(block_labels := labels[sort_order[span]]):
            label_range = slice(int(block_labels.min()), int(block_labels.max()) + 1)
            runs = _encode_runs(sorted_indices[span] - lines.start * width, sort_order[span], width, tile_width)
            yield BlockPixels(lines, label_range, *_sort_by_label(block_labels - label_range.start), runs)


def _get_band_slices(is_required: np.ndarray, bands: slice, max_length: int) -> list[slice]:
    """Return slices that cover the required ones of `bands`. A short gap is cheaper to read than to skip."""
    band_slices = []
    for start in range(bands.start, bands.stop, max_length):
        required_bands = start + np.flatnonzero(is_required[start : min(start + max_length, bands.stop)])
        if len(required_bands):
            runs = np.split(required_bands, np.flatnonzero(np.diff(required_bands) > 4) + 1)
            band_slices += (slice(int(run[0]), int(run[-1]) + 1) for run in runs)
    return band_slices


@njit(cache=True, nogil=True)
def _sort_by_label(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of a stable sort of `labels`, and the offsets in them that delimit each label from 0."""
    bounds, order = np.zeros(labels.max() + 2, np.uint32), np.empty(len(labels), np.uint32)
    for label in labels:
        bounds[label + 1] += 1
    for label in range(1, len(bounds)):
        bounds[label] += bounds[label - 1]
    offsets = bounds.copy()
    for i in range(len(labels)):
        order[offsets[labels[i]]] = i
        offsets[labels[i]] += 1
    return order, bounds


@njit(cache=True, nogil=True)
def _encode_runs(pixel_indices: np.ndarray, plane_offsets: np.ndarray, width: int, tile_width: int) -> np.ndarray:
    runs, run_count = np.empty((len(pixel_indices), 5), np.uint32), 0
    for i in range(len(pixel_indices)):
        y, x = divmod(pixel_indices[i], width)
        is_adjacent = i and pixel_indices[i] == pixel_indices[i - 1] + 1
        if is_adjacent and x % tile_width and plane_offsets[i] == plane_offsets[i - 1] + 1:
            runs[run_count - 1, 2] += 1
        else:
            runs[run_count] = y, x, 1, plane_offsets[i], 0
            run_count += 1
    return runs[:run_count].copy()
