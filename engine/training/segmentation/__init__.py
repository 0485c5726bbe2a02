"""The model kind `segmentation`: a network that finds the plants, trained on the masks that users supplied.

It scores nothing. Its active version enters the recipes of the captures in its scope, and computes their masks.
Every query imports this module, so the functions and the card type are imported on first use.
"""

import lazy_loader

from ....schemas.settings import Settings
from ....schemas.training import SegmenterTrainingSettings

SETTINGS_TYPE = SegmenterTrainingSettings
VERSION = 1  # Increment whenever a code change changes the masks of a stored model.
TRAIT = "mask_confidence"
IS_CLASSIFIER = False
IS_SEGMENTER = True
MODALITIES = ()
NEEDS_ARCHIVE_TRAINING = True

__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "card": ["CARD_TYPE", "describe_card"],
        "planning": ["plan_scoring", "preview_training", "score_batch"],
        "training": ["render_report", "train_model"],
    },
)


def format_scoring_settings(settings: Settings) -> list[str]:
    """Return no settings: those that masks depend on are already in their recipes."""
    return []
