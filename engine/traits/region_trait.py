"""A user's function of one organ's pixels, as a trait family."""

import inspect
import math
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np

from ...schemas.capture import RGB_CHANNELS
from ...schemas.catalog import Trait
from ...schemas.formulas import FLUORESCENCE_LEVELS, normalize_primes
from ...schemas.indices import Formula
from ...schemas.plugins import PLUGIN_EXCEPTIONS, PluginError, describe_plugin_error
from ...schemas.records import join_flags
from ...schemas.tables import TraitValue
from ..imaging.cube import Planes
from ..imaging.label_mask import LabelMask, PlantPart
from .fluorescence import get_frame_protocol
from .indices import get_index_set
from .interface import Quantity, TraitContext


class RegionTrait:
    """One trait, for each organ of each region. `register_trait` documents the parameters."""

    VERSION = 1

    def __init__(
        self,
        name: str,
        unit: str,
        bands: Sequence[float] | Sequence[str],
        function: Callable[[np.ndarray], Any],
        needs_reflectance: bool = True,
    ) -> None:
        variables = _parse_bands(bands)
        self._is_fluorescence = variables[0] in FLUORESCENCE_LEVELS
        self._channels = [RGB_CHANNELS.index(variable) for variable in variables if variable in RGB_CHANNELS]
        self.MODALITIES = ("rgb" if self._channels else "fluorescence" if self._is_fluorescence else "hyperspectral",)
        self._function = function
        meaning = (inspect.getdoc(function) or name).partition("\n")[0].removesuffix(".")
        signature = f"{getattr(function, '__name__', name)}({', '.join(variables)})"
        self._trait = Trait(name, unit, meaning, signature, "")
        # The first formula sums all bands, so it gets the coverage and plausibility checks of a built-in trait.
        self._formulas = tuple(
            Formula(str(index), formula, "", "", needs_reflectance)
            for index, formula in enumerate([" + ".join(variables), *variables])
        )

    def declare_traits(self) -> list[Trait]:
        """Return the one trait."""
        return [self._trait]

    def select_bands(self, context: TraitContext) -> np.ndarray:
        """Return the weights (plane, band) of the trait's wavelengths, fluorescence levels or color channels."""
        if self._channels:
            return np.eye(len(RGB_CHANNELS))[self._channels]
        if self._is_fluorescence:
            return get_frame_protocol(context).weights
        return get_index_set(context, self._formulas).weights

    def compute_traits(self, context: TraitContext, planes: Planes, label_mask: LabelMask) -> Iterator[TraitValue]:
        """Call the function for each organ. If it raises or returns no finite number, that value is null."""
        from .pixels import NO_VALID_PIXELS, get_pixel_flags

        band_sum, *bands = self._compute_quantities(context, planes, label_mask.get_plant_parts())
        for part in label_mask:
            value, flags = None, ""
            reason = part.absence_reason or band_sum.reason or band_sum.region_reasons.get(part.region)
            if not reason:
                pixels = np.stack([band.values[part.span] for band in bands if band.values is not None])
                pixels = pixels[:, np.isfinite(pixels).all(axis=0)]
                valid_count = pixels.shape[1]
                flags = join_flags(get_pixel_flags(valid_count, part.area), band_sum.region_flags.get(part.region, ""))
                value, reason = self._call_function(pixels) if valid_count else (None, NO_VALID_PIXELS)
            yield TraitValue(part.region, part.organ, self._trait.trait, value, reason, flags, bands=band_sum.bands)

    def _compute_quantities(self, context: TraitContext, planes: Planes, plants: list[PlantPart]) -> Iterable[Quantity]:
        """Return a quantity with the reasons and flags of the trait, followed by one for each band."""
        if self._channels:
            channels = (Quantity(RGB_CHANNELS[channel], planes[index]) for index, channel in enumerate(self._channels))
            return Quantity("", region_flags={plant.region: context.color_flags for plant in plants}), *channels
        if self._is_fluorescence:
            return get_frame_protocol(context).evaluate_formulas(planes, plants, self._formulas)
        return get_index_set(context, self._formulas).compute_quantities(planes, plants)

    def _call_function(self, pixels: np.ndarray) -> tuple[float | None, str | None]:
        try:
            return validate_trait_value(self._function(pixels))
        except PLUGIN_EXCEPTIONS as error:
            return None, describe_plugin_error(error)


def validate_trait_value(result: Any) -> tuple[float | None, str | None]:
    """Return (`result` as a float, None) if `result` is a finite number, and otherwise (None, the reason)."""
    if isinstance(result, np.ndarray | np.generic) and result.ndim == 0 and not np.ma.is_masked(result):
        result = result.item()
    if isinstance(result, Real) and math.isfinite(result):
        return float(result), None
    actual = f"an array of shape {result.shape}" if isinstance(result, np.ndarray) else reprlib.repr(result)
    return None, f"the plugin returned {actual}; expected a finite number"


def _parse_bands(bands: Sequence[float] | Sequence[str]) -> list[str]:
    """Return the formula variable of each band."""
    variables = []
    if not isinstance(bands, str):
        variables = [normalize_primes(band) if isinstance(band, str) else f"R{band:g}" for band in bands]
    has_names = any(set(variables) <= set(names) for names in (FLUORESCENCE_LEVELS, RGB_CHANNELS))
    has_wavelengths = all(not isinstance(band, str) and 100 <= band < 100_000 for band in bands)
    if not (variables and (has_names or has_wavelengths)):
        raise PluginError(
            f"bands must list either wavelengths in nm, or levels among {', '.join(FLUORESCENCE_LEVELS)}, "
            f"or channels among {', '.join(RGB_CHANNELS)}; got {bands!r}"
        )
    return variables
