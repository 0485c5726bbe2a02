"""Access files by location: a local path, or a URL such as `s3://bucket/key`."""

import errno
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, cast

import xxhash


class FileState(NamedTuple):
    """A file's size, modification time and version."""

    size: int  # Bytes.
    modified_ns: int  # Nanoseconds since the epoch.
    version: int | str = 0  # The inode change time or the ETag. It changes even if the modification time is preserved.


def is_url(location: str) -> bool:
    """Return whether `location` is a URL, and not a local path."""
    return "://" in location


def resolve_location(directory: Path, location: str) -> str:
    """Return `location` as a URL or an absolute path. A relative path is resolved against `directory`."""
    return location.rstrip("/") if is_url(location) else str((directory / Path(location).expanduser()).resolve())


def split_location(location: str) -> tuple[str, str]:
    """Return the parent directory and the base name of `location`."""
    directory, _, name = location.rpartition("/")
    return directory, name


def is_within(location: str, root: str) -> bool:
    """Return whether `location` equals `root`, is below it, or is a `#` fragment of it."""
    return location.startswith(root) and location[len(root) : len(root) + 1] in ("", "/", "#")


def get_filesystem(url: str) -> Any:
    """Return the fsspec file system for the protocol of `url`."""
    import fsspec

    # No caches: workers outlive many runs, and readers request exact byte ranges.
    return fsspec.filesystem(url.partition("://")[0], use_listings_cache=False, default_cache_type="none")


def open_binary_file(location: str) -> Any:
    """Open `location` for binary reading."""
    return get_filesystem(location).open(location, "rb") if is_url(location) else open(location, "rb")  # noqa: PTH123  Faster.


def read_bytes(location: str | Path, start: int = 0, stop: int | None = None) -> bytes:
    """Return the bytes `[start:stop]` of `location`. A negative `start` is relative to the end of the file."""
    if is_url(str(location)):
        return _read_remote_bytes(str(location), start, stop)
    with open_binary_file(str(location)) as file:
        if start:
            file.seek(start if start > 0 else max(file.seek(0, os.SEEK_END) + start, 0))
        return file.read(-1 if stop is None else stop - start)


def _read_remote_bytes(url: str, start: int, stop: int | None) -> bytes:
    try:
        return get_filesystem(url).cat_file(url, start=start, end=stop)  # With no range, s3fs first requests the size.
    except OSError as error:
        if error.errno == errno.EINVAL and "range" in str(error).lower():  # An empty object has no valid range.
            return b""
        raise


def get_file_state(location: str) -> FileState:
    """Return the state of the file `location`."""
    if is_url(location):
        return _parse_remote_state(get_filesystem(location).info(location))
    stat_result = os.stat(location)  # noqa: PTH116  Twice as fast, and called for every file in every run.
    return FileState(stat_result.st_size, stat_result.st_mtime_ns, stat_result.st_ctime_ns)


def compute_state_digest(states: Iterable[FileState]) -> str:
    """Return a digest that changes with any write to the files of `states`. It is stored in fingerprints."""
    return xxhash.xxh3_64_hexdigest("".join(f"{size} {time} {version}\0" for size, time, version in states).encode())


def location_exists(location: str) -> bool:
    """Return whether `location` exists."""
    return get_filesystem(location).exists(location) if is_url(location) else Path(location).exists()


def is_directory(location: str) -> bool:
    """Return whether `location` is a directory."""
    return get_filesystem(location).isdir(location) if is_url(location) else Path(location).is_dir()


def list_remote_entries(url: str) -> dict[str, FileState | None]:
    """Return the state of each entry in the remote directory `url` by name, with None for a subdirectory."""
    entries = get_filesystem(url).ls(url, detail=True)
    return {
        split_location(entry["name"])[1]: _parse_remote_state(entry) if entry["type"] == "file" else None
        for entry in entries
    }


def list_files_recursively(location: str) -> dict[str, FileState]:
    """Return the state of each file at any depth below `location`, by relative path."""
    if is_url(location):
        prefix_length = len(location.partition("://")[2]) + 1
        entries = cast(dict, get_filesystem(location).find(location, detail=True))
        return {name[prefix_length:]: _parse_remote_state(entry) for name, entry in entries.items()}
    file_paths = (f"{directory}/{name}" for directory, _, names in os.walk(location) for name in names)
    states = {}
    for path in file_paths:
        try:
            states[path[len(location) + 1 :]] = get_file_state(path)
        except FileNotFoundError:  # A temporary file that was renamed.
            continue
    return states


def _parse_remote_state(entry: dict) -> FileState:
    # The time is truncated to seconds, since S3 reports a higher precision in a listing than for one object.
    modified_ns = int(entry["LastModified"].timestamp()) * 10**9 if "LastModified" in entry else 0
    return FileState(entry["size"], modified_ns, entry.get("ETag", "").strip('"'))
