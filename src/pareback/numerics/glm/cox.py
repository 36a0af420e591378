"""Cox's partial likelihood, with Efron's rule for ties, strata and delayed entry."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.numerics.glm.curvature import Diagonal
from pareback.numerics.glm.likelihoods import Likelihood
from pareback.numerics.glm.risk_sets import DelayedRiskSets, RiskSets

#: Predictors that span less than this can share one shift without underflow.
_SAFE_RANGE = 300.0
#: Running sums are made for a few columns at a time, so that they stay in the cache.
_BLOCK_CELLS = 1 << 16


class Cox(Likelihood):
    """The rows and `starts` come from `risk_order`.

    `weights` include the `counts`: a row with a count of 2 is a tie of two rows with half its weight each.
    With `entry`, which must be before `time`, a row is at risk on (entry, time].

    The value is the weighted sum, over Efron's terms, of the log of the total risk exp(eta) in each, less the weighted
    sum of the events' predictors, less the least that this can be (Efron 1977; Therneau and Grambsch 2000).
    """

    has_intercept, bounded = False, True

    def __init__(
        self,
        time: FloatArray,
        event: FloatArray,
        starts: IntArray,
        weights: FloatArray | None = None,
        offset: FloatArray | None = None,
        counts: FloatArray | None = None,
        entry: FloatArray | None = None,
    ) -> None:
        super().__init__(event, weights, offset)
        rows = time, event > 0, starts, counts
        sets = RiskSets(*rows) if entry is None else DelayedRiskSets(*rows, entry)
        self.sets, self._deaths = sets, self.weights * event
        self.size = float(self._deaths.sum())
        self.resolution += 1e-14 * self.size
        tie_weights = np.add.reduceat(self._deaths, sets.firsts)
        self.term_weights = sets.portion * tie_weights[sets.tie]
        self.least = float(tie_weights @ np.log(tie_weights))
        #: What a value lacks of minus the log partial likelihood. With it taken out, a perfect order scores 0.
        self.saturated = self.least + float(self.term_weights @ np.log(sets.share))

    def evaluate(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        rows = self._with_offset(eta)[:, 0]
        if len(rows) == 1 or self.spread(rows[:, None]).max() < _SAFE_RANGE:
            return self._from_risks(Risks(self, rows))
        values, slopes = zip(*(self.evaluate(each[None]) for each in eta), strict=True)
        return np.concatenate(values), np.concatenate(slopes)

    def expand(self, eta: FloatArray) -> tuple[float, FloatArray, Callable[[], Risks]]:
        risks = self.curvature(eta[0])
        values, slopes = self._from_risks(risks)
        return values.item(), slopes, lambda: risks

    def curvature(self, eta: FloatArray) -> Risks:
        return Risks(self, self._with_offset(eta))

    def scores(self, eta: FloatArray, columns: FloatArray) -> FloatArray:
        """Minus the weighted score residuals, with Efron's rule as in R's `coxph`."""
        risks, sets = self.curvature(eta), self.sets
        means = risks.means(columns)
        by_tie = np.add.reduceat(means * sets.portion, sets.tie.searchsorted(np.arange(len(sets.firsts))), axis=1)
        own = by_tie[:, sets.firsts.searchsorted(np.arange(len(self.y)), "right") - 1]
        return columns * risks.expected - risks.share_out(means * self.term_weights) - self._deaths * (columns - own)

    def spread(self, change: FloatArray) -> FloatArray:
        rows = change[:, 0]
        return np.asarray(np.maximum.reduce(rows, 1) - np.minimum.reduce(rows, 1))

    def _from_risks(self, risks: Risks) -> tuple[FloatArray, FloatArray]:
        values = np.log(risks.totals) @ self.term_weights - risks.lowered @ self._deaths - self.least
        return values, (risks.expected - self._deaths)[:, None]


class Risks:
    """The rows' risks under some models, (models, rows). For one model, it is the curvature too."""

    def __init__(self, cox: Cox, eta: FloatArray) -> None:
        self._sets, self._term_weights = cox.sets, cox.term_weights
        #: The predictors less their greatest, so that no risk overflows.
        self.lowered = eta - np.maximum.reduce(eta, 1)[:, None]
        if self.lowered.item(self.lowered.argmin()) > -_SAFE_RANGE:
            self._risks = np.exp(self.lowered)
        else:
            self._sets, self.lowered, self._risks = cox.sets.shifted(self.lowered)
        self._risks *= cox.weights
        #: The total risk in each term.
        self.totals = self._sets.sums(self._risks)
        #: Each row's expected events.
        self.expected = self.share_out(self._term_weights)

    def share_out(self, amounts: FloatArray) -> FloatArray:
        """Share each term's amount among its rows, in proportion to their risks."""
        return np.asarray(self._sets.scatter(amounts / self.totals) * self._risks)

    def means(self, columns: FloatArray) -> FloatArray:
        """Each column's mean in each term, weighted by the risks."""
        return self._sets.sums(columns * self._risks) / self.totals

    def by_row(self) -> FloatArray:
        return np.asarray(self.expected[0])

    def working(self, columns: FloatArray) -> FloatArray:
        """Each row less the mean of the risk sets that it was in; and ones, for the level of the baseline hazard."""
        means = self.share_out(self.means(columns) * self._term_weights) / self.expected.clip(np.finfo(float).tiny)
        return np.vstack([columns - means, np.ones_like(self.expected)])

    def gram(self, left: FloatArray, right: FloatArray) -> FloatArray:
        """The Hessian is the sum, over the terms, of the columns' covariance in each under its rows' risks."""
        if left is not right:
            means = self.means(right) * self._term_weights
            return np.asarray(left @ (right * self.by_row() - self.share_out(means)).mT)
        # The mean products less the products of the means.
        step, roots = max(_BLOCK_CELLS * len(left) // max(left.size, 1), 1), np.sqrt(self._term_weights)
        means = np.concatenate([self.means(left[at : at + step]) * roots for at in range(0, len(left) or 1, step)])
        return np.asarray(Diagonal(self.by_row()).gram(left, left) - means @ means.mT)
