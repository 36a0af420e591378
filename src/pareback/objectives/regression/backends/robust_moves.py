"""Pricing the moves of single columns under a sandwich covariance, without a robust fit for each.

Each method gives a number for each column, or NaN if that column needs a fit of its own.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.core.protocol import ADD, Direction
from pareback.core.units import UnitColumns
from pareback.numerics.clusters import orthonormal
from pareback.numerics.glm.curvature import Diagonal
from pareback.numerics.glm.descent import settle_values
from pareback.numerics.glm.neighbourhood import Neighbourhood, TrialPoints
from pareback.numerics.glm.pruning import batch_size
from pareback.numerics.linalg.threads import threads_for
from pareback.numerics.sandwich_moves import LinearMoves, least_cr2_variances, leverages_of
from pareback.objectives.regression.backends.likelihood.backend import LikelihoodBackend
from pareback.objectives.regression.backends.likelihood.submodel import PRECISE, LikelihoodData, Submodel
from pareback.objectives.regression.backends.sandwich import Sandwich
from pareback.objectives.regression.criteria import f_log_p
from pareback.objectives.regression.design import Design
from pareback.objectives.regression.fits import Fit, PlainBackend

#: A sum of squares has lost too many digits if it is under this share of the one that it came from.
_LEAST_SHARE = 1e-8
#: A column whose spread is under this share of its size may count as constant in a fit.
_CONSTANT = 1e-10
#: A bound on t is raised by this much, relatively and absolutely, for rounding. A sandwich can lose half the digits.
_ROUNDING = 1e-4
#: A candidate whose predictor moves further may be separating the rows.
_MOST_DRIFT = 8.0


class RobustMoves:
    """`fit` is always the robust fit on the columns `inside`. `tick` raises if the search's time is up."""

    def __init__(self, design: Design, sandwich: Sandwich, backend: PlainBackend, tick: Callable[[], None]) -> None:
        self._design, self._sandwich, self._backend, self._tick = design, sandwich, backend, tick
        # Precision weights make CR2's Θ uneven.
        self._is_linear = design.family.least_squares and not (sandwich.is_cr2 and design.weights is not None)

    @np.errstate(all="ignore")
    def aic(self, fit: Fit, inside: IntArray, direction: Direction, columns: IntArray) -> FloatArray:
        """The design-based AIC after each move."""
        design, losses, sign = self._design, np.full(len(columns), np.nan), 1 if direction is ADD else -1
        if self._is_linear and fit.residual_df > 1:
            with threads_for(len(design.y) * len(inside) * len(columns)):
                for at, moves, q, e, _ in self._linear(fit, inside, direction, columns):
                    rss = np.einsum("nc,nc->c", e, e)
                    rank = 1 + moves.traces(q, e, sign) * (fit.residual_df - sign) / rss
                    losses[at] = design.n * np.log(rss / fit.deviance) + design.penalties.of("aic", rank)
        return np.asarray(fit.minus_2_log_l + losses)

    @np.errstate(all="ignore")
    def least_log_p(self, fit: Fit, inside: IntArray, columns: IntArray) -> FloatArray:
        """A lower bound on the log p-value of each add. No test has more degrees of freedom than there are groups."""
        t = np.full(len(columns), np.nan)
        with threads_for(len(self._design.y) * len(inside) * len(columns)):
            if self._is_linear:
                for at, moves, q, e, slopes in self._linear(fit, inside, ADD, columns):
                    t[at] = np.abs(slopes) / np.sqrt(moves.least_variances(q, e))
            elif self._data is not None:
                t = self._greatest_t(self._data, inside, columns)
        known, t = np.isfinite(t), np.nan_to_num(t, posinf=0.0) * (1 + _ROUNDING) + _ROUNDING
        return np.where(known, f_log_p(np.square(t), 1, self._design.n_groups), np.nan)

    def _linear(
        self, fit: Fit, inside: IntArray, direction: Direction, columns: IntArray
    ) -> Iterator[tuple[slice, LinearMoves, FloatArray, FloatArray, FloatArray]]:
        """Batches of `columns`: their places, what prices them, their q and e, and the coefficient of each q."""
        design, roots = self._design, np.sqrt(np.append(self._design.every_weight, 0.0))
        slopes, root = np.empty((len(roots), 0)), np.empty((0, 0))
        if len(inside):
            slopes, root = orthonormal(np.nan_to_num(self._centred(design.dense(inside))[0][:-1].T))
        y, (length,) = self._centred((design.y if design.offset is None else design.y - design.offset)[:, None])
        y *= length
        residuals, least = y - slopes @ (slopes.T @ y), _LEAST_SHARE * length**2
        if 1 + len(root) != fit.rank or not fit.deviance > least:
            return
        basis = np.column_stack([roots / np.linalg.norm(roots), slopes])
        moves = LinearMoves(basis, self._sandwich.terms, self._sandwich.is_cr2)
        # The rows of `root` are orthogonal, so this is its pseudo-inverse, transposed.
        duals, size = root / np.vecdot(root, root)[:, None], batch_size(len(roots))
        for at in (slice(start, start + size) for start in range(0, len(columns), size)):
            self._tick()
            if direction is ADD:
                q = self._centred(design.dense(columns[at]))[0]
                q -= slopes @ (slopes.T @ q)
                squares = np.einsum("nc,nc->c", q, q)
                sound = squares > _LEAST_SHARE
            else:
                own = duals[:, places := inside.searchsorted(columns[at])]
                q, squares = slopes @ own, np.vecdot(own.T, own.T)
                # A column that takes part in a dependency is not matched by its dual.
                sound = (np.abs(np.vecdot(own.T, root.T[places]) - 1) < 1e-12) & (squares < 1 / _LEAST_SHARE)
            q /= np.sqrt(np.where(sound, squares, np.nan))
            coefficients = (residuals if direction is ADD else -y)[:, 0] @ q
            if direction is ADD:
                coefficients[fit.deviance - coefficients**2 < least] = np.nan
            yield at, moves, q, residuals - q * coefficients, coefficients

    def _centred(self, X: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Weighted and centred columns at length 1, then a row of zeros; and their lengths. A constant one is NaN."""
        weights, centred = self._design.every_weight, np.zeros((len(X) + 1, X.shape[1]))
        rows = np.subtract(X, X[0], out=centred[:-1])
        rows -= weights @ rows / weights.sum()
        if self._design.row_weights is not None:
            rows *= np.sqrt(weights)[:, None]
        lengths = np.sqrt(np.einsum("nc,nc->c", rows, rows))
        centred /= np.where(lengths > _CONSTANT * np.abs(X[0]) * np.sqrt(weights.sum()), lengths, np.nan)
        return centred, lengths

    @cached_property
    def _data(self) -> LikelihoodData | None:
        if self._design.family.least_squares:
            return LikelihoodData(self._design)
        return self._backend.data if isinstance(self._backend, LikelihoodBackend) else None

    def _greatest_t(self, data: LikelihoodData, inside: IntArray, columns: IntArray) -> FloatArray:
        """An upper bound on the size of each add's robust t, if the rows are independent and have one equation."""
        count, size = len(data.columns.varies), batch_size(len(self._design.y))
        t, model = np.full(count, np.nan), Submodel(data, inside[data.columns.varies[inside]])
        if isinstance(model.solution.curvature, Diagonal) and model.solution.converged and not model.solution.separated:
            members, bound = UnitColumns(np.arange(count), count, data.columns.varies), _AddedT(self._sandwich, model)
            for groups in model.adds(members, model.solution, np.zeros(count, np.intp), columns):
                for near, at, candidates in groups:
                    for some in np.split(at, range(size, len(at), size)):
                        self._tick()
                        t[candidates[some]] = bound(near, some)
        return t[columns]


class _AddedT:
    """Fits some adds to one model together, and bounds the robust t of each. Arrays are (adds, rows)."""

    def __init__(self, sandwich: Sandwich, model: Submodel) -> None:
        self._sandwich, self._likelihood = sandwich, model.solution.model.likelihood
        self._weights = model.for_tests.curvature.by_row()
        #: The model's columns, made orthonormal under its weights.
        self._basis = model.for_tests.root @ model.solution.model.columns
        self._row_squares = np.square(self._basis).sum(axis=0)
        if sandwich.is_cr2:
            self._leverages = leverages_of((self._basis * np.sqrt(self._weights)).T, sandwich.terms[0])

    def __call__(self, near: Neighbourhood, at: IntArray) -> FloatArray:
        eta, slopes = np.full((2, len(at), len(self._weights)), np.nan)

        def keep(some: IntArray, _: FloatArray, trial: TrialPoints, rows: IntArray) -> None:
            places = at.searchsorted(some[close := trial.drifts[rows] < _MOST_DRIFT])
            eta[places], slopes[places] = trial.eta[rows[close], 0], trial.slopes[rows[close], 0]

        # As precisely as a robust fit of its own, since a settled deviance does not vouch for a sandwich.
        settle_values(near, at, keep, tighten=PRECISE)
        added, t = near.added(at), np.full(len(at), np.nan)
        assert added is not None
        if (solved := ~np.isnan(eta[:, 0])).any():
            t[solved] = self._bounds(added[solved, 0], eta[solved], slopes[solved])
        return t

    def _bounds(self, added: FloatArray, eta: FloatArray, slopes: FloatArray) -> FloatArray:
        likelihood, basis, terms = self._likelihood, self._basis, self._sandwich.terms
        # These likelihoods work row by row, so all the predictors can pass for one.
        curvature = likelihood.information(eta[None]) or likelihood.curvature(eta[None])
        weights = np.broadcast_to(curvature.by_row(), eta.shape)
        grams = np.empty((len(eta), len(basis), len(basis)))
        for at, column in enumerate(basis):
            grams[:, at, at:] = grams[:, at:, at] = weights @ (basis[at:] * column).T
        added = added - np.linalg.solve(grams, ((weights * added) @ basis.T)[..., None])[..., 0] @ basis
        roots = np.sqrt(weights)
        q, e = added * roots, slopes / roots
        q /= np.sqrt(np.vecdot(q, q))[:, None]
        if self._sandwich.is_cr2:
            # A cluster's leverage grows only by the weight that its rows gain, by what the model's information loses,
            # and by the added column.
            kept = 1 - np.linalg.norm(grams - np.eye(len(basis)), axis=(1, 2))
            gains = (weights - self._weights).clip(0.0) * self._row_squares + np.square(q)
            leverages = (self._leverages + terms[0].of(gains)) / np.where(kept > 0, kept, np.nan)[:, None]
            variances = least_cr2_variances(q, e, self._sandwich.variances(eta, weights), leverages, terms[0])
        else:
            variances = np.sum([each.sign * np.square(each.of(q * e * each.scale)).sum(axis=1) for each in terms], 0)
        return np.asarray(np.abs(np.vecdot(q * roots, eta)) / np.sqrt(variances))
