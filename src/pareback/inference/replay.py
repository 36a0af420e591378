"""The search, run again on other values of the full model's estimates, with no rows.

Near its estimates b, the full model's deviance is D + |R (β - b)|², where RᵀR is its information. So to fit a subset is
to regress the vector u = R b on some columns of R: a least-squares problem, which the gaussian backend prices and the
ordinary engine searches. For a gaussian model that is exact, and for any other it is right to second order.
A mixed model's variances are held in their ratios to the residual one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.core.errors import InputError
from pareback.core.protocol import ADD, BEST, Direction, Evaluator, LeastSquares, Need, Rules, Scan
from pareback.core.units import Units
from pareback.data.options import as_tuple
from pareback.engine.budget import Budget
from pareback.engine.conclusion import choose
from pareback.engine.context import Context
from pareback.engine.plan import Options, make_plan
from pareback.engine.problem import Problem
from pareback.engine.run import Search
from pareback.inference.slopes import Slopes
from pareback.inference.truncated import MOST_DF
from pareback.numerics.least_squares.moments import Moments
from pareback.numerics.least_squares.solving import root_of
from pareback.objectives.regression.backends.gaussian import GaussianBackend, GaussianEvaluator, GaussianState
from pareback.objectives.regression.backends.wald import aliasing
from pareback.objectives.regression.base import RegressionBase
from pareback.objectives.regression.criteria import GaussianLosses, Numbers, Penalties, f_log_p
from pareback.objectives.regression.design import Design
from pareback.results.result import StopReason
from pareback.selection import explore


class Replay:
    """`full` is the model with every feature, and `final` the selected one."""

    def __init__(self, problem: RegressionBase, search: Search, options: Options, full: Slopes, final: Slopes) -> None:
        self._problem, self._search, self._full = problem, search, full
        # The real search ended within its budget. A budget must not end a replay, but its presence lifts some refusals.
        budget = None if options.max_seconds is None and options.max_evaluations is None else float("inf")
        options = replace(options, max_evaluations=None, max_seconds=budget, checkpoint=None, callback=None, n_jobs=1)
        self.plan = make_plan(problem, options)
        self._rules = problem.rules(self.plan.space.units)
        equations = len(full.fit.coefficients)
        #: The feature of each slope, aliased or not, and its column of R.
        self.owner, self.R = np.tile(problem.recipe.coding.owner, equations), _with_aliased(problem, full, equations)
        self._gram, self._n, penalties = self.R.T @ self.R, *problem.counts()
        self._is_profiled = problem.recipe.family.dispersed or full.final.by_f
        self._deviance = full.fit.deviance if self._is_profiled else float(self._n)
        self._penalties = replace(penalties, others=penalties.others + penalties.null_rank - 1, null_rank=1)
        tests, rows = set(as_tuple(problem.test)), problem.rows()
        self._of_deviance = _minus_2_log_l(rows) if rows and not rows.family.least_squares else None
        #: Whether the search's tests are robust, pooled or a gaussian mixed model's, and whether they are chi-squared.
        if rows and rows.random:
            self._is_adjusted, self._is_chi2 = full.is_adjusted and bool(tests - {"lr"}), "f" not in tests
        else:
            self._is_adjusted, self._is_chi2 = full.is_adjusted and tests == {"wald"}, False
        self._by_wald = self._is_adjusted or (bool(tests) and not self._is_profiled)
        self._by_design = full.fit.effective_rank is not None and problem.criterion.name in ("aic", "pvalue")
        self._terms = self._describe_terms(final)

    def select(self, change: FloatArray) -> BoolArray | None:
        """The units that the search selects if the full model's slopes change by this much, if it has an answer."""
        problem, target = self._problem, self._full.root @ (self._full.values + change)
        posed = _Problem(
            features=problem.features,
            criterion=problem.criterion,
            settings={},
            fits_all=problem.fits_all,
            make_evaluator=lambda units, context: self._evaluator(target, units, context),
            fixed_rules=self._rules,
        )
        run, _, reason = explore(posed, self._search, self.plan)
        if reason is StopReason.INTERRUPTED:
            raise KeyboardInterrupt
        try:
            return choose(run, reason).mask
        except InputError:  # No subset satisfies the constraints.
            return None

    def _evaluator(self, target: FloatArray, units: Units, context: Context) -> Evaluator:
        gram = np.empty((len(self.owner) + 1,) * 2)
        gram[:-1, :-1], gram[-1, -1] = self._gram, target @ target + self._deviance
        gram[-1, :-1] = gram[:-1, -1] = target @ self.R
        moments = Moments(1.0, np.zeros(len(gram)), np.zeros(len(gram)), gram)

        def factored() -> Moments:
            rest = np.append(np.zeros(len(self.owner)), self._deviance**0.5)
            return replace(moments, factor=np.vstack((np.column_stack((self.R, target)), rest)))

        backend = GaussianBackend.from_moments(moments, self.owner, self._n, reread=factored)
        backend.losses = _Losses(self._n, gram[-1, -1], penalties=self._penalties, of_deviance=self._of_deviance)
        criterion = _STANDS_FOR.get(self._problem.criterion.name, self._problem.criterion.name)
        evaluator = _Evaluator(backend, units, context, criterion, self._problem.test)
        evaluator.terms, evaluator.by_wald, evaluator.by_design = self._terms, self._by_wald, self._by_design
        return evaluator

    def _describe_terms(self, final: Slopes) -> _Terms:
        """A selected unit is described in the final model, which is like those in which its fate is decided."""
        units, budget = self.plan.space.units, Budget(Options())
        terms = _Terms(np.ones(len(units)), np.full(len(units), MOST_DF), np.zeros(len(units)))
        for unit in range(len(units)) if self._is_adjusted or self._by_design else ():
            budget.tick()
            model = final if unit in units.of_feature[final.owner] else self._full
            if not (own := np.flatnonzero(units.of_feature[model.owner] == unit)).size:
                continue
            if self._by_design:
                block = np.ix_(own, own)
                terms.extra_rank[unit] = np.linalg.solve(model.naive[block], model.covariance[block]).trace() - len(own)
            if self._is_adjusted:
                test, gain = model.test(own), model.wald(own, model.naive) * model.fit.dispersion
                terms.scale[unit] = gain / (test.size * test.statistic) if test.statistic else np.inf
                terms.df[unit] = MOST_DF if self._is_chi2 else min(test.df, MOST_DF)
        return terms


