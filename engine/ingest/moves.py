"""The records that move a capture to another path, or retract it."""

import json
from dataclasses import replace

from ...schemas.enums import SourceOutcome
from ...schemas.records import Capture, Exclusion, Source
from .acquisitions import preserve_fallback_time
from .fingerprint import INVALIDATED_FINGERPRINT
from .options import get_options, parse_json


def move_capture(old_capture: Capture, new_capture: Capture, is_corrupt: bool) -> Capture:
    """Move a capture to another file that has the same pixels.

    Args:
        old_capture: The capture that keeps its id.
        new_capture: The capture that was read from the other file.
        is_corrupt: Whether the archive group of `old_capture` is corrupt.

    Returns:
        The record to commit. If its `content_digest` differs from that of `new_capture`, the file must be read again.
    """
    attributes = preserve_fallback_time(new_capture.attributes, old_capture.attributes)
    old_locator, new_locator = old_capture.locator, new_capture.locator
    if old_capture.content_digest != new_capture.content_digest and (
        old_locator.is_archived or old_locator.reader or not new_locator.is_archived
    ):
        # The file may have moved without its options or references, so keep the archived content.
        locator = old_locator if old_locator.is_archived or new_locator.is_archived else new_locator
        return replace(
            old_capture,
            source=new_capture.source,
            file_attributes=new_capture.file_attributes,
            attributes=attributes,
            locator=locator,
        )
    # The group of a Zarr capture is replaced, because its list of chunks may have changed.
    is_group_kept = not is_corrupt and (old_locator.is_archived or (old_locator.reader and new_locator.reader))
    return replace(
        new_capture,
        capture_id=old_capture.capture_id,
        attributes=attributes,
        attempt_id=(old_capture if is_group_kept else new_capture).attempt_id,
        locator=old_locator if is_group_kept and old_locator.is_archived else new_locator,
    )


def inherit_options(source: Source, original_source: Source) -> Source:
    """Return `source` with the command-line options and masks of `original_source`, its capture's former file."""
    options = json.dumps(parse_json(original_source.cli_options) | parse_json(source.cli_options), sort_keys=True)
    return replace(
        source, cli_options=options, masks=source.masks if "masks" in get_options(source) else original_source.masks
    )


def mark_source_renamed(source: Source, capture_id: str) -> Source:
    """Return the record of a `source` that was renamed to the file of `capture_id`. It is read if it reappears."""
    outcome = SourceOutcome.ARCHIVED if source.outcome == SourceOutcome.ARCHIVED else SourceOutcome.MISSING
    return replace(source, fingerprint=INVALIDATED_FINGERPRINT, outcome=outcome, capture_id=capture_id, reason=None)


def create_retraction(capture_id: str, reason: str | None) -> Exclusion:
    """Return the record that removes `capture_id` from all views, or reinstates it if `reason` is None.

    Its key is not the capture's id, so that it is independent of the user's `exclude` and `include`.
    """
    return Exclusion(f"retracted/{capture_id}", reason)
