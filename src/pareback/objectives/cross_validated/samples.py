"""A fitted estimator's predictions for other rows, and their metrics."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial, wraps
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import get_scorer_names

from pareback.core.arrays import FloatArray, IntArray
from pareback.core.errors import InputError, listing
from pareback.data.loading import load_table
from pareback.engine.problem import Predictions, RowLayout, Sample
from pareback.numerics.metrics import validation
from pareback.objectives.cross_validated.estimators import parameters_of, parts_of, steps_of
from pareback.objectives.cross_validated.learner import Learner
from pareback.objectives.cross_validated.offsets import PREDICTING, copy_with, read_offset
from pareback.objectives.cross_validated.rows import (
    coded,
    labels_of,
    matching_columns,
    read_classes,
    read_rows,
    take_columns,
    take_rows,
)
from pareback.objectives.cross_validated.scorers import check_scoring, read_scoring

#: A probability of 0 or 1 counts as this far from it, as in scikit-learn's log loss.
_EPSILON = float(np.finfo(float).eps)
_LINEAR = tuple(f"sklearn.{name}" for name in ("linear_model", "discriminant", "naive_bayes", "cross_decomposition"))
#: Their estimators are as linear as the ones that they wrap.
_WRAPPERS = tuple(f"sklearn.{name}" for name in ("compose", "model_selection", "multiclass", "multioutput"))
#: Steps that let a linear model tell single rows apart.
_RECALLING = ("Nystroem", "RBFSampler", "KernelPCA", "RandomTreesEmbedding", "KNeighborsTransformer")


@dataclass(frozen=True, eq=False, kw_only=True)
class EstimatorSample(Sample):
    """The `rows` of a learner, as the checks score a model on them."""

    learner: Learner
    rows: IntArray
    #: The target's numbers, or its positions among the classes. It is None for several targets.
    y: FloatArray | None

    @classmethod
    def of(cls, learner: Learner, rows: IntArray) -> EstimatorSample:
        classes, target, y = learner.classes, np.asarray(learner.rows.y), None
        if classes is not None:
            y = classes.searchsorted(target.ravel()[rows]).astype(float)
        elif learner.kind == "regressor" and target.size == len(learner.rows):
            y = target.ravel()[rows].astype(float)
        observed = y if "calibration_slope" in own_metrics(learner) else None
        weights, binary = take_rows(learner.rows.weights, rows), classes is not None and len(classes) == 2
        return cls(learner=learner, rows=rows, y=y, observed=observed, binary=binary, weights=weights)

    def calibration(self, linear: FloatArray, values: FloatArray) -> dict[str, float]:
        return {} if self.observed is None else self._of_linear(validation.CALIBRATION, linear)

    def predictions(self, model: Any, positions: IntArray) -> Predictions:
        X = self.learner.table(positions, self.rows)
        try:
            with self.learner.running():
                values = linear = self._values(self.learner.predicting(model, self.rows), X)
        except ValueError as error:
            raise InputError(f"The model cannot predict the held-out rows. {error}") from error
        if values is not None and self.binary and self.observed is not None:
            risk = values.clip(_EPSILON, 1 - _EPSILON)
            linear = np.log(risk) - np.log1p(-risk)

        @cache
        def predict(method: str) -> Any:
            return getattr(self.learner.predicting(model, self.rows), method)(X)

        scores, resampled = partial(self._scores, model, X, linear), partial(self._resampled, model, X, linear, predict)
        return Predictions(values, linear, scores, resampled)

    def _resampled(
        self,
        model: Any,
        X: Any,
        linear: FloatArray | None,
        predict: Callable[[str], Any],
        rows: IntArray,
        counts: FloatArray | None,
        names: Sequence[str],
    ) -> dict[str, float]:
        """`predict` gives a method's predictions of all the rows, so that no resample needs to predict again."""
        drawn, model = take_rows(X, rows), self.learner.predicting(model, self.rows[rows])

        def recall(method: str, X: Any, *others: Any, **options: Any) -> Any:
            if X is not drawn or others or options:
                return getattr(model, method)(X, *others, **options)
            whole = predict(method)  # It is a list if there are several targets with classes.
            return (
                [each[rows] for each in whole]
                if isinstance(whole, list) and np.ndim(whole[0]) == 2
                else take_rows(whole, rows)
            )

        # scikit-learn's scorers go by a method's name, which `wraps` keeps.
        methods = {name: wraps(it)(partial(recall, name)) for name in PREDICTING if (it := getattr(model, name, None))}
        arrays = {name: take_rows(getattr(self, name), rows) for name in ("rows", "y", "weights")}
        sample = replace(self, learner=replace(self.learner, offset_key=None), **arrays)
        return sample._scores(copy_with(model, **methods), drawn, take_rows(linear, rows), names)

    def _values(self, model: Any, X: Any) -> FloatArray | None:
        """Probabilities, or else decision values, or else each class's vote; for two classes, those of the second."""
        classes, estimator = self.learner.classes, self.learner.estimator
        if classes is None:
            if self.learner.kind != "regressor":
                return None
            values = np.asarray(model.predict(X), dtype=float)
            return values if self.y is None else values.ravel()
        if hasattr(estimator, "predict_proba"):
            values = np.zeros((len(self.rows), len(classes)))
            values[:, classes.searchsorted(model.classes_)] = model.predict_proba(X)
        elif self.binary and hasattr(estimator, "decision_function"):
            # The model of no features has no such function, and ranks all rows alike.
            decide = getattr(model, "decision_function", lambda _: np.zeros(len(self.rows)))
            return np.asarray(decide(X), dtype=float).ravel()
        else:
            values = np.equal.outer(np.asarray(model.predict(X)).ravel(), classes).astype(float)
        return values[:, 1] if self.binary else values

    def _of_linear(self, names: Sequence[str], linear: FloatArray) -> dict[str, float]:
        """Metrics of numbers or log odds, as (rows,), or of the probabilities of many classes, as (rows, classes)."""
        assert self.y is not None
        if linear.ndim == 1:
            measure = validation.binary_scores if self.binary else validation.numeric_scores
            return measure(names, linear, self.y, self.weights)
        own = linear[np.arange(len(linear)), self.y.astype(np.intp)]
        by_row = {"log_loss": -np.log(own.clip(_EPSILON)), "brier": (linear**2).sum(axis=1) - 2 * own + 1}
        return {name: float(np.average(by_row[name], weights=self.weights)) for name in names}

    def _scores(self, model: Any, X: Any, linear: FloatArray | None, names: Sequence[str]) -> dict[str, float]:
        """The named metrics: from `linear` where that is enough, and otherwise by a scorer."""
        learner, main = self.learner, self.learner.scoring.label
        direct = [name for name in names if name != main and name in own_metrics(learner)]
        found = self._of_linear(direct, linear) if direct and linear is not None else {}
        if main in names:
            found[main] = learner.score(model, X, self.rows)
        for name in set(names) - set(found):
            scoring = read_scoring(name, learner.classes)
            try:
                found[name] = replace(learner, scoring=scoring, score_params={}).score(model, X, self.rows)
            except ValueError:  # It is undefined on these rows, which must not cost them the other metrics.
                found[name] = math.nan
        return {name: found[name] for name in names}


