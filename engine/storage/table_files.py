"""The Parquet data files of a Delta table. Each file's name contains its timestamp and the digest of its content."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pyarrow as pa
import xxhash

from ...schemas.errors import CorruptDataError
from ..common.paths import split_location
from . import keys
from .store import Store

# `rows` is one append. `merged` and `full` replace other files, and a `full` file is not merged again.
FileKind = Literal["rows", "merged", "full"]
_NAME_PATTERN = re.compile(r"(rows|merged|full)-(\d{13})-([0-9a-f]{32})((?:-[a-z]+\.\d{13})*)\.parquet")


@dataclass(frozen=True)
class FileName:
    """The parts of a data file's name."""

    kind: str
    timestamp: int  # ms; greater than that of every file committed before it.
    digest: str
    # For a ledger file: the minimum timestamp of each result table.
    required_timestamps: dict[str, int] = field(default_factory=dict)


def parse_name(location: str) -> FileName | None:
    """Return the parts of the name in a key, path or URL, or None for a file that phenomill 0.1.0 named."""
    if not (match := _NAME_PATTERN.fullmatch(split_location(location)[1])):
        return None
    required_timestamps = {table: int(timestamp) for table, timestamp in re.findall(r"([a-z]+)\.(\d+)", match[4])}
    return FileName(match[1], int(match[2]), match[3], required_timestamps)


def get_required_timestamps(file_keys: list[str]) -> dict[str, int]:
    """Return, for each result table, the latest timestamp that any of the ledger's `file_keys` requires."""
    names = filter(None, map(parse_name, file_keys))
    return dict(sorted(item for name in names for item in name.required_timestamps.items()))


def get_marker_key(key: str) -> str:
    """Return the key of the marker that exists from before the data file `key` is written until it is committed."""
    directory, name = split_location(key)
    return f"{directory}/_{name}.pending"


def compute_digest(content: bytes) -> str:
    """Return the digest of a file's `content`, as 32 hexadecimal digits."""
    return xxhash.xxh3_128_hexdigest(content)


def encode_file(
    table: str, kind: FileKind, rows: pa.Table, timestamp: int, required_timestamps: Mapping[str, int]
) -> tuple[str, bytes]:
    """Encode a data file.

    Args:
        table: The table's name.
        kind: Whether the file is an append or the result of a merge.
        rows: Its rows.
        timestamp: Its timestamp in ms.
        required_timestamps: For the ledger, the minimum timestamp of each result table.

    Returns:
        The file's key and content.
    """
    from pyarrow import parquet

    row_group_size = 122_880 if kind == "rows" else 1 << (12 if table == "curves" else 15)
    file = io.BytesIO()
    parquet.write_table(rows, file, row_group_size=row_group_size, store_schema=False, write_page_checksum=True)
    content = file.getvalue()
    suffix = "".join(f"-{name}.{value:013}" for name, value in sorted(required_timestamps.items()))
    return f"{keys.get_table_key(table)}/{kind}-{timestamp:013}-{compute_digest(content)}{suffix}.parquet", content


def create_corruption_error(location: str, cause: str | None = None) -> CorruptDataError:
    """Return the error for the table or table file at `location`, with its `cause` if that is known."""
    detail = f" ({cause})" if cause else ""
    return CorruptDataError(f"{location} is missing or corrupt{detail}: see `phenomill verify --repair`")


def check_content(location: str, content: bytes, size: int | None, digest: str | None) -> None:
    """Raise a CorruptDataError unless the `content` of `location` has that `size` and `digest`; None is not checked."""
    if size is not None and len(content) != size:
        raise create_corruption_error(location, f"it has {len(content):,} bytes, expected {size:,}")
    if digest and compute_digest(content) != digest:
        raise create_corruption_error(location, "its content does not match its digest")


def get_digest(location: str) -> str | None:
    """Return the digest in the name of the file at `location`, if it has one."""
    return name.digest if (name := parse_name(location)) else None


def read_rows(store: Store, key: str, size: int | None = None, **options: Any) -> pa.Table:
    """Read a data file, and verify its digest and page checksums.

    Args:
        store: The project's store.
        key: The file's key.
        size: Its expected size in bytes, if that is known.
        options: For `pyarrow.parquet.read_table`, such as `columns`.

    Returns:
        Its rows.
    """
    from pyarrow import parquet

    check_content(store.get_location(key), content := store.read_bytes(key), size, get_digest(key))
    try:
        return parquet.read_table(pa.BufferReader(content), page_checksum_verification=True, **options)
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise create_corruption_error(store.get_location(key), str(error).strip()) from None
