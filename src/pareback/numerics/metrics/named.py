"""scikit-learn's named scores for many candidates at once. A metric holds the test rows of one fold.

Predictions have the candidates on their first axis and the rows on their last. Every method returns one score for
each candidate, in scikit-learn's sign: higher is better.
"""

from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.numerics.metrics.ranking import average_precision, misordered, roc_auc

_RATIOS = ("f1", "precision", "recall", "jaccard")
#: The classification scores that need only the predicted class.
BY_LABEL = frozenset(
    {"accuracy", "balanced_accuracy", "matthews_corrcoef"}
    | {ratio + average for ratio in _RATIOS for average in ("", "_macro", "_weighted", "_micro")}
)
#: Those that rank by decision value, or by probability if the estimator has no decision function.
BY_RANK = frozenset({"roc_auc", "average_precision"})
#: Those that need `predict_proba`.
BY_PROBABILITY = frozenset(
    {"neg_log_loss", "neg_brier_score", "roc_auc_ovr", "roc_auc_ovr_weighted", "roc_auc_ovo", "roc_auc_ovo_weighted"}
)
CLASSIFICATION = BY_LABEL | BY_RANK | BY_PROBABILITY
#: The regression scores that need only the sum of squared errors.
BY_SQUARES = frozenset({"r2", "neg_mean_squared_error", "neg_root_mean_squared_error"})
REGRESSION = BY_SQUARES | {"neg_mean_absolute_error", "neg_mean_absolute_percentage_error"}
#: A better prediction for one row can lower these scores, so the best predictions do not bound them.
NOT_MONOTONE = frozenset({"average_precision", "matthews_corrcoef"})
#: The score that no prediction can beat.
BEST_SCORE = {name: 0.0 if name.startswith("neg_") else 1.0 for name in sorted(CLASSIFICATION | REGRESSION)}

#: Decision values closer than this, relative to 1 plus their size, are equal but for rounding.
NOISE = 1e-11
_EPSILON = float(np.finfo(float).eps)


class Undefined(ValueError):
    """This score is not known here, or scikit-learn would fail or give NaN on these rows."""


