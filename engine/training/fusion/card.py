"""The terminal summary of a classifier."""

from ....schemas.cards import FusionCard
from ..interface import TextTable

CARD_TYPE = FusionCard


def describe_card(card: FusionCard) -> list[str | TextTable]:
    """Return the sources, the validation accuracy of each method, the split and the confusion matrix of `card`."""
    trial_rows = [
        [trial.method, f"{trial.accuracy:.1%}", "selected" if trial.method == card.method else ""]
        for trial in card.trials
    ]
    confusion_rows = [[name, *row] for name, row in zip(card.classes, card.test.confusion, strict=True)]
    return [
        f"Sources: {', '.join(source.name for source in card.sources)}",
        TextTable(["method", "on validation", ""], trial_rows),
        f"Split by {card.split_by}: {', '.join(f'{count} {subset}' for subset, count in card.parts.items())}",
        TextTable(["true \\ predicted", *card.classes], confusion_rows),
    ]
