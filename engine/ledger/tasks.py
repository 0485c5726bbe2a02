"""The input and the result of a job. Workers import this module, so it must not import the database."""

from dataclasses import dataclass, field

import pyarrow as pa

from ...schemas.records import Record, Result


@dataclass(frozen=True)
class StageTask:
    """The expected recipe of one stage's head, for a capture or one of its regions."""

    capture_id: str
    region: int
    stage: str
    recipe: str
    reason: str = field(default="", compare=False)  # Why the task is pending.
    is_new: bool = field(default=False, compare=False)  # There is no result, or none for this revision of the file.

    @property
    def count_key(self) -> str:
        """The task's key in a run's counts."""
        return "scores" if self.stage.startswith("model/") else self.stage

    def create_result(self, attempt_id: int, upstream: list[int], flags: str = "", reason: str | None = None) -> Result:
        """Return the record that fulfills this task. `upstream` are the attempts that it was computed from."""
        return Result(self.capture_id, self.stage, self.recipe, attempt_id, self.region, upstream, flags, reason)


@dataclass(frozen=True)
class JobResult:
    """A job's records for the ledger, and the result rows that they refer to."""

    records: list[Record]
    traits: pa.Table | None = None
    curves: pa.Table | None = None
