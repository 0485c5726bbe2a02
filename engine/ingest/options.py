"""The options of a camera file, from the settings and the command line, and the attributes derived from them."""

import json
import re
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from ...schemas.capture import REFERENCE_MODALITIES, Attributes
from ...schemas.errors import InputError
from ...schemas.patterns import compile_pattern
from ...schemas.records import Source, join_flags
from ...schemas.section import normalize_zoom
from ...schemas.settings import Settings, SourceSettings
from ..common.paths import is_within, resolve_location, split_location
from ..readers.file_names import ID_ASSUMED_FLAG, apply_date, apply_time
from ..readers.references import parse_reference_role

_LABEL_OPTIONS = ("experiment", "instrument", "view", "organ", "zoom")
_REFERENCE_NAME_PATTERN = re.compile("(?i)white|dark")  # A prefilter that avoids pattern matching for most names.
parse_json = lru_cache(4096)(json.loads)  # Most files have identical options. Results are shared: never mutate them.


def get_source_options(source: SourceSettings, directory: Path) -> dict[str, Any]:
    """Return the options that are set in `source`, with file paths resolved against the project `directory`."""
    options = source.model_dump(exclude={"path"}, exclude_none=True)
    return options | {
        name: resolve_location(directory, options[name]) for name in ("wavelengths", "masks") if name in options
    }


class ConfiguredOptions:
    """Resolves a file's options from every configured source that contains it, and the project's name pattern."""

    def __init__(self, settings: Settings, directory: Path) -> None:
        self.sources = [
            (resolve_location(directory, source.path), get_source_options(source, directory))
            for source in settings.sources
        ]
        self._pattern = settings.pattern
        self._get_merged_options = lru_cache(None)(self._merge_options)

    def get_json(self, paths: tuple[str, ...], previous_options: str = "{}") -> str:
        """Return the options for a capture's `paths` as JSON. Outside all sources, `previous_options` still apply."""
        source_indices = {
            i: None for i, (root, _) in enumerate(self.sources) for path in paths if is_within(path, root)
        }
        return self._get_merged_options(tuple(source_indices), previous_options)

    def _merge_options(self, source_indices: tuple[int, ...], previous_options: str) -> str:
        merged_options = {} if source_indices else dict(parse_json(previous_options))
        for _, options in sorted((self.sources[i] for i in source_indices), key=lambda source: len(source[0])):
            merged_options |= options
        return json.dumps(merged_options | {"usual_pattern": self._pattern}, sort_keys=True)


@lru_cache(4096)
def merge_cli_options(
    stored_cli_options: str, new_cli_options: str, stored_configured_options: str, new_configured_options: str
) -> str:
    """Merge stored and new command-line options. Newer options or settings override a stored option.

    Args:
        stored_cli_options: The command-line options in the file's record. All arguments are JSON objects.
        new_cli_options: The options of the current command.
        stored_configured_options: The options from the settings in the file's record.
        new_configured_options: The options from the current settings.

    Returns:
        The effective command-line options as JSON.
    """
    stored_settings, new_settings = parse_json(stored_configured_options), parse_json(new_configured_options)
    retained_options = {
        name: value
        for name, value in parse_json(stored_cli_options).items()
        if name not in new_settings or stored_settings.get(name) == new_settings[name]
    }
    return json.dumps(retained_options | parse_json(new_cli_options), sort_keys=True)


def merge_missing_file_options(source: Source, current_options: str) -> str:
    """Return the configured options, as JSON, of a `source` whose file is missing.

    Only the time zone and a matching pattern are taken from `current_options`: a directory is often reused, and the
    next season's experiment must not be assigned to the previous season's captures.
    """
    if current_options == source.configured_options:
        return current_options
    retained_options, new_options = dict(parse_json(source.configured_options)), parse_json(current_options)
    names = ["timezone"]
    if not (pattern := _get_pattern(new_options)) or _match_source(pattern, source):
        names += ["pattern", "usual_pattern"]
    retained_options = {name: value for name, value in retained_options.items() if name not in names} | {
        name: new_options[name] for name in names if name in new_options
    }
    return json.dumps(retained_options, sort_keys=True)


def match_reference_role(source: Source) -> str | None:
    """Return `white` or `dark` if the name pattern matches that as the subject of `source`, else None."""
    if source.format not in ("envi", "tiff") or not _REFERENCE_NAME_PATTERN.search(split_location(source.name)[1]):
        return None
    match = (pattern := _get_pattern(get_options(source))) and _match_source(pattern, source)
    return parse_reference_role(match[0].get("subject", "")) if match else None


def _get_pattern(options: dict[str, str]) -> str | None:
    return options.get("pattern") or options.get("usual_pattern")


def _match_source(pattern: str, source: Source) -> tuple[dict[str, str], datetime | None, bool] | None:
    return compile_pattern(pattern).match_path(source.name) or compile_pattern(pattern).match_path(source.path)


def remove_option(source: Source, name: str) -> Source:
    """Return `source` without its stored option `name`, from the settings or the command line."""
    if name not in get_options(source):
        return source
    configured_options, cli_options = (
        json.dumps({key: value for key, value in parse_json(options).items() if key != name}, sort_keys=True)
        for options in (source.configured_options, source.cli_options)
    )
    return replace(source, configured_options=configured_options, cli_options=cli_options)


def get_options(source: Source) -> dict[str, Any]:
    """Return the effective options of `source`. The command line overrides the settings."""
    return parse_json(source.configured_options) | parse_json(source.cli_options)


def apply_labels(file_attributes: Attributes, source: Source) -> Attributes:
    """Return `file_attributes`, overridden in order by the sidecar labels, name pattern and options of `source`."""
    options, sidecar_labels = get_options(source), dict(parse_json(source.labels))
    attributes = file_attributes
    if clock := sidecar_labels.pop("clock", None):
        try:
            attributes = apply_time(attributes, datetime.fromisoformat(clock).replace(microsecond=0))
        except ValueError:
            raise InputError(
                f"{source.path}: invalid time {clock!r}; expected a format like 2026-05-04T09:30:00"
            ) from None
    attributes = replace(attributes, **sidecar_labels)
    if pattern := _get_pattern(options):
        attributes = _apply_pattern(attributes, pattern, source)
    attributes = replace(attributes, **{name: options[name] for name in _LABEL_OPTIONS if name in options})
    return replace(
        attributes,
        organ=(attributes.organ or "").lower().replace("plant", "") or None,
        zoom=attributes.zoom and normalize_zoom(attributes.zoom),
        timezone=attributes.timezone or options.get("timezone"),
    )


def _apply_pattern(attributes: Attributes, pattern: str, source: Source) -> Attributes:
    if not (match := _match_source(pattern, source)):
        unmatched_flag = "" if source.modality in REFERENCE_MODALITIES else "name_unmatched"
        return replace(attributes, flags=join_flags(attributes.flags, unmatched_flag))
    labels, time, is_date_only = match
    if time:
        attributes = (apply_date if is_date_only else apply_time)(attributes, time)
    flags = (flag for flag in attributes.flags.split(",") if flag != ID_ASSUMED_FLAG or "subject" not in labels)
    return replace(attributes, flags=join_flags(flags), **labels)
