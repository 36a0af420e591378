"""The backend of every family but the gaussian: its fits, and the states of a search."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import Self

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.core.errors import InputError, counted
from pareback.core.protocol import ADD, BEST, Direction, Evaluator, Need, Scan, State
from pareback.core.units import Units
from pareback.engine.context import Context
from pareback.numerics.glm.absorbed import Levels
from pareback.numerics.glm.neighbourhood import Fitted
from pareback.numerics.glm.newton import Solution
from pareback.numerics.glm.span import Span
from pareback.objectives.regression.backends.likelihood.parts import can_fit_parts, losses_of_parts, predictors_of_parts
from pareback.objectives.regression.backends.likelihood.scan import LikelihoodScan, LikelihoodScoring, NotConverged
from pareback.objectives.regression.backends.likelihood.submodel import PRECISE, LikelihoodData, Submodel
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.fits import Fit, Goodness, Scores, Working


class LikelihoodBackend:
    """A `PlainBackend`."""

    def __init__(self, design: Design, levels: Levels | None = None) -> None:
        self._data = LikelihoodData(design, levels)
        self.likelihood = self._data.likelihood
        #: The model on every column, if `separates` has fitted it and no search has taken it over yet.
        self._full: Submodel | None = None
        #: The predictor of the last `refit`.
        self._near: FloatArray | None = None

    @property
    def data(self) -> LikelihoodData:
        return self._data

    def separates(self) -> bool:
        """Whether all the columns together separate completely. The next search may start from this fit."""
        with self._data.threads(len(self._data.design.owner)):
            self._full = Submodel(self._data, self._data.columns.varies.nonzero()[0])
        return self._full.solution.perfect

    def evaluator(
        self, units: Units, context: Context, criterion: str, test: str | tuple[str, str] | None
    ) -> LikelihoodEvaluator:
        """`test` may be a pair: the test to enter, and the test to leave."""
        tests = (test, test) if isinstance(test, str) else test
        evaluator = LikelihoodEvaluator(self._data, units, context, criterion, tests)
        evaluator.fitted, self._full = self._full, None
        return evaluator

    def fit(self, columns: IntArray) -> Fit:
        with self._data.threads(len(columns)):
            return self._fit(columns, *self._fitted(columns))

    def fits(self, subsets: Sequence[IntArray]) -> Iterator[Fit]:
        """`fit` of each. They descend together from the model on all their columns, so each needs just one Hessian."""
        data, union = self._data, np.unique(np.concatenate(subsets))
        with data.threads(len(union)):
            whole = Submodel(data, union[data.columns.varies[union]])
            starts = predictors_of_parts(whole, subsets) if can_fit_parts(data, whole) else [None] * len(subsets)
            for columns, near in zip(subsets, starts, strict=True):
                yield self._fit(columns, *self._fitted(columns, near))

    def coefficients(self, columns: IntArray, state: State | None) -> FloatArray:
        if not isinstance(state, LikelihoodState):
            return self.fit(columns).coefficients
        return state.estimates()[:, np.append(np.arange(first := self._data.columns.has_intercept), first + columns)]

    def null_deviance(self) -> float:
        """A cold start is the model with no columns, unless there is an offset or an ancillary parameter."""
        data = self._data
        if data.likelihood.ancillary or (data.likelihood.has_intercept and data.design.offset is not None):
            return self.fit(data.design.owner[:0]).deviance
        return float(data.deviance(data.cold_value))

    def refit(self, columns: IntArray) -> tuple[Fit, Callable[[], Scores]]:
        """`fit`, from the last refit, whose subset is usually a neighbour; and the rows' scores on demand."""
        data = self._data
        with data.threads(len(columns)):
            model, entries, root = self._fitted(columns, self._near)
            fit = self._fit(columns, model, entries, root)
        if fit.converged and not fit.separated:
            self._near = model.predictor

        def working() -> Working:
            curvature, eta, rows = model.for_tests.curvature, model.predictor, slice(len(data.rows))
            slopes = data.likelihood.evaluate(eta[None])[1][0]
            columns = curvature.working(model.solution.model.columns)
            return Working(columns, slopes[:, rows], curvature.by_row()[rows], eta[0, rows])

        def scores() -> Scores:
            effects = np.full((self._size(columns), model.rank), np.nan)
            effects[entries] = -root @ model.for_tests.root
            by_row = data.likelihood.scores(model.predictor, model.solution.model.columns)
            return Scores(effects, by_row, data.rows, working)

        return fit, scores

    def _size(self, columns: IntArray) -> int:
        return (self._data.columns.lead + len(columns)) * self._data.likelihood.equations

    def _fitted(self, columns: IntArray, near: FloatArray | None = None) -> tuple[Submodel, IntArray, FloatArray]:
        """The model, the entry of the covariance for each of its parameters, and a factor of their covariance."""
        data, equations, ancillary = self._data, self._data.likelihood.equations, self._data.likelihood.ancillary
        varying = columns[data.columns.varies[columns]]
        model = Submodel(data, varying, near, PRECISE)
        span, first = model.span, int(data.likelihood.has_intercept)
        size = first + len(columns)
        places = np.concatenate(
            (np.arange(first), size + np.arange(ancillary), first + columns.searchsorted(span.kept))
        )
        rank = model.rank - data.absorbed
        root = span.to_original() @ model.for_tests.root.reshape(rank, len(places), equations).T
        return model, (size * np.arange(equations)[:, None] + places).ravel(), root.reshape(rank, rank)

    def _fit(self, columns: IntArray, model: Submodel, entries: IntArray, root: FloatArray) -> Fit:
        data, size = self._data, self._size(columns)
        estimates, covariance, solution = np.full(size, np.nan), np.full((size, size), np.nan), model.solution
        estimates[entries] = model.coefficients().ravel()
        covariance[entries[:, None], entries] = root @ root.T * model.dispersion
        slopes = size - data.likelihood.ancillary
        return Fit(
            coefficients=estimates[:slopes].reshape(data.likelihood.equations, -1),
            ancillary=estimates[slopes:],
            covariance=covariance,
            deviance=float(data.deviance(solution.value)),
            minus_2_log_l=float(data.minus_2_log_l(np.array(solution.value))),
            rank=model.rank,
            dispersion=model.dispersion,
            residual_df=data.design.n - model.rank,
            converged=solution.converged,
            separated=model.separated,
        )


