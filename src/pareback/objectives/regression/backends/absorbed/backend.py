"""The backend of a design with an absorbed factor, and the states of its search.

A state is an ordinary one, within the levels if its subset holds the factor, and otherwise without them. It prices the
other moves as ever. The factor's own move takes one fit on the other side.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray, flipped
from pareback.core.errors import InputError
from pareback.core.protocol import ADD, BEST, DROP, Direction, Evaluator, Need, Scan, State, Status
from pareback.core.units import Units
from pareback.data.limits import check_square
from pareback.engine.context import Context
from pareback.objectives.regression.backends.absorbed.factor import Factor, can_search, check_indicators
from pareback.objectives.regression.backends.absorbed.within import Within
from pareback.objectives.regression.backends.likelihood.scan import NotConverged, separation_notice
from pareback.objectives.regression.criteria import chi2_log_p, f_log_p
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.fits import Fit, PlainState, Test


class AbsorbedBackend:
    """A `Backend`. Its fits are those that the family's own would give with a column for each level."""

    def __init__(self, design: Design, factor: Factor) -> None:
        self.design, self.factor = design, factor

    @cached_property
    def sides(self) -> Within:
        return Within(self.design, self.factor)

    def evaluator(self, units: Units, context: Context, criterion: str, test: Test) -> Evaluator:
        if can_search(criterion, test):
            return AbsorbedEvaluator(self, units, context, criterion, test)
        check_indicators(self.design, units.features, None)
        return self.design.family.backend(self.design).evaluator(units, context, criterion, test)

    def holds_factor(self, columns: IntArray) -> bool:
        return bool(self.factor.columns[0] in columns)

    def brief_fit(self, columns: IntArray) -> Fit:
        """With the deviance and rank of `fit`, but only the coefficients of the columns that are not absorbed."""
        side = self.sides.within if self.holds_factor(columns) else self.sides.without
        return cast(Fit, side.fit(self.sides.places(columns)))

    def fit(self, columns: IntArray) -> Fit:
        fit = self.brief_fit(columns)
        if not self.holds_factor(columns):
            return fit
        check_square(len(columns), copies=2)
        estimates = self.sides.estimates(columns, fit)
        return replace(
            fit,
            coefficients=estimates.values[None, : 1 + len(columns)],
            covariance=estimates.covariance(),
            separated=fit.separated or self.sides.separates,
        )

    def coefficients(self, columns: IntArray, state: State | None) -> FloatArray:
        fit = self.brief_fit(columns)
        if not self.holds_factor(columns):
            return fit.coefficients
        return self.sides.estimates(columns, fit).values[None, : 1 + len(columns)]

    def separates(self) -> bool:
        return self.sides.within.separates()

    def null_deviance(self) -> float:
        return float(self.sides.without.null_deviance())


@dataclass(frozen=True)
class _Side:
    """The evaluator of the models that hold the factor, or of those that do not."""

    heard: Evaluator
    #: The same without notices, for a model that is only being priced.
    silent: Evaluator


class AbsorbedEvaluator(Evaluator):
    def __init__(self, backend: AbsorbedBackend, units: Units, context: Context, criterion: str, test: Test) -> None:
        self.backend, self._units, self._context = backend, units, context
        self.tests = (test, test) if isinstance(test, str) else test
        design, sides = backend.design, backend.sides
        feature = design.owner[backend.factor.columns[0]]
        #: The unit that holds the factor.
        self.unit = int(units.of_feature[feature])
        if criterion == "cp":
            sides.without.cp_losses = cast(Any, sides.within).cp_losses
        self._sides = [
            _Side(*(side.evaluator(units, each, criterion, test) for each in (context, Context(context.tick))))
            for side in (sides.without, sides.within)
        ]
        self.name = f"{self._sides[0].heard.name}, with {units.features[feature]} absorbed"

    def start(self, mask: BoolArray) -> AbsorbedState:
        return AbsorbedState(self, mask.copy(), self.inner(mask))

    def inner(self, mask: BoolArray) -> State:
        """The ordinary state on which a search stands."""
        state = self._sides[int(mask[self.unit])].heard.start(mask)
        if mask[self.unit] and self.backend.sides.separates:
            text = separation_notice(self.backend.design, [self._units.names[self.unit]])
            self._context.notify(text, serious=True)
        return state

    def priced(self, mask: BoolArray) -> State | None:
        """The ordinary state of a candidate, or None if its model leaves too few rows to be scored."""
        self._context.tick()
        try:
            return self._sides[int(mask[self.unit])].silent.start(mask)
        except InputError:
            return None

    def columns_of(self, mask: BoolArray) -> IntArray:
        return np.flatnonzero(mask[self._units.of_feature[self.backend.design.owner]])

    def least_df(self) -> FloatArray | None:
        if (df := self._sides[1].silent.least_df()) is None:
            return None
        everything = np.ones(len(df), dtype=bool)
        large, small = self.priced(everything), self.priced(flipped(everything, self.unit))
        if large and small:
            df[self.unit] = cast(PlainState, large).goodness().rank - cast(PlainState, small).goodness().rank
        return df


