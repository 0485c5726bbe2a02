"""Directory listings, which are read once and shared by all readers."""

import os
from collections import defaultdict

from ..common.paths import FileState, is_url, list_remote_entries, split_location


class Listing:
    """The entries of one directory, as passed to a reader's `find_captures`.

    Lookups ignore case, as the file systems of camera computers do.

    Attributes:
        path: The directory's absolute path or URL, without a trailing slash.
        parent: The path of its parent directory.
        name: The last component of `path`.
        file_names: The sorted names of its files, without hidden ones.
        subdirectory_names: The sorted names of its subdirectories, without hidden ones.
        hidden_names: The names of the files and subdirectories that start with a dot.
        file_states: The size and modification time by path. Empty for a local directory, whose listing lacks them.
        is_zarr: Whether the directory is a Zarr group or array.
    """

    def __init__(self, path: str) -> None:
        self.path = path.rstrip("/")
        self.parent, self.name = split_location(self.path)
        self.file_states: dict[str, FileState] = {}
        if is_url(path):
            entries = list_remote_entries(path)
            self.file_states = {self.join(name): state for name, state in entries.items() if state}
            is_directory = {name: state is None for name, state in entries.items()}
        else:
            with os.scandir(path) as local_entries:
                is_directory = {entry.name: entry.is_dir() for entry in local_entries}
        self.is_zarr = not is_directory.keys().isdisjoint(("zarr.json", ".zgroup", ".zarray"))
        # Hidden names include macOS's AppleDouble (._) files and rsync's temporary files.
        names = sorted(name for name in is_directory if name and not name.startswith("."))
        self.hidden_names = (
            [name for name in is_directory if name.startswith(".")] if len(names) < len(is_directory) else []
        )
        self.file_names = [name for name in names if not is_directory[name]]
        self.subdirectory_names = [name for name in names if is_directory[name]]
        self._entries = is_directory
        self._file_name_set = set(self.file_names)
        self._names_by_lowercase = {name.lower(): name for name in self.file_names}
        self._names_by_extension: dict[str, list[str]] = defaultdict(list)
        for name in self.file_names:
            self._names_by_extension[name[name.rfind(".") :].lower()].append(name)

    def join(self, name: str) -> str:
        """Return the path of the entry `name`, which need not exist."""
        return f"{self.path}/{name}"

    def has_entry(self, name: str) -> bool:
        """Return whether a file or directory has exactly this `name`."""
        return name in self._entries

    def find_file(self, stem: str, extensions: tuple[str, ...] = ("",)) -> str | None:
        """Return the path of the file named `stem` plus the first of `extensions` that exists, or None."""
        for extension in extensions:
            if (
                actual_name := name
                if (name := stem + extension) in self._file_name_set
                else self._names_by_lowercase.get(name.lower())
            ):
                return f"{self.path}/{actual_name}"
        return None

    def filter_by_extension(self, *extensions: str) -> list[str]:
        """Return the sorted names of the files that have one of the lowercase `extensions`, such as `.hdr`."""
        return sorted(name for extension in extensions for name in self._names_by_extension.get(extension, ()))
