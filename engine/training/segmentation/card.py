"""The terminal summary of a segmentation model, and the comparison of two versions."""

from collections.abc import Sequence

import pyarrow as pa

from ....schemas.cards import SegmentationCard
from ....schemas.records import Model
from ...storage import registry
from ...storage.store import Store
from ..interface import TextTable

CARD_TYPE = SegmentationCard


def describe_card(card: SegmentationCard) -> list[str | TextTable]:
    """Return the inputs of `card`, and the held-out Dice of each mask beside the default segmenter's."""
    rows = [
        [row.file_name, "whole image" if row.is_whole_image else "parts", f"{row.dice:.3f}", f"{row.default_dice:.3f}"]
        for row in card.held_out
    ]
    return [
        f"Trained on {card.trained_on}; reads {', '.join(card.bands)}",
        f"The default segmenter's weight in the result is {card.default_weight:.0%}",
        TextTable(["capture", "held out", "Dice", "default's Dice"], rows),
    ]


def compare_cards(store: Store, models: Sequence[Model]) -> pa.RecordBatchReader:
    """Return one row for each of `models`, with its mask count and its held-out Dice beside the default's."""
    cards = {
        model.version: SegmentationCard.model_validate(registry.read_card(store, model.attempt_id)) for model in models
    }
    rows = [
        {"version": version, "masks": len(card.held_out), "dice": card.dice, "default_dice": card.default_dice}
        for version, card in cards.items()
    ]
    return pa.Table.from_pylist(rows).to_reader()
