"""Weighted means and centred cross-products of [X, y]: all that least squares needs from the rows.

Products are taken about an origin near the mean, and corrected by the `shift` from there to the mean. Sets of rows are
pooled by adding the scatter of their means to the sum of their own (Chan, Golub and LeVeque 1983).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.numerics.linalg.dense import triangle
from pareback.numerics.linalg.threads import threads_for

_BLOCK_CELLS = 1 << 17
_SAMPLE_ROWS = 64
#: Centring afterwards is safe while a column's squared mean is at most this many variances.
_MOST_SHIFT = 16.0


@dataclass(frozen=True, eq=False)
class Moments:
    """Arrays run over the columns of X, then those of y. `first + second` gives the moments of both sets of rows."""

    #: The sum of the row weights.
    weight: float
    #: The mean is held in two parts, so that merging loses nothing when it dwarfs the spread.
    origin: FloatArray
    shift: FloatArray
    #: The weighted cross-products about the mean.
    gram: FloatArray
    #: If asked for, a matrix with these cross-products, by QR. It keeps the digits that forming them loses.
    factor: FloatArray | None = None

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, X: Any, y: FloatArray, weights: FloatArray | None = None, *, factored: bool = False) -> Moments:
        """The moments of one row or more, dense or sparse. `y` has one column or several. `factored` adds `factor`."""
        y = y.reshape(len(y), -1)
        if not isinstance(X, np.ndarray):
            rows = SparseRows.of(X, y, weights)
            if factored:
                return _about(rows.origin + rows.shift, X.tocsr(), y, weights, factored)
            return cls(float(rows.roots @ rows.roots), rows.origin, rows.shift, rows.gram())
        every = max(len(y) // _SAMPLE_ROWS, 1)
        sample = np.concatenate((X[::every], y[::every]), axis=1)
        origin = sample[0] + (sample - sample[0]).sum(axis=0) / len(sample)
        with threads_for(X.size * X.shape[1]):
            moments = _about(origin, X, y, weights, factored)
            if (moments.weight * moments.shift**2 > _MOST_SHIFT * moments.gram.diagonal()).any():
                return _about(moments.mean, X, y, weights, factored)
        return moments

    @classmethod
    def pooled(cls, parts: Sequence[Moments]) -> Moments:
        """The moments of all the parts' rows. Nothing is subtracted, so nothing cancels."""
        origin, weights = parts[0].origin, np.array([part.weight for part in parts])
        means = np.array([part.origin - origin + part.shift for part in parts])
        weight = float(weights.sum())
        shift = weights @ means / weight
        between = (means - shift) * np.sqrt(weights)[:, None]
        gram = between.T @ between
        for part in parts:
            gram += part.gram
        factors = [part.factor for part in parts if part.factor is not None]
        factor = triangle(np.concatenate([*factors, between])) if len(factors) == len(parts) else None
        return cls(weight, origin, shift, gram, factor)

    def __add__(self, other: Moments) -> Moments:
        return Moments.pooled((self, other))

    @property
    def mean(self) -> FloatArray:
        return self.origin + self.shift

    def take(self, columns: Sequence[int] | IntArray) -> Moments:
        """The moments of some columns. Those of y are kept only if they are listed too."""
        factor = None if self.factor is None else self.factor[:, columns]
        return Moments(self.weight, self.origin[columns], self.shift[columns], self.gram[columns][:, columns], factor)


def _about(origin: FloatArray, X: FloatArray, y: FloatArray, weights: FloatArray | None, factored: bool) -> Moments:
    blocks = _blocks(origin, X, y, weights)
    if not factored:
        first = next(blocks)
        products = first.T @ first
        for block in blocks:
            products += block.T @ block
        weight = float(products[0, 0])
        sums = products[0, 1:] / np.sqrt(weight)
        gram = np.multiply.outer(sums, -sums)
        gram += products[1:, 1:]
        return Moments(weight, origin, products[0, 1:] / weight, gram)
    upper = triangle(next(blocks))
    for block in blocks:
        upper = triangle(np.concatenate((upper, block)))
    # The column of ones comes first, so eliminating it is what centres the others.
    factor = upper[1:, 1:] if len(upper) > 1 else np.zeros((1, len(origin)))
    return Moments(float(upper[0, 0] ** 2), origin, upper[0, 1:] / upper[0, 0], factor.T @ factor, factor)


