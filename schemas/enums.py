"""Enumerations for record fields. The values are stored, and are plain strings when read from the ledger."""

from enum import StrEnum


class SourceOutcome(StrEnum):
    """The result of ingesting a source file."""

    NEW = "new"  # Not ingested yet.
    ARCHIVED = "archived"
    COPY = "copy"  # Another file has the same content and attributes.
    VARIANT = "twin"  # Another variant of the same scan was ingested instead.
    IGNORED = "ignored"  # The file is not a capture.
    WAITING = "waiting"  # The file is incomplete.
    FAILED = "failed"
    MISSING = "gone"  # The file no longer exists.
    DELETED = "cleared"  # The file of an archived reference no longer exists.


class Modality(StrEnum):
    """The type of a capture's counts. A reference that several scans share is archived as `WHITE` or `DARK`."""

    HYPERSPECTRAL = "hyperspectral"
    FLUORESCENCE = "fluorescence"
    RGB = "rgb"
    WHITE = "white"
    DARK = "dark"


class PixelStage(StrEnum):
    """A stage that reads a capture's pixels. The stage of a model version is `Model.stage`."""

    MASK = "mask"
    FEATURES = "features"
    TRAITS = "traits"
