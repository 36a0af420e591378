"""The search over θ that takes a negative binomial fit to its highest maximum.

The likelihood can have several maxima. With one large count, a large θ lets the slopes fit that count exactly, and a
small θ lets them ignore it. At a fixed θ, though, the value is convex in the slopes. So the *profile*, the least value
at each θ, holds every maximum, and it is a function of one number.

That number is the *level*, log(1 + the largest count / θ). It is 0 at the Poisson limit, and one unit of it changes no
row's variance by more than a factor of about e, so the profile is smooth on that scale.
"""

import math
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np
import scipy

from pareback.core.arrays import FloatArray
from pareback.numerics.glm.absorbed import Absorbed
from pareback.numerics.glm.negative_binomial import KnownTheta, NegativeBinomial, theta_of
from pareback.numerics.glm.newton import Model, Solution, newton

#: The distance between the levels that are tried.
_STEP = 1.0
#: The level that stands for the Poisson limit.
_LOWEST = 1e-6
#: The `tighten` of a fit at a fixed θ, which only has to show the shape of the profile.
_ROUGHLY = 1e4


class _ProfilePoint(NamedTuple):
    level: float
    value: float
    #: The derivative of the value by log θ. It has the opposite sign to that by the level.
    slope: float
    #: A start for the fit of all the parameters, from this θ and its best slopes.
    start: FloatArray


@np.errstate(all="ignore")
def highest_maximum(local: Solution, tighten: float) -> tuple[Solution, float]:
    """The best fit of the model of `local`, which may be any maximum or have failed, and the least value far from it.

    No model on a subset of the columns can go below that second value, other than at a θ near this fit's.
    """
    profile, best = _Profile(local), local
    points = profile.outwards()
    rivals = [point.value for point in points if profile.is_far(point)]
    # A minimum lies at the Poisson limit if the value rises from there, and wherever it falls and then rises.
    starts = [points[0].start] if points and points[0].level == _LOWEST and points[0].slope <= 0 else []
    for low, high in pairwise(points):
        if low.slope > 0 >= high.slope and not (local.converged and low.level < profile.centre < high.level):
            starts.append(profile.lowest_between(low, high).start)
    for start in starts:
        other = newton(local.model, start, tighten)
        if other.converged:
            rivals.append(max(other.value, best.value))
            best = other if other.value < best.value or not best.converged else best
    return best, min(rivals, default=math.inf)


class _Profile:
    def __init__(self, local: Solution) -> None:
        likelihood = local.model.likelihood
        self._absorbed = likelihood if isinstance(likelihood, Absorbed) else None
        likelihood = self._absorbed.inner if self._absorbed else likelihood
        assert isinstance(likelihood, NegativeBinomial)
        self._likelihood, self._model = likelihood, local.model
        # The model's second column and its last row belong to θ.
        self._columns = np.delete(local.model.columns[:, :-1], 1, axis=0)
        self._largest = max(float(self._likelihood.y.max()), 1.0)
        start = local.coefficients if local.converged else local.model.origin()
        self.centre = max(math.log1p(self._largest / float(theta_of(start[1]))), _LOWEST)
        self._known = _ProfilePoint(self.centre, local.value, 0.0, start) if local.converged else None

    def outwards(self) -> list[_ProfilePoint]:
        """Points on both sides of the local fit, by level, as far out as a lower value could lie.

        A value is the deviance plus the cost of the saturated model. Neither is negative, and the first rises with θ
        while the second falls. So once either alone passes the least far value, nothing further that way is lower.
        """
        centre = self._known or self.at(self.centre, None)
        points, least = [] if self._known else [centre], math.inf
        for direction in (-1, 1):
            point = centre
            for steps in count(1):
                if point.level == _LOWEST and direction < 0:
                    break
                point = self.at(max(self.centre + direction * steps * _STEP, _LOWEST), point)
                points.append(point)
                least = min(least, point.value) if self.is_far(point) else least
                saturated = self._likelihood.saturated(self._theta(point.level))
                if not (saturated if direction > 0 else point.value - saturated) <= least or point.level > 100:
                    break
        return sorted(points, key=lambda point: point.level)

    def is_far(self, point: _ProfilePoint) -> bool:
        return abs(point.level - self.centre) > _STEP / 2

    def lowest_between(self, low: _ProfilePoint, high: _ProfilePoint) -> _ProfilePoint:
        """The minimum between two points whose slopes differ in sign."""
        known = {low.level: low, high.level: high}

        def slope(level: float) -> float:
            return (known.get(level) or self.at(level, low)).slope

        return self.at(scipy.optimize.brentq(slope, low.level, high.level, xtol=1e-7), low)

    def at(self, level: float, near: _ProfilePoint | None) -> _ProfilePoint:
        theta = self._theta(level)
        known = KnownTheta(self._likelihood, theta)
        model = Model(self._absorbed.around(known) if self._absorbed else known, self._columns)
        fit = newton(model, None if near is None else np.delete(near.start, 1), _ROUGHLY)
        start = np.insert(fit.coefficients, 1, math.asinh(theta**-0.5))
        eta = self._model.predict(start[None])
        slope = self._likelihood.slope_by_log_theta(self._absorbed.completed(eta) if self._absorbed else eta)
        return _ProfilePoint(level, fit.value + self._likelihood.saturated(theta), slope, start)

    def _theta(self, level: float) -> float:
        return self._largest / math.expm1(level)
