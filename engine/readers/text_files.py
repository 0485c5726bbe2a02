"""Size-limited reading of the tables and lists that users write."""

from pathlib import Path

from ...schemas.errors import InputError, format_error
from ...schemas.text import decode_text
from ..common.paths import get_file_state, read_bytes

MAX_LIST_BYTES = 16 << 20  # Frame tables and wavelength lists.
MAX_SHEET_BYTES = 64 << 20
MAX_TABLE_BYTES = 1024 << 20


def read_content(path: Path | str, max_bytes: int) -> bytes:
    """Read a whole file, after checking its size.

    Args:
        path: A path or URL.
        max_bytes: The largest size that is accepted.

    Returns:
        The file's bytes.
    """
    try:
        size = get_file_state(str(path)).size
        # A pipe or device reports size 0, so its read is bounded too.
        content = b"" if size > max_bytes else read_bytes(path, stop=None if size else max_bytes + 1)
    except OSError as error:
        raise InputError(format_error(error)) from None
    if (size := max(size, len(content))) > max_bytes:
        raise InputError(f"{path} has {size:,} bytes; the limit for this kind of file is {max_bytes >> 20:,} MB")
    return content


def read_text(path: Path | str, max_bytes: int) -> str:
    """Read and decode a text file.

    Args:
        path: A path or URL.
        max_bytes: The largest size that is accepted.

    Returns:
        The text, with `\\n` line endings.
    """
    try:
        return decode_text(read_content(path, max_bytes))
    except UnicodeError as error:
        raise InputError(f"{path}: {error}; save it as 'CSV UTF-8'") from None
