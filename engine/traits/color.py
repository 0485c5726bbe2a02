"""The trait family of a plant's color in a color image."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...schemas.catalog import COLOR_TRAITS, Trait
from ...schemas.color_traits import COLOR_COORDINATES, GREENNESS_INDICES, HUE_RANGES, MIN_SATURATION
from ...schemas.formulas import evaluate_formula
from ...schemas.records import join_flags
from ...schemas.tables import TraitValue
from ..imaging.cube import Planes
from ..imaging.label_mask import LabelMask, PlantPart
from .interface import Quantity, TraitContext

VERSION = 1
MODALITIES = ("rgb",)
_BINS_PER_DEGREE = 20
_BIN_HUES = np.arange(360 * _BINS_PER_DEGREE + 1) / _BINS_PER_DEGREE
_BIN_VECTORS = np.exp(1j * np.radians(_BIN_HUES))
_HUE_TOLERANCE = 1e-3  # An exact boundary, such as 45°, must not depend on float32 rounding.


def declare_traits() -> tuple[Trait, ...]:
    """Return the color traits."""
    return COLOR_TRAITS


def select_bands(context: TraitContext) -> np.ndarray:
    """Return the weights (3, channel) of red, green and blue."""
    return np.eye(3, dtype=np.float32)


def compute_quantities(context: TraitContext, planes: Planes, plants: Sequence[PlantPart]) -> Iterator[Quantity]:
    """Yield the hue, the other color coordinates and the greenness indices of `planes` (channel, pixel)."""
    from ..imaging.color_spaces import compute_hue_and_saturation, convert_to_lab

    channels = planes[0], planes[1], planes[2]
    hue, saturation = compute_hue_and_saturation(*channels)
    yield Quantity("hue", hue)
    for coordinate, values in zip(COLOR_COORDINATES, (*convert_to_lab(*channels), saturation), strict=True):
        yield Quantity(coordinate.name, values)
    for index in GREENNESS_INDICES:
        yield Quantity(index.name, evaluate_formula(index.formula, dict(zip("RGB", channels, strict=True))))


def compute_traits(context: TraitContext, planes: Planes, label_mask: LabelMask) -> Iterator[TraitValue]:
    """Yield the color statistics and shares of every organ, and the quality of the color correction."""
    from .pixels import summarize_quantities

    plants = label_mask.get_plant_parts()
    hue, *quantities = compute_quantities(context, planes, plants)
    saturation = next(quantity for quantity in quantities if quantity.name == "saturation")
    for value in (*_summarize_hue(hue, saturation, label_mask), *summarize_quantities(quantities, label_mask)):
        yield value._replace(flags=join_flags(value.flags, context.color_flags)) if context.color_flags else value
    reason = "no usable color chart was found" if context.chart_error is None else None
    for plant in plants:
        yield TraitValue(plant.region, plant.organ, "chart_delta_e", context.chart_error, reason)


def _summarize_hue(hue: Quantity, saturation: Quantity, label_mask: LabelMask) -> Iterator[TraitValue]:
    from .pixels import get_pixel_flags

    assert hue.values is not None
    assert saturation.values is not None
    results_by_span = {}
    for part in label_mask:
        if (span := (part.span.start, part.span.stop)) not in results_by_span:
            hues = hue.values[part.span]
            results_by_span[span] = compute_hue_statistics(hues), _compute_shares(hues, saturation.values[part.span])
        (valid_count, statistics), shares = results_by_span[span]
        for values, pixel_count in ((statistics, valid_count), (shares, part.area)):
            reason = part.absence_reason or (None if pixel_count else "every pixel is gray")
            flags = get_pixel_flags(pixel_count, part.area)
            for trait, value in values.items():
                yield TraitValue(part.region, part.organ, trait, None if reason else value, reason, flags)


def compute_hue_statistics(hues: np.ndarray) -> tuple[int, dict[str, float]]:
    """Return the number of `hues` (pixel) that are not NaN, and their circular statistics in degrees by trait name."""
    bins = (hues[np.isfinite(hues)] * _BINS_PER_DEGREE + 0.5).astype(np.int32)
    counts = np.bincount(bins, minlength=len(_BIN_HUES))
    mean_vector = counts @ _BIN_VECTORS / max(len(bins), 1)
    mean = float(np.angle(mean_vector, deg=True) % 360)
    # The median cuts the circle opposite the mean.
    first_bin = int((mean + 180) % 360 * _BINS_PER_DEGREE)
    median_bin = first_bin + np.searchsorted(np.roll(counts, -first_bin).cumsum(), len(bins) / 2)
    return len(bins), {
        "hue_mean": mean,
        "hue_median": float(_BIN_HUES[median_bin % len(counts)] % 360),
        "hue_std": float(np.degrees(np.sqrt(abs(2 * np.log(np.clip(abs(mean_vector), 1e-12, 1)))))),
    }


def _compute_shares(hues: np.ndarray, saturations: np.ndarray) -> dict[str, float]:
    is_colorful = saturations >= MIN_SATURATION - 1e-6
    return {
        f"{name}_share": np.count_nonzero(
            is_colorful & (hues >= start - _HUE_TOLERANCE) & (hues < stop - _HUE_TOLERANCE)
        )
        / max(len(hues), 1)
        for name, (start, stop) in HUE_RANGES.items()
    }
