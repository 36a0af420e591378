"""The families of counts: Poisson, and the negative binomial, whose variance is μ + μ² / θ."""

import math
from typing import Any, Self

import numpy as np
import scipy

from pareback.core.arrays import FloatArray
from pareback.core.errors import InputError
from pareback.data.column import Column
from pareback.numerics.glm.likelihoods import Poisson
from pareback.numerics.glm.negative_binomial import NegativeBinomial, theta_of
from pareback.numerics.glm.theta_profile import highest_maximum
from pareback.objectives.regression.arrays import DesignArrays
from pareback.objectives.regression.backends.likelihood.backend import LikelihoodBackend
from pareback.objectives.regression.family import Family, Fitting
from pareback.objectives.regression.fits import Fit
from pareback.objectives.regression.response import Response

#: A θ above this is the Poisson limit, but for rounding.
_ENDLESS = 1e9


class PoissonFamily(Family):
    name, backend = "poisson", LikelihoodBackend
    ratio_name = "rate ratio"
    mixed_tests: tuple[str, ...] = ("lr", "wald")
    can_saturate = True

    def read(self, columns: dict[str, Column], inferred: bool) -> tuple[Response, dict[str, Any]]:
        response, fields = super().read(columns, inferred)
        y = fields["y"]
        if (wrong := (y < 0) | (y != y.round())).any():
            raise InputError(
                f"A {self.name} target must be counts (0, 1, 2, …), but {response.name!r} has {y[wrong.argmax()]:g}. "
                "For a rate, model the count with the log of the exposure as `offset`; otherwise change `family`."
            )
        return response, fields

    def fitting(self, design: DesignArrays) -> Fitting:
        counts, which = np.unique(design.y, return_inverse=True)
        terms = np.array([math.lgamma(y + 1) + y - y * math.log(y or 1.0) for y in counts.tolist()])
        saturated = float(design.every_weight @ terms[which])
        return Fitting(Poisson(design.y, design.row_weights, design.offset), lambda values: 2 * (values + saturated))

    def overdispersion(self, design: DesignArrays) -> str | None:
        return (
            "The counts show overdispersion: their variance is {ratio:.3g} times what a Poisson model allows, so too "
            "many terms look useful and the intervals are too narrow. Use family='negative-binomial', or "
            "criterion='pvalue' with test='f'."
        )

    def residual_variance(self, design: DesignArrays, fit: Fit) -> float:
        """The log-normal approximation, at the mean count (Nakagawa, Johnson and Schielzeth 2017)."""
        return math.log1p(1 / design.average(design.y))

    def variance(self, mean: FloatArray) -> FloatArray:
        return mean


class NegativeBinomialFamily(PoissonFamily):
    """Its deviance is measured from Poisson's saturated model, so that models with different θ compare."""

    name = "negative-binomial"
    tests = ("lr", "wald", "score")
    mixed_tests = ()
    can_saturate = False
    has_parameters = refuses_survey_weights = True

    def ancillary(self, design: DesignArrays) -> int:
        return 1

    def fitting(self, design: DesignArrays) -> Fitting:
        likelihood = NegativeBinomial(design.y, design.row_weights, design.offset)
        return super().fitting(design)._replace(likelihood=likelihood, highest_maximum=highest_maximum)

    def fitted(self, fit: Fit, design: DesignArrays) -> tuple[Self, FloatArray]:
        return self.at(fit.ancillary), fit.coefficients

    def overdispersion(self, design: DesignArrays) -> None:
        return None

    def may_be_overdispersed(self, design: DesignArrays) -> bool:
        """θ is estimated from the whole distribution's shape, and a longer tail has more variance than it implies."""
        return True

    def variance(self, mean: FloatArray) -> FloatArray:
        return np.asarray(mean + mean**2 / theta_of(self.parameters))

    @np.errstate(all="ignore")
    def mean_deviance(self, design: DesignArrays, eta: FloatArray) -> float:
        """It has its own formula, since the likelihood is infinite near the Poisson limit on overdispersed rows."""
        y, mean, theta = design.y, self.mean(eta), theta_of(self.parameters)
        surprise = scipy.special.betaln(theta, y + 1) + np.log(theta + y) + theta * np.log1p(mean / theta)
        return 2 * design.average(
            surprise + scipy.special.xlogy(y, y * (1 + theta / mean)) - y - scipy.special.gammaln(y + 1)
        )

    def statistics(self, fit: Fit, sample_size: int, null_deviance: float) -> dict[str, float]:
        theta = theta if (theta := theta_of(fit.ancillary).item()) < _ENDLESS else math.inf
        return {"null_deviance": null_deviance, "residual_df": fit.residual_df + 1, "theta": theta}
