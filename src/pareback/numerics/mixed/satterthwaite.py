"""Satterthwaite's degrees of freedom, as in lmerTest (Kuznetsova, Brockhoff and Christensen 2017, JSS 82).

A contrast's estimated variance v is taken for a scaled chi-squared, with 2v² / var(v) degrees of freedom. By the delta
method, var(log v) = 2gᵀH⁻¹g + 2 / m. Here H is the Hessian of the profiled deviance, g is the gradient of log v as σ²
follows the other variances, and m is the divisor of the residual sum of squares.
"""

from typing import Any

import numpy as np

from pareback.core.arrays import FloatArray
from pareback.numerics.mixed.minimise import DIFFERENCE

#: The deviance is flat in a direction with less curvature than this: the rows do not determine those variances.
_FLAT = 1e-5


class Satterthwaite:
    """The tests of one fit. `mapping` gives the coefficients that contrasts refer to, from those of the basis.

    `deviance` is a `GaussianDeviance` or a `RestrictedLaplace`: it has `residual_df`, and its points have a `root`.
    """

    def __init__(self, deviance: Any, point: Any, mapping: FloatArray) -> None:
        self._root, self._mapping, self._residual_df = point.root, mapping, deviance.residual_df
        ahead, behind = (
            [(each.gradient, each.root.T @ each.root) for each in deviance.around(point, len(point.x), sign)]
            for sign in (1, -1)
        )
        hessian, slopes = (
            np.array([after[part] - before[part] for after, before in zip(ahead, behind, strict=True)]) / 2 / DIFFERENCE
            for part in range(2)
        )
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        whitening = axes[:, curvatures > _FLAT] / np.sqrt(curvatures[curvatures > _FLAT])
        #: The derivatives of the coefficients' covariance, along directions in which H is the identity.
        self._slopes = np.tensordot(whitening.T, slopes, 1)

    @np.errstate(all="ignore")
    def denominators(self, contrasts: FloatArray) -> FloatArray:
        """For the F test of each set of independent contrasts, (sets, contrasts, coefficients).

        A set is turned into uncorrelated contrasts, and F is given the mean that their squared t statistics have (Fai
        and Cornelius 1996).
        """
        contrasts = contrasts @ self._mapping
        if contrasts.shape[1] > 1:
            contrasts = np.linalg.svd(contrasts @ self._root.T, full_matrices=False)[0].mT @ contrasts
        rows = contrasts.reshape(-1, contrasts.shape[2])
        gradients = np.vecdot(rows @ self._slopes, rows) / np.square(rows @ self._root.T).sum(axis=1)
        each = 1 / (np.square(gradients).sum(axis=0) + 1 / self._residual_df).reshape(contrasts.shape[:2])
        # A squared t has the mean ν / (ν - 2), which is infinite up to ν = 2. Equal ν need no matching.
        matched = np.where(each.min(axis=1) <= 2, 2.0, 2 + 1 / np.mean(1 / (each - 2), axis=1))
        return np.where(~(np.ptp(each, axis=1) > 1e-6), each.mean(axis=1), matched)