def _minus_2_log_l(design: Design) -> Callable[[Numbers], Numbers]:
    """From a deviance, up to a constant. A gamma model's depends on its shape, and on the scale of its weights."""
    if not design.family.dispersed:
        return lambda deviance: deviance
    of_value = design.family.fitting(design.parts()[0]).minus_2_log_l
    return lambda deviance: of_value(np.divide(deviance, 2))


def _with_aliased(problem: RegressionBase, full: Slopes, equations: int) -> FloatArray:
    """R with a column for every slope. That of an aliased one is the same blend of the others as in the design."""
    count = len(problem.recipe.coding.owner)
    aliased, blend = ~np.isin(np.arange(count), full.numbers), np.eye(count)
    if aliased.any():
        if design := problem.rows():
            shares, lengths = aliasing(design, np.arange(count), aliased)
        else:
            root, lengths = root_of(system := cast(Any, problem.backend).system)[:, :-1], system.squares[:-1] ** 0.5
            shares = np.asarray(np.linalg.lstsq(root[:, ~aliased], root[:, aliased])[0], dtype=float)
        blend[np.ix_(~aliased, aliased)] = shares * lengths[aliased] / lengths[~aliased, None]
    return full.root @ np.kron(np.eye(equations), blend[~aliased])


#: PRESS needs each row's leverage. Generalised cross-validation is PRESS with all of them at their mean.
_STANDS_FOR = {"press": "gcv"}


class _Terms(NamedTuple):
    """What robust, pooled or Satterthwaite's tests do to each unit's moves. It is held fixed, as the residuals are."""

    #: A move's change of deviance, over its number of slopes and this, has the F distribution on `df`.
    scale: FloatArray
    df: FloatArray
    #: How many more parameters the design-based AIC charges for than the unit has.
    extra_rank: FloatArray


@dataclass(frozen=True, kw_only=True)
class _Losses(GaussianLosses):
    """The criteria, up to a constant, where the residual sum of squares stands for a deviance."""

    penalties: Penalties
    #: The family's -2 log L, unless it is the gaussian one.
    of_deviance: Callable[[Numbers], Numbers] | None

    def minus_2_log_l(self, rss: Numbers) -> Numbers:
        return (self.of_deviance or super().minus_2_log_l)(rss)

    def likelihood_ratio(self, small_rss: Numbers, large_rss: Numbers) -> Numbers:
        return self.minus_2_log_l(small_rss) - self.minus_2_log_l(large_rss)

    @cached_property
    def _penalties(self) -> Penalties:
        return self.penalties

    def loss(self, name: str, rss: Numbers, rank: Numbers) -> FloatArray:
        return np.asarray(rss / (1 - rank / self.n) ** 2) if name == "gcv" else super().loss(name, rss, rank)


@dataclass(eq=False, kw_only=True)
class _Problem(Problem):
    make_evaluator: Callable[[Units, Context], Evaluator]
    fixed_rules: Rules | None

    def evaluator(self, units: Units, context: Context) -> Evaluator:
        return self.make_evaluator(units, context)

    def rules(self, units: Units) -> Rules | None:
        return self.fixed_rules


class _Evaluator(GaussianEvaluator):
    terms: _Terms
    #: Whether moves are tested by `terms`, and whether AIC is the design-based one.
    by_wald: bool
    by_design: bool

    def start(self, mask: BoolArray) -> GaussianState:
        return _State(self, mask)

    def least_squares(self) -> LeastSquares | None:
        return None if self.by_design else super().least_squares()


class _State(GaussianState):
    _evaluator: _Evaluator

    def scan(self, direction: Direction, units: IntArray, need: Need = BEST) -> Scan:
        evaluator, terms = self._evaluator, self._evaluator.terms
        if evaluator.by_wald:
            rss, rank = self._figures(direction, units, row_by_row=False)
            count, scan = np.abs(rank - self._rank), Scan(evaluator.loss(self._criterion, rss, rank))
            statistic = np.abs(rss - self._rss) / (np.maximum(count, 1) * terms.scale[units])
            scan.log_p = f_log_p(statistic, count, terms.df[units])
        else:
            scan = super().scan(direction, units, need)
        if evaluator.by_design:
            scan.loss = scan.loss + self._extra_penalty() + (2 if direction is ADD else -2) * terms.extra_rank[units]
        return scan

    def loss_by(self, criterion: str) -> float:
        loss = super().loss_by(_STANDS_FOR.get(criterion, criterion))
        return loss + self._extra_penalty() if self._evaluator.by_design else loss

    def floor(self, df: FloatArray) -> FloatArray:
        """No part of this subset can gain more from its design effects than all those below 1 would give."""
        return super().floor(df) + 2 * float(self._evaluator.terms.extra_rank.clip(max=0).sum())

    def _extra_penalty(self) -> float:
        inside = np.unique(self._unit_columns.unit_of_column[self._tableau.inside])
        return 2 * float(self._evaluator.terms.extra_rank[inside].sum())
