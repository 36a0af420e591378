"""The likelihood of proportional odds: logit P(y <= j) = cut j - eta."""

import numpy as np

from pareback.core.arrays import FloatArray
from pareback.numerics.glm.curvature import Bordered
from pareback.numerics.glm.likelihoods import Likelihood

#: Above this, log(1 + exp(z)) is z.
_LINEAR = 300.0


class ProportionalOdds(Likelihood):
    """The levels are the values that `y` takes. The first cut is 0, and the others are the ancillary parameters.

    A level's probability is that of being under its upper cut, times that of being over its lower cut, times
    1 - exp(-gap). So each row is two logistic terms, and a barrier that keeps the cuts in order.
    """

    def __init__(self, y: FloatArray, weights: FloatArray | None = None, offset: FloatArray | None = None) -> None:
        super().__init__(y, weights, offset)
        level = np.unique(y, return_inverse=True)[1]
        self._totals = np.bincount(level, self.weights, 2)
        self.ancillary = count = len(self._totals) - 2
        inner = np.arange(1, count + 1)[:, None]
        #: How each row's two terms, upper and lower, move with the cuts. The end levels lack one term each.
        self._sides = np.array([(level == inner) * -1.0, (level == inner + 1) * 1.0])
        self._absent = np.where([level == count + 1, level == 0], -np.inf, 0.0)
        self._to_gaps = np.eye(count) - np.eye(count, k=-1)

    def evaluate(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        losses, (upper, lower), gaps = self._terms(eta[:, 0])
        values = losses @ self.weights - np.log(-np.expm1(-gaps)) @ self._totals[1:-1]
        by_cut = upper @ self._sides[0].T + lower @ self._sides[1].T
        by_cut -= self._totals[1:-1] / np.expm1(gaps) @ self._to_gaps
        return values, np.hstack([upper - lower, by_cut])[:, None]

    def curvature(self, eta: FloatArray) -> Bordered:
        _, misses, gaps = self._terms(eta)
        bends, odds = misses * (1 - misses / self.weights).clip(0), 1 / np.expm1(gaps[0])
        upper, lower = self._sides * bends
        corner = self._to_gaps.T * (self._totals[1:-1] * odds * (1 + odds)) @ self._to_gaps
        return Bordered(bends.sum(axis=(0, 1)), upper - lower, corner + np.diag((lower - upper).sum(axis=1)))

    def row_derivatives(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        misses = self._misses(self._logits(eta[None]))[0][:, 0]
        return misses[0] - misses[1], (misses * (1 - misses / self.weights).clip(0)).sum(axis=0)

    def ancillary_scores(self, eta: FloatArray) -> FloatArray:
        _, misses, gaps = self._terms(eta)
        barrier = self._to_gaps.T / np.expm1(gaps) @ self._sides[0] * self.weights
        return np.asarray((self._sides * misses).sum(axis=0) + barrier)

    def intercepts(self) -> FloatArray:
        totals = np.maximum(self._totals, self.resolution)
        cuts = np.log(totals.cumsum()[:-1] / totals[::-1].cumsum()[-2::-1])
        return np.append(-cuts[0] - (0.0 if self.offset is None else self.offset.mean()), cuts[1:] - cuts[0])

    def _terms(self, eta: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """For (models, rows and cuts): the rows' logistic losses, their weighted chances of each miss, and the gaps."""
        logits = self._logits(eta)
        beyond = np.maximum(logits.max(axis=0) - _LINEAR, 0.0)
        misses, totals = self._misses(logits)
        return np.log(totals[0] * totals[1]) + beyond, misses, eta[:, len(self.y) :] @ self._to_gaps.T

    def _logits(self, eta: FloatArray) -> FloatArray:
        """The log odds of each miss, (2, models, rows)."""
        rows, cuts = self._with_offset(eta[:, : len(self.y)]), eta[:, len(self.y) :]
        logits = cuts @ self._sides + self._absent[:, None]
        logits[0] += rows
        logits[1] -= rows
        return np.asarray(logits)

    def _misses(self, logits: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The weighted chances, which overwrite `logits`, and 1 plus the odds."""
        odds = np.exp(logits.clip(-2 * _LINEAR, _LINEAR, out=logits), out=logits)
        totals = odds + 1.0
        odds *= self.weights / totals
        return odds, totals
