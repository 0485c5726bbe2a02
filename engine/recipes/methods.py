"""Compute the method digests and scorer keys of recipes.

A pixel stage's recipe is `<capture>.<content>.<white>.<dark>.<layout>.<method>`, where the method is a digest of
the stage's version, its settings, its plugins and the methods upstream. A score's recipe is its scorer and the recipes
of the features that it reads, joined by `+`; the model is named by its stage. Equal recipes give equal results.

The strings in this module are digest inputs, and therefore part of the store's format.
"""

import json
from collections.abc import Callable
from typing import Any

from ...schemas.measuring import CalibrationSettings, MeasureSettings, SegmentationSettings, SuperpixelSettings
from ...schemas.plugins import MODALITIES
from ...schemas.section import Section
from ...schemas.settings import Settings
from ..common.hashing import compute_json_digest
from ..plugins.registries import MODEL_KINDS, SEGMENTERS, TRAIT_FAMILIES, load_builtin_model_kinds
from ..plugins.selection import NO_PLUGINS, PluginSet

# Increment a version whenever a change to the code, or to a default, changes that stage's results. A segmenter and a
# trait family each have a VERSION for changes that affect only their results, as does a model kind.
VERSIONS = {"mask": 3, "features": 3, "traits": 3}
# The names and versions of the trait families that VERSIONS["traits"] covers.
_INITIAL_FAMILIES = {("shape", 1), ("indices", 1), ("fluorescence", 1)}


def _serialize_calibration(settings: CalibrationSettings) -> dict[str, Any]:
    return {"saturation": settings.saturation, "panel_reflectance": settings.panel_reflectance, "panel": settings.panel}


def _serialize_segmentation(settings: SegmentationSettings) -> dict[str, Any]:
    return {
        "smoothness": settings.smoothness,
        "min_area": settings.min_area,
        "roi": settings.roi,
        "texture": settings.texture,
        "stems": settings.stems,
    }


def _serialize_superpixels(settings: SuperpixelSettings) -> dict[str, Any]:
    return {"size": settings.size, "compactness": settings.compactness}


def _serialize_non_defaults[S: Section](serialize: Callable[[S], dict[str, Any]], section: S) -> dict[str, Any]:
    # Defaults are omitted, so that adding a setting in a release makes no result stale.
    defaults = serialize(type(section)())
    return {key: value for key, value in serialize(section).items() if value != defaults[key]}


def compute_pixel_methods(settings: MeasureSettings, modality: str, plugins: PluginSet = NO_PLUGINS) -> dict[str, str]:
    """Return the method digest of the stages `mask`, `features` and `traits` for captures of `modality`."""
    is_hyperspectral, traits = modality == "hyperspectral", settings.traits
    calibration = settings.calibration.saturation
    if is_hyperspectral:
        calibration = _serialize_non_defaults(_serialize_calibration, settings.calibration)
    segmentation = _serialize_non_defaults(_serialize_segmentation, settings.segmentation)
    segmentation |= _serialize_segmenter(settings.segmentation, modality, plugins)
    mask = compute_json_digest("mask", VERSIONS["mask"], calibration, segmentation)
    superpixels = is_hyperspectral and _serialize_non_defaults(_serialize_superpixels, settings.superpixels)
    formulas = {index.name: index.formula for index in traits.list_indices()} if is_hyperspectral else traits.par
    extensions = _serialize_trait_extensions(settings, modality, plugins)
    trait_inputs = [formulas, traits.pixel_size_mm, *([extensions] if extensions else [])]
    return {
        "mask": mask,
        "features": compute_json_digest("features", VERSIONS["features"], mask, superpixels),
        "traits": compute_json_digest("traits", VERSIONS["traits"], mask, *trait_inputs),
    }


def get_builtin_segmenter_name(settings: SegmentationSettings, modality: str) -> str:
    """Return the built-in segmenter that `settings` select for `modality`, or else the default one."""
    names = [name for name, segmenter in SEGMENTERS.load_builtins().items() if modality in segmenter.MODALITIES]
    return settings.segmenter if settings.segmenter in names else names[0]


