"""What adding or dropping one column does to a sandwich covariance, for many columns at once.

The notation is that of `clusters`. In least squares, a move changes the projection Q Q′ by σ q q′, where q is the
column's part that the others do not span, at length 1, and σ is 1 for an add and -1 for a drop. The new residuals e
follow at once. So does CR2's adjustment, since each inverse R = ((1 + sₖ) I - Q Q′)⁻¹ of its rule changes by
σ R q q′ R / (1 - σ q′ R q) (Sherman and Morrison 1950). In other models the rows' weights change too, and
`least_cr2_variances` gives a bound.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.numerics.clusters import FITTED, LEAST_VARIANCE, gram_of, inverse_root_rule, is_short, stacks_of

#: A move that may take a cluster's leverage over this is not priced here.
_MOST_LEVERAGE = 0.999
#: Where the clusters' mean leverage times the root of their size is under this, a bound on the adjustment is close.
_SLIGHT = 0.1


class Totals:
    """One term of a sandwich: `sign` times the sum of the squared totals of the rows' influences, by code.

    Each influence is first multiplied by the row's `scale`. Without `codes`, each row is alone.
    """

    def __init__(self, codes: IntArray | None, scale: FloatArray, sign: int = 1) -> None:
        self.codes, self.scale, self.sign = codes, scale, sign

    @cached_property
    def stacks(self) -> list[IntArray]:
        return stacks_of(np.arange(len(self.scale)) if self.codes is None else self.codes)

    def of(self, values: FloatArray) -> FloatArray:
        """The totals along the last axis, unscaled, in the order of the clusters in `stacks`."""
        order, starts = self._runs
        return np.add.reduceat(values.take(order, axis=-1), starts, axis=-1)

    @cached_property
    def _runs(self) -> tuple[IntArray, IntArray]:
        real = [rows < len(self.scale) for rows in self.stacks]
        sizes = np.concatenate([each.sum(axis=1) for each in real])
        return np.concatenate([rows[at] for rows, at in zip(self.stacks, real, strict=True)]), sizes.cumsum() - sizes


class LinearMoves:
    """The sandwiches of a least-squares fit's neighbours. With `cr2`, Θ is constant and there is one term.

    `basis` is Q, whose first column is the intercept's. It and the moves' q and e, which are (rows + 1, moves), end in
    a row of zeros for padding. A move that cannot be priced accurately gets NaN.
    """

    def __init__(self, basis: FloatArray, terms: Sequence[Totals], cr2: bool) -> None:
        self._stacks = [
            (_Cr2Stack if cr2 else _Stack)(rows, basis[rows], term.sign * np.square(term.scale[rows[:, 0]]))
            for term in terms
            for rows in term.stacks
        ]

    def least_variances(self, q: FloatArray, e: FloatArray) -> FloatArray:
        """The robust variance of the coefficient of each added q, or a close lower bound."""
        parts = [each.factors @ np.square(each.totals(q[each.rows], e[each.rows])) for each in self._stacks]
        return np.asarray(np.sum(parts, axis=0))

    def traces(self, q: FloatArray, e: FloatArray, sign: int) -> FloatArray:
        """After each move, the sum of the robust variances of an orthonormal basis of the centred columns."""
        parts = [each.factors @ each.squares(q[each.rows], e[each.rows], sign) for each in self._stacks]
        return np.asarray(np.sum(parts, axis=0))


class _Stack:
    """Its methods take q and e as (clusters, rows, moves), and give (clusters, moves)."""

    def __init__(self, rows: IntArray, Q: FloatArray, factors: FloatArray) -> None:
        self.rows, self.factors, self._Q = rows, factors, Q

    def totals(self, q: FloatArray, e: FloatArray) -> FloatArray:
        return _dots(q, e)

    def squares(self, q: FloatArray, e: FloatArray, sign: int) -> FloatArray:
        """The squared length of the product of e with the slopes' basis after the move."""
        if is_short(slopes := self._Q[..., 1:]):
            before = _dots(e, gram_of(slopes) @ e)
        else:
            before = _dots(products := slopes.mT @ e, products)
        return np.asarray(before + sign * np.square(_dots(q, e)))


