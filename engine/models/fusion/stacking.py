"""Joint calibration and stacking: class probabilities are the softmax of a weighted sum of scores."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from .splits import compute_class_weights


def fit_ensemble_weights(scores: Sequence[np.ndarray], labels: np.ndarray) -> tuple[np.ndarray, float]:
    """Fit a non-negative weight to each member's held-out `scores` (sample, class).

    Returns:
        The weights (member,), and the class-balanced log loss for `labels` (sample,).
    """
    stacked_scores = np.array(
        [member_scores - member_scores.mean(axis=1, keepdims=True) for member_scores in scores], float
    )
    score_scale = stacked_scores.std(axis=(1, 2)) + 1e-12
    stacked_scores /= score_scale[:, None, None]
    class_count = stacked_scores.shape[2]
    sample_weights = compute_class_weights(labels, class_count)[labels, None] / len(labels)
    # As in Platt scaling, the targets are smoothed so that a small error-free sample cannot yield a probability of 1.
    label_smoothing = class_count / (len(labels) + class_count)
    targets = (1 - label_smoothing) * np.eye(class_count)[labels] + label_smoothing / class_count

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(np.tensordot(weights, stacked_scores, 1), axis=1)
        return -np.sum(sample_weights * targets * log_probabilities), np.tensordot(
            stacked_scores, sample_weights * (np.exp(log_probabilities) - targets), 2
        )

    solution = minimize(
        compute_loss_and_gradient,
        np.full(len(stacked_scores), 1 / len(stacked_scores)),
        jac=True,
        bounds=[(0, None)] * len(stacked_scores),
    )
    return solution.x / score_scale, float(solution.fun)
