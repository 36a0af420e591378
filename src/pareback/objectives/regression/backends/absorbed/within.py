"""The models that hold an absorbed factor, and the way back to a coefficient for each of its levels."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.numerics.glm.absorbed import Absorbed, Levels
from pareback.numerics.glm.curvature import Curvature, Diagonal
from pareback.numerics.glm.span import ALIASED
from pareback.objectives.regression.backends.absorbed.factor import Factor
from pareback.objectives.regression.backends.gaussian import GaussianBackend
from pareback.objectives.regression.backends.likelihood.backend import LikelihoodBackend
from pareback.objectives.regression.criteria import Penalties
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.fits import Fit

#: A level that runs off has no information. It is given this little, so that its variance is huge but finite.
_LEAST_INFORMATION = 1e-16
_ROUNDING = 4 * float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Rest(Design):
    """The columns of a design that are not absorbed. Criteria still count all the candidates."""

    whole: Penalties

    @cached_property
    def penalties(self) -> Penalties:
        return self.whole


class Estimates(NamedTuple):
    """Those of the intercept, the columns and any ancillary parameters. They are NaN where aliased.

    Their covariance is diag(`own`) + `loadings` @ `shared` @ `loadings`ᵀ, where `shared` is small.
    """

    values: FloatArray
    own: FloatArray
    loadings: FloatArray
    shared: FloatArray

    def covariance(self) -> FloatArray:
        covariance = self.loadings @ self.shared @ self.loadings.T
        covariance.reshape(-1)[:: len(covariance) + 1] += self.own
        aliased = np.isnan(self.values)
        covariance[aliased] = covariance[:, aliased] = np.nan
        return covariance


class Within:
    """Two ordinary backends on the other columns: one `without` the factor, and one `within` its levels.

    In both, one column of zeros stands for the factor, so that every feature keeps a column.
    """

    def __init__(self, design: Design, factor: Factor) -> None:
        self._factor, order = factor, factor.codes.argsort(kind="stable")
        #: The design's column for each of theirs.
        self.columns = np.delete(np.arange(len(design.owner)), factor.columns[1:])
        self._present, sizes = np.unique(factor.codes, return_counts=True)
        self.levels, X = Levels(sizes), design.dense(self.columns)
        X[:, factor.columns[0]] = 0.0
        rest = replace(design, X=X, owner=design.owner[self.columns]).take(order)
        self._rest = rest = _Rest(
            **{each.name: getattr(rest, each.name) for each in fields(rest)}, whole=design.penalties
        )
        shares = rest.every_weight / rest.every_weight.sum()
        #: The columns as rows: centred, and centred within the levels.
        self._centred = np.subtract(rest.X.T, rest.X[0][:, None], order="C")
        self._means = rest.X[0] + (shifts := self._centred @ shares)
        self._centred -= shifts[:, None]
        self._spreads = np.sqrt(np.square(self._centred) @ shares)
        self._centred[is_constant := self._spreads <= _ROUNDING * np.abs(self._means)] = 0.0
        self._spreads[is_constant] = 1.0
        self._inside = self.levels.centred(self._centred, shares)
        self._inside[np.sqrt(np.square(self._inside) @ shares) <= ALIASED * self._spreads] = 0.0
        self.without = cast(Any, design.family.backend(rest))
        self.within: GaussianBackend | LikelihoodBackend
        #: None for least squares, where centring the target within the levels is all that it takes.
        self.likelihood: Absorbed | None = None
        if design.family.least_squares:
            self._y = rest.y if rest.offset is None else rest.y - rest.offset
            inside = replace(rest, X=self._inside.T, y=self.levels.centred(self._y, shares), offset=None)
            self.within = GaussianBackend(inside)
            self.within.absorbed, self.within.perfect = len(sizes) - 1, self.without.perfect
            self.within.losses = self.without.losses = replace(self.without.losses, candidates=len(design.owner))
        else:
            self.within = LikelihoodBackend(replace(rest, X=self._inside.T), self.levels)
            self.likelihood = cast(Absorbed, self.within.likelihood)

    @property
    def separates(self) -> bool:
        """Whether some level's effect is infinite, whatever the other columns."""
        return self.likelihood is not None and bool(self.likelihood.runs_off.any())

    def places(self, columns: IntArray) -> IntArray:
        """The backends' columns for some of the design's."""
        return np.flatnonzero(np.isin(self.columns, columns))

    def estimates(self, columns: IntArray, fit: Fit) -> Estimates:
        """For the design's `columns`, from the `fit` of `within` on their `places`.

        Each level first gets an effect of its own, the reference level included, with an intercept of zero. That is
        one solution of many. It is then moved to the one in which the last of any dependent columns are zero.
        """
        places, levels, count = self.places(columns), self.levels, len(fit.ancillary)
        known = ~np.isnan(fit.coefficients[0, 1:])
        kept, slopes, size = places[known], fit.coefficients[0, 1:][known], 1 + len(columns) + count
        # Entries: the intercept, the columns, the ancillary parameters, and last the reference level.
        at_levels = np.append(1 + columns.searchsorted(self._factor.columns), size)[self._present]
        at_columns = 1 + columns.searchsorted(self.columns[places])
        at_shared = np.append(at_columns[known], np.arange(size - count, size))
        effects, curvature = self._effects(kept, slopes, fit.ancillary)
        values, own, loadings = np.zeros(size + 1), np.zeros(size + 1), np.zeros((size + 1, len(at_shared)))
        values[at_levels], values[at_shared] = effects, np.append(slopes, fit.ancillary)
        own[at_levels] = fit.dispersion / levels.sums(curvature.by_row()).clip(_LEAST_INFORMATION)
        basis = np.eye(len(at_shared), levels.n_rows + count, levels.n_rows - len(kept))
        basis[: len(kept), : levels.n_rows] = self._centred[kept]
        loadings[at_levels] = -levels.means(curvature.working(basis), curvature.by_row()).T
        loadings[at_shared] = np.eye(len(at_shared))

        is_free = ~known & self._centred[places].any(axis=1)
        free, scales = np.zeros((1 + np.count_nonzero(is_free), size + 1)), np.ones(size + 1)
        free[0, 0], free[0, at_levels] = 1.0, -1.0
        free[1:, at_columns[is_free]] = np.eye(len(free) - 1)
        free[1:, at_columns[known]], free[1:, at_levels] = self._dependence(kept, places[is_free])
        scales[at_columns[known | is_free]] = self._spreads[places[known | is_free]]
        aliased, free = _last_dependent(free * scales)
        free *= scales[aliased, None] / scales
        values -= values[aliased] @ free
        loadings = np.hstack([loadings - free.T @ loadings[aliased], free.T])
        entries = np.append(1 + np.flatnonzero(known), len(known) + 1 + np.arange(count))
        shared = np.diag(np.append(np.zeros(len(entries)), own[aliased]))
        shared[: len(entries), : len(entries)] = fit.covariance[np.ix_(entries, entries)]
        for each in (values, loadings):  # The intercept is that of columns which are not centred.
            each[0] -= self._means[places] @ each[at_columns]
        is_fitted = np.isin(np.arange(size + 1), np.concatenate([[0], at_levels, at_shared, at_columns[is_free]]))
        is_fitted[aliased] = False
        return Estimates(np.where(is_fitted, values, np.nan)[:size], own[:size], loadings[:size], shared)

    def _effects(self, kept: IntArray, slopes: FloatArray, ancillary: FloatArray) -> tuple[FloatArray, Curvature]:
        """Each level's effect beside these slopes of centred columns, and the information in the rows there."""
        weights, levels = self._rest.every_weight, self.levels
        shifts = levels.means(eta := slopes @ self._centred[kept], weights)
        if self.likelihood is None:
            return levels.means(self._y, weights) - shifts, Diagonal(weights)
        inner, eta = self.likelihood.inner, np.append(eta - levels.to_rows(shifts), ancillary)
        total = self.likelihood.completed(eta[None])
        return self.likelihood.effects(eta) - shifts, inner.information(total) or inner.curvature(total)

    def _dependence(self, kept: IntArray, others: IntArray) -> tuple[FloatArray, FloatArray]:
        """The slopes of the `kept` columns and the levels' effects that cancel each of the `others`."""
        slopes, spreads = np.zeros((len(others), len(kept))), self._spreads[kept]
        if slopes.size:
            slopes = -np.linalg.lstsq(self._inside[kept].T / spreads, self._inside[others].T)[0].T / spreads
        return slopes, -self.levels.means(self._centred[others] + slopes @ self._centred[kept], self._rest.every_weight)


def _last_dependent(free: FloatArray) -> tuple[IntArray, FloatArray]:
    """The last entries that the rows of `free` can set to zero, and combinations of the rows that each move one.

    It is Gauss-Jordan elimination from the last entry back. The rows are in units of the columns' spreads.
    """
    pivots = np.zeros(len(free), dtype=np.intp)
    waiting: BoolArray = np.ones(len(free), dtype=bool)
    for _ in range(len(free)):
        free[waiting] /= np.abs(free[waiting]).max(axis=1, keepdims=True)
        free[waiting[:, None] & (np.abs(free) < ALIASED)] = 0.0
        pivot = np.flatnonzero(free[waiting].any(axis=0))[-1]
        row = np.argmax(np.abs(free[:, pivot]) * waiting)
        pivots[row], waiting[row], chosen = pivot, False, free[row] / free[row, pivot]
        before = np.abs(free)
        free -= np.outer(free[:, pivot], chosen)
        free[np.abs(free) < ALIASED * before] = 0.0
        free[row] = chosen
    return pivots, free
