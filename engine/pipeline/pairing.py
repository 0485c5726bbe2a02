"""Pair each scan with a white and a dark reference."""

from dataclasses import replace
from itertools import chain

from ...schemas.records import Pairing, join_flags
from ..ledger.repositories.references import ReferenceRepository
from ..ledger.snapshot import Snapshot
from .reference_index import ReferenceIndex


def find_pairing_changes(snapshot: Snapshot) -> list[Pairing]:
    """Return the pairings that must be committed because they differ from the current ones in `snapshot`."""
    repository = ReferenceRepository(snapshot)
    scans, unusual_whites = repository.list_scans_without_reference(), repository.get_outlier_white_digests()
    current_pairings = {pairing.capture_id: pairing for pairing in repository.list_changeable_pairings()}
    new_pairings = dict(current_pairings)
    if scans:
        previous_paths, previous_digests = repository.get_earlier_paths(), repository.get_earlier_references()
        scan_histories = {
            scan.capture_id: [*(replace(scan, source=path) for path in previous_paths.get(scan.capture_id, ())), scan]
            for scan in scans
        }
        index = ReferenceIndex(snapshot, list(chain(*scan_histories.values())))
        for capture_id, scan_history in scan_histories.items():
            new_pairings[capture_id] = index.create_pairing(scan_history, previous_digests.get(capture_id, {}))
    for capture_id, pairing in new_pairings.items():
        if (is_unusual := pairing.white in unusual_whites) or pairing.flags:
            other_flags = (flag for flag in pairing.flags.split(",") if flag != "unusual_white")
            new_pairings[capture_id] = replace(pairing, flags=join_flags(other_flags, unusual_white=is_unusual))
    return [pairing for capture_id, pairing in new_pairings.items() if pairing != current_pairings[capture_id]]
