"""Apply a model of any kind that provides `predict_tables` to tables."""

from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from ...schemas.errors import SettingsError
from ..ledger.snapshot import Snapshot
from ..plugins.registries import MODEL_KINDS


def predict_tables(snapshot: Snapshot, name: str, paths: Mapping[str, Path], key: str | None) -> pa.Table:
    """Return the predictions of the active version of the model `name` for the tables `paths`, joined on `key`."""
    model = snapshot.get_model(name)
    kind = snapshot.plugins.bind_function(MODEL_KINDS.get)(model.kind)
    if not (predict := getattr(kind, "predict_tables", None)):
        raise SettingsError(
            f"{name!r} is a {model.kind} model; predict requires a kind that implements predict_tables, such as fusion"
        )
    return predict(snapshot.store, model, paths, key)
