"""The argument and result types of a stage."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Concatenate

from ...schemas.cards import ComparisonResult
from ...schemas.records import Model
from ..config import ProjectConfig
from ..execution.executor import Executor
from ..ledger.writer import Ledger


@dataclass(frozen=True)
class RunContext:
    """A stage's only interface to the project. In a dry run, the ledger is in memory and the store is read-only."""

    config: ProjectConfig
    ledger: Ledger
    executor: Executor


@dataclass(frozen=True)
class StageResult:
    """The counts, messages and outputs of a stage. Each stage returns a new instance; `+` sums them."""

    counts: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    report: str | None = None  # The store key of the HTML report that the stage wrote.
    model: Model | None = None  # The model version that the stage trained or activated.
    comparison: list[ComparisonResult] = field(default_factory=list)

    def __add__(self, other: StageResult) -> StageResult:
        return StageResult(
            self.counts + other.counts,
            self.warnings + other.warnings,
            self.failures + other.failures,
            other.report or self.report,
            other.model or self.model,
            self.comparison + other.comparison,
        )

    def add_failures(self, *messages: str) -> None:
        """Record a failure for each of `messages`, and count them."""
        self.failures.extend(messages)
        self.counts["failed"] += len(messages)


type Stage[**P] = Callable[Concatenate[RunContext, P], StageResult]
