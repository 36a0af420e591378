"""The gaussian backend: weighted least squares with an intercept, and the states that price its drops and adds.

One pass over the rows gives their cross-products. Every criterion and test but "press" is a function of a model's
residual sum of squares (RSS) and rank, which the tableau gives for all moves at once. PRESS is the sum of
(e / (1 - h))² over the weighted residuals e and leverages h (Allen 1974), so its tableau carries the rows too.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Self, cast

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.core.errors import InputError, counted
from pareback.core.protocol import ADD, BEST, DROP, Direction, Evaluator, LeastSquares, Need, Scan, State, Status
from pareback.core.units import UnitColumns, Units
from pareback.engine.context import Context
from pareback.numerics.least_squares.moments import Moments
from pareback.numerics.least_squares.moves import Moves, Stay
from pareback.numerics.least_squares.solving import rank_of, root_of, solve_in_order
from pareback.numerics.least_squares.system import MOST_CANCELLATION, System
from pareback.numerics.least_squares.tableau import Tableau
from pareback.numerics.linalg.threads import threads_for
from pareback.objectives.regression.criteria import GaussianLosses, Numbers, chi2_log_p, f_log_p
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.fits import Fit, FittedState, Goodness, Scores, Test, Working
from pareback.objectives.swept import Figures, SweptState

PERFECT_FIT = "Some features fit the target exactly. Exact fits tie, and their criteria and p-values mean nothing."
LEAK = "Check that the target was not computed from these features."
_TOO_MANY = "With so many features for the rows, chance can do that: set a `size`, or select by cross-validation."


class GaussianBackend:
    """The `Backend` of the gaussian family."""

    _design: Design | None = None
    #: How many coefficients every model has besides its own, if the rows were centred within a factor's levels.
    absorbed = 0

    def __init__(self, design: Design) -> None:
        self._design, self.owner, self.n, self._log_weights = design, design.owner, design.n, design.log_weights
        self.counts = design.counts

    @classmethod
    def from_moments(
        cls,
        moments: Moments,
        owner: IntArray,
        n: int,
        log_weights: float = 0.0,
        reread: Callable[[], Moments] | None = None,
    ) -> Self:
        """A backend for rows that were streamed. It offers every criterion but "press".

        Args:
            moments: Those of the design's columns, and of the target less any offset.
            owner: The feature of each column. Like `n` and `log_weights`, it is as in `Design`.
            reread: Gives the same moments with their factor, if `moments` has none. It is called at most once.
        """
        backend = cls.__new__(cls)
        backend.owner, backend.n, backend._log_weights, backend.counts = owner, n, log_weights, None
        backend.system = System.of_moments(moments, 1, reread or (lambda: moments))
        return backend

    @cached_property
    def system(self) -> System:
        return System.of(*self._rows())

    @cached_property
    def row_system(self) -> System:
        """The system that "press" needs, which holds the rows and leaves out each in turn."""
        return System.of_rows(*self._rows(), leave_one_out=True)

    @cached_property
    def perfect(self) -> float:
        """No residual sum of squares counts as less than this, so that all exact fits tie."""
        return float(self.system.perfect[0])

    @cached_property
    def losses(self) -> GaussianLosses:
        """The formulas of every criterion but "cp", which also needs the full model's variance."""
        total = max(float(self.system.squares[-1]), self.perfect)
        return GaussianLosses(self.n, total, self._log_weights, candidates=len(self.owner))

    @cached_property
    def cp_losses(self) -> GaussianLosses:
        everything = np.arange(len(self.owner))
        if not self.leaves(1, everything):
            raise InputError(
                f"cp needs the error variance of the model with every feature, and {self.n:,} rows are too few for its "
                f"{len(self.owner) + 1:,} coefficients. Use criterion='bic' or 'aicc' with method='forward'."
            )
        return replace(self.losses, full_variance=self.fit(everything).dispersion)

    def leaves(self, residual_df: int, columns: IntArray) -> bool:
        """Whether the model on `columns` has at least so many residual degrees of freedom."""
        most = self.n - 1 - self.absorbed - residual_df
        if len(columns) <= most:
            return True
        # The first few columns usually settle it, at a small part of the cost.
        return most >= 0 and all(rank_of(self.system, some) <= most for some in (columns[: 2 * self.n], columns))

    def fit(self, columns: IntArray) -> Fit:
        """The slopes' covariance is the dispersion times the inverse cross-products, in the columns' own units."""
        system = self.system
        with threads_for(len(columns) ** 3):
            solution = solve_in_order(system, columns)
        rank, rss = len(columns) - len(solution.aliased) + 1 + self.absorbed, max(solution.rss, self.perfect)
        dispersion = rss / (self.n - rank) if self.n > rank else np.nan
        scale, mean = system.scale[columns], system.mean[columns]
        coefficients, covariance = np.empty(len(columns) + 1), np.empty((len(columns) + 1,) * 2)
        coefficients[1:] = solution.coefficients * scale
        coefficients[0] = system.mean[-1] - mean @ coefficients[1:]
        slopes = np.multiply(solution.inverse, dispersion * scale, out=covariance[1:, 1:])
        slopes *= scale[:, None]
        covariance[0, 1:] = covariance[1:, 0] = -mean @ slopes
        covariance[0, 0] = dispersion / system.weight - covariance[0, 1:] @ mean
        if (aliased := solution.aliased + 1).size:
            coefficients[aliased] = covariance[aliased] = covariance[:, aliased] = np.nan
        return Fit(
            coefficients=coefficients[None],
            covariance=covariance,
            deviance=rss,
            minus_2_log_l=float(self.losses.minus_2_log_l(rss)),
            rank=rank,
            dispersion=dispersion,
            residual_df=self.n - rank,
        )

    def evaluator(self, units: Units, context: Context, criterion: str, test: Test) -> Evaluator:
        return GaussianEvaluator(self, units, context, criterion, test)

    def coefficients(self, columns: IntArray, state: State | None) -> FloatArray:
        slopes = None if state is None else cast(FittedState, state).coefficients()[columns]
        if slopes is None or math.isnan(explained := self.system.mean[columns] @ slopes):
            return self.fit(columns).coefficients
        return np.concatenate(((self.system.mean[-1] - explained,), slopes))[None]

    def refit(self, columns: IntArray) -> tuple[Fit, Callable[[], Scores]]:
        return (fit := self.fit(columns)), partial(_scores, cast(Design, self._design), fit, columns)

    def separates(self) -> bool:
        return False

    def null_deviance(self) -> float:
        return self.losses.total

    def _rows(self) -> tuple[FloatArray, FloatArray, FloatArray | None]:
        if (design := self._design) is None:
            raise InputError("press needs every row in memory, and this data was streamed. Use aic, which is close.")
        return design.X, design.y if design.offset is None else design.y - design.offset, design.row_weights


