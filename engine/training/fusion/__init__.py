"""The model kind `fusion`: a classifier of stress types from spectra and fluorescence kinetics.

Every query imports this module, so the functions and the card type are imported on first use.
"""

import lazy_loader

from ....schemas.enums import Modality
from ....schemas.settings import Settings
from ....schemas.training import FusionSettings

SETTINGS_TYPE = FusionSettings
VERSION = 1  # Increment whenever a code change changes the scores of a stored model.
TRAIT = "stress_class"
IS_CLASSIFIER = True
MODALITIES = (Modality.HYPERSPECTRAL, Modality.FLUORESCENCE)
NEEDS_ARCHIVE_TRAINING = True

__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "card": ["CARD_TYPE", "describe_card"],
        "planning": ["plan_scoring", "preview_training"],
        "prediction": ["predict_tables"],
        "scoring": ["score_batch"],
        "training": ["render_report", "train_model"],
    },
)


def format_scoring_settings(settings: Settings) -> list[str]:
    """Return the project settings that scores depend on, as they are stored in the scorer key."""
    return [f"{settings.fusion.window_hours:g}h"]
