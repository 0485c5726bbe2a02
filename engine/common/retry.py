"""Classify I/O errors, and retry the transient ones."""

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...schemas.errors import MissingDataError, StorageError, StorageUnavailableError, UnreadableDataError

PERMANENT_ERRORS = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError)


def is_disk_full(error: BaseException) -> bool:
    """Return whether `error` reports a full disk or an exceeded quota."""
    # Libraries in other languages preserve the OS error message, but not the errno.
    messages = ("No space left on device", "Disk quota exceeded")
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or any(
        message in str(error) for message in messages
    )


def is_transient_error(error: BaseException) -> bool:
    """Return whether a retry may succeed, as when a network share or an object store does not respond."""
    is_permanent = isinstance(error, PERMANENT_ERRORS) or is_disk_full(error) or "Credentials" in type(error).__name__
    return (_is_remote_error(error) or isinstance(error, OSError | StorageUnavailableError)) and not is_permanent


def _is_remote_error(error: BaseException) -> bool:
    return type(error).__module__.partition(".")[0] in ("botocore", "aiobotocore", "aiohttp")


def is_io_error(error: BaseException) -> bool:
    """Return whether `error` comes from a file system or object store. A codec's OSError has no errno."""
    is_system_error = isinstance(error, OSError) and error.errno is not None
    return (
        is_system_error
        or isinstance(error, (*PERMANENT_ERRORS, ConnectionError, TimeoutError))
        or _is_remote_error(error)
    )


def classify_read_error(location: str, error: BaseException) -> StorageError:
    """Convert an I/O error into the matching StorageError subclass.

    Args:
        location: The path or URL that was being read.
        error: The error from the file system or object store.

    Returns:
        A MissingDataError if the file does not exist, and otherwise an UnreadableDataError with the cause.
    """
    # s3fs maps several S3 error codes to one exception type, and chains the original.
    response = getattr(error.__cause__, "response", None)
    code = response.get("Error", {}).get("Code") if isinstance(response, dict) else None
    if isinstance(error, FileNotFoundError | NotADirectoryError) and code != "NoSuchBucket":
        return MissingDataError(f"{location} is missing")
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    message = f"{location} cannot be read: {cause}" + (f" ({code})" if code else "")
    return StorageUnavailableError(message) if is_transient_error(error) else UnreadableDataError(message)


@contextmanager
def translate_read_errors(location: str) -> Iterator[None]:
    """Convert the I/O errors of a `with` block that reads `location`, using `classify_read_error`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or is_io_error(error):
            raise classify_read_error(location, error) from None
        raise


def call_with_retry[T](function: Callable[[], T], max_retries: int = 5) -> T:
    """Return the result of `function`. After a transient error, retry in 1, 2, 4 ... and at most 60 seconds."""
    for retry_index in range(max_retries):
        try:
            return function()
        except Exception as error:
            if not is_transient_error(error):
                raise
        time.sleep(min(2**retry_index, 60))
    return function()