def _scores(design: Design, fit: Fit, columns: IntArray) -> Scores:
    """The rows' scores, for the mean and the centred slopes, since columns far from zero would lose digits."""
    aliased, weights = np.isnan(fit.coefficients[0]), design.every_weight
    kept, shares = np.flatnonzero(~aliased)[1:], weights / weights.sum()
    y = design.y if design.offset is None else design.y - design.offset
    basis = np.empty((1 + len(kept), len(y)))
    basis[0], basis[1:] = 1 / weights.sum(), design.dense(columns[kept - 1]).T
    means = basis[1:] @ shares
    basis[1:] -= means[:, None]
    fitted = y @ shares + fit.coefficients[0, kept] @ basis[1:]
    slopes = (y - fitted) * weights
    effects = np.zeros((len(aliased), len(basis)))
    effects[kept, 1:] = fit.covariance[np.ix_(kept, kept)] / fit.dispersion
    effects[0], effects[aliased] = np.append(1.0, -means @ effects[kept, 1:]), np.nan
    return Scores(effects, basis * slopes, np.arange(len(y)), lambda: Working(basis, slopes[None], weights, fitted))


class GaussianEvaluator(Evaluator):
    name = "least-squares updates"

    def __init__(self, backend: GaussianBackend, units: Units, context: Context, criterion: str, test: Test) -> None:
        self.backend, self.criterion, self.test, self.context = backend, criterion, test, context
        self.unit_columns = UnitColumns(units.of_feature[backend.owner], len(units))
        self.system = backend.row_system if criterion == "press" else backend.system
        #: The residual degrees of freedom that a model needs. AICc's own count is two fewer.
        self._least_residual_df = 3 if criterion == "aicc" else 1
        #: The highest rank that a model may have, not counting the intercept.
        self.most_rank = backend.n - 1 - backend.absorbed - self._least_residual_df
        # Cp is refused here if it cannot be had, since no other search would help.
        self.losses = backend.cp_losses if criterion == "cp" else backend.losses

    def start(self, mask: BoolArray) -> GaussianState:
        columns = self.unit_columns.inside(mask).nonzero()[0]
        if not self.backend.leaves(self._least_residual_df, columns):
            remedy = "Use method='forward', which begins with none," if len(columns) else "Use more rows,"
            raise InputError(
                f"The starting model has {counted(len(columns) + 1 + self.backend.absorbed, 'coefficient')} and only "
                f"{counted(self.backend.n, 'row')}, too few to score it by {self.criterion}. "
                f"{remedy} or select by cross-validation."
            )
        return GaussianState(self, mask)

    def loss(self, criterion: str, rss: Numbers, rank: Numbers) -> FloatArray:
        """The loss by any criterion but "press". `rank` does not count the intercept."""
        losses = self.backend.cp_losses if criterion == "cp" else self.losses
        return losses.loss(criterion, rss, rank + (1 + self.backend.absorbed))

    def least_df(self) -> FloatArray:
        """What each unit adds to the rank of the model with all the others. It adds no less to a smaller model."""
        everything = np.ones(len(self.unit_columns.widths), dtype=bool)
        if len(self.backend.owner) > self.most_rank:
            return np.zeros(len(everything))
        return self.start(everything).rank_lost(everything.nonzero()[0])

    def least_squares(self) -> LeastSquares | None:
        if self.criterion in ("press", "pvalue"):
            return None

        def loss(rss: FloatArray, rank: FloatArray) -> FloatArray:
            losses = self.loss(self.criterion, np.maximum(rss, self.backend.perfect), rank)
            return np.where(rank > self.most_rank, np.inf, losses)

        columns = [self.unit_columns[unit] for unit in range(len(self.unit_columns.widths))]
        return LeastSquares(root_of(self.system), columns, loss, self.backend.perfect)


