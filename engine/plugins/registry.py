"""A generic registry of lazily imported built-ins and of the active plugins' implementations."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, NamedTuple

from ...schemas.plugins import PluginError, PluginSource
from .loading import Registration, add_registration, load_plugin
from .selection import ACTIVE_SOURCES


class PluginEntry[T](NamedTuple):
    source: PluginSource
    implementation: T


@dataclass(frozen=True, eq=False)
class Registry[T]:
    """The implementations of one interface, by name.

    Attributes:
        group: The entry-point group.
        kind: The noun for an implementation in messages, such as `segmenter`.
        required_attributes: The attribute names that each implementation must have.
        builtin_modules: The module of each built-in, relative to `phenomill.engine`. It is imported on first use.
    """

    group: str
    kind: str
    required_attributes: tuple[str, ...]
    builtin_modules: Mapping[str, str]

    def register(self, name: str, implementation: T) -> None:
        """Register `implementation` as `name` in the plugin whose top level is being executed."""
        self._validate_registration(name, implementation)
        add_registration(Registration(self.group, name, implementation))

    def get(self, name: str) -> T:
        """Return the built-in `name`, without executing any plugin, or else the active plugin's implementation."""
        if name in self.builtin_modules:
            return _import_builtin(self.builtin_modules[name])
        if name not in (entries := self.load_plugin_entries()):
            valid_names = ", ".join([*self.builtin_modules, *entries]) or "none"
            raise PluginError(f"unknown {self.kind} {name!r}; the registered ones are: {valid_names}")
        return entries[name].implementation

    def load_builtins(self) -> dict[str, T]:
        """Return all built-ins by name, in the order of their declaration."""
        return {name: self.get(name) for name in self.builtin_modules}

    def load_plugin_entries(self) -> Mapping[str, PluginEntry[T]]:
        """Execute the active plugins if necessary, and return their implementations by name."""
        return _collect_entries(self, ACTIVE_SOURCES.get())

    def _validate_registration(self, name: str, implementation: T) -> None:
        if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name)):
            raise PluginError(f"{name!r} cannot name a {self.kind}: use up to 40 lowercase letters, digits, _ and -")
        if name in self.builtin_modules:
            raise PluginError(f"{name!r} is the name of a built-in {self.kind}")
        if missing := [attribute for attribute in self.required_attributes if not hasattr(implementation, attribute)]:
            raise PluginError(f"the {self.kind} {name!r} lacks {', '.join(missing)}")


@cache
def _import_builtin(module_name: str) -> Any:
    return import_module(f"..{module_name}", __package__)


@lru_cache(64)
def _collect_entries[T](registry: Registry[T], sources: tuple[PluginSource, ...]) -> dict[str, PluginEntry[T]]:
    entries: dict[str, PluginEntry[T]] = {}
    for source in sources:
        for group, name, implementation in load_plugin(source):
            if group != registry.group:
                continue
            registry._validate_registration(name, implementation)  # An entry point bypasses `register`.
            if name in entries:
                first_name = entries[name].source.name
                raise PluginError(f"the {registry.kind} {name!r} is registered by {first_name} and by {source.name}")
            entries[name] = PluginEntry(source, implementation)
    return entries