class ClassMetric:
    """A classification score on one fold.

    Args:
        name: One of `CLASSIFICATION`.
        y: The rows' classes, as positions in `classes`.
        classes: The labels that the estimator was fitted to, ascending. As in scikit-learn, the label 1 is the
            positive one for F1, its kin and average precision. If there is no such label, the last is.
        weights: The rows' weights, if any.
    """

    def __init__(self, name: str, y: IntArray, classes: NDArray[Any], weights: FloatArray | None = None) -> None:
        self.name, self.by_label = name, name in BY_LABEL
        self._y, self._n_classes = y, len(classes)
        self._positive = int(name == "roc_auc" or classes.tolist()[0] != 1)
        self._weighted = weights is not None
        self._shares = _shares(len(y), weights)
        self._support = np.bincount(y, self._shares, self._n_classes).astype(float)
        if reason := self._flaw():
            raise Undefined(f"{name} {reason}")

    def of_labels(self, labels: IntArray | BoolArray) -> FloatArray:
        """Score the predicted classes, (candidates, rows). The score must be one of `BY_LABEL`."""
        if self.name == "accuracy":
            return np.asarray((labels == self._y) @ self._shares)
        hits, called = self._by_class(labels, (labels == self._y) * self._shares), self._by_class(labels, self._shares)
        if self.name == "balanced_accuracy":
            present = self._support > 0
            return np.asarray(np.mean(hits[:, present] / self._support[present], axis=1))
        if self.name == "matthews_corrcoef":
            return _matthews(hits, called, self._support)
        return self._averaged_ratio(labels, hits, called)

    def of_decisions(self, decisions: FloatArray, noise: float = NOISE) -> FloatArray:
        """Score decision values: (candidates, rows) for two classes, or (candidates, classes, rows).

        Probabilities are their logistic function, or their softmax. Values within `noise` count as tied.
        """
        if self.by_label:
            return self.of_labels(first_highest(decisions, noise))
        if self.name in BY_PROBABILITY:
            return self.of_probabilities(probabilities_of(decisions), noise)
        if decisions.ndim == 2 and not self._positive:
            decisions = -decisions
        return self._ranked(decisions, noise * (1 + np.abs(decisions)))

    def of_probabilities(self, probabilities: FloatArray, noise: float = NOISE) -> FloatArray:
        """Score each class's probability or share of the votes, (candidates, classes, rows).

        A tied vote goes to the lowest class. For two classes, (candidates, rows) stands for the second class.
        """
        if probabilities.ndim == 2:
            probabilities = np.stack([1 - probabilities, probabilities], axis=1)
        if self.by_label:
            return self.of_labels(first_highest(probabilities, noise))
        if self._n_classes == 2:
            probabilities = probabilities[:, self._positive if self.name in BY_RANK else 1]
        if self.name == "neg_log_loss":
            return np.asarray(np.log(self._of_true_class(probabilities).clip(_EPSILON, 1 - _EPSILON)) @ self._shares)
        if self.name == "neg_brier_score":
            truth = self._y if self._n_classes == 2 else self._members
            errors = np.square(probabilities - truth) @ self._shares
            return np.asarray(-errors.reshape(len(errors), -1).sum(axis=1))
        # Noise in the log odds shrinks towards 0 and 1, where probabilities crowd together without being tied.
        return self._ranked(probabilities, noise * np.minimum(probabilities, 1 - probabilities))

    @property
    def signs(self) -> FloatArray | None:
        """Which way each row's decision value should move, if there are two classes and that never lowers the score."""
        monotone = self._n_classes == 2 and self.name not in NOT_MONOTONE
        return 2.0 * self._y - 1 if monotone else None

    def stakes(self, decisions: FloatArray) -> FloatArray | None:
        """For two classes: the most that perfecting each row can add to the score, if these amounts add up.

        They hold for any decision values that are no worse than these, row by row.
        """
        if self.signs is None or not self._support.all():
            return None
        margins = self.signs * decisions
        if self.name in ("neg_log_loss", "neg_brier_score"):
            surprise = np.logaddexp(0, -margins)
            return np.asarray(self._shares * (surprise if self.name == "neg_log_loss" else np.expm1(-surprise) ** 2))
        if self.name == "roc_auc":
            return misordered(decisions, 2 * NOISE * (1 + np.abs(decisions)), self._members[1], self._shares)
        wrong = self._shares * (margins <= NOISE)
        if self.name == "accuracy" or self.name.endswith("_micro"):
            return wrong * (1 + (self.name == "jaccard_micro"))
        if self.name == "balanced_accuracy":
            return np.asarray(wrong / (2 * self._support[self._y]))
        # The other ratios divide by at least a class's support, but precision may divide by a single row.
        return wrong * 2 / self._support.min() if self.by_label and "precision" not in self.name else None

    def tied_gain(self, rows: FloatArray) -> float:
        """What a two-class score gains if equal `rows`, which no model can tell apart, are all put in order.

        Rows of zeros are left out, since no coefficient moves them.
        """
        if self.name != "roc_auc":
            return 0.0
        group = np.unique(rows, axis=0, return_inverse=True)[1].ravel()
        negatives, positives = (np.bincount(group, self._shares * each * rows.any(axis=1)) for each in self._members)
        return float(negatives @ positives / (2 * self._support.prod()))

    def _flaw(self) -> str | None:
        if self.name not in CLASSIFICATION or self._n_classes < 2:
            return "is not a known score for two or more classes"
        if self._n_classes > 2 and self.name in (*_RATIOS, "roc_auc"):
            return "is for two classes"
        if not (self.by_label or self._support.all() or (self.name == "neg_brier_score" and self._n_classes == 2)):
            return "needs every class in every fold"
        if self._n_classes > 2 and self._weighted and "ovo" in self.name:
            return "takes no weights"
        return None

    @cached_property
    def _members(self) -> BoolArray:
        return np.equal.outer(np.arange(self._n_classes), self._y)

    def _by_class(self, labels: IntArray | BoolArray, amounts: FloatArray) -> FloatArray:
        """The sum of `amounts` over the rows that each candidate puts in each class."""
        cells = labels + self._n_classes * np.arange(len(labels))[:, None]
        sums = np.bincount(cells.ravel(), np.broadcast_to(amounts, cells.shape).ravel(), len(labels) * self._n_classes)
        return sums.reshape(len(labels), -1).astype(float, copy=False)

    def _averaged_ratio(self, labels: IntArray | BoolArray, hits: FloatArray, called: FloatArray) -> FloatArray:
        ratio, _, average = self.name.partition("_")
        support = self._support
        if average == "micro":
            hits, called, support = (part.sum(axis=-1, keepdims=True) for part in (hits, called, support))
        either = called + support
        whole = {"f1": either / 2, "precision": called, "recall": support, "jaccard": either - hits}[ratio]
        scores = _divide(hits, whole)
        if average == "weighted":
            return np.asarray(scores @ support)
        if average == "macro":
            # A class counts if it is present or predicted, even on rows of no weight.
            seen = self._by_class(labels, np.ones(1)) + np.bincount(self._y, minlength=self._n_classes)
            return _divide(scores.sum(axis=1), np.count_nonzero(seen, axis=1))
        return scores[:, 0 if average == "micro" else self._positive]

    def _of_true_class(self, probabilities: FloatArray) -> FloatArray:
        if self._n_classes == 2:
            return np.where(self._y, probabilities, 1 - probabilities)
        return probabilities[:, self._y, np.arange(len(self._y))]

    def _ranked(self, values: FloatArray, slack: FloatArray) -> FloatArray:
        area = average_precision if self.name == "average_precision" else roc_auc
        if self._n_classes == 2:
            positive = self._positive if self.name in BY_RANK else 1
            return area(values, slack, self._members[positive], self._shares)
        if "ovo" in self.name:
            return self._one_against_one(values, slack)
        scores = [area(values[:, k], slack[:, k], members, self._shares) for k, members in enumerate(self._members)]
        return self._mean(scores, self._support)

    def _one_against_one(self, values: FloatArray, slack: FloatArray) -> FloatArray:
        """The AUC of Hand and Till (2001): the mean over all pairs of classes, on the rows of those two alone."""
        scores, prevalence = [], []
        for pair in combinations(range(self._n_classes), 2):
            rows = np.flatnonzero(self._members[pair[0]] | self._members[pair[1]])
            for k in pair:
                scores.append(roc_auc(values[:, k, rows], slack[:, k, rows], self._y[rows] == k, self._shares[rows]))
                prevalence.append(len(rows))
        return self._mean(scores, np.array(prevalence, dtype=float))

    def _mean(self, scores: list[FloatArray], prevalence: FloatArray) -> FloatArray:
        weights = prevalence if self.name.endswith("_weighted") else np.ones(len(scores))
        return np.asarray((weights / weights.sum()) @ np.array(scores))


