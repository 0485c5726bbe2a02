"""The analysis of a trained drought model: baselines, clusterings and contrasts."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ....schemas.cards import Clustering, Contrast
from ....schemas.training import DroughtSettings
from ....schemas.treatments import find_control_treatments
from .baselines import compute_baselines
from .block_operations import remove_block_background
from .clustering import evaluate_clustering
from .contrasts import compute_contrasts
from .fitting import DroughtFit
from .histograms import Histograms
from .rows import GROUP_COLUMN

AUTOENCODER_METHOD = "SiVM on autoencoder codes"
# Size limits of the comparison with the baselines, which runs in memory.
_MAX_GROUPS = 500
_MAX_ROWS = 50_000


@dataclass(frozen=True)
class DroughtAnalysis:
    """The results that a drought model's card and report present."""

    scores: pd.DataFrame  # The groups, with a `score` column.
    controls: list[str]
    contrasts: list[Contrast]
    histograms: dict[str, Histograms]
    clusterings: list[Clustering]
    embeddings: dict[str, pd.DataFrame]  # The compared groups, with `x` and `y`.


def analyze_drought_fit(fit: DroughtFit, groups: pd.DataFrame, settings: DroughtSettings) -> DroughtAnalysis:
    """Compare `fit` with the baselines, cluster its histograms, and contrast treatments with controls.

    `groups` has one row per group, with the columns experiment, genotype, treatment, plant, round and day.
    """
    scores, plants = groups.assign(score=fit.scores), groups["plant"].to_numpy()
    controls = find_control_treatments(groups.loc[:, "treatment"].dropna(), settings.control)
    rng = np.random.default_rng(settings.seed)
    is_selected = np.isin(np.arange(len(groups)), rng.permutation(len(groups))[:_MAX_GROUPS])
    rows = fit.sample[
        np.sort(rng.permutation(np.flatnonzero(is_selected[fit.sample[:, GROUP_COLUMN].astype(int)]))[:_MAX_ROWS])
    ]
    histograms = {AUTOENCODER_METHOD: Histograms(fit.shares, fit.scores)}
    histograms |= compute_baselines(
        remove_block_background(rows, fit.model), plants, fit.model.wavelengths, fit.shares.shape[1], settings
    )

    clusterings, embeddings = [], {}
    for method, method_histograms in histograms.items():
        is_included = is_selected & np.isfinite(method_histograms.scores)
        labels = {column: groups[column].to_numpy()[is_included] for column in ("treatment", "genotype")}
        if evaluation := evaluate_clustering(
            method, method_histograms.points[is_included], plants[is_included], labels, settings.seed
        ):
            clusterings.append(evaluation[0])
            embeddings[method] = groups.loc[is_included].assign(x=evaluation[1][:, 0], y=evaluation[1][:, 1])
    return DroughtAnalysis(scores, controls, compute_contrasts(scores, controls), histograms, clusterings, embeddings)