class LikelihoodEvaluator(LikelihoodScoring, Evaluator):
    #: A model that is already fitted. The first start takes it, if it is on the right columns.
    fitted: Submodel | None = None
    _first = True

    def start(self, mask: BoolArray) -> LikelihoodState:
        model, self.fitted, columns = self.fitted, None, self.columns_of(mask)
        if model is None or self.tighten < 1 or not np.array_equal(model.columns, columns):
            model = self.fit(mask)
        if model.rank > self.most_rank:
            design = self.data.design
            raise InputError(
                f"A model with {counted(model.rank, 'coefficient')} leaves no residual degrees of freedom for "
                f"{self.criterion} in {counted(design.sample_size, design.family.counted)}. "
                "Search forward, or begin with fewer features."
            )
        if self._first and model.solution.perfect and len(model.span.kept) > 1 and self.data.design.family.can_separate:
            self.context.notify(
                "The starting model separates the rows completely, so drops tie and the answer is arbitrary. "
                "Use method='stepwise' with start=[] and criterion='ebic'.",
                serious=True,
            )
        self._first = False
        return LikelihoodState(self, mask.copy(), model)

    def least_df(self) -> FloatArray | None:
        """What each unit adds to the rank of the model with all the others. It adds no less to a smaller model."""
        if self.tests:
            return None
        columns, widths = self.data.columns.varies.nonzero()[0], self.members.widths
        if len(columns) >= len(self.data.likelihood.y):
            return np.zeros(len(widths))
        with self.data.threads(len(columns)):
            span = Span(self.data.columns, columns)
            lost = [len(span.constraints(self.members[unit])) for unit in range(len(widths))]
        return np.array(np.multiply(lost, self.data.likelihood.equations), dtype=float)


