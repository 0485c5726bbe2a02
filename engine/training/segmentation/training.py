"""Train a segmentation model, compare it with the default segmenter, and render its report."""

from collections.abc import Sequence
from functools import partial
from pathlib import PurePosixPath
from statistics import fmean

from ....schemas.cards import HeldOutMask, SegmentationCard
from ....schemas.errors import InputError, ModelError, SourceUnavailableError
from ....schemas.training import SegmenterTrainingSettings
from ...common.formatting import format_count
from ...common.progress import show_progress
from ...ledger.repositories.captures import CaptureRepository
from ...ledger.snapshot import Snapshot
from ...models.segmentation.evaluation import compute_dice
from ...models.segmentation.fitting import HeldOutPrediction, fit_segmenter
from ...pipeline.context import RunContext
from ...query.supplied_masks import MaskedCapture
from ...reporting.segmentation import MaskComparison, render_segmentation_report
from ..interface import TrainedModel, TrainingData
from .planning import limit_captures, list_candidates
from .samples import Sample, read_sample

_MIN_DICE = 0.5


def train_model(
    context: RunContext, name: str, data: TrainingData, settings: SegmenterTrainingSettings
) -> TrainedModel[SegmentationCard]:
    """Fit a segmenter to the supplied masks in `data.selection`, and evaluate it and the default on held-out pixels."""
    snapshot = context.ledger.get_snapshot()
    candidates = list_candidates(snapshot, data, settings)
    captures = limit_captures(candidates)
    samples, min_area, notes = _read_samples(snapshot, captures)
    if len(captures) < len(candidates):
        notes.append(f"{len(captures)} of the {len(candidates):,} masks were used, to bound the time and the memory")
    with show_progress(f"Training {name}", settings.steps) as advance_progress:
        images = [sample.image for sample in samples]
        model, predictions = fit_segmenter(
            images, settings.steps, settings.seed, min_area, partial(advance_progress, 1)
        )
    held_out = list(map(_evaluate_sample, samples, predictions, strict=True))
    cameras, is_better = _select_cameras(held_out, notes)
    input_format, mask_count = samples[0].input_format, format_count(len(samples), "supplied mask")
    card = SegmentationCard(
        settings=settings,
        trained_on=f"{mask_count} of {input_format.modality} captures",
        modality=input_format.modality,
        bands=input_format.bands,
        wavelengths=input_format.wavelengths,
        calibrated=input_format.is_calibrated,
        dice=fmean(row.dice for row in held_out),
        default_dice=fmean(row.default_dice for row in held_out),
        default_weight=model.default_weight,
        held_out=held_out,
        notes=notes,
    )
    scores = f"held-out Dice {card.dice:.3f}, against {card.default_dice:.3f} for the default segmenter"
    comparisons = [
        MaskComparison(
            sample.thumbnail, sample.image.mask, prediction.mask, sample.default_mask, prediction.held_out_mask
        )
        for sample, prediction in zip(samples, predictions, strict=True)
    ]
    return TrainedModel(
        card,
        model.to_arrays(),
        scope=[*(capture.experiment for capture in candidates if capture.camera in cameras), *cameras],
        summary=f"{scores}, on {mask_count}",
        warnings=notes,
        report_inputs=comparisons,
        rejection_reason=None
        if is_better
        else f"it does worse than the default, or than a Dice of {_MIN_DICE}: {scores}",
    )


def _read_samples(snapshot: Snapshot, captures: Sequence[MaskedCapture]) -> tuple[list[Sample], int, list[str]]:
    """Return the samples of the usable `captures`, their lowest `segmentation.min_area`, and a note on each other."""
    inputs = CaptureRepository(snapshot).get_inputs([capture.capture_id for capture in captures])
    samples, notes = [], []
    with show_progress("Reading masks", len(captures)) as advance_progress:
        for capture in captures:
            try:
                samples.append(read_sample(snapshot.store, capture, inputs[capture.capture_id]))
            except (InputError, SourceUnavailableError) as error:
                notes.append(f"{capture.source} was not trained on: {error}")
            advance_progress(1)
    if not samples:
        raise ModelError(notes[0])
    first_sample = samples[0]
    for sample in samples:
        if not first_sample.input_format.matches(sample.input_format):
            raise ModelError(
                f"{first_sample.capture.source} has {first_sample.input_format}, but {sample.capture.source} has "
                f"{sample.input_format}; train one model for each camera, with --instrument and --name"
            )
    return samples, min(capture_inputs.settings.segmentation.min_area for capture_inputs in inputs.values()), notes


def _evaluate_sample(sample: Sample, prediction: HeldOutPrediction) -> HeldOutMask:
    held_out_mask = prediction.held_out_mask
    return HeldOutMask(
        capture_id=sample.capture.capture_id,
        file_name=PurePosixPath(sample.capture.source).name,
        camera=sample.capture.camera,
        is_whole_image=bool((held_out_mask == sample.image.labeled_mask).all()),
        dice=prediction.dice,
        default_dice=compute_dice(sample.default_mask[held_out_mask], sample.image.mask[held_out_mask]),
    )


def _select_cameras(held_out: Sequence[HeldOutMask], notes: list[str]) -> tuple[list[str], bool]:
    """Return the cameras on which the model is no worse than the default and True, or else all cameras and False.

    Where the default fails too, the model must still reach `_MIN_DICE`.
    """
    gains = {
        camera: fmean(row.dice - max(row.default_dice, _MIN_DICE) for row in held_out if row.camera == camera)
        for camera in sorted({row.camera for row in held_out})
    }
    if not (cameras := [camera for camera, gain in gains.items() if gain >= 0]):
        return list(gains), False
    notes += (
        f"{camera} is not in the scope, because there the held-out Dice is {-gain:.3f} below the default's, "
        f"or below {_MIN_DICE}"
        for camera, gain in gains.items()
        if gain < 0
    )
    return cameras, True


def render_report(snapshot: Snapshot, name: str, trained_model: TrainedModel[SegmentationCard]) -> str:
    """Return the HTML report on the segmentation model `name`."""
    return render_segmentation_report(
        name, trained_model.card, trained_model.report_inputs, trained_model.rejection_reason
    )
