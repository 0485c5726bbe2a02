"""A project's plugins as data: their source, their declarations and their errors."""

import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, Self

from .catalog import Trait
from .errors import SettingsError

MODALITIES = ("hyperspectral", "fluorescence", "rgb")
# The exceptions that are caught from plugin code. KeyboardInterrupt propagates.
PLUGIN_EXCEPTIONS = (Exception, SystemExit)


class PluginError(SettingsError):
    """A plugin cannot be loaded, or violates its interface."""


@dataclass(frozen=True)
class PluginSource:
    """One entry of the `plugins` setting, in the form that is sent to workers."""

    name: str  # A path that ends in .py, or the name of an entry point.
    digest: str  # The digest of the file's bytes or of the distribution's version. Empty if unavailable.
    content: bytes = field(default=b"", repr=False, compare=False)

    @property
    def is_file(self) -> bool:
        return self.name.endswith(".py")


@dataclass(frozen=True)
class PluginDeclarations:
    """The declarations from a plugin's last execution. Queries read them instead of executing the plugin."""

    traits: tuple[Trait, ...] = ()
    trait_modalities: tuple[str, ...] = ()
    segmenter_modalities: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # By segmenter name.

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, whose keys are part of the store's format."""
        return {
            "traits": [[trait.trait, trait.unit, trait.meaning, trait.formula, trait.source] for trait in self.traits],
            "trait_modalities": list(self.trait_modalities),
            "segmenters": {name: list(modalities) for name, modalities in self.segmenter_modalities.items()},
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        """Parse the result of `to_json`."""
        return cls(
            tuple(Trait(*row) for row in document["traits"]),
            tuple(document["trait_modalities"]),
            {name: tuple(modalities) for name, modalities in document["segmenters"].items()},
        )


def describe_plugin_error(error: BaseException) -> str:
    """Return one line with the plugin's file and line at which `error` was raised, and its type and message."""
    locations = [
        (frame.f_code.co_filename, line_number)
        for frame, line_number in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("phenomill", "importlib")
    ]
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename and not locations:
        locations, message = [(error.filename, error.lineno or 1)], error.msg
    if not isinstance(error, PluginError):
        message = f"{type(error).__name__}: {message}"
    # The message is stored as UTF-8, so it must not contain lone surrogates.
    message = " ".join(message.split())[:500].encode("utf-8", "replace").decode()
    if not locations:
        return message
    # The outermost frame is the plugin's; deeper files are the libraries that it called.
    path = locations[0][0]
    return f"{PurePath(path).name}, line {dict(locations)[path]}: {message}"
