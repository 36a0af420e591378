"""The families of a continuous target: linear and gamma regression."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from pareback.core.arrays import FloatArray
from pareback.core.errors import InputError
from pareback.data.column import Column
from pareback.engine.problem import Criterion
from pareback.numerics.glm.likelihoods import Gamma, Normal
from pareback.numerics.glm.links import IDENTITY
from pareback.numerics.metrics import validation
from pareback.objectives.regression.arrays import DesignArrays
from pareback.objectives.regression.backends.gaussian import GaussianBackend
from pareback.objectives.regression.backends.likelihood.backend import LikelihoodBackend
from pareback.objectives.regression.criteria import GaussianLosses
from pareback.objectives.regression.family import Family, Fitting
from pareback.objectives.regression.fits import Fit
from pareback.objectives.regression.response import Response


class GaussianFamily(Family):
    name, link, backend = "gaussian", IDENTITY, GaussianBackend
    metric = Criterion("r2", maximize=True, scale=1.0)
    metrics = validation.NUMERIC
    tests = ("f", "lr", "wald", "score")
    mixed_tests = ("f", "lr", "wald")
    least_squares = dispersed = True
    other_parameters = 1

    def fitting(self, design: DesignArrays) -> Fitting:
        """Only a mixed model uses it: least squares needs none."""
        losses = GaussianLosses(design.n, math.nan, design.log_weights)
        likelihood = Normal(design.y, design.row_weights, design.offset)
        return Fitting(likelihood, lambda values: losses.minus_2_log_l(2 * values))

    def scores(self, names: Sequence[str], design: DesignArrays, eta: FloatArray) -> dict[str, float]:
        found = validation.numeric_scores(names, eta[:, 0], design.y, design.row_weights)
        return super().scores(names, design, eta) | found

    def variance(self, mean: FloatArray) -> FloatArray:
        return np.ones_like(mean)

    def mean_deviance(self, design: DesignArrays, eta: FloatArray) -> float:
        return design.average((design.y - eta[:, 0]) ** 2)

    def statistics(self, fit: Fit, sample_size: int, null_deviance: float) -> dict[str, float]:
        return {
            "r2": 1 - fit.deviance / null_deviance,
            "adjusted_r2": 1 - fit.dispersion * (sample_size - 1) / null_deviance,
            "sigma": math.sqrt(fit.dispersion),
            "residual_df": fit.residual_df,
        }


class GammaFamily(Family):
    name, backend = "gamma", LikelihoodBackend
    ratio_name = "mean ratio"
    tests = ("f", "lr", "wald", "score")
    dispersed = True
    other_parameters = 1

    def read(self, columns: dict[str, Column], inferred: bool) -> tuple[Response, dict[str, Any]]:
        response, fields = super().read(columns, inferred)
        if (low := fields["y"].min()) <= 0:
            raise InputError(
                f"A gamma target must be positive, but {response.name!r} has {low:g}. Drop such rows, or set `family`."
            )
        return response, fields

    def variance(self, mean: FloatArray) -> FloatArray:
        return np.square(mean)

    def fitting(self, design: DesignArrays) -> Fitting:
        likelihood = Gamma(design.y, design.row_weights, design.offset)
        total, log_y = likelihood.size, float(likelihood.weights @ np.log(design.y))

        def minus_2_log_l(values: FloatArray) -> FloatArray:
            # As in R, the dispersion is the deviance over the total weight, and the shape is its inverse. A row's log
            # density holds shape (log shape - 1) - log Γ(shape), which cancels for a large shape: Stirling's does not.
            shape = total / (2 * np.maximum(values, likelihood.resolution))
            large, small = np.maximum(shape, 100.0), np.minimum(shape, 100.0)
            by_stirling = np.log(large / (2 * math.pi)) / 2 - 1 / (12 * large) + 1 / (360 * large**3)
            gain = np.where(shape < 100, small * np.log(small) - small - scipy.special.gammaln(small), by_stirling)
            return np.asarray(total * (1 - 2 * gain) + 2 * log_y)

        return Fitting(likelihood, minus_2_log_l)
