"""Covariances from the spread of the rows' influences: CR2 for groups, and Binder's linearisation for surveys."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.numerics.clusters import Leverages, stacks_of
from pareback.numerics.linalg.threads import threads_for
from pareback.numerics.sandwich_moves import Totals
from pareback.objectives.regression.backends.wald import whitening
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.fits import Fit, FixedFreedom, Freedom, Scores

#: A row with no curvature has no leverage. This keeps its residual finite.
_LEAST_WEIGHT = 1e-200


class Sandwich:
    """Makes the errors of one design's fits robust. The design is that of one imputation."""

    def __init__(self, design: Design) -> None:
        self._design = design
        #: Those of the groups, by the rows of a fit's scores, which a likelihood may have put in another order.
        self._stacks: list[IntArray] = []
        self.is_cr2 = design.groups is not None and not design.is_survey

    @cached_property
    def terms(self) -> list[Totals]:
        """The spread of the sampling units' influences, within strata (Binder 1983). Without groups, a row is a unit.

        A stratum of n units, whose influences u sum to s, gives (Σ u u′ - s s′ / n) n / (n - 1). If a resample has left
        it one unit, that gives u u′. Groups or weights that are no survey's give Σ u u′ alone.
        """
        design = self._design
        strata = np.zeros(len(design.y), np.intp) if design.sampling_strata is None else design.sampling_strata
        units = design.units_by_stratum if design.is_survey else np.ones(1)
        over = np.divide(1.0, units - 1, out=np.zeros(len(units)), where=units > 1)[strata]
        counts = 1.0 if design.counts is None or design.groups is not None else design.counts
        # With one stratum, s is zero.
        by_stratum = [Totals(strata, np.sqrt(over), -1)] if len(units) > 1 else []
        return [Totals(design.groups, np.sqrt((1 + over) / counts)), *by_stratum]

    def variances(self, predictor: FloatArray, weights: FloatArray) -> FloatArray:
        """That of one observation of the target, in each row. A row's count is so many observations."""
        design = self._design
        eta = predictor if design.offset is None else predictor + design.offset
        return design.family.link.slope(eta) ** 2 / weights * (1 if design.counts is None else design.counts)

    def applied(self, fit: Fit, scores: Scores) -> Fit:
        design = self._design
        with threads_for(scores.effects.size * len(scores.rows)):
            if design.groups is None or design.is_survey or not scores.effects.size:
                covariance = seen = _linearised(scores, *self.terms)
                freedom: Freedom = FixedFreedom(design_df(design, fit) if design.is_survey else np.inf)
            else:
                seen, covariance, freedom = self._cr2(design.groups[scores.rows], scores)
        rank = _effective_rank(fit, design, seen) if design.is_design_based else None
        return replace(
            fit, covariance=covariance, naive_covariance=fit.covariance, effective_rank=rank, freedom=freedom
        )

    def _cr2(self, groups: IntArray, scores: Scores) -> tuple[FloatArray, FloatArray, Freedom]:
        """The sandwich, the covariance with the noise that it cannot see, and how well that is known.

        Near its estimate, every fit is a weighted least-squares one, and that gives the groups' leverages.
        """
        design, working = self._design, scores.working()
        self._stacks = self._stacks or stacks_of(groups)
        weights, variances = working.weights.clip(_LEAST_WEIGHT), None
        if design.family.observed(design) is not None:
            variances = self.variances(working.predictor, weights)
            variances = variances if np.ptp(variances) else None
        roots, equations = np.sqrt(weights), len(working.slopes)
        leverages = Leverages(working.columns * roots, (working.slopes / roots).T, variances, self._stacks)
        effects, count = scores.effects, scores.effects.shape[1]
        changes, unseen = (
            each.reshape(-1, equations * each.shape[1])[:, :count].T for each in (leverages.changes, leverages.unseen)
        )
        influences = effects @ (_totals(scores.scores, groups)[:, groups[leverages.members]] + changes)
        # An estimate's contrast is how it depends on the residuals of its own equation.
        own = effects.reshape(equations, len(effects) // equations, -1, equations).diagonal(axis1=0, axis2=3)
        contrasts = own.transpose(2, 0, 1).reshape(len(effects), -1) @ leverages.root.T[: count // equations]
        seen, unseen = influences @ influences.T, effects @ unseen
        return seen, seen + unseen @ unseen.T, ClusterFreedom(leverages, np.nan_to_num(contrasts), equations)


@dataclass(frozen=True, eq=False)
class ClusterFreedom(Freedom):
    """Satterthwaite's degrees of freedom for one coefficient, and the HTZ test for several."""

    leverages: Leverages
    #: Each entry of the covariance in the basis of `leverages`, (entries, basis).
    entries: FloatArray
    equations: int

    @np.errstate(all="ignore")
    def of(self, contrasts: FloatArray, every_equation: bool) -> tuple[FloatArray, FloatArray]:
        equations = self.equations if every_equation else 1
        with threads_for(len(self.leverages.members) * self.entries.shape[1] ** 3):
            wishart = self.leverages.degrees_of_freedom(contrasts @ self.entries, equations)
        df = wishart - contrasts.shape[1] * equations + 1
        return df, df / wishart

    def mapped(self, change: Callable[[FloatArray], FloatArray]) -> ClusterFreedom:
        return replace(self, entries=change(self.entries))


def design_df(design: Design, fit: Fit) -> float:
    """As in R's survey: the sampling units, less the strata, less all coefficients but one."""
    return design.survey_df + 1 - int(np.count_nonzero(~np.isnan(fit.coefficients)))


def _totals(scores: FloatArray, codes: IntArray) -> FloatArray:
    """The sums of the scores, (parameters, rows), by code."""
    return np.array([np.bincount(codes, each) for each in scores], float).reshape(-1, codes.max() + 1)


def _linearised(scores: Scores, units: Totals, strata: Totals | None = None) -> FloatArray:
    rows, totals = scores.rows, scores.scores
    if units.codes is not None:  # Any row of a group then stands for it.
        totals = _totals(totals, groups := units.codes[rows])
        rows = np.zeros(totals.shape[1], np.intp)
        rows[groups] = scores.rows
    influences, between = scores.effects @ totals, np.zeros(())
    if strata is not None and strata.codes is not None:
        sums = _totals(influences * strata.scale[rows], strata.codes[rows])
        between = sums @ sums.T
    influences *= units.scale[rows]
    return np.asarray(influences @ influences.T - between)


def _effective_rank(fit: Fit, design: Design, sandwich: FloatArray) -> float:
    """The slopes count as the sum of their design effects (Lumley and Scott 2015)."""
    entries = fit.slope_entries(design.has_intercept).ravel()
    entries = entries[~np.isnan(fit.coefficients.ravel()[entries])]
    block = np.ix_(entries, entries)
    if not np.isfinite(naive := fit.covariance[block]).all():
        return np.nan
    root = whitening(naive)
    return fit.rank - len(entries) + float(np.vdot(root @ sandwich[block], root))
