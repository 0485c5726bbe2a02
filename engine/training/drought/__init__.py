"""The model kind `drought`: an autoencoder and archetypes that score each plant's senescence.

Every query imports this module, so the functions and the card type are imported on first use.
"""

import lazy_loader

from ....schemas.enums import Modality
from ....schemas.settings import Settings
from ....schemas.training import DroughtSettings

SETTINGS_TYPE = DroughtSettings
VERSION = 2  # Increment whenever a code change changes the scores of a stored model.
TRAIT = "drought_score"
IS_CLASSIFIER = False
MODALITIES = (Modality.HYPERSPECTRAL,)
CAPTURE_MODALITY = Modality.HYPERSPECTRAL  # Each such capture is scored alone, so its measuring job can score it.
NEEDS_ARCHIVE_TRAINING = False

__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "card": ["CARD_TYPE", "describe_card"],
        "planning": ["plan_scoring", "preview_training"],
        "scoring": ["score_batch"],
        "training": ["render_report", "train_model"],
    },
)


def format_scoring_settings(settings: Settings) -> list[str]:
    """Return the project settings that scores depend on: none."""
    return []
