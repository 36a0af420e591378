"""Any family's backend, with a sandwich covariance, or pooled over imputations, or both.

`backend_of` is the one way to get a design's backend. The family supplies the plain one, and the roles adjust it.
An adjusted search goes by Wald tests or by the design-based AIC, from fits that carry their own covariance.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray, flipped
from pareback.core.errors import InputError, counted, listing
from pareback.core.protocol import BEST, DROP, Cutoff, Direction, Evaluator, Need, Scan, State, Status
from pareback.core.units import UnitColumns, Units
from pareback.engine.context import Context
from pareback.objectives.regression.backends.absorbed.backend import AbsorbedBackend
from pareback.objectives.regression.backends.absorbed.factor import factor_of
from pareback.objectives.regression.backends.mixed.backend import MixedBackend
from pareback.objectives.regression.backends.robust_moves import RobustMoves
from pareback.objectives.regression.backends.sandwich import Sandwich, design_df
from pareback.objectives.regression.backends.wald import diverging, wald_tests
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.fits import Backend, Fit, FixedFreedom, Freedom, Test

#: Fewer candidates than this are fitted one by one, as that costs less than pricing them together.
_FEW = 3


def backend_of(design: Design) -> Backend:
    if design.random:
        return MixedBackend(design)
    if factor := factor_of(design):
        return AbsorbedBackend(design, factor)
    return AdjustedBackend(design) if design.is_robust or design.imputations > 1 else design.family.backend(design)


class AdjustedBackend:
    """A `Backend` that holds the design of each imputation, with its plain backend."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._parts = [(Sandwich(part), design.family.backend(part)) for part in design.parts()]

    def evaluator(self, units: Units, context: Context, criterion: str, test: Test) -> Evaluator:
        if test == "wald" or (criterion == "aic" and self._design.is_design_based):
            moves = RobustMoves(self._design, *self._parts[0], context.tick) if len(self._parts) == 1 else None
            return AdjustedEvaluator(self._design, self.fit, moves, units, context, by_test=test is not None)
        # Errors play no part in this search.
        return self._parts[0][1].evaluator(units, context, criterion, test)

    def fit(self, columns: IntArray) -> Fit:
        fits = []
        for sandwich, backend in self._parts:
            fit, scores = backend.refit(columns)
            fits.append(sandwich.applied(fit, scores()) if self._design.is_robust else fit)
        return pool(fits, self._design) if len(fits) > 1 else fits[0]

    def coefficients(self, columns: IntArray, state: State | None) -> FloatArray:
        if isinstance(state, AdjustedState):
            return state.fit.coefficients
        return np.asarray(np.mean([backend.coefficients(columns, state) for _, backend in self._parts], axis=0))

    def separates(self) -> bool:
        return self._parts[0][1].separates()

    def null_deviance(self) -> float:
        return float(np.mean([backend.null_deviance() for _, backend in self._parts]))


def pool(fits: Sequence[Fit], design: Design) -> Fit:
    """Rubin's rules: the mean estimate, whose covariance is the mean one plus (1 + 1 / m) times that between m fits."""

    def mean(name: str) -> FloatArray:
        return np.asarray(np.mean([getattr(fit, name) for fit in fits], axis=0))

    first, count = fits[0], len(fits)
    estimates = [np.append(fit.coefficients, fit.ancillary) for fit in fits]
    converged = all(fit.converged for fit in fits)
    if len({(np.isnan(each) & converged).tobytes() for each in estimates}) > 1:
        raise InputError(
            "A coefficient can be estimated in some imputations only, as when a rare level is absent from others, so "
            "the fits cannot be pooled. Merge rare levels."
        )
    deviations = estimates - np.mean(estimates, axis=0)
    between = deviations.T @ deviations * ((1 + 1 / count) / (count - 1))
    # As in mice, the complete data have the residual degrees of freedom, which for Cox count the events.
    complete = FixedFreedom(max(design.sample_size - first.rank, 1))
    return Fit(
        coefficients=mean("coefficients"),
        ancillary=mean("ancillary"),
        covariance=mean("covariance") + between,
        between=between,
        freedom=_MeanFreedom([fit.freedom or complete for fit in fits]),
        naive_covariance=mean("naive"),
        imputations=count,
        deviance=float(mean("deviance")),
        minus_2_log_l=float(mean("minus_2_log_l")),
        dispersion=float(mean("dispersion")),
        rank=first.rank,
        effective_rank=None if first.effective_rank is None else float(mean("effective_rank")),
        residual_df=first.residual_df,
        converged=converged,
        separated=any(fit.separated for fit in fits),
    )


@dataclass(frozen=True)
class _MeanFreedom(Freedom):
    """The mean over the imputations."""

    parts: Sequence[Freedom]

    def of(self, contrasts: FloatArray, every_equation: bool) -> tuple[FloatArray, FloatArray]:
        df, factors = np.mean([each.of(contrasts, every_equation) for each in self.parts], axis=0)
        return df, factors

    def mapped(self, change: Callable[[FloatArray], FloatArray]) -> _MeanFreedom:
        return _MeanFreedom([each.mapped(change) for each in self.parts])


