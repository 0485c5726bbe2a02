"""Plan an ingest: determine which camera files are new, changed, renamed or missing, without reading pixels."""

import gc
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

from ...schemas.enums import Modality, SourceOutcome
from ...schemas.errors import InputError, format_error
from ...schemas.records import MAX_FAILURE_COUNT, Capture, Source
from ...schemas.settings import SourceSettings
from ..common import paths
from ..config import ProjectConfig
from ..ledger.repositories.captures import CaptureRepository
from ..ledger.repositories.sources import SourceRepository
from ..ledger.snapshot import Snapshot
from ..readers.formats import CaptureFinder
from ..readers.scan import CaptureCandidate
from .acquisitions import relabel_capture
from .color_images import create_preview_filter
from .fingerprint import (
    compute_fingerprint,
    get_state_digest,
    has_changed,
)
from .in_place import describe_copied_files
from .jobs import IngestJob
from .missing_files import MissingFilePlanner, has_returned
from .options import (
    get_options,
    get_source_options,
    match_reference_role,
    parse_json,
    remove_option,
)
from .outdated_files import OutdatedFilePlanner
from .plan import IngestPlan
from .presence import FileProbe
from .source_options import SourceResolver
from .unknown_files import count_unknown_files, list_auxiliary_files
from .variants import ScanVariants
from .wavelengths import WavelengthLists

# These are tested for every file, so they are built once.
_FINAL_OUTCOMES = frozenset({SourceOutcome.ARCHIVED, SourceOutcome.COPY, SourceOutcome.IGNORED})
_OPTION_DEPENDENT_OUTCOMES = frozenset({SourceOutcome.FAILED, SourceOutcome.IGNORED, SourceOutcome.COPY})


def plan_ingest(
    config: ProjectConfig,
    snapshot: Snapshot,
    requested_sources: Sequence[SourceSettings] | None = None,
    retry: bool = False,
    sheet: str | None = None,
) -> IngestPlan:
    """Search for camera files and compare them with the ledger. Nothing is committed.

    Args:
        config: The project.
        snapshot: The project's current state.
        requested_sources: The paths and options from the command line, or None for the configured sources.
        retry: Whether to retry quarantined files. Always true for `requested_sources`.
        sheet: The plant sheet of the same ingest, which is not counted as an unknown file.

    Returns:
        The jobs to run and the records to commit.
    """
    was_gc_enabled = gc.isenabled()
    gc.disable()  # Planning allocates several objects per file, and creates no reference cycles.
    try:
        return _Planner(config, snapshot, retry, requested_sources is not None).create_plan(requested_sources, sheet)
    finally:
        if was_gc_enabled:
            gc.enable()


