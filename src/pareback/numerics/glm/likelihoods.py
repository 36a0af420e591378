"""Likelihoods as functions of the linear predictor, for many models at once.

A predictor `eta` has the shape (models, equations, rows). A *value* is half a deviance. Columns are held as the rows
of a matrix, and coefficient number `column * equations + equation` belongs to that column and equation.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.numerics.glm.curvature import Coupled, Curvature, Diagonal

#: A value is settled when less than this share of it is left to gain: a hundredth of what counts as a tie.
SETTLED = 1e-12


class Likelihood(ABC):
    """A subclass gives `evaluate` and `curvature`, and `intercepts` for a good start. All neighbours of a model are
    then fitted together, by `descent`, and any that it cannot settle by `newton`. A value is never negative, and is
    NaN or infinite where the parameters are not allowed.
    """

    equations = 1
    has_intercept = True
    #: Declare this only with a proof that the value is convex, and that a change of the predictor scales its curvature
    #: by at most exp(`spread` of the change). Sums of exponentials and of log-sum-exps have it (Bach 2010, "Self-
    #: concordant analysis for logistic regression", Electronic Journal of Statistics 4). It turns on the bounds in
    #: `neighbourhood`. Without it, every candidate is fitted and every step is checked.
    bounded = False
    #: How many parameters are not slopes, such as a log θ or the gaps between thresholds. Each is one more entry of
    #: `eta`, after the rows, and of the derivative; its coefficient follows the intercept. They need one equation, and
    #: must not depend on the columns' origins, which the intercept takes up. `curvature.Bordered` is their curvature.
    #: One may grow without end, as θ does for Poisson counts. That is not separation, but no fit then starts from it.
    ancillary = 0

    def __init__(self, y: FloatArray, weights: FloatArray | None = None, offset: FloatArray | None = None) -> None:
        self.y, self.offset = y, offset
        self.weights = np.ones(len(y)) if weights is None else weights
        #: The order of the Hessian's entries for standardised columns.
        self.size = float(self.weights.sum())
        #: The least change of a value near zero that matters.
        self.resolution = SETTLED * self.size / len(y)

    @abstractmethod
    def evaluate(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each model's value, and its derivative by `eta`. Overflow gives a value that is not finite."""

    @abstractmethod
    def curvature(self, eta: FloatArray) -> Curvature:
        """The second derivatives at one model's predictor, (equations, rows)."""

    def expand(self, eta: FloatArray) -> tuple[float, FloatArray, Callable[[], Curvature]]:
        """One model's value and derivative, as `evaluate` gives them, and a function that gives its curvature."""
        values, slopes = self.evaluate(eta)
        return values.item(), slopes, lambda: self.curvature(eta[0])

    def row_derivatives(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The first and second derivatives by each row's predictor, for one model with one equation."""
        _, slopes, curvature = self.expand(eta[None, None])
        return slopes[0, 0, : len(self.y)], curvature().by_row()[: len(self.y)]

    def intercepts(self) -> FloatArray:
        """Where to start the intercept of each equation, and then the ancillary parameters."""
        return np.zeros(self.equations * self.has_intercept + self.ancillary)

    def information(self, eta: FloatArray) -> Curvature | None:
        """What tests and standard errors use in place of the `curvature`, if anything: the expected information."""
        return None

    def information_slope(self, eta: FloatArray) -> FloatArray:
        """The derivative of each row's expected information by its predictor. Random effects need it."""
        raise NotImplementedError

    def dispersion(self, eta: FloatArray, residual_df: float) -> float:
        """What the covariance is multiplied by."""
        return 1.0

    def scores(self, eta: FloatArray, columns: FloatArray) -> FloatArray:
        """Each row's part of the value's gradient, (coefficients, rows), for a sandwich covariance."""
        rows, slopes = len(self.y), self.evaluate(eta[None])[1][0]
        scores = (columns[:, None, :rows] * slopes[:, :rows]).reshape(-1, rows)
        return np.asarray(scores + columns[:, rows:] @ self.ancillary_scores(eta) if self.ancillary else scores)

    def losses(self, eta: FloatArray) -> FloatArray:
        """Each row's part of the value, or more. It lets `screen` rule out columns that have few non-zero rows."""
        return np.full(len(self.y), np.inf)

    def part(self, rows: IntArray) -> Likelihood | None:
        """The likelihood of some rows alone, whose value is then no greater. None if `screening` has no use for it."""
        return None

    def ancillary_scores(self, eta: FloatArray) -> FloatArray:
        """Each row's part of the derivative by the ancillary parameters, (ancillary, rows). Override it if any."""
        return np.empty((0, len(self.y)))

    def coupling(self) -> FloatArray:
        """The quadratic form that a ridge penalty takes in one column's coefficients."""
        return np.ones((1, 1))

    def spread(self, change: FloatArray) -> FloatArray:
        """The size of each model's change of predictor: the most that it changes in any row."""
        rows = change.reshape(len(change), -1)
        return np.asarray(np.maximum(np.maximum.reduce(rows, 1), -np.minimum.reduce(rows, 1)))

    @property
    def spreads_by_range(self) -> bool:
        """Whether only the differences between rows count in `spread`."""
        return not self.has_intercept

    def tolerance(self, value: float) -> float:
        """A gain smaller than this is not worth another step."""
        return SETTLED * abs(value) + self.resolution

    def _with_offset(self, eta: FloatArray) -> FloatArray:
        return eta if self.offset is None else eta + self.offset

    def _total(self, terms: FloatArray) -> FloatArray:
        return terms.reshape(len(terms), -1) @ self.weights

    def _log_mean_exp(self, logs: FloatArray) -> float:
        top = logs.max()
        return float(top + np.log(np.average(np.exp(logs - top), weights=self.weights)))


class Normal(Likelihood):
    """A row's value is (y - eta)² / 2."""

    def evaluate(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        excess = self._with_offset(eta) - self.y
        return self._total(np.square(excess)) / 2, excess * self.weights

    def curvature(self, eta: FloatArray) -> Diagonal:
        return Diagonal(self.weights)


class Poisson(Likelihood):
    """A row's value is y log(y / μ) - (y - μ), where μ = exp(eta)."""

    bounded = True

    def __init__(self, y: FloatArray, weights: FloatArray | None = None, offset: FloatArray | None = None) -> None:
        super().__init__(y, weights, offset)
        self.log_y = np.log(np.where(y > 0, y, 1.0))
        self._mean = float(self.weights @ y) / self.size or 1.0
        self.size *= self._mean
        self.resolution += 1e-15 * float(np.linalg.norm(self.weights * y))  # large counts round coarsely

    def evaluate(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        eta = self._with_offset(eta)
        excess = np.exp(eta)
        excess -= self.y
        terms = self.log_y - eta
        terms *= self.y
        terms += excess
        excess *= self.weights
        return self._total(terms), excess

    def curvature(self, eta: FloatArray) -> Diagonal:
        return Diagonal(self.weights * np.exp(self._with_offset(eta[0])))

    def information_slope(self, eta: FloatArray) -> FloatArray:
        return self.curvature(eta).weights

    def losses(self, eta: FloatArray) -> FloatArray:
        logs = self._with_offset(eta[0])
        return np.asarray(self.weights * (np.exp(logs) - self.y + self.y * (self.log_y - logs)))

    def intercepts(self) -> FloatArray:
        return np.array([np.log(self._mean) - (0.0 if self.offset is None else self._log_mean_exp(self.offset))])


class Gamma(Likelihood):
    """A row's value is y / μ - 1 - log(y / μ), where μ = exp(eta). That is at a dispersion of 1."""

    bounded = True

    def __init__(self, y: FloatArray, weights: FloatArray | None = None, offset: FloatArray | None = None) -> None:
        super().__init__(y, weights, offset)
        self._log_y = np.log(y) if offset is None else np.log(y) - offset
        self.resolution = 1e-26 * self.size  # criteria take the deviance's log, so a small one is no less important

    def evaluate(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        log_ratio = self._log_y - eta
        excess = np.expm1(log_ratio)
        value = self._total(np.subtract(excess, log_ratio, out=log_ratio))
        excess *= -self.weights
        return value, excess

    def curvature(self, eta: FloatArray) -> Diagonal:
        return Diagonal(self.weights * np.exp(self._log_y - eta[0]))

    def intercepts(self) -> FloatArray:
        return np.array([self._log_mean_exp(self._log_y)])

    def information(self, eta: FloatArray) -> Diagonal:
        return Diagonal(self.weights)

    def dispersion(self, eta: FloatArray, residual_df: float) -> float:
        pearson = float(self.weights @ np.square(np.expm1(self._log_y - eta[0])))
        return pearson / residual_df if residual_df > 0 else np.nan


class Multinomial(Likelihood):
    """`y` holds class codes. Class 0 is the reference, with a predictor of 0, and each other class has an equation.

    A row's value is the log of the sum of exp(eta) over the classes, less the predictor of its own class.
    """

    bounded = True

    def __init__(
        self, y: FloatArray, n_classes: int, weights: FloatArray | None = None, offset: FloatArray | None = None
    ) -> None:
        super().__init__(y, weights, offset)
        self.equations = n_classes - 1
        self._observed = (y == np.arange(1, n_classes)[:, None]) * self.weights

    def evaluate(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        eta = self._with_offset(eta)
        shares, log_total = self._shares(eta)
        shares *= self.weights
        shares -= self._observed
        # Row by row: the two sums are large and nearly cancel when classes separate.
        log_total *= self.weights
        log_total -= np.einsum("ken,en->kn", eta, self._observed)
        return log_total.sum(axis=1), shares

    def curvature(self, eta: FloatArray) -> Coupled:
        return Coupled(self._shares(self._with_offset(eta)[None])[0][0], self.weights)

    def intercepts(self) -> FloatArray:
        totals = np.maximum(np.bincount(self.y.astype(int), self.weights, self.equations + 1), self.resolution)
        return np.asarray(np.log(totals[1:] / totals[0]))

    def losses(self, eta: FloatArray) -> FloatArray:
        eta = self._with_offset(eta)
        return np.asarray(self._shares(eta[None])[1][0] * self.weights - (eta * self._observed).sum(axis=0))

    def coupling(self) -> FloatArray:
        """As if every class, the reference too, had its own penalised coefficient."""
        return np.eye(self.equations) - 1 / (self.equations + 1)

    def spread(self, change: FloatArray) -> FloatArray:
        return np.asarray((change.max(axis=1, initial=0.0) - change.min(axis=1, initial=0.0)).max(axis=1))

    @staticmethod
    def _shares(eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The probability of each class but the reference, and the log of each row's sum of exp(eta)."""
        top = eta.max(axis=1, initial=0.0)
        shares = eta - top[:, None]
        total = np.exp(shares, out=shares).sum(axis=1)
        total += np.exp(-top)
        shares /= total[:, None]
        return shares, np.log(total, out=total) + top