class GaussianState(SweptState):
    def __init__(self, evaluator: GaussianEvaluator, mask: BoolArray) -> None:
        self._evaluator, self._backend, self._criterion = evaluator, evaluator.backend, evaluator.criterion
        self._rank = -1
        super().__init__([evaluator.system], mask, evaluator.unit_columns, evaluator.context)

    def scan(self, direction: Direction, units: IntArray, need: Need = BEST) -> Scan:
        evaluator = self._evaluator
        rss, rank, *press = self._figures(direction, units, row_by_row=self._criterion == "press")
        if not self._tableau.regular:
            rss = np.where(rank == self._rank, self._rss, rss)
        scan = Scan(np.asarray(press[0]) if press else evaluator.loss(self._criterion, rss, rank))
        if evaluator.test:
            scan.log_p = self._log_p(direction, rss, rank)
        if direction is ADD and np.count_nonzero(barred := rank > evaluator.most_rank):
            scan.status = np.full(len(units), np.where(barred, Status.BARRED, Status.EXACT), dtype=np.int8)
            scan.loss = np.where(barred, np.inf, scan.loss)
        return scan

    def loss_by(self, criterion: str) -> float:
        if criterion != "press":
            return float(self._evaluator.loss(criterion, self._rss, self._rank))
        tableau = self._tableau
        if tableau.freedom is None:
            tableau = Tableau([self._backend.row_system], tableau.inside.copy())
        return float(self._press(Stay(tableau))[0])

    def floor(self, df: FloatArray) -> FloatArray:
        """No part of this subset has a lower RSS, and its PRESS is never below its RSS."""
        criterion = "rss" if self._criterion == "press" else self._criterion
        return np.full(len(df), self._evaluator.losses.floor(criterion, self._rss, df + 1))

    def coefficients(self) -> FloatArray:
        """The slopes, as `FittedState` describes them. Where some are aliased, a fit says which."""
        tableau = self._tableau
        columns = tableau.inside.nonzero()[0]
        coefficients = np.full(len(tableau.inside), np.nan)
        if self._rank < len(columns):
            coefficients[columns] = self._backend.fit(columns).coefficients[0, 1:]
        else:
            coefficients[columns] = tableau.targets[0, 0, tableau.slot[columns]] * tableau.systems[0].scale[columns]
        return coefficients

    def goodness(self) -> Goodness:
        backend = self._backend
        return Goodness(self._rss, float(backend.losses.minus_2_log_l(self._rss)), self._rank + 1 + backend.absorbed)

    def rank_lost(self, units: IntArray) -> FloatArray:
        """What the drop of each of these units takes from the rank."""
        return np.full(len(units), self._rank - self._figures(DROP, units, self._criterion == "press")[1], dtype=float)

    def _settle(self) -> None:
        # A move that leaves the rank as it is leaves the fit as it is, to the last digit: a tie must stay one.
        if self._tableau.rank != self._rank:
            self._rank, self._rss = self._tableau.rank, max(self._tableau.diagonal.item(-1), self._backend.perfect)
        if self._rss == self._backend.perfect:
            cause = LEAK if self._rank + self._backend.absorbed < self._backend.n / 2 else _TOO_MANY
            self._context.notify(f"{PERFECT_FIT} {cause}", serious=True)
        self.loss = self.loss_by(self._criterion)

    def _measure(self, moves: Moves) -> Figures:
        rss, rank = np.maximum(moves.rss(), self._backend.perfect), moves.rank()
        if (least := moves.tableau.noise.item(-1) / MOST_CANCELLATION) > rss[rss.argmin()]:
            moves.doubt((rss < least) & (rank <= self._evaluator.most_rank))
        return (rss, rank, self._press(moves)) if self._criterion == "press" else (rss, rank)

    def _press(self, moves: Moves) -> FloatArray:
        residuals = moves.left_out_residuals(self._backend.counts)[0, :, 0]
        return np.asarray(np.vecdot(residuals, residuals)).clip(min=self._backend.perfect)

    def _log_p(self, direction: Direction, rss: Numbers, rank: Numbers) -> FloatArray:
        """The log p-value of each move, which tests the smaller of the two models against the larger."""
        here, there = (self._rss, self._rank), (rss, rank)
        (small_rss, small_rank), (large_rss, large_rank) = (here, there) if direction is ADD else (there, here)
        free, test = self._backend.n - 1 - self._backend.absorbed, self._evaluator.test
        if isinstance(test, tuple):
            test = test[direction is DROP]
        gain, df = small_rss - large_rss, large_rank - small_rank
        if test == "lr":
            return chi2_log_p(self._evaluator.losses.likelihood_ratio(small_rss, large_rss), df)
        if test == "score":
            return chi2_log_p(gain / small_rss * (free - small_rank), df)
        residual_df = np.maximum(free - large_rank, 1)
        wald = gain / large_rss * residual_df
        return chi2_log_p(wald, df) if test == "wald" else f_log_p(wald / np.maximum(df, 1), df, residual_df)
