"""Run a plugin's trait family so that its errors affect only its own values."""

from collections.abc import Iterator

import numpy as np

from ...schemas.catalog import Trait
from ...schemas.plugins import PLUGIN_EXCEPTIONS, PluginError, describe_plugin_error
from ...schemas.tables import TraitValue, build_result_rows
from ..imaging.cube import Planes
from ..imaging.label_mask import LabelMask
from .interface import TraitContext, TraitFamily
from .region_trait import validate_trait_value


class IsolatedFamily:
    """Wraps `family` for one capture. After an error, all its traits are null with that error as their reason."""

    def __init__(self, family: TraitFamily) -> None:
        self._family = family
        self._error_reason: str | None = None
        self.VERSION, self.MODALITIES = 1, family.MODALITIES

    def declare_traits(self) -> list[Trait]:
        """Return the family's traits."""
        return list(self._family.declare_traits())

    def select_bands(self, context: TraitContext) -> np.ndarray:
        """Return the family's weights (plane, band), or shape (0, band) if it raises or returns invalid weights."""
        try:
            weights = np.asarray(self._family.select_bands(context), np.float32)
            if weights.shape[1:] != (context.band_count,) or not np.isfinite(weights).all():
                raise PluginError(
                    f"select_bands returned shape {weights.shape}; expected finite (plane, {context.band_count})"
                )
        except PLUGIN_EXCEPTIONS as error:
            self._error_reason = describe_plugin_error(error)
            return np.zeros((0, context.band_count), np.float32)
        return weights

    def compute_traits(self, context: TraitContext, planes: Planes, label_mask: LabelMask) -> list[TraitValue]:
        """Return the family's validated values."""
        keys = [(part.region, part.organ, trait.trait) for part in label_mask for trait in self.declare_traits()]
        if not self._error_reason:
            try:
                values = list(self._iter_valid_values(context, planes, label_mask, set(keys)))
                build_result_rows(
                    "traits", 0, "", (value._replace(flags=value.flags + "") for value in values)
                )  # Validates the field types.
                return values
            except PLUGIN_EXCEPTIONS as error:
                self._error_reason = describe_plugin_error(error)
        return [TraitValue(*key, None, self._error_reason) for key in keys]

    def _iter_valid_values(
        self, context: TraitContext, planes: Planes, label_mask: LabelMask, remaining_keys: set[tuple[int, str, str]]
    ) -> Iterator[TraitValue]:
        for value in self._family.compute_traits(context, planes, label_mask):
            if (key := (value.region, value.organ, value.trait)) not in remaining_keys:
                raise PluginError(f"compute_traits returned an undeclared or repeated (region, organ, trait): {key}")
            remaining_keys.remove(key)
            number, reason = (None, value.reason) if value.reason else validate_trait_value(value.value)
            yield value._replace(value=number, reason=reason)
