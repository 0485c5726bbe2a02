"""Terminal output for finished runs and for models."""

import json
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ...engine.common.formatting import format_count
from ...engine.reporting.run_counts import describe_counts
from .output import print_table

if TYPE_CHECKING:
    from ...engine import Project
    from ...engine.pipeline.run import Summary
    from ...engine.training.interface import TextTable
    from ...schemas.records import Model

logger = logging.getLogger(__name__)

_MAX_MESSAGE_COUNT = 20


def log_warnings(summary: Summary) -> None:
    """Log the first `_MAX_MESSAGE_COUNT` notes and failures of `summary`."""
    sections = ("note", summary.notes, logging.WARNING), ("failed", summary.failures, logging.ERROR)
    for prefix, messages, level in sections:
        for message in messages[:_MAX_MESSAGE_COUNT]:
            logger.log(level, "%s: %s", prefix, message)
        if len(messages) > _MAX_MESSAGE_COUNT:
            logger.log(level, "... and %d more; see `phenomill status`", len(messages) - _MAX_MESSAGE_COUNT)


def print_summary(summary: Summary) -> int:
    """Print the summary of a run, and return its exit status."""
    log_warnings(summary)
    if quarantined_count := summary.counts.get("set_aside"):
        file_count = format_count(quarantined_count, "file")
        logger.warning("note: %s quarantined after repeated failures; see `phenomill status`", file_count)
    if completed_work := describe_counts(summary.counts):
        logger.info("Done: %s.", completed_work)
    elif not (summary.model or summary.compared or summary.failures):
        logger.info("Nothing to do: everything is up to date.")
    if summary.report:
        print(f"Report: {summary.report}")
    return 1 if summary.failures else 0


def _read_card(project: Project, model: Model) -> tuple[Any, Any]:
    """Return the kind and the card of `model`. For a plugin's kind they are None and JSON values: none is executed."""
    from ...engine.plugins.registries import load_builtin_model_kinds
    from ...engine.storage import registry

    kind, card = load_builtin_model_kinds().get(model.kind), registry.read_card(project.store, model.attempt_id)
    return kind, kind.CARD_TYPE.model_validate(card) if kind else card


def print_card_json(project: Project, model: Model) -> None:
    """Print the card of `model` as JSON."""
    kind, card = _read_card(project, model)
    print(card.model_dump_json(indent=1) if kind else json.dumps(card, indent=1, ensure_ascii=False))


def print_model(project: Project, model: Model) -> None:
    """Print the summary and scope of `model`, followed by its kind's description of its card."""
    kind, card = _read_card(project, model)
    print(f"{model.name}, version {model.version}: {model.summary}")
    print(f"Scope: {', '.join(model.scope) or 'no experiment'}\n")
    if model.outdated_reason:
        print(f"Outdated: {model.outdated_reason}.\n")
    if kind:
        _print_blocks(kind.describe_card(card))


def _print_blocks(blocks: Iterable[str | TextTable]) -> None:
    for block in blocks:
        if isinstance(block, str):
            print(block)
        else:
            print_table(block.header, block.rows, "  ")


def print_demo(project: Project) -> None:
    """Print the results of the demo's two models."""
    from ...engine.query.listings import list_mean_drought_scores
    from ...engine.training.drought.card import describe_contrasts

    snapshot = project.snapshot()
    mean_scores = list_mean_drought_scores(snapshot)
    print("\nDrought score of simulated plants (0 green, 1 senescent), mean of two seasons:")
    print_table(
        ["genotype", "treatment", *(f"day {day}" for day in mean_scores[0].days_after_treatment)],
        ([genotype, treatment, *scores] for genotype, treatment, scores, _ in mean_scores),
        "  ",
    )
    _, card = _read_card(project, snapshot.get_model("drought"))
    print()
    _print_blocks(describe_contrasts(card))
    print(f"\nStress-type classifier on simulated plants: {snapshot.get_model('fusion').summary}\n")
