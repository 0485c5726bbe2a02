"""Training, validation and test sets that share no plant, and the accuracy on a test set."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, confusion_matrix, recall_score

from ....schemas.cards import Accuracy
from ....schemas.errors import ModelError
from ...common.formatting import format_count

FOLD_COUNT = 6  # The paper splits training, validation and test sets 4:1:1.


@dataclass(frozen=True)
class Split:
    """Each sample's fold. Fold 0 is the test set, and fold 1 the validation set."""

    fold: np.ndarray

    @property
    def test(self) -> np.ndarray:
        """The sample indices of the test set."""
        return np.flatnonzero(self.fold == 0)

    @property
    def validation(self) -> np.ndarray:
        """The sample indices of the validation set."""
        return np.flatnonzero(self.fold == 1)

    @property
    def train(self) -> np.ndarray:
        """The sample indices of the training set."""
        return np.flatnonzero(self.fold > 1)

    @property
    def non_test_indices(self) -> np.ndarray:
        """The indices of all samples outside the test set."""
        return np.flatnonzero(self.fold > 0)

    def iter_folds(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the training and held-out indices, with each fold except the test set held out once."""
        for fold in np.unique(self.fold[self.non_test_indices]):
            yield np.flatnonzero((self.fold > 0) & (self.fold != fold)), np.flatnonzero(self.fold == fold)


def split_groups(
    labels: np.ndarray, class_names: list[str], groups: np.ndarray, seed: int, unit: str = "plant"
) -> Split:
    """Assign whole groups to folds, stratified by class.

    Args:
        labels: The class indices (sample,).
        class_names: The name of each class.
        groups: Each sample's group, such as its plant.
        seed: Seeds the order of the groups.
        unit: The word for a group in error messages.

    Raises:
        ModelError: There are too few classes, or too few groups of a class.
    """
    if len(class_names) < 2:
        raise ModelError(f"there is only one class, {class_names[0]!r}; a classifier needs at least two")
    group_names, group_indices = np.unique(groups, return_inverse=True)
    sample_counts = np.zeros((len(group_names), len(class_names)))
    np.add.at(sample_counts, (group_indices, labels), 1)
    for class_name, group_count in zip(class_names, (sample_counts > 0).sum(axis=0), strict=True):
        if group_count < 3:
            raise ModelError(
                f"the class {class_name!r} has {format_count(group_count, unit)}; it needs at least 3, "
                "one each for training, validation and test"
            )
    class_fractions = sample_counts / sample_counts.sum(axis=0)
    order = np.random.default_rng(seed).permutation(len(group_names))
    fold_class_fractions, group_folds = np.zeros((FOLD_COUNT, len(class_names))), np.empty(len(group_names), int)
    # Assign the groups with the largest share of a class first, each to the fold with the lowest share of it.
    for index in order[np.argsort(-class_fractions[order].max(axis=1).round(2), kind="stable")]:
        group_folds[index] = np.argmin(fold_class_fractions @ class_fractions[index])
        fold_class_fractions[group_folds[index]] += class_fractions[index]
    fold_sizes = fold_class_fractions.sum(axis=1)
    if fold_sizes[largest_fold := int(fold_sizes[:2].argmax())] > fold_sizes[2:].sum():  # Train on the largest fold.
        fold_permutation = np.arange(FOLD_COUNT)
        fold_permutation[[largest_fold, 2]] = 2, largest_fold
        group_folds, fold_class_fractions = fold_permutation[group_folds], fold_class_fractions[fold_permutation]
    if not (fold_class_fractions[2:].sum(axis=0) > 0).all():
        raise ModelError(f"no split by {unit} leaves every class in the training set; more {unit}s are needed")
    return Split(group_folds[group_indices])


def compute_class_weights(labels: np.ndarray, class_count: int) -> np.ndarray:
    """Return weights (class,) that give every class in `labels` the same total weight."""
    return len(labels) / class_count / np.maximum(np.bincount(labels, minlength=class_count), 1)


def compute_accuracy(
    true_labels: np.ndarray, predicted_labels: np.ndarray, groups: np.ndarray, class_count: int
) -> Accuracy:
    """Return the accuracy of `predicted_labels`, with its 95% Wilson interval and the confusion matrix.

    All arrays have the shape (sample,). The interval's sample size is the number of distinct `groups`, because repeated
    measurements are not independent.
    """
    confusion_counts = confusion_matrix(true_labels, predicted_labels, labels=np.arange(class_count))
    accuracy, group_count = float(accuracy_score(true_labels, predicted_labels)), len(np.unique(groups))
    lower_bound, upper_bound = binomtest(round(accuracy * group_count), group_count).proportion_ci(method="wilson")
    # Equal to balanced_accuracy_score, which warns if a predicted class is absent from the test set.
    balanced_accuracy = float(
        recall_score(true_labels, predicted_labels, labels=np.unique(true_labels), average="macro")
    )
    return Accuracy(
        accuracy=accuracy,
        low=min(lower_bound, accuracy),
        high=max(upper_bound, accuracy),
        balanced_accuracy=balanced_accuracy,
        samples=len(true_labels),
        confusion=confusion_counts.tolist(),
    )
