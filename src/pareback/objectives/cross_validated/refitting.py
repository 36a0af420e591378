"""Scoring a subset by fitting the estimator to it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

from pareback.core.arrays import FloatArray, IntArray
from pareback.engine.refit.evaluator import SubsetScorer
from pareback.numerics.metrics.named import BY_LABEL, REGRESSION, ClassMetric, RegressionMetric, Undefined
from pareback.objectives.cross_validated.estimators import final_step, fresh
from pareback.objectives.cross_validated.folds import Folds
from pareback.objectives.cross_validated.learner import Learner
from pareback.objectives.cross_validated.pipelines.encoding import Encoding
from pareback.objectives.cross_validated.rows import take_rows

#: libsvm computes the kernel only for its support vectors, so all of it pays only above this share of the rows.
_LEAST_SUPPORT = 0.3
#: The kernel then takes at most 128 MiB.
_MOST_ROWS = 4096
#: Beyond this, gamma times a row's squared length, the kernel's rounding could reach the digits that libsvm keeps.
_MOST_EXPONENT = 1e3


class FoldScorer(SubsetScorer):
    """Fits the whole estimator as given, to the user's own kind of table."""

    def __init__(self, learner: Learner, folds: Folds) -> None:
        self.learner, self.folds = learner, folds
        self.n_parts, self.least_loss = len(folds), learner.scoring.least_loss
        if learner.score_params:  # They may lift the best possible score, as normalize=False does for accuracy.
            self.least_loss = -np.inf
        self.scores_empty = learner.has_constant and (learner.scoring.name is not None or self._takes_the_constant())

    def _takes_the_constant(self) -> bool:
        """Whether the user's scorer can score the constant model. It may want coefficients, for one."""
        with suppress(Exception):
            self.learner.held_out(np.empty(0, np.intp), *self.folds[0])
            return True
        return False

    def __call__(self, positions: IntArray, part: int) -> float:
        return -self.learner.held_out(positions, *self.folds[part])


class EncodedScorer(FoldScorer):
    """Fits only the last step, to arrays that were preprocessed and checked once."""

    def __init__(self, learner: Learner, folds: Folds, encoding: Encoding) -> None:
        super().__init__(learner, folds)
        self._encoding, self._final = encoding, final_step(learner.estimator)[1]
        self._validated = False
        self._precomputes = self._kernel_pays()

    def _kernel_pays(self) -> bool:
        """Whether to hand a support vector machine its kernel, on which libsvm spends most of a small fit."""
        train, weights = self.folds.train(0), self.learner.rows.weights
        is_radial = type(self._final) in (SVC, SVR, NuSVC, NuSVR) and self._final.kernel == "rbf"
        # libsvm renumbers the rows when some have no weight, which a precomputed kernel cannot follow.
        if not is_radial or len(self.learner.rows) > _MOST_ROWS or (weights is not None and not weights.all()):
            return False
        try:
            model = self.learner.fit_to(fresh(self._final), self._encoding.matrices[0][train], train, {})
        except ValueError:
            return False
        return len(model.support_) > _LEAST_SUPPORT * len(train)

    def __call__(self, positions: IntArray, part: int) -> float:
        matrix, owner = self._encoding.of_fold(part)
        columns = np.flatnonzero(np.isin(owner, positions))
        if not len(columns):
            return super().__call__(columns, part)
        train, test = self.folds[part]
        shortcuts = {"assume_finite": self._encoding.finite, "skip_parameter_validation": self._validated}
        unchecked = replace(self.learner, config=self.learner.config | shortcuts)
        block = matrix.take(columns, axis=1)
        model, seen, unseen = fresh(self._final), block[train], block[test]
        if self._precomputes:
            model, seen, unseen = _with_kernel(model, seen, unseen)
        unchecked.fit_to(model, seen, train, {})
        self._validated = True
        # The scorer keeps its checks: they are what stops NaN probabilities from getting a score.
        return -quick_score(self.learner, model, unseen, test)


