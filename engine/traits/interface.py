"""The interface of a trait family, with its input and result types."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ...schemas.capture import Description
from ...schemas.catalog import Trait
from ...schemas.measuring import TraitSettings
from ...schemas.tables import TraitValue
from ..imaging.cube import Planes
from ..imaging.label_mask import LabelMask


@dataclass(frozen=True)
class TraitContext:
    """The metadata and settings of a capture that are available before its pixels are read."""

    description: Description
    settings: TraitSettings
    band_count: int  # The number of bands, of frames for a fluorescence capture, or 3 for a color image.
    is_calibrated: bool = False  # Whether the values are reflectance.
    invalid_bands: tuple[int, ...] = ()  # The indices of the bands that the white reference cannot calibrate.
    is_dark_corrected: bool = False  # Whether the background is already subtracted from the fluorescence frames.
    chart_error: float | None = None  # For a color image that a chart corrects, the chips' remaining CIE76 difference.
    has_stems: bool = True  # False in a top view.
    color_flags: str = ""  # The flags of every value that depends on the colors of a color image.


@dataclass(frozen=True)
class Quantity:
    """A value for each plant pixel, or the reason why there is none."""

    name: str
    values: np.ndarray | None = None
    reason: str | None = None
    bands: str | None = None
    is_mean_only: bool = False
    region_reasons: Mapping[int, str] = field(default_factory=dict)  # By region, the reason why its values are invalid.
    region_flags: Mapping[int, str] = field(default_factory=dict)


class TraitFamily(Protocol):
    """A module or object that computes related traits from the one pass over a capture's plant pixels.

    A built-in increments `VERSION` whenever its values change; a plugin is versioned by content. A built-in may
    also have `compute_quantities(context, planes, plants)`, which yields the `Quantity` objects of per-pixel maps.
    """

    @property
    def VERSION(self) -> int: ...

    @property
    def MODALITIES(self) -> tuple[str, ...]: ...

    def declare_traits(self) -> Iterable[Trait]:
        """Return the family's rows of the trait catalog."""
        ...

    def select_bands(self, context: TraitContext) -> np.ndarray:
        """Return the weights (plane, band) of the linear combinations of bands or frames that the family requires."""
        ...

    def compute_traits(self, context: TraitContext, planes: Planes, label_mask: LabelMask) -> Iterable[TraitValue]:
        """Yield the trait values from `planes` (plane, pixel), whose pixels are in the order of `label_mask`."""
        ...
