"""Apply the current settings and command-line options to a camera file."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from ...schemas.capture import REFERENCE_MODALITIES
from ...schemas.enums import Modality
from ...schemas.errors import SettingsError
from ...schemas.records import Source
from ...schemas.settings import Settings
from ..common import paths as locations
from ..readers.frame_roles import WALZ_PROTOCOL
from ..readers.listing import Listing
from ..readers.masks import find_mask_files
from ..readers.scan import CaptureCandidate
from .in_place import supports_in_place
from .options import ConfiguredOptions, get_options, merge_cli_options, parse_json


class SourceResolver:
    """Resolves the options, masks and protocol of camera files. Mask directories are listed once."""

    def __init__(self, settings: Settings, directory: Path) -> None:
        self.configured_options = ConfiguredOptions(settings, directory)
        self._protocols, self._directory, self._list_directory = settings.protocols, directory, cache(Listing)
        self._supports_in_place = cache(supports_in_place)

    def resolve_source(self, candidate: CaptureCandidate, cli_options: str, previous_source: Source | None) -> Source:
        """Return the record of `candidate` under the current options.

        Args:
            candidate: The discovered file.
            cli_options: The options of the current command, as JSON.
            previous_source: The file's stored record, if any.

        Returns:
            The updated record, or `previous_source` itself if nothing changed. Callers test that by identity.
        """
        labels = json.dumps(candidate.labels) if candidate.labels else "{}"
        source = previous_source or Source(
            candidate.path,
            candidate.name,
            candidate.format,
            candidate.modality,
            candidate.variant_rank,
            "",
            "{}",
            "{}",
            "{}",
        )
        configured_options = self.configured_options.get_json(
            (candidate.path, *candidate.files[:2]), source.configured_options
        )
        merged_options, masks = (
            merge_cli_options(source.cli_options, cli_options, source.configured_options, configured_options),
            source.masks,
        )
        requested_directory = parse_json(cli_options).get("masks")
        if directory := requested_directory or parse_json(configured_options).get("masks"):
            listing, is_scan = self._list_directory(directory), candidate.modality not in REFERENCE_MODALITIES
            stems = list_file_stems(candidate.path, candidate.name)
            paths = find_mask_files(listing, source.capture_id, stems, candidate.files) if is_scan else {}
            if "masks" in parse_json(merged_options):
                paths = merge_mask_paths(parse_json(source.masks), paths, listing.path, bool(requested_directory))
            masks = json.dumps(paths)
        elif "masks" not in parse_json(merged_options):
            masks = "{}"
        if labels == "{}" and candidate.format != "zarr":  # The labels of a deleted sidecar table still apply.
            labels = source.labels
        if (labels, configured_options, merged_options, masks) == (
            source.labels,
            source.configured_options,
            source.cli_options,
            source.masks,
        ):
            return source
        return replace(
            source, labels=labels, configured_options=configured_options, cli_options=merged_options, masks=masks
        )

    def apply_options(self, candidate: CaptureCandidate, source: Source) -> CaptureCandidate:
        """Return `candidate` with the options of `source`. A sidecar frame table overrides the protocol."""
        companions = {role: (path,) for role, path in parse_json(source.masks).items()}
        options, protocols = get_options(source), self._protocols
        protocol = options.get("protocol")
        # Assigned, since `replace` would slow the planning of every file.
        candidate.is_in_place = bool(
            options.get("in_place")
            and candidate.files
            and candidate.modality not in REFERENCE_MODALITIES
            and self._supports_in_place(candidate.format)
        )
        if protocol and protocol not in (WALZ_PROTOCOL, *protocols):
            raise SettingsError(
                f"there is no protocol {protocol!r}; the protocols are {', '.join([WALZ_PROTOCOL, *protocols])}"
            )
        if protocol in protocols and candidate.modality == Modality.FLUORESCENCE:
            companions["frames"] = (locations.resolve_location(self._directory, protocols[str(protocol)]),)
        if not (companions or protocol):
            return candidate
        return replace(candidate, companions={**companions, **candidate.companions}, protocol=protocol)


def list_file_stems(path: str, name: str) -> list[str]:
    """Return the names, without extension, that a mask of the camera file with this `path` and `name` may have."""
    stems = locations.split_location(path)[1].rpartition(".")[0], locations.split_location(name)[1]
    if stems[0] == "0_0_0":  # A LemnaTec color image has the `name` of the snapshot's cube, whose mask does not fit it.
        return []
    return list(filter(None, dict.fromkeys(stems)))


def merge_mask_paths(
    previous_paths: Mapping[str, str], paths: Mapping[str, str], directory: str, is_requested: bool
) -> dict[str, str]:
    """Return a capture's mask files by role, after `directory` was searched and `paths` were found in it.

    Those of `previous_paths` that are in another directory still apply. They are replaced only if `directory`
    `is_requested` on the command line, so that a configured directory does not undo a correction.
    """
    other_paths = {
        role: path for role, path in previous_paths.items() if locations.split_location(path)[0] != directory
    }
    return dict(sorted(({**other_paths, **paths} if is_requested else {**paths, **other_paths}).items()))