class _Cr2Stack(_Stack):
    """Q Q′ = U U′, where U has orthogonal columns of squared lengths λ. Then R = I / (1 + s) + U D U′, where the
    diagonal D is 1 / ((1 + s) (1 + s - λ)).
    """

    def __init__(self, rows: IntArray, Q: FloatArray, factors: FloatArray) -> None:
        super().__init__(rows, Q, factors)
        values, axes = np.linalg.eigh(gram_of(Q))
        self._U = axes * np.sqrt(values.clip(0.0))[:, None] if is_short(Q) else Q @ axes
        #: A direction that is fitted exactly has no residual, and needs no adjustment.
        self._fitted = 1 - values < FITTED
        self._values = np.where(self._fitted, 0.0, values)
        self._leverages = self._values.max(axis=1, keepdims=True)

    def totals(self, q: FloatArray, e: FloatArray) -> FloatArray:
        """Each q′Ae, or a lower bound on its size."""
        if self._leverages.mean() * math.sqrt(q.shape[1]) > _SLIGHT:
            return np.asarray(self._shares(q, e, 1)[0].sum(axis=1))
        lengths = _dots(q, q)
        return _least_sizes(_dots(q, e), lengths * _dots(e, e), self._leverages + lengths)

    def squares(self, q: FloatArray, e: FloatArray, sign: int) -> FloatArray:
        shares, diagonals, weights = self._shares(q, e, sign)
        changes = sign * (diagonals.mT @ shares)
        along = (weights @ diagonals)[:, :-1, None] * (self._U.mT @ e) + changes[:, :-1] * (self._U.mT @ q)
        return super().squares(q, e + self._U @ along + changes[:, -1:] * q, sign)

    def _shares(self, q: FloatArray, e: FloatArray, sign: int) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Each shift's part of q′Ae after the move, (clusters, shifts, moves); its D, then 1 / (1 + s); its weight."""
        along, lengths = self._U.mT @ q, _dots(q, q)
        leverages = (self._leverages + (sign > 0) * lengths).max(axis=0)
        # A drop may free a direction that was fitted exactly.
        sound = (leverages < _MOST_LEVERAGE) & (np.square(along[self._fitted]).sum(axis=0) < FITTED**2)
        shifts, weights = inverse_root_rule(np.ones(1), leverages.max(initial=FITTED, where=sound))
        plain = 1 / (1 + shifts[:, None])
        diagonals = plain / (1 + shifts[:, None] - self._values[:, None])
        diagonals = np.concatenate([diagonals, np.broadcast_to(plain, (len(q), len(shifts), 1))], axis=2)
        shares = (diagonals * weights[:, None]) @ np.concatenate([along * (self._U.mT @ e), _dots(q, e)[:, None]], 1)
        pivots = (-sign * diagonals) @ np.concatenate([np.square(along), lengths[:, None]], axis=1)
        pivots += np.where(sound, 1.0, np.nan)
        return np.divide(shares, pivots, out=shares), diagonals, weights


def _dots(left: FloatArray, right: FloatArray) -> FloatArray:
    return np.asarray(np.einsum("grm,grm->gm", left, right))


def leverages_of(basis: FloatArray, clusters: Totals) -> FloatArray:
    """A bound on each cluster's leverage, in the order of `clusters.of`. `basis` is Q, as (rows, columns)."""
    padded = np.pad(basis, ((0, 1), (0, 0)))
    return np.concatenate([np.linalg.norm(gram_of(padded[rows]), axis=(1, 2)) for rows in clusters.stacks])


def least_cr2_variances(
    q: FloatArray, e: FloatArray, theta: FloatArray, leverages: FloatArray, clusters: Totals
) -> FloatArray:
    """For each model, a lower bound on the sum over clusters of (q′Ae)². All are (models, rows) but the `leverages`."""
    floored = theta + LEAST_VARIANCE * theta.max(axis=-1, keepdims=True)
    squares = clusters.of(np.square(q) / theta) * clusters.of(np.square(e) * floored)
    return np.asarray(np.square(_least_sizes(clusters.of(q * e), squares, leverages)).sum(axis=-1))


def _least_sizes(products: FloatArray, squares: FloatArray, leverages: FloatArray) -> FloatArray:
    """A lower bound on each |q′Ae|, from q′e, from q′Θ⁻¹q e′Θe, and from the leverage h.

    In the sum for A - I, each Q (I - Q′WQ)⁻¹ Q′ has a norm of at most h / (1 - h), and the wₖ Wₖ² add up to Θ / 2. So
    by Cauchy and Schwarz, |q′(A - I) e| is at most h / (2 (1 - h)) times the root of `squares`.
    """
    least = np.abs(products) - np.sqrt(squares) * leverages / (2 * (1 - leverages))
    return np.where(leverages < _MOST_LEVERAGE, least.clip(0.0), 0.0)
