"""The jobs that the driver sends to workers. Neither a job nor its result contains pixels."""

import math
from dataclasses import dataclass, field, replace

from ...schemas.measuring import MeasureSettings
from ...schemas.records import Capture, Pairing, generate_attempt_id
from ..execution.job_runner import EXCLUSIVE_BATCH_SIZE
from ..ledger.tasks import JobResult, StageTask
from ..recipes.layouts import Layout


@dataclass(frozen=True)
class Job:
    """The tasks that a worker computes in one call."""

    tasks: list[StageTask]

    @property
    def is_new(self) -> bool:
        return any(task.is_new for task in self.tasks)

    @property
    def size(self) -> int:
        """The approximate number of bytes that the job reads. Small jobs are batched."""
        return 0


@dataclass(frozen=True)
class MeasureJob(Job):
    """The pending pixel stages of one capture."""

    capture: Capture
    pairing: Pairing
    settings: MeasureSettings
    layout: Layout | None
    mask_attempt_id: int | None  # The attempt id of the stored mask, which is used unless that stage is pending.
    # They run after the pixel stages, with the new features record as their `inputs`.
    scoring_jobs: list[ScoringJob] = field(default_factory=list, kw_only=True)

    @property
    def size(self) -> int:
        return 2 * math.prod(self.capture.shape)


@dataclass(frozen=True)
class StripTask:
    """One step of measuring a large capture: its mask, one strip by index, or the merge of the strips."""

    job: MeasureJob
    attempt_ids: dict[str, int]
    scratch_key: str  # The store key of the steps' intermediate arrays.
    strip_count: int
    step: str | int
    size: int = EXCLUSIVE_BATCH_SIZE

    def with_step(self, step: str | int) -> StripTask:
        """Return a copy of this task for `step`."""
        return replace(self, step=step)


@dataclass(frozen=True)
class ScoringJob[T](Job):
    """Tasks that one model version scores in one call of its kind's `score_batch`."""

    kind_name: str
    model_attempt_id: int
    inputs: T  # Defined by the model kind. It must not contain plugin classes: it is unpickled before plugins load.
    input_bytes: int = 0

    @property
    def size(self) -> int:
        return self.input_bytes


def predict_result(job: Job) -> JobResult:
    """Return the records that `job` would produce on success, so that a dry run can plan the subsequent stages."""
    return JobResult([task.create_result(generate_attempt_id(), []) for task in job.tasks])
