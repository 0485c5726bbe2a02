"""Fit a classifier with one method, or select among several methods without using the test set."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import GridSearchCV

from ....schemas.cards import METHOD_DESCRIPTIONS, Accuracy, MethodTrial, SourceCard
from ....schemas.training import FusionSettings
from .learners import GridSearchFactory, TunedLearner, tune_linear, tune_svm
from .model import Classifier, EnsembleMember, InputScaler, concatenate_features
from .splits import Split, compute_accuracy
from .stacking import fit_ensemble_weights

_WINDOW_COUNT = 24


@dataclass(frozen=True)
class LabeledDataset:
    """The features, labels, groups and split of the samples that a classifier is trained and tested on."""

    sources: Sequence[SourceCard]
    values: Sequence[np.ndarray]  # For each source, (sample, feature).
    labels: np.ndarray  # Class indices.
    groups: np.ndarray
    split: Split


@dataclass(frozen=True)
class FusionFit:
    """The selected classifier, the validation results of all methods, and the accuracy on the test set."""

    classifier: Classifier
    method: str
    trials: list[MethodTrial]
    test: Accuracy


@dataclass(frozen=True)
class _Candidate:
    members: list[EnsembleMember]
    weights: np.ndarray
    loss: float  # The log loss over all held-out samples.
    trial: MethodTrial  # The accuracy and loss on the validation set.


def fit_classifier(
    dataset: LabeledDataset, settings: FusionSettings, create_search: GridSearchFactory = GridSearchCV
) -> FusionFit:
    """Fit a classifier with `settings.method`, or select the best method if that is "auto".

    Args:
        dataset: The samples. Their test set is used only for the final accuracy.
        settings: The method and the network training settings.
        create_search: The GridSearchCV class that tunes the SVMs.
    """
    features, split, labels = concatenate_features(dataset.sources, dataset.values), dataset.split, dataset.labels
    scaler = InputScaler.from_features(features, split.non_test_indices)
    standardized_inputs, source_lengths = (
        scaler.standardize_features(features),
        [source_values.shape[1] for source_values in dataset.values],
    )
    method, all_columns = settings.method, np.arange(standardized_inputs.shape[1])

    def create_candidate(
        method_name: str, members: list[EnsembleMember], held_out_scores: list[np.ndarray], row_indices: np.ndarray
    ) -> _Candidate:
        weights, loss = fit_ensemble_weights([scores[row_indices] for scores in held_out_scores], labels[row_indices])
        scores, true_labels = np.tensordot(weights, held_out_scores, 1)[split.validation], labels[split.validation]
        trial = MethodTrial(
            method=METHOD_DESCRIPTIONS[method_name],
            accuracy=np.mean(scores.argmax(axis=1) == true_labels),
            loss=fit_ensemble_weights([scores], true_labels)[1],
        )
        member_indices = np.flatnonzero((weights > 0) | (np.arange(len(weights)) == weights.argmax()))
        return _Candidate([members[i] for i in member_indices], weights[member_indices], loss, trial)

    def combine_learners(method_name: str, tuning_results: list[TunedLearner]) -> _Candidate:
        return create_candidate(
            method_name,
            [result.learner for result in tuning_results],
            [result.held_out_scores for result in tuning_results],
            split.non_test_indices,
        )

    candidates: list[_Candidate] = []
    if method in ("auto", "linear", "svm", "stacked"):
        source_columns = (
            np.split(all_columns, np.cumsum(source_lengths)[:-1])
            if len(source_lengths) > 1 and method in ("auto", "stacked")
            else []
        )
        linear_results = [
            tune_linear(standardized_inputs, labels, columns, split)
            for columns in (all_columns, *source_columns)
            if method != "svm"
        ]
        svm_results = [
            tune_svm(standardized_inputs, labels, columns, split, create_search)
            for columns in (all_columns, *source_columns)
            if method != "linear"
        ]
        results_by_method = {
            "linear": linear_results[:1],
            "svm": svm_results[:1],
            "stacked": linear_results + svm_results,
        }
        candidates += [
            combine_learners(method_name, tuning_results)
            for method_name, tuning_results in results_by_method.items()
            if method in ("auto", method_name)
        ]
    # A stacked ensemble includes the other candidates, so its loss is never higher; it must be at least 1% lower.
    best_candidate = min(
        candidates, key=lambda candidate: candidate.loss * (1.01 if len(candidate.members) > 1 else 1), default=None
    )
    if best_candidate is None or method == "auto":
        from .network_fitting import train_network

        level = "high" if method == "auto" else method
        assert level not in ("linear", "svm", "stacked")
        network = train_network(standardized_inputs, source_lengths, labels, split, level, settings)
        scores = np.zeros((len(labels), labels.max() + 1))
        scores[split.validation] = network.compute_scores(standardized_inputs[split.validation])
        candidates.append(network_candidate := create_candidate(level, [network], [scores], split.validation))
        # The validation set is small and also selected the epoch, so the network must improve accuracy and loss.
        if best_candidate is None or (
            network_candidate.trial.accuracy > best_candidate.trial.accuracy
            and network_candidate.trial.loss < 0.9 * best_candidate.trial.loss
        ):
            best_candidate = network_candidate

    classifier = Classifier(dataset.sources, scaler, best_candidate.members, best_candidate.weights)
    predicted_labels = classifier.predict_probabilities(standardized_inputs[split.test]).argmax(axis=1)
    test_accuracy = compute_accuracy(labels[split.test], predicted_labels, dataset.groups[split.test], labels.max() + 1)
    return FusionFit(
        classifier, best_candidate.trial.method, [candidate.trial for candidate in candidates], test_accuracy
    )


def compute_feature_importance(classifier: Classifier, dataset: LabeledDataset) -> list[np.ndarray]:
    """Return the permutation importance (feature,) of each source, from 0 to 1.

    It is the mean total variation distance of the probabilities when a window of features is permuted among samples.
    """
    rng = np.random.default_rng(0)
    row_indices = rng.permutation(dataset.split.non_test_indices)[:128]
    standardized_inputs = classifier.scaler.standardize_features(
        concatenate_features(dataset.sources, [source_values[row_indices] for source_values in dataset.values])
    )
    baseline_probabilities, importance = (
        classifier.predict_probabilities(standardized_inputs),
        np.zeros(standardized_inputs.shape[1]),
    )
    source_columns = np.split(
        np.arange(len(importance)), np.cumsum([source_values.shape[1] for source_values in dataset.values])[:-1]
    )
    for source, columns in zip(dataset.sources, source_columns, strict=True):
        for window in np.array_split(
            columns, min(len(columns), 3 * _WINDOW_COUNT if source.kind == "features" else _WINDOW_COUNT)
        ):
            permuted_inputs = standardized_inputs.copy()
            permuted_inputs[:, window] = np.roll(standardized_inputs[:, window], 1, axis=0)
            change = classifier.predict_probabilities(permuted_inputs) - baseline_probabilities
            importance[window] = np.abs(change).sum(axis=1).mean() / 2
    return [importance[columns] for columns in source_columns]
