"""The models whose labels have been corrected since they were trained."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ...schemas.errors import StorageError
from ...schemas.records import Model
from ..common.formatting import format_count
from ..ledger.snapshot import Snapshot
from ..storage import registry
from .filters import read_sheet_labels


def find_outdated_models(snapshot: Snapshot) -> Iterator[Model]:
    """Yield each model whose `outdated_reason` changes, with the new value. Reverting a label correction clears it."""
    last_change_query = "SELECT max(seq) FROM _ledger WHERE kind IN ('plant', 'capture')"
    for model in snapshot.fetch_records(Model, f"FROM _models WHERE epoch_ns(trained_at) < ({last_change_query})"):
        changes = []
        with suppress(StorageError):  # `verify` reports a corrupt model.
            for column, training_labels in registry.read_labels(snapshot.store, model.attempt_id).items():
                current_labels = read_sheet_labels(snapshot, column)
                if changed_count := sum(current_labels.get(key) != label for key, label in training_labels.items()):
                    changes.append(f"the {column} in {format_count(changed_count, 'capture')}")
            reason = f"{' and '.join(changes)} changed after it was trained" if changes else None
            if reason != model.outdated_reason:
                yield replace(model, outdated_reason=reason)
