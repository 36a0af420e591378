"""One fit of one fold: its loss, how that varies with the test rows, and what permuting each unit does to it.

A unit has four *effects*. The first two are those of `DropEstimates`: the rise in the loss, and how far the predictions
move. The others tell how sure a rise is: they sum, over blocks of test rows, the rise in the error and its square.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit
from scipy.stats import rankdata

from pareback.core.arrays import FloatArray, IntArray
from pareback.numerics.metrics.named import RegressionMetric
from pareback.objectives.cross_validated.estimators import Unsupported
from pareback.objectives.cross_validated.evaluators.metrics import metric_on
from pareback.objectives.cross_validated.folds import Folds
from pareback.objectives.cross_validated.importance.permutation import changed_rows, in_batches, permuted
from pareback.objectives.cross_validated.importance.sums import kind_of_terms, permuted_responses
from pareback.objectives.cross_validated.learner import Learner
from pareback.objectives.cross_validated.rows import coded

#: The test rows of all the folds fall into about this many blocks, for the jackknife.
_BLOCKS = 50
#: For each method of a model, the method of a metric that scores its responses.
_SCORED_BY = {"predict": "of_predictions", "predict_proba": "of_probabilities", "decision_function": "of_decisions"}
_BY_PREDICTING = "a prediction for each feature"


class FoldRequest(NamedTuple):
    #: The positions of the features, and the unit of each, numbered from 0.
    positions: IntArray
    owners: IntArray
    fold: int
    #: Whether the estimates are wanted even if they take a prediction for each unit.
    thorough: bool


class FoldFindings(NamedTuple):
    """What one fit showed, as plain values for the journal."""

    loss: float
    #: One for each block of test rows: see `_pseudo_values`.
    pseudo_values: list[float]
    #: The effects of each unit, or None if they were put off.
    effects: list[list[float]] | None = None
    #: What the effects came from, in words.
    source: str = _BY_PREDICTING
    #: What the model raised on permuted rows, if anything.
    failure: str | None = None
    #: How many blocks the effects sum over. Up to release 0.2.0, a journal's had no such sums.
    n_blocks: int = 0
    #: One for each block of test rows, if the responses aim at a target: see `_Responses.agreements`.
    agreements: Sequence[float] = ()


def study_fold(learner: Learner, folds: Folds, request: FoldRequest) -> FoldFindings:
    """Fit one fold, and estimate from that model what dropping each unit would cost."""
    fit = _FoldFit(learner, folds, request)
    with learner.running():
        # Working from the model's responses is only a shortcut. Whatever goes wrong in it, the scorer is asked.
        with suppress(Exception):
            responses = _Responses(fit)
            return responses.findings()._replace(agreements=responses.agreements())
        return fit.findings()


def fold_shifts(learner: Learner, folds: Folds, request: FoldRequest) -> list[float]:
    """The shifts that `study_fold` would find, with no scoring if they need none."""
    fit = _FoldFit(learner, folds, request)
    with learner.running():
        with suppress(Exception):
            return list(_Responses(fit).effects()[0][:, 1].tolist())
        return [effects[1] for effects in fit.findings().effects or ()]


class _FoldFit:
    """A fold's fitted model. Its own `findings` hand that model to the scorer, so they suit any estimator and score."""

    def __init__(self, learner: Learner, folds: Folds, request: FoldRequest) -> None:
        self.learner, self.folds = learner, folds
        self.positions, self.owners, fold, self.thorough = request
        self.units = np.unique(self.owners)
        self.train, self.test = folds[fold]
        self.model = learner.fit(self.positions, self.train)
        # A test row takes a permuted value from its donor. Donors are training rows, since a fold may test one row,
        # or one group in which a feature is constant. A row of no weight is not part of the data.
        weights = learner.rows.weights
        counted = self.train if weights is None else self.train[weights[self.train] > 0]
        shuffled = np.random.default_rng([fold, len(self.positions)]).permutation(counted)
        self.donors = np.resize(shuffled, len(self.test))

    @cached_property
    def loss(self) -> float:
        return self._loss_on(np.arange(len(self.test)))

    def table(self, *rows: IntArray) -> Any:
        """A new table of these rows each time, since a step with copy=False writes to it."""
        return self.learner.table(self.positions, np.concatenate(rows))

    @cached_property
    def blocks(self) -> IntArray:
        """Each test row's block for the jackknife. A group stays whole, and so does a stretch of time."""
        groups = self.learner.rows.groups if self.learner.queries is None else self.learner.queries
        members = np.arange(len(self.test)) if groups is None else coded(groups[self.test], "groups")[1]
        total = int(members.max()) + 1
        count = min(total, math.ceil(_BLOCKS / len(self.folds)))
        return members * count // total if self.folds.ordered else members % count

    def findings(self) -> FoldFindings:
        """A unit whose permuted rows have no score gets NaN, and so stays in while others can leave.

        Once such units are the majority, each is refitted away instead. NaN then means that the drop itself fails.
        """
        if not math.isfinite(self.loss):
            return FoldFindings(self.loss, [])
        findings = FoldFindings(self.loss, _pseudo_values(self.loss, self._loss_on, self.blocks))
        if len(self.units) and not self.thorough:
            return findings
        both, losses = self.table(self.test, self.donors), np.full(len(self.units), np.nan)
        for unit in self.units:
            try:
                losses[unit] = -self.learner.score(self.model, permuted(both, (self.owners == unit)[None]), self.test)
            except Exception as error:
                findings = findings._replace(failure=f"{type(error).__name__}: {error}")
        if 2 * len(failed := self.units[np.isnan(losses)]) > len(self.units):
            for unit in failed:
                with suppress(Exception):
                    losses[unit] = -self.learner.held_out(self.positions[self.owners != unit], self.train, self.test)
        effects = [[rise, abs(rise), rise, rise**2] for rise in (losses - self.loss).tolist()]
        return findings._replace(effects=effects, n_blocks=1)

    def _loss_on(self, part: IntArray) -> float:
        return -self.learner.score(self.model, self.table(self.test[part]), self.test[part])


