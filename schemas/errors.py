"""The errors that phenomill raises. Each message names the cause and, where possible, the fix."""


class PhenomillError(Exception):
    """An error that the user can correct. It is shown without a traceback."""


class InputError(PhenomillError):
    """A camera file, sheet or table cannot be used."""


class SettingsError(PhenomillError):
    """The settings or a command's options are invalid."""


class StorageError(PhenomillError):
    """Stored data cannot be used, for example because its format version is newer."""


class CorruptDataError(StorageError):
    """Stored data is proven corrupt or missing. No other error allows a repair."""


class MissingDataError(CorruptDataError):
    """The storage reported that a file does not exist."""


class UnreadableDataError(StorageError):
    """A read was denied or failed. This does not imply that the data is corrupt."""


class StorageUnavailableError(UnreadableDataError):
    """The storage does not respond. The error is transient."""


class SourceUnavailableError(UnreadableDataError):
    """A camera file that is processed in place is missing, unreadable or altered. The store is intact."""


class SourceUnreachableError(SourceUnavailableError, StorageUnavailableError):
    """The storage of a camera file that is processed in place does not respond. The error is transient."""


class ClusterError(PhenomillError):
    """The workers are unreachable, or incompatible with this run."""


class ModelError(PhenomillError):
    """A model cannot be trained on, or applied to, the provided data."""


class ComparabilityWarning(UserWarning):
    """A result combines values that differ in camera, calibration, settings or model."""


def format_error(error: BaseException) -> str:
    """Return a one-line message for `error`. An unexpected error is prefixed with its type."""
    if isinstance(error, PhenomillError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"{type(error).__name__}: {error}"
