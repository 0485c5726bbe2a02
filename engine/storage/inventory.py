"""List the objects in a store, whether or not the ledger references them."""

import re
from collections.abc import Iterator
from contextlib import suppress

from ...schemas.errors import CorruptDataError, StorageError
from ..common.paths import is_within
from . import keys
from .descriptors import read_descriptor
from .groups import Group
from .store import Store


def list_attempts(store: Store) -> Iterator[tuple[str, int]]:
    """Yield the key and attempt id of each group and model. Other files are skipped."""
    directories = [key for area in (keys.ARCHIVE, keys.MASKS, keys.FEATURES) for key in list_keys(store, area)]
    for directory in (keys.MODELS, *directories):
        for name in store.list_names(directory):
            if re.fullmatch(r"[0-7][0-9a-f]{15}(\.zarr(\.zip)?)?", name):
                yield f"{directory}/{name}", int(name[:16], 16)


def has_committed_data(store: Store) -> bool:
    """Return whether `store` contains an object that is written only after a commit to the ledger."""
    if store.exists(keys.get_table_key("traits")) or store.exists(keys.MASKS):
        return True
    for key, _ in list_attempts(store):  # A first run that was killed leaves at most one batch without descriptors.
        with suppress(CorruptDataError):
            if read_descriptor(store, key):
                return True
    return False


def list_keys(store: Store, directory: str) -> list[str]:
    """Return the keys of the entries in `directory`."""
    return [f"{directory}/{name}" for name in store.list_names(directory)]


def find_complete_models(store: Store, object_keys: list[str]) -> set[str]:
    """Return those of `object_keys` that are completely written models."""
    return {key for key in object_keys if is_within(key, keys.MODELS) and store.exists(f"{key}/card.json")}


def read_capture_digests(store: Store, object_keys: list[str]) -> dict[str, str | None]:
    """Return the counts digest of each complete archive group in `object_keys`, or None if it is unreadable."""
    digests = {}
    for key in object_keys:
        if is_within(key, keys.ARCHIVE) and store.exists(f"{key}/zarr.json"):
            digests[key] = None
            with suppress(StorageError):
                digests[key] = Group(store, key).attributes["digests"]["counts"]
    return digests