class _Responses:
    """Scores a fold's model by its responses alone, which lets many permutations share one call or one walk.

    Responses are predictions, probabilities or decision values, as (permutations, outputs, rows). Of two classes,
    only the second's are kept.
    """

    def __init__(self, fit: _FoldFit) -> None:
        self._fit, learner = fit, fit.learner
        #: The user's own metric must get predictions in the shape that `predict` gives them.
        self._predicted: Any = None if learner.scoring.name else np.asarray(fit.model.predict(fit.table(fit.test)))
        self._metric = None
        with suppress(Exception):
            self._metric = self._metric_on(fit.test)
        # Where the score reads labels, probabilities or decision values move more smoothly.
        asked = getattr(self._metric, "response", "predict")
        methods = ["predict"] if learner.classes is None else ["predict_proba", "decision_function"]
        self._method = next(name for name in methods if hasattr(fit.model, name) and asked in ("predict", name))
        self._response = self._respond(fit.table(fit.test), fit.test)
        self._truth = self._target()
        #: The loss of the responses, once they are known to give the model's score.
        self._loss = math.nan

    def findings(self) -> FoldFindings:
        """Where the responses do not give the score, the scorer is asked for the rises and the pseudo-values."""
        fit = self._fit
        with suppress(Exception):
            self._loss = float(self._losses(self._metric, self._response)[0])
        # A named score of a regressor reads nothing else, so a second prediction is spared.
        if isinstance(self._metric, RegressionMetric) and math.isfinite(self._loss):
            fit.loss = self._loss
        if not (math.isclose(self._loss, fit.loss, rel_tol=1e-3) and math.isfinite(fit.loss)):
            if fit.learner.rows.y is None:
                raise Unsupported("the responses may be the numbers of clusters")
            self._loss = math.nan
        effects, source = self.effects()
        if math.isnan(self._loss) or np.isnan(effects).any():
            findings = fit.findings()
            if findings.effects is None or not len(effects):
                return findings
            effects[:, 0] = [each[0] for each in findings.effects]
            effects[np.isnan(effects).any(axis=1)] = np.nan
        else:
            findings = FoldFindings(fit.loss, _pseudo_values(self._loss, self._loss_on, fit.blocks), source=source)
        if len(effects) < len(fit.units):
            return findings
        if self._truth is None:
            effects[:, 2:] = effects[:, :1] ** [1, 2]
        return findings._replace(effects=effects.tolist(), n_blocks=1 if self._truth is None else len(set(fit.blocks)))

    def effects(self) -> tuple[FloatArray, str]:
        """Each unit's effects, as (units, 4), and their source. There are no rows if they are put off."""
        if len(self._fit.units):
            with suppress(Exception):  # Predicting gives the same estimates, only later.
                return self._effects_from_terms(), kind_of_terms(self._fit.model)
            if self._fit.thorough:
                return self._effects_by_predicting(), _BY_PREDICTING
        return np.zeros((0, 4)), _BY_PREDICTING

    def agreements(self) -> list[float]:
        """Each block's part of the covariance between the ranks of the responses and those of the target.

        It sees a signal that accuracy is too coarse for, or that overconfidence or an outlier hides from a loss. There
        are none for time series, which drift together by chance, or where an offset would take the credit.
        """
        fit = self._fit
        if self._truth is None or fit.folds.ordered or fit.learner.offset_key is not None:
            return []
        ours, theirs = (rankdata(each, axis=1) - (len(fit.test) + 1) / 2 for each in (self._response[0], self._truth))
        return list(np.bincount(fit.blocks, self._weights * (ours * theirs).sum(axis=0) / len(fit.test) ** 2).tolist())

    @cached_property
    def _weights(self) -> FloatArray:
        weights, test = self._fit.learner.rows.weights, self._fit.test
        return np.ones(len(test)) if weights is None else weights[test]

    def _target(self) -> FloatArray | None:
        """What the responses aim at, as (outputs, rows), if that is the target."""
        learner = self._fit.learner
        if learner.kind not in ("regressor", "classifier") or learner.queries is not None:
            return None
        truth = learner.targets(self._fit.test)
        return truth if truth.shape == self._response.shape[1:] else None

    def _effects_from_terms(self) -> FloatArray:
        fit, effects = self._fit, np.zeros((len(self._fit.units), 4))
        both, offset = fit.table(fit.test, fit.donors), fit.learner.offset(fit.test)
        for units, responses in permuted_responses(fit.model, both, fit.owners, self._response[0], offset):
            effects[units] = self._effects(responses)
        return effects

    def _effects_by_predicting(self) -> FloatArray:
        """One call predicts a batch of permuted tables. Of a sparse table, it gets only the rows that changed."""
        fit, effects = self._fit, []
        if sparse.issparse(both := fit.table(fit.test, fit.donors)) and np.isfinite(both.sum()):
            for units in in_batches(fit.units, self._response.size):
                responses = self._response.repeat(len(units), axis=0)
                for places, rows, X in changed_rows(both, fit.owners, units):
                    responses[places, :, rows] = self._respond(X, fit.test[rows])[0].T
                effects.append(self._effects(responses))
        else:
            for units in in_batches(fit.units, len(fit.test) * len(fit.positions)):
                X = permuted(both, fit.owners == units[:, None])
                effects.append(self._effects(self._respond(X, fit.test, len(units))))
        return np.concatenate(effects)

    def _effects(self, responses: FloatArray) -> FloatArray:
        fit, weights, effects = self._fit, self._weights, np.zeros((4, len(responses)))
        if not math.isnan(self._loss):
            effects[0] = self._losses(self._metric, responses) - self._loss
        effects[1] = self._squares(responses - self._response) @ weights / (weights.sum() or 1)
        if self._truth is not None:
            # Squared errors, whatever the score: one such as accuracy sees little, and has no value for each row.
            scaled = expit if self._method == "decision_function" else np.asarray
            now, then = (self._squares(scaled(each) - self._truth) for each in (responses, self._response))
            by_block = (weights * (now - then)) @ np.eye(fit.blocks.max() + 1)[fit.blocks]
            effects[2:] = by_block.sum(axis=1), np.square(by_block).sum(axis=1)
        return effects.T

    def _squares(self, gaps: FloatArray) -> FloatArray:
        """The mean square over the outputs. Several targets count alike, whatever their units."""
        learner = self._fit.learner
        if learner.kind == "regressor" and gaps.shape[1] > 1:
            spreads = np.asarray(learner.rows.y, float).std(axis=0)
            gaps = gaps / np.where(spreads > 0, spreads, 1).reshape(-1, 1)
        return np.asarray(np.square(gaps).mean(axis=1))

    def _respond(self, X: Any, rows: IntArray, copies: int = 1) -> FloatArray:
        """The responses to a table that holds `rows` that many times over."""
        model = self._fit.learner.predicting(self._fit.model, np.tile(rows, copies))
        responses = np.asarray(getattr(model, self._method)(X), float).reshape(copies, len(rows), -1).mT
        return responses[:, 1:] if self._method == "predict_proba" and responses.shape[1] == 2 else responses

    def _loss_on(self, part: IntArray) -> float:
        return float(self._losses(self._metric_on(self._fit.test[part]), self._response[..., part])[0])

    def _losses(self, metric: Any, responses: FloatArray) -> FloatArray:
        scores = getattr(metric, _SCORED_BY[self._method])(responses[:, 0] if responses.shape[1] == 1 else responses)
        return -np.asarray(scores).reshape(len(responses))

    def _metric_on(self, rows: IntArray) -> Any:
        if (learner := self._fit.learner).scoring.reads_predictions:
            return metric_on(learner, rows, self._predicted)
        learner = replace(learner, offset_key=None)  # The responses already hold any offset.
        return _FunctionMetric(learner, self._fit.table(rows), rows, self._predicted.shape[1:])


