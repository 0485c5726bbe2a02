"""Detect changes to a capture's files from their sizes and modification times, without opening them."""

import json
import re

import xxhash

from ...schemas.capture import REFERENCE_MODALITIES
from ...schemas.records import Source
from ..common.paths import FileState, compute_state_digest, get_file_state
from ..readers.formats import get_reader_version, is_reader_version_outdated
from ..readers.scan import CaptureCandidate

INVALIDATED_FINGERPRINT = '{"own": "", "files": 0}'  # Matches no files, so it forces a re-read.
# The JSON keys are stored. `own` is the digest of the primary (header and data) files, `reader` the reader version
# that read them, and `unavailable` a later version that could not. Only files that are processed in place have `state`.
_VERSION_KEYS_PATTERN = re.compile(r', "(?:reader|unavailable)": \d+')
_READER_VERSION_PATTERN = re.compile(r'"reader": (\d+)')
_LAST_VERSION_PATTERN = re.compile(r'"(?:reader|unavailable)": (\d+)}')
_STATE_PATTERN = re.compile(r'"state": "(\w+)"')
_METADATA_KEYS = {"own", "files", "newest", "about", "coordinates", "state", "reader", "unavailable"}
MASK_ROLES = ("mask", "stem")
_ARCHIVED_ROLES = {*REFERENCE_MODALITIES, *MASK_ROLES}  # The archive has a copy of these companion files.


def _summarize_files(candidate: CaptureCandidate, paths: tuple[str, ...]) -> tuple[str, list[FileState], int, int]:
    """Return the digest, states, total size in bytes and latest modification time in ns of the existing `paths`."""
    text, states, total_bytes, latest_ns = "", [], 0, 0
    for path in paths:
        try:
            size, modified_ns, _ = state = candidate.file_states.get(path) or get_file_state(path)
        except OSError:  # The reader reports the error when it opens the file.
            continue
        text += f"{path}\0{size} {modified_ns}\0"
        states.append(state)
        total_bytes, latest_ns = total_bytes + size, modified_ns if modified_ns > latest_ns else latest_ns
    return xxhash.xxh3_64_hexdigest(text.encode("utf-8", "replace")), states, total_bytes, latest_ns


def compute_fingerprint(candidate: CaptureCandidate) -> tuple[str, int, int]:
    """Compute the fingerprint of the paths, sizes and modification times of the files of `candidate`.

    Returns:
        The fingerprint as JSON, the size of the primary files in bytes, and the latest modification time of any file,
        including companions, in ns.
    """
    primary_digest, states, size_bytes, latest_ns = _summarize_files(candidate, candidate.files)
    # Faster than json.dumps, which matters because every run does this for every capture.
    text = f'{{"own": "{primary_digest}", "files": {len(states)}, "newest": {latest_ns}'
    if candidate.is_in_place:
        text += f', "state": "{compute_state_digest(states)}"'
    for role, paths in candidate.companions.items():
        companion_digest, states, _, modified_ns = _summarize_files(candidate, paths)
        if states:
            text, latest_ns = f'{text}, "{role}": "{companion_digest}"', max(latest_ns, modified_ns)
    if "about" in candidate.details:
        text += (
            f', "about": "{candidate.details["about"]}", "coordinates": {json.dumps(candidate.details["coordinates"])}'
        )
    if (version := get_reader_version(candidate.format)) > 1:
        text += f', "reader": {version}'
    return text + "}", size_bytes, latest_ns


def list_incomplete_coordinates(candidate: CaptureCandidate, stored_fingerprint: str) -> list[str]:
    """List the Zarr coordinates of `candidate` whose chunk is missing but existed in `stored_fingerprint`.

    They would otherwise be read as the fill value.
    """
    if "about" not in candidate.details or not stored_fingerprint:
        return []
    missing_names = [name for name, is_stored in candidate.details["coordinates"].items() if not is_stored]
    return [name for name in missing_names if json.loads(stored_fingerprint).get("coordinates", {}).get(name)]


def has_changed(candidate: CaptureCandidate, current_fingerprint: str, stored_fingerprint: str) -> bool:
    """Return whether the files of `candidate` differ between the two fingerprints.

    A deleted file is not a change, unless it was the only copy of its data.
    """
    if current_fingerprint == stored_fingerprint:
        return False
    if candidate.locator:
        return _VERSION_KEYS_PATTERN.sub("", current_fingerprint) != _VERSION_KEYS_PATTERN.sub("", stored_fingerprint)
    current_fields, stored_fields = json.loads(current_fingerprint), json.loads(stored_fingerprint)
    if current_fields["own"] != stored_fields["own"]:
        return current_fields["files"] >= stored_fields["files"] or current_fields["newest"] > stored_fields["newest"]
    return any(
        current_fields[role] != stored_fields.get(role) for role in candidate.companions if role in current_fields
    )


