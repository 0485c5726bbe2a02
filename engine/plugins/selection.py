"""The plugins that one project selects, and the context in which they are active in the registries."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial

from ...schemas.catalog import Trait
from ...schemas.plugins import MODALITIES, PluginDeclarations, PluginSource
from ..common.hashing import compute_json_digest

# Set per call, because one worker may run jobs of several projects, or successive versions of a plugin file.
ACTIVE_SOURCES: ContextVar[tuple[PluginSource, ...]] = ContextVar("active_plugin_sources", default=())
# A plugin that no run has executed may declare traits for any capture.
_UNKNOWN_DECLARATIONS = PluginDeclarations(trait_modalities=MODALITIES)


@dataclass(frozen=True)
class PluginSet:
    """An immutable set of a project's plugins. No method executes them."""

    sources: tuple[PluginSource, ...] = ()
    declarations: Mapping[str, PluginDeclarations] = field(default_factory=dict)  # Keyed by source name.

    def bind_function[**P, R](self, function: Callable[P, R]) -> Callable[P, R]:
        """Wrap `function` so that exactly these plugins are active in the registries while it runs.

        The result can be pickled if `function` can, and includes the source of the plugin files.
        """
        return partial(_call_with_sources, self.sources, function)

    @property
    def cache_key(self) -> str:
        """A digest of the plugins' sources and declarations, on which recipes and the trait catalog depend."""
        return compute_json_digest(
            [[source.digest, self._get_declarations(source).to_json()] for source in self.sources]
        )

    def list_traits(self) -> list[Trait]:
        """Return the traits that the plugins declared when they were last executed."""
        return [trait for source in self.sources for trait in self._get_declarations(source).traits]

    def list_trait_sources(self, modality: str) -> list[PluginSource]:
        """Return the plugins that compute traits for captures of `modality`."""
        return [source for source in self.sources if modality in self._get_declarations(source).trait_modalities]

    def find_segmenter(self, name: str) -> tuple[PluginSource, tuple[str, ...]] | None:
        """Return the plugin that declared the segmenter `name`, and the segmenter's modalities."""
        for source in self.sources:
            if modalities := self._get_declarations(source).segmenter_modalities.get(name):
                return source, modalities
        return None

    def _get_declarations(self, source: PluginSource) -> PluginDeclarations:
        return self.declarations.get(source.name, _UNKNOWN_DECLARATIONS)


NO_PLUGINS = PluginSet()


def _call_with_sources[**P, R](
    sources: tuple[PluginSource, ...], function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
) -> R:
    token = ACTIVE_SOURCES.set(sources)
    try:
        return function(*args, **kwargs)
    finally:
        ACTIVE_SOURCES.reset(token)