class _FunctionMetric(NamedTuple):
    """Calls a scoring function, as a ranker has, with a model that can do nothing but predict these very rows."""

    learner: Learner
    X: Any
    rows: IntArray
    #: The shape of the real model's prediction for one row.
    row_shape: tuple[int, ...]

    def of_predictions(self, predictions: FloatArray) -> list[float]:
        return [self._score(each.T) for each in predictions]

    def of_probabilities(self, probabilities: FloatArray) -> list[float]:
        classes = np.asarray(self.learner.classes)
        full = probabilities if probabilities.ndim == 3 else np.stack([1 - probabilities, probabilities], axis=1)
        return [self._score(classes[each.argmax(axis=0)], predict_proba=each.T) for each in full]

    def _score(self, predictions: Any, **answers: Any) -> float:
        answers["predict"] = predictions.reshape(len(self.rows), *self.row_shape)
        methods = {name: partial(self._answer, answer) for name, answer in answers.items()}
        return self.learner.score(SimpleNamespace(classes_=self.learner.classes, **methods), self.X, self.rows)

    def _answer(self, answer: Any, X: Any) -> Any:
        return answer.copy() if X is self.X else None


def _pseudo_values(loss: float, loss_on: Callable[[IntArray], float], blocks: IntArray) -> list[float]:
    """Tukey's jackknife: each of k blocks gets k × loss − (k − 1) × the loss on the other blocks' rows.

    For a mean over rows, that is the block's own mean. It is NaN where the other rows have no score, as when they
    lack a class. If none has one, the whole fold is one block.
    """
    others = np.full(count := int(blocks.max()) + 1, np.nan)
    for block in range(count if count > 1 else 0):
        with suppress(Exception):
            others[block] = loss_on(np.flatnonzero(blocks != block))
    return [loss] if np.isnan(others).all() else list((count * loss - (count - 1) * others).tolist())