def get_state_digest(fingerprint: str) -> str | None:
    """Return the digest of the primary files' states, or None if they are not processed in place."""
    return match[1] if (match := _STATE_PATTERN.search(fingerprint)) else None


def get_modification_time(fingerprint: str | None) -> int | None:
    """Return the latest modification time of the primary files in ns, or None if `fingerprint` has none."""
    return (json.loads(fingerprint).get("newest") or None) if fingerprint else None


def has_same_files(current_fingerprint: str, stored_fingerprint: str | None) -> bool:
    """Return whether the two fingerprints have the same primary files."""
    return (
        stored_fingerprint is not None
        and json.loads(current_fingerprint)["own"] == json.loads(stored_fingerprint)["own"]
    )


def has_more_files(current_fingerprint: str, stored_fingerprint: str | None) -> bool:
    """Return whether `current_fingerprint` has more primary files than `stored_fingerprint`."""
    return (
        stored_fingerprint is not None
        and json.loads(current_fingerprint)["files"] > json.loads(stored_fingerprint)["files"]
    )


def has_same_inputs(candidate: CaptureCandidate, current_fingerprint: str, stored_fingerprint: str) -> bool:
    """Check that the input files of `candidate` are unchanged since it was archived.

    Args:
        candidate: The capture in the current listing.
        current_fingerprint: Its current fingerprint.
        stored_fingerprint: Its fingerprint when it was archived.

    Returns:
        Whether each file that was read is unchanged, or is a deleted reference or mask that has an archived copy.
    """
    if candidate.error and candidate.format == "zarr":  # The chunks of a rejected array need not be listed.
        return True
    current_fields, stored_fields = json.loads(current_fingerprint), json.loads(stored_fingerprint)
    if "state" in stored_fields and current_fields.get("state") not in (None, stored_fields["state"]):
        return False
    return current_fields["own"] == stored_fields["own"] and all(
        current_fields[role] == stored_fields[role]
        if role in current_fields
        else role in _ARCHIVED_ROLES and not candidate.locator
        for role in stored_fields.keys() - _METADATA_KEYS
    )


def has_only_mask_changes(current_fingerprint: str, stored_fingerprint: str | None) -> bool:
    """Return whether all files of `current_fingerprint` except masks are as in `stored_fingerprint`."""
    current_fields, stored_fields = json.loads(current_fingerprint), json.loads(stored_fingerprint or "{}")
    return all(value == stored_fields.get(key) for key, value in current_fields.items() if key not in MASK_ROLES)


def replace_mask_digests(source: Source) -> str:
    """Return the fingerprint of `source`, updated for the current state of its mask files."""
    candidate = CaptureCandidate(source.format, source.modality, source.path, source.name, ())
    summaries = {role: _summarize_files(candidate, (path,)) for role, path in json.loads(source.masks).items()}
    fields = [field for field in json.loads(source.fingerprint).items() if field[0] not in MASK_ROLES]
    # In the order of `compute_fingerprint`, after the keys of the primary files.
    index = 4 if get_state_digest(source.fingerprint) else 3
    fields[index:index] = [(role, digest) for role, (digest, states, _, _) in summaries.items() if states]
    return json.dumps(dict(fields))


def is_reader_outdated(format: str, fingerprint: str) -> bool:
    """Return whether `fingerprint` was stored by an older version of the reader for `format`."""
    match = _READER_VERSION_PATTERN.search(fingerprint)
    return is_reader_version_outdated(format, int(match[1]) if match else 1)


def is_upgrade_pending(source: Source) -> bool:
    """Return whether an older reader read `source`, and the current one has not marked it unavailable."""
    match = _LAST_VERSION_PATTERN.search(source.fingerprint, len(source.fingerprint) - 24)
    return is_reader_version_outdated(source.format, int(match[1]) if match else 1)


def mark_unavailable(source: Source) -> str:
    """Return the fingerprint of `source`, with a marker that the current reader could not open its files."""
    fields = json.loads(source.fingerprint or INVALIDATED_FINGERPRINT)
    fields.pop("unavailable", None)
    return json.dumps(fields | {"unavailable": get_reader_version(source.format)})
