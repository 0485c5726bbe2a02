"""Apply the network to an image of any size: the coarse network everywhere, the fine one only near boundaries."""

from collections.abc import Iterator, Mapping

import numpy as np

from .architecture import COARSE_STRIDE, FINE_RADIUS, run_coarse_network, run_fine_network
from .features import CELL_SIZE, compute_eccentricity, compute_image_cells, compute_pixel_features, scale_planes
from .kernels import ArrayOperations

# A pixel's logit is stored as the uint8 code 128 + 16 · logit.
PLANT_CODE = 128
CODES_PER_LOGIT = 16
_MIN_BOUNDARY_LOGIT = -2.5  # A cell is refined if both of its logits exceed this.
_MARGIN = COARSE_STRIDE  # The image is mirrored by this many pixels on each side.
_TILE_HEIGHT = 64
_MAX_TILE_WIDTH = 256


def predict_codes(weights: Mapping[str, np.ndarray], planes: np.ndarray, gain: float) -> tuple[np.ndarray, np.ndarray]:
    """Classify the pixels of an image.

    Args:
        weights: The network's arrays by name.
        planes: The image (band, y, x).
        gain: The factor that scales `planes` for `compute_pixel_features`.

    Returns:
        The uint8 logit code of each pixel (y, x), and the cell features (feature, y // 4, x // 4).
    """
    operations, (_, height, width) = ArrayOperations(weights), planes.shape
    padding = [(_MARGIN, _MARGIN + -side % COARSE_STRIDE) for side in (height, width)]
    planes = np.pad(planes, [(0, 0), *padding], "reflect")
    cells = compute_image_cells(planes, gain)
    y, x = (np.arange(0, side, CELL_SIZE) - _MARGIN for side in planes.shape[1:])
    eccentricity = compute_eccentricity(y[:, None], x, (height, width))
    context, logits = run_coarse_network(operations, np.concatenate([cells, eccentricity[None]]))

    margin = _MARGIN // CELL_SIZE
    logits = logits[:, margin:-margin, margin:-margin]
    codes = ((logits[0] > logits[1]) * np.uint8(255)).repeat(CELL_SIZE, axis=1).repeat(CELL_SIZE, axis=0)
    for rows, columns in _iter_tiles(logits.min(axis=0) > _MIN_BOUNDARY_LOGIT):
        pixel_box = [
            slice(side.start + _MARGIN - FINE_RADIUS, side.stop + _MARGIN + FINE_RADIUS) for side in (rows, columns)
        ]
        cell_box = [slice(side.start // CELL_SIZE, side.stop // CELL_SIZE) for side in pixel_box]
        pixels = compute_pixel_features(scale_planes(planes[:, *pixel_box], gain))
        tile_logits = run_fine_network(operations, pixels, context[:, *cell_box])
        tile_logits = tile_logits[0, FINE_RADIUS:-FINE_RADIUS, FINE_RADIUS:-FINE_RADIUS]
        codes[rows, columns] = np.clip(tile_logits * CODES_PER_LOGIT + PLANT_CODE, 0, 255)
    cells = cells[:, margin : margin + height // CELL_SIZE, margin : margin + width // CELL_SIZE]
    return np.ascontiguousarray(codes[:height, :width]), cells


def _iter_tiles(cell_mask: np.ndarray) -> Iterator[tuple[slice, slice]]:
    """Yield disjoint boxes, in pixels, that cover the true cells of `cell_mask`."""
    row_count, max_column_count = _TILE_HEIGHT // CELL_SIZE, _MAX_TILE_WIDTH // CELL_SIZE
    for top in range(0, len(cell_mask), row_count):
        strip = cell_mask[top : top + row_count]
        columns = np.flatnonzero(strip.any(axis=0))
        # Bridging a gap is cheaper than the margins of two tiles.
        runs = np.split(columns, np.flatnonzero(np.diff(columns) > 4 * FINE_RADIUS // CELL_SIZE) + 1)
        for run in runs if len(columns) else ():
            for left in range(run[0], run[-1] + 1, max_column_count):
                right = min(left + max_column_count, run[-1] + 1)
                if len(rows := top + np.flatnonzero(strip[:, left:right].any(axis=1))):
                    yield (
                        slice(rows[0] * CELL_SIZE, (rows[-1] + 1) * CELL_SIZE),
                        slice(left * CELL_SIZE, right * CELL_SIZE),
                    )
