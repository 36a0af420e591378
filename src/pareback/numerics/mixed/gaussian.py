"""The deviance of a linear mixed model, with the coefficients and the residual variance profiled out.

The rows have the covariance σ²V, where V = W⁻¹ + ZΛΛZᵀ. The generalised cross-products [X y]ᵀV⁻¹[X y] give the residual
sum of squares r, as in least squares. With n observations and p coefficients, and but for constants:

    maximum likelihood:  log det(I + ΛZᵀWZΛ) + n log r
    REML:                log det(I + ΛZᵀWZΛ) + (n - p) log r + log det XᵀV⁻¹X
"""

import math
from dataclasses import dataclass

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.numerics.glm.likelihoods import SETTLED
from pareback.numerics.linalg.dense import inverse_cholesky, triangle
from pareback.numerics.mixed.factor import Factor, Products
from pareback.numerics.mixed.minimise import Deviance, Point
from pareback.numerics.mixed.structure import Structure

#: A fit is exact if it leaves no more than this share of the target's sum of squares.
_EXACT = 1e-22
_ROUNDING = 16 * float(np.finfo(float).eps)
#: Rows are factored a block at a time, so that they stay in the cache.
_BLOCK_CELLS = 1 << 15


class GroupSums:
    """All that the rows say, from one pass over them. `A` is (rows, columns): ones first, the target last.

    Each column is split into its regression on each leading level's own Z, and what is left within the levels. The
    generalised cross-products are then a sum of both parts, which keeps its digits when the groups differ widely.
    The target in `A` is centred in place.
    """

    def __init__(self, structure: Structure, A: FloatArray, weights: FloatArray, n: int) -> None:
        self.structure, self.n, self.products = structure, n, Products(structure, weights)
        #: What is taken off the target; and the residual sum of squares that rounding alone might leave.
        self.centre = float(np.average(A[:, -1], weights=weights))
        A[:, -1] -= self.centre
        self.exact = float(weights @ (_EXACT * A[:, -1] ** 2 + (_ROUNDING * self.centre) ** 2))
        count, leading = structure.n_leading, self.products.leading
        #: ZᵀWA.
        self.sums = structure.Zt @ (A * weights[:, None])
        inverses = np.linalg.pinv(leading, rtol=1e-10, hermitian=True)
        #: The regressions' coefficients, (leading effects, columns).
        self.means = (inverses @ self.sums[:count].reshape(*leading.shape[:2], -1)).reshape(count, -1)
        within = A - structure.Z[:, :count] @ self.means
        #: ZᵀW times what is left, and a factor of the cross-products of that.
        self.within_sums, self.within = structure.Zt @ (within * weights[:, None]), within[:0]
        within *= np.sqrt(weights)[:, None]
        for rows in np.array_split(within, len(A) // max(_BLOCK_CELLS // A.shape[1], 4 * A.shape[1]) + 1):
            self.within = triangle(np.vstack([self.within, rows]))


@dataclass(frozen=True, eq=False)
class GaussianPoint(Point):
    factor: Factor
    coefficients: FloatArray
    #: `root.T @ root` is the covariance of the coefficients.
    root: FloatArray
    #: σ².
    dispersion: float
    #: The predicted effects.
    effects: FloatArray


class GaussianDeviance(Deviance[GaussianPoint]):
    """The model whose basis is the `columns` of `data` times `mixing`. If `restricted`, it is fitted by REML."""

    def __init__(self, data: GroupSums, columns: IntArray, mixing: FloatArray, restricted: bool) -> None:
        self.structure, self._products, self.tolerance = data.structure, data.products, SETTLED * data.n
        count, columns = data.structure.n_leading, np.append(columns, -1)
        parts = [each[:, columns] for each in (data.within, data.means, data.sums, data.within_sums)]
        # `change` takes the columns and the target to the basis and the target.
        change = np.eye(len(columns))
        change[:-1, :-1] = mixing
        # The target is replaced by its least-squares residual, so that a close fit does not cancel.
        plain = change.T @ (parts[0].T @ parts[0] + parts[1].T @ parts[2][:count]) @ change
        self._ordinary = np.linalg.solve(plain[:-1, :-1], plain[:-1, -1])
        change[:-1, -1] = -mixing @ self._ordinary
        self._ordinary[0] += data.centre
        within, self._means, self._sums, self._within_sums = parts = [each @ change for each in parts]
        #: Whether the basis fits the target exactly. All such fits get the same residuals, so that they tie.
        self.is_exact = within[:, -1] @ within[:, -1] + self._means[:, -1] @ self._sums[:count, -1] <= data.exact
        for each in parts if self.is_exact else ():
            each[:, -1] = 0.0
        self._within = within.T @ within
        self._within[-1, -1] += self.is_exact * data.exact
        #: What the residual sum of squares is divided by.
        self.residual_df = data.n - restricted * len(mixing)
        #: What the log of each pivot of the cross-products is multiplied by.
        self._powers = np.append(np.full(len(mixing), float(restricted)), self.residual_df)

    def evaluate(self, x: FloatArray, near: GaussianPoint | None) -> GaussianPoint:
        structure = self.structure
        root, pull_back = structure.root(x)
        factor = near.factor if near and np.array_equal(x, near.x) else Factor(self._products, root)
        c, b = factor.solve(self._sums)
        inverse = inverse_cholesky(self._within + self._means.T @ c[: len(self._means)] - self._within_sums.T @ b)
        if inverse is None:
            raise np.linalg.LinAlgError
        value = factor.log_determinant - 2 * float(self._powers @ np.log(inverse.diagonal()))
        # The cross-products change by -cᵀ dΣ c, and row j of `inverse` turns that into the change of log pivot j.
        used = self._powers > 0
        scaled = c @ (inverse[used].T * np.sqrt(self._powers[used]))
        gradient = pull_back(factor.gradient - 2 * structure.outer(scaled, scaled) @ root)
        residual, dispersion = inverse[-1] / inverse[-1, -1], inverse[-1, -1] ** -2 / self.residual_df
        coefficients, spread = self._ordinary - residual[:-1], inverse[:-1, :-1] * math.sqrt(dispersion)
        return GaussianPoint(x, value, gradient, factor, coefficients, spread, dispersion, b @ residual)

    def start(self, parameters: FloatArray, near: GaussianPoint | None) -> FloatArray:
        return parameters

    def hessian(self, point: GaussianPoint, known: FloatArray | None = None) -> FloatArray:
        return self.differences(point) if known is None else known
