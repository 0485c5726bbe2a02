"""The interface of a segmenter, and its input type."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np


class SegmenterInput(Protocol):
    """One calibrated capture, of which only the requested bands are read."""

    pot_labels: np.ndarray | None  # Each pixel's pot number (y, x), from 1, or None if the capture is not a tray.

    def read_bands(self, bands: Sequence[float] | Sequence[str]) -> np.ndarray:
        """Return float32 images (band, y, x) at wavelengths in nm, or of fluorescence levels. NaN is invalid."""
        ...


class Segmenter(Protocol):
    """A module or object that finds the plants in a capture.

    `segment_image(image, settings)` takes a `SegmenterInput` and an instance of `SETTINGS_TYPE`, and returns a
    boolean mask (y, x) or a `Segmentation`. A built-in increments `VERSION` whenever its masks change; a plugin is
    versioned by content.
    """

    @property
    def VERSION(self) -> int: ...

    @property
    def MODALITIES(self) -> tuple[str, ...]: ...

    @property
    def SETTINGS_TYPE(self) -> type | None: ...

    @property
    def segment_image(self) -> Callable[..., Any]: ...
