"""Plan to read the files again that an older version of their reader read."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from ...schemas.enums import SourceOutcome
from ...schemas.errors import InputError, SettingsError
from ...schemas.records import Source
from ..readers.formats import CaptureFinder
from ..readers.scan import CaptureCandidate
from .fingerprint import has_same_inputs, is_reader_outdated, is_upgrade_pending, mark_unavailable
from .options import get_options
from .plan import IngestPlan
from .source_options import SourceResolver
from .upgrades import find_outdated_files
from .wavelengths import WavelengthLists

_DUPLICATE_OUTCOMES = frozenset({SourceOutcome.COPY, SourceOutcome.VARIANT})


@dataclass(frozen=True)
class OutdatedFilePlanner:
    """Adds the outdated files to `plan`: those that will be read again, and those that cannot be."""

    plan: IngestPlan
    source_resolver: SourceResolver
    wavelength_lists: WavelengthLists
    duplicate_paths: Collection[str]  # The copies and former paths of captures. Only the originals are read again.

    def find_undiscovered_files(
        self,
        finder: CaptureFinder,
        discovered_paths: Collection[str],
        rejected_candidates: Mapping[str, CaptureCandidate],
        is_full_search: bool,
    ) -> list[CaptureCandidate]:
        """Return the outdated files that exist although the search did not find them, and mark the missing ones.

        Args:
            finder: The finder of the plan.
            discovered_paths: The paths that the search found.
            rejected_candidates: The directories and Zarr stores that the search rejected as a whole, by path.
            is_full_search: Whether the whole project is in scope, and not only the paths on the command line.
        """
        plan, sources_by_path = self.plan, self.plan.sources_by_path
        outdated_sources = [
            source
            for path, source in sources_by_path.items()
            if path not in discovered_paths and is_upgrade_pending(source) and not self._is_duplicate(source)
        ]
        located_candidates, missing_sources, errors = find_outdated_files(
            finder, outdated_sources, rejected_candidates, plan.probe, is_full_search
        )
        if errors:
            plan.notes.append(f"files that a corrected reader must read again are unreachable: {errors[0]}")
        readable_candidates = []
        for candidate in located_candidates:
            try:
                self.source_resolver.apply_options(candidate, sources_by_path[candidate.path])
                readable_candidates.append(candidate)
            except SettingsError:  # Its protocol is no longer in the settings.
                missing_sources.append(sources_by_path[candidate.path])
        for source in missing_sources:
            sources_by_path[source.path] = marked_source = self._mark_unavailable(source)
            plan.sources.append(marked_source)
        return readable_candidates

    def check_file(
        self, candidate: CaptureCandidate, fingerprint: str, source: Source, previous_source: Source, is_current: bool
    ) -> tuple[Source, bool]:
        """Decide whether the reader version of a discovered file requires a new read.

        Args:
            candidate: The file.
            fingerprint: Its current fingerprint.
            source: Its record under the current options.
            previous_source: Its stored record.
            is_current: Whether it would otherwise need no read.

        Returns:
            `source`, marked if the file cannot be read again, and whether it needs no read.
        """
        if self._is_duplicate(previous_source) or not is_reader_outdated(source.format, previous_source.fingerprint):
            return source, is_current
        if not is_current or self._is_rereadable(candidate, fingerprint, source):
            if is_upgrade_pending(previous_source):
                self.plan.upgraded_paths.add(candidate.path)
            return source, False
        return self._mark_unavailable(source) if is_upgrade_pending(previous_source) else source, True

    def _is_duplicate(self, source: Source) -> bool:
        return source.outcome in _DUPLICATE_OUTCOMES or source.path in self.duplicate_paths

    def _mark_unavailable(self, source: Source) -> Source:
        self.plan.unavailable_paths.add(source.path)
        return replace(source, fingerprint=mark_unavailable(source))

    def _is_rereadable(self, candidate: CaptureCandidate, fingerprint: str, source: Source) -> bool:
        if source.outcome == SourceOutcome.IGNORED:
            return True
        try:
            self.wavelength_lists.load_list(
                get_options(source).get("wavelengths") if source.wavelengths_digest else None
            )
        except InputError:
            return False
        return has_same_inputs(candidate, fingerprint, source.fingerprint)
