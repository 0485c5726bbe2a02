"""The captures whose masks the user supplied, which segmentation models are trained on."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..ledger.snapshot import Snapshot
from .filters import build_filter_condition


class MaskedCapture(NamedTuple):
    capture_id: str
    source: str
    modality: str
    experiment: str
    camera: str  # The scope entry of its modality, instrument and view.
    shape: list[int]  # (band, y, x)


def list_masked_captures(snapshot: Snapshot, filters: Mapping[str, Any], modality: str | None) -> list[MaskedCapture]:
    """Return the captures of `modality` (None for all) that `filters` select and that have a supplied mask.

    The order depends only on the pixels, and alternates between experiments and cameras so that any prefix is balanced.
    """
    condition, parameters = build_filter_condition(snapshot, filters)
    query = f"""
        SELECT capture_id, source, modality, experiment, _format_camera(modality, instrument, "view") AS camera, shape
        FROM _captures SEMI JOIN _captures_with_masks USING (capture_id)
        JOIN (SELECT capture_id, shape FROM _latest_capture) USING (capture_id)
        WHERE capture_id IN (SELECT capture_id FROM _regions WHERE {condition})
        AND excluded IS NULL AND modality = coalesce(?, modality)
        ORDER BY row_number() OVER (PARTITION BY experiment, camera ORDER BY pixels, source), pixels, source
    """
    return [MaskedCapture(*row) for row in snapshot.fetch_rows(query, [*parameters, modality])]
