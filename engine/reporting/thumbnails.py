"""Masks and maps drawn over a capture's stored thumbnail."""

import io

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Colormap
from PIL import Image, ImageDraw

from ...schemas.catalog import LEAF, STEM
from ..imaging.label_mask import CODES_PER_REGION
from ..storage import features
from ..storage.store import Store
from .rendering import encode_data_url

_LONG_SIDE_PIXELS = 480
_DEFAULT_COLORMAP = colormaps["viridis"]
_OUTLINE_COLORS = {LEAF: (255, 0, 200), STEM: (0, 190, 255)}


class Thumbnail:
    """A capture's image, scaled for display. Each `draw_*` method returns a JPEG data URL."""

    def __init__(self, store: Store, mask_attempt_id: int) -> None:
        self._part_labels = features.read_mask(store, mask_attempt_id).label_mask.image
        height, width = self._part_labels.shape
        self._scale = _LONG_SIDE_PIXELS / max(height, width)
        self._size = max(round(width * self._scale), 1), max(round(height * self._scale), 1)
        self._image = Image.fromarray(features.read_thumbnail(store, mask_attempt_id)).resize(
            self._size, Image.Resampling.BICUBIC
        )

    def _resize_array(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(values.astype(np.float32)).resize(self._size, Image.Resampling.NEAREST))

    def draw_outlines(self) -> str:
        """Outline the leaves in magenta and the stem in blue."""
        pixels, organs = np.array(self._image), self._resize_array(self._part_labels % CODES_PER_REGION)
        for organ, color in _OUTLINE_COLORS.items():
            mask = np.pad(organs == organ, 1)
            interior_mask = mask[:-2, 1:-1] & mask[2:, 1:-1] & mask[1:-1, :-2] & mask[1:-1, 2:]
            pixels[mask[1:-1, 1:-1] & ~interior_mask] = color
        return _encode_jpeg(Image.fromarray(pixels))

    def draw_map(self, values: np.ndarray, colormap: Colormap = _DEFAULT_COLORMAP) -> str:
        """Draw `values` (y, x), from 0 to 1, over a lightened grayscale image. NaN is transparent."""
        pixels, values = np.array(self._image.convert("L").convert("RGB")) // 4 + 190, self._resize_array(values)
        finite_mask = np.isfinite(values)
        pixels[finite_mask] = colormap(values[finite_mask], bytes=True)[:, :3]
        return _encode_jpeg(Image.fromarray(pixels))

    def draw_superpixel_map(
        self, labels: np.ndarray, values: np.ndarray, colormap: Colormap = _DEFAULT_COLORMAP
    ) -> str:
        """Draw `values` (superpixel,), from 0 to 1. `labels` (y, x) has 1-based superpixel numbers; 0 is background."""
        return self.draw_map(np.append(np.nan, values)[labels], colormap)

    def draw_circle(self, mask: np.ndarray) -> str:
        """Draw a circle around the true pixels of `mask` (y, x)."""
        y, x = (np.argwhere(mask).mean(axis=0) + 0.5) * self._scale
        image, radius = self._image.copy(), 8 + np.sqrt(mask.sum()) * self._scale
        ImageDraw.Draw(image).circle((x, y), radius, outline=_OUTLINE_COLORS[LEAF], width=3)
        return _encode_jpeg(image)


def _encode_jpeg(image: Image.Image) -> str:
    image.save(buffer := io.BytesIO(), "JPEG", quality=80, subsampling=0)
    return encode_data_url(buffer.getvalue(), "image/jpeg")