class _Planner:
    def __init__(self, config: ProjectConfig, snapshot: Snapshot, retry: bool, is_requested: bool) -> None:
        self._config, self._snapshot, self._is_requested = config, snapshot, is_requested
        self._retry = retry or is_requested
        sources = SourceRepository(snapshot).list_camera_files()
        self._sources_by_path = {source.path: source for source in sources}
        self._source_resolver = SourceResolver(config.settings, config.directory)
        self._configured_options = self._source_resolver.configured_options
        self._wavelength_lists = WavelengthLists.from_settings(config.settings, config.directory)
        self._plan = IngestPlan(sources_by_path=self._sources_by_path)
        # Maps each copy, and each former path of a capture, to the capture's current path.
        self._original_paths = SourceRepository(snapshot).get_original_paths()
        self._corrupt_paths = set(CaptureRepository(snapshot).list_corrupt_paths())
        self._registered_paths = CaptureRepository(snapshot).get_registered_paths()
        self._has_same_wavelengths = partial(
            self._wavelength_lists.has_same_list, CaptureRepository(snapshot).get_attributes_with_wavelength_lists()
        )
        self._outdated_files = OutdatedFilePlanner(
            self._plan, self._source_resolver, self._wavelength_lists, self._original_paths
        )
        self._missing_files = MissingFilePlanner(
            self._plan, self._source_resolver, self._has_same_wavelengths, self._original_paths, self._registered_paths
        )

    def create_plan(self, requested_sources: Sequence[SourceSettings] | None, sheet: str | None) -> IngestPlan:
        directory, plan = self._config.directory, self._plan
        roots = [
            (paths.resolve_location(directory, source.path), get_source_options(source, directory))
            for source in requested_sources or ()
        ]
        all_roots = [*roots, *self._configured_options.sources]
        preview_filter = create_preview_filter(self._config, self._sources_by_path.values(), all_roots)
        finder, discovered_files, searched_roots, unreachable_roots = (
            CaptureFinder(self._config.store.location, preview_filter),
            {},
            [],
            [],
        )
        for root, options in roots if requested_sources is not None else self._configured_options.sources:
            cli_options = json.dumps(options if requested_sources else {})
            effective_options = parse_json(self._configured_options.get_json((root,))) | options
            self._wavelength_lists.load_list(effective_options.get("wavelengths"))
            axes = effective_options.get("axes") or self._find_stored_axes(root)
            try:
                discovered_files |= {
                    candidate.path: (candidate, cli_options) for candidate in finder.find_captures(root, axes)
                }
                searched_roots.append(root)
            except (InputError, OSError) as error:
                if requested_sources:
                    raise
                plan.failures.append(format_error(error))  # An unreachable source must not abort the nightly run.
                unreachable_roots.append(root)
        if plan.failures and not (searched_roots or self._sources_by_path):
            raise InputError(plan.failures[0])
        plan.discovered_paths = list(discovered_files)
        unclaimed_files = finder.list_unclaimed_files()
        rejected_candidates = {
            path: candidate
            for path, (candidate, _) in discovered_files.items()
            if candidate.error and not candidate.files
        }
        configured_roots = [root for root, _ in self._configured_options.sources]
        plan.probe = FileProbe(
            present_paths=set(discovered_files),
            roots=[*configured_roots, *searched_roots],
            searched_roots=searched_roots,
            unreachable_locations={*unreachable_roots, *rejected_candidates},
            is_complete=requested_sources is None and not plan.failures,
        )
        outdated_candidates = self._outdated_files.find_undiscovered_files(
            finder, discovered_files, rejected_candidates, is_full_search=requested_sources is None
        )
        discovered_files |= {candidate.path: (candidate, "{}") for candidate in outdated_candidates}
        variants = ScanVariants(
            [candidate for candidate, _ in discovered_files.values()], self._sources_by_path, self._snapshot
        )
        changed_sources = [
            source
            for candidate, cli_options in discovered_files.values()
            if (source := self._plan_file(candidate, cli_options, variants))
        ]
        changed_sources += self._missing_files.plan_records(discovered_files, searched_roots)
        plan.notes += describe_copied_files(plan.jobs)
        plan.sources += changed_sources
        plan.corrected_captures = list(
            self._relabel_captures(
                {
                    source.path: source
                    for source in changed_sources
                    if source.outcome in (SourceOutcome.ARCHIVED, SourceOutcome.DELETED)
                }
            )
        )
        sources = chain(self._sources_by_path.values(), changed_sources, (job.source for job in plan.jobs))
        auxiliary_paths = list_auxiliary_files(self._snapshot, sources, sheet) if unclaimed_files else set()
        plan.unknown_files = count_unknown_files(
            self._snapshot, unclaimed_files, auxiliary_paths, searched_roots, configured_roots
        )
        return plan

    def _find_stored_axes(self, root: str) -> str | None:
        sources_with_axes = (source for source in self._sources_by_path.values() if '"axes"' in source.cli_options)
        return next(
            (
                parse_json(source.cli_options)["axes"]
                for source in sources_with_axes
                if paths.is_within(source.path, root)
            ),
            None,
        )

    def _plan_file(self, candidate: CaptureCandidate, cli_options: str, variants: ScanVariants) -> Source | None:
        """Add a job for `candidate` if it needs one. Return its record if only the record has changed."""
        previous_source = self._sources_by_path.get(candidate.path)
        if previous_source and (failed_source := self._missing_files.check_coordinates(candidate, previous_source)):
            return None if failed_source is previous_source else failed_source
        source = self._resolve_source(candidate, cli_options, previous_source)
        if (role := match_reference_role(source)) and not (role == Modality.DARK and "frames" in candidate.companions):
            candidate = replace(candidate, modality=role)
            source = source if source.modality == role else replace(source, modality=role)
        if variant_record := variants.get_variant_record(candidate, source):
            return None if variant_record is previous_source else variant_record
        candidate = self._source_resolver.apply_options(candidate, source)
        fingerprint, size_bytes, modified_ns = compute_fingerprint(candidate)
        if previous_source and has_returned(candidate, fingerprint, previous_source):
            previous_source = replace(previous_source, outcome=SourceOutcome.ARCHIVED, reason=None)
            source = replace(source, outcome=SourceOutcome.ARCHIVED, reason=None)
        is_up_to_date = previous_source is not None and self._is_up_to_date(
            candidate, fingerprint, source, previous_source
        )
        if previous_source and fingerprint != previous_source.fingerprint:
            source, is_up_to_date = self._outdated_files.check_file(
                candidate, fingerprint, source, previous_source, is_up_to_date
            )
        if not previous_source or not is_up_to_date:
            with suppress(InputError):  # A deleted wavelength list fails only the files that need it.
                self._wavelength_lists.load_list(get_options(source).get("wavelengths"))
            source = replace(
                source,
                name=candidate.name,
                fingerprint=fingerprint,
                rank=candidate.variant_rank,
                modality=candidate.modality,
            )
            self._plan.jobs.append(
                IngestJob(
                    candidate,
                    source,
                    previous_source,
                    size_bytes,
                    modified_ns,
                    self._wavelength_lists,
                    variants.get_superseded_path(candidate),
                )
            )
            return None
        if previous_source.outcome == SourceOutcome.FAILED:
            self._plan.quarantined_count += 1
        elif source is previous_source:
            self._plan.unchanged_count += 1
        return None if source is previous_source else source

    def _resolve_source(self, candidate: CaptureCandidate, cli_options: str, previous_source: Source | None) -> Source:
        """Like `SourceResolver.resolve_source`, but a command does not inherit `in_place` from an earlier ingest."""
        if not (previous_source and self._is_requested):
            return self._source_resolver.resolve_source(candidate, cli_options, previous_source)
        source = self._source_resolver.resolve_source(
            candidate, cli_options, remove_option(previous_source, "in_place")
        )
        return previous_source if source == previous_source else source

    def _is_up_to_date(
        self, candidate: CaptureCandidate, fingerprint: str, source: Source, previous_source: Source
    ) -> bool:
        if source is not previous_source and previous_source.outcome in _OPTION_DEPENDENT_OUTCOMES:
            return False
        if previous_source.outcome not in _FINAL_OUTCOMES:
            if previous_source.outcome != SourceOutcome.FAILED:
                return False
            has_same_input = (
                fingerprint == previous_source.fingerprint
                and previous_source.wavelengths_digest == self._wavelength_lists.compute_digest(source)
            )
            return has_same_input and previous_source.failure_count >= MAX_FAILURE_COUNT and not self._retry
        if candidate.path in self._corrupt_paths:
            return False
        if candidate.path in self._original_paths and self._plan.probe.is_abandoned(
            self._original_paths[candidate.path]
        ):
            return False
        # The state is absent from `fingerprint` if the file is now to be archived.
        if candidate.path in self._registered_paths and (
            fingerprint != previous_source.fingerprint
            and get_state_digest(fingerprint) != get_state_digest(previous_source.fingerprint)
        ):
            return False
        if has_changed(candidate, fingerprint, previous_source.fingerprint):
            return False
        if source is not previous_source:
            old_options, new_options = get_options(previous_source), get_options(source)
            if source.masks != previous_source.masks or any(
                old_options.get(name) != new_options.get(name) for name in ("protocol", "axes")
            ):
                return False
        return self._has_same_wavelengths(source)

    def _relabel_captures(self, changed_sources: dict[str, Source]) -> Iterator[Capture]:
        for capture in (
            CaptureRepository(self._snapshot).list_captures_by_source(changed_sources) if changed_sources else ()
        ):
            if (relabeled_capture := relabel_capture(capture, changed_sources[capture.source])) != capture:
                yield relabeled_capture