def _serialize_segmenter(settings: SegmentationSettings, modality: str, plugins: PluginSet) -> dict[str, Any]:
    """Return the digest inputs that identify the segmenter: none for version 1 of the default one."""
    if settings.segmenter and settings.segmenter not in SEGMENTERS.builtin_modules:
        source, modalities = plugins.find_segmenter(settings.segmenter) or (None, MODALITIES)
        if modality in modalities:
            return {"segmenter": [settings.segmenter, source and source.digest, settings.options]}
    name = get_builtin_segmenter_name(settings, modality)
    version = SEGMENTERS.get(name).VERSION
    is_default = name == get_builtin_segmenter_name(SegmentationSettings(), modality)
    return {} if is_default and version == 1 else {"segmenter": [name, version]}


def _serialize_trait_extensions(settings: MeasureSettings, modality: str, plugins: PluginSet) -> dict[str, Any]:
    """Return the traits stage's digest inputs for fluorescence formulas, newer trait families and plugins."""
    formulas = settings.traits.list_fluorescence_formulas() if modality == "fluorescence" else []
    inputs = {
        "pot_top_px": settings.traits.pot_top_px if modality == "rgb" else None,
        "formulas": {formula.name: formula.formula for formula in formulas},
        "families": {
            name: family.VERSION
            for name, family in TRAIT_FAMILIES.load_builtins().items()
            if modality in family.MODALITIES and (name, family.VERSION) not in _INITIAL_FAMILIES
        },
        "plugins": sorted(source.digest for source in plugins.list_trait_sources(modality)),
    }
    return {key: value for key, value in inputs.items() if value}


def compute_cache_key(plugins: PluginSet) -> str:
    """Return a digest of the code that recipes depend on: the versions of the built-ins, and `plugins`."""
    segmenter_versions = {name: segmenter.VERSION for name, segmenter in SEGMENTERS.load_builtins().items()}
    family_versions = {name: family.VERSION for name, family in TRAIT_FAMILIES.load_builtins().items()}
    stage_versions = VERSIONS | {name: kind.VERSION for name, kind in load_builtin_model_kinds().items()}
    return compute_json_digest(stage_versions, segmenter_versions, family_versions, plugins.cache_key)


def get_scorer_keys(settings: Settings, plugins: PluginSet = NO_PLUGINS) -> dict[str, str]:
    """Return the scorer key (the first part of a score's recipe), by built-in model kind and by `plugin:<name>`.

    The kinds of one plugin share the digest of its source as their key, so that no plugin has to be executed here.
    """
    return {
        name: ".".join([name, str(kind.VERSION), *kind.format_scoring_settings(settings)])
        for name, kind in load_builtin_model_kinds().items()
    } | {f"plugin:{source.name}": f"plugin.{source.digest}" for source in plugins.sources}


def get_scorer_key(settings: Settings, plugins: PluginSet, kind_name: str) -> str:
    """Return the value of `get_scorer_keys` for the registered model kind `kind_name`."""
    if kind_name not in MODEL_KINDS.builtin_modules:
        kind_name = f"plugin:{MODEL_KINDS.load_plugin_entries()[kind_name].source.name}"
    return get_scorer_keys(settings, plugins)[kind_name]


def serialize_stage_settings(settings: MeasureSettings, stage: str, plugins: PluginSet = NO_PLUGINS) -> str:
    """Return the settings that `stage` depends on, with their defaults, and the digests of its plugins, as JSON."""
    stage_sections = {"mask": (), "features": ("superpixels",), "traits": ("traits",)}[stage]
    document = settings.model_dump(mode="json", include={"calibration", "segmentation", "tray", *stage_sections})
    document["algorithm"] = {name: VERSIONS[name] for name in ("mask", stage)}
    sources = [source for modality in MODALITIES for source in plugins.list_trait_sources(modality)]
    sources = sources if stage == "traits" else []
    if stage == "traits" and not settings.traits.pot_top_px:
        del document["traits"]["pot_top_px"]
    if not settings.segmentation.segmenter:
        del document["segmentation"]["segmenter"], document["segmentation"]["options"]
    elif match := plugins.find_segmenter(settings.segmentation.segmenter):
        sources.append(match[0])
    if sources:
        document["plugins"] = {source.name: source.digest for source in sources}
    return json.dumps(document)
