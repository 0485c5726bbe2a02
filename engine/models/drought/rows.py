"""The matrix of training rows, which is read block by block from memory or from a cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

Transform = Callable[[np.ndarray], np.ndarray]

# The first columns contain a row's metadata. The others contain its spectrum or, once encoded, its code.
GROUP_COLUMN, AREA_COLUMN, QUALITY_COLUMN, SAMPLE_ORDER_COLUMN, ERROR_COLUMN = range(5)
VALUE_COLUMNS = slice(5, None)


class Rows(Protocol):
    """A matrix in blocks. In memory there is one block; on a cluster each block contains whole captures."""

    def map[T](self, function: Callable[[np.ndarray, int], T]) -> list[T]:
        """Return `function(block, index of its first row)` for every block, in order."""
        ...

    def take(self, indices: list[int]) -> np.ndarray:
        """Return the rows at `indices`."""
        ...

    def compute_moments(self, function: Transform) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of each column of `function(block)`, ignoring NaN."""
        ...

    def transform_blocks(self, function: Transform, width: int) -> Rows:
        """Return the blocks `function(block)`, which have `width` columns. They are computed once and cached."""
        ...


@dataclass(frozen=True)
class MemoryRows:
    """The `Rows` implementation for one array in memory."""

    array: np.ndarray

    def map[T](self, function: Callable[[np.ndarray, int], T]) -> list[T]:
        return [function(self.array, 0)]

    def take(self, indices: list[int]) -> np.ndarray:
        return self.array[indices]

    def compute_moments(self, function: Transform) -> tuple[np.ndarray, np.ndarray]:
        values = function(self.array)
        return np.nanmean(values, axis=0), np.nanvar(values, axis=0)

    def transform_blocks(self, function: Transform, width: int) -> MemoryRows:
        return MemoryRows(function(self.array))
