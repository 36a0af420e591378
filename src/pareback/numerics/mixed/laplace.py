"""Laplace's approximation to the deviance of a `Likelihood` with random intercepts, as in lme4's `glmer`.

With b = Λu, the effects are at the mode of the penalised deviance, 2 value(Xβ + Zb) + uᵀu. The approximation adds
log det(I + ΛZᵀWZΛ), where W is the rows' expected information at the mode. It is minimised over Λ and β together.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pareback.core.arrays import FloatArray
from pareback.numerics.glm.likelihoods import Likelihood
from pareback.numerics.glm.newton import MOST_ITERATIONS, Model, inverse_root, newton
from pareback.numerics.linalg.dense import inverse_cholesky
from pareback.numerics.mixed.factor import Factor, Products
from pareback.numerics.mixed.minimise import DIFFERENCE, Deviance, Point
from pareback.numerics.mixed.structure import Structure

#: The mode is found once a step would move no effect further than this.
_SETTLED = 1e-9
#: A step that moves no effect further than this is too short to overshoot.
_SHORT_STEP = 0.1


@dataclass(frozen=True, eq=False)
class LaplacePoint(Point):
    coefficients: FloatArray
    #: Xβ.
    fixed: FloatArray
    #: The mode, as b and as u.
    effects: FloatArray
    spherical: FloatArray
    #: The rows' curvature at the mode, and the factor with those weights.
    weights: FloatArray
    factor: Factor


class LaplaceDeviance(Deviance[LaplacePoint]):
    """`basis` is as `Model.columns`. `x` holds the parameters of the variances, and then the basis's coefficients."""

    def __init__(self, structure: Structure, likelihood: Likelihood, basis: FloatArray) -> None:
        self.structure, self._likelihood, self._basis = structure, likelihood, basis
        self.tolerance = 2 * likelihood.tolerance(len(likelihood.y))

    def evaluate(self, x: FloatArray, near: LaplacePoint | None) -> LaplacePoint:
        """The log determinant depends on the mode, through W. One more solve carries that back to β and Λ.

        Its derivative by a row's predictor is `by_eta`: the conditional variance of the row's effects, times the slope
        of its weight. The mode moves against any change of Xβ or Λ, and solving for Zᵀ`by_eta` allows for that.
        """
        structure, likelihood = self.structure, self._likelihood
        (root, pull_back), coefficients = structure.root(x[: structure.d]), x[structure.d :]
        fixed, scales = coefficients @ self._basis, np.abs(root.diagonal())[structure.column]
        # The mode is sought as c, where b = ΛΛc and u = Λc. It starts at a neighbour's u.
        c = np.zeros(structure.size) if near is None else near.spherical / np.maximum(scales, 1e-8)
        c, value, eta, slopes, weights, factor = self._mode(root, fixed, c, scales**2)
        # With a canonical link, the expected information is the curvature, which is factored already.
        information = likelihood.information(eta[None])
        expected = factor if information is None else Factor(Products(structure, information.by_row()), root)
        by_eta = expected.leverages() * likelihood.information_slope(eta[None])
        carried, shift = (each[:, 0] for each in factor.solve((structure.Zt @ by_eta)[:, None]))
        by_fixed = 2 * slopes + by_eta - weights * (structure.Z @ shift)
        by_root = expected.gradient + 2 * np.diag(np.bincount(structure.column, c * (carried - c))) @ root
        gradient = np.concatenate([pull_back(by_root), self._basis @ by_fixed])
        value += expected.log_determinant
        return LaplacePoint(x, value, gradient, coefficients, fixed, scales**2 * c, scales * c, weights, factor)

    def _mode(
        self, root: FloatArray, fixed: FloatArray, c: FloatArray, variances: FloatArray
    ) -> tuple[FloatArray, float, FloatArray, FloatArray, FloatArray, Factor]:
        """Newton's method in c, where b = ΛΛc.

        Returns c, the penalised deviance, the predictor, the value's two derivatives by it, and the factor.
        """
        structure, likelihood = self.structure, self._likelihood
        step, reach, best = np.zeros_like(c), 0.0, np.inf
        for _ in range(MOST_ITERATIONS):
            eta = fixed + structure.Z @ (b := variances * c)
            half, slopes, curvature = likelihood.expand(eta[None, None])
            if not (value := 2 * half + float(b @ c)) <= best and not reach < _SHORT_STEP:
                # The last step overshot, so go back half of it.
                step, reach = step / 2, reach / 2
                c = c - step
                continue
            weights = curvature().by_row()
            factor = Factor(Products(structure, weights), root)
            step, change = (each[:, 0] for each in factor.solve(-(structure.Zt @ slopes[0, 0] + c)[:, None]))
            if (reach := float(np.abs(change).max())) < _SETTLED and step @ change < _SETTLED * self.tolerance**0.5:
                return c + step, value, eta, slopes[0, 0], weights, factor
            if not reach < np.inf:
                break
            c, best = c + step, value
        raise np.linalg.LinAlgError

    def start(self, parameters: FloatArray, near: LaplacePoint | None) -> FloatArray:
        """The coefficients that come closest to a neighbour's predictor, or else those without random effects."""
        if near is not None:
            weighted = self._basis * near.weights
            root = inverse_root(weighted @ self._basis.T, self._likelihood.size)[0]
            return np.append(parameters, root @ (weighted @ near.fixed) @ root)
        plain = newton(model := Model(self._likelihood, self._basis))
        # Nothing improves on a perfect fit.
        return np.append(parameters * (not plain.perfect), plain.coefficients if plain.converged else model.origin())

    def hessian(self, point: LaplacePoint, known: FloatArray | None = None) -> FloatArray:
        """For the coefficients it is 2XᵀV⁻¹X, which leaves out the small curvature of the log determinant."""
        d, weighted = self.structure.d, self._basis * point.weights
        sums, hessian = self.structure.Zt @ weighted.T, np.zeros((len(point.x), len(point.x)))
        hessian[d:, d:] = 2 * (weighted @ self._basis.T - sums.T @ point.factor.solve(sums)[1])
        if known is None:
            hessian[:d] = self.differences(point)
            hessian[d:, :d] = hessian[:d, d:].T
        else:
            hessian[:d, :d] = known[:d, :d]
        return hessian

    @np.errstate(all="ignore")
    def covariance_root(self, point: LaplacePoint) -> FloatArray:
        """`root.T @ root` is β's part of the whole inverse Hessian, so it allows for the variances' error."""
        d, count = self.structure.d, len(point.x)
        ahead, behind = (np.array([each.gradient for each in self.around(point, count, sign)]) for sign in (1, -1))
        # Central differences over two steps, made symmetric. The information is half the deviance's Hessian.
        information = (ahead - behind + (ahead - behind).T) / (8 * DIFFERENCE)
        across = information[d:, :d]
        left = information[d:, d:] - across @ np.linalg.pinv(information[:d, :d], rtol=1e-8, hermitian=True) @ across.T
        return inverse_root(left, self._likelihood.size)[0]


