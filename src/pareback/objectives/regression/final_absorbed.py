"""The final model's figures where a factor is absorbed. None of them factors a matrix as large as its levels."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.numerics.linalg.dense import inverse_cholesky
from pareback.objectives.regression.backends.absorbed.backend import AbsorbedBackend
from pareback.objectives.regression.backends.wald import DIVERGING, diverging
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.final_model import FinalFit
from pareback.objectives.regression.fits import Fit


class FinalAbsorbedFit(FinalFit):
    design: Design
    backend: AbsorbedBackend

    def spreads(self) -> FloatArray:
        spreads, rest = np.ones(len(self.columns)), self._rest
        spreads[rest] = FinalFit.spreads(replace(self, design=replace(self.design, X=self.design.dense(rest))))
        return spreads

    def diverging(self, fit: Fit) -> BoolArray:
        """An indicator has a range of 1, and no outlier."""
        leading, rest = fit.coefficients.size - len(self.columns), self._rest
        entries = np.append(np.arange(leading), leading + rest)
        part = replace(fit, coefficients=fit.coefficients[:, entries], covariance=fit.naive[np.ix_(entries, entries)])
        found = fit.naive.diagonal()[: fit.coefficients.size] > DIVERGING**2
        found[entries] = diverging(self.design.dense(rest), part)
        return found

    def _log_inflations(self, entries: IntArray, owner: IntArray) -> FloatArray:
        """The inverse of the slopes' covariance is their information, less what the intercept or thresholds explain.

        Only the other columns' part of it is needed, as the factor's generalised VIF equals that of all the others.
        """
        is_rest, found = np.isin(entries - 1, self._rest), np.full(len(self.recipe.coding.features), np.nan)
        design, fit, rest, count = self.design, self.fit, entries[is_rest], len(self.fit.ancillary)
        likelihood, n = design.family.fitting(design).likelihood, len(design.y)
        eta = np.append(design.X @ np.nan_to_num(fit.coefficients[0, 1:]) + fit.coefficients[0, 0], fit.ancillary)
        X, basis = design.dense(rest - 1), np.eye(1 + count + len(rest), n + count, n - 1)
        basis[0], basis[1 + count :, :n] = np.arange(n + count) < n, (X - X.mean(axis=0)).T
        curvature = likelihood.information(eta[None]) or likelihood.curvature(eta[None])
        gram, lead = curvature.gram(basis, basis) / fit.dispersion, 1 + count
        if (root := inverse_cholesky(gram[:lead, :lead])) is None:
            return found
        explained = root @ gram[:lead, lead:]
        inverse, covariance = gram[lead:, lead:] - explained.T @ explained, fit.naive[np.ix_(rest, rest)]
        for position in range(len(found)):
            is_own = owner[is_rest] == position
            own = np.ix_(*[~is_own if position in owner[~is_rest] else is_own] * 2)
            with suppress(np.linalg.LinAlgError):
                found[position] = np.linalg.slogdet(covariance[own])[1] + np.linalg.slogdet(inverse[own])[1]
        return found

    def _test(self, position: int, entries: IntArray) -> tuple[float, float, float]:
        return self._test_against(self.backend.brief_fit(self.columns[self.recipe.coding.owner != position]))

    @property
    def _rest(self) -> IntArray:
        """The places of the columns that are not absorbed."""
        return np.flatnonzero(~np.isin(self.columns, self.backend.factor.columns))