def own_metrics(learner: Learner) -> tuple[str, ...]:
    """The metrics that follow from the estimator's predictions, besides its `scoring`."""
    if learner.classes is None:
        numeric = learner.kind == "regressor" and np.size(learner.rows.y) == len(learner.rows)
        return validation.NUMERIC if numeric else ()
    binary = len(learner.classes) == 2
    if hasattr(learner.estimator, "predict_proba"):
        return validation.BINARY if binary else ("log_loss", "brier")
    return ("auc", "gini") if binary and hasattr(learner.estimator, "decision_function") else ()


def scorer_names(learner: Learner) -> list[str]:
    """scikit-learn's scores that suit the estimator and the target."""
    names = []
    for name in get_scorer_names():
        with suppress(InputError):
            scoring = read_scoring(name, learner.classes)
            check_scoring(scoring, learner.estimator, learner.rows, learner.kind, learner.classes)
            names.append(name)
    return names


def may_memorise(estimator: Any) -> bool:
    """Whether the estimator can recall its training rows. It is taken to, unless it is known to be linear."""
    *steps, final = steps_of(estimator)
    module = type(final).__module__
    if any(type(part).__name__ in _RECALLING for part in parts_of(steps)):
        return True
    if module.startswith(_WRAPPERS):
        inside = parts_of(parameters_of(final))
        return any(may_memorise(part) for part in inside if hasattr(part, "predict"))
    is_machine = type(final).__name__ in ("LinearSVC", "LinearSVR") or getattr(final, "kernel", None) == "linear"
    return not (module.startswith(_LINEAR) or is_machine)


