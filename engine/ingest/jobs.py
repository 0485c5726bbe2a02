"""The inputs of the ingest jobs."""

from dataclasses import dataclass

from ...schemas.records import Capture, Source
from ..pipeline.jobs import MeasureJob
from ..readers.scan import CaptureCandidate
from .fingerprint import has_same_inputs, is_reader_outdated
from .wavelengths import WavelengthLists


@dataclass(frozen=True)
class IngestJob:
    """The data that the driver sends to a worker to ingest one camera file."""

    candidate: CaptureCandidate
    source: Source  # The file's record, with the current options and fingerprint.
    previous_source: Source | None
    size: int  # The total size of the primary files in bytes, required by `SizedJob`.
    modified_ns: int  # The latest modification time of any of its files.
    wavelength_lists: WavelengthLists
    superseded_path: str | None = None  # The archived file with a lower-priority variant of the same scan.
    previous_capture: Capture | None = None  # The capture that was last archived from this path.
    is_corrupt: bool = False  # Whether the archive group of `previous_capture` is corrupt.
    previous_fingerprint: str | None = None  # The fingerprint with which `previous_capture` was archived.
    prediction: MeasureJob | None = None  # The measurement to compute in the same pass, with placeholder digests.

    @property
    def is_reader_upgrade(self) -> bool:
        """Whether the files of `previous_capture` are unchanged, and only the reader version is newer."""
        stored_fingerprint = self.previous_fingerprint
        if stored_fingerprint is None or not is_reader_outdated(self.candidate.format, stored_fingerprint):
            return False
        return has_same_inputs(self.candidate, self.source.fingerprint, stored_fingerprint)


@dataclass(frozen=True)
class HeaderJob:
    """Reads only the headers of the files of `ingest_job`."""

    ingest_job: IngestJob
    size: int = 0
