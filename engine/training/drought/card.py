"""The terminal summary of a drought model."""

from ....schemas.cards import DroughtCard
from ..interface import TextTable

CARD_TYPE = DroughtCard
_CONTRAST_HEADER = (
    "experiment",
    "treatment",
    "genotype",
    "above controls (95% interval)",
    "adjusted p",
    "differs",
    "from day",
)


def describe_card(card: DroughtCard) -> list[str | TextTable]:
    """Return the finding, the notes and the contrasts of `card`."""
    return [card.finding, *(f"Note: {note}." for note in card.notes), *describe_contrasts(card)]


def describe_contrasts(card: DroughtCard) -> list[TextTable]:
    """Return the table of the contrasts with the controls, or no table if `card` has none."""
    rows = [
        [
            contrast.experiment,
            contrast.treatment,
            contrast.genotype,
            f"{contrast.difference:+.3f} ({contrast.low:+.3f} to {contrast.high:+.3f})",
            f"{contrast.p:.2g}",
            "yes" if contrast.is_significant else "no",
            contrast.first_day,
        ]
        for contrast in card.contrasts
    ]
    return [TextTable(_CONTRAST_HEADER, rows)] if rows else []