def read_test(learner: Learner, test: Any, groups: Any, fitted: RowLayout) -> EstimatorSample:
    """The options `test` and `test_groups` of `assess`, checked against the training rows and their layout."""
    if not isinstance(test, tuple | list) or len(test) not in (2, 3, 4):
        raise InputError("With a CrossValidated, `test` must be (X, y), or (X, y, sample_weight).")
    if (learner.offset_key is not None) != (len(test) == 4):
        raise InputError(
            "`test` has a fourth part just when the fit has an offset: (X, y, sample_weight or None, offset)."
        )
    rows, features = read_rows(test[0], test[1], test[2] if test[2:] else None, None), learner.rows.features
    if rows.y is None and learner.rows.y is not None:
        raise InputError("`test` has no y to score against. Give (X, y).")
    labels = labels_of(learner.rows.X)
    try:
        X = take_columns(rows.X, matching_columns(rows.X, labels, len(features)))
    except InputError as error:
        raise InputError(f"The X of `test` does not match the training rows. {error}") from None
    if labels and isinstance(X, np.ndarray):
        X = pd.DataFrame(X, columns=labels).infer_objects()
    rows = replace(rows, X=X, features=features)
    if learner.kind == "regressor":
        read_classes(rows, learner.kind)
    if (classes := learner.classes) is not None:
        if unseen := [label for label in rows.labels[0].tolist() if label not in classes.tolist()]:
            raise InputError(
                f"The y of `test` has classes that the model has not seen: {listing(unseen)}. Recode them."
            )
        rows = rows.with_plain_labels()
    if any(np.shape(value)[:1] == (len(learner.rows),) for value in learner.score_params.values()):
        raise InputError("The score needs a query or a parameter for each row, which `test` lacks. Use outer folds.")
    offset = {learner.offset_key: read_offset(test[3], learner.estimator, len(rows))} if learner.offset_key else {}
    sample = EstimatorSample.of(replace(learner, rows=rows, fit_params=offset), np.arange(len(rows)))
    if groups is None and fitted.inferred_id in features:
        groups = load_table(X).column(fitted.inferred_id).values
    layout = RowLayout(None if classes is None else rows.labels[1], _coded_groups(groups, len(rows)), fitted.ordered)
    is_known = groups is not None or fitted.groups is None
    return replace(sample, used=np.ones(len(rows), dtype=bool), layout=layout if is_known else None)


def _coded_groups(groups: Any, n_rows: int) -> IntArray | None:
    if groups is not None and np.shape(groups) not in ((n_rows,), (n_rows, 1)):
        raise InputError(f"`test_groups` must have one label for each of the {n_rows:,} test rows.")
    return None if groups is None else coded(groups, "`test_groups`")[1]
