"""Apply a classifier to stored curves. This runs on the workers, and opens no cube."""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ....schemas.cards import FusionCard, SourceCard
from ....schemas.errors import ModelError
from ....schemas.records import Record, generate_attempt_id, join_flags
from ....schemas.tables import Curve, TraitValue, build_result_rows
from ...ledger.tasks import JobResult
from ...models.spectra import resample_spectra
from ...pipeline.jobs import ScoringJob
from ...storage import registry
from ...storage.store import Store

if TYPE_CHECKING:
    from ...models.fusion.model import Classifier

# The curve (or the reason why it is missing) by source name, and the attempt ids of the features.
type ObservationInputs = tuple[dict[str, Curve | str], list[int]]


@lru_cache(4)
def load_classifier(store: Store, attempt_id: int) -> tuple[Classifier, FusionCard]:
    """Return a stored classifier and its card. Each worker caches the result."""
    from ...models.fusion.model import Classifier

    card = FusionCard.model_validate(registry.read_card(store, attempt_id))
    return Classifier.from_arrays(card.sources, registry.read_weights(store, attempt_id)), card


def resample_curve(curve: Curve | str, source: SourceCard) -> np.ndarray:
    """Return the values (feature,) of `curve` on the axis of `source`.

    Raises:
        ModelError: `curve` is the reason for a missing curve, is invalid, or has another protocol, even of the same
            length. The message is stored as the reason for a null value.
    """
    if isinstance(curve, str):
        raise ModelError(curve)
    if curve.protocol != source.protocol:
        if source.kind == "spectrum":
            raise ModelError(f"{source.name} is of {curve.protocol}, but the model requires {source.protocol}")
        raise ModelError(f"{source.name} follows another protocol than the model")
    model_axis = np.array(source.axis, np.float32)
    curve_axis = curve.axis if source.kind == "spectrum" else model_axis
    values = resample_spectra(curve.values[None], curve_axis, model_axis)[0]
    if not np.isfinite(values).all():
        raise ModelError(f"much of {source.name} is invalid")
    return values


def score_batch(store: Store, job: ScoringJob[list[ObservationInputs]]) -> JobResult:
    """Classify the observations of `job`, which has one entry of `inputs` for each task."""
    classifier, card = load_classifier(store, job.model_attempt_id)
    inputs, reasons = {}, {}
    for index, (curves, _) in enumerate(job.inputs):
        try:
            inputs[index] = [resample_curve(curves[source.name], source) for source in card.sources]
        except ModelError as error:
            reasons[index] = str(error)
    batch = [np.array(source_values) for source_values in zip(*inputs.values(), strict=True)]
    predictions = dict(zip(inputs, zip(*classifier.predict(batch), strict=True), strict=True)) if inputs else {}

    records: list[Record] = []
    tables = []
    for index, (task, (curves, upstream_ids)) in enumerate(zip(job.tasks, job.inputs, strict=True)):
        flags = join_flags(*(curve.flags for curve in curves.values() if isinstance(curve, Curve)))
        value = TraitValue(task.region, "plant", "stress_class", None, reasons.get(index), flags)
        if index in predictions:
            probabilities, is_out_of_distribution = predictions[index]
            flags = join_flags(flags, unlike_training=is_out_of_distribution)
            value = value._replace(
                value=float(probabilities.max()), label=card.classes[probabilities.argmax()], flags=flags
            )
        attempt_id = generate_attempt_id()
        records.append(task.create_result(attempt_id, upstream_ids, flags, reason=value.reason))
        tables.append(build_result_rows("traits", attempt_id, task.capture_id, [value]))
    return JobResult(records, pa.concat_tables(tables))
