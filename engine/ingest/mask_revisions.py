"""Revise an archived capture with other masks, without reading its camera file."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from ...schemas.capture import REFERENCE_MODALITIES
from ...schemas.errors import CorruptDataError, StorageError
from ...schemas.records import Capture, Pairing, generate_attempt_id
from ..common.paths import get_file_state
from ..ledger.repositories.masks import MaskFile
from ..readers.masks import read_mask
from ..readers.scan import Scan
from ..storage import keys
from ..storage.archive import compute_content_digest, write_scan
from ..storage.captures import StoredCapture
from ..storage.store import Store
from .fingerprint import MASK_ROLES


def revise_masks(
    store: Store,
    capture: Capture,
    current_files: Mapping[str, MaskFile],
    paths: Mapping[str, str],
    changed_roles: Collection[str],
) -> tuple[Capture, dict[str, MaskFile]]:
    """Archive `capture` again with the masks at `paths`, unless it already has their pixels.

    Args:
        store: The project's store.
        capture: The current revision.
        current_files: The origin of its masks, by role.
        paths: The requested mask files, by role. A role of `current_files` that is absent here is withdrawn.
        changed_roles: The roles whose files are read. The others keep their archived pixels.

    Returns:
        The revision to commit, and the origin of its masks.
    """
    stored_capture, stored_masks = _open_with_masks(store, capture)
    states = {role: list(get_file_state(paths[role])[:2]) for role in changed_roles}
    masks = {role: mask for role, mask in stored_masks.items() if role in paths or role not in current_files}
    masks |= {role: read_mask(paths[role], tuple(capture.shape[1:])) for role in changed_roles}
    digests = stored_capture.group.attributes["digests"]
    if masks.keys() != stored_masks.keys() or not all(
        np.array_equal(masks[role], stored_masks[role]) for role in masks
    ):
        capture, digests = _write_revision(capture, stored_capture, masks)
    return capture, {
        role: MaskFile(path, digests[role], states[role]) if role in changed_roles else current_files[role]
        for role, path in paths.items()
    }


def lacks_only_masks(store: Store, new_capture: Capture, old_capture: Capture) -> bool:
    """Return whether `new_capture` has the content of `old_capture` without its supplied masks, which are intact."""
    try:
        stored_capture, _ = _open_with_masks(store, old_capture)
    except StorageError:
        return False
    stored_digests = stored_capture.group.attributes["digests"]
    digests = {name: digest for name, digest in stored_digests.items() if name not in MASK_ROLES}
    return new_capture.content_digest == compute_content_digest(digests, stored_capture.description)


def inherit_masks(store: Store, new_capture: Capture, old_capture: Capture) -> Capture:
    """Return `new_capture`, archived again with the masks of `old_capture` if their contents differ."""
    if new_capture.content_digest == old_capture.content_digest:
        return new_capture
    stored_capture, _ = _open_with_masks(store, new_capture)
    return _write_revision(new_capture, stored_capture, _open_with_masks(store, old_capture)[1])[0]


def _open_with_masks(store: Store, capture: Capture) -> tuple[StoredCapture, dict[str, np.ndarray]]:
    """Return the stored `capture`, and its supplied masks (y, x) as uint8 by role."""
    stored_capture = StoredCapture(store, capture, Pairing(capture.capture_id, capture.attempt_id))
    return stored_capture, {
        role: mask.view("u1") for role in MASK_ROLES if (mask := stored_capture.read_provided_mask(role)) is not None
    }


def _write_revision(
    capture: Capture, stored_capture: StoredCapture, masks: dict[str, np.ndarray]
) -> tuple[Capture, dict[str, str]]:
    """Write a new archive group for `capture` with `masks`. Return its record, and the digests of its arrays."""
    store, group, attempt_id = stored_capture.store, stored_capture.group, generate_attempt_id()
    scan = Scan(
        stored_capture.counts,
        stored_capture.description,
        capture.file_attributes,
        stored_capture.is_band_major,
        {role: group[role] for role in REFERENCE_MODALITIES if role in group.arrays},
        masks,
        tuple(group.attributes["chunks"]),
    )
    archived_scan = write_scan(store, attempt_id, scan, None if capture.locator.is_archived else capture.locator)
    if archived_scan.digests["counts"] != capture.pixel_digest:
        store.delete_tree(keys.get_group_key(keys.ARCHIVE, attempt_id))
        raise CorruptDataError(f"the counts of {capture.source} are not those that were ingested")
    revision = replace(
        capture, attempt_id=attempt_id, locator=archived_scan.locator, content_digest=archived_scan.content_digest
    )
    return revision, archived_scan.digests