def _blocks(origin: FloatArray, X: Any, y: FloatArray, weights: FloatArray | None) -> Iterator[FloatArray]:
    """Yield the rows of [1, X, y], less the origin and times the root of their weights, in one reused buffer."""
    n, p = X.shape
    width = len(origin) + 1
    step = max(_BLOCK_CELLS // width, 4 * width)
    dense = isinstance(X, np.ndarray)
    buffer = np.empty((min(step, n), width), order="F" if dense and X.strides[0] < X.strides[1] else "C")
    for start in range(0, n, step):
        rows = slice(start, start + step)
        block = buffer[: min(step, n - start)]
        block[:, 0] = 1.0
        np.subtract(X[rows] if dense else X[rows].toarray(), origin[:p], out=block[:, 1 : p + 1])
        np.subtract(y[rows], origin[p:], out=block[:, p + 1 :])
        if weights is not None:
            block *= np.sqrt(weights[rows])[:, None]
        yield block


@dataclass(frozen=True)
class SparseRows:
    """Centred rows that stay sparse. The centring is a term of rank one, which each product subtracts.

    They stand for `matrix - outer(roots, shift)`: [X, y] less `origin + shift`, times the roots of the rows' weights.
    """

    #: A `csc_array`, (rows, columns and targets).
    matrix: Any
    roots: FloatArray
    #: This is subtracted in the matrix itself, from the columns that are mostly filled. The mean of any other column
    #: cannot dwarf its spread, so subtracting the shift never cancels.
    origin: FloatArray
    shift: FloatArray

    @classmethod
    def of(cls, X: Any, y: FloatArray, weights: FloatArray | None, centre: FloatArray | None = None) -> SparseRows:
        """The rows less `centre`, which is by default their weighted mean."""
        from scipy import sparse

        matrix = sparse.hstack((sparse.csc_array(X), sparse.csc_array(y.reshape(len(y), -1))), format="csc")
        weights = np.ones(len(y)) if weights is None else weights
        shares, roots = weights / weights.sum(), np.sqrt(weights)
        origin = np.where(shares @ (matrix != 0) >= 0.5, shares @ matrix if centre is None else centre, 0.0)
        matrix = matrix - sparse.csc_array(np.ones((len(y), 1))) @ sparse.csc_array(origin[None])
        shift = shares @ matrix if centre is None else centre - origin
        matrix.data *= roots[matrix.indices]
        return cls(matrix, roots, origin, shift)

    def times(self, scale: FloatArray) -> SparseRows:
        """The same rows, with each column multiplied by its entry of `scale`."""
        matrix = self.matrix.copy()
        matrix.data *= np.repeat(scale, np.diff(matrix.indptr))
        return replace(self, matrix=matrix, origin=self.origin * scale, shift=self.shift * scale)

    def take(self, columns: IntArray) -> FloatArray:
        """Some columns as a dense array, (rows, columns)."""
        dense: FloatArray = self.matrix[:, columns].toarray()
        dense -= np.multiply.outer(self.shift[columns], self.roots).T
        return dense

    def products(self, vectors: FloatArray) -> FloatArray:
        """The product of every column with each of the dense `vectors`, (rows, vectors). Gives (columns, vectors)."""
        return np.asarray(self.matrix.T @ vectors - np.multiply.outer(self.shift, self.roots @ vectors))

    def gram(self) -> FloatArray:
        centring = np.multiply.outer(self.shift, self._half_centred_sums)
        return np.asarray((self.matrix.T @ self.matrix).toarray() - centring - centring.T)

    @cached_property
    def squares(self) -> FloatArray:
        return np.asarray(self.matrix.power(2).sum(axis=0) - 2 * self.shift * self._half_centred_sums).clip(min=0.0)

    @property
    def _half_centred_sums(self) -> FloatArray:
        return np.asarray(self.roots @ self.matrix - (self.roots @ self.roots) / 2 * self.shift)
