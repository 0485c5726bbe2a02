"""The network's operations on NumPy arrays (channel, y, x), so that workers do not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numba import njit

_BLOCK_SIZE = 512  # Pixels per block: four output channels of a block stay in the L1 cache.


@dataclass(frozen=True)
class ArrayOperations:
    """Implements `architecture.Operations` with the `<layer>.weight` and `<layer>.bias` in `weights`."""

    weights: Mapping[str, np.ndarray]

    def convolve(self, name: str, values: np.ndarray) -> np.ndarray:
        channel_count, height, width = values.shape
        # In the flattened image each tap is a constant offset, so the inner loop is long even for a small tile.
        padded_values = np.zeros((channel_count, height + 3, width + 2), np.float32)
        padded_values[:, 1 : height + 1, 1 : width + 1] = values
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        output = np.empty((len(bias), height * (width + 2)), np.float32)
        _convolve_flat(padded_values.reshape(channel_count, -1), width + 2, weight, bias, output)
        return output.reshape(len(bias), height, width + 2)[:, :, :width]

    def project(self, name: str, values: np.ndarray) -> np.ndarray:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return np.einsum("oc,cyx->oyx", weight[:, :, 0, 0], values) + bias[:, None, None]

    def downsample(self, values: np.ndarray) -> np.ndarray:
        row_sums = values[:, ::2] + values[:, 1::2]
        return (row_sums[:, :, ::2] + row_sums[:, :, 1::2]) * np.float32(0.25)

    def add_upsampled(self, values: np.ndarray, coarser_values: np.ndarray) -> np.ndarray:
        rows = np.empty((*coarser_values.shape[:2], values.shape[2]), np.float32)
        rows[:, :, ::2] = rows[:, :, 1::2] = coarser_values
        values[:, ::2] += rows
        values[:, 1::2] += rows
        return values


# Only fused multiply-add is allowed, not reassociation, so a pixel's value does not depend on its position in a tile.
@njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def _convolve_flat(
    values: np.ndarray, row_stride: int, weight: np.ndarray, bias: np.ndarray, output: np.ndarray
) -> None:
    """Write the rectified 3 × 3 convolution of `values` (channel, pixel) to `output`, four channels at a time."""
    sums = np.empty(4 * _BLOCK_SIZE, np.float32)
    for start in range(0, output.shape[1], _BLOCK_SIZE):
        size = min(_BLOCK_SIZE, output.shape[1] - start)
        for first in range(0, len(bias), 4):
            for offset in range(4):
                sums[offset * _BLOCK_SIZE : (offset + 1) * _BLOCK_SIZE] = bias[first + offset]
            for channel in range(len(values)):
                top, middle = values[channel, start:], values[channel, start + row_stride :]
                bottom = values[channel, start + 2 * row_stride :]
                taps_0, taps_1 = _read_taps(weight[first, channel]), _read_taps(weight[first + 1, channel])
                taps_2, taps_3 = _read_taps(weight[first + 2, channel]), _read_taps(weight[first + 3, channel])
                for x in range(size):
                    window = (top[x], top[x + 1], top[x + 2], middle[x], middle[x + 1], middle[x + 2])
                    window = window + (bottom[x], bottom[x + 1], bottom[x + 2])  # noqa: RUF005  Numba cannot unpack.
                    sums[x] = _add_products(sums[x], taps_0, window)
                    sums[x + _BLOCK_SIZE] = _add_products(sums[x + _BLOCK_SIZE], taps_1, window)
                    sums[x + 2 * _BLOCK_SIZE] = _add_products(sums[x + 2 * _BLOCK_SIZE], taps_2, window)
                    sums[x + 3 * _BLOCK_SIZE] = _add_products(sums[x + 3 * _BLOCK_SIZE], taps_3, window)
            for offset in range(4):
                block_sums, block_output = sums[offset * _BLOCK_SIZE :], output[first + offset, start:]
                for x in range(size):
                    block_output[x] = max(block_sums[x], np.float32(0))


@njit(inline="always")
def _read_taps(taps: np.ndarray) -> tuple:
    return taps[0, 0], taps[0, 1], taps[0, 2], taps[1, 0], taps[1, 1], taps[1, 2], taps[2, 0], taps[2, 1], taps[2, 2]


@njit(inline="always")
def _add_products(total: float, taps: tuple, window: tuple) -> float:
    total = total + taps[0] * window[0] + taps[1] * window[1] + taps[2] * window[2]
    total = total + taps[3] * window[3] + taps[4] * window[4] + taps[5] * window[5]
    return total + taps[6] * window[6] + taps[7] * window[7] + taps[8] * window[8]
