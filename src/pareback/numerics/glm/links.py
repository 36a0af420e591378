"""Links: how a linear predictor becomes a mean."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import scipy

from pareback.core.arrays import FloatArray

#: The exponential of this, and its square, are still finite.
_LARGE = 300.0


class Link(ABC):
    name: str

    @abstractmethod
    def mean(self, eta: FloatArray) -> FloatArray:
        """The inverse of the link."""

    @abstractmethod
    def slope(self, eta: FloatArray) -> FloatArray:
        """The derivative of `mean`."""


class Identity(Link):
    name = "identity"

    def mean(self, eta: FloatArray) -> FloatArray:
        return eta

    def slope(self, eta: FloatArray) -> FloatArray:
        return np.ones_like(eta)


class Log(Link):
    name = "log"

    @np.errstate(over="ignore")
    def mean(self, eta: FloatArray) -> FloatArray:
        return np.exp(eta)

    slope = mean


class Loss(NamedTuple):
    """Minus the log of an outcome's probability, with its first and second derivatives by the predictor."""

    value: FloatArray
    slope: FloatArray
    bend: FloatArray


class BinaryLink(Link):
    """A link for a probability. It gives each outcome's loss directly, since 1 - p has no digits left when p is near 1.

    Both losses must be convex, so that a fit has one maximum.
    """

    #: What the exponential of a coefficient is, if it means anything.
    ratio_name: str | None = None
    #: The variance of the distribution whose distribution function is the link's inverse.
    latent_variance: float

    @abstractmethod
    def predictor(self, chance: float) -> float:
        """The link itself."""

    @abstractmethod
    def success(self, eta: FloatArray) -> Loss: ...

    def failure(self, eta: FloatArray) -> Loss:
        """This serves a link that is symmetric about 0."""
        value, slope, bend = self.success(-eta)
        return Loss(value, -slope, bend)

    @np.errstate(invalid="ignore")
    def mean(self, eta: FloatArray) -> FloatArray:
        return np.exp(-self.success(eta).value)

    def slope(self, eta: FloatArray) -> FloatArray:
        loss = self.success(eta)
        return -loss.slope * np.exp(-loss.value)

    def log_odds(self, eta: FloatArray) -> FloatArray:
        return self.failure(eta).value - self.success(eta).value


class Logit(BinaryLink):
    """p = 1 / (1 + exp(-eta))."""

    name, ratio_name = "logit", "odds ratio"
    latent_variance = math.pi**2 / 3

    def predictor(self, chance: float) -> float:
        return math.log(chance / (1 - chance))

    def success(self, eta: FloatArray) -> Loss:
        odds = np.exp(-np.abs(eta))  # Those of the less likely outcome.
        likelier = 1 / (1 + odds)
        miss = np.where(eta > 0, odds, 1.0) * likelier
        return Loss(np.log1p(odds) - np.minimum(eta, 0.0), -miss, odds * likelier**2)

    def slope(self, eta: FloatArray) -> FloatArray:
        odds = np.exp(-np.abs(eta))
        return np.asarray(odds / np.square(1 + odds))

    def log_odds(self, eta: FloatArray) -> FloatArray:
        return eta


class Probit(BinaryLink):
    """p = Φ(eta), the standard normal distribution function."""

    name, latent_variance = "probit", 1.0

    def predictor(self, chance: float) -> float:
        return float(scipy.special.ndtri(chance))

    def success(self, eta: FloatArray) -> Loss:
        ratio = math.sqrt(2 / math.pi) / scipy.special.erfcx(-eta / math.sqrt(2))  # φ / Φ, which cannot underflow
        return Loss(-scipy.special.log_ndtr(eta), -ratio, (ratio * (ratio + eta)).clip(0, 1))


class ComplementaryLogLog(BinaryLink):
    """p = 1 - exp(-exp(eta)): the chance of an event within a period, when the cumulative hazard is exp(eta)."""

    name, ratio_name = "cloglog", "hazard ratio"
    latent_variance = math.pi**2 / 6

    def predictor(self, chance: float) -> float:
        return math.log(-math.log1p(-chance))

    def success(self, eta: FloatArray) -> Loss:
        hazard = np.exp(eta.clip(-_LARGE, _LARGE))
        chance = -np.expm1(-hazard)
        ratio = hazard * np.exp(-hazard) / chance
        return Loss(-np.log(chance) - np.minimum(eta + _LARGE, 0.0), -ratio, (ratio * (hazard / chance - 1)).clip(0))

    def failure(self, eta: FloatArray) -> Loss:
        hazard = np.exp(np.minimum(eta, _LARGE))
        return Loss(hazard, hazard, hazard)


IDENTITY, LOG, LOGIT, PROBIT, CLOGLOG = Identity(), Log(), Logit(), Probit(), ComplementaryLogLog()