class AdjustedEvaluator(Evaluator):
    def __init__(
        self,
        design: Design,
        fit: Callable[[IntArray], Fit],
        moves: RobustMoves | None,
        units: Units,
        context: Context,
        by_test: bool,
    ) -> None:
        self.design, self.context, self.by_test = design, context, by_test
        self._fit, self._moves, self._names = fit, moves, units.names
        self._members = UnitColumns(units.of_feature[design.owner], len(units))
        kinds = ["sandwich"] * design.is_robust + ["pooled"] * (design.imputations > 1)
        self.name = f"{' and '.join(kinds)} covariances"

    def start(self, mask: BoolArray) -> AdjustedState:
        state = AdjustedState(self, mask.copy())
        if isinstance(state.failure, InputError):
            raise state.failure
        return state

    def fit(self, mask: BoolArray) -> tuple[IntArray, Fit]:
        return (columns := self._members.inside(mask).nonzero()[0]), self._fit(columns)

    def log_p(self, fit: Fit, columns: IntArray, units: IntArray) -> FloatArray:
        """The log p-value of dropping each of `units`."""
        terms = {self._names[unit]: self._members[unit] for unit in units.tolist()}
        tests = wald_tests(self.design, fit, columns, terms)
        for unit in units[(tests.denominator_df < 1) & (self.design.groups is not None)].tolist():
            text = f"There are too few groups for the coefficients of {self._names[unit]}, so its test can find little."
            self.context.notify(f"{text} Merge rare levels, or `keep` the term.", serious=True)
        return tests.log_p

    def unfitted(self, fit: Fit, columns: IntArray, direction: Direction, units: IntArray) -> FloatArray:
        """What is known of each move without its fit: the AIC, or a lower bound on an add's log p-value; or NaN."""
        known, single = np.full(len(units), np.nan), self._members.widths[units] == 1
        if self._moves and np.count_nonzero(single) >= _FEW:
            moved = self._members.table(units[single], 1)[:, 0]
            if self.by_test:
                known[single] = self._moves.least_log_p(fit, columns, moved)
            else:
                known[single] = self._moves.aic(fit, columns, direction, moved)
        return known

    def is_too_large(self, fit: Fit) -> bool:
        return fit.residual_df < 1 or (self.by_test and self.design.is_survey and design_df(self.design, fit) < 1)

    def failure(self, fit: Fit, columns: IntArray) -> Exception | None:
        if fit.residual_df < 1:
            return InputError(
                f"A model with {counted(fit.rank, 'coefficient')} leaves no residuals in {self.design.n:,} rows. "
                "Search forward, or begin with fewer features."
            )
        if self.is_too_large(fit):
            return InputError(
                f"A model with {counted(fit.rank, 'coefficient')} cannot be tested on the survey's "
                f"{counted(self.design.survey_df, 'degree')} of freedom. Search forward, or begin with fewer features."
            )
        if fit.separated:
            slopes = fit.slope_entries(self.design.has_intercept)
            runs_off = diverging(self.design.dense(columns), fit)[slopes].any(axis=0)
            names = listing(self._names[unit] for unit in np.unique(self._members.unit_of_column[columns[runs_off]]))
            return InputError(
                f"{self.design.family.separation.format(by=f' by {names}' if names else '')} Robust and pooled errors "
                "mean nothing then. Merge rare levels, or `exclude` the term."
            )
        return None if fit.converged else ArithmeticError("Newton's method did not converge. Look for extreme values.")


class AdjustedState(State):
    """The test of a drop needs only the present fit. Any other move needs its own, unless `RobustMoves` prices it."""

    def __init__(self, evaluator: AdjustedEvaluator, mask: BoolArray) -> None:
        self._evaluator = evaluator
        self._stand_on(mask)

    def scan(self, direction: Direction, units: IntArray, need: Need = BEST) -> Scan:
        evaluator, errors = self._evaluator, {}
        losses, log_p = np.full((2, len(units)), np.nan)
        if evaluator.by_test and direction is DROP:
            evaluator.context.tick()
            if self.failure:
                return Scan(losses, None, log_p, dict.fromkeys(range(len(units)), self.failure))
            return Scan(losses, None, evaluator.log_p(self.fit, self._columns, units))
        known = np.full(len(units), np.nan)
        if not (self.failure or (evaluator.by_test and need.top >= len(units))):
            known = evaluator.unfitted(self.fit, self._columns, direction, units)
        status, cutoff = np.zeros(len(units), np.int8), Cutoff(Need(need.top), 1.0)
        if evaluator.by_test:
            pending = np.where(np.isnan(known), -np.inf, known).argsort(kind="stable")
        else:
            losses, pending = known, np.isnan(known).nonzero()[0]
        for place, at in enumerate(pending.tolist()):
            if known[at] > cutoff.limit:
                rest = pending[place:]
                log_p[rest], status[rest] = known[rest], Status.BOUND
                break
            evaluator.context.tick()
            other = self.after(direction, int(units[at]))
            losses[at], status[at] = other.loss, Status.BARRED if evaluator.is_too_large(other.fit) else Status.EXACT
            if other.failure:
                errors[at] = other.failure
            elif evaluator.by_test:
                log_p[at] = evaluator.log_p(other.fit, other._columns, units[at : at + 1])[0]
                cutoff.record([log_p[at]])
        return Scan(losses, status if status.any() else None, log_p if evaluator.by_test else None, errors)

    def apply(self, direction: Direction, unit: int) -> None:
        self._stand_on(flipped(self._mask, unit))

    def loss_by(self, criterion: str) -> float:
        return math.nan if self.failure else self.fit.criterion(criterion, self._evaluator.design.penalties)

    def coefficients(self) -> FloatArray:
        """See `FittedState`."""
        design = self._evaluator.design
        coefficients = np.full((design.equations, len(design.owner)), np.nan)
        coefficients[:, self._columns] = self.fit.coefficients[:, int(design.has_intercept) :]
        return coefficients[0] if design.family.one_equation else coefficients

    def _stand_on(self, mask: BoolArray) -> None:
        self._mask, (self._columns, self.fit) = mask, self._evaluator.fit(mask)
        self.failure = self._evaluator.failure(self.fit, self._columns)
        self.loss = self.loss_by("aic")