class RegressionMetric:
    """A regression score on one fold, averaged over the targets.

    Args:
        name: One of `REGRESSION`.
        y: The rows' targets, (rows,) or (rows, targets).
        weights: The rows' weights, if any.
    """

    by_label = False

    def __init__(self, name: str, y: FloatArray, weights: FloatArray | None = None) -> None:
        if name not in REGRESSION:
            raise Undefined(f"{name} is not a known regression score")
        if name == "r2" and len(y) < 2:
            raise Undefined("r2 needs two rows in every fold")
        self.name = name
        self._y = np.ascontiguousarray(y.reshape(len(y), -1).T)
        self._shares = _shares(len(y), weights)
        deviations = self._y - np.average(self._y, axis=1, weights=weights)[:, None]
        self._variance = np.square(deviations) @ self._shares

    def of_predictions(self, predictions: FloatArray) -> FloatArray:
        """Score predictions: (candidates, rows) for one target, or (candidates, targets, rows)."""
        return self.of_residuals(predictions.reshape(-1, *self._y.shape) - self._y)

    def of_residuals(self, residuals: FloatArray) -> FloatArray:
        """Score residuals of either sign, which are shaped like predictions."""
        residuals = residuals.reshape(-1, *self._y.shape)
        errors = np.square(residuals) if self.name in BY_SQUARES else np.abs(residuals)
        if self.name == "neg_mean_absolute_percentage_error":
            errors /= np.maximum(np.abs(self._y), _EPSILON)
        means = errors @ self._shares
        if self.name == "r2":  # A constant target scores 1 if it is met exactly, and 0 otherwise.
            scores = np.where(self._variance > 0, 1 - _divide(means, self._variance), means == 0)
        else:
            scores = -np.sqrt(means) if self.name == "neg_root_mean_squared_error" else -means
        return np.asarray(np.mean(scores, axis=1))


def probabilities_of(decisions: FloatArray) -> FloatArray:
    """The logistic function of (candidates, rows), or the softmax of (candidates, classes, rows)."""
    if decisions.ndim == 2:
        with np.errstate(over="ignore"):
            return np.asarray(1 / (1 + np.exp(-decisions)))
    odds: FloatArray = np.exp(decisions - decisions.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def _shares(n_rows: int, weights: FloatArray | None) -> FloatArray:
    weights = np.ones(n_rows) if weights is None else weights
    if not weights.sum() > 0 or weights.min() < 0:
        raise Undefined("a fold has negative weights, or no weight")
    return weights / float(weights.sum())


def first_highest(values: FloatArray, noise: float) -> IntArray | BoolArray:
    """The predicted classes, from values shaped as `ClassMetric.of_decisions` takes them. The lowest wins a tie."""
    if values.ndim == 2:
        return values > noise
    highest = values.max(axis=1, keepdims=True)
    return np.asarray((values >= highest - noise * (1 + np.abs(highest))).argmax(axis=1))


def _matthews(hits: FloatArray, called: FloatArray, support: FloatArray) -> FloatArray:
    """Matthews' correlation (Gorodkin 2004), from each class's share of the hits, predictions and true labels."""

    def spread(shares: FloatArray) -> Any:
        return (shares * (shares.sum(axis=-1, keepdims=True) - shares)).sum(axis=-1)

    return _divide(hits.sum(axis=1) - called @ support, np.sqrt(spread(called) * spread(support)))


def _divide(part: FloatArray, whole: NDArray[Any]) -> FloatArray:
    """A ratio that is 0 where `whole` is."""
    return np.asarray(np.divide(part, whole, out=np.zeros(part.shape), where=whole > 0))