def quick_score(learner: Learner, model: Any, X: NDArray[Any], test: IntArray) -> float:
    """`Learner.score`, without the checks that scikit-learn's metrics repeat on every call."""
    name, rows = learner.scoring.name or "", learner.rows
    by_label, by_value = learner.classes is not None and name in BY_LABEL, learner.kind == "regressor"
    if learner.score_params or not (by_label or (by_value and name in REGRESSION)):
        return learner.score(model, X, test)
    with learner.running():
        predictions, weights = model.predict(X), take_rows(rows.weights, test)
    with suppress(Undefined):
        if not by_label:
            metric = RegressionMetric(name, np.asarray(rows.y, dtype=float)[test], weights)
            return float(metric.of_predictions(np.asarray(predictions, dtype=float).T[None])[0])
        classes, codes = rows.labels
        if np.isin(predictions, classes).all():  # scikit-learn counts any other prediction as a miss.
            labels = classes.searchsorted(predictions)[None]
            return float(ClassMetric(name, codes[test], classes, weights).of_labels(labels)[0])
    return learner.score(model, X, test)


def constant_losses(name: str, y: NDArray[Any], classes: Any, weights: FloatArray | None, folds: Folds) -> FloatArray:
    """Each fold's loss of `Learner.constant` under a named score. `y` holds codes if there are classes."""
    amounts = y.reshape(len(y), -1) if classes is None else np.eye(len(classes))[y]
    masses = np.ones(len(y)) if weights is None else weights
    total, mass, losses = masses @ amounts, masses.sum(), np.empty(len(folds))
    for fold, test in enumerate(folds.tests):
        held = masses[test]
        # Subtracting is as accurate as summing while the test rows are few, and keeps leave-one-out linear.
        if folds.complementary and len(test) * 20 < len(y) and held.sum() * 2 < mass:
            mean = (total - held @ amounts[test]) / (mass - held.sum())
        else:
            train = folds.train(fold)
            mean = masses[train] @ amounts[train] / masses[train].sum()
        predictions = np.broadcast_to(mean[None, :, None], (1, len(mean), len(test)))
        if classes is None:
            losses[fold] = -RegressionMetric(name, y[test], take_rows(weights, test)).of_predictions(predictions)[0]
        else:
            metric = ClassMetric(name, y[test], classes, take_rows(weights, test))
            losses[fold] = -metric.of_probabilities(predictions)[0]
    return losses


def _with_kernel(estimator: Any, train: NDArray[Any], test: NDArray[Any]) -> tuple[Any, NDArray[Any], NDArray[Any]]:
    """The same model and rows, posed on a precomputed radial kernel if that is accurate. It may change `estimator`.

    The kernel exp(−γ ‖x − z‖²) has the exponent 2γ x·z − γ‖x‖² − γ‖z‖². That is one matrix product, once each row has
    its length and a 1 appended. The two sides come back as (training rows, training rows) and (test rows, training
    rows).
    """
    rows: FloatArray = np.concatenate([train, test], dtype=float)
    gamma = _gamma(estimator.gamma, rows[: len(train)])
    lengths = gamma * np.einsum("ij,ij->i", rows, rows)[:, None]
    if not 0 < lengths.max() < _MOST_EXPONENT:
        return estimator, train, test
    ones = np.ones_like(lengths)
    kernel = np.hstack([2 * gamma * rows, -lengths, ones]) @ np.hstack([rows, ones, -lengths])[: len(train)].T
    np.fill_diagonal(kernel, 0.0)
    np.exp(kernel, out=kernel)
    estimator.kernel = "precomputed"
    return estimator, kernel[: len(train)], kernel[len(train) :]


def _gamma(given: Any, train: FloatArray) -> float:
    """The γ that scikit-learn takes for "scale", for "auto" or for a number."""
    if not isinstance(given, str):
        return float(given)
    variance = float(train.var()) if given == "scale" else 1.0
    return 1 / (train.shape[1] * variance) if variance else 1.0