@dataclass(frozen=True, eq=False)
class RestrictedPoint(LaplacePoint):
    #: `root.T @ root` is the inverse of XᵀV⁻¹X.
    root: FloatArray


class RestrictedLaplace(LaplaceDeviance):
    """As REML does, it adds log det XᵀV⁻¹X, which keeps the variances from running low where the groups are few.

    V is W⁻¹ + ZΛΛZᵀ, with W held at the `weights` of the plain fit (Cox and Reid 1987, JRSS B 49).
    """

    #: There is no residual variance to estimate.
    residual_df = math.inf

    def __init__(self, structure: Structure, likelihood: Likelihood, basis: FloatArray, weights: FloatArray) -> None:
        super().__init__(structure, likelihood, basis)
        self._products, weighted = Products(structure, weights), basis * weights
        self._gram, self._sums = weighted @ basis.T, structure.Zt @ weighted.T

    def evaluate(self, x: FloatArray, near: LaplacePoint | None) -> RestrictedPoint:
        structure, plain = self.structure, super().evaluate(x, near)
        root, pull_back = structure.root(x[: structure.d])
        c, b = Factor(self._products, root).solve(self._sums)
        if (inverse := inverse_cholesky(self._gram - self._sums.T @ b)) is None:
            raise np.linalg.LinAlgError
        plain.gradient[: structure.d] -= pull_back(2 * structure.outer(scaled := c @ inverse.T, scaled) @ root)
        parts: dict[str, Any] = vars(plain) | {"value": plain.value - 2 * float(np.log(inverse.diagonal()).sum())}
        return RestrictedPoint(**parts, root=inverse)
