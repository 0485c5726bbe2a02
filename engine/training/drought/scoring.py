"""Apply a drought model to stored features. This runs on the workers, and opens no cube."""

from functools import lru_cache

from ....schemas.errors import ModelError
from ....schemas.records import Result, generate_attempt_id, join_flags
from ....schemas.tables import TraitValue, build_result_rows
from ...imaging.label_mask import find_region_indices
from ...ledger.tasks import JobResult
from ...models.drought.model import DroughtModel, PlantScore
from ...models.spectra import Superpixels
from ...pipeline.jobs import ScoringJob
from ...storage import features, registry
from ...storage.store import Store


@lru_cache(4)
def load_drought_model(store: Store, attempt_id: int) -> tuple[DroughtModel, bool]:
    """Return the model, and whether it was trained on calibrated spectra. Each worker caches the result."""
    model = DroughtModel.from_arrays(registry.read_weights(store, attempt_id))
    return model, registry.read_card(store, attempt_id)["calibrated"]


def score_batch(store: Store, job: ScoringJob[Result]) -> JobResult:
    """Score each region of the capture whose features record is `job.inputs`."""
    model, is_calibrated = load_drought_model(store, job.model_attempt_id)
    share_names = [f"archetype_{index + 1}_share" for index in range(len(model.senescence))]
    trait_names = ["drought_score", "reconstruction_error", *share_names]
    feature_record, trait_values, superpixels = job.inputs, [], None
    if feature_record.attempt_id and any(feature_record.sizes or ()):
        superpixels = features.read_superpixels(store, feature_record.attempt_id)
    for region, flags in enumerate(feature_record.region_flags or (), 1):
        try:
            region_superpixels = superpixels and superpixels.take(find_region_indices(superpixels.part, region))
            plant_score = _score_plant(model, is_calibrated, region_superpixels, flags)
            values, reason = (plant_score.score, plant_score.error, *plant_score.shares.tolist()), None
            flags = join_flags(flags, unlike_training=plant_score.unlike_training)
        except ModelError as error:
            values, reason = [None] * len(trait_names), str(error)
        trait_values += [
            TraitValue(region, "plant", name, value, reason, flags)
            for name, value in zip(trait_names, values, strict=True)
        ]
    attempt_id, (task,) = generate_attempt_id(), job.tasks
    is_out_of_distribution = any("unlike_training" in value.flags for value in trait_values)
    capture_flags = join_flags(feature_record.flags, unlike_training=is_out_of_distribution)
    result = task.create_result(attempt_id, [feature_record.attempt_id or 0], capture_flags)
    return JobResult([result], build_result_rows("traits", attempt_id, task.capture_id, trait_values))


def _score_plant(model: DroughtModel, is_calibrated: bool, superpixels: Superpixels | None, flags: str) -> PlantScore:
    """Return the score of one region. The message of a ModelError is stored as the reason for a null value."""
    if not superpixels or not len(superpixels.area):
        raise ModelError("no plant was found")
    if is_calibrated == ("uncalibrated" in flags.split(",")):
        expected, actual = ("reflectance", "raw counts") if is_calibrated else ("raw counts", "reflectance")
        raise ModelError(f"the model was trained on {expected}, but this capture gives {actual}")
    if not (plant_score := model.summarize_plant(*model.compute_coefficients(superpixels), superpixels.area)):
        raise ModelError("most of its spectra are invalid")
    return plant_score
