"""The settings as tables, from which SQL determines the settings and the recipes of each capture."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from ...schemas.catalog import MASK_CONFIDENCE, MODEL_TRAITS, Trait, declare_statistics
from ...schemas.measuring import MeasureSettings
from ...schemas.plugins import MODALITIES
from ...schemas.settings import Settings
from ..plugins.registries import TRAIT_FAMILIES
from ..plugins.selection import NO_PLUGINS, PluginSet
from .layouts import Layout
from .methods import compute_pixel_methods


class Scope(NamedTuple):
    """The settings and tray layout of the captures that match the same overrides."""

    settings: MeasureSettings
    layout: Layout | None


@dataclass(frozen=True)
class OverrideRow:
    """The captures that one override matches. The fields are SQL columns."""

    number: int
    describes_instrument: bool
    experiment: str | None
    instrument: str | None
    view: str | None
    zoom: str | None
    since: date | None
    until: date | None


@dataclass(frozen=True)
class MethodRow:
    """The expected `<layout>.<method>` of one stage. The fields are SQL columns."""

    scope: str
    modality: str
    stage: str
    method: str


@dataclass(frozen=True)
class PositionRow:
    """One pot of a tray. The fields are SQL columns."""

    scope: str
    region: int
    number: str
    name: str | None


def iter_override_rows(settings: Settings) -> Iterator[OverrideRow]:
    """Yield a row for each override, including those that the instruments imply."""
    for index, override in enumerate(settings.list_overrides()):
        describes_instrument = index < settings.first_user_override_index
        labels = override.experiment, override.instrument, override.view, override.zoom
        yield OverrideRow(index, describes_instrument, *labels, override.since, override.until)


def iter_method_rows(scopes: Mapping[str, Scope], plugins: PluginSet = NO_PLUGINS) -> Iterator[MethodRow]:
    """Yield a row for each of `scopes`, each modality and each pixel stage."""
    for scope, (settings, layout) in scopes.items():
        for modality in MODALITIES:
            for stage, method in compute_pixel_methods(settings, modality, plugins).items():
                yield MethodRow(scope, modality, stage, f"{layout.digest if layout else ''}.{method}")


def iter_position_rows(scopes: Mapping[str, Scope]) -> Iterator[PositionRow]:
    """Yield a row for each pot of each of `scopes` that has a tray layout."""
    for scope, (_, layout) in scopes.items():
        for index, number in enumerate(layout.positions if layout else ()):
            name = layout.names[index] if layout and index < len(layout.names) else None
            yield PositionRow(scope, index + 1, str(number), name)


def build_trait_catalog(settings: Settings, plugins: PluginSet = NO_PLUGINS) -> list[Trait]:
    """Return the built-in traits, those of the formulas in `settings`, and those that `plugins` declared."""
    formulas = {
        formula.name: formula
        for section in (*settings.overrides, settings)
        for formula in section.traits.list_user_formulas()
    }
    traits = [trait for family in TRAIT_FAMILIES.load_builtins().values() for trait in family.declare_traits()]
    traits += [MASK_CONFIDENCE, *MODEL_TRAITS, *declare_statistics(formulas.values())]
    traits = list({trait.trait: trait for trait in traits}.values())  # A user's index may be named like a color trait.
    # A formula added since the declarations were stored may reuse a trait name, which would duplicate rows.
    names = {trait.trait for trait in traits}
    return traits + [trait for trait in plugins.list_traits() if trait.trait not in names]
