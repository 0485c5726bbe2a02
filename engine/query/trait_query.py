"""The query object that the command line, the Python API and the explorer share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from ...schemas.errors import SettingsError
from ..ledger.snapshot import Snapshot
from .control_comparison import compare_with_controls
from .curves import query_curve_rows
from .filters import Filters, normalize_filters
from .rounds import query_rounds
from .summaries import DEFAULT_GROUP_BY, query_summary
from .trait_values import QueryResult, query_long, query_wide

Shape = Literal["long", "wide", "summary", "against_control", "rounds", "spectra", "kinetics"]


@dataclass(frozen=True)
class TraitQuery:
    """A query for stored results.

    Attributes:
        shape: The layout of the result.
        filters: The captures and traits to select.
        group_by: The grouping columns of the shapes "summary" and "against_control".
        control: The control treatment of the shape "against_control"; None to infer it.
    """

    shape: Shape = "long"
    filters: Filters = field(default_factory=Filters)
    group_by: Sequence[str] = DEFAULT_GROUP_BY
    control: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "filters", normalize_filters(self.filters))

    def execute(self, snapshot: Snapshot) -> QueryResult:
        """Run the query against `snapshot`, and return its rows and notes."""
        match self.shape:
            case "long":
                return query_long(snapshot, self.filters)
            case "wide":
                return query_wide(snapshot, self.filters)
            case "rounds":
                return query_rounds(snapshot, self.filters)
            case "summary":
                return query_summary(snapshot, self.filters, self.group_by)
            case "against_control":
                return compare_with_controls(snapshot, self.filters, self.group_by, self.control)
            case "spectra" | "kinetics":
                return query_curve_rows(snapshot, self.shape, self.filters)
        raise SettingsError(f"shape must be one of {', '.join(get_args(Shape))}, got {self.shape!r}")
