"""The negative binomial likelihood, with the log link and an estimated θ."""

import math

import numpy as np
import scipy

from pareback.core.arrays import FloatArray
from pareback.numerics.glm.curvature import Bordered, Diagonal
from pareback.numerics.glm.likelihoods import Likelihood, Poisson

#: The coefficient of each power in Stirling's series, and the argument from which it is exact to rounding.
_STIRLING, _SERIES_FROM = {-1: 1 / 12, -3: -1 / 360, -5: 1 / 1260, -7: -1 / 1680, -9: 1 / 1188}, 15.0
#: Counts are all but Poisson while their mean over θ is below this.
_SLIGHT = 1e-3
#: Beyond this size of the log mean, a row's deviance is linear in it.
_LINEAR = 300.0
#: A plain logarithm's rounding, times a count or a θ below this, is well inside a fit's tolerance.
_MODEST = 500.0


def theta_of(root: FloatArray) -> FloatArray:
    """From the ancillary parameter. It acts as a log where θ is small, and it is 0 at the Poisson limit, so that
    counts with no overdispersion have an ordinary minimum there."""
    return np.asarray(1 / (np.square(np.sinh(root)) + 1e-30))


class NegativeBinomial(Likelihood):
    """A value is half the deviance at its own θ, plus what that θ costs the saturated model against Poisson's.

    Neither part subtracts large numbers, so huge counts keep their digits, and the value tends to Poisson's as θ grows.
    """

    ancillary = 1

    def __init__(self, y: FloatArray, weights: FloatArray | None = None, offset: FloatArray | None = None) -> None:
        super().__init__(y, weights, offset)
        self._counts, which = np.unique(y, return_inverse=True)
        self._count_weights = np.bincount(which, self.weights)
        poisson = Poisson(y, weights, offset)
        intercept, self._mean = poisson.intercepts()[0], poisson.size / self.size
        mean = np.exp(self._with_offset(np.full(len(y), intercept)))
        self._squares = float(self.weights @ np.square(mean))
        excess = max(self.weights @ (np.square(y - mean) - mean) / self._squares, 0.25 / self._mean)
        self._start = np.array([intercept, math.asinh(math.sqrt(excess))])
        self.size = float(self.weights @ (mean / (1 + mean * excess)))
        self.resolution += 1e-14 * float(np.linalg.norm(self.weights * np.sqrt(y)))

    def evaluate(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        (deviances, slopes, by_log), root = self._terms(eta), eta[:, 0, -1]
        theta = theta_of(root)
        value, slope = (self._saturated(theta[:, None], order) @ self._count_weights for order in (0, 1))
        slope += self._total(by_log)
        # Where the limit is a maximum, a fit beside it would pass for converged. So that place is ruled out, as is the
        # mirror image of the parameter's range.
        barred = np.where(self._mean < _SLIGHT * theta, _SLIGHT * slope * theta**2 > self._squares, root < 0)
        slopes = np.concatenate([slopes * self.weights, (-slope * theta * np.sinh(2 * root))[:, None, None]], axis=2)
        return np.where(barred, np.inf, value + self._total(deviances)), slopes

    def curvature(self, eta: FloatArray) -> Bordered:
        """Always positive, though the value is not convex. θ is orthogonal to the slopes on average, so to leave out
        their cross terms costs little. Its own curvature is raised where it would allow too long a step."""
        (mean, theta), (_, slopes, by_log), root = self._parameters(eta[0]), self._terms(eta[0]), eta[0, -1]
        slope = self.weights @ by_log + self._saturated(theta, 1) @ self._count_weights
        bend = slope + self._saturated(theta, 2) @ self._count_weights - self.weights @ (slopes**2 / (self.y + theta))
        corner = (bend + slope) * (theta * np.sinh(2 * root)) ** 2 - 2 * slope * theta * np.cosh(2 * root)
        return self._apart(
            _curvatures(self.y, mean, theta), np.maximum(corner, 2 * abs(slope) * theta * np.cosh(root) ** 2)
        )

    def row_derivatives(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        return _row_derivatives(self, *self._parameters(eta))

    def information(self, eta: FloatArray) -> Bordered:
        """That at a known θ, as in R. The entry of θ only holds its place."""
        mean, theta = self._parameters(eta[0])
        return self._apart(mean * theta / (mean + theta), np.array([self.size]))

    def ancillary_scores(self, eta: FloatArray) -> FloatArray:
        """None counts, as θ is taken for known."""
        return np.zeros((1, len(self.y)))

    def intercepts(self) -> FloatArray:
        return self._start

    def saturated(self, theta: float) -> float:
        """The part of the value that depends on θ alone."""
        return float(self._saturated(np.array(theta), 0) @ self._count_weights)

    def slope_by_log_theta(self, eta: FloatArray) -> float:
        """The derivative of one model's value."""
        by_count = self._saturated(theta_of(eta[0, 0, -1]), 1) @ self._count_weights
        return float(self._total(self._terms(eta)[2]).item() + by_count)

    def _parameters(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        return np.exp(np.minimum(self._with_offset(eta[..., :-1]), _LINEAR)), theta_of(eta[..., -1:])

    def _terms(self, eta: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Half of each row's deviance at its θ, and the derivatives of that by the predictor and by log θ."""
        theta = theta_of(eta[..., -1:])
        with_theta, with_y, slopes = _deviance_parts(self.y, self._with_offset(eta[..., :-1]), theta)
        by_log = with_theta - slopes
        if _SLIGHT * theta.max() > self._mean:  # That difference cancels, so take its series.
            relative = slopes / theta
            by_log = np.where(np.abs(relative) < 1e-5, slopes * relative * (1 / 2 + relative / 3), by_log)
        return np.subtract(with_theta, with_y, out=with_y), slopes, by_log

    def _apart(self, rows: FloatArray, corner: FloatArray) -> Bordered:
        return Bordered(self.weights * rows, np.zeros((1, len(rows))), corner[None])

    def _saturated(self, theta: FloatArray, order: int) -> FloatArray:
        """The saturated model's loss for each distinct count, or its derivative by θ times θ to the `order`."""
        y, total = self._counts, self._counts + theta
        main = (np.log1p(y / theta), -y / total, y / total * (1 + theta / total))[order] / 2
        return np.asarray(main + theta**order * (_remainder(theta, order) - _remainder(total, order)))


class KnownTheta(Likelihood):
    """Half the deviance of a negative binomial model at a fixed θ. It is convex, being a binomial's in disguise."""

    bounded = True

    def __init__(self, free: NegativeBinomial, theta: float) -> None:
        super().__init__(free.y, free.weights, free.offset)
        self._theta, self._intercept = np.array(theta), free.intercepts()[:1]
        self.size, self.resolution = free.size, free.resolution

    def evaluate(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        with_theta, with_y, slopes = _deviance_parts(self.y, self._with_offset(eta), self._theta)
        return self._total(with_theta - with_y), slopes * self.weights

    def curvature(self, eta: FloatArray) -> Diagonal:
        return Diagonal(self.row_derivatives(eta[0])[1])

    def row_derivatives(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        return _row_derivatives(self, np.exp(np.minimum(self._with_offset(eta), _LINEAR)), self._theta)

    def intercepts(self) -> FloatArray:
        return self._intercept


def _deviance_parts(y: FloatArray, logs: FloatArray, theta: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Two terms whose difference is half of each row's deviance, and the derivative of that by the log of the mean μ.

    They are θ log((μ + θ) / (y + θ)) and y log(μ (y + θ) / (y (μ + θ))). While y and θ are modest, one
    logarithm serves both. Otherwise each is taken of a greater number over a lesser one, which loses no digits however
    near or far they are.
    """
    extreme = max(logs.max(), -logs.min()) > _LINEAR
    mean = np.exp(logs.clip(-_LINEAR, _LINEAR) if extreme else logs)
    error, total = mean - y, mean + theta
    if max(y.max(), theta.max()) < _MODEST and not extreme:
        ratio = np.log(total / (y + theta))
        return theta * ratio, y * (logs - np.log(np.maximum(y, 1)) - ratio), theta * error / total
    size, less, more = np.abs(error), np.minimum(mean, y), np.maximum(mean, y)
    with_theta = np.copysign(theta * np.log1p(size / (less + theta)), error)
    with_y = np.copysign(y * np.log1p(theta * size / ((less + (y == 0)) * (more + theta))), error)
    if extreme:
        with_theta += theta * np.maximum(logs - _LINEAR, 0.0)
        with_y += y * np.minimum(logs + _LINEAR, 0.0)
    return with_theta, with_y, theta * error / total


def _row_derivatives(likelihood: Likelihood, mean: FloatArray, theta: FloatArray) -> tuple[FloatArray, FloatArray]:
    y, weights = likelihood.y, likelihood.weights
    return weights * theta * (mean - y) / (mean + theta), weights * _curvatures(y, mean, theta)


def _curvatures(y: FloatArray, mean: FloatArray, theta: FloatArray) -> FloatArray:
    """The second derivative of half of each row's deviance by the log of its mean."""
    return mean * theta / (mean + theta) * (y + theta) / (mean + theta)


def _remainder(z: FloatArray, order: int) -> FloatArray:
    """What Stirling's formula lacks of log Γ(z), or a derivative of that."""
    large, small = np.maximum(z, _SERIES_FROM), np.minimum(z, _SERIES_FROM)
    series = sum(c * math.prod(range(k, k - order, -1)) * large ** (k - order) for k, c in _STIRLING.items())
    if order == 0:
        exact = scipy.special.gammaln(small) - (small - 0.5) * np.log(small) + small - math.log(2 * math.pi) / 2
    elif order == 1:
        exact = scipy.special.digamma(small) - np.log(small) + 0.5 / small
    else:
        exact = scipy.special.zeta(2, small) - 1 / small - 0.5 / small**2
    return np.where(z < _SERIES_FROM, exact, series)
