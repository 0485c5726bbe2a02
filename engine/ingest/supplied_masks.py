"""The part of an ingest that applies supplied masks to archived captures, and records the origin of every mask."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import batched

from ...schemas.enums import SourceOutcome
from ...schemas.errors import InputError, StorageError, format_error
from ...schemas.records import Capture, Record, Source
from ...schemas.settings import SourceSettings
from ..common.formatting import format_count, format_truncated_list
from ..common.paths import get_file_state, is_within, resolve_location, split_location
from ..common.retry import is_disk_full
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.masks import MaskFile, MaskRepository, create_mask_record
from ..ledger.snapshot import Snapshot
from ..pipeline.context import RunContext, StageResult
from ..readers.listing import Listing
from ..readers.masks import MASK_EXTENSIONS, find_mask_files
from ..storage import keys
from ..storage.groups import Group
from .fingerprint import replace_mask_digests
from .identity import ChangeKind
from .mask_revisions import revise_masks
from .options import parse_json
from .source_options import list_file_stems, merge_mask_paths

_BATCH_SIZE = 50


def update_supplied_masks(
    context: RunContext,
    requested_sources: Sequence[SourceSettings] | None,
    discovered_paths: Collection[str],
    mask_directory: str | None = None,
) -> StageResult:
    """Apply masks to the captures whose camera files the ingest did not find, and record all masks in the ledger.

    Args:
        context: The run, after it has archived the camera files with their masks.
        requested_sources: The paths and options from the command line, or None for the configured sources.
        discovered_paths: The camera files that the ingest found.
        mask_directory: A directory of masks for any capture of the project.
    """
    config, ledger, is_requested = context.config, context.ledger, requested_sources is not None
    ledger.commit(list(_describe_archived_masks(ledger.get_snapshot())))
    directories = {
        resolve_location(config.directory, source.path): resolve_location(config.directory, source.masks)
        for source in (config.settings.sources if requested_sources is None else requested_sources)
        if source.masks
    } | ({"": mask_directory} if mask_directory else {})
    if not (directories or MaskRepository(ledger.get_snapshot()).get_current_files()):
        return _count_changes(context)
    updater = _MaskUpdater(context, directories, set(discovered_paths), is_requested)
    updater.update_captures()
    if is_requested:
        updater.report_unused_files()
    return _count_changes(context) + updater.result


def _describe_archived_masks(snapshot: Snapshot) -> Iterator[Record]:
    """Yield the missing records of the masks that were archived with their camera files."""
    repository = MaskRepository(snapshot)
    paths_by_id = repository.get_requested_paths()
    files_by_id = repository.get_current_files() if paths_by_id else {}
    new_ids = [
        capture_id for capture_id, paths in paths_by_id.items() if paths != _get_paths(files_by_id.get(capture_id, {}))
    ]
    for capture in repository.list_captures(new_ids) if new_ids else ():
        with suppress(StorageError):  # Measuring reports a corrupt group, and a dry run has written none.
            digests = Group(snapshot.store, keys.get_group_key(keys.ARCHIVE, capture.attempt_id)).attributes["digests"]
            paths = paths_by_id[capture.capture_id]
            files = {role: MaskFile(path, digests[role]) for role, path in paths.items() if role in digests}
            if _get_paths(files) != _get_paths(files_by_id.get(capture.capture_id, {})):
                yield create_mask_record(capture, files)


def _count_changes(context: RunContext) -> StageResult:
    result, ledger = StageResult(), context.ledger
    changes = MaskRepository(ledger.get_snapshot()).list_changes(ledger.run_id) if ledger.has_changes else []
    withdrawn_paths = [str(old_path) for old_path, new_path in changes if not new_path]
    result.counts.update(supplied_masks=len(changes) - len(withdrawn_paths), withdrawn_masks=len(withdrawn_paths))
    if withdrawn_paths:
        result.warnings.append(f"these masks are withdrawn: {format_truncated_list(withdrawn_paths, 3)}")
    return result


def _get_paths(files: Mapping[str, MaskFile]) -> dict[str, str]:
    return {role: file.path for role, file in files.items()}


class _MaskUpdater:
    """Compares each capture's masks with the mask `directories`, which are keyed by the root that they apply to."""

    def __init__(
        self, context: RunContext, directories: dict[str, str], discovered_paths: set[str], is_requested: bool
    ) -> None:
        self._ledger, self._store, self.result = context.ledger, context.config.store, StageResult()
        self._discovered_paths, self._is_requested = discovered_paths, is_requested
        self._listings: dict[str, Listing] = {}  # By root, the innermost first.
        for root in sorted(directories, key=len, reverse=True):
            try:
                self._listings[root] = Listing(directories[root])
            except (InputError, OSError) as error:
                self.result.add_failures(f"the mask directory cannot be read: {format_error(error)}")
        snapshot = context.ledger.get_snapshot()
        self._files_by_id = MaskRepository(snapshot).get_current_files()
        self._capture_ids = CaptureRepository(snapshot).get_source_paths().keys()
        self._requested_paths: set[str] = set()

    def update_captures(self) -> None:
        """Revise the captures whose masks have changed. Each revision is committed with its records."""
        repository = MaskRepository(self._ledger.get_snapshot())
        updates = {}
        for capture_id, source_path, source_name in repository.list_source_names(with_masks_only=not self._listings):
            files = self._files_by_id.get(capture_id, {})
            paths, read_roles = self._select_paths(capture_id, source_path, source_name, files)
            self._requested_paths.update(paths.values())
            if read_roles or paths != _get_paths(files):
                updates[capture_id] = paths, read_roles
        if updates:
            sources = {source.capture_id: source for source in repository.list_sources(updates)}
            for captures in batched(repository.list_captures(updates), _BATCH_SIZE, strict=False):
                records: list[Record] = []
                for capture in captures:
                    records += self._revise_capture(
                        capture, sources.get(capture.capture_id), *updates[capture.capture_id]
                    )
                self._ledger.commit(records)

    def _select_paths(
        self, capture_id: str, source_path: str, source_name: str | None, files: dict[str, MaskFile]
    ) -> tuple[dict[str, str], list[str]]:
        """Return the capture's requested mask files by role, and the roles whose files are new or modified."""
        # A camera that reuses a file name passes the mask of the previous capture on to the next.
        paths = {
            role: file.path
            for role, file in files.items()
            if (name := split_location(file.path)[1].partition(".")[0].partition("_")[0]) == capture_id
            or name not in self._capture_ids
        }
        listing = next(
            (item for root, item in self._listings.items() if not root or is_within(source_path, root)), None
        )
        if not listing or (source_name and source_path in self._discovered_paths):
            return paths, []
        stems = list_file_stems(source_path, source_name) if source_name else []
        found_paths = find_mask_files(listing, capture_id, stems, [source_path])
        # A mask that was deleted together with its camera file, or from a configured directory, is not withdrawn.
        may_withdraw = self._is_requested and not is_within(source_path, listing.path)
        kept_paths = {
            role: path for role, path in paths.items() if not may_withdraw or listing.has_entry(split_location(path)[1])
        }
        paths = kept_paths | merge_mask_paths(paths, found_paths, listing.path, self._is_requested)
        return paths, [
            role
            for role, path in found_paths.items()
            if paths[role] == path and not (role in files and _is_unmodified(files[role], path, listing))
        ]

    def _revise_capture(
        self, capture: Capture, source: Source | None, paths: dict[str, str], read_roles: list[str]
    ) -> list[Record]:
        try:
            files = self._files_by_id.get(capture.capture_id, {})
            revision, files = revise_masks(self._store, capture, files, paths, read_roles)
        except (InputError, StorageError, OSError) as error:
            if is_disk_full(error):
                raise
            self.result.add_failures(f"{format_error(error)}; {capture.source} keeps its previous mask")
            return []
        records: list[Record] = [create_mask_record(revision, files)]
        if revision is not capture:
            self.result.counts[ChangeKind.REVISED.value] += 1
            records.append(revision)
        if source:  # The masks must also apply when the camera file is read again.
            source = replace(source, masks=json.dumps(dict(sorted(paths.items()))))
            if self._is_requested and paths:
                options = parse_json(source.cli_options) | {"masks": split_location(paths[min(paths)])[0]}
                source = replace(source, cli_options=json.dumps(options, sort_keys=True))
            is_archived = source.outcome == SourceOutcome.ARCHIVED
            records.append(replace(source, fingerprint=replace_mask_digests(source)) if is_archived else source)
        return records

    def report_unused_files(self) -> None:
        """Warn about the images in the mask directories that no capture uses."""
        used_paths = {*self._requested_paths, *MaskRepository(self._ledger.get_snapshot()).list_source_mask_paths()}
        used_names = {path.rpartition(".")[0] for path in used_paths}
        for listing in {listing.path: listing for listing in self._listings.values()}.values():
            if any(is_within(path, listing.path) for path in self._discovered_paths):  # It also holds camera files.
                continue
            names = listing.filter_by_extension(*MASK_EXTENSIONS)
            if names := [name for name in names if listing.join(name).rpartition(".")[0] not in used_names]:
                self.result.warnings.append(
                    f"no capture matches {format_count(len(names), 'image')} in {listing.path}: "
                    f"{format_truncated_list(names, 3)}; name a mask <capture_id>.png or <file name>_mask.png"
                )


def _is_unmodified(file: MaskFile, path: str, listing: Listing) -> bool:
    return file.path == path and file.state == list((listing.file_states.get(path) or get_file_state(path))[:2])
