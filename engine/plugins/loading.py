"""Read a plugin's source without executing it, and execute each version of it once per process."""

import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import xxhash

from ...schemas.plugins import PLUGIN_EXCEPTIONS, PluginError, PluginSource, describe_plugin_error
from ..common.hashing import compute_json_digest

ENTRY_POINT_GROUPS = ("phenomill.readers", "phenomill.segmenters", "phenomill.traits", "phenomill.models")
_REGISTRATIONS_ATTRIBUTE = "__phenomill_registrations__"
_LOAD_LOCK = threading.RLock()


class Registration(NamedTuple):
    group: str
    name: str
    implementation: Any


def add_registration(registration: Registration) -> None:
    """Record `registration` in the module whose top level is being executed.

    Nothing global changes, so importing a plugin affects no project that does not select it.
    """
    frame = sys._getframe()
    while frame.f_code.co_name != "<module>" and frame.f_back:
        frame = frame.f_back
    frame.f_globals.setdefault(_REGISTRATIONS_ATTRIBUTE, []).append(registration)


def read_plugin_source(name: str, project_directory: Path) -> PluginSource:
    """Read and hash the file or entry point `name`, without executing it. The digest is empty if it is unavailable."""
    source = PluginSource(name, "")
    if not source.is_file:
        return PluginSource(name, _compute_entry_point_digest(name))
    with suppress(OSError):
        content = (project_directory / Path(name).expanduser()).read_bytes()
        return PluginSource(name, xxhash.xxh3_64_hexdigest(content), content)
    return source


def load_plugin(source: PluginSource) -> tuple[Registration, ...]:
    """Execute `source`, unless this process has executed the same content, and return what it registers.

    Raises:
        PluginError: The plugin is unavailable, or raises while it is imported.
    """
    with _LOAD_LOCK:
        return _execute_plugin(source)


@cache
def _execute_plugin(source: PluginSource) -> tuple[Registration, ...]:
    if not source.digest:
        raise PluginError(
            f"plugins: the file {source.name} does not exist or cannot be read"
            if source.is_file
            else f"plugins: {source.name!r} is neither a .py file nor an entry point in {', '.join(ENTRY_POINT_GROUPS)}"
        )
    if not source.is_file and _compute_entry_point_digest(source.name) != source.digest:
        raise PluginError(f"the plugin {source.name!r} is not installed on this worker in the driver's version")
    try:
        return tuple(_execute_file(source) if source.is_file else _load_entry_points(source.name))
    except PLUGIN_EXCEPTIONS as error:
        raise PluginError(f"the plugin {source.name} cannot be imported: {describe_plugin_error(error)}") from None


def _execute_file(source: PluginSource) -> list[Registration]:
    module = ModuleType(f"phenomill_plugin_{compute_json_digest(source.name, source.digest)}")
    sys.modules[module.__name__] = module  # dataclasses, pydantic and pickle look a class's module up by name.
    exec(compile(source.content, source.name, "exec", dont_inherit=True), vars(module))
    return getattr(module, _REGISTRATIONS_ATTRIBUTE, [])


def _load_entry_points(name: str) -> Iterator[Registration]:
    # A module may be the entry point `name` of several groups; its registrations are yielded only once.
    loaded_modules = []
    for entry_point in _find_entry_points(name):
        implementation = entry_point.load()
        if not hasattr(implementation, _REGISTRATIONS_ATTRIBUTE):
            yield Registration(entry_point.group, name, implementation)
        elif implementation not in loaded_modules:
            loaded_modules.append(implementation)
            yield from getattr(implementation, _REGISTRATIONS_ATTRIBUTE)


def _find_entry_points(name: str) -> list[Any]:
    from importlib.metadata import entry_points

    return [entry_point for entry_point in entry_points(name=name) if entry_point.group in ENTRY_POINT_GROUPS]


def _compute_entry_point_digest(name: str) -> str:
    versions = sorted([entry.group, entry.value, entry.dist.version] for entry in _find_entry_points(name))
    return compute_json_digest(versions) if versions else ""
