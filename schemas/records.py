"""The ledger's records. The ledger is append-only, and the latest record with each key is the current one.

The stored name of each record type and field is declared in `stored.py`.
"""

import re
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime

from .capture import Attributes, Locator
from .enums import SourceOutcome

FORMAT_VERSION = 2
MAX_FAILURE_COUNT = 3  # A file or recipe that failed in this many consecutive runs is quarantined.


def generate_attempt_id() -> int:
    """Return a random 63-bit id, under which one attempt writes all its output.

    The low byte selects the output's directory. It changes every 256 seconds, so a run creates few directories.
    """
    return secrets.randbits(55) << 8 | int(time.time()) // 256 % 256


def join_flags(*flags: str | Iterable[str], **conditional_flags: object) -> str:
    """Return flag names in their stored form: sorted, distinct and separated by commas.

    Args:
        flags: Comma-separated strings, or iterables of names.
        conditional_flags: Further names, each included if its value is true.
    """
    names = {name for group in flags for name in (group.split(",") if isinstance(group, str) else group)}
    return ",".join(sorted(names - {""} | {name for name, is_set in conditional_flags.items() if is_set}))


@dataclass(frozen=True, slots=True)
class Source:
    """The ingest state of one source file."""

    path: str
    name: str  # The text that name patterns are matched against.
    format: str
    modality: str  # A Modality.
    rank: int  # The priority among the variants of one scan. The lowest rank is archived.
    fingerprint: str  # JSON: digests of the paths, sizes and modification times of its files.
    labels: str  # JSON: attributes from a sidecar table or from coordinates.
    configured_options: str  # JSON: its options from the settings.
    cli_options: str  # JSON: its options from the command line.
    masks: str = "{}"  # JSON: the mask files that the user provided.
    wavelengths_digest: str | None = None  # The digest of the user's wavelength list, if the file needed one.
    outcome: str = SourceOutcome.NEW
    failure_count: int = 0  # Consecutive runs in which the unchanged file failed.
    capture_id: str | None = None
    subject: str | None = None
    experiment: str | None = None
    reason: str | None = None

    @property
    def key(self) -> str:
        return self.path


@dataclass(frozen=True, slots=True)
class Capture:
    """One revision of a capture, or a reference that scans share."""

    capture_id: str
    source: str
    modality: str
    attributes: Attributes
    file_attributes: Attributes  # As read from the file, so that a correction need not reopen it.
    attempt_id: int  # Identifies the archive group with its description and references.
    locator: Locator
    shape: list[int]
    content_digest: str  # Digest of its counts, description, embedded references and masks.
    pixel_digest: str  # Digest of the counts alone.
    is_raw: bool = False  # Whether references apply to it.
    white: str | None = None  # Digests of the references in its group.
    dark: str | None = None
    white_source: str | None = None
    dark_source: str | None = None
    white_level: list[float] | None = None  # Mean white level in each half of the bands.

    @property
    def key(self) -> str:
        return self.capture_id


@dataclass(frozen=True, slots=True)
class Pairing:
    """The references assigned to one revision of a capture. Without this record, its embedded references apply."""

    capture_id: str
    attempt_id: int
    white: str | None = None
    dark: str | None = None
    white_attempt_id: int | None = None  # The attempt id of the archive group that contains the reference.
    dark_attempt_id: int | None = None
    flags: str = ""
    error_message: str | None = None  # Why the capture cannot be measured.

    @property
    def key(self) -> str:
        return self.capture_id


@dataclass(frozen=True, slots=True)
class Exclusion:
    """Excludes a capture from all results, or retires a reference. A `reason` of None reverts that."""

    target: str  # A capture's id, or a reference's digest.
    reason: str | None

    @property
    def key(self) -> str:
        return self.target


@dataclass(frozen=True, slots=True)
class Result:
    """A stage's result. The latest is the head; recording an earlier result again makes it the head."""

    capture_id: str
    stage: str  # A PixelStage, or `Model.stage`.
    recipe: str
    attempt_id: int | None  # None withdraws the head.
    region: int = 0  # 0 for the whole capture, or the plant's region for an observation.
    upstream_attempt_ids: list[int] | None = None  # The attempts that it was computed from.
    flags: str = ""
    reason: str | None = None
    sizes: list[int] | None = None  # For each region: plant pixels for a mask, superpixels for features.
    region_flags: list[str] | None = None

    @property
    def key(self) -> str:
        return f"{self.capture_id}/{self.region}/{self.stage}"


@dataclass(frozen=True, slots=True)
class Method:
    """The settings that the layout and method parts of a recipe identify, or the supplied masks in its content."""

    method: str
    settings: str  # JSON

    @property
    def key(self) -> str:
        return self.method


@dataclass(frozen=True, slots=True)
class CorruptionRecord:
    """Marks an attempt's stored output as corrupt or pruned, so that its result no longer satisfies its recipe."""

    attempt_id: int
    reason: str

    @property
    def key(self) -> str:
        return f"{self.attempt_id:016x}"


@dataclass(frozen=True, slots=True)
class Failure:
    """A failed attempt at a recipe. It changes no head."""

    capture_id: str
    stage: str
    recipe: str
    reason: str
    region: int = 0
    failure_count: int = 1  # Consecutive runs in which this recipe failed.

    @property
    def key(self) -> str:
        return f"{self.capture_id}/{self.region}/{self.stage}"


@dataclass(frozen=True, slots=True)
class Plant:
    """A row of the plant sheet."""

    plant_id: str
    sheet: str
    experiment: str | None = None
    season: str | None = None
    genotype: str | None = None
    treatment: str | None = None
    treatment_start: date | None = None
    replicate: str | None = None
    row: str | None = None
    column: str | None = None
    tray_id: str | None = None
    position: str | None = None
    extra: str = "{}"  # JSON: the sheet's other columns.
    is_removed: bool = False

    @property
    def key(self) -> str:
        return repr((self.experiment, self.plant_id))

    @property
    def tray_position(self) -> tuple[str | None, str, str] | None:
        """The experiment, tray id and normalized position (`b03` becomes `B3`), or None if it is in no tray."""
        if not (self.tray_id and self.position):
            return None
        return self.experiment, self.tray_id, re.sub(r"^([A-Z]?)0+", r"\1", self.position.upper())


@dataclass(frozen=True, slots=True)
class Model:
    """One version of a model, and the experiments that it may score."""

    attempt_id: int
    name: str
    version: int
    kind: str  # A name in the `phenomill.models` registry.
    scope: list[str]
    trained_at: datetime
    summary: str
    outdated_reason: str | None = None  # Which training labels changed after it was trained.

    @property
    def key(self) -> str:
        return f"{self.attempt_id:016x}"

    @property
    def stage(self) -> str:
        """The stage name of this version. Each version has separate heads, so a promotion switches all at once."""
        return f"model/{self.key}"


@dataclass(frozen=True, slots=True)
class Promotion:
    """Sets the active version of the model `name`."""

    name: str
    attempt_id: int

    @property
    def key(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class RunRecord:
    """A finished run that changed the store, with its counts."""

    run_id: str
    flow: str
    started_at: datetime
    finished_at: datetime
    counts: str  # JSON
    report: str | None = None

    @property
    def key(self) -> str:
        return self.run_id


Record = (
    Source
    | Capture
    | Pairing
    | Exclusion
    | Result
    | Method
    | CorruptionRecord
    | Failure
    | Plant
    | Model
    | Promotion
    | RunRecord
)
