"""The design's columns, centred and scaled. Sparse ones are made dense only when asked for."""

from functools import cached_property
from typing import Any

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.numerics.glm.curvature import Diagonal
from pareback.numerics.glm.likelihoods import Likelihood
from pareback.numerics.glm.newton import inverse_root
from pareback.numerics.linalg.dense import triangle

#: Columns serve as their own basis while no variance inflation factor is above this.
PLAIN = 1e4
#: Above this one, cross-products have lost too many digits, and the rows are factored instead.
_BY_CROSS_PRODUCTS = 1e8
#: With more columns than this, a search is likely to use few, so each subset is factored on its own.
_FACTORED_ONCE = 600
_BLOCK_CELLS = 1 << 17
#: Fewer columns than this are copied sooner than they are found to be neighbours.
_RUN = 16
_ROUNDING = 4 * float(np.finfo(float).eps)


class StandardColumns:
    """The columns of `X[rows]`, each with a weighted mean of 0 and a variance of 1. Indexing gives them as rows.

    `strata` holds the first row of each stratum, and the columns are then centred within them. There are `lead` more
    columns, with negative numbers: ones for an intercept, and a unit vector for each ancillary parameter.
    """

    def __init__(
        self, X: Any, likelihood: Likelihood, rows: IntArray | None = None, strata: IntArray | None = None
    ) -> None:
        self.has_intercept, self.lead = likelihood.has_intercept, likelihood.has_intercept + likelihood.ancillary
        self._spreads_by_range = likelihood.spreads_by_range
        self._weights, self._strata = likelihood.weights, strata if strata is not None and len(strata) > 1 else None
        #: Each row's share of the total weight, and then 1 for each ancillary parameter.
        self.shares = np.append(self._weights / self._weights.sum(), np.ones(likelihood.ancillary))
        count, n = X.shape[1], len(self._weights)
        self._leading = np.eye(self.lead, len(self.shares), n - self.has_intercept)
        self._leading[: self.has_intercept] = np.arange(len(self.shares)) < n
        self.varies, self.centre, self.scale = np.zeros(count, dtype=bool), np.zeros(count), np.zeros(count)
        #: A bound on the likelihood's `spread` of each. If sparse, it and `centre` and `scale` are set on first use.
        self.reach = np.ones(count + self.lead)
        #: `X[rows]`, if it is sparse, and otherwise the standardised columns.
        self.sparse: Any = None
        self._values = np.zeros((0, 0))
        step = max(_BLOCK_CELLS // n, 1 if isinstance(X, np.ndarray) and X.flags.f_contiguous else 64)
        blocks = [slice(start, min(start + step, count)) for start in range(0, count, step)]
        if isinstance(X, np.ndarray):
            self._values = np.zeros((count + self.lead, len(self.shares)))
            self._values[: self.lead] = self._leading
            for block in blocks:
                self._standardise(X[:, block], rows, block, self._values[self.lead :][block, :n])
            return
        self.sparse = X if rows is None else X[rows]
        high, low = (each(axis=0).toarray().ravel() for each in (self.sparse.max, self.sparse.min))
        self.varies = high - low > 2 * _ROUNDING * np.abs(high)
        for block in blocks if self._strata is not None else ():
            self[np.arange(count)[block][self.varies[block]]]

    def __getitem__(self, which: IntArray) -> FloatArray:
        """Some columns, as (*which.shape, rows). Negative numbers must come first. The result may be a view."""
        if self.sparse is None:
            places = which.ravel() + self.lead
            if len(places) > _RUN and (places[1:] - places[:-1] == 1).all():
                return self._values[places[0] : places[-1] + 1].reshape(*which.shape, -1)
            return self._values[which + self.lead]
        values, first = np.zeros((which.size, len(self.shares))), np.count_nonzero(which < 0)
        values[:first], own = self._leading[which.ravel()[:first]], which.ravel()[first:]
        self._standardise(self.sparse[:, own].toarray(), None, own, values[first:, : len(self._weights)])
        return values.reshape(*which.shape, len(self.shares))

    @cached_property
    def single(self) -> FloatArray:
        """Dense columns in single precision, which halves the time of a pass over them."""
        return self._values[self.lead :].astype(np.float32)

    @cached_property
    def scaled(self) -> tuple[Any, FloatArray]:
        """Sparse columns, as rows with a mean square of 1, and the greatest size in each."""
        values, counts = self.sparse.T.copy(), np.diff(self.sparse.indptr)
        values.data /= abs(values).max(axis=1).toarray().repeat(counts)
        reach = (values.power(2) @ self.shares) ** -0.5
        values.data *= reach.repeat(counts)
        return values, reach

    def reach_of(self, rows: FloatArray) -> FloatArray:
        """The spread of each of some columns."""
        return np.asarray(np.ptp(rows, axis=1)) if self._spreads_by_range else _extent(rows)

    def factor(self, columns: IntArray) -> tuple[FloatArray, bool]:
        """A matrix with the correlations of some varying columns, and whether they are known to be their own basis."""
        if len(self.varies) > _FACTORED_ONCE or self.sparse is not None:
            return self._factor(columns)
        whole, plain = self._whole
        return whole[:, columns], plain

    def _standardise(self, X: FloatArray, rows: IntArray | None, which: slice | IntArray, values: FloatArray) -> None:
        """Fill `values` from `X`, which holds the columns `which`."""
        weights, shares, strata = self._weights, self.shares[: len(self._weights)], self._strata
        origin, step = X[0 if rows is None else rows[0]], max(_BLOCK_CELLS // max(X.shape[1], 1), 64)
        for block in (slice(start, start + step) for start in range(0, len(weights), step)):
            np.subtract(X[block if rows is None else rows[block]].T, origin[:, None], out=values[:, block])
        high, low = values.max(axis=1), values.min(axis=1)
        extent = np.maximum(high, -low)
        varies = extent > _ROUNDING * np.abs(origin)
        values /= (divisor := np.where(varies, extent, np.inf))[:, None]  # so that squares keep within range
        mean = values @ shares
        values -= mean[:, None]
        ends = np.column_stack([high, low]) / divisor[:, None] - mean[:, None]
        if strata is not None:
            means = np.add.reduceat(values * weights, strata, axis=1) / np.add.reduceat(weights, strata)
            values -= np.repeat(means, np.diff(strata, append=len(weights)), axis=1)
            varies &= _extent(ends := values) > 1e-10
        deviation = np.sqrt(np.einsum("jn,jn,n->j", values, values, shares))
        self.reach[which] = self.reach_of(ends) / (divisor := np.where(varies, deviation, np.inf))
        values /= divisor[:, None]
        self.varies[which], self.centre[which], self.scale[which] = varies, origin + mean * extent, deviation * extent

    @cached_property
    def _whole(self) -> tuple[FloatArray, bool]:
        factor, plain = self._factor(self.varies.nonzero()[0])
        whole = np.zeros((len(factor), len(self.varies)))
        whole[:, self.varies] = factor
        return whole, plain

    def _factor(self, columns: IntArray) -> tuple[FloatArray, bool]:
        values = self[columns]
        if len(columns) < len(self.shares):
            correlations = Diagonal(self.shares).gram(values, values)
            inflation = np.square(inverse_root(correlations, 1.0)[0]).sum(axis=0).max(initial=1.0)
            if inflation < _BY_CROSS_PRODUCTS:
                return np.asarray(np.linalg.cholesky(correlations).T, dtype=float), inflation < PLAIN
        factor, step = np.empty((0, len(columns))), max(_BLOCK_CELLS // len(columns), 4 * len(columns))
        for rows in (slice(start, start + step) for start in range(0, len(self.shares), step)):
            factor = triangle(np.vstack([factor, (values[:, rows] * np.sqrt(self.shares[rows])).T]))
        return factor, False


def _extent(rows: FloatArray) -> FloatArray:
    return np.asarray(np.maximum(rows.max(axis=1), -rows.min(axis=1)))
