"""The color correction, channel access and trait context of color images."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ...schemas.capture import RGB_CHANNELS
from ...schemas.errors import InputError
from ...schemas.measuring import MeasureSettings
from ..imaging.chart_mask import compute_chart_mask
from ..imaging.color_chart import ColorChart, find_color_charts
from ..imaging.color_correction import ColorCorrection, fit_color_correction
from ..imaging.reduce import Reduction
from ..storage.captures import StoredCapture
from ..storage.features import MAX_THUMBNAIL_SIDE
from ..traits.interface import TraitContext

_BIT_DEPTHS = (10, 12, 14, 16)  # Those of the cameras that write 16-bit files.


class RgbProcessor:
    """A color image. It is also the `SegmenterInput`.

    A chart corrects the colors of the traits only. The segmenter gets the camera's colors, so that a mask does not
    change when the chart is hidden.
    """

    pot_labels: np.ndarray | None = None
    protocol = "rgb"
    axis = None

    def __init__(self, capture: StoredCapture, settings: MeasureSettings) -> None:
        self._capture, self._settings = capture, settings
        self._bit_depth, counts = 8, capture.counts
        if counts.shape[0] not in (3, 4) or counts.dtype not in (np.uint8, np.uint16):
            raise InputError(
                f"an rgb capture must have 3 or 4 channels of uint8 or uint16, got {counts.shape[0]} of {counts.dtype}"
            )
        if capture.counts.dtype != np.uint8:
            peak = min(max(capture.peak, settings.calibration.saturation or 0), 2**16 - 1)
            self._bit_depth = next(bit_depth for bit_depth in _BIT_DEPTHS if peak < 2**bit_depth)
        self._white_level = 2**self._bit_depth - 1
        self.flags = [*capture.description.flags, "bit_depth_assumed" if 8 < self._bit_depth < 16 else ""]

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.ascontiguousarray(self._capture.counts[:, :])

    @cached_property
    def rgb_image(self) -> np.ndarray:
        """The image (3, y, x) as uint8 sRGB."""
        if self._bit_depth == 8:
            return self._counts[:3]
        return np.right_shift(self._counts[:3], self._bit_depth - 8, np.empty(self._counts[:3].shape, np.uint8))

    @cached_property
    def _charts(self) -> list[ColorChart]:
        return find_color_charts(self.rgb_image)

    @cached_property
    def _correction(self) -> ColorCorrection | None:
        return next(filter(None, (fit_color_correction(chart.colors) for chart in self._charts)), None)

    @cached_property
    def excluded_mask(self) -> np.ndarray | None:
        """The pixels (y, x) that cannot be plant, because they show a chart or are transparent; None if none do."""
        chart_mask = compute_chart_mask(self.rgb_image, self._charts)
        if len(self._counts) == 3:
            return chart_mask
        is_transparent = self._counts[3] <= self._white_level // 2
        return is_transparent if chart_mask is None else is_transparent | chart_mask

    @cached_property
    def trait_context(self) -> TraitContext:
        correction = self._correction
        return TraitContext(
            self._capture.description,
            self._settings.traits,
            len(RGB_CHANNELS),
            chart_error=correction.error if correction else None,
            has_stems=self._settings.segmentation.stems is not False,
            color_flags="color_corrected" if correction else "chart_unusable" if self._charts else "",
        )

    def read_bands(self, bands: Sequence[float] | Sequence[str]) -> np.ndarray:
        """Return the sRGB images (channel, y, x), from 0 to 1, of `bands` among `red`, `green` and `blue`."""
        if unknown_bands := [band for band in bands if band not in RGB_CHANNELS]:
            raise InputError(
                f"the segmenter needs the band {unknown_bands[0]!r}; a color image has {', '.join(RGB_CHANNELS)}"
            )
        return self._counts[[RGB_CHANNELS.index(str(band)) for band in bands]] / np.float32(self._white_level)

    def reduce_pixels(self, pixel_indices: np.ndarray, segments: np.ndarray | None, weights: np.ndarray) -> Reduction:
        """Return the corrected sRGB values, from 0 to 1, at `pixel_indices`, as `reduce_cube` would.

        A clipped pixel is marked but stays valid, since leaving out the brightest tissue would bias the color too.
        """
        counts = self._counts[:3].reshape(3, -1).take(pixel_indices, axis=1)
        if self._correction:
            values = self._correction.correct_counts(counts, self._white_level)
        else:
            values = counts / np.float32(self._white_level)
        labels = np.zeros(0, np.int32) if segments is None else segments
        areas = np.bincount(labels, minlength=(labels.max(initial=0) | 1) + 1)
        sums, invalid_counts = np.zeros((2, len(areas), len(self._counts)), np.float32)
        for channel, channel_values in enumerate(values if len(labels) else ()):
            sums[:, channel] = np.bincount(labels, channel_values, len(areas))
        is_saturated = counts.max(axis=0) >= self._white_level
        return Reduction(sums, invalid_counts, areas, weights @ values, np.stack([is_saturated, is_saturated]))

    def create_thumbnail(self, max_side: int = MAX_THUMBNAIL_SIDE) -> np.ndarray:
        """Return a small copy (y, x, 3) of the image, as uint8."""
        step = -(-max(self.rgb_image.shape[1:]) // max_side)
        return np.ascontiguousarray(self.rgb_image[:, ::step, ::step].transpose(1, 2, 0))

    def correct_curve(self, mean: np.ndarray) -> np.ndarray:
        """Return an organ's `mean` color (channel), without alpha."""
        return mean[:3]

    def release_images(self) -> None:
        """Free the whole-frame images that only segmentation needs."""
        self.pot_labels = None
        vars(self).pop("excluded_mask", None)
