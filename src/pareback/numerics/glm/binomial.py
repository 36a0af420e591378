"""The binomial likelihood under any link, for single outcomes or for the share of successes in several trials."""

from __future__ import annotations

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.numerics.glm.curvature import Diagonal
from pareback.numerics.glm.likelihoods import SETTLED, Likelihood
from pareback.numerics.glm.links import LOGIT, BinaryLink, Logit

#: Rows of equal weight share one logarithm between so many, since a logarithm costs ten times a product.
_ROWS_TO_A_LOG = 16


class Binomial(Likelihood):
    """`y` is the share of successes, and `weights` include the trials.

    A row's value is its weight times y times the link's loss for a success, plus 1 - y times that for a failure, less
    the least that this sum can be.
    """

    def __init__(
        self,
        y: FloatArray,
        weights: FloatArray | None = None,
        offset: FloatArray | None = None,
        link: BinaryLink = LOGIT,
    ) -> None:
        super().__init__(y, weights, offset)
        self.link, self.bounded = link, isinstance(link, Logit)
        has_shares = bool((y * (1 - y)).any())
        #: Minus the log likelihood of a trial in the saturated model.
        self.entropy = -sum(each * np.log(each + (each == 0)) for each in (y, 1 - y)) if has_shares else 0.0
        self.resolution += has_shares * 1e-15 * float(np.linalg.norm(self.weights))  # Many trials round coarsely.
        # Plain logistic regression is most of the work of most searches. Its rows have one loss each, not two.
        self._signs = 1.0 - 2.0 * y if self.bounded and not has_shares else None
        self._signed_weights = self.weights * (1.0 - 2.0 * y)
        self._log_groups = np.arange(0, len(y), _ROWS_TO_A_LOG) if weights is None else None

    def evaluate(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        if self._signs is not None:
            odds = self._with_offset(eta) * self._signs  # The odds against the observed class.
            total = np.exp(odds, out=odds) + 1.0
            odds /= total
            odds *= self._signed_weights
            if self._log_groups is None:
                values = self._total(np.log(total, out=total))
            else:
                values = np.log(np.multiply.reduceat(total[:, 0], self._log_groups, axis=1)).sum(axis=1)
            if values[values.argmax()] < np.inf:
                return values, odds
        losses, slopes, _ = self._terms(eta)
        return self._total(losses), slopes * self.weights

    def curvature(self, eta: FloatArray) -> Diagonal:
        if not self.bounded:
            return Diagonal(self.weights * self._terms(eta[0])[2])
        odds = np.exp(-np.abs(self._with_offset(eta[0])))
        return Diagonal(self.weights * odds / np.square(1.0 + odds))

    def information(self, eta: FloatArray) -> Diagonal | None:
        """It is p'² / (p (1 - p)), which under the logit is the curvature."""
        if self.bounded:
            return None
        eta = self._with_offset(eta[0])
        return Diagonal(-self.weights * self.link.success(eta).slope * self.link.failure(eta).slope)

    def information_slope(self, eta: FloatArray) -> FloatArray:
        if self.bounded:
            return -self.curvature(eta).weights * np.tanh(self._with_offset(eta[0]) / 2)
        success, failure = self.link.success(eta := self._with_offset(eta[0])), self.link.failure(eta)
        return -self.weights * (success.bend * failure.slope + success.slope * failure.bend)

    def losses(self, eta: FloatArray) -> FloatArray:
        return self.weights * self._terms(eta[0])[0]

    def part(self, rows: IntArray) -> Binomial:
        return Binomial(self.y[rows], self.weights[rows], None if self.offset is None else self.offset[rows], self.link)

    def intercepts(self) -> FloatArray:
        share = min(max(float(self.weights @ self.y) / self.size, SETTLED), 1 - SETTLED)
        return np.array([self.link.predictor(share) - (0.0 if self.offset is None else self.offset.mean())])

    def _terms(self, eta: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Each row's value for one trial, with its first and second derivatives."""
        eta = self._with_offset(eta)
        outcomes = zip(self.link.success(eta), self.link.failure(eta), strict=True)
        losses, slopes, bends = (self.y * success + (1 - self.y) * failure for success, failure in outcomes)
        return losses - self.entropy, slopes, bends
