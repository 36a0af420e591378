"""Fitting the estimator to some features and rows, and scoring it on others."""

import inspect
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn import config_context
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline

from pareback.core.arrays import FloatArray, IntArray
from pareback.core.errors import InputError
from pareback.engine.observations import Holdout
from pareback.objectives.cross_validated.boosting import Side, fit_booster, fitting_threads
from pareback.objectives.cross_validated.estimators import (
    fresh,
    innermost,
    is_composite,
    last_input,
    steps_of,
    weights_key,
)
from pareback.objectives.cross_validated.global_seed import GlobalSeed
from pareback.objectives.cross_validated.offsets import intercept_model, with_offset
from pareback.objectives.cross_validated.pipelines.narrowing import Place, narrowed, speaks_of_columns
from pareback.objectives.cross_validated.pipelines.steps import NothingLeft, StepColumns, Trial
from pareback.objectives.cross_validated.rows import Rows, as_numbers, labels_of, parameters_on, take_columns, take_rows
from pareback.objectives.cross_validated.scorers import Scoring

ignore_convergence = partial(warnings.catch_warnings, action="ignore", category=ConvergenceWarning)


@dataclass(frozen=True, kw_only=True)
class Learner:
    """An estimator and a score on some rows: all that a fit needs, bar the subset and the fold."""

    estimator: Any
    #: "classifier", "regressor", or whatever else the estimator calls itself.
    kind: str | None
    #: The classes, for a classifier with one target.
    classes: NDArray[Any] | None
    rows: Rows
    scoring: Scoring
    fit_params: dict[str, Any]
    score_params: dict[str, Any]
    #: scikit-learn's settings, which belong to a thread and so do not reach workers by themselves.
    config: dict[str, Any]
    #: The rows that steer early stopping, if it was asked for.
    holdout: Holdout | None = None
    #: For a ranker, each row's query.
    queries: IntArray | None = None
    #: The key of `fit_params` that holds a boosted model's offset, if there is one.
    offset_key: str | None = None
    global_seed: GlobalSeed = field(default_factory=GlobalSeed)
    #: Takes a fitted last step on to the optimum that its fast evaluator scores, given its X, y and weights.
    converge: Callable[[Any, Any, NDArray[Any], FloatArray | None], None] | None = None
    #: The columns that reach each step when every feature is in. Narrowing fills it: see `Place`.
    arrivals: dict[str, list[Any] | None] = field(default_factory=dict)

    @property
    def has_constant(self) -> bool:
        """Whether the empty set has a score."""
        own_score = self.scoring.given is None and self.scoring.name is None
        return self.kind in ("classifier", "regressor") and self.rows.y is not None and not own_score

    @property
    def plain(self) -> bool:
        """Whether a fit takes just X, y and the weights."""
        return not self.fit_params and self.holdout is None and self.queries is None

    @contextmanager
    def running(self) -> Iterator[None]:
        """The surroundings in which the user's estimator and scorer run, the same in every thread and worker."""
        with config_context(**self.config), self.global_seed.fixed():
            yield

    def offset(self, rows: IntArray) -> FloatArray | None:
        return None if self.offset_key is None else self.fit_params[self.offset_key][rows]

    def predicting(self, model: Any, rows: IntArray) -> Any:
        """A fitted model as it must predict a table of these rows: with their offset, if there is one."""
        return model if (offset := self.offset(rows)) is None else with_offset(model, offset)

    @cached_property
    def _labels(self) -> list[Any] | None:
        return labels_of(self.rows.X)

    @cached_property
    def _suits_any_columns(self) -> bool:
        return not (self.fit_params or is_composite(self.estimator) or speaks_of_columns(self.estimator))

    def narrow(self, positions: IntArray, train: IntArray) -> tuple[Any, dict[str, Any]]:
        """The unfitted estimator for the features at `positions`, and the keywords of its `fit`."""
        if self._suits_any_columns:
            return fresh(self.estimator), self.fit_params
        kept, labels = np.zeros(len(self.rows.features), dtype=bool), self._labels
        kept[positions] = True

        def trial() -> Trial:
            names = [f"#{at}" if labels is None else labels[at] for at in positions.tolist()]
            return Trial(self.table(positions, train), take_rows(self.rows.y, train), names)

        keywords = {key: (key, value) for key, value in self.fit_params.items()}
        columns = StepColumns(kept, labels, self.rows.X)
        place = Place(columns, cache(trial), keywords, arrivals=self.arrivals, whole=bool(kept.all()))
        with self.running():
            return narrowed(self.estimator, place), self.fit_params | place.new_keywords

    def fit(self, positions: IntArray, train: IntArray) -> Any:
        """The model of the features at `positions`, which takes those columns alone."""
        return self.fitting(positions, train)()

    def fitting(self, positions: IntArray, train: IntArray) -> Callable[[], Any]:
        """A function that makes that fit later. It holds its own copy of those columns."""
        with suppress(NothingLeft):
            if len(positions):
                estimator, parameters = self.narrow(positions, train)
                return partial(self._fit_whole, estimator, self.table(positions, train), train, parameters)
        return partial(self.constant, train)

    def _fit_whole(self, estimator: Any, X: Any, train: IntArray, parameters: dict[str, Any]) -> Any:
        """Fit and converge. A pipeline whose steps leave no columns for the last one becomes the constant model."""
        try:
            with ignore_convergence() if self.converge else nullcontext():
                # Steps with copy=False write to X.
                self.fit_to(estimator, deepcopy(X) if self.converge else X, train, parameters)
        except (ValueError, ZeroDivisionError) as error:
            if isinstance(estimator, Pipeline) and _is_for_lack_of_columns(error):
                return self.constant(train)
            raise
        return self.converged(estimator, X, train) if self.converge else estimator

    def converged(self, model: Any, X: Any, train: IntArray) -> Any:
        """Take a model that was fitted to these rows on to its optimum, in place."""
        assert self.converge is not None
        *steps, final = steps_of(model)
        X = last_input(steps, X)
        X = X if sparse.issparse(X) else as_numbers(X)
        self.converge(final, X, np.asarray(self.rows.y)[train], take_rows(self.rows.weights, train))
        return model

    def fit_to(self, estimator: Any, X: Any, train: IntArray, parameters: dict[str, Any]) -> Any:
        """Fit a narrowed estimator in place. `X` holds just the rows `train`, and `parameters` all the rows'."""
        keywords = self._on(train, parameters, weights_key(estimator))
        with self.running(), fitting_threads(innermost(estimator), len(train) * X.shape[1]):
            if self.holdout is None and self.queries is None and self.offset_key is None:
                estimator.fit(X, *self._target(train), **keywords)
            else:
                rows = Side(X, take_rows(self.rows.y, train), keywords, take_rows(self.queries, train))
                held = np.zeros(len(train), dtype=bool) if self.holdout is None else self.holdout.held(train)
                stop = rows.take(np.flatnonzero(held)) if held.any() else None
                fit_booster(estimator, rows.take(np.flatnonzero(~held)), stop)
        return estimator

    def constant(self, train: IntArray) -> Any:
        """The model of no features: the training rows' mean or their classes' shares, allowing for any offset."""
        if not self.has_constant:
            raise InputError("With no features there is no model for this estimator's own score to judge.")
        routed = (value for key, value in self.fit_params.items() if key.endswith("sample_weight"))
        weights = take_rows(next(routed, self.rows.weights), train)
        X, y = np.empty((len(train), 0)), take_rows(self.rows.y, train)
        if (offset := self.offset(train)) is not None:
            model = intercept_model(self.estimator, self.kind == "classifier", self.classes, offset)
            return model.fit(X, y, weights, offset)
        regressor = _ColumnOfMeans if self._predicts_a_column else DummyRegressor
        return (DummyClassifier if self.kind == "classifier" else regressor)().fit(X, y, sample_weight=weights)

    @cached_property
    def _predicts_a_column(self) -> bool:
        """Whether the user's metric gets predictions of shape (rows, 1). Of such a target, some give a vector."""
        if self.scoring.name is not None or np.shape(self.rows.y)[1:] != (1,):
            return False
        features, rows = np.arange(len(self.rows.features)), np.arange(len(self.rows))
        with suppress(Exception):  # A search may well avoid the columns that make this fit fail.
            estimator, keywords = self.narrow(features, rows)
            model = self.fit_to(estimator, self.table(features, rows), rows, keywords)
            return np.ndim(model.predict(self.table(features, rows[:2]))) == 2
        return False

    def table(self, positions: IntArray, rows: IntArray) -> Any:
        """A copy of these columns and rows of X, in the user's own kind of table."""
        X = self.rows.X
        if not len(positions) and not isinstance(X, pd.DataFrame):
            return np.empty((len(rows), 0))  # Other tables have no rows if they have no columns.
        if isinstance(X, np.ndarray) and len(rows) == len(X) and (rows[1:] > rows[:-1]).all():
            return take_columns(X, positions)
        return take_rows(take_columns(X, positions), rows)

    def score(self, model: Any, X: Any, test: IntArray) -> float:
        """The score of a fitted model on `X`, which holds just the rows `test`."""
        model, parameters = self.predicting(model, test), self._on(test, self.score_params, "sample_weight")
        with self.running():
            score = float(self.scoring.scorer(model, X, *self._target(test), **parameters))
        if np.isnan(score) and self.classes is not None and len(set(self.rows.labels[1][test])) < len(self.classes):
            raise InputError("The score is NaN on a fold that lacks a class. Use fewer folds, or merge rare classes.")
        return score

    def held_out(self, positions: IntArray, train: IntArray, test: IntArray) -> float:
        return self.score(self.fit(positions, train), self.table(positions, test), test)

    def targets(self, rows: IntArray) -> FloatArray:
        """The target as (outputs, rows), or zeros if it is neither numbers nor classes.

        For classes, that is whether a row is of each. Of two, only the second has an output.
        """
        if self.classes is not None:
            return np.eye(len(self.classes))[int(len(self.classes) == 2) :, self.rows.labels[1][rows]]
        with suppress(TypeError, ValueError):
            return np.asarray(self.rows.y, float)[rows].reshape(len(rows), -1).T
        return np.zeros((1, len(rows)))

    def _target(self, rows: IntArray) -> tuple[Any, ...]:
        return () if self.rows.y is None else (take_rows(self.rows.y, rows),)

    def _on(self, rows: IntArray, parameters: dict[str, Any], key: str) -> dict[str, Any]:
        """The keywords for a call on some rows, with their weights under `key`."""
        weights = {} if self.rows.weights is None else {key: self.rows.weights}
        return parameters_on(rows, len(self.rows), parameters | weights)


class _ColumnOfMeans(DummyRegressor):  # type: ignore[misc]
    def predict(self, X: Any) -> Any:
        return super().predict(X)[:, None]


def _is_for_lack_of_columns(error: Exception) -> bool:
    """An imputer drops an empty column, and an encoder a constant one. A subset may have no others."""
    if isinstance(error, ZeroDivisionError):  # from working out the density of a sparse output
        return traceback.extract_tb(error.__traceback__)[-1].filename == inspect.getfile(ColumnTransformer)
    return "0 feature(s)" in str(error)
