"""The reports on a classifier and on a comparison of classifiers."""

from collections.abc import Sequence

import numpy as np

from ...schemas.cards import ComparisonResult, FusionCard
from . import charts
from .rendering import render_template


def render_fusion_report(name: str, card: FusionCard, importances: Sequence[np.ndarray]) -> str:
    """Render the HTML report on the classifier `name`; `importances` has one array (feature,) per input."""
    return render_template(
        "fusion.html", name=name, card=card, importance_url=charts.plot_feature_importance(card.sources, importances)
    )


def render_comparison_report(
    label: str, training_data: str, split_unit: str, classes: list[str], results: list[ComparisonResult]
) -> str:
    """Render the HTML report that compares classifiers.

    Args:
        label: The name of the predicted column.
        training_data: A description of the samples.
        split_unit: The unit by which the samples were split, such as "plant".
        classes: The class names, in the order of the confusion matrices.
        results: The test accuracy of each combination of inputs and method.
    """
    return render_template(
        "comparison.html",
        label=label,
        training_data=training_data,
        split_unit=split_unit,
        classes=classes,
        results=results,
    )
