"""Zarr v3 groups with checksummed, consolidated metadata.

A group whose key ends with `.zip` is one ZIP file. A group in a directory can keep its small arrays in such a file.
"""

import json
from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from ...schemas.errors import CorruptDataError, MissingDataError
from ...schemas.records import FORMAT_VERSION
from ..common.hashing import compute_json_digest
from . import codecs, keys, zip_files
from .arrays import ArrayWriter, StoredArray
from .store import Store, check_format, parse_json_object
from .zip_files import ZipReader, ZipWriter

_ZIPPED_GROUP_NAME = "small_arrays.zarr.zip"


def _build_metadata(attributes: dict[str, Any], arrays: dict[str, dict]) -> dict:
    # With the arrays' metadata repeated here, one read opens the whole group.
    consolidated_metadata = {"kind": "inline", "must_understand": False, "metadata": arrays}
    attributes = attributes | {"check": compute_json_digest(attributes, arrays)}
    return {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": attributes,
        "consolidated_metadata": consolidated_metadata,
    }


class GroupWriter:
    """Writes a group's arrays, and then its metadata."""

    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key = store, key
        self._files = ZipWriter(store, key) if key.endswith(zip_files.SUFFIX) else store
        self._arrays: dict[str, dict] = {}
        self._zipped_group: GroupWriter | None = None

    def get_zipped_group(self) -> GroupWriter:
        """Return the writer for those arrays of this group that share one ZIP file. `close` also closes it."""
        self._zipped_group = self._zipped_group or GroupWriter(self._store, f"{self._key}/{_ZIPPED_GROUP_NAME}")
        return self._zipped_group

    def create_array(
        self,
        name: str,
        dimensions: tuple[str, ...],
        shape: tuple[int, ...],
        dtype: np.dtype,
        shard_shape: tuple[int, ...] | None = None,
        chunk_shape: tuple[int, ...] | None = None,
    ) -> ArrayWriter:
        """Create an empty array with one file per `shard_shape`, each divided into chunks of `chunk_shape`."""
        self._arrays[name] = metadata = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(shape),
            "data_type": dtype.name,
            "dimension_names": list(dimensions),
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(shard_shape or shape)}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": 0,
            "codecs": codecs.select_codecs(dtype, chunk_shape),
        }
        self._write_json(f"{name}/zarr.json", metadata)
        return ArrayWriter(self._files, f"{self._key}/{name}", metadata)

    def write_array(self, name: str, dimensions: tuple[str, ...], values: np.ndarray) -> None:
        """Write the small array `values` as a single chunk."""
        self.create_array(name, dimensions, values.shape, values.dtype).write_shard([0] * values.ndim, [values])

    def close(self, **attributes: Any) -> None:
        """Write the group's metadata with `attributes`, which makes the group readable."""
        if self._zipped_group:
            self._zipped_group.close()
            attributes["small_arrays"] = list(self._zipped_group._arrays)
        self._write_json("zarr.json", _build_metadata({"phenomill_format": FORMAT_VERSION} | attributes, self._arrays))
        if isinstance(self._files, ZipWriter):
            self._files.close()

    def _write_json(self, name: str, content: dict) -> None:
        self._files.write_bytes(f"{self._key}/{name}", json.dumps(content).encode(), durable=False)


class Group:
    """A stored group: its attributes, and its arrays by name. `arrays` lists their names."""

    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key = store, key
        self._files = ZipReader(store, key) if key.endswith(zip_files.SUFFIX) else store
        metadata = self._read_json("zarr.json")
        self.attributes: dict[str, Any] = metadata.get("attributes", {})
        check_format(self.attributes.get("phenomill_format", FORMAT_VERSION), store.get_location(key))
        self._metadata_by_name: dict[str, dict] = metadata.get("consolidated_metadata", {}).get("metadata", {})
        if self.attributes.pop("check", None) != compute_json_digest(self.attributes, self._metadata_by_name):
            raise CorruptDataError(f"{store.get_location(key)}/zarr.json is corrupt: it does not match its checksum")
        self._zipped_names: list[str] = self.attributes.get("small_arrays", [])
        self.arrays = [*self._metadata_by_name, *self._zipped_names]

    @cached_property
    def _zipped_group(self) -> Group:
        group = Group(self._store, key := f"{self._key}/{_ZIPPED_GROUP_NAME}")
        if group.arrays != self._zipped_names:
            raise CorruptDataError(
                f"{self._store.get_location(key)} is corrupt: it has {group.arrays}, expected {self._zipped_names}"
            )
        return group

    def update_attributes(self, **attributes: Any) -> None:
        """Add or replace `attributes` of a group in a directory. The write is atomic, since it is the only copy."""
        self.attributes |= attributes
        metadata = _build_metadata(self.attributes, self._metadata_by_name)
        self._store.write_bytes(f"{self._key}/zarr.json", json.dumps(metadata).encode())

    def check_arrays(self, skipped_names: Collection[str] = ()) -> None:
        """Read all arrays except `skipped_names`, and raise a CorruptDataError if one is corrupt."""
        for name, metadata in self._metadata_by_name.items():
            if self._read_json(f"{name}/zarr.json") != metadata:
                location = self._store.get_location(f"{self._key}/{name}/zarr.json")
                raise CorruptDataError(f"{location} is corrupt: it differs from its group's copy")
            if name not in skipped_names:
                self[name][...]
        if isinstance(self._files, ZipReader):
            self._files.check_members()
        if self._zipped_names:
            self._zipped_group.check_arrays(skipped_names)

    def _read_json(self, name: str) -> dict:
        key = f"{self._key}/{name}"
        return parse_json_object(self._files.read_bytes(key), self._store.get_location(key))

    def __getitem__(self, name: str) -> StoredArray:
        if name in self._zipped_names:
            return self._zipped_group[name]
        return StoredArray(self._files, f"{self._key}/{name}", self._metadata_by_name[name])


def open_result_group(store: Store, area: str, attempt_id: int) -> Group:
    """Return the mask or features of `attempt_id` in `area`: a ZIP file, or a directory in format 1."""
    key = keys.get_group_key(area, attempt_id)
    try:
        return Group(store, key)
    except MissingDataError:
        if not store.exists(directory_key := key.removesuffix(zip_files.SUFFIX)):
            raise
    return Group(store, directory_key)
