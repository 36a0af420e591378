"""One least-squares problem, centred and with columns of length 1, so that no rank test depends on units.

For each target y, it asks for the b that minimises |y - X b|² plus the sum of (ridge + faint) b² over the columns.
Each row has been multiplied by the root of its weight. The system holds the cross-products of [X, y], or else the rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np

from pareback.core.arrays import BoolArray, FloatArray, IntArray
from pareback.core.errors import InputError
from pareback.numerics.least_squares.moments import Moments, SparseRows
from pareback.numerics.least_squares.swept_matrices import Swept

#: A column is aliased if the others leave no more of its squared length than this. It is R's tolerance, squared.
LEAST_RESIDUAL = 1e-14
#: This takes its place under a ridge penalty, which can make use of anything more than rounding.
ROUNDING = 1e-24
#: A number is trusted while it is at least the size of the terms that made it, divided by this.
MOST_CANCELLATION = 1e5
#: A ridge penalty too small to change any fit. It picks the shortest solution when there are several.
FAINT = 1e-60
#: Swept diagonal entries beyond this or its inverse belong to columns whose move leaves the rank as it is.
REDUNDANT = FAINT**0.5

_EPSILON = float(np.finfo(float).eps)
#: A fit is perfect if it leaves no more than this share of the target's sum of squares.
_PERFECT = 1e-22
_CLEARLY_INDEPENDENT = 1e-2


def suits_gram(n_rows: int, n_columns: int) -> bool:
    """Whether a matrix of all cross-products is small, or else no larger than the rows."""
    return n_columns <= max(256, min(n_rows, 4096))


def counts_for_rank(diagonal: FloatArray) -> BoolArray:
    """Whether moving the column with each of these swept diagonal entries changes the rank."""
    size = np.abs(diagonal)
    return np.asarray((size > REDUNDANT) & (size < 1 / REDUNDANT))


class System:
    """Arrays run over the columns, then the targets, which keep their own scale. Constant columns are zeroed."""

    #: The cross-products, unless they would take too much room.
    gram: FloatArray | None = None
    #: Rows whose residuals a tableau keeps up to date, as (columns and targets, rows). See `hold_out`.
    _held: FloatArray | None = None
    #: Set if each row is to be left out in turn: the direction of the intercept among the rows, or zeros.
    intercept_direction: FloatArray | None = None
    #: The sweep on every column, once it is made: searches, criteria and the final fit all come back to it.
    fully_swept: Swept | None = None

    #: The number of rows. It is set only where the system holds them, and no cross-products.
    n_rows: int
    _make_factor: Callable[[], FloatArray]

    def __init__(self, squares: FloatArray, mean: FloatArray, weight: float, n_targets: int) -> None:
        """Use `of`, `of_rows` or `of_moments`. `squares` are about `mean`, which is zero without an intercept."""
        if not np.isfinite(squares).all():
            raise InputError("Some values are so large that their squares overflow. Rescale the columns beyond 1e150.")
        self.mean, self.weight, self.n_targets = mean, weight, n_targets
        self.n_columns = p = len(mean) - n_targets
        rounding = weight * (4 * _EPSILON * mean) ** 2
        self.squares, self.varies = squares, squares > rounding
        #: What each column is multiplied by.
        self.scale: FloatArray = self.varies / np.sqrt(np.where(self.varies, squares, 1.0))
        self.scale[p:] = self.varies[p:]
        #: For each target, the sum of squares that rounding alone might leave.
        self.perfect: FloatArray = np.maximum(_PERFECT * squares[p:] + 16 * rounding[p:], 1e-290)
        self.ridge = np.zeros(len(mean))
        self.faint = np.full(len(mean), FAINT)
        self.faint[p:] = 0.0
        self._rotations: list[tuple[IntArray, FloatArray]] = []

    @classmethod
    def of(cls, X: Any, y: FloatArray, weights: FloatArray | None = None, *, intercept: bool = True) -> System:
        """The system of these rows. It holds their cross-products if those suit, and otherwise the rows themselves."""
        if not suits_gram(*X.shape):
            return cls.of_rows(X, y, weights, intercept=intercept)
        moments = partial(Moments.of, X, y, weights)
        return cls.of_moments(moments(), y.size // len(y), partial(moments, factored=True), intercept=intercept)

    @classmethod
    def of_rows(
        cls, X: Any, y: FloatArray, weights: FloatArray | None, *, intercept: bool = True, leave_one_out: bool = False
    ) -> System:
        """A system that holds the rows themselves, dense or sparse, and no cross-products. Weights are positive."""
        y = y.reshape(len(y), -1)
        row_weights = np.ones(len(y)) if weights is None else weights
        weight = float(row_weights.sum())
        shares = row_weights * (intercept / weight)
        if isinstance(X, np.ndarray):
            rows, p = np.empty((len(y), X.shape[1] + y.shape[1])), X.shape[1]
            mean = np.concatenate((shares @ X, shares @ y))
            np.subtract(X, mean[:p], out=rows[:, :p])
            np.subtract(y, mean[p:], out=rows[:, p:])
            # The first mean is off by its own rounding, which counts when it dwarfs the spread.
            shift = shares @ rows
            if (np.abs(mean) > 16 * np.abs(rows[:4]).max(axis=0)).any():
                rows -= shift
                mean += shift
            if weights is not None:
                rows *= np.sqrt(weights)[:, None]
            system = cls(np.einsum("ij,ij->j", rows, rows), mean, weight, y.shape[1])
            rows *= system.scale
            system.factor = rows
        else:
            system = SparseSystem(X, y, weights, intercept)
        system.n_rows = len(y)
        if leave_one_out:
            system.intercept_direction = np.sqrt(shares)
        return system

    @classmethod
    def of_moments(
        cls, moments: Moments, n_targets: int, reread: Callable[[], Moments], *, intercept: bool = True
    ) -> System:
        """`reread` gives the same moments with their factor. It is called only if the cross-products fall short."""
        lift = None if intercept else np.sqrt(moments.weight) * moments.mean
        gram = moments.gram if lift is None else moments.gram + np.multiply.outer(lift, lift)
        system = cls(gram.diagonal(), moments.mean * intercept, moments.weight, n_targets)
        scale = system.scale
        system.gram = gram * scale
        system.gram *= scale[:, None]

        def make_factor() -> FloatArray:
            factor = reread().factor if moments.factor is None else moments.factor
            assert factor is not None
            return (factor if lift is None else np.vstack((factor, lift))) * scale

        system._make_factor = make_factor
        return system

    @cached_property
    def factor(self) -> FloatArray:
        """A matrix with the system's cross-products, accurate however ill-conditioned they are."""
        factor = self._make_factor()
        for group, rotation in self._rotations:
            factor[:, group] = factor[:, group] @ rotation
        return factor

    def tolerance(self, columns: IntArray) -> FloatArray:
        """The most squared length that is left of each column if it is aliased. A target never counts as aliased."""
        return np.where(columns < self.n_columns, np.where(self.ridge[columns] > 0, ROUNDING, LEAST_RESIDUAL), -1.0)

    def take(self, columns: IntArray) -> FloatArray:
        """Some columns of the `factor`. The caller must not change them."""
        return self.factor if self._is_all(columns) else self.factor.take(columns, axis=1)

    def penalise(self, alpha: float, spread: FloatArray | None = None, groups: Iterable[IntArray] = ()) -> None:
        """Add `alpha` times the squared length of the coefficients, and prefer short ones even if it is zero.

        The length is that of the coefficients of the original columns, each divided by its `spread` if given.
        Columns in one of `groups` never part, so they may be replaced by others that predict the same.
        """
        p = self.n_columns
        unit = self.scale[:p] * (1.0 if spread is None else spread)
        for group in groups:
            self._untangle(group[unit[group] > 0], unit)
        self.ridge[:p] = alpha * unit**2
        if unit.any():
            self.faint[:p] = FAINT * np.where(unit > 0, np.maximum((unit / unit.max()) ** 2, 1e-40), 1.0)

    def hold_out(self, X: Any, y: FloatArray, weights: FloatArray | None) -> None:
        """Follow the residuals of other rows, each times the root of its weight. Call it before `penalise`."""
        rows = np.concatenate((X, y), axis=1)
        rows -= self.mean
        if weights is not None:
            rows *= np.sqrt(weights)[:, None]
        self.hold_out_centred(rows)

    def hold_out_centred(self, rows: FloatArray) -> None:
        """As `hold_out`, for rows of [X, y] from which `mean` has been taken."""
        self._held = (rows * self._held_scale).T

    def held_out(self, columns: IntArray) -> FloatArray:
        """These columns of the rows that are held out, (columns, rows). There may be no such rows."""
        return np.empty((len(columns), 0)) if self._held is None else self._held[columns]

    def cross_products(self, columns: IntArray) -> FloatArray:
        """The cross-products among these columns, with no penalty. The caller must not change them."""
        if self.gram is None:
            chosen = self.take(columns)
            return chosen.T @ chosen
        return self.gram if self._is_all(columns) else self.gram.take(columns, axis=0).take(columns, axis=1)

    @property
    def _held_scale(self) -> FloatArray:
        return np.append(self.scale[: self.n_columns], np.ones(self.n_targets))

    def _is_all(self, columns: IntArray) -> bool:
        return len(columns) == len(self.scale) and bool((columns[1:] > columns[:-1]).all())

    def _untangle(self, group: IntArray, unit: FloatArray) -> None:
        """Rotate a group whose columns depend on each other, as a full set of dummies does, so that some are zero.

        A rotation changes neither a ridge fit nor a minimum-norm one, and zero columns need no QR.
        """
        if len(group) < 2:
            return
        lengths = 1 / unit[group]
        squares, rotation = np.linalg.eigh(self.cross_products(group) * lengths * lengths[:, None])
        rotation *= lengths[:, None]
        shares = squares / np.square(rotation).sum(axis=0)
        kept = shares > _CLEARLY_INDEPENDENT
        if kept.all() or lengths.max() > 1e4 * lengths.min() or np.abs(shares[~kept]).max() > LEAST_RESIDUAL:
            return
        unit[group] = kept / np.sqrt(np.where(kept, squares, 1.0))
        rotation *= unit[group]
        self._rotations.append((group, rotation))
        if self.gram is None:
            self.factor[:, group] = self.factor[:, group] @ rotation
        else:
            self.gram[:, group] = self.gram[:, group] @ rotation
            self.gram[group] = rotation.T @ self.gram[group]
        if self._held is not None:
            self._held[group] = rotation.T @ self._held[group]


class SparseSystem(System):
    """Holds sparse rows, and makes dense only the columns that are asked for."""

    held_rows: SparseRows | None = None

    def __init__(self, X: Any, y: FloatArray, weights: FloatArray | None, intercept: bool) -> None:
        rows = SparseRows.of(X, y, weights, None if intercept else np.zeros(X.shape[1] + y.shape[1]))
        super().__init__(rows.squares, rows.origin + rows.shift, float(rows.roots @ rows.roots), y.shape[1])
        self.rows = rows.times(self.scale)
        self._make_factor = partial(self.rows.take, np.arange(len(self.scale)))

    def take(self, columns: IntArray) -> FloatArray:
        return self.rows.take(columns)

    def hold_out(self, X: Any, y: FloatArray, weights: FloatArray | None) -> None:
        self.held_rows = SparseRows.of(X, y, weights, self.mean).times(self._held_scale)

    def held_out(self, columns: IntArray) -> FloatArray:
        return super().held_out(columns) if self.held_rows is None else self.held_rows.take(columns).T

    def _untangle(self, group: IntArray, unit: FloatArray) -> None:
        """A rotation would fill the columns in, so their dependencies are left to QR."""