class AbsorbedState(State):
    def __init__(self, evaluator: AbsorbedEvaluator, mask: BoolArray, inner: State) -> None:
        self._evaluator = evaluator
        self._stand_on(mask, inner)

    def scan(self, direction: Direction, units: IntArray, need: Need = BEST) -> Scan:
        is_other = units != self._evaluator.unit
        if is_other.all():
            return self._inner.scan(direction, units, need)
        losses, log_p, status = np.zeros(len(units)), np.zeros(len(units)), np.zeros(len(units), dtype=np.int8)
        at, errors = int(is_other.argmin()), dict[int, Exception]()
        if len(units) > 1:
            others = self._inner.scan(direction, units[is_other], need)
            losses[is_other] = others.loss
            log_p[is_other] = 0.0 if others.log_p is None else others.log_p
            status[is_other] = Status.EXACT if others.status is None else others.status
            errors = {place + (place >= at): error for place, error in (others.errors or {}).items()}
        losses[at], log_p[at], status[at] = self._factor_move(direction)
        if math.isnan(losses[at]):
            errors[at] = NotConverged()
        return Scan(losses, status if status.any() else None, log_p if self._evaluator.tests else None, errors)

    def apply(self, direction: Direction, unit: int) -> None:
        evaluator, mask = self._evaluator, flipped(self._mask, unit)
        self._stand_on(mask, evaluator.inner(mask) if unit == evaluator.unit else self._inner.after(direction, unit))

    def loss_by(self, criterion: str) -> float:
        return self._inner.loss_by(criterion)

    def floor(self, df: FloatArray) -> FloatArray:
        return self._inner.floor(df)

    def coefficients(self) -> FloatArray:
        """See `FittedState`."""
        backend, columns = self._evaluator.backend, self._evaluator.columns_of(self._mask)
        slopes = np.full(len(backend.design.owner), np.nan)
        slopes[columns] = backend.coefficients(columns, None)[0, 1:]
        return slopes

    def _factor_move(self, direction: Direction) -> tuple[float, float, Status]:
        """Its loss, its log p and its status."""
        evaluator = self._evaluator
        if (there := evaluator.priced(flipped(self._mask, evaluator.unit))) is None:
            return math.inf, 0.0, Status.BARRED
        states = (self._inner, there) if direction is ADD else (there, self._inner)
        small, large = (cast(PlainState, state).goodness() for state in states)
        if not (df := large.rank - small.rank):  # The fit is the same, to the last digit: a tie must stay one.
            return self.loss, 0.0, Status.EXACT
        if evaluator.tests and evaluator.tests[direction is DROP] == "f":
            residual_df = max(evaluator.backend.design.n - large.rank, 1)
            log_p = f_log_p((small.deviance / large.deviance - 1) * residual_df / df, df, residual_df)
        else:
            log_p = chi2_log_p(small.minus_2_log_l - large.minus_2_log_l, df)
        return there.loss, float(log_p), Status.EXACT

    def _stand_on(self, mask: BoolArray, inner: State) -> None:
        self._mask, self._inner, self.loss, self.failure = mask, inner, inner.loss, inner.failure
