"""Formatting of a run's counts."""

from collections.abc import Mapping

# The singular and plural label for each key of the counts.
_COUNT_LABELS = {
    "plants": ("row of the sheet", "rows of the sheet"),
    "new": ("new capture", "new captures"),
    "revised": ("revised capture", "revised captures"),
    "supplied_masks": ("supplied mask", "supplied masks"),
    "withdrawn_masks": ("mask withdrawn", "masks withdrawn"),
    "corrected": ("corrected capture", "corrected captures"),
    "copies": ("copy of a known capture", "copies of known captures"),
    "moved": ("capture whose file has moved", "captures whose files have moved"),
    "archived": ("capture copied into the archive", "captures copied into the archive"),
    "recovered": ("overwritten capture recovered", "overwritten captures recovered"),
    "retracted": ("capture retracted", "captures retracted"),
    "references": ("shared reference", "shared references"),
    "twins": ("other version of a scan", "other versions of scans"),
    "waiting": ("file that is still being copied", "files that are still being copied"),
    "ignored": ("file that is no capture", "files that are no captures"),
    "mask": ("mask", "masks"),
    "features": ("set of features", "sets of features"),
    "traits": ("set of traits", "sets of traits"),
    "scores": ("model score", "model scores"),
    "reused": ("earlier result reused", "earlier results reused"),
    "withdrawn": ("score withdrawn", "scores withdrawn"),
    "restored": ("capture restored from its source", "captures restored from their sources"),
    "excluded": ("capture excluded", "captures excluded"),
    "included": ("capture included", "captures included"),
    "retired": ("reference retired", "references retired"),
    "reinstated": ("reference reinstated", "references reinstated"),
    "rebuilt": ("table rebuilt", "tables rebuilt"),
    "described": ("descriptor written", "descriptors written"),
    "merged": ("table file merged", "table files merged"),
    "removed": ("orphaned object removed", "orphaned objects removed"),
    "pruned_masks": ("superseded mask pruned", "superseded masks pruned"),
    "pruned_features": ("superseded set of features pruned", "superseded sets of features pruned"),
    "pruned_bytes": ("byte freed", "bytes freed"),
    "left": ("stale result deferred", "stale results deferred"),
    "failed": ("failure", "failures"),
}


def describe_counts(counts: Mapping[str, int]) -> str:
    """Return the nonzero `counts` as text, such as "2 new captures, 2 masks"; empty if there are none."""
    return ", ".join(
        f"{counts[key]:,} {labels[counts[key] != 1]}" for key, labels in _COUNT_LABELS.items() if counts.get(key)
    )
