"""Plugin declarations. A run executes the plugins and stores their declarations, which queries read."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pydantic import ValidationError, create_model

from ...schemas.catalog import Trait
from ...schemas.errors import CorruptDataError
from ...schemas.measuring import SegmentationSettings
from ...schemas.plugins import (
    MODALITIES,
    PLUGIN_EXCEPTIONS,
    PluginDeclarations,
    PluginError,
    PluginSource,
    describe_plugin_error,
)
from ...schemas.records import FORMAT_VERSION
from ...schemas.section import Section, describe_validation_error
from ...schemas.settings import Settings
from ..config import ProjectConfig
from ..plugins.loading import read_plugin_source
from ..plugins.registries import MODEL_KINDS, READERS, SEGMENTERS, TRAIT_FAMILIES
from ..plugins.selection import NO_PLUGINS, PluginSet
from ..storage.store import Store, check_format
from .scopes import build_trait_catalog

DECLARATIONS_KEY = "plugins.json"


def read_plugins(config: ProjectConfig) -> PluginSet:
    """Return the project's plugins without executing them: their current bytes, and their stored declarations."""
    if not config.settings.plugins:
        return NO_PLUGINS
    sources = tuple(read_plugin_source(name, config.directory) for name in dict.fromkeys(config.settings.plugins))
    return PluginSet(sources, _read_declarations(config.store))


def load_plugins(config: ProjectConfig) -> PluginSet:
    """Execute and validate the project's plugins, and store their declarations.

    Returns:
        The loaded plugins. A run reuses this result, so that later edits to a plugin file do not affect it.

    Raises:
        PluginError: A plugin cannot be imported or violates its interface, or the settings select an unknown segmenter.
    """
    plugins = read_plugins(config)
    declarations = plugins.bind_function(_collect_declarations)(plugins.sources, config.settings)
    if declarations != plugins.declarations:
        document = {
            "format": FORMAT_VERSION,
            "plugins": {name: entry.to_json() for name, entry in declarations.items()},
        }
        config.store.write_bytes(DECLARATIONS_KEY, json.dumps(document).encode())
    return PluginSet(plugins.sources, declarations)


def parse_segmenter_settings(name: str, settings: SegmentationSettings) -> Any:
    """Return the `settings` argument of the segmenter `name`: `settings.options` as its settings type, if any."""
    settings_type = SEGMENTERS.get(name).SETTINGS_TYPE
    if settings_type in (None, SegmentationSettings):
        if settings.options and name == settings.segmenter:
            raise PluginError(
                f"segmentation.options: the segmenter {name!r} accepts no options, got {settings.options}"
            )
        return settings
    model = create_model("Segmentation", __base__=Section, options=(settings_type, ...))
    try:
        return dict(model.model_validate({"options": settings.options}))["options"]
    except ValidationError as error:
        raise PluginError(f"segmentation.{describe_validation_error(error)} (segmenter {name!r})") from None


def _read_declarations(store: Store) -> dict[str, PluginDeclarations]:
    try:
        document = store.read_json(DECLARATIONS_KEY)
        check_format(document["format"], store.get_location(DECLARATIONS_KEY))
        return {name: PluginDeclarations.from_json(entry) for name, entry in document["plugins"].items()}
    except CorruptDataError, AttributeError, KeyError, TypeError:  # It is derived data; the next run rewrites it.
        return {}


def _collect_declarations(sources: Iterable[PluginSource], settings: Settings) -> dict[str, PluginDeclarations]:
    for registry in (READERS, SEGMENTERS, TRAIT_FAMILIES, MODEL_KINDS):
        registry.load_plugin_entries()
    declarations = {}
    trait_names = {trait.trait for trait in build_trait_catalog(settings)} if settings.plugins else set()
    for source in sources:
        try:
            declarations[source.name] = _declare_plugin(source, trait_names)
        except PLUGIN_EXCEPTIONS as error:
            raise PluginError(f"the plugin {source.name} is invalid: {describe_plugin_error(error)}") from None
    for scope in ("", *map(str, range(settings.first_user_override_index, len(settings.list_overrides())))):
        segmentation = settings.apply_overrides(scope).segmentation
        if segmentation.segmenter:
            parse_segmenter_settings(segmentation.segmenter, segmentation)
    return declarations


def _declare_plugin(source: PluginSource, trait_names: set[str]) -> PluginDeclarations:
    """Return the declarations of `source`, and add its traits to `trait_names`, the names that are in use."""
    families = [family for origin, family in TRAIT_FAMILIES.load_plugin_entries().values() if origin == source]
    segmenter_modalities = {
        name: _validate_modalities(segmenter.MODALITIES)
        for name, (origin, segmenter) in SEGMENTERS.load_plugin_entries().items()
        if origin == source
    }
    traits = [trait for family in families for trait in family.declare_traits()]
    for origin, kind in MODEL_KINDS.load_plugin_entries().values():
        traits += getattr(kind, "declare_traits", list)() if origin == source else []
    for trait in traits:
        _validate_trait(trait, trait_names)
        trait_names.add(trait.trait)
    return PluginDeclarations(
        tuple(replace(trait, source=trait.source or source.name) for trait in traits),
        tuple(sorted({modality for family in families for modality in _validate_modalities(family.MODALITIES)})),
        segmenter_modalities,
    )


def _validate_modalities(modalities: Iterable[str]) -> tuple[str, ...]:
    if not modalities or not set(modalities) <= set(MODALITIES):
        raise PluginError(f"MODALITIES must be a tuple of {' or '.join(MODALITIES)}, got {modalities!r}")
    return tuple(modalities)


def _validate_trait(trait: Trait, trait_names: set[str]) -> None:
    if not all(isinstance(value, str) for value in vars(trait).values()):
        raise PluginError(f"all fields of a trait must be strings, got {trait}")
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", trait.trait):
        raise PluginError(f"{trait.trait!r} cannot name a trait: use up to 40 lowercase letters, digits and '_'")
    if trait.trait in trait_names:
        raise PluginError(f"the trait name {trait.trait!r} is already in use")
