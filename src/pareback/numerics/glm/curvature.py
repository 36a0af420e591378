"""A likelihood's second derivatives by the predictor, in forms that need no matrix of rows by rows."""

from typing import Protocol

import numpy as np

from pareback.core.arrays import FloatArray

#: Weighted copies are made a block of rows at a time, so that they stay in the cache.
_BLOCK_CELLS, _BLOCK_ROWS = 1 << 16, 1024


class Curvature(Protocol):
    """The second derivatives at one predictor."""

    def gram(self, left: FloatArray, right: FloatArray) -> FloatArray:
        """The Hessian's block for two sets of columns, (..., a, rows) and (..., b, rows). Stacks broadcast."""

    def by_row(self) -> FloatArray:
        """How much each row counts in the Hessian."""

    def working(self, columns: FloatArray) -> FloatArray:
        """The columns of a least-squares fit that has about the same leverages, under the weights `by_row`."""
        return columns


class Diagonal(Curvature):
    """The curvature of independent rows with one equation."""

    def __init__(self, weights: FloatArray) -> None:
        self.weights = weights

    def by_row(self) -> FloatArray:
        return self.weights

    def gram(self, left: FloatArray, right: FloatArray) -> FloatArray:
        if left is right and left.shape[-2] == 1:
            return np.asarray(np.einsum("...n,...n,n->...", left, left, self.weights)[..., None])
        if len(self.weights) <= _BLOCK_ROWS:
            return self._part(left, right, slice(None))
        step = max(_BLOCK_CELLS * len(self.weights) // max(min(left.size, right.size), 1), _BLOCK_ROWS)
        gram = self._part(left, right, slice(step))
        for start in range(step, len(self.weights), step):
            gram += self._part(left, right, slice(start, start + step))
        return gram

    def _part(self, left: FloatArray, right: FloatArray, rows: slice) -> FloatArray:
        if left is right:  # BLAS does half the work for a matrix and its own transpose
            scaled = left[..., rows] * np.sqrt(self.weights[rows])
            return scaled @ scaled.mT
        if left.size < right.size:
            return (left[..., rows] * self.weights[rows]) @ right[..., rows].mT
        return left[..., rows] @ (right[..., rows] * self.weights[rows]).mT


class Bordered(Curvature):
    """The curvature of independent rows with ancillary parameters.

    The second derivatives are `weights` by each row's predictor twice, `border` by an ancillary parameter and a row's
    predictor, (ancillary, rows), and `corner` by two ancillary parameters. Only `weights` must not be negative.
    """

    def __init__(self, weights: FloatArray, border: FloatArray, corner: FloatArray) -> None:
        self._weights, self._rows = np.append(weights, np.zeros(len(corner))), len(weights)
        self._edge = np.hstack([border, corner / 2])

    def by_row(self) -> FloatArray:
        return self._weights

    def working(self, columns: FloatArray) -> FloatArray:
        """An ancillary parameter moves a row's slope as a column would that held `border` over `weights`."""
        rows = slice(self._rows)
        acting = self._edge[:, rows] / self._weights[rows].clip(np.finfo(float).tiny)
        return np.asarray(columns[..., rows] + columns[..., self._rows :] @ acting)

    def gram(self, left: FloatArray, right: FloatArray) -> FloatArray:
        gram = Diagonal(self._weights).gram(left, right)
        gram += left[..., self._rows :] @ (right @ self._edge.T).mT
        return np.asarray(gram + left @ self._edge.T @ right[..., self._rows :].mT)


class Coupled(Curvature):
    """The multinomial's curvature, which ties each row's equations together."""

    def __init__(self, shares: FloatArray, weights: FloatArray) -> None:
        self._shares, self._weights = shares, weights

    def every_share(self) -> FloatArray:
        """Each class's probability in each row, the first class too."""
        return np.vstack([(1 - self._shares.sum(axis=0)).clip(0.0), self._shares])

    def by_row(self) -> FloatArray:
        return np.asarray(np.vecdot(self._shares.T, 1 - self._shares.T) * self._weights)

    def gram(self, left: FloatArray, right: FloatArray) -> FloatArray:
        """A row's second derivatives are diag(p) - p pᵀ, where p holds its shares of the classes but the first."""
        count, rows = self._shares.shape
        stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        step = max(_BLOCK_CELLS * rows // max(left.size * count, 1), _BLOCK_ROWS)
        blocks = np.zeros((*stack, left.shape[-2] * count, right.shape[-2] * count))
        roots = self._shares * np.sqrt(self._weights)
        for part in (slice(start, start + step) for start in range(0, rows, step)):
            wide = _by_class(left[..., part], roots[:, part])
            blocks -= wide @ (wide if left is right else _by_class(right[..., part], roots[:, part])).mT
        # Taken apart, since p - p² loses its digits when a class is all but certain.
        by_class = blocks.reshape(*stack, left.shape[-2], count, right.shape[-2], count)
        for each, share in enumerate(self._shares):
            by_class[..., each, :, each] = Diagonal(self._weights * share * (1 - share)).gram(left, right)
        return blocks


def _by_class(columns: FloatArray, factors: FloatArray) -> FloatArray:
    """Each column times each class's row of `factors`, in the order of the coefficients."""
    return (columns[..., None, :] * factors).reshape(*columns.shape[:-2], -1, columns.shape[-1])