class LikelihoodState(State):
    _model: Submodel
    #: The fits after the best moves that were scanned, by unit.
    _warm: dict[int, Fitted]

    def __init__(self, scoring: LikelihoodScoring, mask: BoolArray, model: Submodel) -> None:
        self._scoring = scoring
        self._stand_on(mask, model)

    def scan(self, direction: Direction, units: IntArray, need: Need = BEST) -> Scan:
        moves = LikelihoodScan(self._scoring, self._mask, self._model, direction, units)
        with self._scoring.data.threads(len(self._model.span.kept)):
            scan = moves.price(need)
        self._warm = self._warm | moves.warm
        return scan

    def apply(self, direction: Direction, unit: int) -> None:
        mask = self._mask.copy()
        mask[unit] = direction is ADD
        scoring, near = self._scoring, self._warm.get(unit, self._model.predictor)
        model = None
        if isinstance(near, Solution) and scoring.tighten == 1:
            model = self._model.carried(near, scoring.columns_of(mask))
        self._stand_on(mask, model or scoring.fit(mask, near, -math.inf if direction is ADD else self._model.rival))

    def fork(self) -> Self:
        return copy(self)

    def loss_by(self, criterion: str) -> float:
        return float(self._scoring.losses(np.array(self._value), self._rank, criterion))

    def floor(self, df: FloatArray) -> FloatArray:
        """No part of this model has a higher likelihood than the whole."""
        data = self._scoring.data
        if math.isnan(self._value):
            return super().floor(df)
        penalty = data.design.penalties.least(self._scoring.criterion, df + data.columns.lead * data.design.equations)
        return np.asarray(data.minus_2_log_l(np.array(self._value)) + penalty)

    def parts(self) -> Callable[[BoolArray, float], FloatArray] | None:
        model, scoring = self._model, self._scoring
        is_regular = can_fit_parts(scoring.data, model) and scoring.members.widths[self._mask].all()
        return partial(losses_of_parts, scoring, model) if is_regular else None

    def goodness(self) -> Goodness:
        data = self._scoring.data
        deviance = data.deviance(np.maximum(self._value, data.likelihood.resolution))
        return Goodness(float(deviance), float(data.minus_2_log_l(np.array(self._value))), self._rank)

    def estimates(self) -> FloatArray:
        """A row for each equation: any intercept, and a slope for each column of the design, NaN if it has none."""
        if self._model.solution.anchor is not None:  # A carried Hessian settles the value, but not the coefficients.
            self._model, self._warm = self._scoring.fit(self._mask, self._model.predictor), {}
        design, span, fitted = self._scoring.data.design, self._model.span, self._model.coefficients()
        first = int(design.has_intercept)
        estimates = np.full((design.equations, first + len(design.owner)), np.nan)
        estimates[:, :first], estimates[:, first + span.kept] = fitted[:, :first], fitted[:, span.lead :]
        return estimates

    def coefficients(self) -> FloatArray:
        design = self._scoring.data.design
        slopes = self.estimates()[:, int(design.has_intercept) :]
        return slopes[0] if design.family.one_equation else slopes

    def _stand_on(self, mask: BoolArray, model: Submodel) -> None:
        self._mask, self._model, self._value, self._rank = mask, model, model.value, model.rank
        self._warm = {}
        self.loss = self.loss_by(self._scoring.criterion)
        self.failure = None if model.solution.converged else NotConverged()
        if self.failure:
            self._scoring.context.notify(f"A model on the path has no score. {self.failure}", serious=True)
        elif model.separated:
            self._scoring.warn_of_separation(model)
