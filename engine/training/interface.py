"""The arguments and results of a model kind's functions. `engine.plugins.registries.ModelKind` lists the functions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from ...schemas.training import FusionData


@dataclass(frozen=True)
class TrainingData:
    """Specifies the data to train on: `tables` if there are any, and else a selection of the archive.

    Attributes:
        selection: The filters that select captures.
        tables: The table files by name.
        key: The column on which the tables are joined.
        columns: Column specifications by name, such as the feature columns of each table.
        label: The column that a supervised model predicts.
        group: The unit that is never split between training and test.
        sources: The names of the model's inputs in the archive.
    """

    selection: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, Path] = field(default_factory=dict)
    key: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    label: str = "treatment"
    group: str | None = None
    sources: Sequence[str] = ()

    @classmethod
    def from_table_list(
        cls, selection: Mapping[str, Any], paths: Sequence[Path], key: str | None, columns: Mapping[str, str]
    ) -> Self:
        """Return the data for a kind whose tables have no names. They are named by their index in `paths`."""
        return cls(selection, {str(index): path for index, path in enumerate(paths)}, key, columns)

    @classmethod
    def from_fusion_data(cls, label: str, data: FusionData) -> Self:
        """Convert the arguments `label` and `data` of the classifier flows."""
        return cls(data.selection, data.tables, data.key, data.features, label, data.group, data.sources)


@dataclass(frozen=True)
class TrainedModel[C: BaseModel]:
    """The result of a model kind's `train_model`.

    Attributes:
        card: An instance of the kind's `CARD_TYPE`.
        weights: The arrays by name.
        scope: The experiments that the model scores.
        summary: One line for listings.
        labels: The sheet values that the model depends on, by column and by `<capture_id>/<region>`.
        warnings: Messages for the run's summary.
        report_inputs: Further values for the kind's `render_report`. They are not stored.
        rejection_reason: Why this version must not become active unless the user promotes it.
    """

    card: C
    weights: dict[str, np.ndarray]
    scope: Sequence[str]
    summary: str
    labels: dict[str, dict[str, str | None]] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    report_inputs: Any = None
    rejection_reason: str | None = None


class TextTable(NamedTuple):
    """A table in the result of a model kind's `describe_card`."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
