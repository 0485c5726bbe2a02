"""The trait family of vegetation indices."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

import numpy as np

from ...schemas.catalog import INDEX_TRAITS, Trait
from ...schemas.formulas import evaluate_formula, list_variables
from ...schemas.indices import INDICES, Formula
from ...schemas.tables import TraitValue
from ..imaging.bands import compute_band_weights
from ..imaging.cube import Planes
from ..imaging.label_mask import LabelMask, PlantPart
from .interface import Quantity, TraitContext
from .plausibility import MAX_REFLECTANCE, MIN_REFLECTANCE, find_impossible_reflectance

VERSION = 1
MODALITIES = ("hyperspectral",)


class IndexSet:
    """The indices that a camera can measure, and the linear combinations of its bands that they need.

    Args:
        wavelengths: Each band's wavelength in nm; NaN for a bad band.
        indices: Names of built-in indices, or formulas.
        is_calibrated: Whether the values are reflectance.
        invalid_bands: The indices of the bands that the white reference cannot calibrate.
    """

    def __init__(
        self,
        wavelengths: np.ndarray,
        indices: Sequence[str | Formula] = tuple(INDICES),
        is_calibrated: bool = True,
        invalid_bands: Sequence[int] = (),
    ) -> None:
        formulas = [INDICES[index] if isinstance(index, str) else index for index in indices]
        self._formulas = {index.name: index.formula for index in formulas}
        self._absolute_names = {index.name for index in formulas if index.needs_reflectance}
        self._is_calibrated = is_calibrated
        all_variables = sorted({name for formula in self._formulas.values() for name in list_variables(formula)})
        variable_nm = {name: float(name[1:].replace("_", ".")) for name in all_variables}
        weights = dict(
            zip(all_variables, compute_band_weights(wavelengths, np.array([*variable_nm.values()])), strict=True)
        )
        band_labels = {name: "+".join(f"{nm:g}" for nm in wavelengths[row > 0]) for name, row in weights.items()}
        self._indices: list[Quantity] = []
        for index in formulas:
            variables, reason = list_variables(index.formula), None
            if missing_nm := [variable_nm[name] for name in variables if not band_labels[name]]:
                reason = f"the camera has no band near {missing_nm[0]:g} nm"
            elif len({weights[name].tobytes() for name in variables}) < len(variables):
                reason = "two of its wavelengths fall on the same band"
            elif invalid_nm := [variable_nm[name] for name in variables if weights[name][list(invalid_bands)].any()]:
                reason = f"the white reference is saturated or too dim at {invalid_nm[0]:g} nm"
            elif index.needs_reflectance and not is_calibrated:
                reason = "it needs reflectance, and there is no white reference"
            bands = None if reason else " ".join(band_labels[name] for name in variables)
            self._indices.append(Quantity(index.name, reason=reason, bands=bands))
        computable_formulas = (self._formulas[index.name] for index in self._indices if not index.reason)
        self._plane_names = sorted({name for formula in computable_formulas for name in list_variables(formula)})
        self.weights = np.array([weights[name] for name in self._plane_names], np.float32).reshape(-1, len(wavelengths))

    def compute_quantities(self, planes: Planes, plants: Sequence[PlantPart] = ()) -> Iterator[Quantity]:
        """Yield each index from `planes` (plane, pixel): the spectra combined by `weights` (plane, band).

        An index whose reflectance is impossible over most of one of `plants` has a reason for that region.
        """

        @cache
        def check_plane(name: str) -> list[tuple[int, bool]]:
            return list(find_impossible_reflectance(planes[self._plane_names.index(name)], plants))

        for index in self._indices:
            if index.reason:
                yield index
                continue
            names = list_variables(formula := self._formulas[index.name])
            # An underexposed white reference scales all bands equally, so ratio indices remain valid.
            region_reasons = {
                region: _describe_impossible_reflectance(name, is_too_high)
                for name in (names if self._is_calibrated else ())
                for region, is_too_high in check_plane(name)
                if index.name in self._absolute_names or not is_too_high
            }
            values = evaluate_formula(formula, {name: planes[self._plane_names.index(name)] for name in names})
            yield Quantity(index.name, values, bands=index.bands, region_reasons=region_reasons)

    def of_spectra(self, spectra: np.ndarray) -> dict[str, np.ndarray]:
        """Return the values (sample) of each computable index by name, for `spectra` (sample, band)."""
        quantities = self.compute_quantities(self.weights @ spectra.T)
        return {quantity.name: quantity.values for quantity in quantities if quantity.values is not None}


def get_index_set(context: TraitContext, formulas: tuple[Formula, ...]) -> IndexSet:
    """Return the `IndexSet` of `formulas` for a capture. Captures of one camera share it."""
    wavelength_bytes = context.description.get_usable_wavelengths().tobytes()
    return _create_index_set(wavelength_bytes, formulas, context.is_calibrated, context.invalid_bands)


@lru_cache(128)
def _create_index_set(
    wavelength_bytes: bytes, formulas: tuple[Formula, ...], is_calibrated: bool, invalid_bands: tuple[int, ...]
) -> IndexSet:
    return IndexSet(np.frombuffer(wavelength_bytes), formulas, is_calibrated, invalid_bands)


def declare_traits() -> tuple[Trait, ...]:
    """Return the statistics of the built-in indices."""
    return INDEX_TRAITS


def select_bands(context: TraitContext) -> np.ndarray:
    """Return the weights (plane, band) that interpolate the wavelengths of the selected indices."""
    return get_index_set(context, context.settings.list_indices()).weights


def compute_quantities(context: TraitContext, planes: Planes, plants: Sequence[PlantPart]) -> Iterator[Quantity]:
    """Yield each selected index for every pixel of `planes` (plane, pixel)."""
    return get_index_set(context, context.settings.list_indices()).compute_quantities(planes, plants)


def compute_traits(context: TraitContext, planes: Planes, label_mask: LabelMask) -> Iterator[TraitValue]:
    """Yield the statistics of each selected index for every organ."""
    from .pixels import summarize_quantities

    return summarize_quantities(compute_quantities(context, planes, label_mask.get_plant_parts()), label_mask)


def _describe_impossible_reflectance(variable: str, is_too_high: bool) -> str:
    limit = f"above {MAX_REFLECTANCE:g}" if is_too_high else f"below {MIN_REFLECTANCE:g}"
    return f"{variable.replace('_', '.')} is {limit} over most of the plant; check the references and the scale"
