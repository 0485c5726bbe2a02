"""Physical limits that distinguish a measurement from an artifact of wrong frames or references."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..imaging.label_mask import PlantPart

_SAMPLE_SIZE = 1000
_MIN_YIELD, _MAX_YIELD = -0.1, 1.0
_YIELD_TOLERANCE = 0.02
_MAX_PULSE_RATIO = 1.25  # The maximum Fm′/Fm. The ratio stays below it even after incomplete dark adaptation.
MAX_REFLECTANCE = 1.5
MIN_REFLECTANCE = -0.02


class Violation(NamedTuple):
    """A physical limit that one plant's levels violate. A parameter that uses all of `invalid_levels` is null."""

    region: int
    invalid_levels: frozenset[str]
    reason: str
    suspect_levels: frozenset[str] = frozenset()  # A parameter that uses any of these is flagged.


def sample_plant(values: np.ndarray, plant: PlantPart) -> np.ndarray:
    """Return up to about 1,000 evenly spaced elements of `values` (pixel) that lie on `plant`."""
    return values[plant.span][:: plant.area // _SAMPLE_SIZE + 1]


def find_fluorescence_violations(levels: Mapping[str, np.ndarray], plants: Sequence[PlantPart]) -> Iterator[Violation]:
    """Yield the limits that most of a plant's pixels violate. `levels` are dark-corrected, keyed by variable name."""
    for plant in (plant for plant in plants if plant.area):
        with np.errstate(all="ignore"):
            violations = list(_check_levels({name: sample_plant(level, plant) for name, level in levels.items()}))
        for invalid_levels, problem, suspect_levels in violations:
            reason = f"{problem} over most of the plant; check the frames' roles and the dark frame"
            yield Violation(plant.region, frozenset(invalid_levels), reason, frozenset(suspect_levels))


def _check_levels(levels: dict[str, np.ndarray]) -> Iterator[tuple[set[str], str, set[str]]]:
    yields = {}
    for name, base_level, peak_level in (("Fv/Fm", "Fo", "Fm"), ("ΦPSII", "F", "Fm_"), ("Fv′/Fm′", "Fo_", "Fm_")):
        if base_level in levels and peak_level in levels:
            value = (levels[peak_level] - levels[base_level]) / levels[peak_level]
            if _is_majority(value, (value < _MIN_YIELD) | (value >= _MAX_YIELD) | (levels[peak_level] <= 0)):
                problem = f"{name} is outside {_MIN_YIELD:g} to {_MAX_YIELD:g}"
                # For Fv′/Fm′ only Fo′ is invalidated, because the ΦPSII check has already validated Fm′.
                invalid_levels = (base_level,) if base_level == "Fo_" else (base_level, peak_level)
                yield from (({level}, problem, set()) for level in invalid_levels)
            else:
                yields[name] = value
    is_above_fm = "Fm_" in levels and _is_mostly_above(levels["Fm_"] / levels["Fm"], _MAX_PULSE_RATIO)
    if is_above_fm:
        yield from (({"Fm_", level}, "Fm′ is far above Fm", set()) for level in ("Fm", "Fo_"))
    if {"Fv/Fm", "ΦPSII"} <= yields.keys() and _is_mostly_above(yields["ΦPSII"] - yields["Fv/Fm"], _YIELD_TOLERANCE):
        yield from (({level}, "ΦPSII is above Fv/Fm", {"Fo", "Fm"}) for level in ("F", "Fm_"))
        if is_above_fm:  # In this case, the frames with the roles Fo and Fm are light-adapted.
            yield {"Fm"}, "ΦPSII is above Fv/Fm, and Fm′ above Fm,", set()


def _is_mostly_above(values: np.ndarray, limit: float) -> bool:
    return _is_majority(values, values > limit)


def _is_majority(values: np.ndarray, condition: np.ndarray) -> bool:
    """Return whether `condition` is true of over half of the `values` that are not NaN."""
    is_valid = ~np.isnan(values)
    return bool(2 * np.count_nonzero(condition & is_valid) > np.count_nonzero(is_valid))


def find_impossible_reflectance(reflectance: np.ndarray, plants: Sequence[PlantPart]) -> Iterator[tuple[int, bool]]:
    """Yield each region in which most of `reflectance` (pixel) is impossible, and whether it is too high or too low."""
    for plant in (plant for plant in plants if plant.area):
        sample = sample_plant(reflectance, plant)
        if _is_mostly_above(sample, MAX_REFLECTANCE):
            yield plant.region, True
        elif _is_majority(sample, sample < MIN_REFLECTANCE):
            yield plant.region, False
