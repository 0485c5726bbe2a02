"""The network's layers and their connections, written once for torch tensors and for NumPy arrays.

A coarse U-Net reads the cells of the whole image. It gives each cell's context, and says which cells may contain a
plant's boundary. A shallow fine U-Net then classifies the pixels of only those cells.
"""

from typing import Protocol

# The input and output channels of each 3 × 3 convolution. The first layer of each network also takes one per band.
CONVOLUTIONS = {
    "coarse_4": (4, 16),
    "coarse_8": (16, 32),
    "coarse_16": (32, 32),
    "coarse_16_out": (32, 32),
    "coarse_8_out": (32, 16),
    "coarse_4_out": (16, 16),
    "fine_1": (1, 16),
    "fine_2": (16, 16),
    "fine_2_out": (16, 16),
    "fine_1_out": (16, 8),
}
INPUT_LAYERS = ("coarse_4", "fine_1")
# The 1 × 1 convolutions that give logits: whether a cell has plant and has background, and whether a pixel is plant.
PROJECTIONS = {"cell_logits": (16, 2), "pixel_logits": (8, 1)}
COARSE_STRIDE = 16  # The sides of the coarse network's input, in pixels, are multiples of this.
FINE_RADIUS = 8  # The fine network's output depends on no input farther than this many pixels.


class Operations[A](Protocol):
    """The operations on arrays whose last axes are (channel, y, x)."""

    def convolve(self, name: str, values: A) -> A:
        """Apply the convolution `name` with zero padding, then its normalization and a ReLU."""
        ...

    def project(self, name: str, values: A) -> A:
        """Apply the projection `name`."""
        ...

    def downsample(self, values: A) -> A:
        """Return the mean of each 2 × 2 block."""
        ...

    def add_upsampled(self, values: A, coarser_values: A) -> A:
        """Return `values` plus `coarser_values` with each element repeated 2 × 2 times. `values` may be overwritten."""
        ...


def run_coarse_network[A](operations: Operations[A], cells: A) -> tuple[A, A]:
    """Return the context and the two logits of `cells`, which are the cell features followed by the eccentricity."""
    level_4 = operations.convolve("coarse_4", cells)
    level_8 = operations.convolve("coarse_8", operations.downsample(level_4))
    level_16 = operations.convolve("coarse_16_out", operations.convolve("coarse_16", operations.downsample(level_8)))
    level_8 = operations.convolve("coarse_8_out", operations.add_upsampled(level_8, level_16))
    context = operations.convolve("coarse_4_out", operations.add_upsampled(level_4, level_8))
    return context, operations.project("cell_logits", context)


def run_fine_network[A](operations: Operations[A], pixels: A, context: A) -> A:
    """Return the plant logit of each of `pixels` (their features), given the `context` of their cells."""
    level_1 = operations.convolve("fine_1", pixels)
    level_2 = operations.add_upsampled(operations.convolve("fine_2", operations.downsample(level_1)), context)
    level_1 = operations.add_upsampled(level_1, operations.convolve("fine_2_out", level_2))
    return operations.project("pixel_logits", operations.convolve("fine_1_out", level_1))
