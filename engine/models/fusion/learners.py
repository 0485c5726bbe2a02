"""Shrinkage linear discriminants and the RBF SVM. Both are fast to train and are stored as arrays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from ..distances import compute_squared_distances
from .splits import Split
from .stacking import fit_ensemble_weights

GridSearchFactory = Callable[..., Any]  # The GridSearchCV class of scikit-learn or dask-ml.
_SHRINKAGES = (1e-5, 1e-4, 1e-3, 1e-2, 0.1, 0.5, 0.95)
_FEATURE_COUNTS = (None, 150, 25)
_COSTS = [10.0**power for power in range(-1, 4)]
_MAX_SVM_SAMPLES = 3000


@dataclass(frozen=True)
class LinearDiscriminant:
    """A linear classifier on the input features at `columns`."""

    STORED_TYPE: ClassVar[str] = "Linear"

    columns: np.ndarray
    weights: np.ndarray
    bias: np.ndarray

    def compute_scores(self, inputs: np.ndarray) -> np.ndarray:
        """Return the class scores (sample, class) of standardized `inputs` (sample, feature)."""
        return inputs[:, self.columns] @ self.weights + self.bias

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by their stored keys."""
        return {"columns": self.columns, "weights": self.weights, "bias": self.bias}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        """Restore an instance from the result of `to_arrays`."""
        return cls(arrays["columns"], arrays["weights"], arrays["bias"])


@dataclass(frozen=True)
class Svm:
    """A one-versus-one RBF SVM on the input features at `columns`."""

    STORED_TYPE: ClassVar[str] = "Svm"

    columns: np.ndarray
    support_vectors: np.ndarray
    weights: np.ndarray  # (support vector, class, other class)
    bias: np.ndarray
    gamma: np.ndarray

    def compute_scores(self, inputs: np.ndarray) -> np.ndarray:
        """Return each class's smallest pairwise margin (sample, class) for standardized `inputs` (sample, feature)."""
        kernel = np.exp(-self.gamma * compute_squared_distances(inputs[:, self.columns], self.support_vectors))
        return (np.tensordot(kernel, self.weights, 1) + self.bias).min(axis=2)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by their stored keys."""
        return {
            "columns": self.columns,
            "vectors": self.support_vectors,
            "weights": self.weights,
            "bias": self.bias,
            "gamma": self.gamma,
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> Self:
        """Restore an instance from the result of `to_arrays`."""
        return cls(arrays["columns"], arrays["vectors"], arrays["weights"], arrays["bias"], arrays["gamma"])


@dataclass(frozen=True)
class TunedLearner:
    """A learner fitted on all samples outside the test set, and their cross-validated scores (sample, class)."""

    learner: LinearDiscriminant | Svm
    held_out_scores: np.ndarray


def _iter_discriminants(
    inputs: np.ndarray, labels: np.ndarray, columns: np.ndarray, class_count: int
) -> Iterator[LinearDiscriminant]:
    """Yield a discriminant for each shrinkage, on all `columns` and on the most discriminative subsets."""
    values = inputs[:, columns].astype(float)
    class_means = np.array(
        [
            values[labels == label].mean(axis=0) if label in labels else values.mean(axis=0)
            for label in range(class_count)
        ]
    )
    residuals = values - class_means[labels]
    feature_ranking = np.argsort(-class_means.var(axis=0) / (residuals.var(axis=0) + 1e-9), kind="stable")
    for selected_features in (
        feature_ranking[:feature_count]
        for feature_count in _FEATURE_COUNTS
        if feature_count is None or 2 * feature_count < len(columns)
    ):
        _, singular_values, axes = np.linalg.svd(residuals[:, selected_features], full_matrices=False)
        variances, centers = singular_values**2 / len(values), class_means[:, selected_features].T
        projections = axes @ centers
        for shrinkage in _SHRINKAGES:
            ridge = shrinkage * (variances.sum() / len(selected_features) + 1e-9)
            weights = (
                axes.T @ (projections / ((1 - shrinkage) * variances + ridge)[:, None])
                + (centers - axes.T @ projections) / ridge
            )
            yield LinearDiscriminant(columns[selected_features], weights, -(centers * weights).sum(axis=0) / 2)


def tune_linear(inputs: np.ndarray, labels: np.ndarray, columns: np.ndarray, split: Split) -> TunedLearner:
    """Select the discriminant on `columns` of `inputs` (sample, feature) with the lowest cross-validated loss."""
    class_count, held_out_scores = labels.max() + 1, None
    for train_indices, held_out_indices in split.iter_folds():
        scores = np.array(
            [
                discriminant.compute_scores(inputs[held_out_indices])
                for discriminant in _iter_discriminants(
                    inputs[train_indices], labels[train_indices], columns, class_count
                )
            ]
        )
        held_out_scores = (
            np.zeros((len(scores), len(labels), class_count)) if held_out_scores is None else held_out_scores
        )
        held_out_scores[:, held_out_indices] = scores
    assert held_out_scores is not None
    sample_indices = split.non_test_indices
    best_index = int(
        np.argmin(
            [fit_ensemble_weights([scores[sample_indices]], labels[sample_indices])[1] for scores in held_out_scores]
        )
    )
    return TunedLearner(
        list(_iter_discriminants(inputs[sample_indices], labels[sample_indices], columns, class_count))[best_index],
        held_out_scores[best_index],
    )


def tune_svm(
    inputs: np.ndarray,
    labels: np.ndarray,
    columns: np.ndarray,
    split: Split,
    create_search: GridSearchFactory = GridSearchCV,
) -> TunedLearner:
    """Fit an SVM on `columns` of `inputs` (sample, feature), cross-validating C and γ over powers of ten."""
    sample_indices = np.sort(np.random.default_rng(0).permutation(split.non_test_indices)[:_MAX_SVM_SAMPLES])
    values, class_count = inputs[sample_indices][:, columns], labels.max() + 1
    distances, folds = compute_squared_distances(values, values), list(Split(split.fold[sample_indices]).iter_folds())
    trials = []
    for gamma in 10.0 ** (np.round(-np.log10(len(columns))) + np.arange(0, -4, -1)):
        grid_search = create_search(_create_svm(1), {"C": _COSTS}, cv=folds, refit=False).fit(
            np.exp(-gamma * distances), labels[sample_indices]
        )
        trials += [
            (score, gamma, cost) for score, cost in zip(grid_search.cv_results_["mean_test_score"], _COSTS, strict=True)
        ]
    _, gamma, cost = max(trials, key=lambda trial: round(trial[0], 9))
    kernel = np.exp(-gamma * distances)

    def fit_svm(row_indices: np.ndarray) -> Svm:
        svm = _create_svm(cost).fit(kernel[np.ix_(row_indices, row_indices)], labels[sample_indices][row_indices])
        return Svm(
            columns,
            values[row_indices][svm.support_],
            *_unpack_pairwise_coefficients(svm, class_count),
            np.array(gamma),
        )

    held_out_scores = np.zeros((len(labels), class_count))
    for train_indices, held_out_indices in split.iter_folds():
        held_out_scores[held_out_indices] = fit_svm(
            np.flatnonzero(np.isin(sample_indices, train_indices))
        ).compute_scores(inputs[held_out_indices])
    return TunedLearner(fit_svm(np.arange(len(sample_indices))), held_out_scores)


def _create_svm(cost: float) -> SVC:
    return SVC(C=cost, kernel="precomputed", class_weight="balanced", tol=0.01)


def _unpack_pairwise_coefficients(svm: Any, class_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Convert libsvm's one-versus-one coefficients to weights (support vector, class, other class) and biases."""
    trained_classes, vector_classes = svm.classes_, np.repeat(np.arange(len(svm.classes_)), svm.n_support_)
    weights, bias = np.zeros((len(vector_classes), class_count, class_count)), np.zeros((class_count, class_count))
    bias[~np.isin(np.arange(class_count), trained_classes)] = -1
    bias[np.ix_(trained_classes, ~np.isin(np.arange(class_count), trained_classes))] = 1e6
    sign = -1 if len(trained_classes) == 2 else 1  # scikit-learn inverts the sign in the binary case.
    for pair_index, (i, j) in enumerate(combinations(range(len(trained_classes)), 2)):
        coefficients = sign * (
            svm.dual_coef_[j - 1] * (vector_classes == i) + svm.dual_coef_[i] * (vector_classes == j)
        )
        for class_index, other_index, direction in (
            (trained_classes[i], trained_classes[j], 1),
            (trained_classes[j], trained_classes[i], -1),
        ):
            weights[:, class_index, other_index], bias[class_index, other_index] = (
                direction * coefficients,
                direction * sign * svm.intercept_[pair_index],
            )
    np.fill_diagonal(bias, 1e6)
    return weights, bias
